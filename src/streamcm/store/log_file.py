"""One file of logged rows, sorted by the hash of their ids.

A day's labels belong to predictions all over the logs, and Parquet decodes only whole pages. So
each row's numbers are one fixed-width record, stored uncompressed, and an index has them in
small blocks: finding an id reads a few kilobytes.
"""

import base64
import functools
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from zlib_ng.zlib_ng import crc32

from streamcm import sealed
from streamcm.counts import kernel
from streamcm.counts.rows import Rows
from streamcm.counts.schema import CODE, FIELDS
from streamcm.sealed import Sealed
from streamcm.store import bloom, format1
from streamcm.store.log_rows import FORGOTTEN, RELABEL, positions
from streamcm.timeline.settings import Codebooks, Settings, recoding
from streamcm.values import times
from streamcm.values.codebook import TextBook
from streamcm.values.columns import Array, constant

# The kinds of committed logs. A new prediction has to be looked for in few of the first kind.
PREDICTIONS, LABELLED, LABELS, ERASURES = "predictions", "labelled", "labels", "erasures"
WITH_PREDICTIONS = (PREDICTIONS, LABELLED)
_BLOCK, _GROUP = 128, 16_384  # rows
_INDEX = np.dtype([("first", "<i8"), ("crc", "<u4")])


def by_kind(rows: Rows) -> dict[str, Rows]:
    pred = rows["pred"]
    made, others = rows.where(pred >= 0), rows.replace(dict.fromkeys(("score", "w", "amount")))
    kinds = {
        LABELLED if (made["truth"] >= 0).any() else PREDICTIONS: made,
        LABELS: others.where((pred < 0) & (pred != FORGOTTEN)),
        ERASURES: others.where(pred == FORGOTTEN),
    }
    return {kind: part for kind, part in kinds.items() if len(part)}


