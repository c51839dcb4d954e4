"""The one way in which a store is changed, other than by a writer's loose file.

A transaction writes new files, and takes effect by creating the next head. Until then nothing has
changed, and afterwards the files it replaced are only litter. So it can be killed at any step,
and of two that race, one wins whole and the other starts again.
"""

import collections
import contextlib
import functools
import itertools
import operator
import os
import random
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from streamcm import threads
from streamcm.counts.cells import Cells
from streamcm.counts.pile import Pile
from streamcm.counts.rows import Rows
from streamcm.store import format1, identity, leases, log_file, logs, sources
from streamcm.store.backend import Backend
from streamcm.store.head import (
    File,
    head_name,
    latest,
    newest,
    stream_of,
    united,
)
from streamcm.store.log_rows import FORGOTTEN, among
from streamcm.store.logs import Logs
from streamcm.store.sources import FILES, JOINED, KEYS, Cut, Source
from streamcm.store.staging import Staging
from streamcm.store.sweeping import sweep
from streamcm.store.view import View, consistently
from streamcm.timeline.settings import Settings
from streamcm.timeline.tables import SECTIONS, Windows
from streamcm.values.codebook import TextBook
from streamcm.values.columns import constant

type Cuts = Mapping[str | None, Sequence[Cut]]  # by the key of a source; None is the unkeyed writes

_COMMITS = 100  # that a head remembers


def transact[T](
    backend: Backend, plan: Callable[[Transaction], T], settings: Settings | None = None
) -> T:
    """Commit what `plan` does to a fresh view, trying until no other commit comes in between.

    `settings` are those of the counts that are coming, and make the store if it is new.
    """

    def attempt(view: View) -> tuple[bool, T]:
        if settings is not None:
            view.check_fit(settings)
        # A long transaction that has been overtaken once would be so again and again.
        holds = tries > 0 or any(file.kind == format1.LOGS for file in view.head.files)
        staging = Staging(view, lambda: leases.hold(view) if holds else None)
        transaction = Transaction(view, settings, staging)
        try:
            result = plan(transaction)
            return transaction.commit(), result
        except BaseException:
            staging.abandon()
            raise

    for tries in itertools.count():
        is_done, result = consistently(backend, attempt)
        if is_done:
            break
        time.sleep(random.uniform(0, 0.01 * 2 ** min(tries, 8)))
    return result


