"""Plain Parquet files with a format version and a checksum over every byte.

Parquet's own page checksums leave out page headers and the footer, so the footer here holds a
CRC-32 of each row group and of itself. docs/format.md has the specification.
"""

import contextlib
import io
import json
import os
import threading
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamcm.errors import StoreError

FORMAT = 1
SMALL = 1 << 18  # files up to this size are read in one go

type Json = dict[str, Any]
type Write = Callable[[IO[bytes]], None]

_MARK = b"streamcm-crc32:"
_BLANK = _MARK + b"00000000"


class Blob(Protocol):
    """The bytes of a published file."""

    name: str
    size: int

    def read(self, start: int, into: memoryview) -> None: ...

    def gather(self, starts: list[int], stops: list[int]) -> list[Any]:
        """Many short ranges."""


class LocalBlob:
    """It stays readable after compaction has deleted its name."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(path)
        self._file: Any = open(path, "rb", buffering=0)  # noqa: SIM115
        self._close = weakref.finalize(self, self._file.close)
        self.size = os.fstat(self._file.fileno()).st_size
        self._lock = threading.Lock()
        if self.size <= SMALL:
            self._file = io.BytesIO(self._file.read())
            self._close()

    def read(self, start: int, into: memoryview) -> None:
        if self.size > SMALL and hasattr(os, "preadv"):  # forked children share a file position
            os.preadv(self._file.fileno(), [into], start)
            return
        with self._lock:
            self._file.seek(start)
            self._file.readinto(into)

    def gather(self, starts: list[int], stops: list[int]) -> list[Any]:
        found = [bytearray(stop - start) for start, stop in zip(starts, stops, strict=True)]
        for start, into in zip(starts, found, strict=True):
            self.read(start, memoryview(into))
        return found


class Group(NamedTuple):
    """One row group."""

    section: str
    start: int
    stop: int
    crc: int
    rows: int
    columns: list[str]  # those that were given, the others being null


class _Sink(io.RawIOBase):
    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.position, self.crc = file, 0, 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.file.write(data)
        self.position += len(data)
        self.crc = zlib.crc32(data, self.crc)
        return len(data)


def write(
    file: IO[bytes],
    schema: pa.Schema,
    groups: Iterable[tuple[str, dict[str, Any]]],
    footer: Callable[[], Json],
    **options: Any,
) -> None:
    """Write a row group for each (section, columns). `footer` is called after the last."""
    sink, written, start = _Sink(file), [], 0
    options = {"compression": "lz4", "use_dictionary": False, "write_statistics": False, **options}
    with pq.ParquetWriter(sink, schema, store_schema=False, **options) as writer:
        try:
            for section, columns in groups:
                rows = len(next(iter(columns.values())))
                if not rows:
                    continue
                arrays = [columns.get(f.name, None) for f in schema]
                arrays = [
                    pa.nulls(rows, f.type) if a is None else a
                    for f, a in zip(schema, arrays, strict=True)
                ]
                writer.write_table(pa.table(arrays, schema=schema), row_group_size=rows)
                written.append(Group(section, start, sink.position, sink.crc, rows, list(columns)))
                start, sink.crc = sink.position, 0
            content = json.dumps({"format": FORMAT, **footer(), "groups": written})
            writer.add_key_value_metadata({"streamcm": content, "streamcm.crc": _BLANK})
        finally:
            sink.file = tail = io.BytesIO()
    before, _, after = tail.getvalue().rpartition(_BLANK)
    file.write(b"%s%s%08x%s" % (before, _MARK, zlib.crc32(before + _BLANK + after), after))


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
        if b"%08x" % zlib.crc32(before + _BLANK + after[8:]) != after[:8]:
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
        if zlib.crc32(data[group.start :].data) != group.crc:
            raise self.damaged(f"row group {index} does not match its checksum")
        file = pq.ParquetFile(
            pa.BufferReader(pa.py_buffer(data)),
            metadata=self.metadata,
            read_dictionary=dictionaries,
            pre_buffer=False,
        )
        wanted = group.columns if columns is None else columns
        indices = [i for i, name in enumerate(file.schema.names) if name in wanted]
        return file.reader.read_row_group(index, indices, use_threads=group.rows > 20_000)

    def section(self, name: str) -> Iterator[int]:
        return (index for index, group in enumerate(self.groups) if group.section == name)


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


def publish(path: Path, fill: Write, *, overwrite: bool) -> None:
    """Make a local file appear whole and on disk, or not at all."""
    # pyarrow, DuckDB and Polars all skip a name of this form.
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            fill(file)
            file.flush()
            os.fsync(file.fileno())
        try:
            (os.replace if overwrite else os.link)(draft, path)
        finally:  # also if the name is taken: its writer may have died before this step
            sync_folder(path.parent)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            error.filename = str(path)
        raise
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def sync_folder(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
