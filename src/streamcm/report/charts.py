"""Small charts over time: the shapes of an SVG that stretches to any width, and their values."""

import dataclasses
import datetime as dt
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from streamcm.report import wording
from streamcm.report.figures import Figure, Reading, Row
from streamcm.report.scope import Name, Period, Scope
from streamcm.values import periods, times
from streamcm.values.times import DAY

# The most points that a chart has of each period, so that it shows a trend more than noise.
_POINTS = frozendict(
    {"1m": 180, "1h": 36, "6h": 20, "1d": 100, "1w": 160, "1mo": 120, "1y": 100, "100y": 100}
)
_MOST_POINTS, _CLASSES = 800, 6  # of a period that was asked for; that have charts
_LAYERS = ("open", "chance", "band", "whisker", "so-far", "line", "expected", "dots")
_WIDTH, _HEIGHT = 1000, 100  # of the SVG's own units


class Point(NamedTuple):
    period: Period
    figure: Figure
    is_provisional: bool


class Mark(NamedTuple):
    """When an alarm or a warning was raised."""

    level: str
    time: int


class Axis(NamedTuple):
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]

    def has(self, value: float) -> bool:
        return self.low < value <= self.high

    def share(self, value: float) -> float:
        return min(max((value - self.low) / (self.high - self.low), 0), 1)


@dataclasses.dataclass(frozen=True)
class Chart:
    title: str
    word: Callable[[float | None], str]
    points: Sequence[Point]
    marks: Sequence[Mark]
    across: Axis
    up: Axis

    def x(self, time: float) -> float:
        return round(self.across.share(time) * _WIDTH, 1)

    def middle(self, point: Point) -> float:
        return self.x(sum(point.period) / 2)

    def _at(self, point: Point, field: str) -> str:
        y = _HEIGHT * (1 - self.up.share(getattr(point.figure, field)))
        return f"{self.middle(point):g} {y:.1f}"

    def _outline(self, run: Sequence[Point]) -> str:
        corners = [self._at(p, "low") for p in run] + [self._at(p, "high") for p in run[::-1]]
        return "M" + "L".join(corners)

    def _runs(self, wanted: Callable[[Point], bool]) -> Iterator[list[Point]]:
        """Of wanted points with no gap between them."""
        run: list[Point] = []
        for point in filter(wanted, self.points):
            if run and run[-1].period.end < point.period.start:
                yield run
                run = []
            run.append(point)
        yield from filter(None, [run])

    def paths(self) -> dict[str, str]:
        """By CSS class. The dashed and the faint line grow out of the point before them."""
        shapes: dict[str, list[str]] = {name: [] for name in _LAYERS}
        for run in self._runs(lambda point: point.is_provisional):
            left, right = self.x(run[0].period.start), self.x(run[-1].period.end)
            shapes["open"].append(f"M{left:g} 0H{right:g}V{_HEIGHT}H{left:g}Z")
        for run in self._runs(lambda point: point.figure.low is not None):
            shapes["band" if run[1:] else "whisker"].append(self._outline(run))
            wide = [point._replace(figure=point.figure.with_chance()) for point in run]
            if wide != run:
                shapes["chance"].append(self._outline(wide))
        for run in self._runs(lambda point: point.figure.so_far is not None):
            start = [p for p in self.points if p.period.end == run[0].period.start]
            line = [self._at(p, "value") for p in start if p.figure.value is not None]
            shapes["so-far"].append("M" + "L".join(line + [self._at(p, "so_far") for p in run]))
        for run in self._runs(lambda point: point.figure.value is not None):
            pairs = itertools.groupby(
                itertools.pairwise(run),
                lambda pair: any(point.figure.basis == "expected" for point in pair),
            )
            for is_expected, group in pairs:
                first, *rest = group
                line = [self._at(p, "value") for p in (*first, *(pair[1] for pair in rest))]
                shapes["expected" if is_expected else "line"].append("M" + "L".join(line))
            if len(run) == 1 or len(self.points) <= 31:
                shapes["dots"] += (f"M{self._at(point, 'value')}h.01" for point in run)
        return {name: "".join(parts) for name, parts in shapes.items() if parts}


class Group(NamedTuple):
    """The charts of one model, or of one of its classes."""

    model: Name
    keys: Row
    charts: list[Chart]


def grain(scope: Scope, asked: Any, room: float) -> str:
    """The period that was asked for or, if that would be too many, the shortest that suits."""
    length, shortest = scope.charted.length, 0
    if asked is not None:
        span = periods.Span.of(asked, "every")
        shortest = _about(span)
        if length <= _MOST_POINTS * room * shortest:
            return span.text
    for text, most in _POINTS.items():
        each = _about(periods.Span.of(text, "every"))
        fits = each % scope.settings.step == 0 and length <= min(most, _MOST_POINTS * room) * each
        if fits and each > shortest:
            break
    return text


def _about(span: periods.Span) -> int:
    return span.length or span.months * 31 * DAY


