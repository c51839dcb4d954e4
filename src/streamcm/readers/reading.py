"""One pass over a source: its batches, with each column in the spelling that it has shown."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from streamcm.errors import RowError
from streamcm.readers.advice import Advice, way_out
from streamcm.readers.labels import Labels
from streamcm.readers.nested import NOT_A_VALUE
from streamcm.readers.numbers import Numbers
from streamcm.readers.options import Column, Options
from streamcm.readers.pieces import Batch, FileError, Piece, Source, Table, length
from streamcm.readers.selection import Selection
from streamcm.readers.times import Times
from streamcm.values.columns import is_text

_SURVEY_ROWS = 1 << 5  # the first few rows nearly always settle a column
# Types that are refused as a whole, since Python cannot show a value that has nanoseconds.
_UNFIT = dict.fromkeys(("number", "label", "flag"), pa.types.is_temporal)
_UNFIT["time"] = pa.types.is_duration
_NOTHING = Piece(tuple, str, 1.0)


@dataclass(frozen=True)
class Request:
    """What is asked of all the sources, and what they have to agree on."""

    columns: Mapping[str, Column]
    options: Options
    cases: dict[str, str] = field(default_factory=dict)  # of labels
    currencies: dict[str, str] = field(default_factory=dict)  # by column


class Reading:
    def __init__(self, table: Table, source: Source, request: Request) -> None:
        self._columns, self._options = request.columns, request.options
        self._selection = Selection(table, self._columns.values(), source.folders)
        self._first: Piece | None = None
        self._top: Batch = {}  # the first rows, once they are decoded
        self._spellings = {
            column: self._spelling(column, table, request) for column in self._columns.values()
        }

    def pieces(self) -> Iterator[Piece]:
        """At least one."""
        pieces = self._selection.pieces()
        self._first = next(pieces, _NOTHING)
        return itertools.chain([self._first], pieces)

    def run[T](self, piece: Piece, work: Callable[[dict[str, pa.Array]], T]) -> list[T]:
        results, before = [], 0
        for batch in piece.decode():
            if piece is self._first and not before:
                self._top = {key: values[:_SURVEY_ROWS] for key, values in batch.items()}
            try:
                results.append(work({key: self._convert(key, batch) for key in self._columns}))
            except RowError as error:
                place = None if error.row is None else piece.place(before + error.row)
                raise FileError(self._explained(error, batch), place) from None
            before += length(batch)
        return results

    def _explained(self, error: RowError, batch: Batch) -> str:
        if (column := self._columns.get(error.name)) is None:
            return f"{error.name} {error.problem}"
        problem = error.problem
        if error.value is None:
            cell = None if error.row is None else batch[column][error.row].as_py()
            problem = f"is {repr(cell) if cell else 'empty'}, {error.reason}"
        advice = way_out(column, batch[column], error, self._options)
        return f"column {column.name!r} {problem}{advice}"

    def _convert(self, key: str, batch: Batch) -> pa.Array:
        column = self._columns[key]
        values = batch[column]
        if pa.types.is_nested(values.type):
            raise FileError(f"column {column.name!r} is {NOT_A_VALUE}")
        if column.kind in _UNFIT and _UNFIT[column.kind](values.type):
            raise _unfit(column, values)
        try:
            return self._spellings[column](values)
        except RowError as error:
            raise RowError(key, error.row, error.value, error.reason) from None
        except pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeDecodeError:
            raise _unfit(column, values) from None

    def _spelling(
        self, column: Column, table: Table, request: Request
    ) -> Callable[[pa.Array], pa.Array]:
        options, survey = request.options, functools.partial(self._survey, column)
        match column.kind:
            case "label":
                return Labels(options.labels or (), survey, request.cases)
            case "number":
                advice = Advice(column.name, options.sql)
                point = table.decimal_point
                return Numbers(options.decimal, survey, point, advice, request.currencies)
            case "time":
                return Times(options, survey)
        return lambda values: values

    def _survey(self, column: Column) -> Iterator[pa.Array]:
        """A small file is not decoded again if its first rows settle the column."""
        seen = 0
        if self._top and is_text(top := self._top[column]):
            yield top.cast(pa.string())
            seen = len(top)
        for batch in self._selection.batches():
            if is_text(values := batch[column]):
                parts = values[seen:_SURVEY_ROWS], values[_SURVEY_ROWS:]
                yield from (part.cast(pa.string()) for part in parts if len(part))
            seen = 0


def _unfit(column: Column, values: pa.Array) -> FileError:
    return FileError(
        f"column {column.name!r} has type {values.type}, which cannot be read as {column.kind} values"
    )
