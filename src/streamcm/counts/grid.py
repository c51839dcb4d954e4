"""Dense counts on two axes: the storage of matrices and score histograms."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamcm.counts.kernel import BLOCK, add_up, in_blocks
from streamcm.errors import InputError
from streamcm.values.columns import Array

type Block = tuple[Array, Array, Array | None]  # row codes, column codes, weights
type Shape = tuple[int, ...]


@dataclasses.dataclass(eq=False, slots=True)
class Grid:
    """Rows, Σw and Σw² in each cell. Until a weight is given, the rows stand for all three."""

    n: Array
    weights: tuple[Array, Array] | None = None

    @staticmethod
    def zeros(shape: Shape, dtype: Any = np.int64) -> Grid:
        return Grid(np.zeros(shape, dtype))

    @staticmethod
    def count(rows: int, encode: Callable[[int, int], Block], shape: Callable[[], Shape]) -> Grid:
        """Count a batch. `shape` is asked after each block, as labels may be discovered."""
        if not rows:
            return Grid.zeros(shape())
        first = encode(0, min(rows, BLOCK))
        total = Grid._of(first, shape())
        if rows <= BLOCK:
            return total
        partials = []

        def count(blocks: Iterator[Block]) -> None:
            grid = Grid.zeros(shape(), np.int32 if rows < 2**31 else np.int64)  # half the cache
            for block in blocks:
                grid = grid.grown(shape())
                grid.add_rows(block)
            partials.append(grid)

        # Threads with a large grid each would only push one another out of the cache.
        in_blocks(rows, encode, count, first=BLOCK, alone=total.n.size > 2 * BLOCK)
        total = total.grown(shape())
        for partial in partials:
            total.add(partial)
        return total

    @staticmethod
    def _of(block: Block, shape: Shape) -> Grid:
        rows, columns, w = block
        if shape == (2, 2) and w is None and len(rows) > 2000:  # three times as fast as bincount
            a, b = rows.astype(bool), columns.astype(bool)
            both, left, right = (np.count_nonzero(x) for x in (a & b, a, b))
            return Grid(
                np.array([[len(a) - left - right + both, right - both], [left - both, both]])
            )
        index, size = _index(rows, columns, shape), shape[0] * shape[1]
        n = np.bincount(index, None, size).reshape(shape)
        if w is None:
            return Grid(n)
        return Grid(
            n, (add_up(index, w, size).reshape(shape), add_up(index, w * w, size).reshape(shape))
        )

    def add_rows(self, block: Block) -> None:
        rows, columns, w = block
        if 8 * self.n.size <= len(rows) or self.n.shape == (2, 2):  # bincount frees the GIL
            self.add(Grid._of(block, self.n.shape))
            return
        index = _index(rows, columns, self.n.shape)
        if w is not None or self.weights:
            each = 1.0 if w is None else w
            for total, values in zip(self.weighted(), (each, each * each), strict=True):
                np.add.at(total.reshape(-1), index, values)
        np.add.at(self.n.reshape(-1), index, self.n.dtype.type(1))

    @property
    def w(self) -> Array:
        return self.weights[0] if self.weights else self.n

    @property
    def w2(self) -> Array:
        return self.weights[1] if self.weights else self.n

    def weighted(self) -> tuple[Array, Array]:
        """Σw and Σw² as arrays of their own, ready to be added to."""
        if self.weights is None:
            self.weights = (self.n.astype(np.float64), self.n.astype(np.float64))
        return self.weights

    def map(self, function: Callable[[Array], Array]) -> Grid:
        weights = self.weights and (function(self.weights[0]), function(self.weights[1]))
        return Grid(function(self.n), weights)

    def grown(self, shape: Shape) -> Grid:
        if shape == self.n.shape:
            return self
        grid = Grid.zeros(shape, self.n.dtype)
        grid.add(self)
        return grid

    def add(self, other: Grid, at: Any = None) -> None:
        """Add `other` at the given index, else at the top left."""
        if at is None:
            at = tuple(map(slice, other.n.shape))
        if self.weights or other.weights:
            w, w2 = self.weighted()
            w[at] += other.w
            w2[at] += other.w2
        self.n[at] += other.n

    def remove(self, at: Any, weight: float | None) -> None:
        """Take one row out of each cell at the given index."""
        each = 1.0 if weight is None else weight
        if np.any(self.n[at] < 1) or np.any(self.w[at] < each * (1 - 1e-6)):
            raise InputError("cannot revert a row that was not counted")
        if weight is not None or self.weights:
            for total, value in zip(self.weighted(), (each, each * each), strict=True):
                total[at] = np.where(self.n[at] == 1, 0, np.maximum(total[at] - value, 0))
        self.n[at] -= 1

    def equals(self, other: Grid) -> bool:
        """Equal rows, and sums equal but for the order of addition."""
        return np.array_equal(self.n, other.n) and (
            not (self.weights or other.weights)
            or (np.allclose(self.w, other.w, 1e-9, 0) and np.allclose(self.w2, other.w2, 1e-9, 0))
        )

    def to_arrow(self, rows: tuple[str, pa.Array], columns: tuple[str, pa.Array]) -> pa.Table:
        """A row for each cell that holds anything, with the two axes' names and values."""
        at = np.nonzero(self.n)
        keys = {name: axis.take(i) for (name, axis), i in zip((rows, columns), at, strict=True)}
        sums = {"w": self.w[at].astype(np.float64), "w2": self.w2[at].astype(np.float64)}
        return pa.table({**keys, "n": self.n[at], **sums})

    @staticmethod
    def from_arrow(table: pa.Table, weighted: bool) -> Grid:
        """The cells of `to_arrow`, in a line."""
        n, w, w2 = (table[name].to_numpy() for name in ("n", "w", "w2"))
        return Grid(n, (w, w2) if weighted else None)


def _index(rows: Array, columns: Array, shape: Shape) -> Array:
    index: Array = rows.astype(np.intp, copy=False) * shape[1]
    index += columns
    return index


def positions(values: Sequence[Any], codes: dict[Any, int]) -> Array:
    return np.array([codes[value] for value in values], np.intp)
