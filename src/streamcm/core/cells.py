"""Sparse counts: a row for each cell that holds anything."""

import dataclasses
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, TypeAlias

import numpy as np

from streamcm.core import kernel
from streamcm.core.columns import Array
from streamcm.core.kernel import Columns

SUMS = ("n", "w", "w2", "amount")


@dataclasses.dataclass(frozen=True, eq=False)
class Cells:
    """Integer key columns, and the sums `n`, `w`, `w2` and `amount`. Never changed in place.

    Any column may be left out: then `n` is 1, `w` and `w2` are `n`, and the others are 0.
    """

    columns: Columns

    @staticmethod
    def concat(parts: Sequence["Cells"]) -> "Cells":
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

    def where(self, rows: Array) -> "Cells":
        if rows.dtype == bool:
            if rows.all():
                return self
            rows = np.flatnonzero(rows)
        return Cells({name: column.take(rows) for name, column in self.columns.items()})

    def pieces(self, size: int) -> Iterator["Cells"]:
        for start in range(0, len(self), size):
            yield Cells(
                {name: column[start : start + size] for name, column in self.columns.items()}
            )

    def replace(self, changes: Mapping[str, Array | None]) -> "Cells":
        """With columns set or, for None, left out."""
        columns = {**self.columns, **changes}
        return Cells({name: column for name, column in columns.items() if column is not None})

    def negated(self) -> "Cells":
        return self.replace({name: -self[name] for name in SUMS if name in self or name == "n"})

    def summed(self, keys: Iterable[str] | None = None, *, if_cheap: bool = False) -> "Cells":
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
        index, size, split = kernel.combine(chosen)
        if if_cheap and not kernel.is_dense(size, len(index)):
            # Copies, as a sum may still be the user's own array.
            return Cells(split(index) | {k: v.copy() for k, v in sums.items() if v is not None})
        cells, totals = kernel.sum_by(index, size, sums)
        return Cells({**split(cells), **totals})

    def net(self, keys: Iterable[str]) -> "Cells":
        """The final sum: a cell whose rows come to zero has nothing, not a rounding residue."""
        total = self.summed(keys)
        return total.where(total["n"] != 0)


Source: TypeAlias = Callable[[], Iterable[Cells]]

_SLACK = 1 << 19  # repeated cells that a pile puts up with before it sums them
_CHUNK = 1 << 20


class Pile:
    """Cells still to be added up, so that adding a batch costs only the size of the batch.

    `sources` are cells that stay on disk until they are asked for. With `spill`, the pile moves
    its own there as it grows.
    """

    def __init__(self, parts: Iterable[Cells] = (), *, spill: bool = False) -> None:
        self.parts: list[Cells] = []
        self.sources: list[Source] = []
        self._spill = _Spill() if spill else None
        self._size = self._repeats = self._small = 0
        self._newest = -(2**62)
        self._is_total = False
        for part in parts:
            self.add(part)

    def __bool__(self) -> bool:
        return bool(self._size or self.sources)

    def __reduce__(self) -> tuple[Any, ...]:
        return Pile, ([self.total()],)

    def copy(self) -> "Pile":
        pile = Pile()
        pile.__dict__.update(self.__dict__, parts=self.parts.copy(), sources=self.sources.copy())
        pile._spill = None
        return pile

    def add(self, cells: Cells) -> None:
        if not len(cells):
            return
        # Cells of newer windows repeat nothing, so input in time order is never summed again.
        window = cells["window"]
        self._repeats += (
            int(np.count_nonzero(window <= self._newest)) if "n" in cells else len(cells)
        )
        self._newest = max(self._newest, int(window.max()))
        self._size += len(cells)
        self._is_total = False
        self.parts.append(cells)
        self._small = self._small + 1 if len(cells) < 4096 else 0
        if self._small == 256:
            self.parts[-256:] = [Cells.concat(self.parts[-256:])]
            self._small = 0
        if self._repeats > max(_SLACK, self._size // 2):
            self._settle()
        if self._spill is not None and self._size > 3 * _CHUNK:
            if self._spill not in self.sources:
                self.sources.append(self._spill)
            while self.parts:
                self._spill.write(self.parts.pop())
            self._size = self._repeats = self._small = 0

    def add_source(self, source: Source) -> None:
        self.sources.append(source)
        self._is_total = False

    def _settle(self) -> None:
        whole, self.parts = Cells.concat(self.parts), []
        self.parts = [whole.summed()]
        self._size, self._repeats, self._small = len(self.parts[0]), 0, 0

    def chunks(self) -> Iterator[Cells]:
        """All cells, a bounded number at a time. A cell may come more than once."""
        if self._repeats > self._size // 4:
            self._settle()
        for part in self.parts:
            yield from part.pieces(_CHUNK)
        for source in self.sources:
            yield from source()

    def sums(self) -> Iterable[Cells]:
        """As `chunks`, but with each cell once if all are in memory."""
        return self.chunks() if self.sources else [self.total()]

    def whole(self) -> Cells:
        """All cells at once. A cell may come more than once."""
        if self.sources or len(self.parts) != 1:
            chunks = list(self.chunks())
            self.parts, self.sources, self._small = [Cells.concat(chunks)], [], 0
            self._size = len(self.parts[0])
            if self._spill is not None:
                self._spill = _Spill()
        return self.parts[0]

    def total(self) -> Cells:
        """Each cell once, in sorted order."""
        if not self._is_total:
            summed = Pile(self.chunks())
            summed._settle()
            self.__dict__.update(summed.__dict__, _is_total=True, _spill=self._spill and _Spill())
        return self.parts[0]


class _Spill:
    """Cells in a temporary file, dealt out by window so that each share can be summed alone."""

    _SHARES = 128

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._pieces: list[list[tuple[int, int, dict[str, Any]]]] = [
            [] for _ in range(self._SHARES)
        ]

    def write(self, cells: Cells) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        share = (cells["window"] % self._SHARES).astype(np.uint8)
        order = np.argsort(share, kind="stable")
        dtypes = {name: column.dtype for name, column in cells.columns.items()}
        groups = np.split(order, np.cumsum(np.bincount(share))[:-1])
        for pieces, rows in zip(self._pieces, groups, strict=False):
            if len(rows):
                pieces.append((self._file.seek(0, 2), len(rows), dtypes))
                self._file.writelines(column.take(rows).data for column in cells.columns.values())

    def __call__(self) -> Iterator[Cells]:
        for pieces in filter(None, self._pieces):
            yield Pile(self._read(*piece) for piece in pieces).total()

    def _read(self, offset: int, rows: int, dtypes: dict[str, Any]) -> Cells:
        assert self._file is not None
        self._file.seek(offset)
        read = self._file.read
        return Cells({k: np.frombuffer(read(rows * t.itemsize), t) for k, t in dtypes.items()})
