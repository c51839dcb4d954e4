"""A metrics table as a chart over time."""

import datetime as dt
import io
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from streamcm.text import printable
from streamcm.timeline.strays import is_stray
from streamcm.values import times
from streamcm.values.columns import Array

_COLOURS = ("#1f5fa8", "#b8690f", "#1d8468", "#8552a3", "#59636e", "#b5487f")
_INK, _MUTED, _GRID, _SHADE = "#1c2430", "#5b6675", "#dfe3e9", "#f0f2f5"
_DASHES = (0, (3, 1.4))
_METRICS, _WIDTH = ("recall", "precision"), 10  # inches
_TOGETHER = 2  # lines that can share a panel

type _Legend = dict[str, Any]


class _Series(NamedTuple):
    """One model, segment and class. `rows` have none of those keys, whose names are users' own."""

    name: str
    rows: pa.Table

    def ends(self) -> tuple[Array, Array]:
        start, end = (_days(self.rows[f"window_{end}"].to_numpy()) for end in ("start", "end"))
        return start, end

    def is_open(self) -> Array:
        if "status" not in self.rows.column_names:
            return np.zeros(len(self.rows), bool)
        return np.asarray(self.rows["status"].to_numpy() != "final")

    def broken(self, values: Array) -> Array:
        """As floats, with NaN between periods that do not touch."""
        start, end = self.ends()
        return np.insert(values.astype(float), np.flatnonzero(start[1:] > end[:-1]) + 1, np.nan)

    def column(self, name: str) -> Array:
        is_there = name in self.rows.column_names
        return self.broken(
            self.rows[name].to_numpy() if is_there else np.full(len(self.rows), np.nan)
        )


