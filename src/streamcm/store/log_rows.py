"""Predictions and labels as rows of the logs: with their id, and the hash that they are joined on."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from streamcm.counts import kernel
from streamcm.counts.rows import Rows
from streamcm.store.hashing import hashed
from streamcm.timeline.encoder import Encoder
from streamcm.timeline.settings import Codebooks
from streamcm.values import columns, times
from streamcm.values.columns import Array, as_column, constant, cut
from streamcm.values.ids import as_ids

# The `pred` of a row that is no prediction.
LABEL = -1  # a label from a feed
RELABEL = -2  # a label that an export has for a prediction that was logged before
DELETED = -3  # the prediction of this id, model and time is taken back
FORGOTTEN = -4  # the id's text is to be kept nowhere


def with_ids(rows: Rows, ids: pa.Array) -> Rows:
    return rows.replace({"id": ids, **hashed(ids)})


def labels(ids: pa.Array, truth: Array, time: Array, is_own_time: bool = True) -> Rows:
    """Without a time of its own, a label has that at which it was loaded."""
    columns = {"time": time, "label_time" if is_own_time else "known": time}
    kind = {"truth": truth.astype(np.int16), "pred": constant(LABEL, len(ids), np.int16)}
    return with_ids(Rows(columns | kind), ids)


def prediction_batch(encoder: Encoder, codebooks: Codebooks, id: Any, **batch: Any) -> list[Rows]:
    """Check and code a batch of `Monitor.log_predictions`."""
    ids = as_column(id, "id")
    size, encode = encoder.batch(codebooks, **batch)
    columns.common_length({"id": ids, "the predictions": range(size)})

    def block(start: int, stop: int) -> Rows:
        # Copies, as the caller may reuse its arrays before they are written.
        rows = Rows({name: column.copy() for name, column in encode(start, stop).columns.items()})
        return with_ids(rows, pa.concat_arrays([as_ids(cut(ids, start, stop))]))

    return _in_blocks(size, block)


def label_batch(encoder: Encoder, id: Any, y_true: Any, time: Any) -> list[Rows]:
    """Check and code a batch of `Monitor.log_labels`."""
    given, unit = (
        {"id": as_column(id, "id"), "y_true": as_column(y_true, "y_true")},
        encoder.time_unit,
    )
    if isinstance(time, str) or not hasattr(time, "__len__"):
        instant = times.now() if time is None else times.instant(time, "time", unit)
        time = np.broadcast_to(np.datetime64(instant, "us"), len(given["id"]))
    given["time"] = as_column(time, "time")

    def block(start: int, stop: int) -> Rows:
        ids, truth, time = (cut(column, start, stop) for column in given.values())
        truth, time = encoder.labels.encode(truth, "y_true"), times.instants(time, "time", unit)
        return labels(pa.concat_arrays([as_ids(ids)]), truth, time.copy())

    return _in_blocks(columns.common_length(given), block)


def _in_blocks(size: int, block: Callable[[int, int], Rows]) -> list[Rows]:
    parts: list[Rows] = []
    kernel.in_blocks(size, block, lambda blocks: parts.extend([*blocks]))
    return parts


def in_order(rows: Rows) -> Rows:
    """Sorted by `h1`."""
    h1 = rows["h1"]
    if (h1[1:] >= h1[:-1]).all():
        return rows
    # The high bits sort six times as fast with the row's number in place of the low ones.
    bits = len(h1).bit_length()
    high, order = kernel.sorted_with_order(h1 >> bits, 2 ** (63 - bits) - 1)
    ties = np.flatnonzero(high[1:] == high[:-1])
    tied = np.union1d(ties, ties + 1)
    order[tied] = order[tied][np.argsort(h1[order[tied]], kind="stable")]
    return rows.where(order)


def among(hashes: Array, wanted: Array) -> Array:
    """Which hashes are in a sorted array."""
    if not len(wanted):
        return np.zeros(len(hashes), bool)
    return np.asarray(wanted.take(np.searchsorted(wanted, hashes), mode="clip") == hashes)


def positions(hashes: Array, wanted: Array) -> Array:
    """`among` for hashes that are sorted too, as positions. It costs what the shorter one does."""
    if len(hashes):
        wanted = wanted[wanted.searchsorted(hashes[0]) : wanted.searchsorted(hashes[-1], "right")]
    if 4 * len(wanted) >= len(hashes):
        return np.flatnonzero(among(hashes, wanted))
    wanted = wanted[kernel.run_starts(wanted)]
    first, end = hashes.searchsorted(wanted), hashes.searchsorted(wanted, "right")
    sizes = end - first
    return np.asarray(np.arange(sizes.sum()) + np.repeat(end - sizes.cumsum(), sizes))
