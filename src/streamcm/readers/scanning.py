"""Streaming a file through a function, on threads."""

import collections
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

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

T = TypeVar("T")

_THREADS = 4
_SURVEY_ROWS = 1 << 13  # the first few rows nearly always settle a column


def scan(
    source: Source,
    columns: Mapping[str, Column],
    options: Options,
    work: Callable[[dict[str, pa.Array]], T],
    advance: Callable[[int], object] | None = None,
) -> Iterator[T]:
    """Yield `work(batch)` for each batch of a file, in file order.

    Parameters
    ----------
    columns
        The file's column for each key of a batch.
    work
        Runs on several threads at once. A `RowError` that names a key of the batch becomes an
        `InputError` that names the file, the line and the column.
    advance
        Is told of progress, in bytes that sum to `source.size`.
    """
    advance = advance or (lambda _: None)
    wanted = Wanted(list(dict.fromkeys(columns.values())), source.partition)
    done = 0
    try:
        with open_table(source, wanted, options) as table:
            reading = _Reading(table, columns, source.partition, options)
            for progress, results in _in_order(lambda p: reading.run(p, work), table.pieces()):
                yield from results
                position = min(int(progress * source.size), source.size)
                advance(position - done)
                done = position
    except FileError as error:
        place = f", {error.place}" if error.place else ""
        raise InputError(f"{source.name}{place}: {error}") from None
    advance(source.size - done)


def _in_order(run: Callable[[Piece], T], pieces: Iterable[Piece]) -> Iterator[tuple[float, T]]:
    """Like `Executor.map`, but only a little ahead of the consumer, which bounds memory."""
    threads = min(pa.cpu_count(), _THREADS)
    pending: collections.deque[Future[tuple[float, T]]] = collections.deque()
    pool = ThreadPoolExecutor(threads, "streamcm-read")
    try:
        for piece in pieces:
            pending.append(pool.submit(lambda piece: (piece.progress, run(piece)), piece))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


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

    def run(self, piece: Piece, work: Callable[[dict[str, pa.Array]], T]) -> list[T]:
        results, before = [], 0
        for batch in _decoded(piece):
            try:
                values = {name: self._convert(name, batch) for name in self._columns}
                results.append(work(values))
            except RowError as error:
                column = self._columns.get(error.name)
                subject = f"column {column.name!r}" if column else error.name
                place = None if error.row is None else piece.place(before + error.row)
                raise FileError(f"{subject} {error.problem}", place) from None
            before += _length(batch)
        return results

    def _convert(self, name: str, batch: Batch) -> pa.Array:
        column = self._columns[name]
        values = self._raw(column, batch)
        try:
            return self._converters[column](_plain(values, column))
        except RowError as error:
            raise RowError(name, error.row, error.value, error.reason) from None
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeDecodeError):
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
