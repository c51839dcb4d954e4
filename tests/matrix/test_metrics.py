import math

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.stats import binomtest
from sklearn import metrics as sk

from streamcm import ConfusionMatrix, MultiLabelConfusionMatrix, confusion_matrix

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RATIOS = {
    "precision": sk.precision_score,
    "recall": sk.recall_score,
    "f1": sk.f1_score,
    "jaccard": sk.jaccard_score,
}


def sample(seed, classes, size=200):
    random = np.random.default_rng(seed)
    truth = random.integers(0, classes, size)
    prediction = np.where(random.random(size) < 0.6, truth, random.integers(0, classes, size))
    return truth, prediction, random.random(size) if seed % 2 else None


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("classes", "size"), [(2, 200), (5, 200), (30, 25)])
def test_metrics_equal_scikit_learns(seed, classes, size):
    truth, prediction, w = sample(seed, classes, size)
    cm = ConfusionMatrix(range(classes))
    cm.update_many(truth, prediction, w)
    for average in ["micro", "macro", "weighted", *(["binary"] if classes == 2 else [])]:
        options = {"average": average, "sample_weight": w}
        for name, score in RATIOS.items():
            assert getattr(cm, name)(average) == pytest.approx(score(truth, prediction, **options))
        assert cm.fbeta(2, average) == pytest.approx(
            sk.fbeta_score(truth, prediction, beta=2, **options)
        )
    for ours, score in (
        (cm.accuracy, sk.accuracy_score),
        (cm.balanced_accuracy, sk.balanced_accuracy_score),
        (cm.mcc, sk.matthews_corrcoef),
        (cm.kappa, sk.cohen_kappa_score),
    ):
        assert ours() == pytest.approx(score(truth, prediction, sample_weight=w))
    by_class = sk.recall_score(
        truth, prediction, labels=cm.labels, average=None, sample_weight=w, zero_division=np.nan
    )
    np.testing.assert_allclose(list(cm.recall(average=None).values()), by_class)


def test_the_rates_of_negatives():
    cm = ConfusionMatrix.from_counts([[25, 3], [4, 29]])
    assert (cm.specificity(), cm.npv()) == (25 / 28, 25 / 29)
    assert (cm.false_positive_rate(), cm.false_negative_rate()) == (3 / 28, 4 / 33)
    assert cm.precision(label=0) == 25 / 29
    assert ConfusionMatrix.from_pairs([("a", "a"), ("b", "c"), ("c", "b")], pos_label="a").tn == 2


def test_an_undefined_ratio_is_nan_and_null_in_a_table():
    cm = ConfusionMatrix.from_counts([[3, 0], [0, 0]])
    assert all(
        map(math.isnan, (cm.precision(), cm.recall(), cm.f1(), cm.mcc(), *cm.interval("recall")))
    )
    assert cm.summary()["recall"].to_pylist() == [1.0, None]
    assert math.isnan(ConfusionMatrix().accuracy())
    assert math.isnan(ConfusionMatrix().f1("macro"))
    assert ConfusionMatrix.from_counts(np.diag([1, 1, 0])).f1("macro") == 1.0


@pytest.mark.parametrize(("hits", "misses"), [(80, 20), (0, 7), (7, 0), (1, 3000)])
def test_intervals_are_wilsons(hits, misses):
    cm = ConfusionMatrix.from_counts([[5, 5], [misses, hits]])
    expected = binomtest(hits, hits + misses).proportion_ci(0.9, method="wilson")
    assert cm.interval("recall", 0.9) == pytest.approx(tuple(expected))


def test_a_large_weight_is_no_large_sample():
    plain, heavy = ConfusionMatrix(), ConfusionMatrix()
    plain.update_many([1, 1, 1], [1, 1, 0])
    heavy.update_many([1, 1, 1], [1, 1, 0], w=[1000] * 3)
    assert heavy.interval("recall") == pytest.approx(plain.interval("recall"))


