"""Sums small files into larger ones and joins the new id logs, in one commit.

A compaction takes effect by creating the next numbered file in `compacted/`. Until then nothing
has changed, and afterwards the files it replaces are only litter. So it can be killed at any step,
and of two that race, one wins whole.
"""

import contextlib
import dataclasses
import logging
import os
import time
from collections.abc import Iterator, Mapping

import numpy as np

from streamcm import disk, sealed
from streamcm.counts.cells import Cells
from streamcm.counts.pile import Pile
from streamcm.store import runs
from streamcm.store.backend import Backend, Folder
from streamcm.store.join import Logs
from streamcm.store.runs import Log
from streamcm.store.view import (
    COMPACTED,
    COUNTS,
    IDS,
    JOINED,
    LEASES,
    View,
    consistently,
    files_in,
    generation_of,
    is_new_log,
    united,
)
from streamcm.timeline import tables
from streamcm.values import times
from streamcm.values.codebook import TextBook

logger = logging.getLogger("streamcm")

LOOSE = 6  # files that may wait before a writer compacts


def is_due(backend: Backend) -> bool:
    """Whether this writer should compact now. Of many that ask in a minute, one is told to."""
    counts, logs = files_in(backend, COUNTS), list(filter(is_new_log, files_in(backend, IDS)))
    if len(counts) + len(logs) < LOOSE:
        return False
    compacted = files_in(backend, COMPACTED)
    if compacted:
        head = sealed.Sealed(backend.open(compacted[-1])).footer["head"]
        if len({*counts, *logs} - {*head["keeps"], *head["runs"]}) < LOOSE:
            return False
    # The lease only saves work that would be thrown away. Nothing depends on it.
    generation = generation_of(compacted[-1]) + 1 if compacted else 1
    try:
        backend.create(f"{LEASES}/{generation:010d}-{int(time.time()) // 60}", lambda file: None)
    except FileExistsError:
        return False
    return True


def compact(
    backend: Backend, *, whole: bool = False, largest: int = 1 << 30, prune: int | None = None
) -> None:
    """With `whole`, into one file of counts and one log. Else files over `largest` bytes stay."""

    def attempt(view: View) -> bool:
        """Whether there is nothing more to do."""
        if prune is not None:
            # Asked of a fresh view: a stalled compaction can create a number that has been
            # used and deleted since, and then it has not happened.
            if attempts and view.head.pruned is not None and view.head.pruned >= prune:
                return True
        elif not view.loose and (not whole or max(len(view.files), len(view.head.runs)) <= 1):
            return True
        if view.identity is None:
            return True
        try:
            _Compaction(view, None if whole else largest, prune).commit()
        except FileExistsError:  # another compaction won
            return not whole
        return prune is None

    attempts = 0
    while not consistently(backend, attempt):
        attempts += 1
    consistently(backend, _sweep)


def _sweep(view: View) -> None:
    leases = [name for name in view.backend.list(LEASES) if generation_of(name) <= view.generation]
    for name in view.dead + leases:
        view.backend.delete(name)
    if isinstance(view.backend, Folder):
        with contextlib.suppress(OSError):
            view.backend.delete_drafts()


def _to_rewrite(sizes: Mapping[str, int], largest: int | None) -> list[str]:
    """The smallest files, up to the last one that is not much larger than those before it.

    What stays grows threefold from file to file, so there are few, and each is rewritten rarely.
    """
    names = sorted(sizes, key=sizes.__getitem__)
    if largest is None:
        return names
    total = count = 0
    for index, name in enumerate(names):
        if sizes[name] <= min(max(disk.SMALL, 2 * total), largest):
            count = index + 1
        total += sizes[name]
    return names[:count]


