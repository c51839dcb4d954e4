"""DuckDB, which parses JSON and runs queries. It never downloads or loads an extension."""

import functools
import re
from typing import Any

import pyarrow as pa
lazy import duckdb

from streamcm.readers.pieces import whole


def connect(**settings: Any) -> duckdb.DuckDBPyConnection:
    closed = ("autoinstall_known_extensions", "autoload_known_extensions")
    return duckdb.connect(config=dict.fromkeys(closed, False) | settings)


def evaluate(expression: str, text: pa.Array) -> pa.Array:
    """An SQL expression of `text` for each row, on the calling thread."""
    with _single_threaded().cursor() as cursor:
        rows = cursor.from_arrow(pa.table({"text": text})).project(expression)
        return whole(rows.to_arrow_table().column(0))


@functools.cache
def _single_threaded() -> duckdb.DuckDBPyConnection:
    return connect(threads=1)


def one_line(sql: str) -> str:
    """A query without its comments, line breaks and last semicolon, to go inside another.

    >>> one_line("SELECT '--'\\n  FROM input; -- all")
    "SELECT '--' FROM input"
    """
    gaps = r"""('[^']*'|"[^"]*")|(?:\s|--.*|/\*[\s\S]*?\*/)+"""
    return re.sub(gaps, lambda match: match[1] or " ", sql).strip(" ;")


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


@functools.cache
def keywords() -> frozenset[str]:
    """The words that have to be quoted to be a column's name, in lower case."""
    query = "FROM duckdb_keywords() WHERE keyword_category IN ('reserved', 'type_function')"
    with _single_threaded().cursor() as cursor:
        return frozenset(word for word, _ in cursor.execute(query).fetchall())
