"""Predictions and labels on their way into a store, in bounded memory."""

import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from streamcm.counts import kernel
from streamcm.counts.rows import Rows
from streamcm.counts.schema import HIDDEN, NO_SCORE, SILENT
from streamcm.disk import LocalBlob
from streamcm.sealed import Sealed
from streamcm.store import runs
from streamcm.store.hashing import hashed
from streamcm.store.runs import LABEL, Log, Run
from streamcm.timeline.encoder import Encoder
from streamcm.timeline.settings import Codebooks, Settings
from streamcm.values import columns, times
from streamcm.values.codebook import LabelBook
from streamcm.values.columns import Array, as_column, cut
from streamcm.values.ids import as_ids

_IN_MEMORY = 1_000_000  # rows


def predictions(rows: Rows, ids: pa.Array) -> list[Log]:
    """From the coded rows of an Intake. A row that has its truth is a label too."""
    truth, label_time = rows["truth"], rows["label_time"] if "label_time" in rows else rows["time"]
    changes: dict[str, Array | None] = {
        "truth": np.where(rows["hidden"], HIDDEN, SILENT).astype(np.int16),
        "bin": rows["bin"] if "bin" in rows else np.full(len(rows), NO_SCORE, np.int32),
        "hidden": None,
        "score": None,
        "label_time": None,
    }
    logs = [Log(rows.replace(changes | hashed(ids)), ids)]
    if len(known := np.flatnonzero(truth >= 0)):
        label_time = np.where(label_time == times.NEVER, rows["time"], label_time)
        logs.append(labels(ids.take(known), truth[known], label_time[known]))
    return logs


def labels(ids: pa.Array, truth: Array, time: Array) -> Log:
    fixed: dict[str, Array] = {
        "pred": np.full(len(ids), LABEL, np.int16),
        "bin": np.full(len(ids), NO_SCORE, np.int32),
    }
    return Log(
        Rows({**hashed(ids), "time": time.copy(), "truth": truth.astype(np.int16), **fixed}), ids
    )


def prediction_batch(encoder: Encoder, codebooks: Codebooks, id: Any, **batch: Any) -> list[Log]:
    """Check and code a batch of `Monitor.log_predictions`."""
    ids = as_column(id, "id")
    size, encode = encoder.batch(codebooks, **batch)
    columns.common_length({"id": ids, "the predictions": range(size)})

    def block(start: int, stop: int) -> list[Log]:
        # Copies, as the caller may reuse its arrays before they are written.
        rows = Rows({k: _narrow(k, v) for k, v in encode(start, stop).columns.items()})
        return predictions(rows, pa.concat_arrays([as_ids(cut(ids, start, stop))]))

    found: list[Log] = []
    kernel.in_blocks(size, block, lambda blocks: found.extend([x for b in blocks for x in b]))
    return found


def _narrow(name: str, column: Array) -> Array:
    return column.astype(
        np.int32 if column.dtype.kind != "f" and "time" not in name else column.dtype
    )


def label_batch(settings: Settings, id: Any, y_true: Any, time: Any, unit: str | None) -> list[Log]:
    """Check and code a batch of `Monitor.log_labels`."""
    given = {"id": as_column(id, "id"), "y_true": as_column(y_true, "y_true")}
    if isinstance(time, str) or not hasattr(time, "__len__"):
        instant = times.now() if time is None else times.instant(time, "time", unit)
        time = np.broadcast_to(np.datetime64(instant, "us"), len(given["id"]))
    given["time"] = as_column(time, "time")
    book = LabelBook(settings.labels)

    def block(start: int, stop: int) -> Log:
        ids, truth, time = (cut(column, start, stop) for column in given.values())
        ids = pa.concat_arrays([as_ids(ids)])
        return labels(ids, book.encode(truth, "y_true"), times.instants(time, "time", unit))

    found: list[Log] = []
    kernel.in_blocks(columns.common_length(given), block, lambda blocks: found.extend([*blocks]))
    return found


class Journal:
    """Logs in the codes of one settings and its codebooks."""

    def __init__(self, settings: Settings, codebooks: Codebooks) -> None:
        self.settings, self.codebooks = settings, codebooks
        self.held: list[Log] = []
        self.runs: list[Run] = []
        self.size = self.in_memory = 0
        self.earliest: int | None = None  # of the predictions
        self._names: set[str] = set()
        self._folder: str | None = None

    def add(self, log: Log) -> None:
        self.held.append(log)
        self.size += len(log.rows)
        self.in_memory += len(log.rows)
        self._names |= log.rows.columns.keys()
        if len(time := log.rows["time"][log.rows["pred"] != LABEL]):
            self.earliest = int(time.min(initial=self.earliest or 2**62))

    def add_run(self, run: Run) -> None:
        self.runs.append(run)
        self.size += run.size
        self._names.update(run.names)

    def make_room(self) -> None:
        """Move what is held to a temporary file, if it is much."""
        if self.in_memory < _IN_MEMORY:
            return
        if self._folder is None:
            self._folder = tempfile.mkdtemp(prefix="streamcm-")
            weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        path = Path(self._folder, f"{len(self.runs)}.parquet")
        with path.open("wb") as file:
            runs.write(
                file, runs.merged([], True, self.held), self._names, self.settings, self.codebooks
            )
        self.runs.append(Run(Sealed(LocalBlob(path)), self.settings, self.codebooks))
        self.held, self.in_memory = [], 0

    def scan(self, with_ids: bool) -> Iterator[Log]:
        return runs.merged(self.runs, with_ids, self.held)

    def write(self, file: IO[bytes]) -> None:
        runs.write(file, self.scan(True), self._names, self.settings, self.codebooks)
