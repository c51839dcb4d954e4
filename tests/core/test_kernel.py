import collections

import numpy as np
import pytest

from streamcm.core import cells
from streamcm.core.cells import Cells, Pile


def as_dict(found, keys):
    total = collections.Counter()
    for *key, n, amount in zip(*(found[k].tolist() for k in (*keys, "n", "amount")), strict=True):
        total[*key, "n"] += n
        total[*key, "amount"] += amount
    return +total


@pytest.mark.parametrize("span", [3, 200, 10**6, 10**9, 2**61])
def test_dense_sparse_and_overflowing_keys_sum_alike(span):
    random, keys = np.random.default_rng(0), ("window", "a", "b")
    columns = {key: random.choice(random.integers(-span, span, 6), 3000) for key in keys}
    rows = Cells(columns | {"amount": random.integers(1, 9, 3000).astype(float)})
    summed = rows.summed()
    assert as_dict(summed, keys) == as_dict(rows, keys)
    listed = list(zip(*(summed[key].tolist() for key in keys), strict=True))
    assert listed == sorted(set(listed))


def test_rows_that_cancel_keep_their_difference_in_money():
    moved = Cells(
        {"window": np.array([5, 5]), "n": np.array([1, -1]), "amount": np.array([30.0, -10.0])}
    )
    assert moved.summed()["amount"].tolist() == [20.0]
    assert len(moved.net(["window"])) == 0


def test_a_pile_that_spills_loses_nothing(monkeypatch):
    monkeypatch.setattr(cells, "_CHUNK", 100)
    random, pile = np.random.default_rng(0), Pile(spill=True)
    parts = [
        Cells(
            {
                "window": random.integers(-300, 300, 90),
                "a": random.integers(0, 3, 90),
                "amount": np.ones(90),
            }
        )
        for _ in range(40)
    ]
    for part in parts:
        pile.add(part)
    assert pile.sources
    assert as_dict(pile.total(), ["window", "a"]) == as_dict(Cells.concat(parts), ["window", "a"])
