"""Fields inside a column of records, lists, maps or JSON text."""

import functools
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import duckdb

from streamcm.readers.duck import evaluate, literal
from streamcm.readers.header import Steps, fold
from streamcm.readers.options import Kind
from streamcm.readers.text import may_hold, refuse, trimmed
from streamcm.values.columns import is_text

NOT_A_VALUE = "a list or a record: name a field in it, by adding [0] or .name"


def fields(values: pa.Array, paths: Sequence[Steps]) -> list[pa.Array]:
    """What is at the end of each path, or null in a row that does not have it."""
    if not is_text(values):
        return [_walk(values, steps) for steps in paths]
    text = trimmed(values)
    lists = _from_json(f"json_extract_string(text, [{', '.join(map(json_path, paths))}])", text)
    results = [pc.list_element(lists, at) for at in range(len(paths))]
    for at, steps in enumerate(paths):
        # A step may have led into a string that holds JSON, which has to be parsed in its turn.
        if len(steps) > 1 and results[at].null_count:
            is_null = results[at].is_null()
            inner = _walk(pc.if_else(is_null, text, None), steps)
            results[at] = pc.if_else(is_null, inner, results[at])
    return results


def checked(given: pa.Array, steps: Steps, values: pa.Array, kind: Kind) -> pa.Array:
    """The field `values` of `given`. From JSON it is text, which does not show what type it had."""
    if kind == "raw" or not is_text(given):
        return values
    marks = may_hold(values, "[{," if kind == "number" else "[{")
    if not marks:
        return values
    parents = _walk(given, steps[:-1])
    types = evaluate(f"json_type(text, {json_path(steps[-1:])})", trimmed(parents))
    if (is_nested := pc.is_in(types, pa.array(["ARRAY", "OBJECT"]))).true_count:
        refuse(values, is_nested, NOT_A_VALUE)
    if "," not in marks:
        return values
    # With an exponent, the number 1.234 cannot be taken for thousands beside the text "12,50".
    exponents = pc.replace_substring_regex(values, r"^(-?\d+\.\d+)$", r"\1e0")
    return pc.if_else(pc.equal(types, "DOUBLE"), exponents, values)


def reach(values: pa.Array, steps: Steps) -> tuple[int, list[str]]:
    """How many of the steps some row can take, and the keys that it has where it stops."""
    for depth, step in enumerate(steps):
        keys = _keys(values)
        if pa.types.is_struct(values.type) and fold(str(step)) in map(fold, keys):
            values = _child(values, step)
            continue
        if is_text(values):  # what is not JSON is refused by its row, when that is read
            values = evaluate("if(json_valid(text), text, NULL)", trimmed(values))
        values = _child(values, step)
        if step not in keys and values.null_count == len(values):
            return depth, keys
    return len(steps), []


def json_path(steps: Steps) -> str:
    """As an SQL literal."""
    quoted = functools.partial(re.sub, r'["\\]', r"\\\g<0>")
    parts = (f"[{step}]" if isinstance(step, int) else f'."{quoted(step)}"' for step in steps)
    return literal("$" + "".join(parts))


def json_keys(text: pa.Array) -> list[str]:
    keys = evaluate("if(json_valid(text), json_keys(text), NULL)", text)
    return list(keys.flatten().unique().to_pylist())


def _keys(values: pa.Array) -> list[str]:
    if pa.types.is_struct(values.type):
        return [field.name for field in values.type]
    if pa.types.is_map(values.type):
        return list(map(str, values.keys.unique().to_pylist()))
    return json_keys(trimmed(values)) if is_text(values) else []


def _from_json(expression: str, text: pa.Array) -> pa.Array:
    try:
        return evaluate(expression, text)
    except duckdb.InvalidInputException:
        refuse(text, evaluate("NOT json_valid(text)", text), "which is not JSON")


def _walk(values: pa.Array, steps: Steps) -> pa.Array:
    return functools.reduce(_child, steps, values)


def _child(values: pa.Array, step: str | int) -> pa.Array:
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
        return _from_json(f"json_extract_string(text, {json_path((step,))})", trimmed(values))
    return pa.nulls(len(values), pa.string())
