"""Columns of text: what every spelling starts from."""

from collections.abc import Callable, Iterator
from typing import NoReturn

import pyarrow as pa
import pyarrow.compute as pc

from streamcm.errors import RowError
from streamcm.values.columns import text_bytes
from streamcm.values.text import MISSING_MARKERS

# A column's text from the top of the file. What a batch cannot settle is looked up there, so
# that the answer never depends on where the batches are cut.
type Survey = Callable[[], Iterator[pa.Array]]


def trimmed(values: pa.Array) -> pa.Array:
    """Plain strings without the spaces around them; an empty one is null."""
    text = pc.utf8_trim_whitespace(values.cast(pa.string()))
    empty = pc.equal(pc.binary_length(text), 0)
    return pc.if_else(empty, None, text) if empty.true_count else text


def present(values: pa.Array) -> pa.Array:
    """Trimmed strings, with null for each way to write that there is no value."""
    text = trimmed(values)
    return pc.if_else(pc.is_in(text, pa.array(MISSING_MARKERS)), None, text)


def may_hold(text: pa.Array, characters: str) -> list[str]:
    """Those of the characters that are anywhere in the strings: far quicker than by row."""
    memory = text_bytes(text)[0].tobytes()
    return [character for character in characters if character.encode() in memory]


def refuse(values: pa.Array, bad: pa.Array, reason: str) -> NoReturn:
    """Raise for the first bad row. `scan` knows the column's name."""
    row = pc.index(bad, True).as_py()
    raise RowError("", row, values[row].as_py(), reason)
