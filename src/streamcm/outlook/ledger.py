"""Counts by series, by the day of the prediction and by the day on which the label came."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import numpy as np

from streamcm.counts import kernel
from streamcm.counts.kernel import Columns
from streamcm.values.columns import Array

# What is known of a row. Its code is 4 for an alert, plus the position here of its truth.
HIDDEN, SILENT, PASSED, MISSED, BLOCKED, UNREVIEWED, CLEARED, CAUGHT = range(8)
OTHERS, ALERTS = (HIDDEN, SILENT, PASSED, MISSED), (BLOCKED, UNREVIEWED, CLEARED, CAUGHT)

ENOUGH = 30  # rows or labels to learn anything from
FEW = 10  # labels, under which chance explains too much
QUICK = 3  # days within which a label is that of a review
AGES = np.array([0, 1, 2, 3, 4, 5, 7, 10, 14, 19, 25, 32, 42, 56, 80, 120, 210])  # band edges


@dataclasses.dataclass(frozen=True)
class Ledger:
    """A series is a line of models, which is called a whole, or a part of one. Wholes come first.

    A late label is an entry of −1 for the old outcome and one of +1 for the new.
    """

    days: int
    whole: Array  # by series: the whole that it is a part of, or itself
    entries: Sequence[Columns]  # by outcome: series, day, arrival, and the sums n, w, w2, amount

    @staticmethod
    def of(days: int, whole: Array, parts: Sequence[Columns]) -> Ledger:
        """From entries in any order, each with its `outcome`."""
        keys = ("outcome", "series", "day", "arrival")
        joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        index = kernel.Index({name: joined.pop(name) for name in keys})
        numbers, sums = kernel.sum_by(index, joined)
        summed = {name: key.astype(np.int64) for name, key in index.split(numbers).items()} | sums
        summed = {"w": summed["n"], "w2": summed["n"]} | summed
        bounds = itertools.pairwise(np.searchsorted(summed["outcome"], np.arange(9)))
        return Ledger(days, whole, [{k: v[a:b] for k, v in summed.items()} for a, b in bounds])

    def until(self, day: int) -> Ledger:
        """As it stood on that day's morning."""
        entries = [subset(each, each["arrival"] < day) for each in self.entries]
        return Ledger(day, self.whole, entries)

    def only(self, series: Array, start: int = 0) -> Ledger:
        """These series, in ascending order and with their wholes, from a day on."""
        place = np.full(self.size, -1)
        place[series] = np.arange(len(series))
        kept = (subset(e, (place[e["series"]] >= 0) & (e["day"] >= start)) for e in self.entries)
        entries = [
            e
            | {
                "series": place[e["series"]],
                "day": e["day"] - start,
                "arrival": e["arrival"] - start,
            }
            for e in kept
        ]
        return Ledger(self.days - start, place[self.whole[series]], entries)

    @property
    def size(self) -> int:
        return len(self.whole)

    @property
    def wholes(self) -> int:
        return int(self.whole.max()) + 1

    def daily(self, *outcomes: int, measure: str = "w", by: str = "day") -> Array:
        """A sum by day, of the prediction or of its label's "arrival", and by series."""
        chosen = (self.entries[outcome] for outcome in outcomes)
        shape = self.days, self.size
        return np.sum([grid(shape, each[by], each["series"], each[measure]) for each in chosen], 0)

    def labels(self, *outcomes: int) -> Array:
        """How many such labels came on each day, for each series."""
        return np.sum(
            [
                grid((self.days, self.size), each["arrival"], each["series"], each["n"].clip(0))
                for each in (self.entries[outcome] for outcome in outcomes)
            ],
            0,
        )

    def late_labels(self, outcome: int) -> Array:
        """The same, of those that came after the day of their prediction, or were taken back."""
        late = subset(each := self.entries[outcome], each["arrival"] > each["day"])
        return grid((self.days, self.size), late["arrival"], late["series"], np.abs(late["n"]))

    def quick(self, outcome: int) -> Columns:
        """The entries of the labels that came within a few days."""
        return subset(each := self.entries[outcome], each["arrival"] - each["day"] <= QUICK)

    def after_first(self, values: Array) -> Array:
        """Values by day and series, with 0 up to the first day on which the whole has any."""
        return np.asarray(
            values * (np.arange(self.days)[:, None] > (values > 0).argmax(0)[self.whole])
        )

    @functools.cached_property
    def rows(self) -> Array:
        return self.daily(*OTHERS, *ALERTS, measure="n")

    def unit(self, *outcomes: int) -> Array:
        """Σw² / Σw up to each day: the weight that makes a weighted count a Poisson one."""
        w2, w = (np.cumsum(self.daily(*outcomes, measure=m, by="arrival"), 0) for m in ("w2", "w"))
        own = np.divide(w2, w, out=np.zeros_like(w), where=(w > 1e-9 * w2) & (w2 > 0))
        return np.where(own > 0, own, np.where(own[:, self.whole] > 0, own[:, self.whole], 1))


def subset(entries: Columns, kept: Array) -> Columns:
    return entries if kept.all() else {name: column[kept] for name, column in entries.items()}


def grid(shape: tuple[int, int], row: Array, column: Array, values: Array) -> Array:
    total = np.bincount(
        row.astype(np.int64, copy=False) * shape[1] + column, values, shape[0] * shape[1]
    )
    return total.reshape(shape).astype(np.float64, copy=False)


def trailing(values: Array, days: int) -> Array:
    """Each day's sum of the last `days`, its own included."""
    total = np.cumsum(values, 0, np.float64)
    total[days:] = total[days:] - total[: max(len(total) - days, 0)]
    return total


def shifted(values: Array, days: int) -> Array:
    """What each day's value was this many days before, or 0."""
    earlier = np.zeros_like(values)
    earlier[days:] = values[: max(len(values) - days, 0)]
    return earlier


def divided(top: Array | float, bottom: Array, otherwise: float = 0) -> Array:
    """Where the bottom is more than a rounding residue."""
    result = np.full(np.broadcast_shapes(np.shape(top), np.shape(bottom)), otherwise, np.float64)
    return np.divide(top, bottom, out=result, where=bottom > 1e-12)


def latest(mask: Array) -> Array:
    """The latest day so far on which the mask was set, or −1."""
    return np.maximum.accumulate(np.where(mask.T, np.arange(len(mask)), -1).T)


def lines_of_succession(rows: Array) -> Array:
    """For rows by day and model, the line of each: a model continues the one that it replaced.

    A line has the number of its first model. Models that run side by side have a line each.
    """
    models = np.arange(rows.shape[1])
    active = rows > 0.02 * np.maximum.accumulate(rows)  # a few stragglers keep no model alive
    first, last, line = active.argmax(0), latest(active)[-1], np.tile(models, (len(rows), 1))
    busy = np.flatnonzero(active.any(1))
    for step, old in np.argwhere(active[busy[:-1]] & ~active[busy[1:]]):
        before, day = busy[step : step + 2]
        size = rows[max(day - 28, 0) : day, old].max()
        is_promoted = (last[old] == before) & (rows[day] > size / 3) & (rows[day] < size * 3)
        is_free = active[day] & (first > first[old]) & (line[day] == models)
        heirs = models[is_free & ((first >= before) | is_promoted)]
        if len(heirs) and size >= ENOUGH:
            heir = heirs[first[heirs].argmax()]
            line[before if first[heir] == before else day :, heir] = line[before, old]
            together = day + np.flatnonzero(active[day:, old] & active[day:, heir])
            if len(together) > 1:  # the old model is back, and the new one runs beside it
                line[together[0] :, heir] = heir
    return line
