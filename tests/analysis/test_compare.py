import dataclasses
import json

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import precision_score, recall_score
from support import T0, payments, timeline_of

import streamcm
from benchmarks import compare as trials
from benchmarks import worlds
from benchmarks.compare import HISTORY
from streamcm import InputError, Store, Timeline

NOW = HISTORY + 21
FIGURES = ("recall", "precision", "money_caught")
OWN_ALERTS = {"outcome": "unreviewed", "model": "new", "passed_by": "old"}


def compared(counts, day=NOW, **options):
    return streamcm.compare(counts, "old", "new", as_of=worlds.at(day), **options)


def interval(result, name="recall"):
    return tuple(getattr(result, f"{name}_difference_{end}") for end in ("low", "high"))


@pytest.fixture(scope="module")
def ahead(tmp_path_factory):
    """A shadow that is 10 points better."""
    trial = trials.shadow(2000, 0.1)
    return trial, trial.store(tmp_path_factory.mktemp("ahead") / "fraud.cm")


@pytest.fixture
def labelled(store):
    """Two models on the same weighted payments, which all have their labels."""
    table = payments(3000)
    noise = np.random.default_rng(1).normal(0, 0.1, len(table))
    better = (table["score"].to_numpy() + 0.2 * (table["is_fraud"].to_numpy() - 0.5) + noise).clip(
        0, 1
    )
    table = table.append_column("better", pa.array(better))
    for model, score in (("old", "score"), ("new", "better")):
        streamcm.ingest(
            store, table, id="id", time="ts", y_true="is_fraud", y_score=score, threshold=0.5,
            w="weight", amount="amount", by=["country"], model=model,
        )  # fmt: skip
    return table


@pytest.mark.parametrize("country", [None, "DE"])
@pytest.mark.parametrize("method", ["paired", "counts"])
def test_with_every_label_the_figures_are_those_of_scikit_learn(store, labelled, method, country):
    source = store if method == "paired" else store.read()
    result = streamcm.compare(source, "old", "new", where=country and {"country": country})
    rows = labelled.filter(pa.compute.field("country") == country) if country else labelled
    truth, w, amount = (rows[name].to_numpy() for name in ("is_fraud", "weight", "amount"))
    for role, score in (("champion", "score"), ("challenger", "better")):
        alert = rows[score].to_numpy() >= 0.5
        expected = {
            "recall": recall_score(truth, alert, sample_weight=w),
            "precision": precision_score(truth, alert, sample_weight=w),
            "money_caught": (w * amount) @ (alert * truth),
            "alerts": w @ alert,
        }
        actual = {name: getattr(result, f"{role}_{name}") for name in expected}
        assert actual == pytest.approx(expected, rel=1e-9 if method == "paired" else 0.02)
    assert result.method == method
    assert country or result.verdict == "better"


def test_a_better_shadow_wins_although_it_reads_worse(ahead):
    trial, store = ahead
    start, now = worlds.at(HISTORY), worlds.at(NOW)
    reads = store.read().metrics("all", start=start, as_of=now).to_pylist()
    reads = {row["model"]: row["recall"] for row in reads}
    assert reads["new"] < reads["old"] - 0.05

    result = compared(store)
    assert (result.verdict, result.method, result.advice) == ("better", "paired", None)
    assert (worlds.day_of(result.start), worlds.day_of(result.end)) == (HISTORY, NOW)
    for name, true in trial.true_differences(0.1).items():
        low, high = interval(result, name)
        assert low < true < high
    assert result.champion_recall == pytest.approx(worlds.RECALL, abs=0.04)


def test_the_champions_own_figures_are_those_of_the_whole_period(store):
    trial = trials.shadow(2010, fall=HISTORY + 10)
    result = compared(trial.store(store))
    choices = {"start": worlds.at(HISTORY), "as_of": worlds.at(NOW), "model": "old"}
    (own,) = store.read().metrics("all", **choices).to_pylist()
    assert result.champion_recall == pytest.approx(own["recall_expected"])
    alerts = trial.world.alert & trial.is_scored["new"]
    caught = alerts & trial.world.fraud
    assert result.champion_precision == pytest.approx(caught.sum() / alerts.sum(), abs=0.015)
    assert result.champion_money_caught == pytest.approx(trial.amount @ caught, 0.03)


def test_the_models_may_change_places(ahead):
    result = compared(ahead[1])
    mirrored = streamcm.compare(ahead[1], "new", "old", as_of=worlds.at(NOW))
    assert mirrored.verdict == "worse"
    assert mirrored.message == result.message
    assert interval(mirrored) == pytest.approx([-end for end in interval(result)[::-1]])


