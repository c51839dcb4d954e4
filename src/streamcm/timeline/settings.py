"""The settings that give a Timeline's cells their meaning, and have to agree for a merge."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import numpy as np

from streamcm import limits
from streamcm.counts.cells import Cells
from streamcm.counts.schema import HIDDEN, SEGMENT, SILENT
from streamcm.counts.table import Table
from streamcm.errors import InputError
from streamcm.values import times
from streamcm.values.bins import Bins
from streamcm.values.codebook import LabelBook, SegmentBook, TextBook, brief
from streamcm.values.columns import Array, looked_up
from streamcm.values.labels import Label, as_label

type Codebooks = dict[str, TextBook]  # by key column: "model", and "by:country" for a segment


@dataclasses.dataclass(frozen=True)
class Settings:
    step: int  # the length of a window
    by: tuple[str, ...]
    labels: tuple[Label, ...]
    pos_label: Label | None
    bins: Bins
    presume: Label | None
    matures: int | None

    @staticmethod
    def of(
        every: Any = "1h",
        by: Any = (),
        labels: Any = None,
        pos_label: Any = None,
        edges: Any = None,
        presume: Any = None,
        matures: Any = None,
    ) -> Settings:
        step = times.duration(every, "every")
        if times.DAY % step or step % times.SECOND:
            raise InputError(
                f"every is {every!r}, but stored windows have to divide a day: "
                "store '1h' or '1d', and ask metrics for longer periods"
            )
        codebook = LabelBook((0, 1) if labels is None else labels)
        if len(codebook) < 2:
            raise InputError(f"labels is {codebook.values}; expected at least two")
        if len(codebook) > 2 and edges is not None:
            raise InputError("`edges` are for scores, which need exactly two labels")
        if labels is None and as_label(pos_label, "pos_label") not in (None, 0, 1):
            raise InputError(f"pos_label is {pos_label!r}: list the classes with `labels`")
        presumed = as_label(presume, "presume")
        if presumed is not None and presumed not in codebook.codes:
            raise InputError(
                f"presume is {presumed!r}, not among the labels {brief(codebook.values)}"
            )
        if presumed is not None and matures is None:
            raise InputError("`presume` needs `matures`, such as '120d': how long labels may take")
        return Settings(
            step,
            segment_names(by),
            tuple(codebook.values),
            codebook.positive(codebook.checked_positive(pos_label)),
            Bins.of(edges),
            presumed,
            None if matures is None else times.duration(matures, "matures"),
        )

    def to_json(self) -> dict[str, Any]:
        """The arguments of `of`."""
        return {
            "every": times.spell(self.step),
            "by": list(self.by),
            "labels": list(self.labels),
            "pos_label": self.pos_label,
            "edges": self.bins.to_json(),
            "presume": self.presume,
            "matures": self.matures and times.spell(self.matures),
        }

    @functools.cached_property
    def segments(self) -> list[str]:
        """The key columns of the segments."""
        return [SEGMENT + name for name in self.by]

    def new_codebooks(self) -> Codebooks:
        return {"model": TextBook()} | {key: SegmentBook() for key in self.segments}

    @property
    def positive(self) -> int:
        if self.pos_label is None:
            raise InputError(f"which of {brief(self.labels)} is positive? Give `pos_label`")
        return self.labels.index(self.pos_label)

    def presuming(self, cells: Cells) -> Cells:
        """With silence counted as the presumed label, if there is one."""
        if self.presume is None:
            return cells
        truth = cells["truth"]
        presumed = np.int16(self.labels.index(self.presume))
        return cells.replace({"truth": np.where(truth == SILENT, presumed, truth)})

    def boundary(self, time: Any, name: str) -> int:
        """The window that starts at `time`."""
        window, inside = divmod(times.instant(time, name), self.step)
        if inside:
            before, after = (times.iso((window + i) * self.step) for i in (0, 1))
            raise InputError(
                f"{name} is inside a {times.spell(self.step)} window: use {before} or {after}"
            )
        return window

    def united(self, other: Settings, problem: str = "cannot merge") -> Settings:
        """The settings of a merge. Only the labels may differ, and what one side leaves out."""
        if other is self or other == self:
            return self
        ours, theirs = self.to_json(), other.to_json()
        labels = LabelBook(self.labels).united(LabelBook(other.labels)).values
        for name in ours.keys() - {"labels"}:
            a, b = ours[name], theirs[name]
            if name == "edges":
                a, b = self.bins, other.bins
            if None in (a, b):
                ours[name] = b if a is None else a
            elif (sorted(a) != sorted(b)) if name == "by" else (a != b):
                raise InputError(f"{problem}: {name} differs, {a!r} and {b!r}")
        return Settings.of(**ours | {"labels": labels})


def segment_names(by: Any) -> tuple[str, ...]:
    names = (by,) if isinstance(by, str) else tuple(by or ())
    for name in names:
        if not isinstance(name, str) or not name or names.count(name) > 1:
            raise InputError(f"by is {by!r}; expected distinct column names")
    return names


def column_name(segment: str, taken: Iterable[str]) -> str:
    """A segment's column in a table. It gives way to the others, so any name is safe for good.

    >>> column_name("country", ["n", "recall"]), column_name("Recall", ["n", "recall"])
    ('country', 'segment_Recall')
    """
    others = {name.lower() for name in taken}  # SQL ignores letter case
    while segment.lower() in others:
        segment = f"segment_{segment}"
    return segment


def check_room(codebooks: Codebooks, coming: Codebooks) -> None:
    for key, codebook in coming.items():
        known = codebooks[key].codes
        if (
            len(known) + sum(value not in known for value in codebook.values)
            > limits.SEGMENT_VALUES + 1
        ):
            raise InputError(
                f"{key.removeprefix('by:')} would have more than {limits.SEGMENT_VALUES:,} "
                "distinct values, which is the limit: is it an id?"
            )


def label_table(old: tuple[Label, ...], new: tuple[Label, ...]) -> Array | None:
    """New codes by old code, or None if they are the same. Negative codes stay."""
    if old == new[: len(old)]:
        return None
    codes = {label: code for code, label in enumerate(new)}
    return np.array([*(codes.get(label, SILENT) for label in old), HIDDEN, SILENT], np.int16)


class Recode(Protocol):
    def __call__[T: Table](self, table: T, /) -> T: ...


def recoding(
    old_labels: tuple[Label, ...],
    old: Mapping[str, TextBook],
    labels: tuple[Label, ...],
    codebooks: Codebooks,
) -> Recode:
    """What moves rows or cells from the old codes to those of `codebooks`, which gain any new value."""
    tables = {}
    if (table := label_table(old_labels, labels)) is not None:
        tables = {"truth": table, "pred": table}
    for name, codebook in old.items():
        if (
            codebook is not codebooks[name]
            and codebook.values != codebooks[name].values[: len(codebook)]
        ):
            codes = [codebooks[name].admit(value) for value in codebook.values.copy()]
            if codes != list(range(len(codes))):
                tables[name] = np.array(codes, np.int32)
    return functools.partial(_recoded, tables)


def _recoded[T: Table](codes: dict[str, Array], table: T) -> T:
    return table.replace(
        {name: looked_up(new, table[name]) for name, new in codes.items() if name in table}
    )
