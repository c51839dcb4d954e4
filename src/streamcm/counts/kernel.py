"""The counting kernel: combine coded columns into a cell index, and add up rows by cell."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from streamcm import threads
from streamcm.errors import RowError
from streamcm.values.columns import Array, constant, is_constant

type Columns = dict[str, Array]

BLOCK = 1 << 17  # rows at a time: the temporaries stay in cache, and memory is bounded
_THREADS_FROM = 8 * BLOCK
_MARKED = 1 << 23  # possible cells, up to which a sparse table of them costs little memory


def in_blocks[T](
    rows: int,
    encode: Callable[[int, int], T],
    count: Callable[[Iterator[T]], object],
    first: int = 0,
    alone: bool = False,
) -> None:
    """Feed `count` with `encode(start, stop)` of each block, in a call for each thread."""

    def encoded(starts: Iterable[int]) -> Iterator[T]:
        for start in starts:
            try:
                yield encode(start, min(start + size, rows))
            except RowError as error:
                row = None if error.row is None else start + error.row
                raise RowError(error.name, row, error.value, error.reason) from None

    size = BLOCK // 4 if alone else BLOCK  # threads need long steps between turns at the GIL
    starts = range(first, rows, size)
    if alone or rows < _THREADS_FROM:
        count(encoded(starts))
        return
    threads.keep_freed_memory()
    share = math.ceil(len(starts) / threads.count())
    shares = [starts[at : at + share] for at in range(0, len(starts), share)]
    list(threads.in_order(count, map(encoded, shares)))


def add_up(index: Array, values: Array | None, size: int) -> Array:
    """The sum of `values` in each of `size` cells; for None, the number of rows."""
    if values is None:
        return np.bincount(index, None, size)
    if values.dtype.kind == "f":
        return np.bincount(index, values, size).astype(np.float64, copy=False)
    total = np.zeros(size, int)
    np.add.at(total, index, values.astype(int, copy=False))
    return total


class Index:
    """One number for each combination of some key columns. It sorts as the keys do."""

    def __init__(self, keys: Mapping[str, Array]) -> None:
        self._keys, self.rows = keys, len(next(iter(keys.values())))
        self._spans = {name: span(key) for name, key in keys.items()}
        self.size = math.prod(high - low + 1 for low, high in self._spans.values())
        self.dtypes = {
            name: np.dtype(np.int64) if name == "window" else _narrowest(max(-low, high))
            for name, (low, high) in self._spans.items()
        }
        self._firsts: Array | None = None

    @property
    def is_dense(self) -> bool:
        """Whether marking cells among all the possible ones beats sorting the rows."""
        return self.size <= max(4 * self.rows, min(16 * self.rows, _MARKED)) + 4096

    def numbers(self) -> Array:
        """That of each row, in the narrowest type: numpy's time goes by the byte."""
        if self.size >= 2**62:
            return self._ranks()
        dtype, index, offset = _narrowest(self.size), None, 0
        for name, (low, high) in self._spans.items():
            if low == high:
                continue
            if index is None:
                index = self._keys[name].astype(dtype)
            else:
                index *= high - low + 1
                index += self._keys[name].astype(dtype, copy=False)
            offset = offset * (high - low + 1) + low
        if index is None:
            return np.zeros(self.rows, dtype)
        if offset:
            index -= np.uint64(offset % 2**64).astype(dtype)  # wraps as the sums above did
        return index

    def _ranks(self) -> Array:
        """For keys whose ranges multiply to more than 64 bits."""
        order = np.lexsort(list(self._keys.values())[::-1])
        new = np.logical_or.reduce([run_starts(key[order]) for key in self._keys.values()])
        index = np.empty(len(order), np.int64)
        index[order] = np.cumsum(new) - 1
        self._firsts = order[new]
        return index

    def cells(self) -> tuple[Array, Array]:
        """The numbers that occur, in order, and the position among them of each row's."""
        if not self.is_dense:
            numbers, order = sorted_with_order(self.numbers(), self.size)
            new, positions = run_starts(numbers), np.empty(self.rows, np.intp)
            positions[order] = new.cumsum() - 1
            return numbers.take(np.flatnonzero(new)), positions
        numbers = self.numbers().astype(np.intp, copy=False)
        seen, positions = np.zeros(self.size, bool), np.empty(self.size, np.intp)
        seen[numbers] = True
        cells = np.flatnonzero(seen)
        positions[cells] = np.arange(len(cells))
        return cells, positions.take(numbers)

    def split(self, cells: Array) -> Columns:
        """The keys of some numbers."""
        if self._firsts is not None:
            return {name: key[self._firsts[cells]] for name, key in self._keys.items()}
        keys, cells = {}, cells.astype(_narrowest(self.size), copy=False)
        for name, (low, high) in reversed(self._spans.items()):
            if low == high:
                keys[name] = constant(low, len(cells), self.dtypes[name])
                continue
            rest = cells // (high - low + 1)
            keys[name] = (cells - rest * (high - low + 1)).astype(self.dtypes[name], copy=False)
            if low:
                keys[name] += low
            cells = rest
        return dict(reversed(keys.items()))


def span(key: Array) -> tuple[int, int]:
    """The least and the greatest value."""
    if is_constant(key):
        return int(key[0]), int(key[0])
    return int(np.minimum.reduce(key)), int(np.maximum.reduce(key))


@functools.lru_cache
def _narrowest(top: int) -> np.dtype[Any]:
    return np.min_scalar_type(-top - 1)


def run_starts(values: Array) -> Array:
    """True wherever a value differs from the one before."""
    new = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=new[1:])
    return new


def sum_by(index: Index, sums: Mapping[str, Array | None]) -> tuple[Array, Columns]:
    """The cells that hold anything, in order, and their sums. None stands for a 1 in each row."""
    if index.size <= index.rows + 4096:
        cells, at, size = None, index.numbers().astype(np.intp, copy=False), index.size
    else:
        cells, at = index.cells()
        size = len(cells)
    totals = {name: add_up(at, values, size) for name, values in sums.items()}
    # Signed cells can cancel in rows and still differ in money, so every sum has a say.
    deciding = [name for name, values in sums.items() if values is None] or list(sums)
    held = totals[deciding[0]] != 0
    for name in deciding[1:]:
        held |= totals[name] != 0
    if cells is not None and held.all():
        return cells, totals
    kept = np.flatnonzero(held)
    totals = {name: total.take(kept) for name, total in totals.items()}
    return kept if cells is None else cells[kept], totals


def sorted_with_order(numbers: Array, limit: int) -> tuple[Array, Array]:
    """Numbers that are within `limit` of 0, sorted, and the position that each had."""
    bits = (len(numbers) - 1).bit_length()
    if limit << bits >= 2**63:
        order = np.argsort(numbers)
        return numbers[order], order
    # With the position in the low bits, a plain sort does the work of argsort.
    packed: Array = numbers.astype(np.int32 if limit << bits < 2**31 else np.int64)
    packed <<= bits
    packed |= np.arange(len(numbers), dtype=packed.dtype)
    packed.sort()
    order = (packed & ((1 << bits) - 1)).astype(np.intp, copy=False)
    packed >>= bits
    return packed, order


def distinct(keys: Mapping[str, Array]) -> tuple[Columns, Array]:
    """The distinct combinations of keys in sorted order, and which of them each row has."""
    if not len(next(iter(keys.values()))):
        return dict(keys), np.zeros(0, np.intp)
    index = Index(keys)
    cells, inverse = index.cells()
    # Wide, as callers do arithmetic on them.
    return {name: key.astype(np.int64) for name, key in index.split(cells).items()}, inverse
