"""Labels and segment values as small integers."""

import os
import threading
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamcm import limits
from streamcm.errors import InputError, RowError
from streamcm.values.columns import Array, Column, as_column, constant, cut, factorize, occurring
from streamcm.values.labels import Label, as_label, from_text
from streamcm.values.text import as_segment, as_text, segment_spelling

MISSING = -1
UNKNOWN = -2
_UNSEEN = -3
_FEW = 64  # values, which are quicker to look up than to find in a block

_admitting = threading.RLock()  # blocks are encoded on several threads


def _unlock_in_child() -> None:
    global _admitting
    _admitting = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_in_child)


class Codebook:
    """Values in order of arrival. A value's code is its position."""

    def __init__(self, values: Iterable[Any] = ()) -> None:
        self.values: list[Any] = list(values)
        self.codes: dict[Any, int] = {value: code for code, value in enumerate(self.values)}
        self._last: tuple[Any, Array | None, bool] = (None, None, False)

    def __len__(self) -> int:
        return len(self.values)

    def code(self, value: Any, name: str) -> int:
        """The code of a user's value, which is checked and admitted if it is new."""
        raise NotImplementedError

    def add(self, value: Any) -> int:
        """The code of a value that has been checked already."""
        with _admitting:
            if value not in self.codes:
                self.values.append(value)
                self.codes[value] = len(self.values) - 1
            return self.codes[value]

    def forget(self, size: int) -> None:
        """Undo the admissions of a refused update."""
        while len(self.values) > size:
            del self.codes[self.values.pop()]
        self._last = (None, None, False)

    def encode(self, block: Column, name: str) -> Array:
        """The code of each row. Each distinct value is looked at once."""
        raw, values = self._factorize(block)
        last, table, complete = self._last
        if not (complete and type(last) is type(values) and last == values):
            table = self._translate(raw, values, name)
            complete = bool(table.min() > _UNSEEN)
            if np.array_equal(table, np.arange(len(table))):
                table = None
            self._last = (None if isinstance(values, list) else values, table, complete)
        return raw if table is None else table.take(raw)

    def _factorize(self, block: Column) -> tuple[Array, Any]:
        return factorize(block)

    def _translate(self, raw: Array, values: Any, name: str) -> Array:
        is_arrow = isinstance(values, pa.Array)
        if len(values) <= _FEW or len(values) <= 4 * len(occurring(raw)):
            # Look all of them up, so that the table can be reused.
            values, is_arrow = values.to_pylist() if is_arrow else values, False
            find = self.codes.get
            found = [find(v, _UNSEEN) if isinstance(v, (int, str)) else _UNSEEN for v in values]
            table = np.array(found, np.int32)
            if table.min() > _UNSEEN:
                return table
        else:
            table = np.full(len(values), _UNSEEN, np.int32)
        used = occurring(raw)
        used = used[table[used] == _UNSEEN]
        new = values.take(used).to_pylist() if is_arrow else [values[i] for i in used.tolist()]
        for index, value in zip(used.tolist(), new, strict=True):
            try:
                table[index] = self.code(value, name)
            except RowError as error:
                row = int(np.argmax(raw == index))
                raise RowError(name, row, error.value, error.reason) from None
        return table


class TextBook(Codebook):
    """Model names, or other text. Null is a value of its own, and is code 0."""

    def __init__(self, values: Iterable[str | None] = (None,)) -> None:
        super().__init__(values)

    def spelled(self, value: Any, name: str) -> str | None:
        """The text under which a user's value is kept."""
        return as_text(value, name)

    def stored(self, text: str | None) -> str | None:
        """The text under which a value from a store is kept. What was stored is never refused."""
        return text

    def admit(self, text: str | None) -> int:
        """The code of a value from a store or from another codebook."""
        return self.codes.get(text) or self.add(self.stored(text))

    def _factorize(self, block: Column) -> tuple[Array, Any]:
        codes, values = factorize(block)
        may_be_bool = isinstance(block, list) and (
            not isinstance(values, list) or any(type(v) is not str for v in values)
        )
        if may_be_bool and {bool, np.bool} & set(map(type, block)):
            # True is not 1 here, though Python finds them equal.
            return factorize([as_text(v, "") if type(v) in (bool, np.bool) else v for v in block])
        return codes, values

    def code(self, value: Any, name: str) -> int:
        text = self.spelled(value, name)
        if text not in self.codes and len(self) > limits.SEGMENT_VALUES:
            reason = f"past the limit of {limits.SEGMENT_VALUES:,} distinct values: is this an id?"
            raise RowError(name, None, text, reason)
        return self.add(text)

    def trusted(self, column: pa.DictionaryArray) -> Array:
        """The codes of a column that streamcm wrote."""
        table = np.array([*map(self.admit, column.dictionary.to_pylist()), 0], np.int32)
        indices = column.indices
        if len(table) == 2 and not indices.null_count:
            return constant(table[0], len(indices), np.int32)
        return table.take(np.asarray(indices.fill_null(-1) if indices.null_count else indices))

    def ranks(self) -> Array:
        """Each code's place in sorted order, with null last."""
        order = [*sorted(range(1, len(self)), key=self.values.__getitem__), 0]
        return np.argsort(order)

    def decode(self, codes: Array) -> pa.Array:
        positions = codes.astype(np.int32)
        positions -= 1
        indices = pa.array(positions, mask=positions < 0 if positions.min(initial=0) < 0 else None)
        return pa.DictionaryArray.from_arrays(
            indices, pa.array(self.values[1:], pa.string()), safe=False
        )


