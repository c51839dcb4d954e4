"""The counting kernel: combine coded columns into a cell index, and add up rows by cell."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

from streamcm.core.columns import Array
from streamcm.errors import RowError

T = TypeVar("T")
Columns: TypeAlias = dict[str, Array]

BLOCK = 1 << 17  # rows at a time: the temporaries stay in cache, and memory is bounded
_THREADS_FROM = 8 * BLOCK


def in_blocks(
    rows: int,
    encode: Callable[[int, int], T],
    count: Callable[[Iterator[T]], object],
    threads: int = 4,
) -> None:
    """Feed `count` with `encode(start, stop)` of each block, in a call for each thread."""

    def encoded(starts: Iterable[int]) -> Iterator[T]:
        for start in starts:
            try:
                yield encode(start, min(start + BLOCK, rows))
            except RowError as error:
                row = None if error.row is None else start + error.row
                raise RowError(error.name, row, error.value, error.reason) from None

    starts = range(0, rows, BLOCK)
    threads = min(pa.cpu_count(), threads) if rows >= _THREADS_FROM else 1
    if threads == 1:
        count(encoded(starts))
        return
    from concurrent.futures import ThreadPoolExecutor

    share = math.ceil(len(starts) / threads)
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(count, (encoded(starts[i * share :][:share]) for i in range(threads))))


def add_up(index: Array, values: Array | None, size: int) -> Array:
    """The sum of `values` in each of `size` cells; for None, the number of rows."""
    if values is None or values.dtype.kind == "f":
        total = np.bincount(index, values, size)
        return total if values is None else total.astype(np.float64, copy=False)
    total = np.zeros(size, np.int64)
    np.add.at(total, index, values)
    return total


def combine(keys: Mapping[str, Array]) -> tuple[Array, int, Callable[[Array], Columns]]:
    """One index for all key columns, its size, and the way back. It sorts as the keys do."""
    spans = {name: (int(key.min()), int(key.max())) for name, key in keys.items()}
    index = np.zeros(len(next(iter(keys.values()))), np.int64)
    size, offset = 1, 0
    for name, (low, high) in spans.items():
        span = high - low + 1
        if size * span >= 2**62:
            return _rank(keys)
        if span > 1:
            if size > 1:
                index *= span
            index += keys[name]
            size, offset = size * span, offset * span + low
    if offset:
        index -= np.uint64(offset % 2**64).astype(np.int64)  # wraps as the sums above did

    def split(cells: Array) -> Columns:
        found = {}
        cells = cells.astype(np.int32 if size < 2**31 else np.int64, copy=False)
        for name, (low, high) in reversed(spans.items()):
            dtype = np.int64 if name == "window" else np.min_scalar_type(-max(-low, high) - 1)
            if low == high:
                found[name] = np.full(len(cells), low, dtype)
                continue
            rest = cells // (high - low + 1)
            found[name] = (cells - rest * (high - low + 1)).astype(dtype)
            found[name] += low
            cells = rest
        return dict(reversed(found.items()))

    return index, size, split


def _rank(keys: Mapping[str, Array]) -> tuple[Array, int, Callable[[Array], Columns]]:
    """`combine` for keys whose ranges multiply to more than 64 bits."""
    order = np.lexsort(list(keys.values())[::-1])
    new = np.logical_or.reduce([run_starts(key[order]) for key in keys.values()])
    index = np.empty(len(order), np.int64)
    index[order] = np.cumsum(new) - 1
    firsts = order[new]
    return index, len(firsts), lambda at: {name: key[firsts[at]] for name, key in keys.items()}


def run_starts(values: Array) -> Array:
    """True wherever a value differs from the one before."""
    new = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=new[1:])
    return new


def is_dense(size: int, rows: int) -> bool:
    """Whether counting into every possible cell beats sorting the rows."""
    return size <= 4 * rows + 4096


def sum_by(index: Array, size: int, sums: Mapping[str, Array | None]) -> tuple[Array, Columns]:
    """The cells that hold anything, in order, and their sums. None stands for a 1 in each row."""
    if is_dense(size, len(index)):
        cells = None
        totals = {name: add_up(index, values, size) for name, values in sums.items()}
    else:
        index, order = _sort(index, size, any(values is not None for values in sums.values()))
        starts = np.flatnonzero(run_starts(index))
        cells = index[starts]
        totals = {
            name: np.diff(starts, append=len(index))
            if values is None
            else np.add.reduceat(values.take(order), starts)
            for name, values in sums.items()
        }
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


def _sort(index: Array, size: int, with_order: bool) -> tuple[Array, Array]:
    if not with_order:
        return np.sort(index.astype(np.int32) if size < 2**31 else index), index[:0]
    bits = len(index).bit_length()
    if size << bits >= 2**63:
        order = np.argsort(index)
        return index[order], order
    # With the row number in the low bits, a plain sort does the work of argsort in half the time.
    packed = index << bits
    packed |= np.arange(len(index))
    packed.sort()
    return packed >> bits, packed & ((1 << bits) - 1)


def distinct(keys: Mapping[str, Array]) -> tuple[Columns, Array]:
    """The distinct combinations of keys in sorted order, and which of them each row has."""
    if not len(next(iter(keys.values()))):
        return dict(keys), np.zeros(0, np.intp)
    index, size, split = combine(keys)
    if is_dense(size, len(index)):
        seen = np.zeros(size, bool)
        seen[index] = True
        cells, inverse = np.flatnonzero(seen), (np.cumsum(seen) - 1).take(index)
    else:
        cells, inverse = np.unique(index, return_inverse=True)
    # Wide, as callers do arithmetic on them.
    return {name: key.astype(np.int64) for name, key in split(cells).items()}, inverse
