"""Cells that are still to be added up, in memory or in a temporary file."""

import dataclasses
import functools
import itertools
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from streamcm import threads
from streamcm.counts import kernel
from streamcm.counts.cells import Cells
from streamcm.counts.kernel import run_starts
from streamcm.values.columns import Array, is_constant

type Loader = Callable[[], Iterable[Cells]]

_CHUNK = 1 << 18  # cells that are summed at a time, within the cache
_NO_WINDOW = -(2**62)


class Pile:
    """Adding a batch costs only the size of the batch, as repeated cells are summed late.

    With `spills`, cells move to a temporary file as the pile grows, so memory stays bounded.
    `loaders` give cells that stay in a store until they are asked for.
    """

    def __init__(self, parts: Iterable[Cells] = (), *, spills: bool = False) -> None:
        self.parts: list[Cells] = []
        self.loaders: list[Loader] = []
        self._size = self._repeats = self._small = 0
        self._newest, self._owner = _NO_WINDOW, 0
        self._is_summed, self._spills, self._is_in_order = False, spills, True
        self._file: IO[bytes] | None = None
        self._spilled: list[_Sorted] = []
        for part in parts:
            self.add(part)

    def __bool__(self) -> bool:
        return bool(self._size or self.loaders or self._spilled)

    def __reduce__(self) -> tuple[Any, ...]:
        return Pile, ([self.total()],)

    def copy(self) -> Pile:
        pile = Pile()
        vars(pile).update(vars(self), parts=self.parts.copy(), loaders=self.loaders.copy())
        return pile

    def add(self, cells: Cells) -> None:
        if not len(cells):
            return
        # Cells of newer windows repeat nothing, so input in time order is never summed again.
        # Nor do those of another source, which may go on in the window where the last one ended.
        window, owner = cells["window"], cells["owner"][0] if "owner" in cells else 0
        is_old = window < self._newest + (owner == self._owner)
        self._repeats += int(np.count_nonzero(is_old)) if "n" in cells else len(cells)
        self._newest, self._owner = max(self._newest, int(window.max())), owner
        self._size += len(cells)
        self._is_summed = False
        self.parts.append(cells)
        self._small = self._small + 1 if len(cells) < 4096 else 0
        if self._small == 256:
            self.parts[-256:] = [Cells.concat(self.parts[-256:])]
            self._small = 0
        if self._spills:
            if self._size > (4 if self._spilled else 12) * _CHUNK or self._repeats > 3 * _CHUNK:
                self._spill()
        elif self._repeats > max(8 * _CHUNK, self._size * 3 // 4):
            self._sum()

    def add_loader(self, loader: Loader) -> None:
        self.loaders.append(loader)
        self._is_summed = False

    def extend(self, other: Pile, change: Callable[[Cells], Cells]) -> None:
        """Add the cells of a pile that does not spill, each part through `change`."""
        for part in other.parts:
            self.add(change(part))
        for loader in other.loaders:
            self.add_loader(functools.partial(_changed, loader, change))

    def chunks(self) -> Iterator[Cells]:
        """All cells, a bounded number at a time. A cell may come more than once."""
        if not self._is_in_order:
            yield from self.sums()
            return
        if self._repeats > self._size // 4:
            self._sum()
        for run in self._spilled:
            for start in range(0, run.size, _CHUNK):
                yield run.read(start, min(start + _CHUNK, run.size))
        for part in self.parts:
            yield from part.pieces(4 * _CHUNK)
        for loader in self.loaders:
            yield from loader()

    def sums(self) -> Iterable[Cells]:
        """As `chunks`, but with each cell once and in order, unless there are loaders."""
        if self._spilled:
            held = map(_Sorted.of, Cells.regrouped(self.parts, 4 * _CHUNK))
            return _merged([*self._spilled, *held])
        if self.loaders:
            return self.chunks()
        if not self._is_summed:
            self._sum()
            self._is_summed = True
        return self.parts.copy()

    def whole(self) -> Cells:
        """All cells at once. A cell may come more than once."""
        if self.loaders or len(self.parts) != 1 or "n" not in self.parts[0]:
            self._hold([Cells.concat(list(self.chunks()))])
            self.loaders = []
        return Cells.concat(self.parts)

    def total(self) -> Cells:
        """Each cell once, in sorted order."""
        if self.loaders:
            vars(self).update(vars(Pile(self.chunks())))
        self.sums()
        return self.whole()

    def _hold(self, parts: Iterable[Cells]) -> None:
        self.parts = list(filter(len, parts))
        self._size, self._repeats, self._small = sum(map(len, self.parts)), 0, 0

    def _sum(self) -> None:
        if self._size <= 2 * _CHUNK:
            self._hold([Cells.concat(self.parts).summed()])
            return
        groups = Cells.regrouped(self.parts, max(self._size // 32, _CHUNK))
        self._hold(_merged(list(threads.in_order(_Sorted.of, groups))))

    def _spill(self) -> None:
        is_in_order = self._repeats <= self._size // 4
        parts, self.parts = self.parts, []
        if not is_in_order:
            parts = [Cells.concat(parts).summed(if_cheap=True)]
            if len(parts[0]) < 2 * _CHUNK:
                self._hold(parts)
                return
        self._is_in_order &= is_in_order
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        for cells in Cells.regrouped(parts, 4 * _CHUNK):
            self._spilled.append(_Sorted.of(cells).moved_to(self._file))
        self._hold([])


def _changed(loader: Loader, change: Callable[[Cells], Cells]) -> Iterator[Cells]:
    return map(change, loader())


class _Sorted(NamedTuple):
    """Cells in the order of their windows: one input of the merge."""

    windows: Array
    bounds: Array  # where each window starts, and where the last ends
    columns: Mapping[str, Array | _OnDisk]  # but for the window

    @staticmethod
    def of(cells: Cells) -> _Sorted:
        window, rest, low = cells["window"], cells.replace({"window": None}), 0
        if (window[1:] < window[:-1]).any():
            low, high = kernel.span(window)
            window, order = kernel.sorted_with_order(window - low, high - low)
            rest = rest.where(order)
        starts = np.flatnonzero(run_starts(window))
        windows = window[starts].astype(np.int64) + low
        return _Sorted(windows, np.append(starts, len(cells)), rest.columns)

    @property
    def size(self) -> int:
        return int(self.bounds[-1])

    def read(self, start: int, stop: int) -> Cells:
        first, end = self.bounds.searchsorted([start + 1, stop])
        sizes = np.diff(self.bounds[first - 1 : end + 1].clip(start, stop))
        window = self.windows[first - 1 : end].repeat(sizes)
        return Cells({"window": window} | {k: v[start:stop] for k, v in self.columns.items()})

    def moved_to(self, file: IO[bytes]) -> _Sorted:
        columns = dict(self.columns)
        for name, column in self.columns.items():
            if isinstance(column, np.ndarray) and not is_constant(column):
                columns[name] = _OnDisk(file, file.seek(0, 2), column.dtype)
                file.write(np.ascontiguousarray(column).data)
        return self._replace(columns=columns)


@dataclasses.dataclass(frozen=True)
class _OnDisk:
    file: IO[bytes]
    offset: int
    dtype: np.dtype[Any]

    def __getitem__(self, lines: slice) -> Array:
        self.file.seek(self.offset + lines.start * self.dtype.itemsize)
        data = self.file.read((lines.stop - lines.start) * self.dtype.itemsize)
        return np.frombuffer(data, self.dtype)


def _merged(runs: Sequence[_Sorted]) -> Iterator[Cells]:
    """Each cell once, in order. A few windows at a time are far quicker than one large sort."""
    windows, at = np.unique(np.concatenate([run.windows for run in runs]), return_inverse=True)
    sizes = np.bincount(at, np.concatenate([np.diff(run.bounds) for run in runs]))
    cuts = windows[run_starts((np.cumsum(sizes) - sizes) // _CHUNK)]
    cuts = np.append(cuts, windows[-1] + 1)
    spans = [itertools.pairwise(r.bounds[np.searchsorted(r.windows, cuts)].tolist()) for r in runs]
    ranges = (
        [run.read(*span) for run, span in zip(runs, each, strict=True) if span[0] < span[1]]
        for each in zip(*spans, strict=True)
    )
    return threads.in_order(lambda parts: Cells.concat(parts).summed(), ranges)
