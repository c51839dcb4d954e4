"""Text columns: what every spelling starts from, and the ids and segments that stay text."""

from collections.abc import Callable, Iterator
from typing import NoReturn

import pyarrow as pa
import pyarrow.compute as pc

from streamcm.errors import RowError

# A column's text from the top of the file. What a batch cannot settle is looked up there, so
# that the answer never depends on where the batches are cut.
Survey = Callable[[], Iterator[pa.Array]]

MISSING = ("", "na", "n/a", "#n/a", "<na>", "null", "\\n")
NO_TEXT = pa.scalar(None, pa.string())


def is_text(values: pa.Array) -> bool:
    kind = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.null())


def trimmed(values: pa.Array) -> pa.Array:
    """Plain strings without the spaces around them; an empty one is null."""
    text = pc.utf8_trim_whitespace(values.cast(pa.string()))
    empty = pc.equal(pc.binary_length(text), 0)
    return pc.if_else(empty, NO_TEXT, text) if empty.true_count else text


def present(values: pa.Array, missing: tuple[str, ...] = MISSING) -> pa.Array:
    """Trimmed strings, with null for each way to write that there is no value."""
    text = trimmed(values)
    return pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(missing)), NO_TEXT, text)


def try_cast(text: pa.Array, *types: pa.DataType) -> pa.Array | None:
    """The text as the first of the types that fits all of it."""
    # A cast that fails still visits every row, slowly, so a few rows go first.
    probe = text.drop_null()[:16] if text.null_count else text[:16]
    for target in types:
        try:
            probe.cast(target)
            return text.cast(target)
        except pa.ArrowInvalid:
            continue
    return None


def refuse(values: pa.Array, bad: pa.Array, reason: str) -> NoReturn:
    """Raise for the first bad row. `scan` knows the column's name."""
    row = pc.index(bad, True).as_py()
    raise RowError("", row, values[row].as_py(), reason)


def respelled(codes: pa.DictionaryArray, meanings: pa.Array) -> pa.DictionaryArray:
    """A dictionary array with other text for its entries, of which some may be equal or null."""
    if meanings.equals(codes.dictionary) and not meanings.null_count:
        return codes
    distinct = meanings.dictionary_encode()
    return pa.DictionaryArray.from_arrays(distinct.indices.take(codes.indices), distinct.dictionary)


def segments(values: pa.Array) -> pa.Array:
    """Text as typed, so that the number 7 in one file is the `7` of another."""
    codes = values.dictionary_encode()
    return respelled(codes, trimmed(codes.dictionary))


def ids(values: pa.Array) -> pa.Array:
    """Text as typed, or integers."""
    if pa.types.is_integer(values.type):
        return values
    if pa.types.is_floating(values.type):
        exact_below = 2.0 ** (53 if values.type == pa.float64() else 24)
        rounded = pc.greater_equal(pc.abs(values), exact_below)
        bad = pc.or_(rounded, pc.not_equal(pc.floor(values), values))
        if bad.true_count:
            refuse(values, bad, "a float that may have lost digits: export the column as text")
        return values.cast(pa.int64())
    return trimmed(values)
