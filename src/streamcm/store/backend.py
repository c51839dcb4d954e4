"""The four things that a store asks of a place for files, and how a local folder does them."""

import contextlib
import os
import re
import time
from pathlib import Path
from typing import Any, Protocol

from streamcm import disk
from streamcm.disk import Blob, Write
from streamcm.errors import InputError, needs_extra
lazy from streamcm.store.s3 import Bucket


class Backend(Protocol):
    """Names are relative, with at most one folder: "counts/a.parquet"."""

    url: str

    def list(self, folder: str) -> list[str]:
        """The names in a folder, sorted; none if there is no such folder."""

    def open(self, name: str) -> Blob:
        """Raises FileNotFoundError if it is not there."""

    def create(self, name: str, fill: Write) -> None:
        """Publish a file whole and durably, or raise FileExistsError if the name is taken.

        That is never raised for the file that this very call has put there.
        """

    def delete(self, *names: str) -> None:
        """A file that is gone already is no error."""


def connect(location: str | os.PathLike[str], options: dict[str, Any]) -> Backend:
    url = os.fspath(location)
    if url.startswith("s3://"):
        with needs_extra("s3"):
            return Bucket(url, options)
    if re.match(r"\w\w+:/", url):
        raise InputError(f"{url} is neither a local folder nor s3://bucket/prefix")
    if options:
        raise InputError(f"{', '.join(options)}: a store in a local folder takes no options")
    return Folder(url)


class Folder:
    def __init__(self, url: str) -> None:
        self.url = url
        self.root = Path(url).expanduser().absolute()  # a service may change directory later

    def list(self, folder: str) -> list[str]:
        try:
            names = os.listdir(self.root / folder)
        except FileNotFoundError:
            return []
        prefix = folder and f"{folder}/"
        return sorted(prefix + name for name in names if not name.startswith("."))

    def open(self, name: str) -> Blob:
        return disk.LocalBlob(self.root / name)

    def create(self, name: str, fill: Write) -> None:
        path = self.root / name
        _make_folder(path.parent)
        disk.publish(path, fill, overwrite=False)

    def delete(self, *names: str) -> None:
        for name in names:
            # Windows keeps open files.
            with (
                contextlib.suppress(FileNotFoundError, PermissionError),
                disk.stale_as_missing(name),
            ):
                (self.root / name).unlink()

    def delete_drafts(self) -> None:
        """What killed writers left behind. A live writer's draft is never this old."""
        for draft in self.root.glob("*/.*.tmp"):
            with contextlib.suppress(FileNotFoundError), disk.stale_as_missing(draft.name):
                if draft.stat().st_mtime < time.time() - 3600:
                    draft.unlink()


def _make_folder(path: Path) -> None:
    if not path.is_dir():
        _make_folder(path.parent)
        if path.is_file():
            raise NotADirectoryError(f"{path} is a file, but a store is a folder")
        path.mkdir(exist_ok=True)
        disk.sync_folder(path.parent)
