"""Streaming files through a function, on threads."""

import collections
import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping

import pyarrow as pa

from streamcm import threads
from streamcm.errors import InputError, RowError
from streamcm.readers.files import Source
from streamcm.readers.formats import open_table
from streamcm.readers.header import Wanted, fold
from streamcm.readers.labels import Labels, flags
from streamcm.readers.numbers import Numbers
from streamcm.readers.options import Column, Options
from streamcm.readers.pieces import Batch, FileError, Piece, Table
from streamcm.readers.text import ids, is_text, segments
from streamcm.readers.times import Times

type _Task = tuple[Source, "_Reading", Piece]

_SURVEY_ROWS = 1 << 13  # the first few rows nearly always settle a column
_NOTHING = Piece(tuple, str, 1.0)


def scan[T](
    sources: Iterable[Source],
    columns: Mapping[str, Column],
    options: Options,
    work: Callable[[dict[str, pa.Array]], T],
    advance: Callable[[int], object] | None = None,
) -> Iterator[tuple[Source, Iterator[T]]]:
    """Yield each file with `work(batch)` of its batches, all in order.

    Parameters
    ----------
    columns
        The file's column for each key of a batch.
    work
        Runs on several threads at once, and ahead into the next files. A `RowError` that names a
        key of the batch becomes an `InputError` that names the file, the line and the column.
    advance
        Is told of progress, in bytes that sum to the sizes of the files.
    """
    opened: dict[Source, contextlib.ExitStack] = collections.defaultdict(contextlib.ExitStack)

    def tasks() -> Iterator[_Task]:
        for source in sources:
            wanted = Wanted(list(dict.fromkeys(columns.values())), source.partition)
            with _naming(source):
                table = opened[source].enter_context(open_table(source, wanted, options))
                reading = _Reading(table, columns, source.partition, options)
                pieces = table.pieces()
                for piece in itertools.chain([next(pieces, _NOTHING)], pieces):
                    yield source, reading, piece

    def run(task: _Task) -> tuple[Source, float, list[T]]:
        source, reading, piece = task
        with _naming(source):
            return source, piece.progress, reading.run(piece, work)

    def results(source: Source, ran: Iterable[tuple[Source, float, list[T]]]) -> Iterator[T]:
        done = 0
        for _, progress, found in itertools.chain(ran, [(source, 1.0, [])]):
            yield from found
            position = min(int(progress * source.size), source.size)
            if advance:
                advance(position - done)
            done = position
        opened.pop(source).close()

    ran = threads.in_order(run, tasks())
    try:
        for source, group in itertools.groupby(ran, lambda result: result[0]):
            yield source, results(source, group)
    finally:
        ran.close()
        for stack in opened.values():
            stack.close()


@contextlib.contextmanager
def _naming(source: Source) -> Iterator[None]:
    try:
        yield
    except FileError as error:
        place = f", {error.place}" if error.place else ""
        raise InputError(f"{source.name}{place}: {error}") from None


class _Reading:
    """One pass over a file, with what its columns have shown of their spelling."""

    def __init__(
        self,
        table: Table,
        columns: Mapping[str, Column],
        folders: Mapping[str, str],
        options: Options,
    ) -> None:
        self._table, self._columns = table, columns
        self._folders = {fold(name): value for name, value in folders.items()}
        seen: dict[str, str] = {}
        self._converters = {
            column: self._converter(column, options, seen) for column in columns.values()
        }

    def run[T](self, piece: Piece, work: Callable[[dict[str, pa.Array]], T]) -> list[T]:
        results, before = [], 0
        for batch in _decoded(piece):
            try:
                values = {name: self._convert(name, batch) for name in self._columns}
                results.append(work(values))
            except RowError as error:
                column = self._columns.get(error.name)
                subject = f"column {column.name!r}" if column else error.name
                place = None if error.row is None else piece.place(before + error.row)
                problem = f"is empty, {error.reason}" if error.value is None else error.problem
                raise FileError(f"{subject} {problem}", place) from None
            before += _length(batch)
        return results

    def _convert(self, name: str, batch: Batch) -> pa.Array:
        column = self._columns[name]
        values = self._raw(column, batch)
        try:
            return self._converters[column](_plain(values, column))
        except RowError as error:
            raise RowError(name, error.row, error.value, error.reason) from None
        except pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeDecodeError:
            raise FileError(
                f"column {column.name!r} has type {values.type}, "
                f"which cannot be read as {column.kind} values"
            ) from None

    def _raw(self, column: Column, batch: Batch) -> pa.Array:
        if column in batch:
            return batch[column]
        return pa.repeat(self._folders[fold(column.name)], _length(batch))

    def _converter(
        self, column: Column, options: Options, seen: dict[str, str]
    ) -> Callable[[pa.Array], pa.Array]:
        survey = functools.partial(self._survey, column)
        match column.kind:
            case "label":
                return Labels(options.labels or (), survey, seen)
            case "number":
                return Numbers(options.decimal, survey, self._table.decimal_point)
            case "time":
                return Times(options, survey)
        return {"text": segments, "id": ids, "flag": flags}[column.kind]

    def _survey(self, column: Column) -> Iterator[pa.Array]:
        for piece in self._table.pieces():
            for batch in _decoded(piece):
                values = _plain(self._raw(column, batch), column)
                if is_text(values) or column.kind == "label":
                    for start in range(0, len(values), _SURVEY_ROWS):
                        yield values.slice(start, _SURVEY_ROWS).cast(pa.string())


def _decoded(piece: Piece) -> Iterator[Batch]:
    return filter(_length, piece.decode())


def _length(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def _plain(values: pa.Array, column: Column) -> pa.Array:
    """Rarer Arrow types as the common ones that the spellings know."""
    if pa.types.is_decimal(values.type):
        # Through text, since Arrow's own cast to float can miss 0.87 by a bit.
        text = values.cast(pa.string())
        return text.cast(pa.float64()) if column.kind == "number" else text
    if pa.types.is_null(values.type) or pa.types.is_string_view(values.type):
        return values.cast(pa.string())
    if pa.types.is_dictionary(values.type) and not is_text(values):
        return values.dictionary_decode()
    return values
