import datetime as dt
import runpy
from pathlib import Path

import numpy as np
import pytest
from river import (
    compose,
    datasets,
    evaluate,
    linear_model,
    metrics,
    naive_bayes,
    preprocessing,
    utils,
)
from support import T0

from streamcm import ConfusionMatrix, Monitor, ScoreHistogram, Timeline
from streamcm import river as ours


def model():
    return compose.Discard("t") | preprocessing.StandardScaler() | linear_model.LogisticRegression()


def pages():
    return [
        (x | {"t": T0 + dt.timedelta(hours=i)}, y)
        for i, (x, y) in enumerate(datasets.Phishing().take(400))
    ]


def scored(metric, **options):
    return evaluate.progressive_val_score(pages(), model(), metric, **options)


def as_list(cm):
    return [[cm[y][p] for p in (False, True)] for y in (False, True)]


def test_accumulators_are_metrics_of_progressive_validation():
    expected = as_list(scored(metrics.ConfusionMatrix()))
    assert scored(ConfusionMatrix()).to_numpy().tolist() == expected
    histogram = scored(ScoreHistogram())
    assert histogram.n == 400
    assert histogram.at(0.9).precision() > histogram.at(0.5).precision()
    assert histogram.at(0.5).tp == pytest.approx(expected[1][1], abs=1)  # river's tie goes down


def test_accumulators_roll():
    expected = as_list(scored(utils.Rolling(metrics.ConfusionMatrix, window_size=50)))
    assert scored(utils.Rolling(ConfusionMatrix, window_size=50)).to_numpy().tolist() == expected
    assert (
        scored(utils.Rolling(ScoreHistogram, window_size=50)).at(0.5).to_numpy().tolist()
        == expected
    )


BINARY = ["Precision", "Recall", "F1", "MCC", "Jaccard"]
ANY = [
    "Accuracy", "BalancedAccuracy", "CohenKappa", "MacroF1", "MicroF1", "WeightedF1", "MacroPrecision",
    "WeightedRecall", "MacroJaccard", "GeometricMean", "MutualInfo", "AdjustedRand", "VBeta", "FowlkesMallows",
]  # fmt: skip


@pytest.mark.parametrize("name", BINARY + ANY)
def test_rivers_metrics_have_the_same_values_on_our_matrix(name):
    theirs, shared = getattr(metrics, name)(), getattr(metrics, name)(cm=ours.Adapter())
    random = np.random.default_rng(0)
    labels = [False, True] if name in BINARY else ["a", "b", "c"]
    rows = [
        (*random.choice(labels, 2).tolist(), random.choice([1.0, 2.0]).item()) for _ in range(40)
    ]
    for index, row in enumerate(rows):
        for metric in (theirs, shared):
            metric.update(*row)
            if index >= 25:
                metric.revert(*rows[index - 25])
        assert shared.get() == pytest.approx(theirs.get())
        assert type(shared.get()) is type(theirs.get())


def test_a_stream_keeps_its_times_and_delays(store):
    options = {"moment": "t", "delay": dt.timedelta(days=2)}
    expected = as_list(scored(metrics.ConfusionMatrix(), **options))
    timeline = Timeline()
    ours.evaluate(pages(), model(), timeline, **options)
    assert timeline.matrix().to_numpy().tolist() == expected
    (row,) = timeline.metrics("all", as_of=T0 + dt.timedelta(hours=100)).to_pylist()
    assert (row["n"], row["unlabelled"]) == (100, 48)
    with Monitor(store) as monitor:
        ours.evaluate(pages(), model(), monitor, **options)
    assert store.read() == timeline


@pytest.mark.parametrize("delay", [None, dt.timedelta(hours=5)])
def test_weights_train_the_model_that_river_trains(delay):
    def weighted():
        return [(x, y, {"w": 8.0 if y else 1.0}) for x, y in pages()]

    theirs, our_model, timeline = model(), model(), Timeline()
    recall = evaluate.progressive_val_score(weighted(), theirs, metrics.Recall(), "t", delay)
    ours.evaluate(weighted(), our_model, timeline, "t", delay)
    assert our_model["LogisticRegression"].weights == theirs["LogisticRegression"].weights
    assert timeline.matrix().recall() == pytest.approx(recall.get())


def test_a_model_that_takes_no_weight_is_given_none():
    rows = [({"t": T0, "word": 1}, y, {"w": 2.0}) for y in (True, False, True)]

    class Unweighted(naive_bayes.BernoulliNB):
        def learn_one(self, x, y):
            super().learn_one({"word": x["word"]}, y)

        def predict_one(self, x):
            return True

    ours.evaluate(rows, Unweighted(), timeline := Timeline(), "t")
    assert timeline.matrix().to_numpy().tolist() == [[0, 2], [0, 4]]


def test_a_clone_of_a_metric_starts_empty_as_rivers_does():
    for metric in (metrics.Recall(), metrics.Recall(cm=ours.Adapter())):
        metric.update(True, True)
        clone = metric.clone()
        assert (clone.cm.n_samples, type(clone.cm)) == (0, type(metric.cm))
        clone.update(True, False)
        assert (metric.get(), clone.get()) == (1, 0)


def test_a_model_with_nothing_to_say_yet_is_not_counted():
    timeline = Timeline(threshold=0.5)
    ours.evaluate(pages(), compose.Discard("t") | naive_bayes.BernoulliNB(), timeline, "t")
    assert timeline.scores().n == 399


def test_the_example_runs(capsys):
    found = runpy.run_path(str(Path(__file__).parents[1] / "examples/river_phishing.py"))
    assert found["timeline"].n == 1250
    assert "week of 02 March: precision" in capsys.readouterr().out