class Plotter:
    """Charts of one figure share their axes, so that models and classes can be compared."""

    def __init__(
        self, scope: Scope, series: Sequence[Reading], every: str, alarms: Sequence[Row]
    ) -> None:
        self._scope, self._series, self._alarms = scope, series, alarms
        self._is_daily = _about(periods.Span.of(every, "every")) >= DAY
        self._a_day = " a day" * self._is_daily

    def quality(self) -> list[Group]:
        series, labels = self._series, self._scope.settings.labels
        if not self._scope.is_binary:
            cases = dict.fromkeys(labels, 0.0)
            for each in series:
                cases[each.row["label"]] += each.row["tp"] + each.row["fn"]
            largest = sorted(labels, key=lambda label: -cases[label])[:_CLASSES]
            series = [each for each in series if each.row["label"] in largest]
        kinds = {name: (name.capitalize(), wording.percent) for name in ("recall", "precision")}
        return self._groups(series, kinds, lambda each, name: each.figures[name], True)

    def volume(self) -> list[Group]:
        is_binary = self._scope.is_binary
        kinds = {
            "money_missed": (f"Money missed{self._a_day}", wording.money),
            "n": (f"Predictions{self._a_day}", wording.rate),
            "alert_rate": ("Alert rate", wording.percent),
            "labelled": ("Share with a label", wording.percent),
        }
        if not (is_binary and self._scope.has_money):
            del kinds["money_missed"]
        if not is_binary:
            del kinds["alert_rate"]
        series = self._series[:: 1 if is_binary else len(self._scope.settings.labels)]
        unkeyed = [dataclasses.replace(each, keys={}) for each in series]
        return self._groups(unkeyed, kinds, self._quantity, False)

    def _quantity(self, reading: Reading, name: str) -> Figure:
        """Sums are by the day, so that a period that has only begun does not look like a fall."""
        days = self._scope.days(reading.model, self._period(reading)) if self._is_daily else 1
        if name == "money_missed":
            return reading.figures[name].divided(days)
        value = reading.labelled / reading.row["n"] if name == "labelled" else reading.row[name]
        return Figure("final", value).divided(days if name == "n" else 1)

    def _marks(self, model: Name, label: Any, metric: str) -> Iterator[Mark]:
        for row in self._alarms:
            is_mine = (row["model"], row.get("label"), row["metric"]) == (model, label, metric)
            came_to_nothing = row["level"] == "warning" and not row["ongoing"]
            if is_mine and row["segment_by"] is None and not came_to_nothing:
                for level, time in (
                    ("warning", row["warned_at"]),
                    (row["level"], row["raised_at"]),
                ):
                    if time is not None:
                        yield Mark(level, times.instant(time, "time"))

    def _period(self, reading: Reading) -> Period:
        ends = (times.instant(reading.row[f"window_{end}"], end) for end in ("start", "end"))
        return Period(*ends).inside(self._scope.charted)

    def _groups(
        self,
        series: Sequence[Reading],
        kinds: dict[str, tuple[str, Any]],
        figure: Callable[[Reading, str], Figure],
        are_ratios: bool,
    ) -> list[Group]:
        lines: dict[tuple[Name, Any], list[Reading]] = {}
        for each in series:
            if each.row["n"] and self._period(each).length:
                lines.setdefault((each.model, each.keys.get("label")), []).append(each)
        starts = sorted({self._period(each).start for line in lines.values() for each in line})
        if len(starts) < 2:
            return []
        across = Axis(*self._scope.charted, _time_ticks(starts, self._scope))
        groups = {key: Group(key[0], line[0].keys, []) for key, line in lines.items()}
        for name, (title, word) in kinds.items():
            is_labelled = name in series[0].figures
            points = {
                key: [
                    Point(self._period(r), figure(r, name), r.is_provisional and is_labelled)
                    for r in line
                ]
                for key, line in lines.items()
            }
            shown = [point.figure.with_chance() for line in points.values() for point in line]
            if (up := _value_axis(shown, are_ratios, word is wording.percent)) is None:
                continue
            for (model, label), group in groups.items():
                marks = [mark for mark in self._marks(model, label, name) if across.has(mark.time)]
                group.charts.append(Chart(title, word, points[model, label], marks, across, up))
        return [group for group in groups.values() if group.charts]


def _value_axis(figures: Sequence[Figure], is_ratio: bool, is_share: bool) -> Axis | None:
    """Round steps. A ratio's axis spans at least 20 points, so that a steady one looks steady."""
    values = [v for f in figures for v in (f.value, f.low, f.high, f.so_far) if v is not None]
    if not values:
        return None
    low, high = (min(values), max(values)) if is_ratio else (0, max(values) or 1)
    if is_ratio and high - low < 0.2:
        low = min(max((low + high) / 2 - 0.1, 0), 0.8)
        high = low + 0.2
    rough = (high - low) / (5 if is_ratio else 3)
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * each for each in (1, 2, 5, 10) if unit * each >= rough * 0.999)
    counts = range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)
    ticks = [count * step for count in counts]
    words = [f"{tick * 100:.6g}%" if is_share else wording.brief(tick) for tick in ticks]
    return Axis(ticks[0], ticks[-1], list(zip(ticks, words, strict=True)))


def _time_ticks(starts: Sequence[int], scope: Scope) -> list[tuple[float, str]]:
    """At most six: the starts of months, or else of some of the periods."""
    first, last = (times.to_datetime(end).astimezone(scope.zone) for end in scope.charted)
    if scope.charted.length > 100 * DAY:
        months = range(first.year * 12 + first.month, last.year * 12 + last.month)
        step = next(
            (n for n in (1, 2, 3, 6) if len(months) <= 6 * n), 12 * math.ceil(len(months) / 72)
        )
        days = [
            dt.datetime(m // 12, m % 12 + 1, 1, tzinfo=scope.zone) for m in months if m % step == 0
        ]
        return [(times.instant(d, "time"), f"{d:%Y}" if d.month == 1 else f"{d:%b}") for d in days]
    ticks: list[tuple[float, str]] = []
    for start in starts[:: math.ceil(len(starts) / 5)]:
        time = times.to_datetime(start).astimezone(scope.zone)
        is_day = time.time() == dt.time() or scope.charted.length > 5 * DAY
        if not ticks or start - ticks[-1][0] > scope.charted.length / 7:
            ticks.append((start, f"{time.day} {time:%b}" if is_day else f"{time:%H:%M}"))
    return ticks