def test_the_first_days_give_no_figures_but_a_time_to_wait(ahead):
    result = compared(ahead[1], HISTORY + 2)
    assert (result.verdict, result.recall_difference) == ("undecided", None)
    assert result.note == "too few frauds are known yet"
    assert 15 < result.days_to_settle < 45
    assert 0 < result.days_with_reviews < result.days_to_settle
    assert result.alerts_to_review == result.unreviewed_alerts


def test_reviewing_the_alerts_that_it_asks_for_settles_it(store):
    trial = trials.shadow(2001, 0.08, days=12)
    trial.store(store)
    day = HISTORY + 12
    before = compared(store, day)
    assert (before.verdict, before.days_with_reviews) == ("undecided", 0)
    own = store.rows(**OWN_ALERTS, as_of=worlds.at(day), top=None, random=True)["id"].to_pylist()
    assert before.alerts_to_review < len(own) == before.unreviewed_alerts

    trial.review(store, own[: before.alerts_to_review], day)
    after = compared(store, day)
    assert after.verdict == "better"
    assert interval(after)[0] < 0.08 < interval(after)[1]
    assert np.ptp(interval(after)) < 0.8 * np.ptp(interval(before))


def test_a_forgotten_alert_is_not_up_for_review(store):
    trials.shadow(2001, days=7).store(store)
    choices = OWN_ALERTS | {"as_of": worlds.at(HISTORY + 7), "top": None}
    own = store.rows(**choices)["id"].to_pylist()
    store.forget(own[:5])
    assert store.rows(**choices)["id"].to_pylist() == own[5:]
    assert compared(store, HISTORY + 7).unreviewed_alerts == len(own) - 5


def test_a_lower_threshold_is_no_better_model(store):
    trial = trials.eager(2002)
    trial.store(store)
    result = compared(store)
    assert result.verdict == "undecided"
    assert "precision looks lower" in result.message
    assert "`same_alerts`" in result.advice

    result = compared(store, same_alerts=True)
    assert (result.verdict, result.threshold) == ("undecided", pytest.approx(0.5, abs=0.011))
    alerts = (trial.scores["new"] >= result.threshold) & trial.is_scored["new"]
    assert result.challenger_alerts == alerts.sum() == pytest.approx(result.champion_alerts, 0.02)


def test_same_alerts_in_an_uneven_split_means_the_same_rate():
    trial = trials.split(2003, share=0.2, frauds=400)
    result = compared(
        dataclasses.replace(trial, thresholds={"new": 0.4}).timeline(), same_alerts=True
    )
    assert (result.verdict, result.threshold) == ("undecided", pytest.approx(0.5, abs=0.021))
    assert result.challenger_alerts == pytest.approx(result.champion_alerts / 4, 0.1)


def test_a_split_with_ids_is_compared_by_counts(store):
    trial = trials.split(2004, 0.2)
    result, by_counts = compared(trial.store(store)), compared(trial.timeline())
    assert (result.verdict, result.method) == ("better", "counts")
    assert interval(result) == pytest.approx(interval(by_counts))
    assert "not paired by id" in str(result)


def test_a_split_that_is_not_random_gets_no_verdict():
    parts = [Timeline(by=["country"], model=model) for model in ("old", "new")]
    for part, home in zip(parts, ("DE", "FR"), strict=True):
        for country, recall in (("DE", 0.3), ("FR", 0.8)):
            size = 900 if country == home else 100
            alerts = np.arange(size) < size * recall
            part.update_many(np.ones(size), alerts, time=T0, segment={"country": country})
    timeline = streamcm.merge(parts)
    result = streamcm.compare(timeline, "old", "new")
    assert (result.verdict, result.recall_difference) == ("undecided", None)
    assert "different traffic by country" in result.note
    result = streamcm.compare(timeline, "old", "new", where={"country": "DE"})
    assert result.recall_difference == pytest.approx(0, abs=0.011)


@pytest.mark.integration
@pytest.mark.parametrize("clears_false_alerts", [True, False])
def test_a_shadow_without_ids_is_never_called_worse(clears_false_alerts):
    trial = trials.shadow(2005, frauds=400)
    if not clears_false_alerts:
        worlds.delayed(trial.world, ~trial.world.fraud, np.inf, restamp=True)
    timeline = trial.timeline()
    for days in (5, 9, 21):
        result = compared(timeline, HISTORY + days)
        assert (result.verdict, result.recall_difference) == ("undecided", None)
        assert "same ids" in result.note
    assert compared(timeline, NOW + 121).recall_difference == pytest.approx(0, abs=0.02)


