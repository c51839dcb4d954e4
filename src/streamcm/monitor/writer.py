"""The thread that writes a Monitor's backlog."""

import contextlib
import dataclasses
import datetime as dt
import logging
import math
import queue
import threading
import time
from collections.abc import Callable

from streamcm import deadlines
from streamcm.monitor import ending
from streamcm.monitor.backlog import Backlog
from streamcm.monitor.forks import Bell
from streamcm.store import compaction
from streamcm.store.appending import Appender
from streamcm.store.store import Store
from streamcm.timeline.encoder import Encoder
from streamcm.timeline.timeline import Timeline

logger = logging.getLogger("streamcm")

PATIENCE = 20.0  # seconds with no file written, after which nobody waits for a flush
ROOM = 1 << 15  # rows that may wait to be counted; a service seldom has so many between flushes

type Listener = Callable[[Timeline], object]


@dataclasses.dataclass(frozen=True)
class Health:
    unwritten: int  # rows that the store does not have yet
    failures: int  # flushes in a row that have failed, or were missed while the store hung
    lost: int  # logged rows that will never count: memory had no room, or their time is pruned
    last_error: str | None
    last_flush: dt.datetime | None  # the last that succeeded

    @property
    def ok(self) -> bool:
        return not self.failures and not self.lost


