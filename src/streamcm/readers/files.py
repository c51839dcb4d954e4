"""From what the user typed (files, folders, globs, `-`) to local files."""

import contextlib
import glob
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from urllib.parse import unquote

from streamcm.errors import InputError


@dataclass(frozen=True)
class Source:
    """One file: `name` is for messages, and `path` can be read any number of times."""

    name: str
    path: Path
    size: int
    is_stdin: bool = False

    @property
    def partition(self) -> dict[str, str]:
        """The columns that hive-style folder names give.

        >>> Source("events/country=FR/part-0.csv", Path(), 0).partition
        {'country': 'FR'}
        """
        pairs = (part.split("=", 1) for part in Path(self.name).parent.parts if "=" in part)
        return {
            unquote(key): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            for key, value in pairs
        }


@contextlib.contextmanager
def sources(patterns: Iterable[str | os.PathLike[str]]) -> Iterator[list[Source]]:
    """The files that the patterns name, each once, in the order given."""
    with contextlib.ExitStack() as stack:
        found: dict[str, Source] = {}
        try:
            for pattern in patterns:
                for name in _expand(os.fspath(pattern)):
                    identity = name if name == "-" else os.path.realpath(name)
                    if identity not in found:
                        found[identity] = _source(name, stack)
        except OSError as error:
            raise InputError(f"{error.filename or pattern}: {error.strerror}") from None
        yield list(found.values())


@contextlib.contextmanager
def spooled(stream: IO[bytes]) -> Iterator[Path]:
    """A temporary file with the rest of the stream."""
    with tempfile.TemporaryDirectory(prefix="streamcm-") as folder:
        path = Path(folder, "spool")
        with path.open("wb") as file:
            shutil.copyfileobj(stream, file, 1 << 20)
        yield path


def _source(name: str, stack: contextlib.ExitStack) -> Source:
    if name == "-":
        path = stack.enter_context(spooled(sys.stdin.buffer))
        return Source("stdin", path, path.stat().st_size, is_stdin=True)
    path = Path(name)
    with path.open("rb") as file:
        is_pipe = not path.is_file()
        if is_pipe:
            path = stack.enter_context(spooled(file))
    return Source(name, path, path.stat().st_size, is_stdin=is_pipe)


def _expand(pattern: str) -> list[str]:
    if pattern == "-":
        return [pattern]
    if os.path.exists(pattern):
        matches = [pattern]
    else:
        # What a wildcard finds inside `_temporary` is no more data than the folder itself.
        typed = Path(pattern).parts
        matches = [
            match
            for match in sorted(glob.glob(os.path.expanduser(pattern), recursive=True))
            if all(_is_data(part) or part in typed for part in Path(match).parts)
        ]
    if not matches:
        raise InputError(f"{pattern}: no such file")
    names = [name for match in matches for name in _walk(match)]
    if not names:
        raise InputError(f"{pattern}: the folder has no data files")
    return names


def _walk(name: str) -> Iterator[str]:
    if not os.path.isdir(name):
        yield name
        return
    entries = sorted(os.listdir(name))
    if "_delta_log" in entries:
        raise InputError(
            f"{name}: a Delta table's folder also holds its deleted rows: export the table first"
        )
    for entry in filter(_is_data, entries):
        yield from _walk(os.path.join(name, entry))


def _is_data(name: str) -> bool:
    """False for what Spark, Hadoop, Excel and file managers leave beside the data."""
    marker = name.startswith("_") and "=" not in name
    return not (marker or name.startswith((".", "~$")) or name.endswith("_$folder$"))
