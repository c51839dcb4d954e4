"""The table `input` of a query: the rows of all the sources, as one Arrow stream.

A column of text gets a type only if the query names it, and only one that holds every value of
the column exactly. The others pass through as they are written, to be read as without a query.
"""

import contextlib
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from streamcm import threads
from streamcm.errors import InputError
from streamcm.readers.advice import RAGGED
from streamcm.readers.header import fold, missing
from streamcm.readers.numbers import AMBIGUOUS
from streamcm.readers.options import Column, Options
from streamcm.readers.pieces import Batch, FileError, Piece, Source, Table, cause, length, naming
from streamcm.readers.selection import Selection
from streamcm.readers.text import present, trimmed
from streamcm.values.columns import is_text, try_cast
from streamcm.values.times import TIMESTAMP

# No zeros in front, and no more digits than the type holds. Excel's 8.8E+15 is no exact number.
_EXACT = {
    pa.int64(): r"^(0|-?[1-9]\d{0,17})$",
    pa.float64(): r"^-?((0|[1-9]\d{0,10})(\.\d+)?|\.\d+|\d\.\d+[eE]\+?0?\d|\d(\.\d+)?[eE]-\d+)$",
}


class Input:
    failure: InputError | None = None  # DuckDB would pass on only its text

    def __init__(
        self,
        sources: Sequence[Source],
        columns: Sequence[Column],
        options: Options,
        stack: contextlib.ExitStack,
    ) -> None:
        """`columns` are those wanted of the result, and the query's words as "raw" ones."""
        self._options = options
        self._tables: dict[Source, Table] = {}
        words = {fold(column.name): column.name for column in columns if column.kind == "raw"}
        names: dict[str, str] = {}
        for source in sources:
            with naming(source):
                table = stack.enter_context(source.open(columns, options))
            self._tables[source] = table
            nested = [word for word in words.values() if not missing([word], table.names)]
            for name in (*table.names, *source.folders, *nested):
                names.setdefault(fold(name), name.strip())
        names.pop("", None)
        self._own_types = {
            source: dict(zip(map(fold, table.names), map(_common, table.types or ()), strict=False))
            for source, table in self._tables.items()
        }
        self.decimal_point = all(table.decimal_point for table in self._tables.values())
        self._needed = [name for word, name in names.items() if word in words]
        self._verbatim = {fold(column.name) for column in columns if column.kind in ("id", "text")}
        self._guessed = self._guess(self._needed)
        self.schema = pa.schema([(name, self._type(name)) for name in names.values()])

    def leave_out_all_but(self, scanned: Collection[str]) -> None:
        """The columns that the query neither names nor reads are then null, and cost nothing."""
        read = {*self._needed, *scanned, *(name.partition(".")[0] for name in scanned)}
        # A plan shows a name with a line break as two.
        self._needed = [name for name in self.schema.names if name in read or "\n" in name]

    def __arrow_c_schema__(self) -> Any:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return pa.RecordBatchReader.from_batches(self.schema, self._rows()).__arrow_c_stream__()

    def _rows(self) -> Iterator[pa.RecordBatch]:
        try:
            for source, batch in self._batches(self._needed):
                with naming(source):
                    columns = [self._cast(source, field, batch) for field in self.schema]
                yield pa.record_batch(columns, schema=self.schema)
        except InputError as error:
            self.failure = error
            raise

    def _batches(
        self, names: Sequence[str], untyped: bool = False
    ) -> Iterator[tuple[Source, Batch]]:
        def pieces() -> Iterator[tuple[Source, Piece]]:
            for source, table in self._tables.items():
                chosen = [n for n in names if not untyped or self._own_type(source, n) is None]
                if chosen or not untyped:
                    with naming(source):
                        columns = [Column(name, "raw") for name in chosen]
                        folders = {RAGGED: "false"} | source.folders
                        for piece in Selection(table, columns, folders).pieces():
                            yield source, piece

        def decode(task: tuple[Source, Piece]) -> list[tuple[Source, Batch]]:
            with naming(task[0]):
                return [(task[0], batch) for batch in task[1].decode()]

        return itertools.chain.from_iterable(threads.in_order(decode, pieces()))

    def _own_type(self, source: Source, name: str) -> pa.DataType | None:
        """The type that a source gives a column, or None if it has only its text."""
        return self._own_types[source].get(fold(name))

    def _guess(self, names: Sequence[str]) -> dict[str, pa.DataType]:
        """The types of the columns that are only text. This reads all the rows."""
        guesses = {
            name: _Guess(fold(name) in self._verbatim, self.decimal_point, self._options.decimal)
            for name in names
        }
        for _, batch in self._batches(names, untyped=True):
            for column, values in batch.items():
                if column.name in guesses:
                    guesses[column.name].see(values)
        return {name: guess.type for name, guess in guesses.items()}

    def _type(self, name: str) -> pa.DataType:
        """One type for a column that may have another in each source."""
        text = pa.bool_() if name == RAGGED else self._guessed.get(name, pa.string())
        types = {self._own_type(source, name) or text for source in self._tables}
        try:
            schemas = [pa.schema([(name, kind)]) for kind in types]
            return pa.unify_schemas(schemas, promote_options="permissive").types[0]
        except pa.ArrowException:
            return pa.string()

    def _cast(self, source: Source, field: pa.Field, batch: Batch) -> pa.Array:
        values = batch.get(Column(field.name, "raw"))
        if values is None or pa.types.is_null(field.type):
            return pa.nulls(length(batch), field.type)
        try:
            if field.type == pa.string():
                return trimmed(values)
            if self._own_type(source, field.name) is None and is_text(values):
                values = present(values)
            return values.cast(field.type)
        except pa.ArrowException as error:
            problem = f"column {field.name!r} does not fit the other files' {field.type}"
            raise FileError(f"{problem} ({cause(error)})") from None


