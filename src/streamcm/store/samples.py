"""A small sample of a file's rows, by which a store notices the same rows in another file.

Time is cut into slots of five minutes. For each, a sample keeps the number of rows, their first
and last time, the sum of their hashes and the least hash. A row's hash leaves out its label and
the threshold, so it stays the same when those are corrected. Its numbers count to about four
digits, as formats and exports round them differently.
"""

import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from streamcm.counts import kernel
from streamcm.counts.rows import Rows
from streamcm.counts.schema import HIDDEN, SILENT
from streamcm.store.hashing import MIXER, mixed, number_of
from streamcm.timeline.settings import Codebooks, Settings
from streamcm.values.columns import Array, looked_up
from streamcm.values.times import DAY, SECOND

SLOT = np.dtype([("n", "<i8"), ("first", "<i8"), ("last", "<i8"), ("sum", "<u8"), ("least", "<u8")])
_REDUCE = (np.add, np.minimum, np.maximum, np.add, np.minimum)
_NUMBERS = ("score", "amount", "w")
_BY_CHANCE = math.log(1e-5)  # matches that are less likely than this are the same rows


@dataclasses.dataclass(frozen=True, eq=False)
class Sample:
    slots: Array  # of SLOT, in time order
    length: int  # of a slot
    columns: Sequence[str] = ()  # that were hashed; none if there are only counts by window
    tick: int = DAY  # the step in which the rows' times go
    sameness: float = 1  # the chance that two rows are equal but for their time
    edges: Sequence[int] = ()  # the hashes of a first and of a last row

    @staticmethod
    def of_windows(window: Array, n: Array, step: int, first: int, last: int) -> Sample:
        """For counts whose rows are not known."""
        ends = np.maximum(window * step, first), np.minimum((window + 1) * step - 1, last)
        slots = _reduced([n, *ends, *np.zeros((2, len(n)), np.uint64)], step)
        return Sample(slots[slots["n"] > 0], step)

    @staticmethod
    def united(samples: Sequence[Sample]) -> Sample:
        """That of all their rows together."""
        if len(samples) == 1:
            return samples[0]
        slots = np.concatenate([sample.slots for sample in samples])
        largest = max(samples, key=lambda sample: sample.rows)
        first, last = min(samples, key=lambda s: s.first), max(samples, key=lambda s: s.last)
        return dataclasses.replace(
            largest,
            slots=_reduced([slots[name] for name in SLOT.names or ()], largest.length),
            edges=[*first.edges[:1], *last.edges[1:]],
        )

    @functools.cached_property
    def rows(self) -> int:
        return int(self.slots["n"].sum())

    @functools.cached_property
    def first(self) -> int:
        return int(self.slots["first"][0])

    @functools.cached_property
    def last(self) -> int:
        return int(self.slots["last"][-1])

    @property
    def is_telling(self) -> bool:
        """False where equal rows could well be another shard's: round times, and few numbers."""
        ends = np.concatenate([self.slots["first"], self.slots["last"]])
        has_numbers = any(name in self.columns for name in _NUMBERS)
        is_varied = self.first < self.last or self.sameness < 0.05
        return bool((ends % (60 * SECOND)).any()) or (has_numbers and is_varied)

    def by(self, length: int) -> Array:
        """The slots, gathered into longer ones."""
        if length == self.length:
            return self.slots
        return _reduced([self.slots[name] for name in SLOT.names or ()], length)

    def have_equal_sums(self, other: Sample) -> bool:
        """Whether most slots of the time that both span hold the very same rows."""
        return self.is_telling and _are_most(
            np.isin(self.slots["sum"], other.slots["sum"]), _inside(self, other, self.length)
        )

    def lies_in(self, slots: Array, first: int, last: int) -> bool:
        """Whether most of its slots between two times are among those with some numbers."""
        own = self.slots["first"][(self.slots["first"] >= first) & (self.slots["last"] <= last)]
        return _are_most(np.isin(own // self.length, slots), len(own))

    def chance(self, rows: Array | int) -> Array:
        """That a given row equals any of so many unrelated ones in its slot."""
        return np.asarray(rows * min(self.tick / self.length, 1) * self.sameness).clip(max=1)


class Hashed(NamedTuple):
    """A batch of rows."""

    sample: Sample
    hashes: Array  # of each row
    labels: int  # a sum that tells its labels, decisions and digits from others on the same rows


class Hasher:
    def __init__(self, settings: Settings, codebooks: Codebooks, has_decisions: bool) -> None:
        """`has_decisions` is false where they follow from a threshold."""
        self._codebooks, self._has_decisions = codebooks, has_decisions
        self._length = math.gcd(settings.step, 300 * SECOND)
        self._coded = ["model", *sorted(settings.segments)]
        labels = [*settings.labels, HIDDEN, SILENT]
        self._tables = {name: _numbers(name, labels) for name in ("truth", "pred")}

    def __call__(self, rows: Rows) -> Hashed:
        columns = [*self._coded, *(name for name in _NUMBERS if name in rows)]
        columns += ["pred"] * ("score" not in rows)
        hashes, time = np.zeros(len(rows), np.uint64), rows["time"]
        for name in columns:
            if name in _NUMBERS:
                hashes ^= _rounded(rows[name])
                hashes *= np.uint64(MIXER)
                hashes ^= hashes >> np.uint64(32)
            elif name == "pred":
                usual, others, differences = self._by_label(rows, name)
                hashes += usual
                hashes[others] += differences
            else:
                hashes += self._by_code(rows, name)
        sameness = _sameness(np.sort(hashes[:: len(rows) // 1024 + 1]))
        hashes += time.view(np.uint64)
        hashes *= np.uint64(MIXER)

        slots = _reduced([None, time, time, hashes, hashes], self._length)
        ends = slots["first"][0], slots["last"][-1]
        edges = [int(hashes[np.argmax(time == end)]) for end in ends]
        tick = int(np.gcd.reduce(time[:256] - time[0], initial=DAY))
        sample = Sample(slots, self._length, columns, tick, sameness, edges)
        return Hashed(sample, hashes, self._labels(rows, hashes, int(slots["sum"].sum())))

    def _by_code(self, rows: Rows, name: str) -> Array:
        values, table = self._codebooks[name].values, self._tables.get(name, _numbers(name, ()))
        if len(table) < len(values):
            self._tables[name] = table = np.append(table, _numbers(name, values[len(table) :]))
        return looked_up(table, rows[name])

    def _by_label(self, rows: Rows, name: str) -> tuple[np.uint64, Array, Array]:
        """The number of the first row's label, the rows that have another, and by how much theirs
        differs. Those are few, as fraud and alerts are rare."""
        codes, table = rows[name], self._tables[name]
        others = np.flatnonzero(codes != codes[0])
        return table[codes[0]], others, table[codes[others]] - table[codes[0]]

    def _labels(self, rows: Rows, hashes: Array, total: int) -> int:
        """Each row's hash times a number for its labels, summed. `total` is the sum of the hashes."""
        result = sum(int(rows[name].view(np.uint64).sum()) for name in _NUMBERS if name in rows)
        names = ["truth", "pred"][: 1 + self._has_decisions]
        if more := [name for name in ("label_time", "hidden") if name in rows]:
            factors: Array = np.sum([self._tables[name].take(rows[name]) for name in names], 0)
            for name in more:
                factors = mixed(factors + rows[name].astype(np.uint64))
            return result + int(factors @ hashes)
        for name in names:
            usual, others, differences = self._by_label(rows, name)
            result += int(usual) * total + int(differences @ hashes[others])
        return result


def _sameness(ordered: Array) -> float:
    """The share of pairs that are equal, and never 0."""
    equal_before = np.arange(len(ordered)) - ordered.searchsorted(ordered)
    return (int(equal_before.sum()) + 1) / (math.comb(len(ordered), 2) + 1)


def _rounded(numbers: Array) -> Array:
    with np.errstate(over="ignore"):
        bits = numbers.astype(np.float32).view(np.uint32)
    bits >>= np.uint32(10)
    return bits


def _numbers(name: str, values: Iterable[object]) -> Array:
    return np.array([number_of(name, value) for value in values], np.uint64)


def _reduced(columns: Sequence[Array | None], length: int) -> Array:
    """Slots from the columns of SLOT, for rows or for shorter slots. None is a 1 for each."""
    time = columns[1]
    assert time is not None
    if not len(time):
        return np.zeros(0, SLOT)
    if (time[1:] < time[:-1]).any():
        slot = time // length
        slot -= slot.min()
        if slot.max() > 4 * len(slot):
            slot = np.unique(slot, return_inverse=True)[1]
        return _scattered(slot, columns)
    first, last = int(time[0]) // length, int(time[-1]) // length
    if last - first < len(time):
        starts = time.searchsorted(np.arange(first, last + 1) * length)
        starts = starts[kernel.run_starts(starts)]
    else:
        starts = np.flatnonzero(kernel.run_starts(time // length))
    slots, stops = np.empty(len(starts), SLOT), np.append(starts[1:], len(time))
    for name, reduce, column in zip(SLOT.names or (), _REDUCE, columns, strict=True):
        if column is time:
            slots[name] = time[starts if reduce is np.minimum else stops - 1]
        else:
            slots[name] = stops - starts if column is None else reduce.reduceat(column, starts)
    return slots


def _scattered(slot: Array, columns: Sequence[Array | None]) -> Array:
    """`_reduced` for lines in no order, given the position of each one's slot."""
    slots = np.empty(slot.max() + 1, SLOT)
    for name, reduce, column in zip(SLOT.names or (), _REDUCE, columns, strict=True):
        ends = np.iinfo(SLOT[name])
        empty = {np.add: 0, np.minimum: ends.max, np.maximum: ends.min}[reduce]
        total = np.full(len(slots), empty, SLOT[name])
        reduce.at(total, slot, 1 if column is None else column)
        slots[name] = total
    return slots[slots["first"] <= slots["last"]]


def share_rows(a: Sample, b: Sample) -> bool:
    """Whether two samples agree in more than unrelated shards would."""
    length = max(a.length, b.length)
    ours, theirs = a.by(length), b.by(length)
    _, i, j = np.intersect1d(ours["first"] // length, theirs["first"] // length, True, True)
    if not len(i):
        return False
    ours, theirs, inside = ours[i], theirs[j], _inside(a, b, length)
    equal = ours["n"] == theirs["n"]
    if not (a.columns and b.columns):
        # Two Poisson counts near n are equal once in sqrt(4πn) times.
        return _are_most(equal, inside) and is_beyond_chance(
            1 / np.sqrt(4 * np.pi * ours["n"][equal]), len(i)
        )
    equal &= (ours["first"] == theirs["first"]) & (ours["last"] == theirs["last"])
    if list(a.columns) != list(b.columns):
        # Only the times are left to go by. A part has some of the whole's first times.
        rate = np.minimum(ours["n"], theirs["n"]) * max(a.tick, b.tick) / length
        is_part = is_beyond_chance(rate[ours["first"] == theirs["first"]].clip(max=1), len(i))
        return (is_part or _are_most(equal, inside)) and a.is_telling and b.is_telling
    if a.have_equal_sums(b):
        return True
    # Shards may run on one schedule. Then equal times are no coincidence.
    fewer = np.minimum(ours["n"], theirs["n"])
    chance = np.where(
        equal, max(a.sameness, b.sameness), np.minimum(a.chance(fewer), b.chance(fewer))
    )
    return is_beyond_chance(chance[ours["least"] == theirs["least"]], len(i))


def _inside(a: Sample, b: Sample, length: int) -> int:
    """The slots that lie within both spans. One at a file's end may hold a part of the other's."""
    first, last = max(a.first, b.first), min(a.last, b.last)
    return max(
        int(((s["first"] >= first) & (s["last"] <= last)).sum())
        for s in (a.by(length), b.by(length))
    )


def _are_most(equal: Array, slots: int) -> bool:
    return bool(equal.any() and 2 * equal.sum() >= slots)


def is_beyond_chance(chances: Array, tries: int) -> bool:
    """By a union bound: the k least likely matches, times the ways to pick k of the tries."""
    k = np.arange(1, len(chances) + 1)
    ways: Array = (tries - k + 1) / k
    factors: Array = np.sort(chances) * ways
    bound: Array = np.log(factors).cumsum()
    return bool(bound.min(initial=0) < _BY_CHANCE)


def matching_pairs(samples: Sequence[Sample]) -> set[tuple[int, int]]:
    """The positions of those that have any least hash in common, the earlier first."""
    hashed = [at for at, sample in enumerate(samples) if sample.columns]
    if len(hashed) < 2:
        return set()
    least = np.concatenate([samples[at].slots["least"] for at in hashed])
    ordered = np.sort(least)
    repeated = np.unique(ordered[1:][ordered[1:] == ordered[:-1]])
    kept = np.flatnonzero(np.isin(least, repeated))
    kept = kept[np.argsort(least[kept], kind="stable")]
    ends = np.cumsum([len(samples[at].slots) for at in hashed])
    owner, least = np.array(hashed)[ends.searchsorted(kept, "right")], least[kept]
    pairs: set[tuple[int, int]] = set()
    for apart in range(1, len(least)):
        if not (equal := least[apart:] == least[:-apart]).any():
            break
        codes = np.unique(owner[:-apart][equal] * len(samples) + owner[apart:][equal])
        pairs.update(divmod(code, len(samples)) for code in codes.tolist())
    return {(a, b) for a, b in pairs if a != b}
