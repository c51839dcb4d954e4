"""One local file, whose format its content tells."""

import contextlib
import hashlib
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from urllib.parse import unquote

from streamcm.readers.delimited import open_delimited
from streamcm.readers.header import missing
from streamcm.readers.jsonl import open_jsonl
from streamcm.readers.lines import Text, decompressed
from streamcm.readers.options import Column, Options
from streamcm.readers.parquet import open_parquet
from streamcm.readers.pieces import FileError, Source, Table
from streamcm.readers.xlsx import open_xlsx

ZIP = b"PK\x03\x04"
_PARQUET, _OLD_EXCEL = b"PAR1", b"\xd0\xcf\x11\xe0"
# Formats that are not read, and would pass for text in another encoding.
_ARCHIVE = re.compile(rb"(?s)\xfd7zXZ|7z\xbc\xaf|\x04\x22\x4d\x18|Rar!\x1a|.{257}ustar *\0")
_OTHER_TABLE = re.compile(rb"ARROW1\0|(?s:ORC.*\0)|Obj\x01|SQLite format 3\0")


@dataclass(frozen=True, eq=False)
class File(Source):
    path: Path  # can be read any number of times

    @contextlib.contextmanager
    def open(self, wanted: Sequence[Column], options: Options) -> Iterator[Table]:
        path, names = self.path, missing([column.name for column in wanted], self.folders)
        with contextlib.ExitStack() as stack:
            with decompressed(path) as (stream, file):
                head = stream.read(512)
                is_compressed = stream is not file
            _refuse_other_formats(head)
            magic = head[:4]
            if is_compressed and magic in (_PARQUET, ZIP, _OLD_EXCEL):  # read from their end
                with decompressed(path) as (stream, _):
                    path = stack.enter_context(spooled(stream))
            if magic in (ZIP, _OLD_EXCEL):
                yield open_xlsx(path, names, options.sheet)
            elif magic == _PARQUET or (magic and self.name.lower().endswith(".parquet")):
                yield open_parquet(path)
            else:
                yield _open_text(Text(path, options.encoding), names, options)

    def checksum(self) -> str:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    @property
    def folders(self) -> dict[str, str]:
        """
        >>> File("events/country=FR/part-0.csv", 0, None, Path()).folders
        {'country': 'FR'}
        """
        parts = Path(self.name).parent.parts if "=" in self.name else ()
        pairs = (part.split("=", 1) for part in parts if "=" in part)
        return {
            unquote(key): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            for key, value in pairs
        }


@contextlib.contextmanager
def spooled(stream: IO[bytes]) -> Iterator[Path]:
    """A temporary file with the rest of the stream."""
    with tempfile.TemporaryDirectory(prefix="streamcm-") as folder:
        path = Path(folder, "spool")
        with path.open("wb") as file:
            shutil.copyfileobj(stream, file, 1 << 20)
        yield path


def _refuse_other_formats(head: bytes) -> None:
    if _ARCHIVE.match(head):
        raise FileError("this is a tar, xz, 7z, lz4 or rar archive: unpack it first")
    if _OTHER_TABLE.match(head):
        raise FileError(
            "this is an ORC, Avro, Feather or SQLite file: save it as Parquet, "
            "or read it in Python and pass that to streamcm.ingest"
        )


def _open_text(text: Text, wanted: Sequence[str], options: Options) -> Table:
    head = text.head().lstrip()
    if not head:
        raise FileError("the file is empty")
    if re.match(rb"\[\s*[{\]]", head):
        raise FileError("this is a JSON array: write one object to a line, as jq -c '.[]' does")
    if re.match(rb'\{|(?:(?:#|//|```).*\n\s*)+\{ *"', head):  # its reader names such a line
        return open_jsonl(text, wanted)
    return open_delimited(text, wanted, options.sql)
