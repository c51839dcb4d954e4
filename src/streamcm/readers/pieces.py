"""What every format gives: a file as pieces that threads can decode independently."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from streamcm.errors import InputError
from streamcm.readers.options import Column

Batch = dict[Column, pa.Array]


class FileError(InputError):
    """A file is refused. `scan` puts the file's name before the place and the problem."""

    def __init__(self, problem: str, place: str | None = None) -> None:
        super().__init__(problem)
        self.place = place


@contextlib.contextmanager
def reading_bytes() -> Iterator[None]:
    """Around Arrow's reading of a file: its errors mean damage."""
    try:
        yield
    except (OSError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        cause = " ".join(str(error).split())[:200]
        raise FileError(f"the file is damaged, cut short or unreadable ({cause})") from None


@dataclass(frozen=True)
class Piece:
    """A run of rows, not yet decoded."""

    decode: Callable[[], Iterable[Batch]]
    place: Callable[[int], str]  # of one of its rows, as an editor shows it; may be slow
    progress: float  # the share of the file up to its end


@dataclass(frozen=True)
class Table:
    """An open file. `pieces` starts at the top each time it is called."""

    pieces: Callable[[], Iterator[Piece]]
    # Whether `1.234` is a fraction where its column does not say: true of what programs write.
    decimal_point: bool = True


def whole(column: pa.ChunkedArray) -> pa.Array:
    """One array, without a copy where there is one chunk."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
