"""The hashes of ids and values. Part of the file format: other arithmetic would match nothing."""

import functools
import hashlib
from typing import Any

import numpy as np
import pyarrow as pa

from streamcm.values.columns import Array

MIXER = 0xD6E8FEB86659FD93
_LANES = ((0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9), (0xC2B2AE3D27D4EB4F, 0x94D049BB133111EB))
_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)


def fingerprint(*values: Any) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:24]


@functools.lru_cache(1 << 17, typed=True)
def number_of(name: str, value: Any) -> int:
    """64 bits for one value of one column, whatever its code."""
    return int(fingerprint(name, value)[:16], 16)


def mixed(values: Array, multiplier: int = MIXER) -> Array:
    """Scrambles uint64 in place, one to one."""
    for shift in (32, 29):
        values *= np.uint64(multiplier)
        values ^= values >> np.uint64(shift)
    return values


def hashed(ids: pa.Array) -> dict[str, Array]:
    """The columns `h1` and `h2`. Each mixes the length and then the bytes, eight at a time."""
    offsets = np.frombuffer(ids.buffers()[1], np.int32, len(ids) + 1, 4 * ids.offset).astype(
        np.int64
    )
    data = np.zeros(offsets[-1] - offsets[0] + 8, np.uint8)
    data[:-8] = np.frombuffer(ids.buffers()[2], np.uint8, len(data) - 8, offsets[0])
    words: Array = np.ndarray((len(data) - 7,), "<u8", data, strides=(1,))
    starts, lengths = offsets[:-1] - offsets[0], np.diff(offsets)
    lanes, shortest = [mixed(lengths.astype(np.uint64), seed) for seed, _ in _LANES], lengths.min()
    for done in range(0, int(lengths.max()), 8):
        rows = slice(None) if done < shortest else np.flatnonzero(lengths > done)
        word = words[starts[rows] + done]
        if done + 8 > shortest:
            word &= _MASKS[np.minimum(lengths[rows] - done, 8)]
        for lane, (_, multiplier) in zip(lanes, _LANES, strict=True):
            lane[rows] = mixed(lane[rows] ^ word, multiplier)
    return {"h1": lanes[0].view(np.int64), "h2": lanes[1].view(np.int64)}
