"""What `check` raises, and how it says so."""

import datetime as dt
import json
import re

import numpy as np
import pyarrow as pa
import pytest
from alarms.streams import (
    DAY,
    HOUR,
    LABELLING,
    PRESUMING,
    START,
    alarms,
    counted,
    day,
    falling,
    instants,
    only,
    stream,
    warnings,
)

import streamcm
from streamcm import InputError, Timeline, check
from streamcm.alarms import inspection


@LABELLING
def test_a_stable_model_is_ok(labelling):
    verdict = check(counted(stream(), **labelling))
    assert (verdict.status, len(verdict.alarms), verdict.checked_until) == ("ok", 0, day(90))
    assert verdict.message == (
        "No sign of trouble in recall, precision or alert rate up to 1 April 2023."
    )


@LABELLING
def test_a_fall_in_recall_is_listed_once_with_its_start_and_size(labelling):
    verdict = check(counted(stream(120, falling(100)), **labelling))
    (alarm,) = alarms(verdict)
    assert verdict.status == "alarm" and verdict.message.startswith("Recall has fallen from 5")
    assert day(100) < alarm["raised_at"] <= day(115) and abs(alarm["since"] - day(100)) <= 3 * DAY
    assert alarm["baseline_value"] == pytest.approx(0.53, abs=0.03)
    assert alarm["current_value"] == pytest.approx(0.37, abs=0.04)


def test_fewer_catches_are_a_warning_that_chargebacks_confirm_under_the_same_id():
    timeline = counted(stream(125, falling(100), seed=1), late=True, **PRESUMING)
    early, later = check(timeline, as_of=day(106)), check(timeline)
    assert timeline.matrix(start=day(100), as_of=day(106)).recall() > 0.9
    assert (early.status, len(early.alarms)) == ("warning", 0)
    assert early.message.startswith("Fewer positives are being caught: ")
    promised = dt.datetime.strptime(early.message.split("by about ")[1], "%d %B %Y.")
    (warning,), (alarm,) = warnings(later), alarms(later)
    assert warning["id"] == alarm["id"] == warnings(early)[0]["id"]
    assert (warning["ended_as"], warning["ended_at"]) == ("confirmed", alarm["raised_at"])
    assert abs(promised.replace(tzinfo=dt.UTC) - alarm["raised_at"]) < 7 * DAY
    assert later.status == "alarm" and len(later.warnings) == len(later.alarms) == 1
    assert later.alarms.schema == later.warnings.schema


@pytest.mark.parametrize("where", [None, {"country": "A"}])
def test_an_alarm_gives_the_recall_that_metrics_expects(where):
    rows = stream(125, falling(100, to=0.3), places=2)
    timeline = counted(rows, late=True, names=list("AB"), **PRESUMING)
    (alarm,) = check(timeline, where=where).alarms.to_pylist()
    (row,) = timeline.metrics("all", start=alarm["since"], where=where).to_pylist()
    assert alarm["current_value"] == pytest.approx(
        row["recall_expected"], abs=0.015 if where else 1e-3
    )


def test_an_id_outlasts_rows_that_rewrite_the_past_and_differs_by_what_was_asked():
    rows = stream(75, falling(65, to=0.3), places=2)
    sample = only(rows, np.arange(len(rows["day"])) % 4 == 0)
    first, later = (check(counted(x, names=list("AB"))).alarms.to_pylist() for x in (sample, rows))
    assert first[0]["raised_at"] > later[0]["raised_at"] and first[0]["id"] == later[0]["id"]
    timeline = counted(rows, names=list("AB"))
    parts = [check(timeline, where={"country": name}).alarms["id"][0].as_py() for name in "AB"]
    assert len({later[0]["id"], *parts}) == 3


def test_two_incidents_in_one_month_have_an_id_each():
    rows = stream(90, lambda day, place: np.where(np.isin(day, [60, 61, 80, 81]), 0.1, 0.53))
    assert len({alarm["id"] for alarm in alarms(check(counted(rows)))}) == 2


def test_less_fraud_is_a_warning_that_chargebacks_close():
    rows = stream(160, frauds=np.where(np.arange(160) < 100, 85, 58), seed=2)
    verdict = check(counted(rows, late=True, **PRESUMING))
    (warning,) = warnings(verdict)
    assert (verdict.status, len(verdict.alarms), warning["ended_as"]) == ("ok", 0, "less fraud")
    assert day(100) < warning["raised_at"] < warning["ended_at"] < day(125)


