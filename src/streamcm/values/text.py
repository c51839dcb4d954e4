"""Values that are kept as text: model names, segment values and the text of ids."""

import datetime
import decimal
import enum
import re
import unicodedata
import uuid
from typing import Any

import numpy as np
import pyarrow as pa

from streamcm import limits
from streamcm.errors import RowError
from streamcm.values.columns import is_missing

# How databases, spreadsheets, Python and R write that there is no value. `none` may be a class.
MISSING_MARKERS = frozenset(
    spelled(marker)
    for marker in ("", "NA", "N/A", "#N/A", "<NA>", "NULL", r"\N", "NaN", "NaT")
    for spelled in (str, str.lower, str.upper, str.title)
) | {"None", "NA_character_", "NA_integer_", "NA_real_"}

# A whole number as a float or decimal column writes it: 5411.0, 7.000000000, 7,00 and 0E-9.
PADDED_WHOLE = r"(-?[1-9][0-9]*|0)(?:\.0+|,00?)|(0)E-[0-9]+"
UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
BOOLEANS = ("True", "TRUE", "False", "FALSE")

_RESPELLED = re.compile("|".join((PADDED_WHOLE, UUID, *BOOLEANS)))


def plain(value: Any, name: str) -> Any:
    """The Python value inside a numpy, Arrow or tensor scalar, an enum, bytes or a decimal."""
    if isinstance(value, pa.Scalar):
        value = value.as_py()
    elif isinstance(value, np.datetime64):
        value = (value.astype("M8[us]") if value.dtype == "M8[ns]" else value).item()
    elif hasattr(value, "item"):
        if value.ndim:
            raise RowError(name, None, value, "which is an array where one value was expected")
        value = value.item()
    elif isinstance(value, enum.Enum):
        value = value.value
    if isinstance(value, bytes):
        if len(value) == 16 and not (value.isascii() and value.decode().isprintable()):
            return uuid.UUID(bytes=value)
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise RowError(name, None, value, "which is not UTF-8 text") from None
    if isinstance(value, decimal.Decimal):
        return int(value) if value.is_finite() and value == int(value) else float(value)
    return value


def as_text(value: Any, name: str) -> str | None:
    """A value's text, without the spaces around it. Empty text is missing.

    >>> [as_text(value, "model") for value in (7, 7.0, "2.0", " v1 ", True, "")]
    ['7', '7', '2.0', 'v1', 'true', None]
    """
    if type(value) is not str:
        value = plain(value, name)
        if is_missing(value):
            return None
        if isinstance(value, bool):
            return "true" if value else "false"
        if isinstance(value, float) and value.is_integer():
            if abs(value) >= 2**53:
                raise RowError(name, None, value, "a float that has lost digits: keep it as text")
            return str(int(value))
        if not isinstance(value, str | int | float | datetime.date | uuid.UUID):
            raise RowError(name, None, value, "which is neither text nor a number")
    return checked(str(value), name).strip() or None


def checked(text: str, name: str) -> str:
    """Text that a Parquet file can hold, and that is within the limit."""
    if len(text) > limits.TEXT_BYTES or not text.isascii():
        try:
            size = len(text.encode())
        except UnicodeEncodeError:
            raise RowError(name, None, text, "which is not valid Unicode") from None
        if size > limits.TEXT_BYTES:
            raise RowError(name, None, text, f"which is over {limits.TEXT_BYTES:,} bytes long")
    return text


def as_segment(value: Any, name: str) -> str | None:
    """A segment value, which is the same however a whole number, a UUID or a boolean was stored.

    >>> [as_segment(value, "mcc") for value in (5411, "5411.0", "007", "1.10", "TRUE", "NA")]
    ['5411', '5411', '007', '1.10', 'true', 'NA']
    """
    text = as_text(value, name)
    return text and segment_spelling(text)


def segment_spelling(text: str) -> str | None:
    """`NA` may be a country, but `NaN` is how a float column writes that it has no value."""
    return None if text in ("", "NaN") else one_spelling(unicodedata.normalize("NFC", text))


def one_spelling(text: str) -> str:
    match = _RESPELLED.fullmatch(text)
    return (match[1] or match[2] or text.lower()) if match else text