class _Compaction:
    def __init__(self, view: View, largest: int | None, prune: int | None) -> None:
        self.view, self.largest, self.prune = view, largest, prune
        self.codebooks = view.settings.new_codebooks() | {"owner": TextBook()}
        self.decisions, self.scores = Pile(spills=True), Pile(spills=True)
        self.head = dataclasses.replace(view.head)
        self.number = f"{view.generation + 1:010d}"

    def commit(self) -> None:
        view, head = self.view, self.head
        taken = _to_rewrite({name: f.blob.size for name, f in view.files.items()}, self.largest)
        files = sorted(
            (view.files[name] for name in taken), key=lambda f: f.footer["windows"] or []
        )
        head.keeps = [name for name in view.files if name not in taken]
        head.absorbed = [name for name in head.absorbed if name in view.logs]
        for file in files:
            read = view.reader(file, self.codebooks, owners=True)
            for cells in read(tables.DECISIONS):
                self.decisions.add(cells)
            for cells in read(tables.SCORES):
                self.scores.add(cells)
        if view.new_logs or (head.runs and self.largest is None):
            self._join()
        if self.prune is not None:
            head.pruned = max(self.prune, head.pruned or self.prune)
        footer = {
            "entries": {key: e for file in files for key, e in view.entries_of(file).items()},
            "streams": united(file.footer["streams"] for file in files),
            "thresholds": view.thresholds,
            "head": dataclasses.asdict(head),
        }
        sums = {tables.DECISIONS: self.decisions.sums(), tables.SCORES: self.scores.sums()}
        view.backend.create(
            f"{COMPACTED}/{self.number}.parquet",
            lambda file: tables.write(file, view.settings, self.codebooks, sums, footer),
        )

    def _add(self, cells: tuple[Cells, Cells], owner: str | None) -> None:
        code = self.codebooks["owner"].add(owner)
        for pile, part in zip((self.decisions, self.scores), cells, strict=True):
            pile.add(part.replace({"owner": np.full(len(part), code, np.int32)}))

    def _join(self) -> None:
        view, head = self.view, self.head
        logs = Logs(view, view.settings, self.codebooks)
        for cells in logs.changes():
            self._add(cells, JOINED)
        head.unmatched, head.heard = logs.unmatched, logs.heard
        if head.pruned is not None and (passed := sum(r.passed_over() for r in logs.new.values())):
            logger.warning(
                "%s: %d predictions from before %s are passed over: the ids of that time are "
                "pruned, so they cannot be told from duplicates",
                *(view.backend.url, passed, times.iso(head.pruned)),
            )

        every = logs.old | logs.new
        taken = _to_rewrite({name: run.file.blob.size for name, run in every.items()}, self.largest)
        if head.pruned is not None:  # what the join passed over must not stay in a run
            taken = list({*taken, *logs.new})
        elif len(taken) == 1 and self.prune is None:
            taken = []
        head.runs = [name for name in every if name not in taken]
        head.absorbed = head.absorbed + [name for name in taken if is_new_log(name)]
        if taken:
            chosen = [every[name] for name in taken]
            names = {name for run in chosen for name in run.names}
            kept = self._kept(logs, runs.merged(chosen, True))
            head.runs.append(f"{IDS}/run-{self.number}-{os.urandom(8).hex()}.parquet")
            view.backend.create(
                head.runs[-1],
                lambda file: runs.write(file, kept, names, view.settings, self.codebooks),
            )

    def _kept(self, logs: Logs, parts: Iterator[Log]) -> Iterator[Log]:
        """Without duplicates, and without the ids that are pruned."""
        for log in parts:
            join = logs.join(log.rows)
            rows = join.counting
            if self.prune is not None:
                made = join.predictions
                young = join.id[made[log.rows["time"][made] >= self.prune]]
                gone = np.isin(join.id, np.setdiff1d(join.id[made], young), kind="table")
                # Their cells can no longer be derived from the logs, so they become plain counts.
                for decisions, scores in logs.join(log.rows.where(gone)).cells():
                    self._add((decisions, scores), None)
                    self._add((decisions.negated(), scores.negated()), JOINED)
                rows = rows[~gone[rows]]
            yield log.take(rows)
