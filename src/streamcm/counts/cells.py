"""Sparse counts: a row for each cell that holds anything."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from streamcm.counts import kernel
from streamcm.counts.kernel import Columns
from streamcm.values.columns import Array

SUMS = ("n", "w", "w2", "amount")


@dataclasses.dataclass(frozen=True, eq=False)
class Cells:
    """Integer key columns, and the sums `n`, `w`, `w2` and `amount`. Never changed in place.

    Any column may be left out: then `n` is 1, `w` and `w2` are `n`, and the others are 0.
    """

    columns: Columns

    @staticmethod
    def concat(parts: Sequence[Cells]) -> Cells:
        if len(parts) == 1:
            return parts[0]
        names = dict.fromkeys(name for part in parts for name in part.columns)
        return Cells({name: np.concatenate([part[name] for part in parts]) for name in names})

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def __getitem__(self, name: str) -> Array:
        if name in self.columns:
            return self.columns[name]
        if name in ("w", "w2"):
            return self["n"]
        if name == "n":
            return np.ones(len(self), np.int64)
        return np.zeros(len(self), {"amount": np.float64, "window": np.int64}.get(name, np.int8))

    def where(self, rows: Array) -> Cells:
        if rows.dtype == bool:
            if rows.all():
                return self
            rows = np.flatnonzero(rows)
        return Cells({name: column.take(rows) for name, column in self.columns.items()})

    def cut(self, start: int, stop: int | None = None) -> Cells:
        return Cells({name: column[start:stop] for name, column in self.columns.items()})

    def pieces(self, size: int) -> Iterator[Cells]:
        return (self.cut(start, start + size) for start in range(0, len(self), size))

    def replace(self, changes: Mapping[str, Array | None]) -> Cells:
        """With columns set or, for None, left out."""
        columns = {**self.columns, **changes}
        return Cells({name: column for name, column in columns.items() if column is not None})

    def negated(self) -> Cells:
        return self.replace({name: -self[name] for name in SUMS if name in self or name == "n"})

    def packed(self) -> Cells:
        """A copy that is cheap to keep, with each key in its narrowest type."""
        dtypes = kernel.Index({k: v for k, v in self.columns.items() if k not in SUMS}).dtypes
        return Cells({k: v.astype(dtypes.get(k, v.dtype)) for k, v in self.columns.items()})

    def summed(self, keys: Iterable[str] | None = None, *, if_cheap: bool = False) -> Cells:
        """One row for each combination of `keys` (all of them by default), in sorted order.

        With `if_cheap`, rows that are too scattered to share many cells stay as they are.
        """
        if not len(self):
            return self
        if keys is None:
            keys = sorted(set(self.columns) - set(SUMS), key=lambda name: (name != "window", name))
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
