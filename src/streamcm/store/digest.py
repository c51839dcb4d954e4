"""Tells whether two sets of cells are equal, however they were batched or coded."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamcm.counts.schema import HIDDEN, MEASURES, SILENT
from streamcm.counts.table import Table
from streamcm.store.hashing import mixed, number_of
from streamcm.timeline.settings import Codebooks, Settings
from streamcm.timeline.timeline import Timeline
from streamcm.values.columns import Array

type Digest = list[Any]


def digest(timeline: Timeline) -> Digest:
    """The sums of n and of each measure, with each cell weighted by a hash of its key.

    Being a sum, it does not mind how cells are split or ordered.
    """
    rows, sums = 0, dict.fromkeys(MEASURES, 0.0)
    for section, pile in enumerate(timeline.piles()):
        for cells in (piece for chunk in pile.chunks() for piece in chunk.pieces(1 << 18)):
            key = cell_hashes(cells, timeline.settings, timeline.codebooks, section)
            rows += int((key * cells["n"].astype(np.uint64)).sum())
            weight = 1 + (key >> np.uint64(11)).view(np.int64) / 2.0**53
            for name in sums:
                sums[name] += float((weight * cells[name]).sum())
    return [f"{rows % 2**64:016x}", *sums.values()]


def cell_hashes(cells: Table, settings: Settings, codebooks: Codebooks, section: int = 0) -> Array:
    key = coded(cells, settings, codebooks) + np.uint64(section)
    for name in ("window", "lag", "delay", "bin"):
        if name in cells:
            key += cells[name].astype(np.uint64) * np.uint64(number_of(name, None) | 1)
    return mixed(key)


def coded(table: Table, settings: Settings, codebooks: Codebooks) -> Array:
    """A number for the labels, the model and the segments of each line, whatever their codes."""
    labels = [*settings.labels, HIDDEN, SILENT]
    known = {name: codebooks[name].values.copy() for name in ("model", *settings.segments)}
    known |= {"truth": labels} | ({"pred": labels} if "pred" in table else {})
    key = np.zeros(len(table), np.uint64)
    for name, values in known.items():
        key += np.array([number_of(name, value) for value in values], np.uint64).take(table[name])
    return key


def same(a: Sequence[Any], b: Sequence[Any]) -> bool:
    """Float sums may differ by the order of addition. An older digest may lack a measure."""
    sums = zip(a[1:], b[1:], strict=False)
    return a[0] == b[0] and all(math.isclose(x, y, rel_tol=1e-11) for x, y in sums)
