"""A text file, compressed or not, as blocks of whole lines in UTF-8."""

import codecs
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from streamcm.limits import LINE_BYTES
from streamcm.readers.pieces import FileError, reading_bytes

# No more than the limit, so that only the first line of a block can be too long.
BLOCK_BYTES = LINE_BYTES
# The top of a file is read more than once: for its header, and for each column's spelling.
FIRST_BLOCK_BYTES = 256 << 10


def after_last_line(data: bytes, end: int) -> int:
    """Where the last whole line before `end` stops, or 0."""
    # A final CR may be half of a CRLF.
    return data.rfind(b"\n", 0, end) + 1 or data.rfind(b"\r", 0, min(end, len(data) - 1)) + 1


@contextlib.contextmanager
def unzipped(path: Path) -> Iterator[tuple[pa.NativeFile, pa.NativeFile]]:
    """The content of a file, and the file itself, whose position tells the progress."""
    with reading_bytes(), path.open("rb") as handle, pa.PythonFile(handle, "r") as file:
        is_gzip = handle.peek(2).startswith(b"\x1f\x8b")
        yield pa.CompressedInputStream(file, "gzip") if is_gzip else file, file


@dataclass(frozen=True)
class Text:
    path: Path
    encoding: str

    def blocks(
        self, start: int = 0, cut: Callable[[bytes, int], int] = after_last_line
    ) -> Iterator["Block"]:
        """Blocks from byte `start` of the text, each ending where `cut` allows."""
        with self._open() as (stream, file):
            size = self.path.stat().st_size
            stream.read(start)
            rest, amount = b"", FIRST_BLOCK_BYTES
            while fresh := stream.read(amount):
                data = rest + fresh
                end = cut(data, len(data))
                block = Block(self, data[:end], start, file.tell() / size)
                if len(data) > LINE_BYTES and not cut(data, LINE_BYTES + 1):
                    raise FileError(
                        f"longer than the limit of {LINE_BYTES >> 20} MB, or a quote is not closed",
                        block.place(0),
                    )
                if end:
                    yield block
                rest, start, amount = data[end:], start + end, BLOCK_BYTES
            if rest:
                yield Block(self, rest, start, 1.0)

    def head(self) -> bytes:
        """The first bytes, after any byte-order mark."""
        with self._open() as (stream, _):
            return bytes(stream.read(4096)).removeprefix(codecs.BOM_UTF8)

    def lines_before(self, offset: int) -> int:
        return sum(
            len(block.data[: offset - block.start].splitlines()) for block in self._until(offset)
        )

    def _until(self, offset: int) -> Iterator["Block"]:
        if offset:
            for block in self.blocks():
                yield block
                if block.start + len(block.data) >= offset:
                    return

    @contextlib.contextmanager
    def _open(self) -> Iterator[tuple[pa.NativeFile, pa.NativeFile]]:
        with unzipped(self.path) as (stream, file):
            try:
                yield pa.transcoding_input_stream(stream, self.encoding, "utf-8"), file
            except UnicodeError:
                raise FileError(_undecodable(self.encoding)) from None


@dataclass(frozen=True)
class Block:
    text: Text
    data: bytes
    start: int
    progress: float

    def checked(self) -> bytes:
        """The data, known to be UTF-8, without a byte-order mark."""
        if not self.data.isascii():
            try:
                self.data.decode()
            except UnicodeDecodeError as error:
                line = len(self.data[: error.start + 1].splitlines()) - 1
                raise FileError(_undecodable("UTF-8"), self.place(line)) from None
        return self.data.removeprefix(codecs.BOM_UTF8)

    def place(self, line: int) -> str:
        """Name one of its lines, counted from 0. Lines are counted only when there is an error."""
        return f"line {self.text.lines_before(self.start) + line + 1}"


def _undecodable(encoding: str) -> str:
    return f"the text is not {encoding}: name its encoding with --encoding (cp1252, utf-16, ...)"
