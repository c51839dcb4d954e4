"""Cells that are still to be added up, in memory or in a temporary file."""

import dataclasses
import functools
import itertools
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any

import numpy as np

from streamcm import threads
from streamcm.counts.cells import Cells
from streamcm.counts.kernel import run_starts
from streamcm.values.columns import Array

type Source = Callable[[], Iterable[Cells]]

_CHUNK = 1 << 18  # cells that are summed at a time, within the cache


class Pile:
    """Adding a batch costs only the size of the batch.

    `sources` are cells that stay on disk until they are asked for.
    """

    def __init__(self, parts: Iterable[Cells] = ()) -> None:
        self.parts: list[Cells] = []
        self.sources: list[Source] = []
        self._size = self._repeats = self._small = 0
        self._newest = -(2**62)
        self._is_summed = False
        for part in parts:
            self.add(part)

    def __bool__(self) -> bool:
        return bool(self._size or self.sources)

    def __reduce__(self) -> tuple[Any, ...]:
        return Pile, ([self.total()],)

    def copy(self) -> Pile:
        pile = Pile()
        pile.__dict__.update(self.__dict__, parts=self.parts.copy(), sources=self.sources.copy())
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
        self._is_summed = False
        self.parts.append(cells)
        self._small = self._small + 1 if len(cells) < 4096 else 0
        if self._small == 256:
            self.parts[-256:] = [Cells.concat(self.parts[-256:])]
            self._small = 0
        self._make_room()

    def fence(self) -> None:
        """Say that the cells to come repeat none of those so far."""
        self._newest = -(2**62)

    def add_source(self, source: Source) -> None:
        self.sources.append(source)
        self._is_summed = False

    def _make_room(self) -> None:
        if self._repeats > max(8 * _CHUNK, self._size * 3 // 4):
            self._settle()

    def _hold(self, parts: Iterable[Cells]) -> None:
        self.parts = list(filter(len, parts))
        self._size, self._repeats, self._small = sum(map(len, self.parts)), 0, 0

    def _settle(self) -> None:
        if self._size <= 2 * _CHUNK:
            self._hold([Cells.concat(self.parts).summed()])
            return
        groups = regrouped(self.parts, max(self._size // 32, _CHUNK))
        self._hold(_summed(list(threads.in_order(_Run.of, groups))))

    def chunks(self) -> Iterator[Cells]:
        """All cells, a bounded number at a time. A cell may come more than once."""
        if self._repeats > self._size // 4:
            self._settle()
        for part in self.parts:
            yield from part.pieces(4 * _CHUNK)
        for source in self.sources:
            yield from source()

    def sums(self) -> Iterable[Cells]:
        """As `chunks`, but with each cell once if all are in memory."""
        return self.chunks() if self.sources else self._summed_parts()

    def _summed_parts(self) -> list[Cells]:
        if not self._is_summed:
            summed = Pile(self.chunks()) if self.sources else self
            summed._settle()
            self.__dict__.update(summed.__dict__, _is_summed=True)
        return self.parts.copy()

    def whole(self) -> Cells:
        """All cells at once. A cell may come more than once."""
        if self.sources or len(self.parts) != 1 or "n" not in self.parts[0]:
            self._hold([Cells.concat(list(self.chunks()))])
            self.sources = []
        return Cells.concat(self.parts)

    def total(self) -> Cells:
        """Each cell once, in sorted order."""
        self._summed_parts()
        return self.whole()


class Spool(Pile):
    """A pile that moves to a temporary file as it grows. It is read with `chunks` or `sums`."""

    def __init__(self) -> None:
        super().__init__()
        self._file: IO[bytes] | None = None
        self._runs: list[_Run] = []
        self._is_in_order = True

    def __bool__(self) -> bool:
        return bool(self._size or self._runs)

    def _make_room(self) -> None:
        if self._size <= (4 if self._runs else 12) * _CHUNK and self._repeats <= 3 * _CHUNK:
            return
        is_in_order = self._repeats <= self._size // 4
        parts, self.parts = self.parts, []
        if not is_in_order:
            parts = [Cells.concat(parts).summed(if_cheap=True)]
            if len(parts[0]) < 2 * _CHUNK:
                self._hold(parts)
                return
        self._is_in_order &= is_in_order
        self._runs += [self._stored(_Run.of(cells)) for cells in regrouped(parts, 4 * _CHUNK)]
        self._hold([])

    def _stored(self, run: _Run) -> _Run:
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        columns, offset = run.read(0, run.size).columns, self._file.seek(0, 2)
        self._file.writelines(np.ascontiguousarray(column).data for column in columns.values())
        kinds = {name: column.dtype for name, column in columns.items()}
        return dataclasses.replace(
            run, read=functools.partial(_read, self._file, offset, run.size, kinds)
        )

    def chunks(self) -> Iterator[Cells]:
        if self._is_in_order:
            for run in self._runs:
                for start in range(0, run.size, _CHUNK):
                    yield run.read(start, min(start + _CHUNK, run.size))
            yield from super().chunks()
        else:
            yield from self.sums()

    def sums(self) -> Iterable[Cells]:
        """Each cell once."""
        if not self._runs:
            return super().sums()
        return _summed([*self._runs, *map(_Run.of, regrouped(self.parts, 4 * _CHUNK))])


def _read(
    file: IO[bytes], offset: int, size: int, kinds: dict[str, Any], start: int, stop: int
) -> Cells:
    found = {}
    for name, kind in kinds.items():
        file.seek(offset + start * kind.itemsize)
        found[name] = np.frombuffer(file.read((stop - start) * kind.itemsize), kind)
        offset += size * kind.itemsize
    return Cells(found)


@dataclasses.dataclass(frozen=True)
class _Run:
    """Cells in the order of their windows."""

    windows: Array
    bounds: Array  # where each window starts, and where the last ends
    read: Callable[[int, int], Cells]

    @staticmethod
    def of(cells: Cells) -> _Run:
        window = cells["window"]
        if (window[1:] < window[:-1]).any():
            since = window - window.min()  # numpy sorts 16 bits in linear time
            order = np.argsort(since.astype(np.min_scalar_type(since.max())), kind="stable")
            cells = cells.where(order)
        starts = np.flatnonzero(run_starts(cells["window"]))
        return _Run(cells["window"][starts], np.append(starts, len(cells)), cells.cut)

    @property
    def size(self) -> int:
        return int(self.bounds[-1])


def _summed(runs: Sequence[_Run]) -> Iterator[Cells]:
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


def regrouped(chunks: Iterable[Cells], size: int) -> Iterator[Cells]:
    """The same cells in chunks of about this size."""
    held, length = [], 0
    for part in (part for chunk in chunks for part in chunk.pieces(2 * size)):
        held.append(part)
        length += len(part)
        if length >= size:
            yield Cells.concat(held)
            held, length = [], 0
    if held:
        yield Cells.concat(held)
