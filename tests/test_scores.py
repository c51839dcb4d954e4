import math
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics as sk

from streamcm import ScoreHistogram


def of(y_true, y_score, w=None, **settings):
    histogram = ScoreHistogram(**settings)
    histogram.update_many(y_true, y_score, w)
    return histogram


def sample(seed=0, size=3000):
    random = np.random.default_rng(seed)
    truth = random.random(size) < 0.2
    return truth, random.beta(0.3 + 2 * truth, 3 - truth)


def test_the_default_edges_are_exact_decimals():
    fine = [k / 10000 for k in (*range(10), *range(9991, 10000))]
    assert ScoreHistogram().edges.tolist() == sorted({*(k / 1000 for k in range(1001)), *fine})


@pytest.mark.parametrize(
    "edges",
    [
        None,
        np.arange(1000),
        np.linspace(-7, 7, 57),
        np.logspace(-12, 0, 200),
        [0.5],
        [-1e308, 0, 1e308],
    ],
)
def test_scores_on_and_beside_every_edge_fall_on_the_right_side(edges):
    at = ScoreHistogram(edges).edges
    scores = np.concatenate([at, np.nextafter(at, -np.inf), np.nextafter(at, np.inf)] * 40)
    scores = np.clip(scores, 0, 1) if edges is None else np.append(scores, [-np.inf, np.inf])
    curve = of(np.ones(len(scores), int), scores, edges=edges).curve()
    assert curve["tp"].to_pylist() == [int((scores >= edge).sum()) for edge in at]


def test_scores_are_compared_in_float64():
    row = ScoreHistogram()
    row.update(1, np.float32(0.7))
    assert row == of([1], np.array([0.7], np.float32))
    assert row.at(0.7).to_numpy().tolist() == [[0, 0], [1, 0]]
    assert of([1, 0], [0.5, 0.25]).at(0.5).to_numpy().tolist() == [[1, 0], [0, 1]]
    decimals = pa.array([Decimal(k) / 1000 for k in range(1001)], pa.decimal128(12, 9))
    assert of([1] * 1001, decimals) == of([1] * 1001, [k / 1000 for k in range(1001)])


def test_logits_need_edges_and_are_never_guessed():
    truth, logits = [1, 0, 1], [0.25, -2.0, 3.0]
    with pytest.raises(ValueError, match=r"y_score\[1\] is -2.0, outside \[0, 1\]"):
        of(truth, logits)
    rows = sum(of([y], [s], edges=[-2, 0, 2]) for y, s in zip(truth, logits, strict=True))
    assert rows == of(truth, logits, edges=[-2, 0, 2])
    assert rows.at(0).to_numpy().tolist() == [[1, 0], [0, 2]]


def test_refusals_name_the_cause():
    histogram = of([1, 0], [0.9, 0.1])
    with pytest.raises(ValueError, match=r"y_score\[1\] is NaN"):
        histogram.update_many([1, 0], [0.9, math.nan])
    with pytest.raises(ValueError, match=r"y_true\[1\] is 2, a third class"):
        histogram.update_many([1, 2], [0.9, 0.9])
    with pytest.raises(ValueError, match=r"0\.123 and 0\.124"):
        histogram.at(0.1234)
    with pytest.raises(ValueError, match="edges differ"):
        histogram + ScoreHistogram([0.5])
    with pytest.raises(ValueError, match="sorted"):
        ScoreHistogram([2, 1])
    assert histogram == of([1, 0], [0.9, 0.1])


def test_text_labels_keep_their_order():
    histogram = of(
        ["fraud", "ok", "fraud"], [0.9, 0.2, 0.1], labels=["fraud", "ok"], pos_label="fraud"
    )
    assert histogram.at(0.5).to_numpy().tolist() == [[1, 1], [0, 1]]
    assert histogram.at(0.5).recall() == 0.5
    assert of(["ok"], [0.9], pos_label="fraud").at(0.5).fp == 1


@pytest.mark.parametrize("weighted", [False, True])
def test_areas_are_exact_for_scores_on_edges(weighted):
    truth, scores = sample()
    scores, w = np.round(scores, 3), 1 + np.arange(len(truth)) % 5 if weighted else None
    histogram = of(truth, scores, w)
    assert histogram.roc_auc() == pytest.approx(sk.roc_auc_score(truth, scores, sample_weight=w))
    assert histogram.average_precision() == pytest.approx(
        sk.average_precision_score(truth, scores, sample_weight=w)
    )


@pytest.mark.parametrize("edges", [None, [0.1, 0.5], [0.5]])
@pytest.mark.parametrize("order", [-1, 0, 1])
def test_the_bounds_hold_whatever_happens_inside_a_bin(edges, order):
    truth, scores = sample()
    histogram = of(truth, scores, edges=edges)
    if order:  # the positives first in each bin, or last
        scores = (
            np.searchsorted(histogram.edges, scores, "right") + 0.3 * order * truth + scores / 10
        )
    low, high = histogram.roc_auc_bounds()
    assert low - 1e-12 <= sk.roc_auc_score(truth, scores) <= high + 1e-12
    low, high = histogram.average_precision_bounds()
    assert low <= sk.average_precision_score(truth, scores) <= high
    assert edges or high - low < 0.01


def test_thresholds_equal_a_search_of_all_edges():
    truth, scores = sample()
    histogram = of(truth, scores)
    rows = [
        (e, ((scores >= e) & truth).sum(), ((scores >= e) & ~truth).sum()) for e in histogram.edges
    ]

    def best(fits, gain):
        return max((gain(tp, fp), edge) for edge, tp, fp in rows if fits(tp, fp))[1]

    assert histogram.threshold_for(precision=0.8) == best(
        lambda tp, fp: tp and tp >= 4 * fp, lambda tp, fp: tp
    )
    assert histogram.threshold_for(recall=0.9) == best(
        lambda tp, fp: tp >= 0.9 * truth.sum(), lambda tp, fp: -tp - fp
    )
    assert histogram.threshold_for(alerts=100) == best(
        lambda tp, fp: tp + fp <= 100, lambda tp, fp: tp
    )
    assert histogram.threshold_for(fp_cost=1, fn_cost=9) == best(
        lambda tp, fp: True, lambda tp, fp: 9 * tp - fp
    )
    with pytest.raises(ValueError, match="no threshold gives precision=1"):
        of([0, 1], [0.9, 0.1]).threshold_for(precision=1)
    with pytest.raises(ValueError, match="both fp_cost and fn_cost"):
        histogram.threshold_for(fp_cost=1)