def write(file: IO[bytes], rows: Rows, settings: Settings, codebooks: Codebooks) -> tuple[int, int]:
    """Write sorted rows. Returns the first and the end byte of the filter."""
    constants, fields = _layout(rows)
    record, index = np.dtype(fields), bytearray()
    binary, lines = pa.binary(record.itemsize), bloom.build(rows["h1"], rows["h2"])

    def groups() -> Iterator[sealed.Content]:
        for part in rows.pieces(_GROUP):
            records = np.empty(len(part), record)
            for name, _ in fields:
                records[name] = part[name]
            blocks = np.empty(-(-len(records) // _BLOCK), _INDEX)
            blocks["first"] = records["h1"][::_BLOCK]
            data, size = records.view(np.uint8).data, _BLOCK * record.itemsize
            blocks["crc"] = [crc32(data[at : at + size]) for at in range(0, len(data), size)]
            index.extend(blocks.tobytes())
            packed = pa.Array.from_buffers(binary, len(records), [None, pa.py_buffer(data)])
            yield sealed.Content("log", {"id": part["id"], "record": packed})
        # Parquet writes a column far more quickly if it can have no null.
        blank = {"id": pa.array([""]), "record": pa.array([bytes(record.itemsize)], binary)}
        yield sealed.Content(
            "filter", blank | {"filter": pa.array([bytes(index) + lines.tobytes()])}
        )

    def footer() -> sealed.Json:
        return {
            "kind": "Log",
            "labels": settings.labels,
            "books": {name: codebooks[name].values.copy() for name in codebooks if name in rows},
            "record": fields,
            "constants": constants,
            "blocks": [len(index) + lines.nbytes, len(index), crc32(index)],
            "latest": latest_event(rows),
        }

    schema = pa.schema(
        [
            pa.field("id", pa.string(), False),
            pa.field("record", binary, False),
            ("filter", pa.binary()),
        ]
    )
    *_, last = sealed.write(
        file, schema, groups(), footer, compression="none", data_page_size=1 << 30
    )
    return last.stop - lines.nbytes, last.stop  # the last value of the last column


def latest_event(rows: Rows) -> int | None:
    """The time of the newest prediction or label that is not after the clock."""
    is_event, now = rows["pred"] >= RELABEL, times.now()
    columns = [rows[name] for name in ("time", "label_time") if name in rows]
    latest = max(
        int(time.max(where=is_event & (time <= now), initial=times.NEVER)) for time in columns
    )
    return None if latest == times.NEVER else latest


def _layout(rows: Rows) -> tuple[dict[str, Any], list[tuple[str, str]]]:
    """The columns that have one value throughout, and the narrowest type of each other one."""
    constants, fields = {}, [("h1", "<i8"), ("h2", "<i8")]
    for name, column in rows.columns.items():
        if name in ("id", "h1", "h2"):
            continue
        if column.dtype.kind == "f":
            fields.append((name, "<f8"))
            continue
        low, high = kernel.span(column)
        if low != high:
            fields.append((name, np.min_scalar_type(min(low, -high - 1)).str))
        elif low != FIELDS.get(name, CODE).default or name in ("time", "pred"):
            constants[name] = low
    return constants, fields


def _end(metadata: pq.FileMetaData, group: int, column: int) -> int:
    """Where an uncompressed column of one page ends, as its values do."""
    chunk = metadata.row_group(group).column(column)
    return int(chunk.data_page_offset + chunk.total_compressed_size)


class LogFile:
    """An open log, read in the codes of some settings and codebooks."""

    def __init__(self, file: Sealed, settings: Settings, codebooks: Codebooks) -> None:
        self.file = file
        self._groups = list(file.section("log"))
        self.size = sum(file.groups[index].rows for index in self._groups)
        self._record = np.dtype([tuple(field) for field in file.footer["record"]])
        own = {name: TextBook(values) for name, values in file.footer["books"].items()}
        self._recode = recoding(tuple(file.footer["labels"]), own, settings.labels, codebooks)

    def _rows(self, records: Array) -> Rows:
        columns = {name: records[name] for name in self._record.names or ()}
        for name, value in self.file.footer.get("constants", {}).items():
            columns[name] = constant(value, len(records))
        rows = Rows({k: v.astype(FIELDS.get(k, CODE).dtype) for k, v in columns.items()})
        rows = format1.log_rows(rows) if self.file.footer["format"] == 1 else rows
        # What marks a row as no prediction is not a label's code.
        pred = rows["pred"]
        rows = self._recode(rows.replace({"pred": np.maximum(pred, 0)}))
        return rows.replace({"pred": np.where(pred < 0, pred, rows["pred"])})

    def scan(self, with_ids: bool) -> Iterator[Rows]:
        for index in self._groups:
            table = self.file.group(index, ["id", "record"] if with_ids else ["record"])
            packed = table["record"].combine_chunks()
            rows = self._rows(np.frombuffer(packed.buffers()[1], self._record, len(packed)))
            yield rows.replace({"id": table["id"].combine_chunks()}) if with_ids else rows

    @functools.cached_property
    def _index(self) -> Array:
        if "index" in self.file.footer:  # as in format 1
            return np.frombuffer(base64.b64decode(self.file.footer["index"]), _INDEX)
        back, size, crc = self.file.footer["blocks"]
        start = self.file.groups[-1].stop - back
        if crc32(data := self.file.bytes(start, start + size)) != crc:
            raise self.file.damaged("its index does not match its checksum")
        return np.frombuffer(data, _INDEX)

    def find(self, hashes: Array) -> Iterator[Rows]:
        """The rows whose `h1` is among some sorted hashes."""
        firsts, width = self._index["first"].copy(), self._record.itemsize
        low = np.maximum(np.searchsorted(firsts, hashes) - 1, 0)
        high = np.searchsorted(firsts, hashes, "right")
        spanned = (range(low[i] + 1, high[i]) for i in np.flatnonzero(high > low + 1))
        wanted = np.unique(np.concatenate([low[high > 0], *spanned]).astype(np.int64))
        column = self.file.metadata.schema.names.index("record")
        for at in range(0, len(wanted), 1024):
            blocks = wanted[at : at + 1024]
            group, row = np.divmod(blocks * _BLOCK, _GROUP)
            groups, of_block = np.unique(group, return_inverse=True)
            begins = [
                _end(self.file.metadata, g, column) - self.file.groups[g].rows * width
                for g in groups.tolist()
            ]
            starts = np.array(begins)[of_block] + row * width
            stops = starts + np.minimum(self.size - blocks * _BLOCK, _BLOCK) * width
            data = self.file.blob.gather(starts.tolist(), stops.tolist())
            if list(map(crc32, data)) != self._index["crc"][blocks].tolist():
                raise self.file.damaged("a block of records does not match its checksum")
            records = np.frombuffer(b"".join(data), self._record)
            if len(records := records[positions(np.ascontiguousarray(records["h1"]), hashes)]):
                yield self._rows(records)
