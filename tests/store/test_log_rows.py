"""The hashes of ids, and the sorting and searching of them."""

import numpy as np
import pyarrow as pa
import pytest

from streamcm.counts.rows import Rows
from streamcm.store import hashing
from streamcm.store.log_rows import in_order, positions


def lane(id, seed, multiplier):
    def mixed(value, multiplier):
        for shift in (32, 29):
            value = value * multiplier % 2**64
            value ^= value >> shift
        return value

    data = id.encode()
    value = mixed(len(data), seed)
    for at in range(0, len(data), 8):
        value = mixed(value ^ int.from_bytes(data[at : at + 8], "little"), multiplier)
    return value


@pytest.mark.parametrize("lengths", [[0], [1], [8], [19], [36], range(40)])
def test_an_ids_hash_does_not_depend_on_its_neighbours(monkeypatch, lengths):
    monkeypatch.setattr(hashing, "_BLOCK", 7)
    random = np.random.default_rng(0)
    ids = [random.bytes(20).hex()[: random.choice(lengths)] for _ in range(50)]
    hashes = hashing.hashed(pa.array(["before", *ids, "after"])[1:-1])
    for name, constants in {
        "h1": (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9),
        "h2": (0xC2B2AE3D27D4EB4F, 0x94D049BB133111EB),
    }.items():
        assert hashes[name].view(np.uint64).tolist() == [lane(id, *constants) for id in ids]


@pytest.mark.parametrize("size", [2, 64, 1000])
def test_hashes_that_differ_only_in_their_low_bits_are_sorted_too(size):
    random = np.random.default_rng(size)
    h1 = random.choice([-(2**63), -20, 2**40, 2**63 - 41], size) + random.integers(0, 41, size)
    rows = in_order(Rows({"h1": h1, "time": np.arange(size)}))
    assert rows["time"].tolist() == np.argsort(h1, kind="stable").tolist()


@pytest.mark.parametrize("wanted", [0, 5, 900])
def test_every_row_of_a_wanted_hash_is_found_once(wanted):
    random = np.random.default_rng(wanted)
    hashes, some = np.sort(random.integers(-50, 50, 500)), random.integers(-60, 60, wanted)
    found = positions(hashes, np.sort([*some, *some]).astype(np.int64))
    assert found.tolist() == np.flatnonzero(np.isin(hashes, some)).tolist()
