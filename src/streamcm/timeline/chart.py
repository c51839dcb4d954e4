"""A metrics table as a chart over time."""

import datetime as dt
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from streamcm.core import periods
from streamcm.core.columns import Array
from streamcm.core.times import DAY
from streamcm.text import printable

COLOURS = ("#1f5fa8", "#b8690f", "#1d8468", "#8552a3", "#59636e", "#b5487f")
_INK, _MUTED, _GRID, _SHADE, _ALARM = "#1c2430", "#5b6675", "#dfe3e9", "#f0f2f5", "#b42318"
_DASHES = (0, (3, 1.4))

Marks = Sequence[tuple[str, dt.datetime]]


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
    figure = panels(table, titles, tz, alarms, (width, 4.6))
    for axes in figure.axes:
        low, high = axes.get_ylim() if axes.has_data() else (0, 1)
        room = max(0.2 - (high - low), 0) / 2  # so that a steady metric looks steady
        axes.set_ylim(max(low - room, 0) - 0.005, min(high + room, 1) + 0.005)
    return figure


def panels(
    table: pa.Table, titles: Mapping[str, str], tz: Any, alarms: Marks, size: tuple[float, float]
) -> Figure:
    """A panel for each column in `titles`. All but `n` are proportions."""
    figure = _Chart(size, layout="constrained")
    stack = figure.subplots(len(titles), sharex=True, squeeze=False)[:, 0]
    starts, ends = (table[end].to_numpy().view(np.int64) for end in ("window_start", "window_end"))
    shown = belonging(starts, ends, table["n"].to_numpy())
    table = table.filter(pa.array(shown))
    series = list(_series(table))
    key: dict[str, Any] = {}
    for axes, (name, title) in zip(stack, titles.items(), strict=True):
        _dress(axes, title, name != "n")
        for (_, rows), colour in zip(series, COLOURS, strict=False):
            key |= _draw(axes, _columns(rows), name, colour, COLOURS[0 if len(series) < 2 else 4])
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
    names = [(name, Line2D([], [], c=c, lw=2)) for (name, _), c in zip(series, COLOURS)]  # noqa: B905
    notes = [f"the {len(COLOURS)} largest of {len(series):,} lines"] * (len(series) > len(COLOURS))
    notes += ["stray times are left out"] * (not shown.all())
    blank = [(note, Patch(color="none")) for note in notes]
    _legend(figure, names * (len(series) > 1) + list(key.items()) + blank, size[0])
    return figure


def belonging(starts: Array, ends: Array, rows: Array) -> Array:
    """Which periods are not strays, such as those of a timestamp from 1970 or from next year.

    The fewer rows an outlying run of periods has, the closer to the largest run it has to lie.
    """
    if not len(starts):
        return np.zeros(0, bool)
    days, first, at = np.unique(starts, return_index=True, return_inverse=True)
    run = np.append(0, np.cumsum(days[1:] - ends[first][:-1] > 14 * DAY))[at]
    sizes = np.bincount(run, rows)
    begin, end = starts[run == sizes.argmax()].min(), ends[run == sizes.argmax()].max()
    reach = 100 * max(int(end - begin), 30 * DAY) * sizes[run] / max(sizes.max(), 1)
    near = np.maximum(begin - ends, starts - end) <= reach
    return np.asarray((starts >= starts[near].min()) & (ends <= ends[near].max()))


def _series(table: pa.Table) -> Iterator[tuple[str, pa.Table]]:
    """The name and the rows of each line: in order if all can be drawn, else largest first."""
    names = table.column_names
    keys = names[names.index("model") : names.index("n")]
    positives = table["tp"].to_numpy() + table["fn"].to_numpy()
    numbered = table.select(keys).append_column("n", pa.array(np.arange(len(table))))
    groups = numbered.group_by(keys, use_threads=False).aggregate([("n", "list")])
    telling = [key for key in keys if len(groups[key].unique()) > 1]
    lines = groups.sort_by([(key, "ascending") for key in keys]).to_pylist()
    if len(lines) > len(COLOURS):
        lines.sort(key=lambda line: -positives[line["n_list"]].sum())
    for number, line in enumerate(lines):
        name = ", ".join("(none)" if line[k] is None else printable(line[k]) for k in telling)
        rows = table.take(line["n_list"]) if number < len(COLOURS) else table[:0]
        yield name if len(name) <= 24 else f"{name[:15]}…{name[-8:]}", rows