class _Chart(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook shows a figure only after pyplot has started, and pyplot would keep it."""
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def over_time(table: pa.Table, tz: Any = "UTC") -> Figure:
    """Recall and precision with their intervals, from a table of `Timeline.metrics`.

    Each model, segment and class has its own line, up to the six largest. More than two get
    panels of their own.
    """
    starts, ends = (table[end].to_numpy().view(np.int64) for end in ("window_start", "window_end"))
    is_shown = ~is_stray(starts, ends, table["n"].to_numpy())
    series, count = _split(table.filter(pa.array(is_shown)))
    if len(series) > _TOGETHER:
        figure, legend = _apart(series)
    else:
        figure, legend = _together(series)
    for axes in figure.axes:
        _dress(axes)
        _time_axis(axes, series, times.zone(tz), 6 if len(series) > _TOGETHER else 9)
    if count > len(series):
        legend[f"{len(series)} largest of {count:,}"] = Patch(color="none")
    if not is_shown.all():
        legend["stray times left out"] = Patch(color="none")
    if legend:
        _add_legend(figure, legend)
    return figure


def _together(series: Sequence[_Series]) -> tuple[Figure, _Legend]:
    figure, legend = _Chart((_WIDTH, 4.7), layout="constrained"), dict[str, Any]()
    colours = _COLOURS[: len(series)]
    for each, colour in zip(series, colours, strict=True):
        if len(series) > 1:
            legend[each.name] = Line2D([], [], c=colour, lw=2)
    for axes, metric in zip(figure.subplots(2, sharex=True), _METRICS, strict=True):
        _title(axes, metric.capitalize())
        for each, colour in zip(series, colours, strict=True):
            legend |= _draw(axes, each, metric, colour)
        legend |= _shade(axes, series)
    return figure, legend


def _apart(series: Sequence[_Series]) -> tuple[Figure, _Legend]:
    figure = _Chart((_WIDTH, 0.6 + 1.6 * len(series)), layout="constrained")
    legend: _Legend = {}
    grid = figure.subplots(len(series), 2, sharex=True, sharey="col")
    for panels, each in zip(grid, series, strict=True):
        for axes, metric in zip(panels, _METRICS, strict=True):
            _title(axes, f"{metric.capitalize()}, {each.name}")
            legend |= _draw(axes, each, metric, _COLOURS[0]) | _shade(axes, [each])
    return figure, legend


def _split(table: pa.Table) -> tuple[list[_Series], int]:
    """The series to draw, which are those with the most positives, and how many there are."""
    names = table.column_names
    keys = names[names.index("model") : names.index("n")]
    numbered = table.select(keys).append_column("n", pa.array(np.arange(len(table))))
    grouped = numbered.group_by(keys, use_threads=False).aggregate([("n", "list")])
    grouped = grouped.sort_by([(key, "ascending") for key in keys])
    groups = grouped.to_pylist()
    if len(groups) > len(_COLOURS):
        positives = table["tp"].to_numpy() + table["fn"].to_numpy()
        groups.sort(key=lambda group: -positives[group["n_list"]].sum())
    telling = [key for key in keys if len(grouped[key].unique()) > 1]
    series = [
        _Series(
            ", ".join(_name(key, group[key]) for key in telling),
            table.drop_columns(keys).take(group["n_list"]),
        )
        for group in groups[: len(_COLOURS)]
    ]
    return series, len(groups)


def _name(key: str, value: Any) -> str:
    """A bare number would not say what it is."""
    text = "(none)" if value is None else str(value)
    return printable(f"{key} {text}" if text.isdigit() else text)


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 48, max_lines=3, placeholder="…", break_on_hyphens=False)


def _days(moments: Any) -> Any:
    return dates.date2num(moments)  # type: ignore[no-untyped-call]


def _draw(axes: Axes, series: _Series, metric: str, colour: str) -> _Legend:
    """Returns the entries that the legend needs for it."""
    time, legend = series.broken(np.mean(series.ends(), 0)), dict[str, Any]()

    def trace(ends: Array, band: float = 0.15, **style: Any) -> None:
        values, low, high = ends
        is_known = np.pad(~np.isnan(values), 1)
        alone = is_known[1:-1] & ~is_known[:-2] & ~is_known[2:]
        dots = is_known[1:-1] if len(time) <= 31 else alone
        axes.plot(time, values, c=colour, marker="o", ms=3, markevery=dots.tolist(), **style)
        if not np.isnan(low).all():
            axes.fill_between(time, low, high, color=colour, alpha=band, lw=0)
            axes.vlines(time[alone], low[alone], high[alone], color=colour, alpha=0.25, lw=6)
            legend["95% interval"] = Patch(color=_MUTED, alpha=0.2, lw=0)

    seen, expected = (
        np.array([series.column(f"{metric}{kind}{end}") for end in ("", "_low", "_high")])
        for kind in ("", "_expected")
    )
    is_open = (series.broken(series.is_open()) == 1) & ~np.isnan(expected[0])
    if not np.isnan(seen[0]).all():
        trace(np.where(is_open, np.nan, seen), lw=1.7)
    if is_open.any():
        # Both lines grow out of the last final period.
        joined = is_open | np.append(is_open[1:], False) | np.append(False, is_open[:-1])
        trace(np.where(joined, seen, np.nan), 0.07, lw=1, alpha=0.5)
        trace(np.where(joined, np.where(is_open, expected, seen), np.nan), lw=1.9, ls=_DASHES)
        legend["labels so far"] = Line2D([], [], c=_MUTED, lw=1, alpha=0.5)
        legend["expected in the end"] = Line2D([], [], c=_MUTED, lw=1.9, ls=_DASHES)
    return legend


def _shade(axes: Axes, series: Sequence[_Series]) -> _Legend:
    spans = [np.array(each.ends())[:, each.is_open()] for each in series]
    start, end = map(np.unique, np.hstack([np.zeros((2, 0)), *spans]))
    for left, right in zip(np.setdiff1d(start, end), np.setdiff1d(end, start), strict=True):
        axes.axvspan(left, right, color=_SHADE, lw=0, zorder=0)
    return {"provisional": Patch(facecolor=_SHADE, edgecolor=_GRID)} if len(start) else {}


def _title(axes: Axes, text: str) -> None:
    axes.set_title(_wrapped(text), loc="left", size=10, weight="bold", color=_INK, parse_math=False)


def _dress(axes: Axes) -> None:
    axes.spines[["left", "right", "top"]].set_visible(False)
    axes.spines["bottom"].set_color(_GRID)
    axes.tick_params(length=0, pad=5, labelsize=9.5, labelcolor=_MUTED)
    axes.grid(axis="y", color=_GRID, lw=0.7)
    axes.set_axisbelow(True)
    axes.yaxis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(lambda y, _: f"{y * 100:.6g}%")
    low, high = axes.get_ylim()
    room = max(0.2 - (high - low), 0) / 2  # so that a steady metric looks steady
    axes.set_ylim(max(low - room, -0.005), min(high + room, 1.005))


def _time_axis(axes: Axes, series: Sequence[_Series], zone: dt.tzinfo, most_ticks: int) -> None:
    if not series:
        axes.set_xticks([])
        return
    days = np.hstack([each.ends() for each in series])
    locator: Any = dates.AutoDateLocator(zone, 3, most_ticks)  # type: ignore[no-untyped-call]
    locator.intervald[dates.DAILY] = [1, 2, 4, 7, 14, 21]
    locator.intervald[dates.MONTHLY] = [1, 2, 3, 4, 6]

    def label(day: float, _: float) -> str:
        time = dates.num2date(day, zone)  # type: ignore[no-untyped-call]
        if time.time() != dt.time():
            return f"{time:%H:%M}"
        if np.ptp(days) > 100 and time.day == 1:
            return f"{time:%Y}" if time.month == 1 else f"{time:%b}"
        return f"{time.day} {time:%b}"

    axes.set_xlim(days.min(), days.max())
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(label)


def _add_legend(figure: Figure, legend: _Legend) -> None:
    names = [f" {_wrapped(name)}" for name in legend]  # the space keeps a leading _ from hiding it
    columns = 130 // (min(max(map(len, names)), 50) + 2)
    drawn = figure.legend(
        legend.values(), names, loc="outside lower center", ncols=columns, frameon=False,
        fontsize=9.5, labelcolor=_MUTED, handlelength=1.6, handletextpad=0.3, columnspacing=1.2,
    )  # fmt: skip
    for text in drawn.get_texts():
        text.set_parse_math(False)
