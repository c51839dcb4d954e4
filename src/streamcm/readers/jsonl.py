"""JSON Lines. DuckDB parses the lines of a block."""

import contextlib
import functools
import json
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import duckdb

from streamcm.errors import RowError
from streamcm.readers import nested
from streamcm.readers.duck import evaluate, literal
from streamcm.readers.header import fold, missing, paths
from streamcm.readers.lines import Block, Text
from streamcm.readers.options import Column
from streamcm.readers.pieces import RECORD, Batch, FileError, Piece, Positions, Table
from streamcm.values.columns import Array

_NOT_AN_OBJECT = "not a whole JSON object: JSON Lines has one on each line"


def open_jsonl(text: Text, wanted: Sequence[str]) -> Table:
    names = _keys(text, wanted)

    def pieces(positions: Positions) -> Iterator[Piece]:
        keys = {column: names[at] for column, at in positions.items() if column != RECORD}
        for block in text.blocks():
            decode = functools.partial(_decode, block, keys)
            yield Piece(decode, functools.partial(_place, block), block.progress, block.rows)

    return Table(names, pieces, has_records=True)


def _keys(text: Text, wanted: Sequence[str]) -> list[str]:
    """The keys of the first records, and of later ones while a wanted key has not appeared."""
    with contextlib.suppress(ValueError, RecursionError):  # a query takes longer than a small file
        first = json.loads(text.head().partition(b"\n")[0])
        if first and first.keys() >= set(wanted):
            return list(first)
    keys: list[str] = []
    for block in text.blocks():
        lowered = block.data.lower()
        tops = (top for name in missing(wanted, keys) for top, _ in paths(name))
        if not keys or any(not top.isascii() or fold(top).encode() in lowered for top in tops):
            for key in nested.json_keys(_records(block)[0]):
                if key not in keys and (key in wanted or fold(key) not in map(fold, keys)):
                    keys.append(key)
        if keys and not missing(wanted, keys):
            break
    if not keys:
        raise FileError(_NOT_AN_OBJECT, "line 1")
    return keys


def _records(block: Block) -> tuple[pa.Array, Array]:
    """The lines that are not blank, without a copy where none is, and their numbers."""
    data = block.checked()
    octets = np.frombuffer(data, np.uint8)
    breaks = np.flatnonzero(octets[:-1] == ord("\n" if b"\n" in data else "\r"))
    ends = np.concatenate([[0], breaks + 1, [len(data)]]).astype(np.int32)
    lines = pa.StringArray.from_buffers(len(ends) - 1, pa.py_buffer(ends), pa.py_buffer(data))
    numbers = np.arange(len(lines))
    if len(data) and (octets[ends[:-1]] == ord("{")).all():
        return lines, numbers
    lines = pc.utf8_trim_whitespace(lines)
    numbers = numbers[np.asarray(pc.not_equal(lines, ""))]
    lines = lines.take(numbers)
    if (row := pc.index(pc.starts_with(lines, "{"), False).as_py()) >= 0:
        raise FileError(_NOT_AN_OBJECT, block.place(numbers[row]))
    return lines, numbers


def _place(block: Block, row: int) -> str:
    return block.place(_records(block)[1][row])


def _decode(block: Block, keys: Mapping[Column, str]) -> list[Batch]:
    records, _ = _records(block)
    if not len(records):
        return []
    batch = {RECORD: records}
    if not keys:
        return [batch]
    # Numbers are quicker as such, unless the file has them as text, which may be "1.234".
    types = dict.fromkeys(keys.values(), "DOUBLE")
    for column, key in keys.items():
        as_number = re.escape(json.dumps(key)) + r"\s*:\s*-?[0-9]"
        if column.kind != "number" or not re.search(as_number, records[0].as_py()):
            types[key] = "VARCHAR"
    types = {key: kind for key, kind in types.items() if _is_only_spelling(key, types)}
    try:
        structure = literal(json.dumps(types or {"_": "VARCHAR"}))
        parsed = evaluate(f"json_transform(text, {structure})", records)
    except duckdb.InvalidInputException:
        row = pc.index(evaluate("json_valid(text)", records), False).as_py()
        raise FileError(_NOT_AN_OBJECT, _place(block, row)) from None
    for column, key in keys.items():
        try:
            values = parsed.field(key) if key in types else None
            batch[column] = _values(block, records, column, key, values)
        except RowError as error:
            place = _place(block, error.row or 0)
            raise FileError(f"column {column.name!r} {error.problem}", place) from None
    return [batch]


def _is_only_spelling(key: str, keys: Mapping[str, str]) -> bool:
    """DuckDB cannot put `y` and `Y` into one record."""
    return sum(other.lower() == key.lower() for other in keys) == 1


def _values(
    block: Block, records: pa.Array, column: Column, key: str, values: pa.Array | None
) -> pa.Array:
    """A column that was parsed with the others, or parsed again where that gave nulls."""
    if values is None or (values.null_count and pa.types.is_floating(values.type)):
        (values,) = nested.fields(records, [(key,)])  # a null may be text, such as "$5"
    if pa.types.is_string(values.type):
        values = nested.checked(records, (key,), values, column.kind)
    quoted = json.dumps(key).encode()
    if values.null_count and block.data.lower().count(quoted.lower()) > block.data.count(quoted):
        for other in nested.json_keys(records):
            if other != key and fold(other) == fold(key):
                has_key = evaluate(f"json_exists(text, {nested.json_path((key,))})", records)
                filled = pc.coalesce(values, *nested.fields(records, [(other,)]))
                values = pc.if_else(has_key, values, filled)
    return values
