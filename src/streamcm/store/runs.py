"""Logged predictions and labels, in files sorted by the hash of their ids.

A day's labels belong to predictions all over a log, and Parquet decodes only whole pages. So
each row's numbers are one fixed-width record, stored uncompressed, and the footer indexes them
in small blocks: finding an id reads a few kilobytes, however long the log is.
"""

import base64
import functools
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from streamcm import sealed
from streamcm.counts.kernel import run_starts
from streamcm.counts.rows import Rows
from streamcm.sealed import Json, Sealed
from streamcm.timeline.settings import Codebooks, Settings, recoding
from streamcm.values import times
from streamcm.values.codebook import TextBook
from streamcm.values.columns import Array

LABEL = -1  # the `pred` of a row that is a label

_BLOCK, _GROUP = 128, 16_384  # rows
_AT_ONCE = 400_000  # rows
_FIELDS = {"h1": "<i8", "h2": "<i8", "time": "<i8", "truth": "<i2", "pred": "<i2", "bin": "<i4"}
_INDEX = np.dtype([("first", "<i8"), ("crc", "<u4")])


class Log(NamedTuple):
    """Rows, and their ids if those were asked for."""

    rows: Rows
    ids: pa.Array | None = None

    def take(self, rows: Array) -> Log:
        return Log(self.rows.where(rows), None if self.ids is None else self.ids.take(rows))

    def cut(self, start: int, stop: int | None = None) -> Log:
        return Log(self.rows.cut(start, stop), None if self.ids is None else self.ids[start:stop])

    def sorted(self) -> Log:
        return self.take(np.argsort(self.rows["h1"]))

    @staticmethod
    def concat(logs: Sequence[Log]) -> Log:
        ids = [log.ids for log in logs if log.ids is not None]
        return Log(Rows.concat([log.rows for log in logs]), pa.concat_arrays(ids) if ids else None)