def test_a_warning_names_no_day_that_has_passed():
    rows = stream(130, frauds=np.where(np.arange(130) < 100, 85, 58), seed=2)
    timeline, ahead = counted(rows, late=True, **PRESUMING), []
    for now in map(day, range(102, 125, 2)):
        for named in re.findall(r"by about (\d+ \w+ \d+)", check(timeline, as_of=now).message):
            ahead.append(dt.date.strptime(named, "%d %B %Y") >= now.date())
    assert ahead and all(ahead)


@pytest.mark.parametrize("name", ["v1", "v2"])
def test_catches_that_collapse_are_an_alarm_at_once_under_any_name(name):
    rows = stream(104, falling(100, to=0.1))
    timeline = counted(rows, late=True, model=np.where(rows["day"] < 100, "v1", name), **PRESUMING)
    for verdict in (check(timeline), check(timeline, model=name)):
        (alarm,) = verdict.alarms.to_pylist()
        assert (verdict.status, alarm["model"], alarm["since"]) == ("alarm", name, day(100))
        assert alarm["raised_at"] <= day(103) and alarm["current_value"] < 0.2


def test_a_release_that_is_rolled_back_keeps_its_alarm_which_ends():
    rows = stream(80, falling(60, 65, to=0.1))
    verdict = check(counted(rows, model=np.where((rows["day"] - 60) // 5 == 0, "v2", "v1")))
    assert verdict.status == "ok"
    assert [(a["model"], a["ended_as"]) for a in alarms(verdict)] == [("v2", "recovered")]


def test_a_new_kind_of_fraud_that_is_only_missed_shows_in_the_chargebacks():
    frauds = np.where(np.arange(130) < 100, 85, 130)
    rows = stream(130, falling(100, to=0.53 * 85 / 130), frauds=frauds)
    (alarm,) = alarms(check(counted(rows, late=True, **PRESUMING)))
    assert alarm["raised_at"] > day(100)


def test_with_instant_labels_less_fraud_is_no_fall_in_recall():
    verdict = check(counted(stream(frauds=np.where(np.arange(90) < 70, 85, 40))))
    assert not len(verdict.alarms) and not warnings(verdict)
    assert warnings(verdict, "alert_rate")[0]["message"].startswith("Alert rate fell from")


@LABELLING
def test_more_false_alerts_are_one_alarm_on_precision(labelling):
    verdict = check(counted(stream(false=np.where(np.arange(90) < 80, 9, 45)), **labelling))
    (alarm,) = alarms(verdict, "precision")
    assert alarm["baseline_value"] == pytest.approx(45 / 54, abs=0.03)
    assert alarm["current_value"] == pytest.approx(45 / 90, abs=0.06)
    assert len(verdict.alarms) == 1 and not any(verdict.warnings["ongoing"].to_pylist())


def test_more_traffic_with_its_false_alerts_is_no_signal():
    rows, more = stream(90), stream(90, frauds=1e-3, false=18, seed=1)
    more = only(more, (more["day"] >= 80) & (more["day"] < 84))
    quiet = only(more, ~more["alert"])
    verdict = check(counted(rows) + counted(more) + counted(quiet))
    assert (verdict.status, len(verdict.alarms), len(verdict.warnings)) == ("ok", 0, 0)


def test_a_small_lasting_fall_in_precision_stays_one_alarm():
    rows = stream(500, frauds=144, false=np.where(np.arange(500) < 100, 3.44, 5.76))
    (alarm,) = alarms(check(counted(rows, every="1d")), "precision")
    assert alarm["ongoing"] and alarm["raised_at"] < day(160)
    assert (alarm["baseline_value"], alarm["current_value"]) == pytest.approx(
        (0.957, 0.93), abs=0.01
    )


def test_the_alert_rate_needs_no_labels():
    verdict = check(counted(stream(40, false=np.where(np.arange(40) < 35, 9, 60)), lost=True))
    assert (verdict.status, verdict.warnings["metric"].to_pylist()) == ("warning", ["alert_rate"])


def test_false_alarms_stay_within_a_budget_that_is_shared_by_segments():
    timelines = [counted(stream(183, places=8, seed=s), names=list("ABCDEFGH")) for s in range(8)]
    raised = sum(len(check(timeline, false_alarms_per_year=6).alarms) for timeline in timelines)
    assert 0 < raised <= 6 * 4


@pytest.mark.parametrize("labelling", [{}, {"late": True, **PRESUMING}])
def test_an_alarm_is_raised_when_the_data_then_known_would_have_raised_it(labelling):
    def recall(day, place):
        return np.where(((day >= 30) & (place == 1)) | ((day >= 50) & (day < 58)), 0.2, 0.53)

    timeline = counted(stream(75, recall, places=3), names=["DE", "FR", "IT"], **labelling)

    def listed(as_of=None):
        verdict = check(timeline, as_of=as_of, min_recall=0.4)
        table = pa.concat_tables([verdict.alarms, verdict.warnings])
        return table.select(["id", "raised_at", "since", "metric", "country"]).to_pylist()

    final = listed()
    assert len(final) >= 3
    for time in {row["raised_at"] for row in final}:
        assert listed(time) == [row for row in final if row["raised_at"] <= time]
        assert listed(time - HOUR) == [row for row in final if row["raised_at"] < time]


def test_an_alarm_that_has_ended_stays_listed_and_the_verdict_is_ok_again():
    verdict = check(counted(stream(90, falling(40, 50))))
    (alarm,) = alarms(verdict)
    assert (verdict.status, alarm["ongoing"]) == ("ok", False)
    assert day(50) < alarm["ended_at"] < day(65) and " fell from " in alarm["message"]


def test_a_lasting_fall_is_not_learnt_until_a_new_baseline_accepts_it():
    timeline = counted(stream(200, falling(40)))
    assert [alarm["ongoing"] for alarm in alarms(check(timeline))] == [True]
    assert check(timeline, baseline=day(45)).status == "ok"


def test_a_check_sees_again_two_days_after_a_change_is_accepted():
    rows = stream(70, lambda day, place: np.select([day < 60, day < 66], [0.53, 0.37], 0.15))
    timeline = counted(rows, late=True, **PRESUMING)
    assert check(timeline, baseline=day(60), as_of=day(62)).status == "ok"
    assert check(timeline, baseline=day(60)).status == "alarm"


def test_a_fixed_baseline_is_tested_from_its_end():
    timeline = counted(stream(90, lambda day, place: np.where(day < 30, 0.53, 0.4)))
    (alarm,) = alarms(check(timeline, baseline=(day(0), day(28))))
    assert alarm["baseline_value"] == pytest.approx(timeline.matrix(end=day(28)).recall())
    assert not alarms(check(timeline, baseline=(day(30), day(60))))
    assert check(timeline, baseline=(day(60), day(90))).status == "insufficient"


@LABELLING
def test_a_given_level_replaces_the_learnt_one(labelling):
    timeline = counted(stream(), **labelling)
    verdict = check(timeline, baseline={"recall": 0.75, "precision": 0.95})
    assert [(a["baseline_value"], a["ongoing"]) for a in alarms(verdict)] == [(0.75, True)]
    assert alarms(verdict, "precision")[0]["current_value"] == pytest.approx(45 / 54, abs=0.03)
    assert check(timeline, baseline={"recall": 0.5, "precision": 0.8}).status == "ok"


@pytest.mark.parametrize("name", ["FR", None])
def test_the_segment_whose_recall_halves_is_named(name):
    rows = stream(90, lambda day, place: np.where((day >= 60) & (place == 2), 0.265, 0.53), 5)
    verdict = check(counted(rows, names=["AT", "DE", name, "IT", "NL"]))
    (alarm,) = [alarm for alarm in alarms(verdict) if alarm["segment_by"]]
    assert (alarm["segment_by"], alarm["country"]) == ("country", name)
    assert f"where country is {name or 'missing'} has fallen" in alarm["message"]


def test_a_fall_everywhere_is_one_row_and_not_one_for_each_segment():
    rows = stream(100, falling(60), places=20, frauds=400)
    (alarm,) = alarms(check(counted(rows, names=[f"c{i}" for i in range(20)])))
    assert (alarm["segment_by"], alarm["country"]) == (None, None)


def test_a_segment_that_is_asked_about_hears_of_its_whole_models_alarm():
    rows = stream(70, lambda day, place: np.where((day >= 60) & (place > 0), 0.2, 0.53), 3)
    verdict = check(counted(rows, names=list("ABC")), where={"country": "A"})
    assert (verdict.status, len(verdict.alarms)) == ("warning", 0)
    assert verdict.message.startswith("The whole model is in alarm. Recall has fallen")


def test_a_segment_may_have_the_name_of_a_column():
    rows = stream(50, lambda day, place: np.where((day >= 40) & (place == 0), 0.1, 0.53), 2)
    timeline = Timeline(by=["id"])
    timeline.update_many(
        rows["fraud"], rows["alert"], time=instants(rows["day"]), segment={"id": rows["place"]}
    )
    assert "0" in check(timeline).alarms["segment_id"].to_pylist()


def test_a_segment_that_is_worse_than_a_falling_model_is_still_named():
    def recall(day, place):
        return np.where((day >= 70) & (place == 0), 0.05, np.where(day >= 60, 0.37, 0.53))

    verdict = check(counted(stream(90, recall, 4), names=list("ABCD")))
    assert [alarm["country"] for alarm in alarms(verdict)] == [None, "A"]


def test_many_segments_give_the_same_alarms_a_few_at_a_time(monkeypatch):
    rows = stream(60, lambda day, place: np.where((day >= 40) & (place == 199), 0, 0.53), 200, 2000)
    timeline = counted(rows, names=[f"c{i}" for i in range(200)], every="1d")
    together = check(timeline, min_recall=0.6)
    monkeypatch.setattr(inspection, "_AT_ONCE", 200)
    assert check(timeline, min_recall=0.6) == together
    assert "c199" in together.alarms["country"].to_pylist()


def test_each_class_of_a_multi_class_model_is_watched():
    rng, labels = np.random.default_rng(0), np.array(["cat", "dog", "fox"])
    when, truth = rng.uniform(0, 60, 30_000), rng.integers(3, size=30_000)
    wrong = rng.random(30_000) < np.where((truth == 1) & (when > 50), 0.4, 0.1)
    timeline = Timeline(labels=labels)
    timeline.update_many(labels[truth], labels[(truth + wrong) % 3], time=instants(when))
    verdict = check(timeline)
    assert [alarm["label"] for alarm in alarms(verdict)] == ["dog"]
    assert [alarm["label"] for alarm in alarms(verdict, "precision")] == ["fox"]
    assert verdict.message.startswith("Recall for class dog has fallen from 90% to")


def test_models_are_judged_apart_and_a_retired_one_ends_its_alarms():
    old = counted(stream(60, falling(40)), model="v1")
    timeline = old + counted(stream(90, seed=1), model="v2")
    assert check(timeline, as_of=day(60)).message.startswith("Recall of model v1 has fallen")
    verdict = check(timeline)
    assert verdict.status == "ok"
    assert [(a["model"], a["ended_at"]) for a in alarms(verdict)] == [("v1", day(67))]


def test_a_model_that_has_just_started_is_insufficient():
    rows = stream(40, seed=1)
    new = counted(only(rows, rows["day"] >= 37), model="v2")
    timeline = counted(stream(40), model="v1") + new
    assert check(timeline).message.startswith("It is too early to judge model v2")
    assert check(timeline, model="v1").status == "ok"


def test_weights_give_the_level_but_not_the_certainty():
    rows = stream(90, falling(75, to=0.2), false=40)
    rows = only(rows, rows["fraud"] | (np.random.default_rng(0).random(len(rows["day"])) < 0.2))
    w = np.where(rows["fraud"], 1, 5)
    verdict, scaled = (check(counted(rows, w=w * scale)) for scale in (1, 1000))
    assert min(verdict.alarms["raised_at"].to_pylist()) > day(75)
    floor = alarms(
        check(counted(rows, w=w), min_precision=0.7, as_of=day(75)), "precision", "floor"
    )
    assert floor[0]["current_value"] == pytest.approx(45 / 85, abs=0.1)
    assert scaled.alarms["raised_at"] == verdict.alarms["raised_at"]


@pytest.mark.parametrize("stray", ["1970-01-01", "2022-11-01", "2024-04-01", "2999-01-01"])
def test_one_wrong_timestamp_changes_nothing(stray):
    rows = stream(60, falling(45))
    timeline = counted(only(rows, rows["day"] < 59.3), late=True, **PRESUMING)
    before = check(timeline)
    timeline.update(1, 0, time=stray)
    assert before.status == "alarm" and check(timeline) == before


def test_a_floor_alarms_when_the_interval_is_under_it():
    timeline = Timeline("1d")
    timeline.update_many([1] * 100, [1] * 50 + [0] * 50, time=START)
    # Wilson's interval for 50 of 100 ends at 0.5962.
    assert check(timeline, min_recall=0.596).status == "insufficient"
    assert check(timeline, min_recall=0.597).message == (
        "Recall has been under the floor of 60% since 2 January 2023, at 50%."
    )


@pytest.mark.parametrize("labelling", [{}, {"late": True, **PRESUMING}])
def test_floors_are_set_against_where_the_labels_will_end_up(labelling):
    timeline = counted(stream(), **labelling)
    assert check(timeline, min_recall=0.45, min_precision=0.75).status == "ok"
    verdict = check(timeline, min_recall=0.7, min_precision=0.95)
    for metric, truth in (("recall", 0.53), ("precision", 45 / 54)):
        (alarm,) = alarms(verdict, metric, "floor")
        assert alarm["ongoing"] and alarm["current_value"] == pytest.approx(truth, abs=0.06)


def test_a_verdict_is_json_and_safe_to_print():
    rows = stream(50, lambda day, place: np.where((day >= 40) & (place == 0), 0.1, 0.53), 2)
    verdict = check(counted(rows, names=["\x1b[2J", "FR"]))
    found = json.loads(verdict.to_json())
    assert (found["status"], found["checked_until"]) == ("alarm", "2023-02-21T00:00:00Z")
    assert "\x1b[2J" in [row["country"] for row in found["alarms"]]
    assert "\x1b" not in str(verdict) and "where country is \\x1b[2J" in str(verdict)
    assert isinstance(verdict, streamcm.Verdict)
    assert check(Timeline(by="country")).alarms.schema == verdict.alarms.schema


@pytest.mark.parametrize(
    "setting",
    [
        {"false_alarms_per_year": 0},
        {"min_recall": 80},
        {"min_precision": float("nan")},
        {"max_lag": "soon"},
        {"baseline": 0.8},
        {"baseline": {"f1": 0.8}},
        {"baseline": ("2023-01-01", "2023-01-05")},
    ],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        check(Timeline(), **setting)


def test_many_models_and_classes_are_told_apart():
    labels, models = np.array(list("abcde")), np.array([f"m{number:02}" for number in range(12)])
    model, when, label = (i.ravel().repeat(10) for i in np.indices((12, 24, 5)))
    is_wrong = (model == 7) & (label == 3) & (when >= 20) | (np.arange(len(when)) % 10 == 0)
    timeline = Timeline("1d", labels=labels)
    timeline.update_many(
        labels[label], labels[label - is_wrong], time=instants(when), model=models[model]
    )
    assert [(a["model"], a["label"]) for a in alarms(check(timeline))] == [("m07", "d")]


@pytest.mark.parametrize(
    "choices", [{}, {"where": {"country": "A"}}, {"as_of": day(150)}, {"stray": day(1100)}], ids=str
)
def test_a_store_gives_the_verdict_of_all_that_it_holds(tmp_path, choices):
    def recall(day, place):
        return np.where((day % 400 >= 100) & (day % 400 < 130) & (place == 0), 0.1, 0.53)

    rows = stream(520, recall, places=2)
    timeline = counted(rows, late=True, names=list("AB"), every="1d", **PRESUMING)
    if "stray" in choices:
        timeline.update(1, 1, time=choices.pop("stray"), segment={"country": "A"})
    store = streamcm.Store(tmp_path / "s.cm")
    store.write(timeline)
    verdict = check(store, **choices)
    assert len(verdict.alarms) and verdict == check(timeline, **choices)


def test_problems_are_in_the_order_of_the_models_names():
    new, old = (counted(stream(5), model=name) for name in ("v2", "v1"))
    assert check(new + old) == check(old + new) and len(check(new + old).problems) == 2
