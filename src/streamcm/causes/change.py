"""One line of models in two periods: what was counted, and where the counts will end up."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamcm.causes import search
from streamcm.causes.parts import ALERT_COUNT, MONEY_MISSED, PRECISION, RECALL, Metric
from streamcm.causes.search import Tally
from streamcm.counts import kernel
from streamcm.counts.cells import Cells
from streamcm.counts.kernel import Columns
from streamcm.counts.schema import SEGMENT
from streamcm.outlook.ledger import CAUGHT, MISSED, divided
from streamcm.outlook.model import ToCome
from streamcm.timeline.encoder import Encoder
from streamcm.timeline.expected import Expectation
from streamcm.timeline.history import History, history_needed, outcomes
from streamcm.timeline.query import Query
from streamcm.timeline.selection import Selection
from streamcm.timeline.timeline import Timeline
from streamcm.values import times
from streamcm.values.columns import Array
from streamcm.values.times import DAY

BASELINE = 56 * DAY  # how long the earlier period is, unless it is given
_GROUP = SEGMENT + "group"
_OWN_DELAYS = 50  # values of a column, the largest, whose labels may come at their own pace
_BLOCKS = 8  # of the baseline, to learn the dispersion from
_AMOUNT_SPREAD = 4.0  # the dispersion of money, where the data cannot show it
_STEMS = {RECALL: ("tp", "fn"), PRECISION: ("tp", "fp"), MONEY_MISSED: ("money_missed", "money_caught")}  # fmt: skip


class Periods(NamedTuple):
    """Two ranges of windows that do not overlap."""

    before: range
    after: range

    def of(self, cells: Cells) -> Array:
        """0 for a cell before, 1 for one after, and 2 for one in neither."""
        window = cells["window"]
        return np.select([(window >= p.start) & (window < p.stop) for p in self], [0, 1], 2)


class Finals(NamedTuple):
    """Counts a day when all labels are in, by period, side and group."""

    daily: Array
    variance: Array


def changes(
    selection: Selection, periods: Periods, keys: Sequence[str], label: int
) -> Iterator[Change]:
    """One for each chosen line of models that has rows in both periods."""
    needed = history_needed(selection.settings, selection.has_late_labels)
    start = min(*(p.start for p in periods), selection.now - needed // selection.settings.step)
    known = selection.known(start)
    known = known.where(known["window"] < selection.now)
    if not len(known):
        return
    history, wanted = History(selection, known, known, [], selection.now), selection.codes("model")
    chosen = selection.of_segments(known)
    line = history.line_of(history.day_of(chosen), chosen)
    for each in np.unique(line):
        cells = chosen.where(line == each)
        period = periods.of(cells)
        if (kernel.add_up(period, cells["n"], 3)[:2] > 0).all() and (
            wanted is None or np.isin(cells["model"][period == 1], wanted).any()
        ):
            yield Change(selection, cells, periods, keys, label)


class Change:
    """`cells` reach back as far as expected values learn from. `label` is the positive class."""

    def __init__(
        self, selection: Selection, cells: Cells, periods: Periods, keys: Sequence[str], label: int
    ) -> None:
        self.selection, self.settings, self.label = selection, selection.settings, label
        self.per_day = DAY // self.settings.step
        # No period starts before the first prediction or ends after the last.
        first, stop = int(cells["window"].min()), int(cells["window"].max()) + 1
        self.periods = Periods(*(range(max(p.start, first), min(p.stop, stop)) for p in periods))
        self.days = np.array([len(period) for period in self.periods]) / self.per_day
        self.cells, self.period = cells, periods.of(cells)
        self._outcome = outcomes(self.settings.presuming(cells), label)
        self._is_late = selection.has_late_labels and len(self.settings.labels) == 2
        # A column that was added later has no values to compare with.
        earliest = min(period.start for period in self.periods)
        is_first = (cells["window"] >= earliest) & (cells["window"] < earliest + self.per_day)
        columns = {key: cells[key] for key in keys if cells[key][is_first].any()}
        self._combinations, self._combination = (
            kernel.distinct(columns) if columns else ({}, np.zeros(len(cells), np.intp))
        )

    def search(self, metric: Metric) -> tuple[list[search.Segment], Array]:
        """The segments that stand out, and each cell's group: its segment, or the rest last."""
        segments, group = search.search(
            metric, self._combinations, self._tally(metric), self.days, self._dispersion(metric)
        )
        return segments, group[self._combination]

    def finals(self, metric: Metric, group: Array) -> Finals:
        """Summed over groups, these are the expected values of `Timeline.metrics`."""
        size = int(group.max()) + 1
        seen, n = (self._sides(metric, x, group, size) for x in (metric.measure, "n"))
        unit = divided(seen.sum(0), n.sum(0))
        final, variance = seen, (seen + unit) * unit * self._dispersion(metric)[:, None]
        if metric != ALERT_COUNT and self.is_provisional:
            more, spread = whole = _to_come(metric, *self._expected)
            if size > 1:
                expected = self._expectation(self._regrouped(group), [_GROUP], group, size)
                more, spread = _to_come(metric, *expected)
                weight = np.abs(more) + 1e-9 * seen
                gap = whole[0] - more.sum(-1, keepdims=True)
                more = more + gap * divided(weight, weight.sum(-1, keepdims=True), 1 / size)
            final, variance = seen + more, variance + spread
        per_day = self.days[:, None, None]
        return Finals(final / per_day, variance / per_day**2)

    def why_unknown(self, metric: Metric) -> str | None:
        """Why the labels cannot tell where this metric will end up."""
        if metric == ALERT_COUNT or not self._is_late:
            return None
        columns = self._expected[1]
        lacking = np.isnan(columns[f"{metric.name}_expected"])
        notes = np.array(columns["expected_note"].to_pylist())[lacking]
        return next(filter(None, notes), None)

    @property
    def is_provisional(self) -> bool:
        return self._is_late and not self._is_final.all()

    @functools.cached_property
    def _is_final(self) -> Array:
        """By period."""
        if self.settings.matures is None:
            waiting = self.cells["n"] * (self.cells["truth"] < 0)
            return np.asarray(kernel.add_up(self.period, waiting, 3)[:2] == 0)
        ends = np.array([period.stop for period in self.periods]) * self.settings.step
        return np.asarray(ends + self.settings.matures <= self.selection.reached)

    @functools.cached_property
    def _expected(self) -> tuple[Columns, dict[str, Any]]:
        return self._expectation(self.selection, [], np.zeros(len(self.cells), np.intp), 1)

    def _expectation(
        self, selection: Selection, keys: Sequence[str], group: Array, size: int
    ) -> tuple[Columns, dict[str, Any]]:
        """The sums and columns of a table with a row for each period and group."""
        row, rows = np.minimum(self.period * size + group, 2 * size), 2 * size
        expectation, final = Expectation(selection, keys), np.repeat(self._is_final, size)
        sums = expectation.sums(self.cells.replace({_GROUP: group}), row, rows, None)
        alerts = self.cells["w"] * (self.cells["pred"] == self.label)
        sums["alerts"] = np.bincount(row, alerts, rows + 1)[:rows]
        columns = expectation.columns(sums, final, 0.95)
        return sums | {"is_open": ~final}, columns

    def _regrouped(self, group: Array) -> Selection:
        """These cells alone, with `group` as their one segment."""
        settings = dataclasses.replace(self.settings, by=(_GROUP.removeprefix(SEGMENT),))
        codebooks = settings.new_codebooks() | {"model": self.selection.codebooks["model"]}
        timeline = Timeline.of(Encoder(settings), codebooks)
        cells = self.cells.replace({_GROUP: group.astype(np.int32)})
        timeline.piles()[0].add(cells.summed(["window", "model", _GROUP, "truth", "pred", "lag"]))
        return timeline.select(Query(as_of=times.to_datetime(self.selection.now * settings.step)))

    @functools.cached_property
    def history(self) -> History | None:
        """Of these cells alone, if their labels can be late."""
        whole = np.zeros(len(self.cells), np.intp)
        return History.recent(self._regrouped(whole)) if self._is_late else None

    @functools.cached_property
    def _known(self) -> dict[tuple[int, ...], Array]:
        """By outcome, the share of each cell's labels that is due by now. Each segment column
        scales it by how much sooner or later than the whole's its value's labels come."""
        if self.history is None or not self.is_provisional:
            return {}
        whole = _known_shares(self.history, self.cells)
        known, positives = whole.copy(), self.cells["n"] * (self.cells["truth"] == self.label)
        for key in self._combinations:
            rank = np.argsort(np.argsort(-np.bincount(self.cells[key], positives)))
            group = np.minimum(rank, _OWN_DELAYS)[self.cells[key]]
            history = History.recent(self._regrouped(group), [_GROUP])
            assert history is not None
            known *= divided(_known_shares(history, self.cells.replace({_GROUP: group})), whole, 1)
        known = np.minimum(known, np.maximum(whole, 1))
        return {(CAUGHT,): known[0], (MISSED,): known[1]}

    def _sides(self, metric: Metric, measure: str, group: Array, size: int) -> Array:
        sides = [self.cells[measure] * np.isin(self._outcome, side) for side in metric.sides]
        return self._summed(sides, group, size)

    def _summed(self, sides: Sequence[Array], group: Array, size: int) -> Array:
        sums = [np.bincount(self.period * size + group, x, 3 * size)[: 2 * size] for x in sides]
        return np.reshape(sums, (2, 2, size)).swapaxes(0, 1).clip(0)

    def _tally(self, metric: Metric) -> Tally:
        by, rows = (self._combination, int(self._combination.max()) + 1), self.cells["n"]
        known = {} if metric == ALERT_COUNT else self._known
        return Tally(
            seen=self._sides(metric, metric.measure, *by),
            n=self._sides(metric, "n", *by),
            rows=self._summed([rows, rows], *by),
            due=self._summed([rows * known.get(side, 1) for side in metric.sides], *by),
        )

    def _dispersion(self, metric: Metric) -> Array:
        """By side, from the baseline."""
        before, learnt = self.periods.before, []
        for side in metric.sides:
            cells = self.cells.where((self.period == 0) & np.isin(self._outcome, side))
            block = (cells["window"].astype(np.int64) - before.start) * _BLOCKS // len(before)
            columns = [cells[key].astype(np.intp) for key in self._combinations]
            learnt.append(search.dispersion_of(columns, block, cells[metric.measure], cells["n"]))
        presumed = _AMOUNT_SPREAD if metric.measure == "amount" else 1
        return np.array([each or presumed for each in learnt])


def _known_shares(history: History, cells: Cells) -> Array:
    """For caught and then for missed positives, by cell. Days before the history are complete."""
    day, series = history.locate(cells)
    known = np.array([history.outlook.known[kind] for kind in (CAUGHT, MISSED)])
    return np.where(series >= 0, known[:, day.clip(0), series], 1)


def _to_come(metric: Metric, sums: Columns, columns: Columns) -> tuple[Array, Array]:
    """The mean and variance, by period, side and group."""

    def of(stem: str) -> Array:
        mean, chance, error = (sums.get(f"{stem}:{x}", 0) * sums["is_open"] for x in ToCome._fields)
        return np.array([mean, chance.clip(0) + error**2])

    sides = np.array([of(stem) for stem in _STEMS[metric]])
    if metric == PRECISION:
        caught, precision = sums["tp:seen"] + sides[0, 0], columns["precision_expected"]
        false = divided(caught, np.nan_to_num(precision), np.nan) - caught
        sides[1, 0] = np.nan_to_num(false - sums["fp:seen"])
    mean, variance = sides.reshape(2, 2, 2, -1).transpose(1, 2, 0, 3)
    return mean, variance
