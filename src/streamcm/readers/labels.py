"""Labels and flags, however they are spelled. Each distinct spelling is read once, in Python."""

import functools
import re
from collections.abc import Sequence
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcm.limits import CLASSES
from streamcm.readers.text import MISSING, Survey, is_text, present, refuse, respelled

_MISSING = (*MISSING, "nan")
_WORDS = {"true": 1, "yes": 1, "false": 0, "no": 0}
_WHOLE = re.compile(r"([+-]?[0-9]{1,18})(?:\.0*|,00?)?")
_FRACTION = re.compile(r"[+-]?[0-9]*[.,][0-9]+(?:e[+-]?[0-9]+)?")


def as_number(text: str) -> int | float | None:
    """
    >>> [as_number(text) for text in ("1.0", "No", "-1", "0,83", "fraud")]
    [1, 0, -1, 0.83, None]
    """
    text = text.lower()
    if whole := _WHOLE.fullmatch(text):
        return int(whole[1])
    if _FRACTION.fullmatch(text):
        number = float(text.replace(",", "."))
        return None if "," in text and number.is_integer() else number  # 1,000 is not 1
    return _WORDS.get(text)


class Labels:
    """One column of labels. `seen` is shared by a file's columns, which must agree on case."""

    def __init__(self, declared: Sequence[int | str], survey: Survey, seen: dict[str, str]) -> None:
        self._declared, self._survey, self._seen = declared, survey, seen
        self._names = {label for label in declared if isinstance(label, str)}
        folded = [name.casefold() for name in self._names]
        self._by_case = {n.casefold(): n for n in self._names if folded.count(n.casefold()) == 1}

    def __call__(self, values: pa.Array) -> pa.Array:
        if not is_text(values):
            return values
        codes = values.dictionary_encode()
        spellings = _spellings(codes)
        if self._names:
            return respelled(codes, pa.array(map(self._declared_as, spellings), pa.string()))
        spellings = [None if _is_missing(text) else text for text in spellings]
        if self._declared or not any(spellings) or self._are_numbers:
            return _numbers(
                codes,
                spellings,
                "which is text among numbers: correct it, or list every label with --labels",
            )
        for at, text in enumerate(spellings):
            if text and (other := self._seen.setdefault(text.casefold(), text)) != text:
                _refuse_entry(
                    codes,
                    at,
                    f"which differs from {other!r} only in case: list the labels with --labels",
                )
        return respelled(codes, pa.array(spellings, pa.string()))

    @functools.cached_property
    def _are_numbers(self) -> bool:
        """The first label decides for the column: after `fraud`, `no` is text and not 0."""
        for text in self._survey():
            if len(labels := present(text, _MISSING).drop_null()):
                return as_number(labels[0].as_py()) is not None
        return True

    def _declared_as(self, text: str | None) -> str | None:
        if text is None or text in self._names:
            return text
        return self._by_case.get(text.casefold(), None if _is_missing(text) else text)


def flags(values: pa.Array) -> pa.Array:
    """Booleans, from 1/0, true/false or yes/no."""
    if pa.types.is_boolean(values.type):
        return values
    reason = "which is neither true nor false"
    codes = values.cast(pa.string()).dictionary_encode()
    spellings = [None if _is_missing(text) else text for text in _spellings(codes)]
    numbers = _numbers(codes, spellings, reason)
    if (bad := pc.and_(pc.not_equal(numbers, 0), pc.not_equal(numbers, 1))).true_count:
        refuse(values, bad, reason)
    return pc.equal(numbers, 1)


def _is_missing(text: str | None) -> bool:
    return text is None or text.lower() in _MISSING


def _spellings(codes: pa.DictionaryArray) -> list[str | None]:
    """The dictionary's entries, trimmed, with None for those that no row uses."""
    used = np.zeros(len(codes.dictionary), bool)
    used[codes.indices.drop_null().to_numpy()] = True
    if len(entries := np.flatnonzero(used)) > CLASSES:
        _refuse_entry(
            codes,
            int(entries[CLASSES]),
            f"one of more than {CLASSES:,} different labels: is this a column of ids or scores?",
        )
    texts = codes.dictionary.cast(pa.string()).to_pylist()
    return [text.strip() if text and use else None for text, use in zip(texts, used, strict=True)]


def _numbers(codes: pa.DictionaryArray, spellings: list[str | None], reason: str) -> pa.Array:
    numbers = [None if text is None else as_number(text) for text in spellings]
    for at, text in enumerate(spellings):
        if text is not None and numbers[at] is None:
            _refuse_entry(codes, at, reason)
    fractions = any(isinstance(number, float) for number in numbers)
    return pa.array(numbers).cast("float64" if fractions else "int64").take(codes.indices)


def _refuse_entry(codes: pa.DictionaryArray, entry: int, reason: str) -> NoReturn:
    refuse(codes, pc.equal(codes.indices, entry), reason)
