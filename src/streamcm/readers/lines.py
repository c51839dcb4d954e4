"""A text file, compressed or not, as blocks of whole lines in UTF-8."""

import codecs
import contextlib
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from streamcm.limits import LINE_BYTES
from streamcm.readers.pieces import FileError, reading_bytes

# No more than the limit, so that only the first line of a block can be too long.
BLOCK_BYTES = LINE_BYTES
# The top of a file is read more than once: for its header, and for each column's spelling.
FIRST_BLOCK_BYTES = 64 << 10

_COMPRESSED = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<zstd>\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18)|(?P<bz2>BZh[1-9]1AY&SY)"
)


def after_last_line(data: bytearray, end: int) -> int:
    """Where the last whole line before `end` stops, or 0."""
    # A final CR may be half of a CRLF.
    return data.rfind(b"\n", 0, end) + 1 or data.rfind(b"\r", 0, min(end, len(data) - 1)) + 1


@contextlib.contextmanager
def decompressed(path: Path) -> Iterator[tuple[pa.NativeFile, pa.NativeFile]]:
    """The content of a file, and the file itself, whose position tells the progress."""
    with reading_bytes(), pa.OSFile(os.fsencode(path)) as file:
        codec = _COMPRESSED.match(file.read(10))
        file.seek(0)
        yield pa.CompressedInputStream(file, codec.lastgroup) if codec else file, file


@dataclass(frozen=True)
class Text:
    path: Path
    encoding: str

    def blocks(
        self, start: int = 0, cut: Callable[[bytearray, int], int] = after_last_line
    ) -> Iterator[Block]:
        """Blocks from byte `start` of the text, each ending where `cut` allows."""
        with self._open() as (stream, file):
            size = self.path.stat().st_size
            stream.read(start)
            rest, amount = bytearray(), FIRST_BLOCK_BYTES
            while len(data := _extended(rest, stream, amount)) > len(rest):
                if len(data) > LINE_BYTES and not cut(data, LINE_BYTES + 1):
                    raise FileError(
                        f"longer than the limit of {LINE_BYTES >> 20} MB, or a quote is not closed",
                        f"line {self.lines_before(start) + 1}",
                    )
                end = cut(data, len(data))
                rest = data[end:]
                del data[end:]
                if data:
                    yield Block(self, data, start, file.tell() / size)
                start += end
                amount = min(BLOCK_BYTES, size + start + len(rest))  # little for a small file
            if rest:
                yield Block(self, rest, start, 1.0)

    def head(self) -> bytes:
        """The first bytes, after any byte-order mark."""
        with self._open() as (stream, _):
            return bytes(stream.read(4096)).removeprefix(codecs.BOM_UTF8)

    def lines_before(self, offset: int) -> int:
        lines, last = 0, b""
        with self._open() as (stream, _):
            for start in range(0, offset, BLOCK_BYTES):
                data = stream.read(min(BLOCK_BYTES, offset - start))
                lines += data.count(b"\n") + data.count(b"\r") - (last + data).count(b"\r\n")
                last = data[-1:]
        return lines

    @contextlib.contextmanager
    def _open(self) -> Iterator[tuple[pa.NativeFile, pa.NativeFile]]:
        with decompressed(self.path) as (stream, file):
            try:
                yield pa.transcoding_input_stream(stream, self.encoding, "utf-8"), file
            except UnicodeError:
                raise FileError(_undecodable(self.encoding)) from None


@dataclass(frozen=True)
class Block:
    text: Text
    data: bytearray
    start: int
    progress: float

    @property
    def rows(self) -> int:
        """A guess, which takes its lines to be short."""
        return len(self.data) // 32

    def checked(self) -> bytearray:
        """The data, known to be UTF-8, without a byte-order mark."""
        if self.data.isascii():
            return self.data
        try:
            self.data.decode()
        except UnicodeDecodeError as error:
            line = len(self.data[: error.start + 1].splitlines()) - 1
            raise FileError(_undecodable("UTF-8"), self.place(line)) from None
        return self.data.removeprefix(codecs.BOM_UTF8)

    def place(self, line: int) -> str:
        """Name one of its lines, counted from 0. Lines are counted only when there is an error."""
        return f"line {self.text.lines_before(self.start) + line + 1}"


def _extended(rest: bytearray, stream: pa.NativeFile, amount: int) -> bytearray:
    """`rest` and up to `amount` more, read in place, since each copy is fresh memory."""
    data = bytearray(len(rest) + amount)
    data[: len(rest)] = rest
    size = len(rest) + stream.readinto(memoryview(data)[len(rest) :])
    del data[size:]
    return data


def _undecodable(encoding: str) -> str:
    return f"the text is not {encoding}: name its encoding with `encoding` (cp1252, utf-16, ...)"
