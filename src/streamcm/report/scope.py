"""What a report covers: its period, the period before, and its models."""

import datetime as dt
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamcm.timeline.query import Query
from streamcm.timeline.strays import is_stray
from streamcm.timeline.timeline import Timeline
from streamcm.values import periods, times
from streamcm.values.times import DAY

# The most points that a chart has of each period, and of one that was asked for.
_POINTS = {"1m": 180, "1h": 36, "6h": 20, "1d": 100, "1w": 160, "1mo": 120, "1y": 100, "100y": 100}
_MOST_POINTS = 800


class Period(NamedTuple):
    """Half-open, in microseconds."""

    start: int
    end: int

    @property
    def length(self) -> int:
        return self.end - self.start

    def bounds(self) -> dict[str, Any]:
        return {"start": times.to_datetime(self.start), "end": times.to_datetime(self.end)}


class Scope:
    """Every question that the report asks goes through here, so all have the same limits."""

    def __init__(
        self,
        timeline: Timeline,
        asked: Mapping[str, Any],
        choices: Mapping[str, Any],
        tz: Any,
    ) -> None:
        """`asked` has start, end and last. `choices` has as_of, where and model."""
        self.timeline, self.choices, self.zone = timeline, choices, periods.zone(tz)
        selection = timeline.select(Query(**asked, **choices))
        self.settings, step = selection.settings, selection.settings.step
        self.now = selection.now * step
        known = selection.decisions(None, [])
        # A late label that came after `as_of` must not make the days before it provisional.
        self._is_late = (
            selection.as_of is None or self.settings.matures is not None or known["lag"].any()
        )
        known = known.net(["model", "window"])
        cells = selection.within(known)
        starts, rows = cells["window"] * step, cells["n"]
        kept = ~is_stray(starts, starts + step, rows)
        past = kept & (starts < self.now)
        kept = past if past.any() else kept

        def extent(starts: Any) -> Period:
            return Period(int(starts.min()), int(starts.max()) + step)

        self.is_empty = not len(cells)
        self.charted = Period(0, 0) if self.is_empty else extent(starts[kept])
        self.period = Period(
            self.charted.start if selection.start is None else selection.start * step,
            self.charted.end if selection.end is None else selection.end * step,
        )
        self.strays = int(rows[(starts < self.period.start) | (starts >= self.period.end)].sum())
        self.has_history = bool((known["window"] * step < self.period.start).any()) and (
            selection.start is not None
        )
        names = selection.codebooks["model"].values
        self.active: dict[str | None, Period] = {
            names[code]: extent(starts[kept & (cells["model"] == code)])
            for code in np.unique(cells["model"][kept])
        }

    def metrics(self, every: Any = "all", period: Period | None = None, **more: Any) -> pa.Table:
        bounds = (period or self.period).bounds()
        table = self.timeline.metrics(every, tz=self.zone, **bounds, **{**self.choices, **more})
        if self._is_late or "status" not in table.column_names:
            return table
        return table.drop_columns("status")

    def matrix(self, model: str | None, period: Period | None = None) -> Any:
        choices = {**self.choices, "model": [model]}  # a bare None would mean every model
        return self.timeline.matrix(**(period or self.period).bounds(), **choices)

    def compared(self) -> tuple[Period, Period] | None:
        """The period and the one before. If nothing came before, its last stretch stands in."""
        start, end = self.period
        if self.has_history:
            earliest = times.instant(dt.datetime.min, "start")
            return self.period, Period(max(2 * start - end, earliest), start)
        end = self.charted.end
        for length in (28 * DAY, 7 * DAY, DAY):
            if 2 * length <= self.charted.length:
                return Period(end - length, end), Period(end - 2 * length, end - length)
        return None

    def chart_periods(self, asked: Any) -> Iterator[str]:
        """Those asked for, or else ones that show a trend more than noise; then ever longer."""
        shortest = 0
        if asked is not None:
            span = periods.Span.of(asked, "every")
            shortest = _about(span)
            if self.charted.length <= _MOST_POINTS * shortest:
                yield span.text
        for text, most in _POINTS.items():
            length = _about(periods.Span.of(text, "every"))
            fits = length % self.settings.step == 0 and self.charted.length <= most * length
            if fits and length > shortest:
                yield text


def _about(span: periods.Span) -> int:
    return span.length or span.months * 31 * DAY
