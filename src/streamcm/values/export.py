"""A table as JSON or CSV text."""

import csv
import io
import json
from typing import Any

import pyarrow as pa

from streamcm import text


def _plain_rows(table: pa.Table) -> list[tuple[Any, ...]]:
    def values(column: Any) -> list[Any]:
        if not pa.types.is_timestamp(column.type):
            return list(column.to_pylist())
        coded = column.combine_chunks().dictionary_encode()
        spelt = [t.isoformat().replace("+00:00", "Z") for t in coded.dictionary.to_pylist()]
        return list(pa.array(spelt, pa.string()).take(coded.indices).to_pylist())

    return list(zip(*map(values, table.columns), strict=True))


def as_json(table: pa.Table) -> str:
    names = table.column_names
    rows = (json.dumps(dict(zip(names, row, strict=True))) for row in _plain_rows(table))
    return "[" + ",\n ".join(rows) + "]"


def as_csv(table: pa.Table, on_terminal: bool = False) -> str:
    def defused(cell: Any) -> Any:
        """A spreadsheet would run text that starts as a formula does."""
        risky = type(cell) is str and (
            cell.lstrip()[:1] in tuple("=+-@") or cell[:1] in ("\t", "\r")
        )
        cell = f"'{cell}" if risky else cell
        return text.printable(cell) if on_terminal and type(cell) is str else cell

    out = io.StringIO()
    rows = [table.column_names, *_plain_rows(table)]
    csv.writer(out, lineterminator="\n").writerows(map(defused, row) for row in rows)
    return out.getvalue().removesuffix("\n")