def write(
    file: IO[bytes],
    logs: Iterable[Log],
    names: Iterable[str],
    settings: Settings,
    codebooks: Codebooks,
) -> None:
    """Write sorted logs, whose columns are among `names`."""
    extra = sorted(set(names) - set(_FIELDS))
    fields = [*_FIELDS.items(), *((k, "<f8" if k in ("w", "amount") else "<i4") for k in extra)]
    record, index = np.dtype(fields), bytearray()
    binary, clock, heard = pa.binary(record.itemsize), times.now(), times.NEVER
    schema = pa.schema(
        [("id", pa.string(), False), ("is_label", pa.bool_(), False), ("record", binary, False)]
    )

    def group(log: Log) -> sealed.Content:
        nonlocal heard
        records, time = np.empty(len(log.rows), record), log.rows["time"]
        for name, _ in fields:
            records[name] = log.rows[name]
        blocks = np.empty(-(-len(records) // _BLOCK), _INDEX)
        blocks["first"] = records["h1"][::_BLOCK]
        data, size = records.view(np.uint8).data, _BLOCK * record.itemsize
        blocks["crc"] = [zlib.crc32(data[at : at + size]) for at in range(0, len(data), size)]
        index.extend(blocks.tobytes())
        heard = int(time.max(where=time <= clock, initial=heard))
        packed = pa.Array.from_buffers(binary, len(records), [None, pa.py_buffer(data)])
        return sealed.Content(
            "log", {"id": log.ids, "is_label": log.rows["pred"] == LABEL, "record": packed}
        )

    def groups() -> Iterator[sealed.Content]:
        rest: list[Log] = []
        for log in logs:
            log = Log.concat([*rest, log])
            whole = len(log.rows) // _GROUP * _GROUP
            yield from (group(log.cut(start, start + _GROUP)) for start in range(0, whole, _GROUP))
            rest = [log.cut(whole)]
        yield from (group(log) for log in rest if len(log.rows))

    def footer() -> Json:
        return {
            "kind": "Log",
            "labels": settings.labels,
            "books": {name: codebooks[name].values.copy() for name in extra if name in codebooks},
            "record": fields,
            "index": base64.b64encode(index).decode(),
            "latest": None if heard == times.NEVER else heard,
        }

    compression = {"id": "lz4", "is_label": "lz4", "record": "none"}
    sealed.write(file, schema, groups(), footer, compression=compression, data_page_size=1 << 30)


class Run:
    """An open log file, read in the codes of a settings and its codebooks.

    Predictions before `floor` are passed over.
    """

    def __init__(
        self, file: Sealed, settings: Settings, codebooks: Codebooks, floor: int | None = None
    ) -> None:
        self.file, self._floor = file, floor
        self.size = sum(group.rows for group in file.groups)
        self._record = np.dtype([tuple(field) for field in file.footer["record"]])
        self.names: tuple[str, ...] = self._record.names or ()
        own = {name: TextBook(values) for name, values in file.footer["books"].items()}
        self._recode = recoding(tuple(file.footer["labels"]), own, settings.labels, codebooks)

    def _log(self, records: Array, ids: pa.Array | None = None) -> Log:
        log = Log(self._recode(Rows({name: records[name] for name in self.names})), ids)
        if self._floor is None:
            return log
        return log.take(
            np.flatnonzero((records["time"] >= self._floor) | (records["pred"] == LABEL))
        )

    def scan(self, with_ids: bool) -> Iterator[Log]:
        for index in range(len(self.file.groups)):
            table = self.file.group(index, ["id", "record"] if with_ids else ["record"])
            packed = table["record"].combine_chunks()
            records = np.frombuffer(packed.buffers()[1], self._record, len(packed))
            yield self._log(records, table["id"].combine_chunks() if with_ids else None)

    def passed_over(self) -> int:
        return self.size - sum(len(log.rows) for log in self.scan(False))

    @functools.cached_property
    def _index(self) -> tuple[Array, Array]:
        blocks = np.frombuffer(base64.b64decode(self.file.footer["index"]), _INDEX)
        return blocks["first"].copy(), blocks["crc"].copy()

    def find(self, hashes: Array) -> Iterator[Rows]:
        """The rows whose `h1` is among some sorted, distinct hashes."""
        firsts, crcs = self._index
        low = np.maximum(np.searchsorted(firsts, hashes) - 1, 0)
        high = np.searchsorted(firsts, hashes, "right")
        spanned = (range(low[i] + 1, high[i]) for i in np.flatnonzero(high > low + 1))
        wanted = np.unique(np.concatenate([low[high > 0], *spanned]).astype(np.int64))
        width = self._record.itemsize
        for at in range(0, len(wanted), 1024):
            blocks = wanted[at : at + 1024]
            group, row = np.divmod(blocks * _BLOCK, _GROUP)
            groups, of_block = np.unique(group, return_inverse=True)
            starts = np.array([self._start(g) for g in groups.tolist()])[of_block] + row * width
            stops = starts + np.minimum(self.size - blocks * _BLOCK, _BLOCK) * width
            data = self.file.blob.gather(starts.tolist(), stops.tolist())
            if list(map(zlib.crc32, data)) != crcs[blocks].tolist():
                raise self.file.damaged("a block of records does not match its checksum")
            records = np.frombuffer(b"".join(data), self._record)
            h1 = np.ascontiguousarray(records["h1"])
            found = hashes.take(np.searchsorted(hashes, h1), mode="clip") == h1
            yield self._log(records[found]).rows

    def _start(self, group: int) -> int:
        """Where a row group's records begin: they end their column, which is a single page."""
        column = self.file.metadata.row_group(group).column(2)
        end = column.data_page_offset + column.total_compressed_size
        return int(end - self.file.groups[group].rows * self._record.itemsize)


def merged(runs: Sequence[Run], with_ids: bool, held: Sequence[Log] = ()) -> Iterator[Log]:
    """The rows of several runs and of logs in memory, in order, a range of hashes at a time."""
    cursors = [_cursor(run.scan(with_ids)) for run in runs]
    if held:
        log = Log.concat(held)
        cursors.append(_cursor(iter([(log if with_ids else Log(log.rows)).sorted()])))
    parts = (sum(run.size for run in runs) + sum(len(log.rows) for log in held)) // _AT_ONCE + 1
    for part in range(1, parts + 1):
        last = 2**64 * part // parts - 2**63 - 1
        logs = [log for cursor in cursors for log in cursor(last) if len(log.rows)]
        if logs:
            yield Log.concat(logs).sorted() if len(cursors) > 1 else Log.concat(logs)


def _cursor(logs: Iterator[Log]) -> Callable[[int], Iterator[Log]]:
    rest = next(logs, None)

    def up_to(last: int) -> Iterator[Log]:
        nonlocal rest
        while rest is not None:
            stop = int(np.searchsorted(rest.rows["h1"], last, "right"))
            yield rest.cut(0, stop)
            if stop < len(rest.rows):
                rest = rest.cut(stop)
                return
            rest = next(logs, None)

    return up_to


def history(log: Log, runs: Sequence[Run]) -> Rows:
    """What other runs hold on the ids of a sorted log."""
    hashes = log.rows["h1"][run_starts(log.rows["h1"])]
    found = [rows for run in runs for rows in run.find(hashes) if len(rows)]
    return Rows.concat(found or [log.cut(0, 0).rows])