@pytest.mark.integration
def test_reviews_may_go_over_to_the_challenger(store):
    trial = trials.shadow(2006, days=30, frauds=400)
    world, is_alert = trial.world, trial.scores["new"] >= 0.5
    is_live = world.time >= HISTORY + 8
    world.lose(is_live & ~is_alert)
    worlds.delayed(world, is_live & is_alert, world.time + 0.1, restamp=True)
    result = compared(trial.store(store), HISTORY + 30)
    assert result.verdict == "undecided"
    assert -0.04 < interval(result)[0] < 0 < interval(result)[1] < 0.04


def test_a_copy_of_the_champion_is_alike(store):
    trial = trials.shadow(2007)
    trial.scores["new"] = trial.scores["old"]
    result = compared(trial.store(store))
    assert (result.verdict, result.recall_difference) == ("undecided", 0)
    assert "within one point" in result.message


def test_fewer_false_alerts_for_the_same_catches_is_better(store):
    trial = trials.shadow(2007)
    trial.scores["new"] = trial.scores["old"] * trial.world.fraud
    result = compared(trial.store(store))
    assert (result.verdict, result.challenger_precision) == ("better", pytest.approx(1, abs=0.02))
    assert "higher precision" in result.message


@pytest.mark.parametrize(
    ("scenario", "reason"),
    [
        ("blocked", "blocked payments have no weighted sample"),
        ("frauds_only", "only positives have labels"),
        ("alerts_only", "only alerts have labels"),
    ],
)
def test_what_the_labels_cannot_tell_is_unknown(store, scenario, reason):
    result = compared(trials.shadow(2008, scenario=scenario).store(store))
    assert result.verdict == "undecided"
    assert [getattr(result, f"{name}_difference") for name in FIGURES] == [None] * 3
    assert reason in result.note
    assert (result.alerts_to_review is None) == (scenario != "alerts_only")


def test_without_history_a_review_of_its_own_alerts_still_decides(store):
    trial = trials.shadow(2009, 0.15, days=10)
    trial.is_scored["old"] = trial.is_scored["new"]
    trial.store(store)
    day = HISTORY + 10
    result = compared(store, day)
    assert (result.verdict, result.alerts_to_review) == ("undecided", result.unreviewed_alerts)
    own = store.rows(**OWN_ALERTS, as_of=worlds.at(day), top=None)["id"].to_pylist()
    trial.review(store, own, day)
    result = compared(store, day)
    assert result.verdict == "better"
    assert "whatever labels are still to come" in result.message


def test_pairs_start_where_the_ids_do(store, labelled):
    store.prune("2026-03-20")
    result = streamcm.compare(store, "old", "new")
    assert (result.method, f"{result.start:%m-%d}") == ("paired", "03-20")
    later = streamcm.compare(store, "old", "new", start="2026-03-20")
    assert result.challenger_money_caught == later.challenger_money_caught
    assert streamcm.compare(store, "old", "new", end="2026-03-15").method == "counts"


def test_json_has_every_attribute(ahead):
    result = compared(ahead[1])
    expected = dataclasses.asdict(result)
    expected |= {"start": f"{worlds.at(HISTORY)!s:.19}Z", "end": f"{worlds.at(NOW)!s:.19}Z"}
    assert json.loads(result.to_json()) == expected


def test_a_model_may_have_no_name_and_no_catch_yet():
    timeline = streamcm.merge(
        [timeline_of([[50, 5], [0, 0]], model=name) for name in (None, "new")]
    )
    result = streamcm.compare(timeline, "", "new")
    assert (result.champion, result.days_to_settle) == (None, None)
    assert "which of (unnamed) and new" in result.message
    assert "no telling how long" in result.advice


def test_a_name_stays_text():
    names = "old", "<b>\x1b[2J{note}"
    timeline = streamcm.merge([timeline_of([[50, 5], [5, 40]], model=name) for name in names])
    result = streamcm.compare(timeline, *names)
    assert "<b>\\x1b[2J{note}" in str(result)
    assert "<b>" not in result._repr_html_()


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (("old", "old"), {}, "both the champion and the challenger"),
        (("old", "nwe"), {}, "there is no model 'nwe'"),
        (("old", "later"), {}, "no day in common"),
        (("old", "new"), {"end": "2020-01-01"}, "no day in common"),
        (("old", "new"), {"same_alerts": True}, "have no score"),
    ],
)
def test_bad_choices_are_refused(store, names, options, message):
    for model, time in (("old", T0), ("new", T0), ("later", T0.replace(month=5))):
        store.write(timeline_of([[50, 5], [5, 40]], time, model=model))
    with pytest.raises(InputError, match=message):
        streamcm.compare(Store(store), *names, **options)