class _Guess:
    """The types that hold every value of a column so far."""

    def __init__(self, is_verbatim: bool, decimal_point: bool, decimal: str | None) -> None:
        """In a verbatim column, an id or a segment, `NA` is a value and 1.10 is not 1.1."""
        self._is_verbatim, self._is_blank, self._has_values = is_verbatim, True, False
        self._knows_point = decimal_point or decimal == "."
        self._types = [*_EXACT, pa.date32(), pa.timestamp("us"), TIMESTAMP]
        if is_verbatim or decimal == ",":
            self._types.remove(pa.float64())

    def see(self, values: pa.Array) -> None:
        if not self._types:
            return
        text = trimmed(values).drop_null()
        self._is_blank &= not len(text)
        if len(text := text if self._is_verbatim else present(text).drop_null()):
            self._has_values = True
            likely = [kind for kind in self._types if _holds(kind, text[:16])]
            self._types = [kind for kind in likely if _holds(kind, text)]
            if not self._knows_point and pa.float64() in self._types:
                is_plain = pc.invert(pc.match_substring_regex(text, AMBIGUOUS))
                self._knows_point = pc.and_(pc.match_substring(text, "."), is_plain).true_count > 0

    @property
    def type(self) -> pa.DataType:
        if not self._has_values:
            return pa.null() if self._is_blank else pa.string()
        known = (kind for kind in self._types if self._knows_point or kind != pa.float64())
        return next(known, pa.string())


def _common(kind: pa.DataType) -> pa.DataType | None:
    """The plain form of a type. PostgreSQL's NUMERIC comes as text, and so has none."""
    if isinstance(kind, pa.OpaqueType) and kind.type_name == "numeric":
        return None
    if isinstance(kind, pa.BaseExtensionType) and not isinstance(kind, pa.UuidType):
        return _common(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return _common(kind.value_type)
    return pa.string() if kind in (pa.large_string(), pa.string_view()) else kind


def _holds(kind: pa.DataType, text: pa.Array) -> bool:
    if kind in _EXACT:
        return not pc.match_substring_regex(text, _EXACT[kind]).false_count
    return try_cast(text, kind) is not None