@pytest.mark.parametrize(
    ("metric", "options"),
    [("mcc", {}), ("kappa", {}), ("balanced_accuracy", {}), ("accuracy", {}), ("f1", {"average": "macro"}),
     ("recall", {"average": "weighted"}), ("f1", {"label": 1}), ("fbeta", {"beta": 2, "label": 2})],
)  # fmt: skip
def test_intervals_cover_the_truth_as_often_as_they_say(metric, options):
    shares = np.array([[50, 4, 2], [3, 20, 5], [2, 4, 10]])
    truth = getattr(ConfusionMatrix.from_counts(shares), metric)(**options)
    draws = np.random.default_rng(0).multinomial(400, shares.ravel() / 100, 300).reshape(-1, 3, 3)
    ends = np.array([ConfusionMatrix.from_counts(d).interval(metric, **options) for d in draws])
    assert 0.91 < np.mean((ends[:, 0] <= truth) & (truth <= ends[:, 1])) < 0.985


TICKETS = ConfusionMatrix.from_counts(
    [[4, 0, 1], [0, 3, 2], [0, 2, 3]], ["delivery", "payment", "refund"]
)


def test_normalising_ordering_and_transposing():
    assert TICKETS.to_numpy(normalize="true").diagonal().tolist() == [0.8, 0.6, 0.6]
    assert TICKETS.to_numpy(normalize="pred").diagonal().tolist() == [1, 0.6, 0.5]
    assert TICKETS.to_numpy(normalize="all")[0, 0] == 4 / 15
    assert TICKETS.to_numpy(["refund", "delivery", "new"], rows="pred").tolist() == [
        [3, 1, 0],
        [0, 4, 0],
        [0, 0, 0],
    ]
    assert TICKETS.to_numpy(["delivery"], normalize="true").tolist() == [[0.8]]
    assert TICKETS.most_confused(1).to_pylist() == [
        {"y_true": "payment", "y_pred": "refund", "count": 2, "share": 0.4}
    ]


def test_labels_stay_text_wherever_they_are_shown(tmp_path):
    cm = ConfusionMatrix.from_counts([[1200, 3], [4, 5]], ["<b>\x1b[2J", r"$\nonsense$"])
    assert str(cm).splitlines()[0].startswith("true \\ predicted")
    assert "\x1b" not in str(cm)
    assert "&lt;b&gt;" in cm._repr_html_()
    ax = cm.plot(rows="pred", ax=Figure().subplots())
    ax.figure.savefig(tmp_path / "matrix.png")  # it would fail if $...$ were typeset
    assert (ax.get_ylabel(), ax.get_xlabel()) == ("predicted label", "true label")
    assert [text.get_text() for text in ax.texts] == ["1,200", "4", "3", "5"]


@pytest.mark.parametrize("normalize", [None, "true", "pred", "all"])
@pytest.mark.parametrize("labels", [None, [3, 1, 9], [0]])
@pytest.mark.parametrize("w", [None, np.arange(200), np.linspace(0, 1, 200)])
def test_the_drop_in_keeps_scikit_learns_conventions(normalize, labels, w):
    truth, prediction, _ = sample(0, 4)
    options = {"labels": labels, "sample_weight": w, "normalize": normalize}
    ours, theirs = (
        confusion_matrix(truth, prediction, **options),
        sk.confusion_matrix(truth, prediction, **options),
    )
    np.testing.assert_allclose(ours, theirs)
    assert ours.dtype == theirs.dtype


def test_the_drop_in_on_one_class_and_on_foreign_labels():
    assert confusion_matrix([1, 1], [1, 1]).tolist() == [[2]]
    with pytest.raises(ValueError, match="at least one"):
        confusion_matrix([1, 2], [1, 2], labels=[5])


def test_indicator_matrices_count_as_in_scikit_learn():
    truth, prediction = np.random.default_rng(0).integers(0, 2, (2, 40_000, 4))
    cm = MultiLabelConfusionMatrix(["a", "b", "c", "d"])
    cm.update_many(truth[1:], prediction[1:])
    cm.update(truth[0].tolist(), dict(zip("abcd", prediction[0].astype(bool), strict=True)))
    assert np.array_equal(cm.to_numpy(), sk.multilabel_confusion_matrix(truth, prediction))
    for average in ("micro", "macro", "weighted"):
        assert cm.f1(average) == pytest.approx(sk.f1_score(truth, prediction, average=average))
    assert (
        cm["b"].recall() == cm.recall(label="b") == sk.recall_score(truth[:, 1], prediction[:, 1])
    )
    prediction[-1, 0] = 2
    with pytest.raises(ValueError, match=r"y_pred\[39999\] is 2"):
        cm.update_many(truth, prediction)
    assert cm.n == 40_000