class SegmentBook(TextBook):
    """The values of one segment. Two spellings that an older store kept apart get one code."""

    def spelled(self, value: Any, name: str) -> str | None:
        return as_segment(value, name)

    def stored(self, text: str | None) -> str | None:
        return segment_spelling((text or "").strip())


class LabelBook(Codebook):
    """Class labels: declared, and then closed to others, or discovered as they come."""

    def __init__(
        self, labels: Any = None, missing: str = "error", unknown: str = "error", hint: str = ""
    ) -> None:
        super().__init__()
        for name, policy in (("missing", missing), ("unknown", unknown)):
            if policy not in ("error", "skip"):
                raise InputError(f"{name} is {policy!r}; expected 'error' or 'skip'")
        self.missing, self.unknown, self.hint = "error", "error", hint
        self.declared = False
        if labels is not None:
            column = as_column(labels, "labels")
            for row, label in enumerate(cut(column, 0, len(column))):
                if self.code(label, "labels") != row:
                    raise InputError(f"labels has {label!r} twice")
            if not self.values:
                raise InputError("labels is empty: list them, or leave the argument out")
            self.declared = True
        self.missing, self.unknown = missing, unknown

    def code(self, value: Any, name: str) -> int:
        label = self._meant(as_label(value, name), name)
        if label is None:
            if self.missing == "skip":
                return MISSING
            raise RowError(name, None, value, f"a missing label{self.hint}")
        if label in self.codes:
            return self.codes[label]
        with _admitting:
            if self.values and type(label) is not type(self.values[0]):
                kind = "text (str) among numbers" if type(label) is str else "a number among text"
                raise RowError(name, None, label, f"{kind}: the labels are {brief(self.values)}")
            if self.declared:
                if self.unknown == "skip":
                    return UNKNOWN
                reason = f"which is not among the labels {brief(self.values)}"
                raise RowError(name, None, label, reason)
            if len(self) >= limits.CLASSES:
                reason = f"past the limit of {limits.CLASSES:,} classes: is this an id?"
                raise RowError(name, None, label, reason)
            return self.add(label)

    def _meant(self, label: Label | None, name: str) -> Label | None:
        """Text that would be refused is read as a file's is: among 0 and 1, "yes" is 1."""
        is_closed = self.declared and self.unknown == "error"
        if is_closed and isinstance(label, str) and label not in self.codes:
            return as_label(from_text(label, self.values), name)
        return label

    def to_json(self) -> dict[str, Any]:
        policies = {"missing": self.missing, "unknown": self.unknown}
        return {"labels": self.values, "declared": self.declared, **policies}

    @staticmethod
    def from_json(saved: dict[str, Any], hint: str = "") -> LabelBook:
        codebook = LabelBook(saved["labels"] or None, saved["missing"], saved["unknown"], hint)
        codebook.declared = saved["declared"]
        return codebook

    def ordered(self) -> list[Label]:
        """The declared order, else sorted. A 0/1 stream that has seen one class is binary."""
        if self.declared:
            return list(self.values)
        if self.values in ([0], [1], [-1]):
            return [min(self.values[0], 0), 1]
        return sorted(self.values)

    def united(self, other: LabelBook) -> LabelBook:
        """The labels of a merge: differing lists give their sorted union."""
        values = {*self.values, *other.values}
        if len({type(value) for value in values}) > 1:
            raise InputError(
                f"cannot merge text labels with numbers: {brief(self.values)} "
                f"and {brief(other.values)}"
            )
        orders = {tuple(codebook.values) for codebook in (self, other) if codebook.declared}
        order = orders.pop() if len(orders) == 1 else ()
        codebook = LabelBook(None, self.missing, self.unknown, self.hint)
        for label in order if len(order) == len(values) else sorted(values):
            codebook.code(label, "labels")
        codebook.declared = self.declared or other.declared
        return codebook

    def checked_positive(self, pos_label: Any) -> Label | None:
        label = as_label(pos_label, "pos_label")
        if label is not None and self.declared and label not in self.codes:
            raise InputError(f"pos_label is {label!r}, not among the labels {brief(self.values)}")
        return label

    def positive(self, pos_label: Label | None) -> Label | None:
        """The positive label: the one given, else 1 for 0/1, ±1 and boolean labels."""
        if pos_label is None and len(self) <= 2:
            seen = set(self.values)
            return 1 if seen <= {0, 1} or seen <= {-1, 1} else None
        return pos_label


def merged_positive(a: Label | None, b: Label | None, implied: Iterable[Label | None]) -> Any:
    """The `pos_label` of a merge. `implied` has that of each side that has seen a label."""
    positives = {label for label in (a, b, *implied) if label is not None}
    if len(positives) > 1:
        shown = " and ".join(sorted(map(repr, positives)))
        raise InputError(f"cannot merge: pos_label differs, {shown}")
    return b if a is None else a


def label_array(labels: Sequence[Label]) -> pa.Array:
    return pa.array(labels, pa.string() if labels and type(labels[0]) is str else pa.int64())


def brief(labels: Sequence[Any]) -> str:
    shown = ", ".join(map(repr, labels[:10]))
    return f"[{shown}, ... {len(labels):,} in all]" if len(labels) > 10 else f"[{shown}]"
