"""The result of a query, which DuckDB runs over the other sources as the table `input`."""

import contextlib
import dataclasses
import hashlib
import itertools
import json
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
lazy import duckdb

from streamcm import threads
from streamcm.errors import InputError
from streamcm.readers.duck import connect, identifier, keywords, literal, one_line
from streamcm.readers.frames import rereadable
from streamcm.readers.header import fold, listed, locate
from streamcm.readers.options import Column, Options
from streamcm.readers.pieces import BATCH_ROWS, Source, Table, cause
from streamcm.readers.sql_input import Input

_TOKEN = re.compile(r"""'(?:[^']|'')*'|"((?:[^"]|"")+)"|([^\W\d]\w*)|[()]""")


@dataclass(frozen=True, eq=False)
class Query(Source):
    sql: str
    inputs: Sequence[Source]
    lasting: contextlib.ExitStack  # keeps the results, for as long as it may be opened
    results: dict[tuple[Column, ...], Table] = dataclasses.field(default_factory=dict)

    @staticmethod
    def over(inputs: Sequence[Source], sql: str, lasting: contextlib.ExitStack) -> Query:
        first, more = inputs[0], len(inputs) - 1
        name = f"the query on {first.name}" + (f" and {more:,} more" if more else "")
        size = sum(source.size for source in inputs)
        return Query(name, size, None if more else first.origin, one_line(sql), inputs, lasting)

    def checksum(self) -> str | None:
        parts = [source.checksum() for source in self.inputs]
        if None in parts:
            return None
        return hashlib.sha256(json.dumps([self.sql, *parts]).encode()).hexdigest()

    @contextlib.contextmanager
    def open(self, wanted: Sequence[Column], options: Options) -> Iterator[Table]:
        if (key := tuple(wanted)) not in self.results:
            self.results[key] = self._run(wanted, options)
        yield self.results[key]

    def _run(self, wanted: Sequence[Column], options: Options) -> Table:
        with contextlib.ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="streamcm-"))
            database = stack.enter_context(connect(temp_directory=folder, threads=threads.count()))
            database.execute(f"SET TimeZone = {literal(str(options.tz or 'UTC'))}")
            database.execute("SET python_enable_replacements = false")
            table: Input | None = None
            try:
                statements = database.extract_statements(self.sql)
                if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
                    raise InputError("`sql` has to be one SELECT, such as SELECT * FROM input")
                table = Input(self.inputs, [*wanted, *_named(self.sql, wanted)], options, stack)
                database.register("input", table)
                rows = _narrowed(database.sql(self.sql), wanted)
                table.leave_out_all_but(_scanned(database, rows))
                result = self.lasting.enter_context(rereadable(rows.to_arrow_reader(BATCH_ROWS)))
            except (duckdb.Error, pa.ArrowException, OSError) as error:
                raise (table and table.failure) or _refusal(error, table) from None
            return dataclasses.replace(result, decimal_point=table.decimal_point)


def _named(sql: str, wanted: Sequence[Column]) -> list[Column]:
    """What may be columns in a query. One that becomes an id or a segment has that kind too.

    >>> query = "SELECT ref AS id FROM input WHERE reason = 'fraud'"
    >>> [(column.name, column.kind) for column in _named(query, [Column("id", "id")])]
    [('ref', 'raw'), ('id', 'raw'), ('input', 'raw'), ('reason', 'raw'), ('ref', 'id')]
    """
    tokens = _TOKEN.findall(sql)
    words = [quoted.replace('""', '"') or bare for quoted, bare in tokens]
    is_name = [bool(quoted or (bare and bare.lower() not in keywords())) for quoted, bare in tokens]
    kinds = {fold(column.name): column.kind for column in wanted}
    return [Column(word, "raw") for word in itertools.compress(words, is_name)] + [
        Column(word, kinds[fold(alias)])
        for word, link, alias in zip(words, words[1:], words[2:], strict=False)
        if link.lower() == "as" and fold(alias) in kinds
    ]


def _narrowed(rows: duckdb.DuckDBPyRelation, wanted: Sequence[Column]) -> duckdb.DuckDBPyRelation:
    """Only the wanted columns of a result."""
    names = dict.fromkeys(rows.columns[locate(column.name, rows.columns)[0]] for column in wanted)
    return rows.project(", ".join(map(identifier, names)))


def _scanned(database: duckdb.DuckDBPyConnection, rows: duckdb.DuckDBPyRelation) -> set[str]:
    """The columns that DuckDB's plan for a query reads."""
    steps = json.loads(
        database.execute(f"EXPLAIN (FORMAT json) {rows.sql_query()}").fetchall()[0][1]
    )
    names: set[str] = set()
    while steps:
        step = steps.pop()
        steps += step["children"]
        if "ARROW_SCAN" in step["name"]:
            read = step["extra_info"].get("Projections", [])
            names.update([read] if isinstance(read, str) else read)
    return names


def _refusal(error: Exception, table: Input | None) -> InputError:
    problem = re.split(r"\n\s*(?:LINE \d|Candidate|Please try|Did you mean)", str(error))[0]
    if "extension" in problem:
        problem = f"{problem.splitlines()[0]} streamcm loads no extensions."
    columns = ""
    if table and isinstance(error, duckdb.BinderException):
        columns = f" (the columns of input are {listed(table.schema.names)})"
    return InputError(f"`sql` failed: {cause(problem)}{columns}")
