"""Plain Parquet files with a format version and a checksum over every byte.

Parquet's own page checksums leave out page headers and the footer, so the footer here holds a
CRC-32 of each row group and of itself. docs/format.md has the specification.
"""

import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from zlib_ng.zlib_ng import crc32

from streamcm.disk import Blob
from streamcm.errors import StoreError

FORMAT = 2

type Json = dict[str, Any]

_MARK = b"streamcm-crc32:"
_BLANK = _MARK + b"00000000"
_PLAIN = frozendict(
    compression="lz4", use_dictionary=False, write_statistics=False, store_schema=False,
    write_batch_size=1 << 14, max_rows_per_page=1 << 16,
)  # fmt: skip


class Group(NamedTuple):
    """One row group."""

    section: str
    start: int
    stop: int
    crc: int
    rows: int
    columns: list[str]  # those that were given, the others being null
    span: Sequence[int] | None = None  # the first and the last window that it is about


class Content(NamedTuple):
    """A row group to write."""

    section: str
    columns: dict[str, Any]
    span: Sequence[int] | None = None


class _Sink(io.RawIOBase):
    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.position, self.crc = file, 0, 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.file.write(data)
        self.position += len(data)
        self.crc = crc32(data, self.crc)
        return len(data)


def write(
    file: IO[bytes],
    schema: pa.Schema,
    groups: Iterable[Content],
    footer: Callable[[], Json],
    **options: Any,
) -> list[Group]:
    """`footer` is called after the last row group."""
    sink, written, start = _Sink(file), [], 0
    with pq.ParquetWriter(sink, schema, **_PLAIN | options) as writer:
        try:
            for section, columns, span in groups:
                rows = len(next(iter(columns.values())))
                if not rows:
                    continue
                arrays = [columns.get(f.name, None) for f in schema]
                arrays = [
                    pa.nulls(rows, f.type) if a is None else a
                    for f, a in zip(schema, arrays, strict=True)
                ]
                writer.write_table(pa.table(arrays, schema=schema), row_group_size=rows)
                written.append(
                    Group(section, start, sink.position, sink.crc, rows, list(columns), span)
                )
                start, sink.crc = sink.position, 0
            content = json.dumps({"format": FORMAT, **footer(), "groups": written})
            writer.add_key_value_metadata({"streamcm": content, "streamcm.crc": _BLANK})
        finally:
            sink.file = tail = io.BytesIO()
    before, _, after = tail.getvalue().rpartition(_BLANK)
    file.write(b"%s%s%08x%s" % (before, _MARK, crc32(before + _BLANK + after), after))
    return written


class Sealed:
    """An open file whose footer has been verified. Row groups are verified as they are read."""

    def __init__(self, blob: Blob) -> None:
        self.blob = blob
        length = int.from_bytes(self.bytes(max(blob.size - 8, 0), blob.size)[:4], "little") + 8
        if not 8 < length <= blob.size - 4:
            raise self.damaged("its footer is cut off, or it is not Parquet")
        tail = bytes(self.bytes(blob.size - length, blob.size))
        try:
            self.metadata = pq.read_metadata(pa.BufferReader(b"PAR1" + tail))
            self.footer: Json = json.loads(self.metadata.metadata[b"streamcm"])
            check_format(self.footer["format"], blob.name)
        except StoreError:
            raise
        except OSError, ValueError, KeyError, TypeError, pa.ArrowException:
            raise self.damaged("it has no streamcm footer that can be read") from None
        before, _, after = tail.rpartition(_MARK)
        if b"%08x" % crc32(before + _BLANK + after[8:]) != after[:8]:
            raise self.damaged("its footer does not match its checksum")
        self.groups = [Group(*group) for group in self.footer["groups"]]

    def damaged(self, why: str) -> StoreError:
        return damaged(self.blob.name, why)

    def bytes(self, start: int, stop: int) -> memoryview:
        data = np.empty(stop - start, np.uint8).data
        self.blob.read(start, data)
        return data

    def group(
        self, index: int, columns: Sequence[str] | None = None, dictionaries: Sequence[str] = ()
    ) -> pa.Table:
        group = self.groups[index]
        # Parquet's offsets count from the start of the file. The pages before this group are
        # never touched, so they take no memory.
        data = np.empty(group.stop, np.uint8)
        self.blob.read(group.start, data[group.start :].data)
        self._verify(index, data[group.start :].data)
        file = pq.ParquetFile(
            pa.BufferReader(pa.py_buffer(data)),
            metadata=self.metadata,
            read_dictionary=[name for name in dictionaries if name in group.columns],
            pre_buffer=False,
        )
        wanted = group.columns if columns is None else columns
        indices = [i for i, name in enumerate(file.schema.names) if name in wanted]
        return file.reader.read_row_group(index, indices, use_threads=False)

    def verified_bytes(self) -> memoryview:
        """The whole file."""
        data = self.bytes(0, self.blob.size)
        for index, group in enumerate(self.groups):
            self._verify(index, data[group.start : group.stop])
        return data

    def _verify(self, index: int, data: memoryview) -> None:
        if crc32(data) != self.groups[index].crc:
            raise self.damaged(f"row group {index} does not match its checksum")

    def section(self, name: str, windows: Sequence[int] | None = None) -> Iterator[int]:
        """Its row groups that may hold anything from the first of `windows` up to the second."""
        for index, group in enumerate(self.groups):
            if group.section == name and overlaps(group.span, windows):
                yield index


def overlaps(span: Sequence[int] | None, windows: Sequence[int] | None) -> bool:
    """`span` includes its end, and `windows` does not. None is all time."""
    return span is None or windows is None or (span[0] < windows[1] and span[1] >= windows[0])


class DamagedError(StoreError):
    """A file does not match its checksums."""


def damaged(name: str, why: str) -> StoreError:
    return DamagedError(f"{name} is damaged: {why}")


def check_format(version: int, name: str) -> None:
    if version > FORMAT:
        raise StoreError(
            f"{name} has format version {version}, and this streamcm reads up to {FORMAT}: "
            "upgrade streamcm"
        )
