"""Row by row = batched = sharded and merged in any order = scikit-learn = after Parquet."""

import copy
import datetime as dt
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk
from support import T0

import streamcm
from streamcm import ConfusionMatrix, MultiLabelConfusionMatrix, ScoreHistogram, Timeline

NAMES = ["a", "b", "c", "d", "e", "f", "g"]
scores = st.one_of(st.floats(0, 1), st.integers(0, 1000).map(lambda k: k / 1000))
bits = st.integers(0, 1)


def reference(truth, prediction, w, labels):
    if w is not None and not any(w):  # scikit-learn refuses these
        return np.zeros((len(labels),) * 2)
    return sk.confusion_matrix(truth, prediction, labels=labels, sample_weight=w)


def check_matrix(cm, columns, w):
    expected = reference(columns["y_true"], columns["y_pred"], w, cm.labels)
    np.testing.assert_allclose(cm.to_numpy(), expected)


def check_multilabel(cm, columns, w):
    for label, matrix in zip(cm.labels, cm.to_numpy(), strict=True):
        truth, prediction = ([label in row for row in columns[k]] for k in ("y_true", "y_pred"))
        np.testing.assert_allclose(matrix, reference(truth, prediction, w, [0, 1]))


def check_scores(at, columns, w):
    for edge in (0.0, 0.0005, 0.35, 0.5, 1.0):
        alerts = [score >= edge for score in columns["y_score"]]
        expected = reference(columns["y_true"], alerts, w, [0, 1])
        np.testing.assert_allclose(at(edge).to_numpy(), expected, atol=1e-9)


def check_timeline(timeline, columns, w):
    check_scores(lambda edge: timeline.matrix(threshold=edge), columns, w)
    assert timeline.matrix() == timeline.scores().at(0.5)


def matrix_rows(labels):
    return st.fixed_dictionaries({"y_true": labels, "y_pred": labels})


moments = st.integers(0, 5000).map(lambda minutes: T0 + dt.timedelta(minutes=minutes))
KINDS = {
    "binary": (ConfusionMatrix, matrix_rows(bits), check_matrix),
    "numbers": (
        ConfusionMatrix,
        matrix_rows(st.sampled_from([-5, 0, 1, 2, 7, 10**15])),
        check_matrix,
    ),
    "text": (ConfusionMatrix, matrix_rows(st.sampled_from(NAMES)), check_matrix),
    "declared": (
        lambda: ConfusionMatrix(NAMES[::-1]),
        matrix_rows(st.sampled_from(NAMES)),
        check_matrix,
    ),
    "multilabel": (
        MultiLabelConfusionMatrix,
        matrix_rows(st.sets(st.sampled_from(NAMES))),
        check_multilabel,
    ),
    "scores": (
        ScoreHistogram,
        st.fixed_dictionaries({"y_true": bits, "y_score": scores}),
        lambda histogram, *rest: check_scores(histogram.at, *rest),
    ),
    "timeline": (
        lambda: Timeline(by=["shop"], threshold=0.5),
        st.fixed_dictionaries(
            {
                "y_true": bits,
                "y_score": scores,
                "time": moments,
                "label_time": st.none() | moments,
                "observable": st.booleans(),
                "amount": st.integers(0, 500),
                "segment": st.fixed_dictionaries({"shop": st.sampled_from(["x", "007", 7, None])}),
            }
        ),
        check_timeline,
    ),
}


def as_columns(rows):
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    if "segment" in columns:
        columns["segment"] = as_columns(columns["segment"])
    return columns


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", KINDS)
@given(data=st.data())
def test_every_way_of_counting_agrees(kind, data, tmp_path_factory):
    new, row, check = KINDS[kind]
    rows = data.draw(st.lists(row, min_size=1, max_size=25))
    if data.draw(st.booleans()):
        rows = [row | {"w": data.draw(st.sampled_from([0.0, 0.1, 1.0, 231.15]))} for row in rows]

    def batched(rows):
        accumulator = new()
        if rows:
            accumulator.update_many(**as_columns(rows))
        return accumulator

    one_by_one = new()
    for row in rows:
        one_by_one.update(**row)
    homes = [data.draw(st.integers(0, 2)) for _ in rows]
    a, b, c = (
        batched([r for r, home in zip(rows, homes, strict=True) if home == i]) for i in range(3)
    )
    path = tmp_path_factory.getbasetemp() / "snapshot.parquet"
    one_by_one.to_parquet(path)
    ways = [
        one_by_one,
        batched(rows),
        (a + b) + c,
        c + (b + a),
        sum([b, new(), c, a]),
        streamcm.merge(iter([a, c, b])),
        streamcm.read_parquet(path),
        pickle.loads(pickle.dumps(one_by_one)),
        copy.copy(one_by_one),
    ]
    columns = as_columns(rows)
    assert all(way == ways[0] for way in ways)
    for way in (ways[0], ways[3], ways[6]):
        check(way, columns, columns.get("w"))

    for way in ways[1:]:  # each is a value of its own, and goes on counting
        way.update(**rows[0])
        assert way != one_by_one
        assert way == batched([*rows, rows[0]])
    assert a + b + c == one_by_one


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "timeline"])
@given(data=st.data())
def test_reverting_rows_is_as_if_they_never_came(kind, data):
    new, row, _ = KINDS[kind]
    rows = data.draw(st.lists(row, min_size=2, max_size=20))
    if data.draw(st.booleans()):
        rows = [row | {"w": data.draw(st.sampled_from([0.1, 0.2, 7.0]))} for row in rows]
    accumulator, rest = new(), new()
    accumulator.update_many(**as_columns(rows))
    rest.update(**rows[0])
    for row in rows[1:]:
        accumulator.revert(**row)
    assert accumulator == rest
    accumulator.revert(**rows[0])
    assert accumulator == new()
    with pytest.raises(ValueError, match="revert"):
        accumulator.revert(**rows[0])


@pytest.mark.parametrize("kind", KINDS)
def test_an_empty_accumulator_survives_parquet(kind, tmp_path):
    empty = KINDS[kind][0]()
    empty.to_parquet(tmp_path / "empty.parquet")
    assert streamcm.read_parquet(tmp_path / "empty.parquet") == empty
    assert repr(empty)


def test_different_kinds_do_not_merge():
    with pytest.raises(ValueError, match="ConfusionMatrix with a Timeline"):
        ConfusionMatrix() + Timeline()
    with pytest.raises(ValueError, match="at least one"):
        streamcm.merge([])
