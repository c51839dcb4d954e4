"""Local files: read by ranges, and published whole or not at all."""

import contextlib
import io
import os
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, Protocol

SMALL = 1 << 18  # files up to this size are read in one go

type Write = Callable[[IO[bytes]], None]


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
