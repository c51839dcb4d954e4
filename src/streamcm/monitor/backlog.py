"""The rows that a Monitor has accepted in this process, until the store has them."""

import collections
import contextlib
import dataclasses
import pickle
import tempfile
import threading
import time
import weakref
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from streamcm import deadlines
from streamcm.counts.cells import Cells
from streamcm.counts.rows import Rows
from streamcm.counts.table import Table
from streamcm.store import appending, log_rows
from streamcm.timeline.buffer import RowBuffer
from streamcm.timeline.encoder import Encoder
from streamcm.timeline.timeline import Timeline

IN_MEMORY = 1_000_000  # logged rows; more move to a temporary file
MOST_IN_MEMORY = 5_000_000  # while neither the store nor a temporary file takes them


class Backlog:
    """Callers only append to its lists, which is one step that nothing can interrupt.

    All else is done on the Monitor's own threads. No signal handler runs on those and no Ctrl-C
    reaches them, so a row is never dropped halfway, and `_counting` is never held by a thread that
    is waiting for its own handler.
    """

    def __init__(self, encoder: Encoder) -> None:
        self.codebooks = encoder.settings.new_codebooks()
        self._use(encoder)
        self.rows: list[bytes] = []
        self.predictions: list[tuple[str, bytes]] = []
        self.labels: list[tuple[str, int, int]] = []
        self.batches: list[tuple[int, Timeline | list[Rows]]] = []  # each with its length
        self.counts_to_write = collections.deque[Timeline]()
        self.logs_to_write = collections.deque[HeldLog]()
        self.written = self.dropped = 0
        self.is_store_down = False
        self._counted = 0
        self._counts = Timeline.of(encoder, self.codebooks)
        self._logged: list[Rows] = []
        self._late_model = 0  # the code of the store's model, if rows came before that was known
        self._counting, self._spilling = threading.Lock(), threading.Lock()
        self._spill_file: weakref.ref[_SpillFile] | None = None
        self._spill_failed = False

    def _use(self, encoder: Encoder) -> None:
        self.encoder = encoder
        self._buffer = RowBuffer(encoder, self.codebooks, time.time)
        self.pack = self._buffer.pack

    def adopt(self, stored: Encoder) -> None:
        """Take the settings of a store that answered late, if the rows so far are right for them."""
        ours, theirs = self.encoder.settings, stored.settings
        if dataclasses.replace(ours, presume=theirs.presume, matures=theirs.matures) == theirs:
            if self.encoder.model is None:
                self._late_model = self.codebooks["model"].add(stored.model)
            self._use(stored)

    @property
    def waiting(self) -> int:
        """The rows that are not counted yet."""
        singles = len(self.rows) + len(self.predictions) + len(self.labels)
        return singles + sum(size for size, _ in self.batches.copy())

    @property
    def unwritten(self) -> int:
        return self.waiting + self._counted - self.written - self.dropped

    def count(self) -> None:
        """Sum the waiting rows into cells, and turn those with ids into columns."""
        with self._counting:
            if rows := self.rows.copy():
                self._counts.add_rows(self._buffer.unpack(rows))
                self._remove(self.rows, len(rows), len(rows))
            if predictions := self.predictions.copy():
                ids = pa.array([id for id, _ in predictions], pa.string())
                logged = self._buffer.unpack([row for _, row in predictions])
                self._log(log_rows.with_ids(logged, ids))
                self._remove(self.predictions, len(ids), len(ids))
            if labels := self.labels.copy():
                names, truth, known = zip(*labels, strict=True)
                ids = pa.array(names, pa.string())
                self._log(log_rows.labels(ids, np.array(truth), np.array(known)))
                self._remove(self.labels, len(ids), len(ids))
            for size, batch in self.batches.copy():
                if isinstance(batch, Timeline):
                    add_cells(self._counts, batch, lambda cells: cells)
                else:
                    for part in batch:
                        self._log(part)
                self._remove(self.batches, 1, size)
        if self._in_memory() >= IN_MEMORY:
            deadlines.in_background(self._spill)

    def _remove[T](self, waiting: list[T], items: int, rows: int) -> None:
        self._counted += rows
        del waiting[:items]  # others only append, so they need not be stopped

    def _log(self, rows: Rows) -> None:
        if self._spill_failed and self.is_store_down and self._in_memory() >= MOST_IN_MEMORY:
            self.dropped += len(rows)
            return
        self._logged.append(rows)
        if sum(map(len, self._logged)) >= appending.LOG_ROWS:
            self._close_log()

    def _close_log(self) -> None:
        self.logs_to_write += [*map(HeldLog, Rows.regrouped(self._logged, appending.LOG_ROWS))]
        self._logged = []

    def cut(self) -> None:
        """Make all rows so far ready to write."""
        self.count()
        with self._counting:
            named = Timeline.of(self.encoder, self.codebooks)
            add_cells(named, self._counts, self.with_model)
            self.counts_to_write += appending.in_files(named)
            self._counts = Timeline.of(self.encoder, self.codebooks)
            self._close_log()

    def with_model[T: Table](self, table: T) -> T:
        if not self._late_model:
            return table
        is_unnamed = (table["model"] == 0) & (table["pred"] >= 0)
        return table.replace({"model": np.where(is_unnamed, self._late_model, table["model"])})

    def _in_memory(self) -> int:
        return sum(log.size for log in self.logs_to_write.copy() if log.is_in_memory)

    def _spill(self) -> None:
        if not self._spilling.acquire(blocking=False):
            return
        try:
            self._spill_failed = True  # also while it hangs
            with contextlib.suppress(OSError):
                file = (self._spill_file and self._spill_file()) or _SpillFile()
                self._spill_file = weakref.ref(file)
                for log in self.logs_to_write.copy():
                    log.move_to(file)
                self._spill_failed = False
        finally:
            self._spilling.release()


def add_cells(total: Timeline, more: Timeline, change: Callable[[Cells], Cells]) -> None:
    for ours, theirs in zip(total.piles(), more.piles(), strict=True):
        ours.extend(theirs, change)


class HeldLog:
    """The rows of one file of logged ids, in memory or in a temporary file."""

    def __init__(self, rows: Rows) -> None:
        self.size = len(rows)
        self._place: Rows | tuple[_SpillFile, int] = rows

    @property
    def is_in_memory(self) -> bool:
        return isinstance(self._place, Rows)

    def move_to(self, file: _SpillFile) -> None:
        if isinstance(self._place, Rows):
            self._place = file, file.add(self._place)

    def rows(self) -> Rows:
        place = self._place
        return place if isinstance(place, Rows) else place[0].read(place[1])


class _SpillFile:
    """It has no name, and goes with the last log that is in it."""

    def __init__(self) -> None:
        # With no buffer, a forked child has nothing of it to write when it ends.
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close).atexit = False
        self._lock = threading.Lock()

    def add(self, rows: Rows) -> int:
        data = memoryview(pickle.dumps(rows))
        with self._lock:
            start = self._file.seek(0, 2)
            while data:
                data = data[self._file.write(data) :]
        return start

    def read(self, start: int) -> Rows:
        with self._lock:
            self._file.seek(start)
            rows: Rows = pickle.load(self._file)
        return rows
