"""A log's Bloom filter: which ids it surely lacks, from 32 bytes read for each.

It is a split-block filter. An id sets one bit in each of the first seven words of a line, and the
eighth word is the line's checksum, so that a line can be trusted on its own.
"""

import numpy as np

from streamcm.counts.kernel import run_starts
from streamcm.values.columns import Array

LINE = 32  # bytes
_IDS = 12  # to a line, at which one stranger in a thousand passes
_BLOCK = 1 << 16  # ids at a time, within the cache
_SALTS = np.arange(1, 15, 2, dtype=np.uint32) * np.uint32(0x9E3779B1)
_PAIRS = np.array([1 << bits % 32 | 1 << 32 + bits // 32 for bits in range(1024)], np.uint64)


def _bits(h2: Array, lane: int) -> Array:
    """An id's bits in one of a line's four 64-bit lanes. The last lane ends in the checksum."""
    bits: Array = _PAIRS.take(h2 >> 10 * lane & 1023)
    return bits if lane < 3 else bits & np.uint64(2**32 - 1)


def line_of(h1: Array, lines: int) -> Array:
    """It rises with `h1`."""
    return np.asarray(((h1 >> 32) + 2**31) * lines >> 32)


def build(h1: Array, h2: Array) -> Array:
    """From ids in the order of `h1`."""
    lines = np.zeros((len(h1) // _IDS + 1, 4), np.uint64)
    for at in range(0, len(h1), _BLOCK):
        line = line_of(h1[at : at + _BLOCK], len(lines))
        starts = np.flatnonzero(run_starts(line))
        bits = (_bits(h2[at : at + _BLOCK], lane) for lane in range(4))
        lines[line[starts]] |= np.stack([np.bitwise_or.reduceat(x, starts) for x in bits], 1)
    lines.view(np.uint32)[:, 7] = _checksums(lines)
    return lines


def _checksums(lines: Array) -> Array:
    sums: Array = lines.view(np.uint32)[:, :7] @ _SALTS
    return ~sums


def is_intact(lines: Array) -> bool:
    return bool((lines.view(np.uint32)[:, 7] == _checksums(lines)).all())


def passing(lines: Array, line: Array, h2: Array) -> Array:
    """The positions of the ids whose line has all their bits. Most fail in its first lane."""
    at = np.arange(len(h2))
    for lane in range(4):
        kept = np.flatnonzero((_bits(h2, lane) & ~lines.reshape(-1).take(4 * line + lane)) == 0)
        at, line, h2 = at[kept], line[kept], h2[kept]
        if not len(at):
            break
    return at
