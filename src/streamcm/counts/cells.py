"""Sparse counts: a line for each cell that holds anything."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from streamcm.counts import kernel
from streamcm.counts.schema import KEYS, MEASURES, SUMS
from streamcm.counts.table import Table
from streamcm.values.columns import Array, constant, is_constant


class Cells(Table):
    """Integer keys, and the sums of the rows that have them. Without `n`, each cell is one row."""

    declared = KEYS

    def __getitem__(self, name: str) -> Array:
        if name in self.columns or name not in SUMS:
            return super().__getitem__(name)
        if name == "n":
            return np.ones(len(self), np.int64)
        return self["n"] if MEASURES[name].is_n_if_absent else np.zeros(len(self))

    def negated(self) -> Cells:
        return self.replace({name: -self[name] for name in SUMS if name in self or name == "n"})

    def packed(self) -> Cells:
        """A copy that is cheap to keep, with each key in its narrowest type."""
        dtypes = kernel.Index({k: v for k, v in self.columns.items() if k not in SUMS}).dtypes
        return Cells({k: _copied(v, dtypes.get(k, v.dtype)) for k, v in self.columns.items()})

    def summed(self, keys: Iterable[str] | None = None, *, if_cheap: bool = False) -> Cells:
        """One row for each combination of `keys` (all of them by default), in sorted order.

        With `if_cheap`, rows that are too scattered to share many cells stay as they are.
        """
        if not len(self):
            return self
        if keys is None:
            keys = sorted(
                self.columns.keys() - SUMS, key=lambda key: (key != "window", key == "bin", key)
            )
        chosen = {name: self[name] for name in keys if name in self} or {
            "window": self["window"] * 0
        }
        sums = {name: self.columns.get(name) for name in SUMS if name in self or name == "n"}
        index = kernel.Index(chosen)
        if if_cheap and not index.is_dense:
            return self
        cells, totals = kernel.sum_by(index, sums)
        return Cells(index.split(cells) | totals)

    def net(self, keys: Iterable[str]) -> Cells:
        """The final sum: a cell whose rows come to zero has nothing, not a rounding residue."""
        total = self.summed(keys)
        return total.where(total["n"] != 0)


def _copied(column: Array, dtype: Any) -> Array:
    return constant(column[0], len(column), dtype) if is_constant(column) else column.astype(dtype)
