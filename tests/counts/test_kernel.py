import collections

import numpy as np
import pytest

from streamcm.counts.cells import Cells
from streamcm.counts.pile import Pile
from streamcm.counts.rows import Rows


def as_dict(found, keys):
    total = collections.Counter()
    for *key, n, amount in zip(*(found[k].tolist() for k in (*keys, "n", "amount")), strict=True):
        total[*key, "n"] += n
        total[*key, "amount"] += amount
    return +total


@pytest.mark.parametrize("span", [3, 15, 200, 10**4, 10**6, 10**9, 2**61])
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


@pytest.mark.parametrize("spills", [False, True])
@pytest.mark.parametrize("windows", [1, 40, 100_000])
@pytest.mark.parametrize("in_order", [False, True])
def test_a_large_pile_loses_nothing_and_sums_each_cell_once(monkeypatch, spills, windows, in_order):
    monkeypatch.setattr("streamcm.counts.pile._CHUNK", 25)
    random, pile, keys = np.random.default_rng(0), Pile(spills=spills), ["window", "a"]
    window = random.integers(-windows, windows, 4000)
    rows = Cells(
        {
            "window": np.sort(window) if in_order else window,
            "a": random.integers(0, 300, 4000),
            "amount": random.integers(1, 9, 4000).astype(float),
        }
    )
    for part in rows.pieces(30):
        pile.add(part.summed() if in_order else part)
    if spills:
        assert sum(map(len, pile.parts)) <= 300
    for found in (pile.chunks(), pile.sums()):
        found = Cells.concat(list(found))
        assert as_dict(found, keys) == as_dict(rows, keys)
    listed = list(zip(*(found[key].tolist() for key in keys), strict=True))
    assert listed == sorted(set(listed))


@pytest.mark.parametrize(("kind", "name"), [(Cells, "amuont"), (Cells, "time"), (Rows, "w2")])
def test_a_name_that_is_not_declared_raises(kind, name):
    with pytest.raises(KeyError, match=name):
        kind({"truth": np.zeros(3, int)})[name]
