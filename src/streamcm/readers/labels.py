"""A column of labels as text. Each distinct spelling is read once, in Python."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcm.limits import CLASSES
from streamcm.readers.text import Survey, present, refuse
from streamcm.values.columns import is_text
from streamcm.values.labels import Label, from_text

_LETTERS_SURVEYED = 1000


class Labels:
    """`cases` is shared by all the label columns of a scan, which must agree on letter case."""

    def __init__(self, declared: Sequence[Label], survey: Survey, cases: dict[str, str]) -> None:
        self._declared, self._survey, self._cases = declared, survey, cases

    def __call__(self, values: pa.Array) -> pa.Array:
        if not is_text(values):
            return values
        codes = values.dictionary_encode()
        spellings = _spellings(codes)
        labels: list[Any] = [from_text(text, self._declared) for text in spellings]
        if self._declared:
            are_text = isinstance(self._declared[0], str)
        elif are_text := any(label is not None for label in labels) and self._are_text:
            labels = [None if from_text(text) is None else text.strip() for text in spellings]
        for at, label in enumerate(labels):
            if isinstance(label, str) and not are_text:
                _refuse_entry(codes, at, "which is text among numbers")
            if isinstance(label, str) and not self._declared:  # noqa: SIM102
                if (other := self._cases.setdefault(label.casefold(), label)) != label:
                    reason = f"which differs from {other!r} only in case: list them with `labels`"
                    _refuse_entry(codes, at, reason)
        if are_text:
            distinct = pa.array(labels, pa.string()).dictionary_encode()
            indices = distinct.indices.take(codes.indices)
            return pa.DictionaryArray.from_arrays(indices, distinct.dictionary)
        fractions = any(isinstance(label, float) for label in labels)
        return pa.array(labels).cast("float64" if fractions else "int64").take(codes.indices)

    @functools.cached_property
    def _are_text(self) -> bool:
        """The first label decides: after `fraud`, `no` is text. But `F` may come before `M`."""
        spellings = (text.as_py() for part in self._survey() for text in present(part).drop_null())
        for text in itertools.islice(spellings, _LETTERS_SURVEYED):
            is_text = isinstance(from_text(text), str)
            if is_text or not (len(text) == 1 and text.isalpha()):
                return is_text
        return False


def _spellings(codes: pa.DictionaryArray) -> list[str]:
    """The dictionary's entries, with those that no row uses empty."""
    used = np.zeros(len(codes.dictionary), bool)
    used[codes.indices.drop_null().to_numpy()] = True
    if len(entries := np.flatnonzero(used)) > CLASSES:
        reason = (
            f"one of more than {CLASSES:,} different labels: is this a column of ids or scores?"
        )
        _refuse_entry(codes, int(entries[CLASSES]), reason)
    texts = codes.dictionary.cast(pa.string()).to_pylist()
    return [text if text and use else "" for text, use in zip(texts, used, strict=True)]


def _refuse_entry(codes: pa.DictionaryArray, entry: int, reason: str) -> NoReturn:
    refuse(codes, pc.equal(codes.indices, entry), reason)
