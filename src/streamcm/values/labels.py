"""Labels and flags: what a value is as one, and what text says as one."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamcm.errors import RowError
from streamcm.values import text
from streamcm.values.columns import Array, Column, factorize, is_missing

type Label = int | str

_WORDS = {"true": 1, "t": 1, "yes": 1, "y": 1, "false": 0, "f": 0, "no": 0, "n": 0}
_WHOLE = re.compile(r"([+-]?[0-9]{1,18})\.?")
_FLOAT = re.compile(r"[+-]?(?:[0-9]*[.,][0-9]+(?:e[+-]?[0-9]{1,2})?|[0-9]e[+-][0-9]{1,2})")


def as_label(value: Any, name: str) -> Label | None:
    """True, 1 and 1.0 are one label, and text is another. None is a missing one."""
    value = text.plain(value, name)
    if isinstance(value, str):
        return text.checked(str(value), name)
    if is_missing(value):
        return None
    if isinstance(value, float) and not value.is_integer():
        way_out = (
            "give it as `y_score` with a `threshold`" if name == "y_pred" else "labels are whole"
        )
        raise RowError(name, None, value, f"which looks like a score: {way_out}")
    if not isinstance(value, int | float) or not -(2**63) <= value < 2**63:
        raise RowError(name, None, value, "but a label is text or a whole number of 64 bits")
    return int(value)


def from_text(spelled: str, labels: Sequence[Label] = ()) -> Label | float | None:
    """What a cell or an option says, given the labels that it may be. None is a missing label.

    Unless the labels are text, a number is a number, and words for yes and no are 1 and 0.

    >>> [from_text(spelled) for spelled in ("1.0", "No", "t", "0,83", "None", "fraud")]
    [1, 0, 1, 0.83, None, 'fraud']
    >>> [from_text(spelled, ["no", "NA"]) for spelled in (" No", "NA", "NULL", "1")]
    ['no', 'NA', None, '1']
    """
    if spelled in labels:
        return spelled
    spelled = spelled.strip()
    if labels and isinstance(labels[0], str):
        alike = [label for label in labels if str(label).casefold() == spelled.casefold()]
        return alike[0] if len(alike) == 1 else None if _is_marker(spelled, labels) else spelled
    return None if _is_marker(spelled, labels) else _number(spelled)


def from_option(value: Any, labels: Sequence[Label] | None) -> Any:
    """A label that was typed, read as a cell is. But a marker such as `NA` is not dropped."""
    label = from_text(value, labels or ()) if isinstance(value, str) else None
    return value if label is None else label


def from_list(names: Sequence[str]) -> list[Label]:
    """The labels that an option lists. Words stay words, since they were asked for.

    >>> from_list(["0", "1.0"]), from_list(["false", "true"]), from_list(["no", "yes"])
    ([0, 1], [0, 1], ['no', 'yes'])
    """
    spellings = [text.one_spelling(name.strip()) for name in names]
    if all(re.fullmatch(r"-?[1-9][0-9]{0,17}|0|true|false", name) for name in spellings):
        return [int(_number(name)) for name in spellings]
    return [name.strip() for name in names]


def flags(block: Column, name: str) -> Array:
    """A block of booleans, from anything that is the label 1 or 0."""
    codes, values = factorize(block)
    values = values.to_pylist() if isinstance(values, pa.Array) else values
    said = (from_text(value) if isinstance(value, str) else value for value in values)
    table = np.array([-1 if is_missing(v) or v not in (0, 1) else int(v) for v in said], np.int8)
    numbers: Array = table.take(codes)
    if numbers.min() < 0:
        row = int(numbers.argmin())
        raise RowError(name, row, values[codes[row]], "which is neither true nor false")
    return numbers.view(bool)


def _is_marker(spelled: str, labels: Sequence[Label]) -> bool:
    return spelled in text.MISSING_MARKERS and spelled not in labels


def _number(spelled: str) -> int | float | str:
    """The number that text spells, else the text."""
    word = text.one_spelling(spelled).lower()
    if whole := _WHOLE.fullmatch(word):
        return int(whole[1])
    if _FLOAT.fullmatch(word):
        number = float(word.replace(",", "."))
        if not number.is_integer():
            return number
        if "," not in word and abs(number) < 2**53:  # 1,000 is not 1
            return int(number)
    return _WORDS.get(word, spelled)
