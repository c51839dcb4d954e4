"""Writes the files of a transaction, each of bounded size, and gives their lines for its head."""

import collections
import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import IO

import numpy as np

from streamcm import threads
from streamcm.counts import kernel
from streamcm.counts.cells import Cells
from streamcm.counts.rows import Rows
from streamcm.sealed import Sealed
from streamcm.store import log_file, logs, sources
from streamcm.store.head import COUNTS, IDS, SOURCES, File, latest
from streamcm.store.log_rows import in_order
from streamcm.store.sources import Line
from streamcm.store.view import View
from streamcm.timeline import tables
from streamcm.timeline.settings import Codebooks, Settings
from streamcm.timeline.tables import DECISIONS, SCORES, TOTALS

CELLS = 1 << 20  # about the most in a file
_SHARED = 1 << 16  # more score cells than this get files of their own, with fewer columns


class Staging:
    """Its files are named for the next head, and are litter unless that lists them."""

    def __init__(self, view: View, on_first_write: Callable[[], object]) -> None:
        self._view, self._on_first_write = view, on_first_write
        self.names: list[str] = []

    def abandon(self) -> None:
        with contextlib.suppress(OSError):
            self._view.backend.delete(*self.names)

    def counts(
        self, sections: Mapping[str, Iterable[Cells]], settings: Settings, codebooks: Codebooks
    ) -> list[File]:
        def write(content: dict[str, list[Cells]]) -> File:
            parts = [cells for chunks in content.values() for cells in chunks]
            first = min(int(cells["window"].min()) for cells in parts)
            last = max(int(cells["window"].max()) for cells in parts)
            decisions = content.get(DECISIONS, [])
            if decisions:
                keys = ["model", *settings.segments, "truth", "pred"]
                totals = Cells.concat([cells.summed(keys) for cells in decisions]).summed(keys)
                content[TOTALS] = [totals.replace({"window": np.full(len(totals), first)})]
            name, size, _ = self._create(
                COUNTS, lambda file: tables.write(file, settings, codebooks, content, {})
            )
            event = latest(tables.latest(cells, settings.step) for cells in decisions)
            return File(
                name, COUNTS, sum(map(len, parts)), size, (first, last), event, SCORES in content
            )

        return list(threads.in_order(write, _by_file(sections)))

    def logs(self, parts: Sequence[Rows], settings: Settings, codebooks: Codebooks) -> list[File]:
        kinds, files = collections.defaultdict(list), []
        for rows in parts:
            for kind, part in log_file.by_kind(rows).items():
                kinds[kind].append(part)
        write = functools.partial(log_file.write, settings=settings, codebooks=codebooks)
        for kind, own in kinds.items():
            for rows in Rows.concat(own).pieces(logs.ROWS):
                name, size, place = self._create(IDS, functools.partial(write, rows=in_order(rows)))
                span = kernel.span(rows["time"])
                files.append(File(name, kind, len(rows), size, span, filter=place))
        return files

    def sources(self, lines: Sequence[Line], kind: str) -> File:
        name, size, _ = self._create(SOURCES, lambda file: sources.write(file, lines, kind))
        return File(name, kind, len(lines), size, sources.span_of(lines))

    def copy(self, file: File, opened: Sealed) -> File:
        """A file of another store, as it is."""
        data = opened.verified_bytes()
        name, _, _ = self._create(file.name.partition("/")[0], lambda out: out.write(data))
        return file._replace(name=name)

    def _create[T](self, folder: str, fill: Callable[[IO[bytes]], T]) -> tuple[str, int, T]:
        """A new file's name and size, and what `fill` returned."""
        name = f"{folder}/part_{self._view.generation + 1:010d}_{os.urandom(8).hex()}.parquet"
        if not self.names:
            self._on_first_write()
        self.names.append(name)
        results = []
        self._view.backend.create(name, lambda file: results.append((fill(file), file.tell())))
        result, size = results[-1]
        return name, size, result


def _by_file(sections: Mapping[str, Iterable[Cells]]) -> Iterator[dict[str, list[Cells]]]:
    held: dict[str, list[Cells]] = {}
    sizes = collections.Counter[str]()
    for section, chunks in sections.items():
        for cells in (piece for chunk in chunks for piece in chunk.pieces(CELLS // 4)):
            held.setdefault(section, []).append(cells)
            sizes[section] += len(cells)
            if DECISIONS in held and sizes[SCORES] > _SHARED:
                yield {DECISIONS: held.pop(DECISIONS)}
                del sizes[DECISIONS]
            if sizes.total() >= CELLS:
                yield held
                held, sizes = {}, collections.Counter()
    if held:
        yield held
