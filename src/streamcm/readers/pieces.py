"""What every format gives: a source as pieces that threads can decode independently."""

import abc
import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from streamcm.errors import InputError
from streamcm.readers.options import Column, Options

BATCH_ROWS = 1 << 18

RECORD = Column("the record", "raw")

type Batch = dict[Column, pa.Array]
type Positions = Mapping[Column, int]  # of columns among a table's names


@dataclass(frozen=True)
class Piece:
    """A run of rows, not yet decoded."""

    decode: Callable[[], Iterable[Batch]]
    place: Callable[[int], str]  # of one of its rows, as an editor shows it; may be slow
    progress: float  # the share of the source up to its end
    rows: int = BATCH_ROWS  # roughly, where it is known to have fewer


@dataclass(frozen=True)
class Table:
    """An open source. `pieces` starts at the top each time it is called."""

    names: Sequence[str]
    pieces: Callable[[Positions], Iterator[Piece]]
    types: Sequence[pa.DataType] | None = None  # None where a column has no type of its own
    # Whether `1.234` is a fraction where its column does not say: true of what programs write.
    decimal_point: bool = True
    has_records: bool = False  # whether each batch also has its whole rows, as RECORD


@dataclass(frozen=True, eq=False)
class Source(abc.ABC):
    """A file, a table, a data frame or the result of a query."""

    name: str  # for messages
    size: int  # in bytes, for progress; 0 if it is not known
    origin: str | None  # the real path, where it has one that the next export may have too

    @abc.abstractmethod
    def open(
        self, wanted: Sequence[Column], options: Options
    ) -> contextlib.AbstractContextManager[Table]:
        """The wanted columns tell which sheet to take, and which row is the header."""

    def checksum(self) -> str | None:
        """The SHA-256 of its bytes, where it has any."""
        return None

    @property
    def folders(self) -> dict[str, str]:
        """The columns that the names of its folders give."""
        return {}


class FileError(InputError):
    """A source is refused. `naming` puts its name before the place and the problem."""

    def __init__(self, problem: str, place: str | None = None) -> None:
        super().__init__(problem)
        self.place = place


@contextlib.contextmanager
def naming(source: Source) -> Iterator[None]:
    try:
        yield
    except FileError as error:
        place = f", {error.place}" if error.place else ""
        raise InputError(f"{source.name}{place}: {error}") from None


@contextlib.contextmanager
def reading_bytes() -> Iterator[None]:
    """Around Arrow's reading of a file: its errors mean damage."""
    try:
        yield
    except (OSError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise FileError(f"the file is damaged, cut short or unreadable ({cause(error)})") from None


def cause(error: object) -> str:
    """A library's message, on one line."""
    return " ".join(str(error).split())[:400]


def row_after(before: int, row: int) -> str:
    return f"row {before + row + 1}"


def length(batch: Mapping[Any, pa.Array]) -> int:
    return len(next(iter(batch.values())))


def whole(column: pa.ChunkedArray) -> pa.Array:
    """One array, without a copy where there is one chunk."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
