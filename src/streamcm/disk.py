"""Local files: read by ranges, and published whole or not at all."""

import contextlib
import errno
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, Protocol
lazy import fcntl

from streamcm.errors import StoreError

SMALL = 1 << 18  # files up to this size are read in one go

type Write = Callable[[IO[bytes]], object]

_UNSUPPORTED = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP}


class Blob(Protocol):
    """The bytes of a published file. Reading raises FileNotFoundError if they have gone."""

    name: str
    size: int

    def read(self, start: int, into: memoryview) -> None: ...

    def gather(self, starts: list[int], stops: list[int]) -> list[Any]:
        """Many short ranges."""


class LocalBlob:
    """It stays readable after a process on this host has deleted its name."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(path)
        self._lock = threading.Lock()
        with stale_as_missing(self.name):
            self._file = open(path, "rb", buffering=0)  # noqa: SIM115
            close = weakref.finalize(self, self._file.close)
            close.atexit = False  # a Monitor's last flush may still read
            self.size = os.fstat(self._file.fileno()).st_size
            self._whole = self._file.readall() if self.size <= SMALL else None
        if self._whole is not None:
            close()

    def read(self, start: int, into: memoryview) -> None:
        if self._whole is not None:
            part = memoryview(self._whole)[start : start + len(into)]
            into[: len(part)] = part
            return
        with stale_as_missing(self.name):
            if hasattr(os, "preadv"):  # forked children share a file position
                os.preadv(self._file.fileno(), [into], start)
                return
            with self._lock:
                self._file.seek(start)
                self._file.readinto(into)

    def gather(self, starts: list[int], stops: list[int]) -> list[Any]:
        ranges = zip(starts, stops, strict=True)
        if self._whole is not None:
            return [self._whole[start:stop] for start, stop in ranges]
        if not hasattr(os, "pread"):
            parts = [bytearray(stop - start) for start, stop in ranges]
            for start, into in zip(starts, parts, strict=True):
                self.read(start, memoryview(into))
            return parts
        with stale_as_missing(self.name):
            descriptor = self._file.fileno()
            return [os.pread(descriptor, stop - start, start) for start, stop in ranges]


@contextlib.contextmanager
def stale_as_missing(name: str) -> Iterator[None]:
    """On a network mount, a file that another host has deleted gives ESTALE, even while open."""
    try:
        yield
    except OSError as error:
        if error.errno == errno.ESTALE:
            raise FileNotFoundError(errno.ENOENT, "Deleted by another host", name) from error
        raise


def publish(path: Path, fill: Write, *, overwrite: bool) -> None:
    """Make a local file appear whole and on disk, or not at all."""
    # pyarrow, DuckDB and Polars all skip a name of this form.
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            fill(file)
            file.flush()
            _sync(file.fileno())
        try:
            (os.replace if overwrite else _link)(draft, path)
        finally:  # also if the name is taken: its writer may have died before this step
            sync_folder(path.parent)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            error.filename = str(path)
        raise
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _link(draft: Path, path: Path) -> None:
    try:
        os.link(draft, path)
    except FileExistsError:
        # NFS repeats a request whose answer was lost, and then finds the link that it made.
        if draft.stat().st_nlink < 2:
            raise
    except OSError as error:
        if error.errno not in {errno.EPERM, *_UNSUPPORTED}:
            raise
        raise StoreError(
            f"{path.parent} is on a file system with no hard links ({error.strerror}), which a "
            "store needs: keep it on a local disk or NFS, or name a bucket as s3://bucket/prefix"
        ) from None


def sync_folder(path: Path) -> None:
    if os.name != "posix":
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        _sync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:  # on some network mounts, that is the server's job
            raise
    finally:
        os.close(descriptor)


def _sync(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # where fsync leaves the data in the drive's cache
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in {errno.ENOTTY, *_UNSUPPORTED}:
                raise
