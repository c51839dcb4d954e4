"""The hashes of ids and values. Part of the file format: other arithmetic would match nothing."""

import functools
import hashlib
from typing import Any

import numpy as np
import pyarrow as pa

from streamcm.counts import kernel
from streamcm.values.columns import Array, text_bytes

MIXER = 0xD6E8FEB86659FD93
_SEEDS = np.array([[0x9E3779B97F4A7C15], [0xC2B2AE3D27D4EB4F]], np.uint64)  # of each lane
_MULTIPLIERS = np.array([[0xBF58476D1CE4E5B9], [0x94D049BB133111EB]], np.uint64)
_BLOCK = 1 << 15  # ids at a time, within the cache
_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)


def fingerprint(*values: Any) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:24]


@functools.lru_cache(1 << 17, typed=True)
def number_of(name: str, value: Any) -> int:
    """64 bits for one value of one column, whatever its code."""
    return int(fingerprint(name, value)[:16], 16)


def mixed(values: Array, multiplier: Array | int = MIXER) -> Array:
    """Scrambles uint64 in place, one to one."""
    for shift in (32, 29):
        values *= multiplier
        values ^= values >> np.uint64(shift)
    return values


def hashed(ids: pa.Array) -> dict[str, Array]:
    """The columns `h1` and `h2`. Each mixes the length and then the bytes, eight at a time."""
    lanes = np.empty((2, len(ids)), np.uint64)
    for start in range(0, len(ids), _BLOCK):
        lanes[:, start : start + _BLOCK] = _lanes(*text_bytes(ids[start : start + _BLOCK]))
    return {"h1": lanes[0].view(np.int64), "h2": lanes[1].view(np.int64)}


def _lanes(content: Array, lengths: Array) -> Array:
    data, starts = np.append(content, np.zeros(8, np.uint8)), lengths.cumsum() - lengths
    words: Array = np.ndarray((len(data) - 7,), "<u8", data, strides=(1,))
    shortest, longest = kernel.span(lengths)
    if shortest == longest:  # as most ids are: then their words lie evenly apart
        lengths = lengths[:1]
    seeded = mixed(np.tile(lengths.astype(np.uint64), (2, 1)), _SEEDS)
    lanes = np.broadcast_to(seeded, (2, len(starts))).copy()
    for done in range(0, longest, 8):
        rows = slice(None) if done < shortest else np.flatnonzero(lengths > done)
        word = words[slice(done, -1, longest) if shortest == longest else starts[rows] + done]
        if done + 8 > shortest:
            word = word & _MASKS.take(np.minimum(lengths[rows] - done, 8))
        lanes[:, rows] = mixed(lanes[:, rows] ^ word, _MULTIPLIERS)
    return lanes
