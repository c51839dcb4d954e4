"""Tells whether two sets of cells or rows are equal, however they were batched or coded.

Part of the file format: with other arithmetic, what a store has taken would count again.
"""

import functools
import hashlib
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from streamcm.counts.cells import Cells
from streamcm.counts.kernel import Index
from streamcm.counts.rows import Rows
from streamcm.counts.schema import HIDDEN, MEASURES, SILENT
from streamcm.store.hashing import mixed
from streamcm.timeline.settings import Codebooks, Settings
from streamcm.values.columns import Array

_MIXER = 0xD6E8FEB86659FD93


def fingerprint(*values: Any) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:24]


@functools.lru_cache(1 << 17, typed=True)
def _number(name: str, value: Any) -> int:
    return int(fingerprint(name, value)[:16], 16)


class Digest:
    """The sums of n, w, w2 and amount, each cell weighted by a hash of its key.

    Being a sum, it does not mind how cells are split or ordered.
    """

    def __init__(self, settings: Settings, codebooks: Codebooks) -> None:
        self._settings, self._codebooks = settings, codebooks
        self._rows, self._sums = 0, dict.fromkeys(MEASURES, 0.0)

    def add(self, cells: Cells, section: int = 0) -> None:
        for piece in cells.pieces(1 << 18):
            key = _coded(piece, self._settings, self._codebooks) + np.uint64(section)
            for name in filter(piece.__contains__, ("window", "lag", "delay", "bin")):
                key += piece[name].astype(np.uint64) * np.uint64(_number(name, None) | 1)
            key = mixed(key, _MIXER)
            self._rows += int((key * piece["n"].astype(np.uint64)).sum())
            weight = 1 + (key >> np.uint64(11)).view(np.int64) / 2.0**53
            for name in self._sums:
                self._sums[name] += float((weight * piece[name]).sum())

    @property
    def value(self) -> list[Any]:
        return [f"{self._rows % 2**64:016x}", *self._sums.values()]


def _coded(cells: Cells | Rows, settings: Settings, codebooks: Codebooks) -> Array:
    """A number for the labels, the model and the segments of each row, whatever their codes."""
    labels = [*settings.labels, HIDDEN, SILENT]
    known = {name: book.values.copy() for name, book in codebooks.items() if name != "owner"}
    known |= {"truth": labels} | ({"pred": labels} if "pred" in cells else {})
    keys = {name: cells[name] for name in known}
    index = Index(keys)
    if is_few := index.size < index.rows // 8:  # then one look-up a row serves all columns
        keys = index.split(np.arange(index.size))
    key = np.zeros(len(keys["truth"]), np.uint64)
    for name, values in known.items():
        key += np.array([_number(name, v) for v in values], np.uint64).take(keys[name])
    return key.take(index.numbers()) if is_few else key


def digest(
    sections: Iterable[Iterable[Cells]], settings: Settings, codebooks: Codebooks
) -> list[Any]:
    total = Digest(settings, codebooks)
    for section, chunks in enumerate(sections):
        for cells in chunks:
            total.add(cells, section)
    return total.value


def row_hashes(rows: Rows, settings: Settings, codebooks: Codebooks) -> int:
    """The sum of a hash of each whole row, with its exact time, `score` and so on."""
    key = _coded(rows, settings, codebooks)
    for name in ("time", "label_time", "score", "amount", "w", "hidden"):
        if name in rows:
            key += (rows[name].astype(np.int64) if name == "hidden" else rows[name]).view(np.uint64)
            key = mixed(key, _number(name, None) | 1)
    return int(key.sum())


def same(a: Sequence[Any] | None, b: Sequence[Any] | None) -> bool:
    """Float sums may differ by the order of addition."""
    if a is None or b is None or a[0] != b[0]:
        return False
    return all(math.isclose(x, y, rel_tol=1e-11) for x, y in zip(a[1:], b[1:], strict=True))