class Writer:
    """One for each Monitor and process. Others ask it for a flush, and wait with a time limit.

    `connect` is for a store that did not answer at the start, and gives its settings.
    """

    def __init__(
        self,
        store: Store,
        backlog: Backlog,
        flush_every: float,
        listeners: list[Listener],
        connect: Callable[[], Encoder] | None,
    ) -> None:
        self.backlog = backlog
        self.room = ROOM  # with none, each row is flushed as it comes
        self._store, self._appender = store, Appender(store.backend)
        self._flush_every, self._listeners, self._connect = flush_every, listeners, connect
        self._requests = queue.SimpleQueue[queue.SimpleQueue[bool]]()
        self._bell = Bell()
        self._running, self._tidying = threading.Lock(), threading.Lock()
        self._thread: int | None = None
        self._progress = math.inf  # when the running flush began, or wrote its last file
        self._is_stopped = False
        self._failures = self._too_old = 0
        self._last_error: str | None = None
        self._last_flush: dt.datetime | None = None

    # On callers' threads, which take no lock

    def start(self) -> None:
        if not self._running.locked():
            ending.include(self)
            deadlines.in_background(self._run)

    def hurry(self, is_ending: bool) -> None:
        """While the process is ending, a call that takes rows returns only when they are stored."""
        self.room = 0 if is_ending or self._is_stopped else ROOM

    def make_room(self) -> None:
        if self.room:
            self.backlog.is_store_down = bool(self._failures or self._hung_for())
            deadlines.within(None, self.backlog.count)
        elif self._hung_for() < PATIENCE:
            self.flush()

    def flush(self, deadline: float = math.inf) -> bool:
        if threading.get_ident() == self._thread:  # from a callback
            return self._flush(lambda _: None)
        self._requests.put(replies := queue.SimpleQueue[bool]())
        self._bell.ring()
        asked, answers = time.monotonic(), list[bool]()
        # The first answer comes after the writes, and the second after the callbacks.
        while len(answers) < 2:
            now = time.monotonic()
            if now >= min(deadline, max(asked, self._progress) + PATIENCE):
                break
            if not answers:
                self.start()
            with contextlib.suppress(queue.Empty):
                answers.append(replies.get(timeout=min(deadline - now, 0.1)))
        if not answers:
            self._last_error = f"TimeoutError: no answer for {time.monotonic() - asked:.1f} s"
        return bool(answers) and answers[0]

    def stop(self) -> None:
        """Let the thread end once all is written."""
        self.room, self._is_stopped = 0, True

    def close(self, deadline: float = math.inf) -> bool:
        self.stop()
        is_written = not (self._running.locked() or self.backlog.unwritten) or self.flush(deadline)
        deadline = min(deadline, time.monotonic() + PATIENCE)
        while is_written and self._tidying.locked() and time.monotonic() < deadline:
            time.sleep(0.005)
        return is_written or not self.backlog.unwritten

    @property
    def health(self) -> Health:
        failures, error = self._failures, self._last_error
        if hung := self._hung_for():
            failures += max(int(hung / self._flush_every), 1)
            error = f"TimeoutError: a flush has made no progress for {hung:.0f} s"
        lost = self.backlog.dropped + self._too_old
        return Health(self.backlog.unwritten, failures, lost, error, self._last_flush)

    def _hung_for(self) -> float:
        """In seconds, or 0 until three flushes are missed."""
        seconds = time.monotonic() - self._progress
        return seconds if seconds > min(max(3 * self._flush_every, 2), PATIENCE) else 0

    def unwritten(self) -> str:
        rows = self.backlog.unwritten
        return f"{rows:,} {'row is' if rows == 1 else 'rows are'} not written to {self._store.url}: {self._last_error}"

    def losses(self) -> list[str]:
        reasons = {
            f"logged rows were dropped while {self._store.url} was down": self.backlog.dropped,
            f"logged predictions are not counted, as {self._store.url} has pruned the ids of their "
            "time and cannot tell them from duplicates": self._too_old,
        }
        return [f"{rows:,} {reason}" for reason, rows in reasons.items() if rows]

    def note_failure(self, error: Exception) -> None:
        self._failures += 1
        self._last_error = f"{type(error).__name__}: {error}"

    # On its own thread

    def _run(self) -> None:
        if not self._running.acquire(blocking=False):
            return
        self._thread = threading.get_ident()
        try:
            while not self._serve() or not self._is_stopped:
                pass
        finally:
            self._thread = None
            ending.exclude(self)
            self._running.release()

    def _serve(self) -> bool:
        """One flush, when it is due or asked for. Returns whether nothing is left."""
        self._bell.wait(min(self._flush_every, 1) if self._connect else self._flush_every)
        askers = []
        with contextlib.suppress(queue.Empty):
            while True:
                askers.append(self._requests.get_nowait())

        def answer(is_written: bool) -> None:
            for asker in askers:
                asker.put(is_written)

        answer(self._flush(answer))
        return not self.backlog.unwritten and self._requests.empty()

    def _flush(self, on_written: Callable[[bool], None]) -> bool:
        self._progress, failure = time.monotonic(), None
        written: list[Timeline] = []
        try:
            if self._connect is not None:
                self.backlog.adopt(self._connect())
                self._connect = None
            # What failed may have arrived all the same, so it goes again unchanged.
            self._write(written)
            self.backlog.cut()
            self._write(written)
            self._failures, self._last_flush = 0, dt.datetime.now(dt.UTC)
            self._tidy_if_due()
        except Exception as error:  # whatever it is, the thread has to live to try again
            self.note_failure(failure := error)
        on_written(failure is None)
        if failure is not None:
            logger.error(
                "%s cannot be written; rows are kept to retry: %s", self._store.url, failure
            )
        for counts, listener in ((c, f) for c in written for f in self._listeners):
            try:
                listener(counts.copy())
            except BaseException:  # even sys.exit, which would end only this thread
                logger.exception("a callback of the Monitor on %s failed", self._store.url)
        self._progress = math.inf
        return failure is None

    def _write(self, written: list[Timeline]) -> None:
        backlog = self.backlog
        while backlog.counts_to_write:
            self._appender.write_counts(backlog.counts_to_write[0])
            written.append(backlog.counts_to_write.popleft())
            backlog.written += written[-1].n
            self._progress = time.monotonic()
        for _ in range(len(backlog.logs_to_write)):  # busy callers would keep it going for ever
            rows = backlog.with_model(backlog.logs_to_write[0].rows())
            if too_old := self._appender.write_log(
                rows, backlog.encoder.settings, backlog.codebooks
            ):
                self._too_old += too_old
                self._last_error = self.losses()[-1]
                logger.error("%s", self._last_error)
            backlog.written += backlog.logs_to_write.popleft().size
            self._progress = time.monotonic()

    def _tidy_if_due(self) -> None:
        """On a thread of its own, as it may take longer than the time to the next flush."""

        def tidy() -> None:
            try:
                compaction.tidy(self._store.backend)
            finally:
                self._tidying.release()

        if not self._tidying.locked() and not ending.is_signalled() and self._appender.takes_turn():
            self._tidying.acquire()
            deadlines.in_background(tidy)
