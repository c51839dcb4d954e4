"""What a report covers, and the one door through which it asks for figures."""

import datetime as dt
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamcm.alarms import vouching
from streamcm.alarms.reading import read_for_check
from streamcm.counts.cells import Cells
from streamcm.matrix.confusion import ConfusionMatrix
from streamcm.report.figures import Reading, Row, figures_of
from streamcm.store.store import Store
from streamcm.timeline.history import History, history_needed, summed
from streamcm.timeline.query import Query
from streamcm.timeline.selection import Selection
from streamcm.timeline.strays import is_stray
from streamcm.timeline.timeline import Timeline
from streamcm.values import times

type Name = str | None  # of a model, or a segment's value

_EARLIEST = times.instant(dt.datetime(1, 1, 2), "start")


class Period(NamedTuple):
    """Half-open, in microseconds."""

    start: int
    end: int

    @property
    def length(self) -> int:
        return max(self.end - self.start, 0)

    def inside(self, other: Period) -> Period:
        return Period(max(self.start, other.start), min(self.end, other.end))

    def before(self, length: int) -> Period:
        return Period(max(self.start - length, min(_EARLIEST, self.start)), self.start)

    def bounds(self) -> dict[str, Any]:
        return {"start": times.to_datetime(self.start), "end": times.to_datetime(self.end)}


