"""Monitor: takes rows from any thread, and has them flushed to a store."""

import logging
import math
import os
import time as clock
from collections.abc import Callable
from typing import Any, Self

import pyarrow as pa

from streamcm import deadlines
from streamcm.counts.rows import Rows
from streamcm.errors import InputError, StoreError
from streamcm.matrix.confusion import ConfusionMatrix
from streamcm.monitor import ending
from streamcm.monitor.backlog import Backlog, add_cells
from streamcm.monitor.drift import Watch
from streamcm.monitor.forks import ForkFlag
from streamcm.monitor.writer import Health, Writer
from streamcm.store import log_rows
from streamcm.store.store import Store
from streamcm.timeline.encoder import Encoder
from streamcm.timeline.settings import Codebooks, Settings, check_room, recoding
from streamcm.timeline.timeline import Timeline
from streamcm.values import times
from streamcm.values.ids import as_id

logger = logging.getLogger("streamcm")

START_SECONDS = 1.5  # for the store to answer, before a Monitor starts without it
_LONGEST_PAUSE = 2_000_000  # seconds that a socket can wait
_BATCHES = 64  # that may wait to be counted


class Monitor:
    """Counts in a serving process, safely from any thread, task or forked worker.

    The calls that take rows do no I/O, and raise only for bad input. A background thread
    flushes every `flush_every`. `close`, the end of the process and SIGTERM flush the rest.

    Parameters
    ----------
    store
        A folder, an `s3://` address or a Store.
    every, by, labels, pos_label, threshold, edges, model, presume, matures, time_unit
        As for a Timeline. Those left out come from the store.
    flush_every
        Seconds, or a length such as "10s". SIGKILL or a power cut loses at most this much.
    on_flush
        Called with a Timeline of the counts that a flush has written.
    keep_ids
        Sets how long the store keeps logged ids, such as "150d". No count goes with them.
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
        keep_ids: Any = None,
    ) -> None:
        self.store = store if isinstance(store, Store) else Store(store)
        self._flush_every = min(_seconds(flush_every, "flush_every"), _LONGEST_PAUSE)
        self._listeners = [on_flush] if on_flush else []
        given = {
            "every": every, "by": by, "labels": labels, "pos_label": pos_label, "edges": edges,
            "presume": presume, "matures": matures, "threshold": threshold, "model": model,
        }  # fmt: skip
        given = {name: value for name, value in given.items() if value is not None}
        if keep_ids not in (None, "forever"):
            times.duration(keep_ids, "keep_ids")  # refused now, even if the store is down
        self._given, self._time_unit, self._keep_ids = given, time_unit, keep_ids
        self._writers: dict[int, Writer] = {}  # by process id
        self._ready = ForkFlag()  # it is open, and `_writer` and `_backlog` are this process's
        self._is_ready = self._ready.cell
        self._is_closed = self._is_connected = False
        pa.array([0])  # pyarrow imports more on first use: not later, under a request or a fork
        ending.watch_signals()
        try:
            deadlines.within(START_SECONDS, self._connect)
        except OSError as error:  # a service has to start even while its monitoring is down
            if not hasattr(self, "_encoder"):
                vars(self).setdefault("_encoder", Timeline(**given, time_unit=time_unit).encoder)
            self._open().note_failure(error)
            logger.error("%s cannot be reached; rows are kept to retry: %s", self.store.url, error)

    def _connect(self) -> Encoder:
        template = self.store.template(**self._given, time_unit=self._time_unit)
        self._encoder = template.encoder
        # One that is given no settings may be there only for labels, and must fix none.
        if self._given:
            self.store.register(template)
        if self._keep_ids:
            try:
                self.store.alter(keep_ids=self._keep_ids)
            except InputError:
                self._keep_ids = None  # said once, so that it keeps no row from the store
                raise
        self._is_connected = True
        return template.encoder

    def _connect_late(self) -> Encoder:
        encoder, writer = self._connect(), self._own_writer()
        backlog = writer.backlog
        if backlog.encoder.settings != encoder.settings and not backlog.unwritten:
            self._ready.clear()  # the next row starts a Writer with the store's settings
            del self._writers[os.getpid()]
            writer.stop()
        return encoder

    @property
    def settings(self) -> Settings:
        return self._encoder.settings

    @property
    def threshold(self) -> float | None:
        return self._encoder.threshold

    @property
    def model(self) -> str | None:
        return self._encoder.model

    def _own_writer(self) -> Writer:
        """A forked child starts empty, with new locks and a new identity."""
        pid = os.getpid()
        if pid not in self._writers:
            connect = None if self._is_connected else self._connect_late
            backlog = Backlog(self._encoder)
            self._writers.setdefault(
                pid, Writer(self.store, backlog, self._flush_every, self._listeners, connect)
            )
        return self._writers[pid]

    def _open(self) -> Writer:
        if self._is_closed:
            raise InputError("the Monitor is closed")
        self._writer = writer = self._own_writer()
        self._backlog = writer.backlog
        writer.start()
        self._ready.set()
        return writer

    def update(
        self, y_true: Any, y_pred: Any = None, y_score: Any = None, time: Any = None,
        segment: Any = None, w: Any = None, amount: Any = None, model: Any = None,
        label_time: Any = None, observable: Any = True,
    ) -> None:  # fmt: skip
        """As `Timeline.update`, with the time defaulting to now."""
        if not self._is_ready[0]:
            self._open()
        rows, pack = self._backlog.rows, self._backlog.pack
        rows.append(
            pack(y_true, y_pred, y_score, time, segment, w, amount, model, label_time, observable)
        )
        if len(rows) >= self._writer.room:
            self._writer.make_room()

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
        backlog = self._open().backlog
        batch, recoded = (
            Timeline.of(backlog.encoder),
            Timeline.of(backlog.encoder, backlog.codebooks),
        )
        time = times.to_datetime(times.now()) if time is None else time
        batch.update_many(y_true, y_pred, y_score, time, *args, **more)
        add_cells(recoded, batch, self._recoding(batch.codebooks))
        self._add_batch(recoded.n, recoded)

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
        if not self._is_ready[0]:
            self._open()
        backlog, id = self._backlog, as_id(id)
        row = backlog.pack(None, y_pred, y_score, time, segment, w, amount, model, None, observable)
        backlog.predictions.append((id, row))
        if len(backlog.predictions) >= self._writer.room:
            self._writer.make_room()

    def log_predictions(
        self, id: Any, y_pred: Any = None, y_score: Any = None, **more: Any
    ) -> None:
        """A batch of `log_prediction`."""
        encoder = self._open().backlog.encoder
        codebooks = encoder.settings.new_codebooks()
        if more.get("time") is None:
            more["time"] = times.to_datetime(times.now())
        parts = log_rows.prediction_batch(
            encoder, codebooks, id, y_pred=y_pred, y_score=y_score, **more
        )
        self._add_batch(sum(map(len, parts)), [*map(self._recoding(codebooks), parts)])

    def log_label(self, id: Any, y_true: Any, time: Any = None) -> None:
        """Give the truth about an id, as known at `time`. The latest label wins."""
        if not self._is_ready[0]:
            self._open()
        backlog = self._backlog
        known = times.now() if time is None else times.instant(time, "time", self._time_unit)
        backlog.labels.append((as_id(id), backlog.encoder.labels.code(y_true, "y_true"), known))
        if len(backlog.labels) >= self._writer.room:
            self._writer.make_room()

    def log_labels(self, id: Any, y_true: Any, time: Any = None) -> None:
        """A batch of `log_label`."""
        parts = log_rows.label_batch(self._open().backlog.encoder, id, y_true, time)
        self._add_batch(sum(map(len, parts)), parts)

    def _recoding(self, codebooks: Codebooks) -> Callable[[Any], Any]:
        """A batch is coded apart, so that a bad row leaves nothing behind."""
        ours, labels = self._backlog.codebooks, self._backlog.encoder.settings.labels
        check_room(ours, codebooks)
        return recoding(labels, codebooks, labels, ours)

    def _add_batch(self, size: int, batch: Timeline | list[Rows]) -> None:
        backlog = self._backlog
        backlog.batches.append((size, batch))
        if backlog.waiting >= self._writer.room or len(backlog.batches) >= _BATCHES:
            self._writer.make_room()

    def flush(self) -> bool:
        """Write what is held, and return whether the store has it all.

        A failure is logged and shown in `health`, and the next flush tries again. It stops waiting
        for a store that has taken no file for 20 s.
        """
        return self._own_writer().flush()

    @property
    def health(self) -> Health:
        """Whether rows are reaching the store. Asking does no I/O."""
        return self._own_writer().health

    def live(self, trailing: Any = "1h", as_of: Any = None, **choices: Any) -> ConfusionMatrix:
        """All workers' matrix over the windows that overlap the trailing period.

        It flushes and reads the store, so keep it out of the request path. It also takes `where`,
        `model` and `threshold`.
        """
        if not self.flush():
            raise StoreError(f"{self.store.url} cannot be written: {self.health.last_error}")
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

    def close(self, timeout: Any = None) -> None:
        """Flush and stop. Raises StoreError if any row is unwritten; it may be called again.

        It gives up when the store has taken no file for 20 s, or after `timeout` in all: seconds,
        or a length such as "5s". It is safe to call from a signal handler.
        """
        seconds = math.inf if timeout is None else _seconds(timeout, "timeout")
        self._is_closed = True
        self._ready.clear()
        writer = self._own_writer()
        problems = [] if writer.close(clock.monotonic() + seconds) else [writer.unwritten()]
        if problems := problems + writer.losses():
            raise StoreError("; ".join(problems))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _seconds(length: Any, name: str) -> float:
    seconds = (
        length if isinstance(length, int | float) else times.duration(length, name) / times.SECOND
    )
    if not seconds > 0:
        raise InputError(f"{name} is {length!r}; expected more than 0 seconds")
    return seconds
