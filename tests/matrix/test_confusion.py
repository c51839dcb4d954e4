import enum
import math

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn import metrics as sk

from streamcm import ConfusionMatrix, limits

NAN = math.nan


def of(y_true, y_pred, w=None, **settings):
    cm = ConfusionMatrix(**settings)
    cm.update_many(y_true, y_pred, w)
    return cm


PETS = ["dog", "cat", "dog", "cat", "cat"], ["dog", "cat", "dog", "dog", "cat"]


@pytest.mark.parametrize(
    ("y_true", "y_pred", "labels", "matrix"),
    [
        ([0, 1, 0, 1, 1, 0, 0, 0, 1, 1], [0, 1, 0, 0, 1, 0, 1, 0, 1, 1], None, [[4, 1], [1, 4]]),
        (*PETS, None, [[2, 1], [0, 2]]),
        (*PETS, ["dog", "cat"], [[2, 0], [1, 2]]),
        ([True, False, True], [1.0, 0.0, 0.0], [0, 1], [[1, 0], [1, 1]]),
        ([0, 0, 0], [0, 0, 0], None, [[3, 0], [0, 0]]),
        ([], [], [0, 1], [[0, 0], [0, 0]]),
    ],
)
def test_rows_are_truth_in_declared_or_sorted_order(y_true, y_pred, labels, matrix):
    found = of(y_true, y_pred, labels=labels).to_numpy()
    assert found.tolist() == matrix
    assert found.dtype == np.int64


class Tensor:
    """What is used of a tensor that tracks gradients."""

    def __init__(self, values):
        self.values = np.array(values)

    def __iter__(self):
        raise AssertionError("a tensor is not read value by value")

    def detach(self):
        return self.values


NUMBER_FORMS = [
    tuple,
    iter,
    Tensor,
    *(
        lambda v, t=t: np.array(v, t)
        for t in ("i1", "u1", "i2", "u4", "u8", ">i4", "f2", "f4", "f8", "O")
    ),
    lambda v: np.array(v)[:, None],
    lambda v: [[x] for x in v],
    lambda v: np.repeat(v, 2)[::2],
    lambda v: pd.Series(v, index=range(len(v), 0, -1)),
    lambda v: pd.Series(v, dtype="Int64"),
    lambda v: pd.Series(v, dtype="int8[pyarrow]"),
    lambda v: pd.DataFrame({"a": v}),
    lambda v: pd.Categorical(v, categories=[99, *sorted(set(v), reverse=True)]),
    pl.Series,
    lambda v: pl.DataFrame({"a": v}),
    lambda v: pa.array([9, *v])[1:],
    lambda v: pa.chunked_array([v[:3], [], v[3:]], pa.int16()),
    lambda v: pa.array(v).dictionary_encode(),
]
TEXT_FORMS = [
    list,
    np.array,
    lambda v: np.array(v, "S"),
    lambda v: np.array(v, object),
    lambda v: np.array(v, np.dtypes.StringDType()),
    pd.Series,
    lambda v: pd.Series(v, dtype=object),
    lambda v: pd.Series(v, dtype="category"),
    pl.Series,
    lambda v: pl.Series(v, dtype=pl.Categorical),
    lambda v: pa.array(["x", *v])[1:],
    lambda v: pa.array(v, pa.large_string()),
    lambda v: pa.chunked_array(
        [pa.array(v[:3]).dictionary_encode(), pa.array(v[3:]).dictionary_encode()]
    ),
]


@pytest.mark.parametrize("size", [10, 5000])
@pytest.mark.parametrize(
    ("form", "classes"),
    [(form, range(20)) for form in NUMBER_FORMS]
    + [(form, ["ok", "fraud", "frame", "under review, second line", ""]) for form in TEXT_FORMS],
)
def test_every_container_gives_the_same_matrix(form, classes, size):
    y_true, y_pred = np.random.default_rng(0).choice(classes, (2, size)).tolist()
    assert np.array_equal(
        of(form(y_true), form(y_pred)).to_numpy(), sk.confusion_matrix(y_true, y_pred)
    )


@pytest.mark.parametrize("classes", [2, 10, 700])
def test_a_batch_of_many_blocks_may_discover_labels_late(classes):
    random = np.random.default_rng(1)
    y_true, y_pred = random.integers(0, classes, (2, 1_200_000))
    y_true[:700_000], y_pred[:700_000] = classes - 1, classes - 1
    w = random.random(len(y_true))
    expected = np.bincount(y_true * classes + y_pred).reshape(classes, classes)
    assert np.array_equal(of(y_true, y_pred).to_numpy(), expected)
    assert np.allclose(
        of(y_true, y_pred, w).to_numpy().ravel(), np.bincount(y_true * classes + y_pred, w)
    )


