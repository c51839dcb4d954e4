"""JSON Lines. Arrow parses regular blocks; the json module takes and explains the rest."""

import contextlib
import functools
import io
import itertools
import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.json

from streamcm.readers.cells import to_array
from streamcm.readers.header import Wanted, fold
from streamcm.readers.lines import Block, Text
from streamcm.readers.options import Column, Kind
from streamcm.readers.pieces import Batch, FileError, Piece, Table, whole

_SAMPLE = 50
_fold = functools.lru_cache(4096)(fold)


def open_jsonl(text: Text, wanted: Wanted) -> Table:
    names = _keys(text, wanted)
    keys = {column: names[at] for column, at in wanted.find(names).items()}

    def pieces() -> Iterator[Piece]:
        for block in text.blocks():
            yield Piece(
                functools.partial(_decode, block, keys),
                functools.partial(_place, block),
                block.progress,
            )

    return Table(pieces)


def _keys(text: Text, wanted: Wanted) -> list[str]:
    """The keys of the first records, and of later ones while a wanted key has not appeared."""
    keys: dict[str, Any] = {}
    for block in text.blocks():
        if not keys or any(_may_hold(block.data, name) for name in wanted.missing(keys)):
            for _, record in _records(block):
                before = len(keys)
                keys |= record
                if len(keys) > before and not wanted.missing(keys):
                    return list(keys)
    return list(keys)


def _may_hold(data: bytearray, name: str) -> bool:
    return not name.isascii() or name.strip().lower().encode() in data.lower()


def _decode(block: Block, keys: dict[Column, str]) -> list[Batch]:
    with contextlib.suppress(pa.ArrowInvalid):
        if batch := _parse(block, keys):
            return [batch]
    cells: dict[Column, list[Any]] = {column: [] for column in keys}
    for line, record in _records(block):
        for column, key in keys.items():
            cell = record[key] if key in record else _loosely(record, key)
            if isinstance(cell, dict | list):
                raise FileError(
                    f"{key!r} holds a list or an object, not a value", block.place(line)
                )
            cells[column].append(cell)
    try:
        return [{column: to_array(values, column.kind) for column, values in cells.items()}]
    except UnicodeEncodeError as error:
        raise FileError(f"the text {error.object[:80]!r} holds half of a character") from None


def _loosely(record: dict[str, Any], key: str) -> Any:
    return next((value for name, value in record.items() if _fold(name) == _fold(key)), None)


def _parse(block: Block, keys: dict[Column, str]) -> Batch | None:
    """The block, if each key keeps its spelling and the type that it has in the first records."""
    data = block.checked()
    sample = [record for _, record in itertools.islice(_records(block), _SAMPLE)]
    fields = {(key, _type(sample, key, column.kind)) for column, key in keys.items()}
    if not sample or len(fields) > len(set(keys.values())):
        return None
    table = pyarrow.json.read_json(
        pa.BufferReader(data),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
        pyarrow.json.ParseOptions(pa.schema(list(fields)), unexpected_field_behavior="ignore"),
    )
    if all(table[key].null_count for key in keys.values()):
        return None  # before version 27, Arrow takes a line of `null` for an empty record
    for key in keys.values():
        quoted = f'"{key}"'.encode()
        if table[key].null_count and data.lower().count(quoted.lower()) > data.count(quoted):
            return None
    return {column: whole(table[key]) for column, key in keys.items()}


def _type(sample: list[dict[str, Any]], key: str, kind: Kind) -> pa.DataType:
    types = {type(record.get(key)) for record in sample}
    if str in types:
        return pa.string()
    if bool in types:
        return pa.bool_()
    if kind == "number" or (float in types and kind not in ("id", "text")):
        return pa.float64()
    return pa.int64() if int in types or kind == "label" else pa.string()


def _records(block: Block) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each record, with its line in the block."""
    for line, text in enumerate(io.TextIOWrapper(io.BytesIO(block.checked()), "utf-8")):
        if text.strip():
            try:
                record = json.loads(text)
            except ValueError, RecursionError:
                record = None
            if not isinstance(record, dict):
                raise FileError(
                    "not a whole JSON object: JSON Lines has one on each line", block.place(line)
                )
            yield line, record


def _place(block: Block, row: int) -> str:
    line, _ = next(itertools.islice(_records(block), row, None))
    return block.place(line)
