"""A writer's loose files: each is one put under a name of its own, and contends with nobody."""

import contextlib
import itertools
import os
import random
import time

import numpy as np

from streamcm.counts.rows import Rows
from streamcm.disk import Write
from streamcm.sealed import Json, Sealed
from streamcm.store import identity, log_file
from streamcm.store.backend import Backend, Folder
from streamcm.store.hashing import fingerprint
from streamcm.store.head import HEADS, thresholds_of
from streamcm.store.log_rows import in_order
from streamcm.store.view import LOOSE_COUNTS, LOOSE_LOG, View, consistently, files_in
from streamcm.timeline import tables
from streamcm.timeline.settings import Codebooks, Settings
from streamcm.timeline.timeline import Timeline
from streamcm.values import times
from streamcm.values.columns import constant

LOG_ROWS = 1 << 15  # in a loose log, or up to three times as many
_CELLS = 1 << 18  # in a Monitor's file of counts, unless one window has more
_LOCAL_TURN, _REMOTE_TURN = 8, 40  # loose files between two compactions, each of some 30 requests


def prepare(backend: Backend, settings: Settings, has_predictions: bool = True) -> View:
    """Refuse what does not fit the store, and make the store if it is new. Labels alone make none."""
    view = consistently(backend, lambda view: view)
    view.check_fit(settings, has_predictions)
    if view.identity is None and has_predictions:
        identity.check_fit([identity.create(backend, settings).settings], settings, backend.url)
    return view


def write_counts(backend: Backend, timeline: Timeline, stream: str, number: int) -> None:
    """A number that its stream has had before changes nothing."""
    with contextlib.suppress(FileExistsError):
        backend.create(_counts_name(stream, number), _counts_file(timeline, {}))


def _counts_name(stream: str, number: int) -> str:
    return f"{LOOSE_COUNTS}{fingerprint(stream)[:20]}-{number}.parquet"


def _counts_file(timeline: Timeline, footer: Json) -> Write:
    decisions, scores = timeline.piles()
    sections = {tables.DECISIONS: decisions.sums(), tables.SCORES: scores.chunks()}
    footer = footer | {"thresholds": thresholds_of(timeline)}
    return lambda file: tables.write(file, timeline.settings, timeline.codebooks, sections, footer)


class Appender:
    """Writes a Monitor's files, with one request each as a rule. For one thread at a time."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._is_local = backend, isinstance(backend, Folder)
        self._stream, self._number = os.urandom(12).hex(), 0
        self._mark: str | None = None  # of the counts that are being written
        self._view: View | None = None
        self._prepared: list[tuple[Settings, bool]] = []
        self._checked = 0.0
        # Each writer tidies after so many of its own files, from a random start. However many
        # writers there are, the store is then tidied once for every so many files.
        self._turn = _LOCAL_TURN if self._is_local else _REMOTE_TURN
        self._files = random.SystemRandom().randrange(self._turn)

    def write_counts(self, counts: Timeline) -> None:
        """After an error, call it again with the same counts: they may have arrived all the same."""
        self._prepare(counts.settings, has_predictions=True)
        is_retry, self._mark = self._mark is not None, self._mark or os.urandom(12).hex()
        while True:
            name = _counts_name(self._stream, self._number)
            with contextlib.suppress(FileExistsError):
                self._backend.create(name, _counts_file(counts, {"mark": self._mark}))
                break
            if is_retry and self._is_ours(name):
                break
            # A copy of this process, as from a machine's snapshot, has the same stream.
            self._stream, self._number, is_retry = os.urandom(12).hex(), 0, False
        self._number, self._files, self._mark = self._number + 1, self._files + 1, None

    def _is_ours(self, name: str) -> bool:
        try:
            return Sealed(self._backend.open(name)).footer.get("mark") == self._mark
        except FileNotFoundError:  # it has been compacted just now
            return True

    def write_log(self, rows: Rows, settings: Settings, codebooks: Codebooks) -> int:
        """Returns how many predictions will not count, as the ids of their time are pruned.

        Writing the same rows twice does no harm, as the join drops duplicates.
        """
        predicted = rows["time"][rows["pred"] >= 0]
        view = self._prepare(settings, has_predictions=bool(len(predicted)))
        # A prune stops at the open window, so only rows from before that need a fresh look.
        is_past = len(predicted) and predicted.min() < times.now() // settings.step * settings.step
        if is_past and files_in(self._backend, HEADS) != view.heads:
            view = self._view = consistently(self._backend, lambda view: view)
        rows = in_order(rows).replace({"logged": constant(times.now(), len(rows))})
        name = f"{LOOSE_LOG}{os.urandom(12).hex()}.parquet"
        self._backend.create(name, lambda file: log_file.write(file, rows, settings, codebooks))
        self._files += 1
        return 0 if view.head.pruned is None else int((predicted < view.head.pruned).sum())

    def _prepare(self, settings: Settings, has_predictions: bool) -> View:
        """Once, unless the store is deleted or made anew. On S3 that is checked once a minute."""
        if self._view and (self._is_local or time.monotonic() > self._checked + 60):
            if identity.read(self._backend) != self._view.identity:
                self._prepared.clear()
            self._checked = time.monotonic()
        if self._view is None or (settings, has_predictions) not in self._prepared:
            self._view = prepare(self._backend, settings, has_predictions)
            self._prepared.append((settings, has_predictions))
            self._checked = time.monotonic()
        return self._view

    def takes_turn(self) -> bool:
        """Whether this writer should tidy the store now."""
        if is_due := self._files >= self._turn:
            self._files = 0
        return is_due


def in_files(timeline: Timeline) -> list[Timeline]:
    """The counts in parts of whole windows, each for one file. A crash then cuts no row in two."""
    sides = [pile.total() for pile in timeline.piles()]
    windows = np.sort(np.concatenate([cells["window"] for cells in sides]))
    parts = []
    for start, end in itertools.pairwise([*np.unique(windows[::_CELLS]), tables.ALL[1]]):
        parts.append(Timeline.of(timeline.encoder, timeline.codebooks))
        for pile, cells in zip(parts[-1].piles(), sides, strict=True):
            pile.add(tables.within(cells, (start, end)))
    return parts
