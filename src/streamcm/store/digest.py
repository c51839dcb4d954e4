"""Tells whether two sets of cells hold equal counts, however they were batched or coded."""

import functools
import hashlib
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from streamcm.core.cells import Cells
from streamcm.store.ids import mixed
from streamcm.timeline.layout import HIDDEN, SILENT, Books, Layout

_MIXER = 0xD6E8FEB86659FD93


def fingerprint(*values: Any) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:24]


@functools.lru_cache(1 << 17, typed=True)
def _number(name: str, value: Any) -> int:
    return int(fingerprint(name, value)[:16], 16)


class Digest:
    """The sums of n, w and amount, each cell weighted by a hash of its key.

    Being a sum, it does not mind how cells are split or ordered.
    """

    def __init__(self, layout: Layout, books: Books) -> None:
        self._values = {name: book.values for name, book in books.items() if name != "owner"}
        self._values |= {name: [*layout.labels, HIDDEN, SILENT] for name in ("truth", "pred")}
        self._rows, self._w, self._amount = 0, 0.0, 0.0

    def add(self, cells: Cells, section: int = 0) -> None:
        tables = {
            name: np.array([_number(name, value) for value in values.copy()], np.uint64)
            for name, values in self._values.items()
            if name != "pred" or name in cells
        }
        for piece in cells.pieces(1 << 16):
            key = np.full(len(piece), section, np.uint64)
            for name, table in tables.items():
                key += table.take(piece[name])
            for name in filter(piece.__contains__, ("window", "lag", "delay", "bin")):
                key += piece[name].astype(np.uint64) * np.uint64(_number(name, None) | 1)
            key = mixed(key, _MIXER)
            self._rows += int((key * piece["n"].astype(np.uint64)).sum())
            weight = 1 + (key >> np.uint64(11)).view(np.int64) / 2.0**53
            self._w += float((weight * piece["w"]).sum())
            self._amount += float((weight * piece["amount"]).sum())

    @property
    def value(self) -> list[Any]:
        return [f"{self._rows % 2**64:016x}", self._w, self._amount]


def digest(sections: Iterable[Iterable[Cells]], layout: Layout, books: Books) -> list[Any]:
    total = Digest(layout, books)
    for section, chunks in enumerate(sections):
        for cells in chunks:
            total.add(cells, section)
    return total.value


def same(a: Sequence[Any] | None, b: Sequence[Any] | None) -> bool:
    """Float sums may differ by the order of addition."""
    if a is None or b is None or a[0] != b[0]:
        return False
    return all(math.isclose(x, y, rel_tol=1e-11) for x, y in zip(a[1:], b[1:], strict=True))