def test_small_batches_and_rows_mix_in_a_large_matrix():
    cm, rows = ConfusionMatrix(range(100)), np.random.default_rng(2).integers(0, 100, (2, 300))
    for start in range(0, 300, 30):
        cm.update_many(*rows[:, start : start + 29])
        cm.update(*rows[:, start + 29])
        assert np.array_equal(
            cm.to_numpy(), sk.confusion_matrix(*rows[:, : start + 30], labels=range(100))
        )


@pytest.mark.parametrize(
    ("y_true", "y_pred", "w", "message"),
    [
        ([1, "a", 0], [1, 1, 0], None, r"y_true\[1\] is 'a', text \(str\)"),
        ([1, -1, 0], [1, 1, 0], None, r"y_true\[1\] is -1, which is not among"),
        ([1, NAN, NAN, 0], [1, 1, 0, 0], None, r"y_true\[1\] is NaN, a missing label"),
        (pd.Series([1, None], dtype="Int64"), [1, 1], None, r"y_true\[1\] is None, a missing"),
        ([1, pd.NA], [1, 1], None, r"y_true\[1\] is <NA>, a missing"),
        (np.ma.array([1, 0], mask=[0, 1]), [1, 1], None, r"y_true\[1\] is None, a missing"),
        ([0.2, 0], [1, 0], None, r"y_true\[0\] is 0.2"),
        ([1, 0], np.array([1, 0.83]), None, r"y_pred\[1\] is 0.83, which looks like a score"),
        ([1, 0], [1, 1], [3, -1], r"w\[1\] is -1.0, which is negative"),
        ([1, 0], [1, 1], [math.inf, 1], r"w\[0\] is inf"),
        ([1, 0], [1, 1], [1, "2"], r"w\[1\] is '2', which is not a number"),
        ([1, 0], [1], None, "y_true has 2, y_pred has 1"),
        ([1, 0], 1, None, "y_pred is int"),
        (np.eye(2), [1, 0], None, r"shape \(2, 2\)"),
        ([1, {}], [1, 0], None, r"y_true\[1\] is \{\}"),
    ],
)
def test_a_refused_batch_names_the_row_and_changes_nothing(y_true, y_pred, w, message):
    cm = of([1], [0], labels=[0, 1])
    with pytest.raises(ValueError, match=message):
        cm.update_many(y_true, y_pred, w)
    assert cm.to_numpy().tolist() == [[0, 0], [1, 0]]


def test_a_bad_last_row_leaves_no_discovered_label_behind():
    cm, y = ConfusionMatrix(), np.arange(1_500_000) % 7.0
    y[-1] = 0.5
    with pytest.raises(ValueError, match=r"y_true\[1499999\]"):
        cm.update_many(y, y)
    for bad in ((5, 0.5), (5, "5"), (5, 5, -1)):
        with pytest.raises(ValueError, match=r"y_pred is|w is"):
            cm.update(*bad)
    assert (cm.labels, cm.n) == ([], 0)


def test_an_id_column_is_refused():
    ids = np.arange(200_000) * 7919
    with pytest.raises(ValueError, match=f"{limits.CLASSES:,} classes"):
        of(ids, ids)


def test_skipped_rows_are_tallied():
    cm = of([1, None, None, 0, -1], [1, 1, 1, 0, 1], labels=[0, 1], missing="skip", unknown="skip")
    assert (cm.to_numpy().tolist(), cm.precision(), cm.skipped) == ([[1, 0], [0, 1]], 1.0, 3)
    cm.update(NAN, 1)
    assert (cm + cm).skipped == 8
    with pytest.raises(ValueError, match="text"):
        cm.update("1", 1)


def test_scalars_of_any_kind_are_one_label():
    class Verdict(enum.IntEnum):
        FRAUD = 1

    cm = ConfusionMatrix()
    for one in (True, 1, 1.0, np.int8(1), np.True_, np.array(1), pa.scalar(1), Verdict.FRAUD):
        cm.update(one, one)
    assert (cm.labels, cm.tp, type(cm.tp)) == ([0, 1], 8, int)


def test_the_positive_label_is_never_guessed():
    with pytest.raises(ValueError, match="pos_label"):
        ConfusionMatrix(["ok", "fraud"], pos_label=1)
    for labels in (["ok", "fraud"], [1, 2], [0, 1, 2]):
        with pytest.raises(ValueError, match="pos_label"):
            of(labels, labels).precision()
    with pytest.raises(ValueError, match="pos_label 'Fraud'"):
        of(["ok", "fraud"], ["ok", "ok"], pos_label="Fraud").recall()
    assert of([-1, 1, 1], [-1, 1, -1]).recall() == 0.5
    assert math.isnan(of(["ok"], ["ok"], pos_label="fraud").recall())


