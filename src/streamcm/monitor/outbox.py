"""What a Monitor has handed over for writing, kept until the store has it."""

import dataclasses
import datetime as dt
import os
import threading

from streamcm.counts.rows import Rows
from streamcm.store import appending, compaction
from streamcm.store.store import Store
from streamcm.timeline.settings import Codebooks, Settings
from streamcm.timeline.timeline import Timeline


@dataclasses.dataclass(frozen=True)
class Health:
    unwritten: int  # rows that the store does not have yet
    failures: int  # flushes that have failed in a row
    lost: int  # logged rows dropped because neither the store nor memory had room
    last_error: str | None
    last_flush: dt.datetime | None  # the last that succeeded

    @property
    def ok(self) -> bool:
        return not self.failures and not self.lost


class Outbox:
    """Used by one thread at a time."""

    def __init__(self, store: Store, settings: Settings, codebooks: Codebooks) -> None:
        self._store, self._settings, self._codebooks = store, settings, codebooks
        self.logs: list[Rows] = []
        self._stream, self._number = os.urandom(12).hex(), 0
        # A write that failed may have arrived all the same. So the first of these goes again
        # unchanged, under its number, and newer counts wait in the second.
        self.counts: list[Timeline] = []
        self._compactor: threading.Thread | None = None

    def add(self, counts: Timeline, logs: list[Rows]) -> None:
        if counts.piles()[0] and len(self.counts) == 2:
            self.counts[1] += counts
        elif counts.piles()[0]:
            self.counts.append(counts)
        self.logs += logs

    def send(self, written: list[Timeline]) -> None:
        """Write everything, and list the counts in `written` as they arrive."""
        if not self.counts and not self.logs:
            return
        backend = self._store.backend
        has_predictions = bool(self.counts) or any((rows["pred"] >= 0).any() for rows in self.logs)
        appending.prepare(backend, self._settings, has_predictions)
        while self.counts:
            appending.write_counts(backend, self.counts[0], self._stream, self._number)
            self._number += 1
            written.append(self.counts.pop(0))
        appending.write_log(backend, self.logs, self._settings, self._codebooks)
        self.logs = []
        self._compact()

    def _compact(self) -> None:
        """On a thread of its own, as it may take longer than the time to the next flush."""
        if self._compactor is not None and self._compactor.is_alive():
            return
        thread = threading.Thread(
            None, compaction.tidy, "streamcm-compact", (self._store.backend,), daemon=True
        )
        try:
            thread.start()
            self._compactor = thread
        except RuntimeError:  # the interpreter is exiting, and starts no more threads
            compaction.tidy(self._store.backend)

    def wait(self) -> None:
        if self._compactor is not None:
            self._compactor.join()