class Scope:
    """`period` is the one that was asked for, and `charted` the part of it that has predictions.

    `active` is each model's part of that, and `lives` its whole time, in the chosen segments.
    `timeline` has all of the history, but may have summed the segments of earlier years.
    """

    def __init__(self, source: Timeline | Store, query: Query, tz: Any) -> None:
        self.source, self.query, self.zone = source, query, times.zone(tz)
        self.timeline = (
            source.viewed(lambda view: read_for_check(view, query.as_of, query.where))
            if isinstance(source, Store)
            else source
        )
        selection = self.timeline.select(query)
        self.settings, step = selection.settings, selection.settings.step
        self.now, self.reached = selection.now * step, selection.reached
        self.is_binary = len(self.settings.labels) == 2
        self._wholes, self._reads = self._narrowed(self.timeline), dict[int, Timeline]()

        everything = self._wholes.select(Query(as_of=query.as_of, where=query.where))
        self.known = everything.decisions(None, [])
        made = self.known.net(["model", "window"])
        chosen = selection.codes("model")
        cells = selection.within(made.where(np.isin(made["model"], chosen or made["model"])))
        sound = self._without_strays(cells)
        self.active, self.lives = self._extents(sound), self._extents(self._without_strays(made))
        self.is_empty = not self.active
        starts, ends = zip(*self.active.values() or [(0, 0)], strict=True)
        self.charted = Period(min(starts), max(ends))
        self.period = Period(
            self.charted.start if selection.start is None else selection.start * step,
            self.charted.end if selection.end is None else selection.end * step,
        )
        made_at = cells["window"] * step
        is_outside = (made_at < self.period.start) | (made_at >= self.period.end)
        self.strays = int(cells["n"][is_outside].sum())

    def _without_strays(self, cells: Cells) -> Cells:
        starts = cells["window"] * self.settings.step
        kept = ~is_stray(starts, starts + self.settings.step, cells["n"])
        past = kept & (starts < self.now)
        return cells.where(past if past.any() else kept)

    def _extents(self, cells: Cells) -> dict[Name, Period]:
        """Predictions that have only dates stand for whole days, however short the windows are."""
        names, starts = (
            self.timeline.codebooks["model"].values,
            cells["window"] * self.settings.step,
        )
        length = self.settings.step if (starts % times.DAY).any() else times.DAY
        by_model = {code: starts[cells["model"] == code] for code in np.unique(cells["model"])}
        return {
            names[code]: Period(int(each.min()), int(each.max()) + length)
            for code, each in by_model.items()
        }

    def _narrowed(
        self, timeline: Timeline, by: str | None = None, period: Period | None = None
    ) -> Timeline:
        """What was known, summed over the segments that are not asked about.

        It gives the figures that the whole Timeline would, from a small part of the cells. With a
        `period`, it does so only for that period's totals.
        """
        selection = timeline.select(Query(as_of=self.query.as_of, where=self.query.where))
        cells, keys = selection.known() if period is None else self._by_day(selection, period), []
        for name, key in zip(self.settings.by, self.settings.segments, strict=True):
            if name == by:
                keys.append(key)
            elif (codes := selection.codes(key)) is not None:
                other = min(set(range(len(codes) + 1)) - set(codes))
                merged = np.where(np.isin(cells[key], codes), cells[key], other)
                cells, keys = cells.replace({key: merged}), [*keys, key]
        cells = summed(cells, keys)
        if not cells["lag"].any():  # with `as_of`, the first late label may be yet to come
            cells = cells.replace({"lag": None})
        narrowed = Timeline.of(timeline.encoder, timeline.codebooks)
        narrowed.has_ids, narrowed.latest_event = timeline.has_ids, self.now - self.settings.step
        narrowed.piles()[0].add(cells)
        return narrowed

    def _by_day(self, selection: Selection, period: Period) -> Cells:
        """Each window moves back to the last boundary that `metrics` tells apart: of a UTC day,
        of a day that is counted back from now, or of the period. Labels keep their arrival."""
        step, per_day = self.settings.step, times.DAY // self.settings.step
        cells = selection.known(self._history_start(period) // step)
        window, end = cells["window"].astype(np.int64), min(period.end, self.charted.end) // step
        moved = window - np.minimum(window % per_day, (window - self.now // step) % per_day)
        for boundary in (period.start // step, end - 1, end):
            moved[(moved < boundary) & (boundary <= window)] = boundary
        lag = np.where(cells["lag"] > 0, cells["lag"] + window - moved, 0)
        return cells.replace({"window": moved, "lag": lag})

    def choices(self, models: Sequence[Name], period: Period) -> dict[str, Any]:
        """As keywords of `metrics`. A list, since a bare None would mean every model."""
        asked = {"as_of": self.query.as_of, "where": self.query.where, "model": list(models)}
        return period.bounds() | asked

    def readings(
        self, models: Sequence[Name], period: Period, every: str = "all", by: str | None = None
    ) -> list[Reading]:
        if not (models := [each for each in models if self.days(each, period)]):
            return []
        timeline = self._wholes
        if by is not None:
            timeline = self._narrowed(self.since(period), by, period)
        table = timeline.metrics(every, by or (), self.zone, **self.choices(models, period))
        if by is None:
            return [self.reading(row, {}) for row in table.to_pylist()]
        at = table.column_names.index("model") + 1  # its name could be taken for a figure's
        rows = zip(table.remove_column(at).to_pylist(), table[at].to_pylist(), strict=True)
        return [self.reading(row, {"segment_by": by, "segment": value}) for row, value in rows]

    def reading(self, row: Row, keys: Row) -> Reading:
        if not self.has_money:
            row = {name: value for name, value in row.items() if not name.startswith("money")}
        figures = figures_of(
            row, self.blind.get(row["model"], {}), self.settings.presume is not None
        )
        return Reading(row, figures, {**keys} | ({} if self.is_binary else {"label": row["label"]}))

    def matrix(self, model: Name, period: Period) -> ConfusionMatrix:
        return self._wholes.matrix(**self.choices([model], period))

    def since(self, period: Period) -> Timeline:
        """With all that it takes to judge the period: earlier history, and what came later."""
        if not isinstance(self.source, Store):
            return self.source
        if (start := self._history_start(period)) not in self._reads:
            self._reads[start] = self.source.read(times.to_datetime(start))
        return self._reads[start]

    def scored(self, model: Name, period: Period, *, learns: bool) -> Selection:
        """With the period's score cells and, if it `learns`, those that expected values need."""
        timeline = self.since(period)
        if isinstance(self.source, Store) and not learns:
            timeline = self.source.read(**period.bounds())
        return timeline.select(Query(**self.choices([model], period)))

    def _history_start(self, period: Period) -> int:
        return Period(min(period.start, self.now), 0).before(history_needed(self.settings)).start

    def days(self, model: Name, period: Period) -> float:
        return period.inside(self.lives[model]).length / times.DAY

    @functools.cached_property
    def has_money(self) -> bool:
        return bool(self.known["amount"].any())

    @functools.cached_property
    def blind(self) -> dict[Name, dict[str, str]]:
        """By model and ratio, why its labels cannot tell it. They are the reasons of `check`."""
        selection = self._wholes.select(Query(as_of=self.query.as_of))
        if not self.is_binary or (history := History.recent(selection)) is None:
            return {}
        by_line = vouching.blind_spots(history.ledger, selection)
        names, blind = self.timeline.codebooks["model"].values, {}
        for code in history.models:
            line = history.line[np.flatnonzero(history.rows[:, code])[-1], code]
            blind[names[code]] = by_line[line]
        return blind