def _days(times: Any) -> Any:
    return dates.date2num(times)  # type: ignore[no-untyped-call]


def _columns(rows: pa.Table) -> Callable[[str], Array]:
    """What gives a column as floats, with NaN between periods that do not touch."""
    start, end = _days(rows["window_start"].to_numpy()), _days(rows["window_end"].to_numpy())
    gaps = np.flatnonzero(start[1:] > end[:-1]) + 1
    found = {"time": (start + end) / 2, "open": np.zeros(len(rows))}
    if "status" in rows.column_names:
        found["open"] = rows["status"].to_numpy() != "final"

    def column(name: str) -> Array:
        values = rows[name].to_numpy() if name in rows.column_names else found.get(name)
        values = np.full(len(rows), np.nan) if values is None else values.astype(np.float64)
        return np.insert(values, gaps, np.nan)

    return column


def _draw(
    axes: Axes, column: Callable[[str], Array], name: str, colour: str, key_colour: str
) -> dict[str, Any]:
    """One line. Returns the entries that the legend needs for it."""
    time, key = column("time"), dict[str, Any]()

    def line(values: Array, low: Array, high: Array, **style: Any) -> None:
        is_known = np.pad(~np.isnan(values), 1)
        alone = is_known[1:-1] & ~is_known[:-2] & ~is_known[2:]
        dots = is_known[1:-1] if len(time) <= 31 else alone
        axes.plot(time, values, c=colour, marker="o", ms=3, markevery=dots.tolist(), **style)
        if not np.isnan(low).all():
            axes.fill_between(time, low, high, color=colour, alpha=0.15, lw=0)
            axes.vlines(time[alone], low[alone], high[alone], color=colour, alpha=0.25, lw=6)
            key["95% interval"] = Patch(color=key_colour, alpha=0.2, lw=0)

    seen, expected = (
        np.array([column(f"{name}{kind}{end}") for end in ("", "_low", "_high")])
        for kind in ("", "_expected")
    )
    is_open = (column("open") == 1) & ~np.isnan(expected[0])
    if not np.isnan(seen[0]).all():
        line(*np.where(is_open, np.nan, seen), lw=1.7)
    if is_open.any():
        # Both lines grow out of the last final period.
        joined = is_open | np.append(is_open[1:], False) | np.append(False, is_open[:-1])
        so_far, nothing = np.where(joined, seen[0], np.nan), np.full(len(time), np.nan)
        line(so_far, nothing, nothing, lw=1, alpha=0.5)
        line(*np.where(joined, np.where(is_open, expected, seen), np.nan), lw=1.9, ls=_DASHES)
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
    axes.grid(axis="y", color=_GRID, lw=0.7)
    axes.set_axisbelow(True)
    axes.yaxis.set_major_locator(
        ticker.MaxNLocator(4, steps=[1, 2, 5, 10], integer=not is_proportion)
    )
    axes.yaxis.set_major_formatter(
        (lambda y, _: f"{y * 100:.6g}%") if is_proportion else ticker.EngFormatter(sep="")
    )


def _time_axis(axes: Axes, days: Array, zone: dt.tzinfo, width: float) -> None:
    span = days.max() - days.min()
    locator: Any = dates.AutoDateLocator(zone, 3, 9 if width > 6 else 6)  # type: ignore[no-untyped-call]
    locator.intervald[dates.DAILY] = [1, 2, 4, 7, 14, 21]
    locator.intervald[dates.MONTHLY] = [1, 2, 3, 4, 6]

    def label(day: float, _: int) -> str:
        time = dates.num2date(day, zone)  # type: ignore[no-untyped-call]
        if time.time() != dt.time():
            return f"{time:%H:%M}"
        if span > 100 and time.day == 1:
            return f"{time:%Y}" if time.month == 1 else f"{time:%b}"
        return f"{time.day} {time:%b}"

    axes.set_xlim(days.min(), days.max())
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(label)


def _legend(figure: Figure, entries: list[tuple[str, Any]], width: float) -> None:
    if entries:
        names, handles = zip(*entries, strict=True)
        legend = figure.legend(
            handles, [f" {name}" for name in names],  # the space keeps a leading _ from hiding it
            loc="outside lower center", ncols=5 if width > 6 else 2, frameon=False,
            fontsize=9.5, labelcolor=_MUTED, handletextpad=0.4, columnspacing=1.4,
        )  # fmt: skip
        for text in legend.get_texts():
            text.set_parse_math(False)
