"""Fields inside a column of records, lists, maps or JSON text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import duckdb

from streamcm.errors import RowError
from streamcm.readers.duck import evaluate, literal
from streamcm.readers.header import Steps, fold
from streamcm.readers.options import Kind
from streamcm.readers.text import refuse, trimmed
from streamcm.values.columns import is_text

NOT_A_VALUE = "a list or a record: name a field in it, by adding [0] or .name"


def field(values: pa.Array, steps: Steps, kind: Kind) -> pa.Array:
    """What is at the end of the steps, or null in a row that does not have it."""
    for step in steps[:-1]:
        values = _child(values, step, "raw")
    return _child(values, steps[-1], kind)


def reach(values: pa.Array, steps: Steps) -> tuple[int, list[str]]:
    """How many of the steps some row can take, and the keys that it has where it stops."""
    for depth, step in enumerate(steps):
        keys = _keys(values)
        if pa.types.is_struct(values.type) and fold(str(step)) in map(fold, keys):
            values = _child(values, step, "raw")
            continue
        if is_text(values):  # what is not JSON is refused by its row, when that is read
            values = evaluate("if(json_valid(text), text, NULL)", trimmed(values))
        values = _child(values, step, "raw")
        if step not in keys and values.null_count == len(values):
            return depth, keys
    return len(steps), []


def json_path(step: str | int) -> str:
    """As an SQL literal."""
    if isinstance(step, int):
        return literal(f"$[{step}]")
    return literal("/" + step.replace("~", "~0").replace("/", "~1"))  # a JSON pointer


def json_field(text: pa.Array, step: str | int, kind: Kind) -> pa.Array:
    """One field of JSON documents, as text."""
    path = json_path(step)
    value = f"json_extract_string(text, {path})"
    if kind == "number":  # with an exponent, 1.234 cannot be taken for thousands beside "12,50"
        is_number = f"json_type(text, {path}) = 'DOUBLE' AND NOT contains(lower({value}), 'e')"
        value = f"if({is_number} AND contains({value}, '.'), {value} || 'e0', {value})"
    try:
        values = evaluate(value, text)
    except duckdb.InvalidInputException:
        refuse(text, evaluate("NOT json_valid(text)", text), "which is not JSON")
    check_single(text, step, values, kind)
    return values


def check_single(text: pa.Array, step: str | int, values: pa.Array, kind: Kind) -> None:
    """Refuse a list or an object where one value is wanted."""
    if kind != "raw" and (pc.max(values).as_py() or "") >= "[":  # also true of `{`
        opens = pc.or_(pc.starts_with(values, "["), pc.starts_with(values, "{"))
        if opens.true_count:
            nested = evaluate(f"json_type(text, {json_path(step)}) IN ('ARRAY', 'OBJECT')", text)
            if nested.true_count:
                row = pc.index(nested, True).as_py()
                raise RowError("", row, values[row].as_py(), NOT_A_VALUE)


def json_keys(text: pa.Array) -> list[str]:
    keys = evaluate("if(json_valid(text), json_keys(text), NULL)", text)
    return list(keys.flatten().unique().to_pylist())


def _keys(values: pa.Array) -> list[str]:
    if pa.types.is_struct(values.type):
        return [field.name for field in values.type]
    if pa.types.is_map(values.type):
        return list(map(str, values.keys.unique().to_pylist()))
    return json_keys(trimmed(values)) if is_text(values) else []


def _child(values: pa.Array, step: str | int, kind: Kind) -> pa.Array:
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    if pa.types.is_struct(values.type):
        names = _keys(values)
        alike = [name for name in names if fold(name) == fold(str(step))]
        if alike:
            return pc.struct_field(values, names.index(step if step in names else alike[0]))
    elif pa.types.is_map(values.type):
        if isinstance(step, int) == pa.types.is_integer(values.type.key_type):
            return pc.map_lookup(values, pa.scalar(step, values.type.key_type), "first")
    elif pa.types.is_nested(values.type):
        if isinstance(step, int):
            sizes = pc.list_value_length(values).fill_null(0).to_numpy()
            within = np.full(len(sizes), step) + (sizes if step < 0 else 0)
            is_absent = (within < 0) | (within >= sizes)
            return values.flatten().take(pa.array(sizes.cumsum() - sizes + within, mask=is_absent))
    elif is_text(values):
        return json_field(trimmed(values), step, kind)
    return pa.nulls(len(values), pa.string())
