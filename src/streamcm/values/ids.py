"""Ids: text in the spelling of a segment value, which has to stand for one payment."""

import contextlib
import re
from typing import Any

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from streamcm import limits
from streamcm.errors import RowError
from streamcm.values import text
from streamcm.values.columns import Array, Column, text_bytes

NO_IDS = text.MISSING_MARKERS | {"undefined", "nil"}
_LONGEST_MARKER = max(map(len, NO_IDS))
# With an exponent, or with all the digits of a float that is too large to hold them.
_ROUNDED = r"-?[0-9](?:[.,][0-9]+[eE]\+?|[eE]\+)[0-9]+|(?:9[0-9]{15}|[0-9]{17,})\.0"
_is_rounded = re.compile(_ROUNDED).fullmatch
# Most ids are their own spelling, unless they are one of these words.
_is_plain = re.compile(
    rf"(?a)[-:_a-z0-9]{{1,{limits.TEXT_BYTES}}}+|\w{{1,{limits.TEXT_BYTES}}}+"
).fullmatch
_WORDS = NO_IDS | set(text.BOOLEANS)
_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
_UUID_DIGITS = [at for at in range(36) if at not in (8, 13, 18, 23)]


def as_id(value: Any) -> str:
    """
    >>> [as_id(value) for value in (7, "7.0", "007", "9B08923D-10C6-4FD9-94B2-B8FDA02F34A6")]
    ['7', '7', '007', '9b08923d-10c6-4fd9-94b2-b8fda02f34a6']
    """
    if type(value) is str and _is_plain(value) and value not in _WORDS:
        return value
    if type(value) is np.float32 and abs(value) >= 2**24:
        raise RowError("id", None, float(value), "a float that has lost digits: keep it as text")
    given = text.as_text(value, "id")
    if given is None:
        raise RowError("id", None, value, "but each logged row needs an id")
    if given in NO_IDS:
        raise RowError("id", None, given, "which stands for no id, and each logged row needs one")
    if _is_rounded(given):
        reason = "a number that has lost digits, so that payments share it: export ids as text"
        raise RowError("id", None, given, reason)
    return text.one_spelling(given)


def as_ids(block: Column) -> pa.Array:
    """`as_id` of each row. Only a block with an unusual id is taken row by row."""
    with contextlib.suppress(pa.ArrowException, UnicodeError, OverflowError, TypeError):
        ids = block if isinstance(block, pa.Array) else pa.array(block)
        if not ids.null_count and (usual := _usual(ids)) is not None:
            return usual
    if isinstance(block, pa.Array):
        is_narrow = block.type == pa.float32()
        block = block.to_numpy(zero_copy_only=False) if is_narrow else block.to_pylist()
    texts = []
    for row, value in enumerate(block):
        try:
            texts.append(as_id(value))
        except RowError as error:
            raise RowError("id", row, error.value, error.reason) from None
    return pa.array(texts, pa.string())


def canonical(ids: pa.Array) -> pa.Array:
    """Strings in the spelling of `as_id`, with none refused. If all have it, the same array."""
    content, lengths = text_bytes(ids)
    given = ids
    if content.view(np.int8).min(initial=127) <= ord(" "):  # bytes beyond ASCII are negative
        ids = pc.utf8_trim_whitespace(ids)
        content, lengths = text_bytes(ids)
    memory = content.tobytes()
    if b"." in memory or b"," in memory or b"E-" in memory:
        ids = pc.replace_substring_regex(ids, f"^(?:{text.PADDED_WHOLE})$", r"\1\2")
    if (lengths == 36).any() and any(letter in memory for letter in b"ABCDEF"):
        ids = pc.if_else(pc.match_substring_regex(ids, f"^{text.UUID}$"), pc.ascii_lower(ids), ids)
    if lengths.min(initial=6) <= len("False"):
        ids = pc.if_else(pc.is_in(ids, pa.array(text.BOOLEANS)), pc.ascii_lower(ids), ids)
    return given if ids is given or ids.equals(given) else ids


def _usual(ids: pa.Array) -> pa.Array | None:
    """The ids as text, or None unless a look at the whole block shows that all are good."""
    if pa.types.is_dictionary(ids.type):
        ids = ids.dictionary_decode()
    if isinstance(ids.type, pa.UuidType):
        return _uuid_text(_octets(ids.storage))
    if ids.type in (pa.binary(), pa.large_binary(), pa.binary(16)):
        octets = _octets(ids.cast(pa.binary(16)))
        return _uuid_text(octets) if (octets.max(axis=1) > 127).all() else None
    if ids.type == pa.float64() and np.abs(ids.to_numpy()).max(initial=0) < 2**53:
        ids = ids.cast(pa.int64())
    if pa.types.is_decimal(ids.type):
        ids = ids.cast(pa.decimal128(38, 0))
    if pa.types.is_integer(ids.type) or pa.types.is_decimal(ids.type):
        return ids.cast(pa.string())
    if ids.type not in (pa.string(), pa.large_string(), pa.string_view()):
        return None
    given = ids.cast(pa.string())
    memory = text_bytes(given)[0].tobytes()
    if b"." in memory or b"," in memory or b"+" in memory:  # noqa: SIM102
        if pc.match_substring_regex(given, rf"^[\s\pZ]*(?:{_ROUNDED})[\s\pZ]*$").true_count:
            return None
    ids = canonical(given)
    lengths = text_bytes(ids)[1]
    if lengths.max(initial=0) > limits.TEXT_BYTES:
        return None
    is_short = lengths.min(initial=limits.TEXT_BYTES) <= _LONGEST_MARKER
    return None if is_short and pc.is_in(ids, pa.array(NO_IDS)).true_count else ids


def _octets(ids: pa.Array) -> Array:
    return np.frombuffer(ids.buffers()[1], np.uint8, 16 * len(ids), 16 * ids.offset).reshape(-1, 16)


def _uuid_text(ids: Array) -> pa.Array:
    digits = _HEX_DIGITS[np.stack([ids >> 4, ids & 15], axis=2)]
    spelled = np.full((len(ids), 36), ord("-"), np.uint8)
    spelled[:, _UUID_DIGITS] = digits.reshape(-1, 32)
    ends = np.arange(0, spelled.size + 1, 36, dtype=np.int32)
    return pa.StringArray.from_buffers(len(ids), pa.py_buffer(ends), pa.py_buffer(spelled))