def test_listing_the_positive_first_moves_cells_but_not_metrics():
    cm = of([1, 1, 1, 0, 0, 0], [1, 0, 0, 1, 0, 0], labels=[1, 0])
    assert (cm.to_numpy().tolist(), cm.precision(), cm.recall()) == ([[1, 2], [1, 2]], 0.5, 1 / 3)
    assert cm == of([1, 1, 1, 0, 0, 0], [1, 0, 0, 1, 0, 0])


def test_pairs_and_counts_make_matrices():
    pairs = [[1, 1], [1, 0], [0, 1], [0, 0], [0, 1]]
    assert ConfusionMatrix.from_pairs(pairs, labels=[1, 0]).to_numpy().tolist() == [[1, 1], [2, 1]]
    cm = ConfusionMatrix.from_counts([[9750, 150], [20, 80]])
    assert (cm.accuracy(), cm.recall(), cm.precision(), cm.tp + cm.fp) == (
        0.983,
        0.8,
        80 / 230,
        230,
    )
    cm = ConfusionMatrix.from_counts([[2**24, 0], [0, 2.5]])
    cm.update(0, 0)
    assert (cm.tn, cm.tp) == (2**24 + 1, 2.5)
    with pytest.raises(ValueError, match="negative"):
        ConfusionMatrix.from_counts([[1, -1], [0, 0]])


def test_the_most_probable_class_is_the_prediction():
    labels, truth = ["Python", "Java", "C++"], ["Python", "C++", "Java", "C++", "Java"]
    proba = [
        [0.66, 0.22, 0.11],
        [0.34, 0.05, 0.6],
        [0.47, 0.26, 0.26],
        [0.76, 0.15, 0.08],
        [0.05, 0.95, 0],
    ]
    batch, vectors, dicts = (ConfusionMatrix(labels) for _ in range(3))
    batch.update_proba(truth, proba)
    for y, p in zip(truth, proba, strict=True):
        vectors.update_proba(y, p)
        dicts.update_proba(y, dict(zip(labels, p, strict=True)))
    assert batch.to_numpy(rows="pred").tolist() == [[1, 1, 1], [0, 1, 0], [0, 0, 1]]
    assert batch == vectors == dicts
    for bad in ([[0.5, 0.5]], [[0.1, NAN, 0.9]]):
        with pytest.raises(ValueError, match="proba"):
            batch.update_proba(["Java"], bad)


def test_weights_reach_every_metric_and_zero_is_fine():
    cm = of([1, 0, 1], [1, 1, 0], [6, 2, 6])
    assert (cm.to_numpy().tolist(), cm.precision(), cm.recall(), cm.n) == (
        [[0, 2], [6, 6]],
        0.75,
        0.5,
        3,
    )
    assert math.isnan(of([1, 0], [1, 1], [0, 0]).precision())


def test_a_reverted_cell_is_exactly_zero():
    cm = ConfusionMatrix([0, 1])
    for step in (cm.update, cm.revert):
        step(1, 1, 0.1)
        step(1, 1, 0.2)
    assert cm.to_numpy().tolist() == [[0, 0], [0, 0]]
    assert math.isnan(cm.precision())


def test_merging_aligns_by_label():
    merged = of([0, 0, 0], [0, 0, 0], labels=[0]) + of([0, 1], [0, 1], labels=[0, 1])
    assert merged.to_numpy().tolist() == [[4, 0], [0, 1]]
    assert (ConfusionMatrix(["c", "a"]) + ConfusionMatrix(["b", "a"])).labels == ["a", "b", "c"]
    assert (ConfusionMatrix(["c", "a"]) + ConfusionMatrix()).labels == ["c", "a"]
    with pytest.raises(ValueError, match="pos_label differs"):
        ConfusionMatrix([0, 1], pos_label=0) + ConfusionMatrix([0, 1])
    with pytest.raises(ValueError, match="text labels with numbers"):
        of([1], [1]) + of(["1"], ["1"])


def test_an_empty_matrix_keeps_the_settings_and_no_counts():
    cm = ConfusionMatrix(["ok", "fraud"], "fraud", unknown="skip")
    cm.update("ok", "ok")
    empty = cm.empty()
    empty.update("other", "ok")
    assert (empty.labels, empty.pos_label, empty.n, empty.skipped) == (cm.labels, "fraud", 0, 1)
