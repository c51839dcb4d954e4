import json

import numpy as np
import pytest
from sklearn import metrics

from streamcm import Timeline

SECTION = ".//section[@class='what-if']"
NAMES = ("alerts", "recall", "precision", "caught", "missed", "blocked")


def stops(shown):
    """By threshold: the note, and each figure as the slider words it."""
    rows = json.loads(shown.root.find(".//script[@type='application/json']").text)
    return {row[0]: {"note": row[1], **dict(zip(NAMES, row[2::3], strict=False))} for row in rows}


def number(text):
    return float(text.replace(",", "").removesuffix("%"))


@pytest.mark.parametrize("edges", [None, np.linspace(-5, 5, 5001).round(3)])
@pytest.mark.parametrize("labels", [["ok", "fraud"], ["fraud", "ok"]])
def test_the_slider_agrees_with_scikit_learn(page, edges, labels):
    random = np.random.default_rng(0)
    score, w, amount = random.random(400), random.integers(1, 9, 400), random.integers(1, 99, 400)
    truth = np.where(random.random(400) < score, "fraud", "ok").astype(object)
    truth[:50] = None
    timeline = Timeline("1d", labels=labels, pos_label="fraud", threshold=0.5, edges=edges)
    time = np.tile(["2026-03-01", "2026-03-02"], 200)
    timeline.update_many(truth, y_score=score, w=w, amount=amount, time=time)
    shown = page(timeline, last="2d")
    assert "sampling weights" in shown.text(".//footer")
    for edge in ("0.1", "0.5", "0.8"):
        pair, stop = (truth[50:] == "fraud", score[50:] >= float(edge)), stops(shown)[edge]
        _, fp, fn, tp = metrics.confusion_matrix(*pair, sample_weight=(w * amount)[50:]).ravel()
        assert number(stop["alerts"]) == pytest.approx(w[score >= float(edge)].sum() / 2, abs=0.5)
        assert stop["recall"] == f"{metrics.recall_score(*pair, sample_weight=w[50:]):.1%}"
        assert stop["precision"] == f"{metrics.precision_score(*pair, sample_weight=w[50:]):.1%}"
        assert [number(stop[name]) for name in NAMES[3:]] == [tp, fn, fp]


def test_a_lower_threshold_counts_the_chargebacks_that_are_still_to_come(page, payments):
    shown = page(payments.timeline(80), last="7d")
    assert "by expected values" in shown.text(SECTION)
    new = payments.between(73, 80) & (payments.score >= 0.1) & (payments.score < 0.5)
    for name, rows in (("caught", payments.is_fraud), ("blocked", ~payments.is_fraud)):
        more = number(stops(shown)["0.1"][name]) - number(stops(shown)["0.5"][name])
        assert more == pytest.approx(payments.amount[new & rows].sum(), rel=0.15)


def test_without_expected_values_it_takes_mature_windows(page):
    timeline = Timeline("1d", threshold=0.5, presume=0, matures="10d")
    for day in range(1, 31):  # the labels have no times, and the latest misses are not in
        y_true = [1] * 20 + [1 if day < 20 else None] * 20 + [None] * 60
        score = [0.9] * 20 + [0.3] * 20 + [0.1] * 60
        timeline.update_many(y_true, y_score=score, time=f"2026-03-{day:02}")
    shown = page(timeline, last="7d")
    assert "13 to 19 March 2026, on mature windows" in shown.text(SECTION)
    assert [stops(shown)[edge]["recall"] for edge in ("0.5", "0.2")] == ["50.0%", "100.0%"]


@pytest.mark.parametrize("settings", [{}, {"presume": 0, "matures": "5d"}])
def test_new_alerts_with_no_labels_cannot_be_known(page, settings):
    timeline = Timeline("1d", threshold=0.5, **settings)
    for day in range(1, 31):
        y_true, score = [1] * 40 + [0] * 10 + [None] * 50, [0.9] * 40 + [0.6] * 10 + [0.3] * 50
        timeline.update_many(y_true, y_score=score, amount=[2] * 100, time=f"2026-03-{day:02}")
    by_threshold = stops(page(timeline))
    lower = by_threshold["0.2"]
    assert lower.pop("note") == "This cannot be known: the new alerts have no labels."
    assert lower.pop("alerts") == "100" and set(lower.values()) == {"not known"}
    assert by_threshold["0.7"]["precision"] == "100.0%"


def test_rows_without_scores_take_away_the_slider_and_say_so(page):
    timeline = Timeline(threshold=0.5)
    timeline.update_many([1] * 3, [1] * 3, time="2026-03-02")
    assert not page(timeline).texts(SECTION)
    timeline.update(1, y_score=0.9, time="2026-03-02")
    assert "3 of these 4 rows have no score" in page(timeline).text(SECTION)


def test_scores_that_the_decisions_do_not_follow_give_no_slider(page):
    timeline = Timeline(threshold=0.5)  # each score is that of the predicted class
    y, score = [1] * 100 + [0] * 900, [0.6] * 100 + [0.99] * 900
    timeline.update_many(y, y, y_score=score, time="2026-03-02")
    assert "the stored decisions do not follow the score" in page(timeline).text(SECTION)
