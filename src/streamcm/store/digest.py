"""Tells whether two sets of cells hold equal counts, however they were batched or coded."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from streamcm.core.cells import Cells
from streamcm.core.columns import Array
from streamcm.store.ids import mixed
from streamcm.timeline.layout import HIDDEN, SILENT, Books, Layout

_MIXER = 0xD6E8FEB86659FD93


def fingerprint(*values: Any) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:24]


def _numbers(name: str, values: Sequence[Any]) -> Array:
    return np.array([int(fingerprint(name, value)[:16], 16) for value in values], np.uint64)


def digest(sections: Iterable[Iterable[Cells]], layout: Layout, books: Books) -> list[Any]:
    """The sums of n, w and amount, each cell weighted by a hash of its key.

    Being a sum, it does not mind how cells are split or ordered.
    """
    tables = {name: _numbers(name, book.values) for name, book in books.items() if name != "owner"}
    tables |= {name: _numbers(name, [*layout.labels, HIDDEN, SILENT]) for name in ("truth", "pred")}
    plain = {
        name: _numbers(name, [None])[0] | np.uint64(1) for name in ("window", "lag", "delay", "bin")
    }
    rows, w, amount = 0, 0.0, 0.0
    for section, chunks in enumerate(sections):
        for cells in (piece for chunk in chunks for piece in chunk.pieces(1 << 16)):
            key = np.full(len(cells), section, np.uint64)
            for name, table in tables.items():
                if name != "pred" or name in cells:
                    key += table[cells[name]]
            for name, factor in plain.items():
                key += cells[name].astype(np.uint64) * factor
            key = mixed(key, _MIXER)
            rows += int((key * cells["n"].astype(np.uint64)).sum())
            weight = 1 + key / 2.0**64
            w += float((weight * cells["w"]).sum())
            amount += float((weight * cells["amount"]).sum())
    return [f"{rows % 2**64:016x}", w, amount]


def same(a: Sequence[Any] | None, b: Sequence[Any] | None) -> bool:
    """Float sums may differ by the order of addition."""
    if a is None or b is None or a[0] != b[0]:
        return False
    return all(math.isclose(x, y, rel_tol=1e-11) for x, y in zip(a[1:], b[1:], strict=True))
