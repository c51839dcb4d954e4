"""A metrics table as a chart over time."""

import datetime as dt
import io
import math
from collections.abc import Callable, Mapping, Sequence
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
from streamcm.values import periods
from streamcm.values.columns import Array

_COLOURS = ("#1f5fa8", "#b8690f", "#1d8468", "#8552a3", "#59636e", "#b5487f")
_INK, _MUTED, _GRID, _SHADE, _ALARM = "#1c2430", "#5b6675", "#dfe3e9", "#f0f2f5", "#b42318"
_DASHES = (0, (3, 1.4))
_TITLE = 0.42  # inches above each panel

Marks = Sequence[tuple[str, dt.datetime]]


class _Line(NamedTuple):
    name: str
    colour: str
    column: Callable[[str], Array]


class _Chart(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook shows a figure only after pyplot has started, and pyplot would keep it."""
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def over_time(table: pa.Table, tz: Any = "UTC", alarms: Marks = (), *, width: float = 10) -> Figure:
    """Recall and precision with their intervals, from a table of `Timeline.metrics`.

    Each model, segment and class has its own line, up to the six largest. `alarms` are pairs of
    a metric and a time. `width` is in inches.
    """
    titles = {"recall": "Recall", "precision": "Precision"}
    figure = panels(table, titles, tz, alarms, (width, 4.1))
    for axes in figure.axes:
        axes.locator_params("y", nbins=6)
        low, high = axes.get_ylim() if axes.has_data() else (0, 1)
        room = max(0.2 - (high - low), 0) / 2  # so that a steady metric looks steady
        axes.set_ylim(max(low - room, 0) - 0.005, min(high + room, 1) + 0.005)
    return figure


def panels(
    table: pa.Table, titles: Mapping[str, str], tz: Any, alarms: Marks, size: tuple[float, float]
) -> Figure:
    """A panel for each column in `titles`. All but `n` are proportions."""
    figure = _Chart(size)
    figure.set_layout_engine("none")
    stack = figure.subplots(len(titles), sharex=True, squeeze=False)[:, 0]
    starts, ends = (table[end].to_numpy().view(np.int64) for end in ("window_start", "window_end"))
    shown = ~is_stray(starts, ends, table["n"].to_numpy())
    table = table.filter(pa.array(shown))
    lines, count = _lines(table)
    key: dict[str, Any] = {}
    for axes, (name, title) in zip(stack, titles.items(), strict=True):
        _dress(axes, title, name != "n")
        for line in lines:
            key |= _draw(axes, line, name, len(lines))
        if "recall" in titles and "status" in table.column_names:
            key |= _shade(axes, table.filter(pa.array(table["status"].to_numpy() != "final")))
        for metric, time in alarms:
            if metric == name:
                style: dict[str, Any] = {"color": _ALARM, "marker": "v", "markersize": 6}
                axes.axvline(_days(time), lw=1, markevery=[1], clip_on=False, **style)
                key["alarm raised"] = Line2D([], [], ls="", **style)
    if len(table):
        marks = [_days(time) for metric, time in alarms if metric in titles]
        span = [_days(table["window_start"].to_numpy()), _days(table["window_end"].to_numpy())]
        _time_axis(stack[-1], np.concatenate([*span, marks]), periods.zone(tz), size[0])
    else:
        stack[-1].set_xticks([])
    if count > len(lines):
        key[f"{len(lines)} largest of {count:,}"] = Patch(color="none")
    if not shown.all():
        key["stray times left out"] = Patch(color="none")
    names = [(line.name, Line2D([], [], c=line.colour, lw=2)) for line in lines if count > 1]
    _fit(figure, [*names, *key.items()])
    return figure


def _lines(table: pa.Table) -> tuple[list[_Line], int]:
    """The lines to draw, which are those with the most positives, and how many there are in all."""
    names = table.column_names
    keys = names[names.index("model") : names.index("n")]
    numbered = table.select(keys).append_column("n", pa.array(np.arange(len(table))))
    groups = numbered.group_by(keys, use_threads=False).aggregate([("n", "list")])
    found = groups.sort_by([(key, "ascending") for key in keys]).to_pylist()
    if len(found) > len(_COLOURS):
        positives = table["tp"].to_numpy() + table["fn"].to_numpy()
        found.sort(key=lambda group: -positives[group["n_list"]].sum())
    telling = [key for key in keys if len(groups[key].unique()) > 1]
    lines = []
    for group, colour in zip(found, _COLOURS, strict=False):
        name = ", ".join(_name(key, group[key]) for key in telling)
        name = name if len(name) <= 18 else f"{name[:11]}…{name[-6:]}"
        lines.append(_Line(name, colour, _columns(table.take(group["n_list"]))))
    return lines, len(found)


def _name(key: str, value: Any) -> str:
    """A bare number would not say what it is."""
    text = "(none)" if value is None else str(value)
    return printable(f"{key} {text}" if text.isdigit() else text)


def _days(times: Any) -> Any:
    return dates.date2num(times)  # type: ignore[no-untyped-call]


def _columns(rows: pa.Table) -> Callable[[str], Array]:
    """What gives a column as floats, with NaN between periods that do not touch."""
    start, end = _days(rows["window_start"].to_numpy()), _days(rows["window_end"].to_numpy())
    gaps = np.flatnonzero(start[1:] > end[:-1]) + 1
    derived = {"time": (start + end) / 2, "open": np.zeros(len(rows))}
    if "status" in rows.column_names:
        derived["open"] = rows["status"].to_numpy() != "final"

    def column(name: str) -> Array:
        values = derived.get(name, rows[name].to_numpy() if name in rows.column_names else None)
        values = np.full(len(rows), np.nan) if values is None else values.astype(np.float64)
        return np.insert(values, gaps, np.nan)

    return column


def _draw(axes: Axes, line: _Line, name: str, among: int) -> dict[str, Any]:
    """One of `among` lines in one panel. Returns the entries that the legend needs for it."""
    _, colour, column = line
    key_colour, band = colour if among == 1 else _MUTED, 0.15 if among < 3 else 0.07
    time, key = column("time"), dict[str, Any]()

    def trace(found: Array, band: float = band, **style: Any) -> None:
        values, low, high = found
        is_known = np.pad(~np.isnan(values), 1)
        alone = is_known[1:-1] & ~is_known[:-2] & ~is_known[2:]
        dots = is_known[1:-1] if len(time) <= 31 else alone
        axes.plot(
            time,
            values,
            c=colour,
            marker="o",
            ms=3 if among < 3 else 2,
            markevery=dots.tolist(),
            **style,
        )
        if not np.isnan(low).all():
            axes.fill_between(time, low, high, color=colour, alpha=band, lw=0)
            axes.vlines(time[alone], low[alone], high[alone], color=colour, alpha=0.25, lw=6)
            key["95% interval"] = Patch(color=key_colour, alpha=0.2, lw=0)

    seen, expected = (
        np.array([column(f"{name}{kind}{end}") for end in ("", "_low", "_high")])
        for kind in ("", "_expected")
    )
    is_open = (column("open") == 1) & ~np.isnan(expected[0])
    if not np.isnan(seen[0]).all():
        trace(np.where(is_open, np.nan, seen), lw=1.7)
    if is_open.any():
        # Both lines grow out of the last final period.
        joined = is_open | np.append(is_open[1:], False) | np.append(False, is_open[:-1])
        trace(np.where(joined, seen, np.nan), band / 2, lw=1, alpha=0.5)
        trace(np.where(joined, np.where(is_open, expected, seen), np.nan), lw=1.9, ls=_DASHES)
        key["labels so far"] = Line2D([], [], c=key_colour, lw=1, alpha=0.5)
        key["expected in the end"] = Line2D([], [], c=key_colour, lw=1.9, ls=_DASHES)
    return key


def _shade(axes: Axes, rows: pa.Table) -> dict[str, Any]:
    if not len(rows):
        return {}
    start, end = (np.unique(_days(rows[e].to_numpy())) for e in ("window_start", "window_end"))
    for left, right in zip(np.setdiff1d(start, end), np.setdiff1d(end, start), strict=True):
        axes.axvspan(left, right, color=_SHADE, lw=0, zorder=0)
    return {"provisional": Patch(facecolor=_SHADE, edgecolor=_GRID)}


def _dress(axes: Axes, title: str, is_proportion: bool) -> None:
    axes.set_title(title, loc="left", y=1, size=11, weight="bold", color=_INK, parse_math=False)
    axes.spines[["left", "right", "top"]].set_visible(False)
    axes.spines["bottom"].set_color(_GRID)
    axes.tick_params(length=0, pad=5, labelsize=9.5, labelcolor=_MUTED)
    axes.tick_params("x", pad=8)
    axes.grid(axis="y", color=_GRID, lw=0.7)
    axes.set_axisbelow(True)
    axes.yaxis.set_major_locator(
        ticker.MaxNLocator(3, steps=[1, 2, 5, 10], integer=not is_proportion)
    )
    axes.yaxis.set_major_formatter(
        (lambda y, _: f"{y * 100:.6g}%") if is_proportion else ticker.EngFormatter(sep="")
    )


def _time_axis(axes: Axes, days: Array, zone: dt.tzinfo, width: float) -> None:
    span = days.max() - days.min()
    locator: Any = dates.AutoDateLocator(zone, 3, 9 if width > 6 else 6)  # type: ignore[no-untyped-call]
    locator.intervald[dates.DAILY] = [1, 2, 4, 7, 14, 21]
    locator.intervald[dates.MONTHLY] = [1, 2, 3, 4, 6]

    def label(day: float, _: float) -> str:
        time = dates.num2date(day, zone)  # type: ignore[no-untyped-call]
        if time.time() != dt.time():
            return f"{time:%H:%M}"
        if span > 100 and time.day == 1:
            return f"{time:%Y}" if time.month == 1 else f"{time:%b}"
        return f"{time.day} {time:%b}"

    axes.set_xlim(days.min(), days.max())
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(label)


def _fit(figure: Figure, legend: list[tuple[str, Any]]) -> None:
    """Add the legend and set the margins. A layout engine would double the time to draw."""
    width, height = figure.get_size_inches()
    columns = 2 if width < 6 else 5
    below = 0.35 + 0.22 * math.ceil(len(legend) / columns)
    height += below
    figure.set_size_inches(width, height)
    panel = (height - below) / len(figure.axes) - _TITLE
    figure.subplots_adjust(
        0.55 / width, below / height, 1 - 0.28 / width, 1 - 0.3 / height, hspace=_TITLE / panel
    )
    if legend:
        names, handles = zip(*legend, strict=True)
        drawn = figure.legend(
            handles, [f" {name}" for name in names],  # the space keeps a leading _ from hiding it
            loc="lower center", ncols=columns, frameon=False, borderaxespad=0, fontsize=9.5,
            labelcolor=_MUTED, handlelength=1.6, handletextpad=0.3, columnspacing=1.2,
        )  # fmt: skip
        for text in drawn.get_texts():
            text.set_parse_math(False)