class Transaction:
    """Cells and rows are given in its `codebooks`. Its `head` may be changed directly."""

    def __init__(self, view: View, settings: Settings | None, staging: Staging) -> None:
        self.view, self.head, self.staging = view, view.head.copy(), staging
        self.makes_store = view.identity is None and settings is not None
        self.use(settings if settings is not None and self.makes_store else view.settings)
        self._piles = {section: Pile(spills=True) for section in SECTIONS}
        self._ready: dict[str, list[Iterable[Cells]]] = {section: [] for section in SECTIONS}
        self._cuts: dict[str | None, list[Cut]] = collections.defaultdict(list)
        self._sources: dict[str, Source] = {}
        self._source_lines: dict[str, list[sources.Line]] = {FILES: [], KEYS: []}

    def use(self, settings: Settings) -> None:
        """Before anything is added."""
        self.settings, self.codebooks = settings, settings.new_codebooks() | {"owner": TextBook()}
        self.logs = Logs(self.view, self.head, settings, self.codebooks)

    # Cells

    def owned(self, cells: Cells, key: str | None) -> Cells:
        code = self.codebooks["owner"].add(key)
        return cells.replace({"owner": constant(code, len(cells), np.int32)})

    def add(self, key: str | None, counts: Iterable[Sequence[Cells]]) -> None:
        """Pairs of decision and score cells, to be summed with others."""
        for pair in counts:
            for pile, cells in zip(self._piles.values(), pair, strict=True):
                pile.add(self.owned(cells, key))

    def add_summed(self, section: str, chunks: Iterable[Cells], cuts: Cuts = frozendict()) -> None:
        """Cells that have their owners, to be written as they come, but for what `cuts` take."""
        self._ready[section].append(map(self._remover(cuts), chunks))

    def cut(self, key: str | None, cuts: Iterable[Cut]) -> None:
        """Take cells out of those that the store held."""
        self._cuts[key] += cuts

    def _remover(self, cuts: Cuts) -> Callable[[Cells], Cells]:
        owners = collections.defaultdict(list)
        for key, own in cuts.items():
            for cut in own:
                owners[Cut(*cut[:3])].append(self.codebooks["owner"].add(key))

        def remove(cells: Cells) -> Cells:
            for cut, codes in owners.items():
                gone = cut.holds(cells["window"], cells, self.codebooks)
                cells = (
                    cells.where(~(gone & np.isin(cells["owner"], codes))) if gone.any() else cells
                )
            return cells

        return remove

    def rewrite(
        self, files: Iterable[File], change: Callable[[Cells], Cells] = lambda cells: cells
    ) -> None:
        """Sum files of counts anew, without what has been cut so far."""
        remove = self._remover(self._cuts)
        for file in sorted(files, key=lambda file: list(file.span or ())):
            read = self.view.reader(file, self.codebooks)
            for section, pile in self._piles.items():
                for cells in read(section):
                    pile.add(change(remove(cells)))
            self.drop(file)

    def holding(self, windows: Windows, test: Callable[[Cells], bool]) -> list[File]:
        """The committed files that have any cells in some windows for which `test` is true."""
        files = [file for file in self.view.all_counts(windows) if file in self.head.files]

        def has(file: File) -> bool:
            read = self.view.reader(file, self.codebooks, windows)
            return any(test(cells) for section in SECTIONS for cells in read(section))

        return [file for file in files if has(file)]

    def absorb_counts(self) -> None:
        """Take over the loose files of counts."""
        view, head = self.view, self.head
        self.rewrite(format1.counts_file(*item) for item in view.loose.items())
        head.streams = united([head.streams, *map(stream_of, view.loose_counts)])
        head.thresholds = newest([head.thresholds, view.thresholds])

    # Logged rows

    def absorb_logs(self) -> None:
        """Take over the loose logs. Those of format 1 are joined anew, as ids have one spelling now."""
        old = [file for file in self.logs.files if file.kind == format1.LOGS]
        if old:
            self.cut(JOINED, [Cut()])
            self.head.files, self.head.unmatched = [f for f in self.head.files if f not in old], 0
        for rows in itertools.chain(
            map(format1.respelled, self.logs.scan(f.name for f in old)), self.logs.loose()
        ):
            self.log(rows)
        self.head.absorbed += self.view.loose_logs

    def log(self, rows: Rows, known: Rows | None = None) -> int:
        """Join sorted rows, given their history if it is at hand. Returns how many were new."""
        count = self._join(rows, self.logs.history(rows) if known is None else known)
        self._write_if_many()
        return count

    def log_all(self, batches: Iterable[tuple[Rows, Rows]]) -> None:
        """`log` for rows that erase no id. Each file is written while the next rows are joined."""

        def joined() -> Iterator[list[Rows]]:
            waiting = self.logs.added.copy()
            for rows, known in batches:
                if self._join(rows, known):
                    waiting.append(self.logs.added[-1])
                if sum(map(len, waiting)) >= logs.ROWS // 2:
                    yield waiting
                    waiting = []

        def written(parts: list[Rows]) -> tuple[list[Rows], list[File]]:
            return parts, self.staging.logs(parts, self.settings, self.codebooks)

        for parts, files in threads.in_order(written, joined()):
            self.head.files += files
            self.logs.added = [rows for rows in self.logs.added if rows not in parts]
            parts.clear()  # its future, too, would keep them in memory

    def _join(self, rows: Rows, known: Rows) -> int:
        if not len(rows := logs.without_copies(rows, known)):
            return 0
        self.head.latest_event = latest([self.head.latest_event, log_file.latest_event(rows)])
        old, new = (part["h1"][part["pred"] == FORGOTTEN] for part in (known, rows))
        if len(new):
            blank = functools.partial(_blanked, new)
            self.logs.added = [*map(blank, self.logs.added)]
            self.rewrite_logs(self.logs.holding(rows.where(rows["pred"] == FORGOTTEN)), blank)
        self.add(JOINED, self.logs.add(_blanked(np.union1d(old, new), rows), known))
        return len(rows)

    def rewrite_logs(
        self, files: Iterable[File], change: Callable[[Rows], Rows] = lambda rows: rows
    ) -> None:
        for file in list(files):
            self.drop(file)
            self.logs.added += filter(len, map(change, self.logs.scan([file.name])))
            self._write_if_many()

    def _write_if_many(self) -> None:
        if sum(map(len, self.logs.added)) >= logs.ROWS // 2:
            self.head.files += self._written_logs()

    def _written_logs(self) -> list[File]:
        parts, self.logs.added = self.logs.added, []
        return self.staging.logs(parts, self.settings, self.codebooks)

    # Sources

    def put(self, source: Source) -> None:
        self._sources[source.key] = source

    def rewrite_sources(self, files: Sequence[File]) -> None:
        """Of one kind."""
        self._source_lines[files[0].kind] += sources.read(self.view.open(f.name) for f in files)
        for file in files:
            self.drop(file)

    # The commit

    def commit(self) -> bool:
        """Returns False if another commit came first."""
        view, head, backend = self.view, self.head, self.view.backend
        if cuts := [cut for own in self._cuts.values() for cut in own]:
            remove, windows = (
                self._remover(self._cuts),
                (min(c.start for c in cuts), max(c.end for c in cuts)),
            )
            self.rewrite(self.holding(windows, lambda cells: len(remove(cells)) < len(cells)))
        # Side by side, as much of the time goes in waiting for the disk.
        writes = [self._written_counts]
        if self.logs.added:
            writes.append(self._written_logs)
        head.files += [file for files in threads.in_order(operator.call, writes) for file in files]
        is_pending = self._sources or any(self._source_lines.values())
        if head == view.head and not is_pending and not self.makes_store:
            return True
        self._write_sources()
        if self.makes_store and identity.create(backend, self.settings).settings != self.settings:
            self.staging.abandon()
            return False
        head.store = view.identity.id if view.identity else None
        head.absorbed = sorted({*head.absorbed, *view.old_files} & {*view.listed})
        head.commits = [*head.commits, mark := os.urandom(6).hex()][-_COMMITS:]
        self.staging.names = []  # from here on they may be in use, and only a sweep can tell
        with contextlib.suppress(FileExistsError):
            backend.create(head_name(view.generation + 1), head.write)
        # A stalled writer can create a number that was used and deleted meanwhile. So only a fresh
        # view tells whether the commit has happened.
        after = consistently(backend, lambda view: view)
        is_done = mark in after.head.commits
        with contextlib.suppress(OSError):  # the next commit sweeps again
            if is_done and after.generation == view.generation + 1:
                backend.create(head_name(after.generation, is_copy=True), head.write)
            sweep(after)
        return is_done

    def drop(self, file: File) -> None:
        self.head.files = [each for each in self.head.files if each.name != file.name]

    def _written_counts(self) -> list[File]:
        sections = {
            section: itertools.chain(map(_settled, pile.sums()), *self._ready[section])
            for section, pile in self._piles.items()
        }
        return self.staging.counts(sections, self.settings, self.codebooks)

    def _write_sources(self) -> None:
        changed = (self.view.old_sources | self._sources).values()
        for kind, kept in self._source_lines.items():
            own = [sources.Line.of(s, self.view.generation + 1) for s in changed if s.kind == kind]
            if kept or own:
                self.head.files.append(self.staging.sources([*kept, *own], kind))


def _settled(cells: Cells) -> Cells:
    """Without what rounding leaves of cells that cancel."""
    if not len(cells) or cells["n"].all():
        return cells
    return cells.where((cells["n"] != 0) | (abs(cells["w"]) > 1e-9) | (abs(cells["amount"]) > 1e-6))


def _blanked(forgotten: np.ndarray, rows: Rows) -> Rows:
    """With no text for the ids that have some sorted hashes."""
    gone = among(rows["h1"], forgotten)
    if not gone.any():
        return rows
    blank = pa.concat_arrays([rows["id"], pa.array([""])])
    return rows.replace({"id": blank.take(np.where(gone, len(rows), np.arange(len(rows))))})
