"""Named columns of equal length: what rows and cells have in common."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa

from streamcm.counts.kernel import Columns
from streamcm.counts.schema import CODE, SEGMENT, Field
from streamcm.values.columns import Array, constant, is_constant


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """Never changed in place. A declared column may be left out; any other name raises."""

    columns: Columns
    declared: ClassVar[Mapping[str, Field]]

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        names = dict.fromkeys(name for part in parts for name in part.columns)
        parts = [part for part in parts if part.columns]
        return cls({name: _joined([part[name] for part in parts]) for name in names})

    @classmethod
    def regrouped(cls, parts: Iterable[Self], size: int) -> Iterator[Self]:
        """The same lines in tables of about this size."""
        held: list[Self] = []
        length = 0
        for piece in (piece for part in parts for piece in part.pieces(2 * size)):
            held.append(piece)
            length += len(piece)
            if length >= size:
                held, length = [cls.concat(held)], 0
                yield held.pop()  # so that only its user keeps it in memory
        if held:
            yield cls.concat(held)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def __getitem__(self, name: str) -> Array:
        if name in self.columns:
            return self.columns[name]
        field = CODE if name.startswith(SEGMENT) else self.declared[name]
        return constant(field.default, len(self), field.dtype)

    def where(self, lines: Array) -> Self:
        """By a mask or by positions."""
        if lines.dtype == bool:
            if lines.all():
                return self
            lines = np.flatnonzero(lines)
        return type(self)({name: _taken(column, lines) for name, column in self.columns.items()})

    def cut(self, start: int, stop: int | None = None) -> Self:
        return type(self)({name: column[start:stop] for name, column in self.columns.items()})

    def pieces(self, size: int) -> Iterator[Self]:
        return (self.cut(start, start + size) for start in range(0, len(self), size))

    def replace(self, changes: Mapping[str, Array | None]) -> Self:
        """With columns set or, for None, left out."""
        columns = {**self.columns, **changes}
        return type(self)({name: column for name, column in columns.items() if column is not None})


def _taken(column: Array, lines: Array) -> Array:
    if is_constant(column):
        return constant(column[0], len(lines), column.dtype)
    return column.take(lines)


def _joined(parts: list[Array]) -> Array:
    """The `id` of logged rows is an Arrow array, which is cut and taken from as numpy's are."""
    if all(is_constant(part) and part[0] == parts[0][0] for part in parts):
        return constant(parts[0][0], sum(map(len, parts)), np.result_type(*parts))
    joined: Array = (pa.concat_arrays if isinstance(parts[0], pa.Array) else np.concatenate)(parts)
    return joined
