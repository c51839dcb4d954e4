"""From what the user named (files, folders, globs, archives, `-`, frames) to sources."""

import contextlib
import glob
import os
import sys
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from streamcm.errors import InputError
from streamcm.readers.files import ZIP, File, spooled
from streamcm.readers.frames import Frame
from streamcm.readers.lakes import DeltaTable, is_delta, refuse_table_archive, refuse_table_files
from streamcm.readers.options import Options
from streamcm.readers.pieces import Source
from streamcm.readers.sql import Query

_WORKBOOK_PARTS = {"[Content_Types].xml", "mimetype"}  # which make a zip archive a document


@contextlib.contextmanager
def sources(data: Any, options: Options | None = None) -> Iterator[list[Source]]:
    """What a path, a pattern or a frame stands for, or a list of those: each once, in order.

    With `options.sql`, they are one source: the result of the query.
    """
    is_one = isinstance(data, str | os.PathLike) or hasattr(data, "__arrow_c_stream__")
    items = list(data) if not is_one and isinstance(data, list | tuple | Iterator) else [data]
    if not items:
        raise InputError("data is empty: name a file, or give a data frame")
    with contextlib.ExitStack() as stack:
        named: dict[object, list[Source]] = {}
        checked: set[str] = set()
        for number, item in enumerate(items, 1):
            if not isinstance(item, str | os.PathLike):
                name = "the data" if len(items) == 1 else f"item {number} of the data"
                named.setdefault(id(item), [Frame.of(item, name, stack)])
                continue
            try:
                for name in _expand(os.fspath(item)):
                    origin = name if name == "-" else os.path.realpath(name)
                    if origin not in named:
                        refuse_table_files(name, origin, checked)
                        named[origin] = _sources(name, origin, stack)
            except OSError as error:
                raise InputError(f"{error.filename or item}: {error.strerror}") from None
        every = [source for group in named.values() for source in group]
        sql = options.sql if options else None
        yield every if sql is None else [Query.over(every, sql, stack)]


def _sources(name: str, origin: str, stack: contextlib.ExitStack) -> list[Source]:
    if name == "-":
        source = _copied("stdin", None, sys.stdin.buffer, stack)
    elif os.path.isdir(name):
        return [DeltaTable(name, 0, origin)]
    elif os.path.isfile(name):
        source = File(name, os.path.getsize(name), origin, Path(name))
    else:
        with open(name, "rb") as pipe:
            source = _copied(name, None, pipe, stack)
    with source.path.open("rb") as file:
        is_zip = file.read(4) == ZIP and zipfile.is_zipfile(file)
    return _unzipped(source, stack) if is_zip else [source]


def _copied(name: str, origin: str | None, stream: IO[bytes], stack: contextlib.ExitStack) -> File:
    path = stack.enter_context(spooled(stream))
    return File(name, path.stat().st_size, origin, path)


def _unzipped(source: File, stack: contextlib.ExitStack) -> list[Source]:
    """The files in an archive, which is read as a folder is."""
    members: list[Source] = []
    try:
        with zipfile.ZipFile(source.path) as archive:
            if _WORKBOOK_PARTS & set(archive.namelist()):
                return [source]
            refuse_table_archive(source.name, archive.namelist())
            for member in sorted(archive.infolist(), key=lambda member: member.filename):
                if not member.is_dir() and all(map(_is_data, Path(member.filename).parts)):
                    name, origin = (
                        outer and f"{outer}/{member.filename}"
                        for outer in (source.name, source.origin)
                    )
                    with archive.open(member) as stream:
                        members.append(_copied(name or "", origin, stream, stack))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"{source.name}: not a readable zip archive ({error})") from None
    if not members:
        raise InputError(f"{source.name}: the archive has no data files")
    return members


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
    if not os.path.isdir(name) or is_delta(name):
        yield name
        return
    for entry in filter(_is_data, sorted(os.listdir(name))):
        yield from _walk(os.path.join(name, entry))


def _is_data(name: str) -> bool:
    """False for what Spark, Hadoop, Excel and file managers leave beside the data."""
    marker = name.startswith("_") and "=" not in name
    return not (marker or name.startswith((".", "~$")) or name.endswith("_$folder$"))
