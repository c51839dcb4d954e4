"""A log's Bloom filter: which ids it surely lacks, from 32 bytes read for each.

It is a split-block filter. An id sets one bit in each of the first seven words of a line, and the
eighth word is the line's checksum, so that a line can be trusted on its own.
"""

import numpy as np

from streamcm.counts.kernel import run_starts
from streamcm.values.columns import Array

LINE = 32  # bytes
_IDS = 12  # to a line, at which one stranger in a thousand passes
_SALTS = np.arange(1, 15, 2, dtype=np.uint32) * np.uint32(0x9E3779B1)


def bits(h2: Array) -> Array:
    """The line that each id would make on its own, as four 64-bit words."""
    lines = np.zeros((len(h2), 8), np.uint32)
    for word in range(7):
        lines[:, word] = np.uint32(1) << ((h2 >> 5 * word).astype(np.uint32) & np.uint32(31))
    return lines.view(np.uint64)


def line_of(h1: Array, lines: int) -> Array:
    """It rises with `h1`."""
    return np.asarray(((h1 >> 32) + 2**31) * lines >> 32)


def build(h1: Array, h2: Array) -> Array:
    """From ids in the order of `h1`."""
    lines = np.zeros((len(h1) // _IDS + 1, 4), np.uint64)
    line = line_of(h1, len(lines))
    starts = np.flatnonzero(run_starts(line))
    lines[line[starts]] = np.bitwise_or.reduceat(bits(h2), starts)
    lines.view(np.uint32)[:, 7] = _checksums(lines)
    return lines


def _checksums(lines: Array) -> Array:
    return ~(lines.view(np.uint32)[:, :7] @ _SALTS)


def is_intact(lines: Array) -> bool:
    return bool((lines.view(np.uint32)[:, 7] == _checksums(lines)).all())


def passes(lines: Array, wanted: Array) -> Array:
    """Whether each line has all the bits of its id."""
    unset = wanted & ~lines
    return np.asarray((unset[:, 0] | unset[:, 1] | unset[:, 2] | unset[:, 3]) == 0)
