"""Streaming sources through a function, on threads."""

import collections
import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from streamcm import threads
from streamcm.errors import RowError
from streamcm.readers.advice import Advice, way_out
from streamcm.readers.labels import Labels
from streamcm.readers.nested import NOT_A_VALUE
from streamcm.readers.numbers import Numbers
from streamcm.readers.options import Column, Options
from streamcm.readers.pieces import Batch, FileError, Piece, Source, Table, length, naming
from streamcm.readers.selection import Selection
from streamcm.readers.times import Times
from streamcm.values.columns import is_text

type _Task = tuple[Source, _Reading, Piece]

_SURVEY_ROWS = 1 << 5  # the first few rows nearly always settle a column
_NO_TIMES = ("number", "label", "flag")
_NOTHING = Piece(tuple, str, 1.0)


def scan[T](
    sources: Iterable[Source],
    columns: Mapping[str, Column],
    options: Options,
    work: Callable[[dict[str, pa.Array]], T],
    advance: Callable[[int], object] | None = None,
) -> Iterator[tuple[Source, Iterator[T]]]:
    """Yield each source with `work(batch)` of its batches, all in order.

    Parameters
    ----------
    columns
        The source's column for each key of a batch. Times come as UTC timestamps, and labels and
        numbers are never spelled out. The rest is for `streamcm.values` to read.
    work
        Runs on several threads at once, and ahead into the next sources. A `RowError` that names a
        key of the batch becomes an `InputError` that names the file, the line and the column.
    advance
        Is told of progress, in bytes that sum to the sizes of the sources.
    """
    opened: dict[Source, contextlib.ExitStack] = collections.defaultdict(contextlib.ExitStack)
    request = _Request(columns, options)
    wanted = list(dict.fromkeys(columns.values()))

    def tasks() -> Iterator[_Task]:
        for source in sources:
            with naming(source):
                table = opened[source].enter_context(source.open(wanted, options))
                reading = _Reading(table, source, request)
                pieces = reading.selection.pieces()
                for piece in itertools.chain([next(pieces, _NOTHING)], pieces):
                    yield source, reading, piece

    def run(task: _Task) -> tuple[Source, float, list[T]]:
        source, reading, piece = task
        with naming(source):
            return source, piece.progress, reading.run(piece, work)

    def results(source: Source, ran: Iterable[tuple[Source, float, list[T]]]) -> Iterator[T]:
        done = 0
        for _, progress, outcomes in itertools.chain(ran, [(source, 1.0, [])]):
            yield from outcomes
            position = min(int(progress * source.size), source.size)
            if advance:
                advance(position - done)
            done = position
        opened.pop(source).close()

    threads.keep_freed_memory()
    ran = threads.in_order(run, tasks())
    try:
        for source, group in itertools.groupby(ran, lambda result: result[0]):
            yield source, results(source, group)
    finally:
        ran.close()
        for stack in opened.values():
            stack.close()
        pa.default_memory_pool().release_unused()  # what follows is numpy's work


@dataclass(frozen=True)
class _Request:
    """What is asked of all the sources, and what they have to agree on."""

    columns: Mapping[str, Column]
    options: Options
    cases: dict[str, str] = field(default_factory=dict)  # of labels
    currencies: dict[str, str] = field(default_factory=dict)  # by column


class _Reading:
    """One pass over a source, with what its columns have shown of their spelling."""

    def __init__(self, table: Table, source: Source, request: _Request) -> None:
        self._columns, self._options = request.columns, request.options
        self.selection = Selection(table, self._columns.values(), source.folders)
        self._spellings = {
            column: self._spelling(column, table, request) for column in self._columns.values()
        }

    def run[T](self, piece: Piece, work: Callable[[dict[str, pa.Array]], T]) -> list[T]:
        results, before = [], 0
        for batch in piece.decode():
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
        is_time = pa.types.is_temporal(values.type)
        if (is_time and column.kind in _NO_TIMES) or (
            pa.types.is_duration(values.type) and column.kind == "time"
        ):
            raise _unfit(column, values)
        try:
            return self._spellings[column](values)
        except RowError as error:
            raise RowError(key, error.row, error.value, error.reason) from None
        except pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeDecodeError:
            raise _unfit(column, values) from None

    def _spelling(
        self, column: Column, table: Table, request: _Request
    ) -> Callable[[pa.Array], pa.Array]:
        options, survey = request.options, functools.partial(_survey, self.selection, column)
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


def _unfit(column: Column, values: pa.Array) -> FileError:
    return FileError(
        f"column {column.name!r} has type {values.type}, which cannot be read as {column.kind} values"
    )


def _survey(selection: Selection, column: Column) -> Iterator[pa.Array]:
    for batch in selection.batches():
        if is_text(values := batch[column]):
            yield values[:_SURVEY_ROWS].cast(pa.string())
            if len(values) > _SURVEY_ROWS:
                yield values[_SURVEY_ROWS:].cast(pa.string())
