"""Monitor: takes rows from any thread, and flushes them to a store from its own."""

import atexit
import contextlib
import logging
import math
import os
import sys
import threading
import time as clock
import weakref
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pyarrow as pa

from streamcm.counts.rows import Rows
from streamcm.errors import InputError, StoreError
from streamcm.matrix.confusion import ConfusionMatrix
from streamcm.monitor.drift import Watch
from streamcm.monitor.outbox import Health, Outbox
from streamcm.store import log_rows
from streamcm.store.store import Store
from streamcm.timeline.buffer import ROWS_AT_ONCE, RowBuffer
from streamcm.timeline.settings import Settings, check_room, recoding
from streamcm.timeline.timeline import Timeline
from streamcm.values import times
from streamcm.values.ids import as_id

logger = logging.getLogger("streamcm")

LOGGED_ROWS = 5_000_000  # held in memory while neither the store nor a temporary file takes them

_open_monitors: weakref.WeakSet[Monitor] = weakref.WeakSet()


class Monitor:
    """Counts in a serving process, safely from any thread, task or forked worker.

    The calls that take rows do no I/O, and raise only for bad input. A background thread
    flushes every `flush_every`; `close`, and the end of the process, flush the rest.

    Parameters
    ----------
    store
        A folder, an `s3://` address or a Store.
    every, by, labels, pos_label, threshold, edges, model, presume, matures, time_unit
        As for a Timeline. Those left out come from the store.
    flush_every
        Seconds, or a length such as "10s". A crash loses at most this much.
    on_flush
        Called with a Timeline of the counts that a flush has written.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | Store,
        every: Any = None,
        by: Any = None,
        labels: Any = None,
        pos_label: Any = None,
        threshold: float | None = None,
        edges: Any = None,
        model: str | None = None,
        presume: Any = None,
        matures: Any = None,
        *,
        flush_every: Any = "10s",
        on_flush: Callable[[Timeline], object] | None = None,
        time_unit: str | None = None,
    ) -> None:
        self.store = store if isinstance(store, Store) else Store(store)
        if not isinstance(flush_every, int | float):
            flush_every = times.duration(flush_every, "flush_every") / times.SECOND
        if not flush_every > 0:
            raise InputError(f"flush_every is {flush_every!r}; expected more than 0 seconds")
        self._flush_every = min(flush_every, threading.TIMEOUT_MAX)
        self._listeners = [on_flush] if on_flush else []
        given = {
            "every": every, "by": by, "labels": labels, "pos_label": pos_label, "edges": edges,
            "presume": presume, "matures": matures, "threshold": threshold, "model": model,
        }  # fmt: skip
        given = {name: value for name, value in given.items() if value is not None}
        problem = None
        try:
            self._template = self.store.template(**given, time_unit=time_unit)
            # One that is given no settings may be there only for labels, and must fix none.
            if given:
                self.store.register(self._template)
        except OSError as error:  # a service has to start even while its monitoring is down
            self._template, problem = Timeline(**given, time_unit=time_unit), error
        self._closed = False
        self.restart()
        if problem:
            self._note_failure(problem)
        pa.array([0])  # pyarrow imports more on first use: not later, under a request or a fork
        _open_monitors.add(self)

    @property
    def settings(self) -> Settings:
        return self._template.settings

    @property
    def threshold(self) -> float | None:
        return self._template.threshold

    @property
    def model(self) -> str | None:
        return self._template.model

    def restart(self) -> None:
        """Start empty, with new locks and a new identity. A forked child does so too."""
        t = self._template
        self._codebooks = t.settings.new_codebooks()
        self._buffer = RowBuffer(t.encoder, self._codebooks, clock.time_ns)
        self._rows = self._buffer.waiting
        self._logged: list[tuple[str, bytes]] = []
        self._labels: list[tuple[str, int, int]] = []
        self._counts, self._journal = self._new_counts(), list[Rows]()
        self._outbox = Outbox(self.store, t.settings, self._codebooks)
        self._counting = threading.Lock()  # over `_counts` and `_journal`; never held during I/O
        self._flushing = threading.RLock()
        self._stop = threading.Event()
        self._thread: threading.Thread | None = None
        self._flush_began = math.inf
        self._failures = self._lost = self._handed_over = 0
        self._last_error: str | None = None
        self._last_flush: int | None = None
        self._room = 1  # so the first row starts the thread

    def _new_counts(self) -> Timeline:
        return Timeline.of(self._template.encoder, self._codebooks)

    def _make_room(self) -> None:
        if self._closed:
            for waiting in (self._rows, self._logged, self._labels):
                waiting.clear()
        self._start()
        if self._counting.acquire(blocking=False):
            try:
                if max(len(self._rows), len(self._logged), len(self._labels)) >= self._room:
                    self._count_waiting()
            finally:
                self._counting.release()

    def _start(self) -> None:
        if self._closed:
            raise InputError("the Monitor is closed")
        if self._thread is None:
            with self._counting:
                if self._thread is None:
                    self._thread = threading.Thread(None, self._run, "streamcm-flush", daemon=True)
                    self._thread.start()
                    self._room = ROWS_AT_ONCE
                    # multiprocessing ends its children without running atexit.
                    if util := sys.modules.get("multiprocessing.util"):
                        util.Finalize(None, _close_all, exitpriority=0)

    def _count_waiting(self) -> None:
        if rows := _drained(self._rows):
            self._counts.add_rows(self._buffer.unpack(rows))
        if logged := _drained(self._logged):
            ids = pa.array([id for id, _ in logged], pa.string())
            self._hold([log_rows.with_ids(self._buffer.unpack([row for _, row in logged]), ids)])
        if labels := _drained(self._labels):
            names, truth, time = zip(*labels, strict=True)
            self._hold(
                [log_rows.labels(pa.array(names, pa.string()), np.array(truth), np.array(time))]
            )

    def _hold(self, logs: list[Rows]) -> None:
        for log in logs:
            held = sum(map(len, [*self._journal, *self._outbox.logs]))
            is_down = self._failures or clock.monotonic() - self._flush_began > 60
            if held >= LOGGED_ROWS and is_down:
                self._lost += len(log)
            else:
                self._journal.append(log)

    def update(
        self, y_true: Any, y_pred: Any = None, y_score: Any = None, time: Any = None,
        segment: Any = None, w: Any = None, amount: Any = None, model: Any = None,
        label_time: Any = None, observable: Any = True,
    ) -> None:  # fmt: skip
        """As `Timeline.update`, with the time defaulting to now."""
        self._rows.append(
            self._buffer.pack(
                y_true, y_pred, y_score, time, segment, w, amount, model, label_time, observable
            )
        )
        if len(self._rows) >= self._room:
            self._make_room()

    def update_many(
        self,
        y_true: Any,
        y_pred: Any = None,
        y_score: Any = None,
        time: Any = None,
        *args: Any,
        **more: Any,
    ) -> None:
        """As `Timeline.update_many`, with the time defaulting to now."""
        batch = self._template.empty()
        time = times.to_datetime(times.now()) if time is None else time
        batch.update_many(y_true, y_pred, y_score, time, *args, **more)
        self._start()
        with self._counting:
            check_room(self._codebooks, batch.codebooks)
            self._counts += batch

    def log_prediction(
        self,
        id: Any,
        y_pred: Any = None,
        y_score: Any = None,
        time: Any = None,
        segment: Any = None,
        w: Any = None,
        amount: Any = None,
        model: Any = None,
        observable: Any = True,
    ) -> None:
        """Count a prediction whose label will come later, from any process, by `id`."""
        if not (type(id) is str and 0 < len(id) < 256 and id.isascii()):
            id = str(id) if type(id) is int and 0 <= id < 1e30 else as_id(id)
        row = self._buffer.pack(
            None, y_pred, y_score, time, segment, w, amount, model, None, observable
        )
        self._logged.append((id, row))
        if len(self._logged) >= self._room:
            self._make_room()

    def log_predictions(
        self, id: Any, y_pred: Any = None, y_score: Any = None, **more: Any
    ) -> None:
        """A batch of `log_prediction`."""
        codebooks, labels = self.settings.new_codebooks(), self.settings.labels
        if more.get("time") is None:
            more["time"] = times.to_datetime(times.now())
        logs = log_rows.prediction_batch(
            self._template.encoder, codebooks, id, y_pred=y_pred, y_score=y_score, **more
        )
        self._start()
        with self._counting:
            check_room(self._codebooks, codebooks)
            recode = recoding(labels, codebooks, labels, self._codebooks)
            self._hold([*map(recode, logs)])

    def log_label(self, id: Any, y_true: Any, time: Any = None) -> None:
        """Give the truth about an id, as known at `time`. The latest label wins."""
        when = (
            times.now()
            if time is None
            else times.instant(time, "time", self._template.encoder.time_unit)
        )
        self._labels.append((as_id(id), self._template.encoder.labels.code(y_true, "y_true"), when))
        if len(self._labels) >= self._room:
            self._make_room()

    def log_labels(self, id: Any, y_true: Any, time: Any = None) -> None:
        """A batch of `log_label`."""
        logs = log_rows.label_batch(self._template.encoder, id, y_true, time)
        self._start()
        with self._counting:
            self._hold(logs)

    def _run(self) -> None:
        while not self._stop.wait(self._flush_every):
            self.flush()

    def flush(self) -> bool:
        """Write what is held, and return whether the store has it all.

        A failure is logged and shown in `health`, and the next flush tries again.
        """
        written: list[Timeline] = []
        with self._flushing:
            self._flush_began = clock.monotonic()
            try:
                fresh = self._new_counts(), list[Rows]()
                with self._counting:
                    self._count_waiting()
                    held = self._counts, self._journal
                    self._counts, self._journal = fresh
                    self._handed_over += held[0].n
                    self._outbox.add(*held)
                self._outbox.send(written)
                self._failures, self._last_flush = 0, times.now()
            except Exception as error:  # whatever it is, the thread has to live to try again
                self._note_failure(error)
            self._flush_began = math.inf
            self._handed_over -= sum(counts.n for counts in written)
            for counts, listener in ((c, f) for c in written for f in self._listeners):
                try:
                    listener(counts.copy())
                except Exception:
                    logger.exception("a callback of the Monitor on %s failed", self.store.url)
            return not self._failures

    def _note_failure(self, error: Exception) -> None:
        self._failures += 1
        self._last_error = f"{type(error).__name__}: {error}"
        logger.error("%s cannot be written; counts are kept to retry: %s", self.store.url, error)

    @property
    def health(self) -> Health:
        """Whether rows are reaching the store. Asking does no I/O."""
        with self._counting:
            waiting = len(self._rows) + len(self._logged) + len(self._labels) + self._counts.n
            logged = sum(map(len, [*self._journal, *self._outbox.logs]))
        last_flush = None if self._last_flush is None else times.to_datetime(self._last_flush)
        unwritten = waiting + logged + self._handed_over
        return Health(unwritten, self._failures, self._lost, self._last_error, last_flush)

    def live(self, trailing: Any = "1h", as_of: Any = None, **choices: Any) -> ConfusionMatrix:
        """All workers' matrix over the windows that overlap the trailing period.

        It flushes and reads the store, so keep it out of the request path. It also takes `where`,
        `model` and `threshold`.
        """
        if not self.flush():
            raise StoreError(f"{self.store.url} cannot be written: {self._last_error}")
        step = self.settings.step
        now = times.now() if as_of is None else times.instant(as_of, "as_of")
        span = (now - times.duration(trailing, "trailing")) // step, -(-now // step)
        timeline = self.store.read(*(times.to_datetime(window * step) for window in span))
        if "model" not in choices and self.model in timeline.models:
            choices["model"] = [self.model]
        return timeline.matrix(as_of=as_of, **choices)

    def watch(
        self, detector: Any, on_drift: Callable[[Any], object], metric: str = "recall"
    ) -> None:
        """Feed a river drift detector at each flush, and call `on_drift(detector)` when it fires.

        It sees this process's labelled updates, as 1 for an error and 0 for a hit: the positives
        for "recall", the alerts for "precision", or all for "accuracy".
        """
        self._listeners.append(Watch(detector, on_drift, metric, self.model))

    def close(self) -> None:
        """Flush and stop. Raises StoreError if any row is unwritten; it may be called again."""
        self._stop.set()
        flushed = self.flush()
        self._closed, self._room = True, 0
        flushed = flushed and self.flush()  # for a row that came during the first
        self._outbox.wait()
        if not flushed:
            unwritten = f"{self.health.unwritten:,} rows are not written to {self.store.url}"
            raise StoreError(f"{unwritten}: {self._last_error}")
        _open_monitors.discard(self)
        if self._lost:
            raise StoreError(
                f"{self._lost:,} logged rows were dropped while {self.store.url} was down"
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _drained[T](waiting: list[T]) -> list[T]:
    """Other threads only append, so the front can be taken without stopping them."""
    taken = waiting[:]
    del waiting[: len(taken)]
    return taken


@atexit.register
def _close_all() -> None:
    for monitor in list(_open_monitors):
        with contextlib.suppress(StoreError):  # it has been logged
            monitor.close()


def _restart_all() -> None:
    for monitor in _open_monitors:
        monitor.restart()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_all)
