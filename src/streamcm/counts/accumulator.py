"""What makes an accumulator a plain value: `+`, `sum`, `copy` and a Parquet snapshot."""

import copy
import os
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any, Self

import pyarrow as pa

from streamcm.errors import InputError
lazy from streamcm import disk, sealed


class Accumulator:
    """Subclasses say how to absorb another of their kind, and what to write."""

    def _absorb(self, other: Self) -> None:
        """Add `other` in place, or raise and change nothing."""
        raise NotImplementedError

    def _footer(self) -> dict[str, Any]:
        """What a snapshot holds beside the cells."""
        raise NotImplementedError

    def to_arrow(self) -> pa.Table:
        """The counts as a tidy table, with a row for each cell that holds anything."""
        raise NotImplementedError

    def copy(self) -> Self:
        return copy.deepcopy(self)

    def __copy__(self) -> Self:
        return self.copy()

    def __iadd__(self, other: Self) -> Self:
        if type(other) is not type(self):
            raise InputError(f"cannot merge a {type(self).__name__} with a {type(other).__name__}")
        self._absorb(other.copy() if other is self else other)
        return self

    def __add__(self, other: Self) -> Self:
        if not isinstance(other, Accumulator):
            return NotImplemented
        return merge([self, other])

    def __radd__(self, zero: int) -> Self:
        return self.copy() if zero == 0 else NotImplemented

    def to_parquet(self, path: str | os.PathLike[str]) -> None:
        """Write a checksummed snapshot, whole or not at all. `streamcm.read_parquet` reads it."""

        disk.publish(Path(path), self._write, overwrite=True)

    def _write(self, file: IO[bytes]) -> None:

        table = self.to_arrow()
        footer = {"kind": type(self).__name__, "settings": self._footer()}
        columns = dict(zip(table.column_names, table.columns, strict=True))
        sealed.write(file, table.schema, [sealed.Content("counts", columns)], lambda: footer)


def merge[A: Accumulator](accumulators: Iterable[A]) -> A:
    """The sum of accumulators of one kind, which are left as they are.

    They are taken one at a time, so a generator of shards is never all in memory.
    """
    shards = iter(accumulators)
    first = next(shards, None)
    if not isinstance(first, Accumulator):
        found = "nothing" if first is None else f"a {type(first).__name__}"
        raise InputError(f"merge was given {found}; expected at least one accumulator")
    total = first.copy()
    for shard in shards:
        total += shard
    return total
