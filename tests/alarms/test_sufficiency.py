"""When `check` cannot vouch for a model: too little data, feeds that stop, and gaps."""

import re

import numpy as np
import pytest
from alarms.streams import HOUR, LABELLING, PRESUMING, counted, day, only, stream, warnings

from streamcm import Timeline, check


def test_too_little_data_is_insufficient():
    assert check(Timeline()).message == "There is no data."
    rows = stream(15)
    for days, status in ((0.5, "insufficient"), (14, "insufficient"), (15, "ok")):
        assert check(counted(only(rows, rows["day"] < days))).status == status
    for timeline in (
        counted(stream(40, frauds=0.2, false=0.1)),
        counted(stream(40), lost=True),
        counted(stream(40), lost=True, **PRESUMING),
    ):
        verdict = check(timeline)
        assert verdict.status == "insufficient"
        assert "too few labels" in verdict.message or "no alert has a label" in verdict.message


@LABELLING
@pytest.mark.parametrize("stop", [80.05, 80.5, 85.9])
def test_labels_that_stop_while_predictions_go_on_are_insufficient(labelling, stop):
    rows = stream()
    lost = rows["known" if "late" in labelling else "day"] > stop
    verdict = check(counted(rows, lost=lost, **labelling), min_recall=0.4, min_precision=0.6)
    assert (verdict.status, len(verdict.alarms)) == ("insufficient", 0)
    assert re.match("No labels (on alerts )?have come for the model since", verdict.message)


@pytest.mark.parametrize(("alert", "feed"), [(True, "alerts"), (False, "unalerted rows")])
def test_one_of_two_label_feeds_that_stops_is_named(alert, feed):
    rows = stream()
    lost = (rows["known"] > (80 if alert else 50)) & (rows["alert"] == alert)
    verdict = check(counted(rows, late=True, lost=lost, **PRESUMING))
    assert verdict.status == "insufficient" and f"No labels on {feed} have" in verdict.message


@pytest.mark.parametrize("seed", [3, 4])
def test_a_backlog_of_labels_after_an_outage_is_no_alarm(seed):
    rows = stream(100, seed=seed)
    rows["known"][(rows["known"] > 70.4) & (rows["known"] < 80)] = 80.1
    verdict = check(counted(rows, late=True, **PRESUMING), min_recall=0.4)
    assert (verdict.status, len(verdict.alarms)) == ("ok", 0)


@pytest.mark.parametrize("every", [7, 30])
def test_chargebacks_that_come_in_a_periodic_file_have_not_stopped(every):
    rows = stream(146)
    rows["known"] = np.where(rows["alert"], rows["known"], np.ceil(rows["known"] / every) * every)
    verdict = check(counted(rows, late=True, **PRESUMING), min_recall=0.4)
    assert (verdict.status, len(verdict.alarms)) == ("ok", 0)


def test_chargebacks_that_are_weeks_behind_are_mentioned():
    rows = stream()
    verdict = check(
        counted(rows, late=True, lost=(rows["known"] > 70) & ~rows["alert"], **PRESUMING)
    )
    assert verdict.status == "ok" and verdict.message.endswith("are of 12 March 2023.")


@pytest.mark.parametrize(
    ("choices", "reason"),
    [
        (lambda rows: {"late": True}, "labelled at very different rates"),
        (lambda rows: {"late": True, "lost": ~rows["alert"], **PRESUMING}, "only alerts have"),
        (
            lambda rows: {
                "lost": (rows["known"] > 90) | ~(rows["fraud"] | rows["alert"]),
                **PRESUMING,
            },
            "no times",
        ),
    ],
)
def test_a_recall_that_the_labels_cannot_tell_is_not_vouched_for(choices, reason):
    verdict = check(counted(rows := stream(), **choices(rows)))
    assert verdict.status == "insufficient"
    assert (
        verdict.message.startswith("The recall of the model cannot") and reason in verdict.message
    )


@pytest.mark.parametrize("metric", ["alerts", "predictions"])
def test_a_gap_of_some_hours_is_one_alarm_that_day(metric):
    rows = stream(45)
    inside = np.abs(rows["day"] - 40.5) < 4 / 24
    rows["alert"] &= ~inside
    timeline = counted(rows if metric == "alerts" else only(rows, ~inside))
    verdict = check(timeline, as_of=day(40) + 17 * HOUR)
    (alarm,) = verdict.alarms.to_pylist()
    assert (verdict.status, alarm["metric"], alarm["alarm_rule"]) == ("alarm", metric, "gap")
    assert day(40) + 6 * HOUR <= alarm["since"] <= day(40) + 8 * HOUR
    assert check(timeline, as_of=day(41)).status == "alarm"
    assert (later := check(timeline)).status == "ok" and not warnings(later, "alert_rate")
    assert all(warning["raised_at"] < day(40) for warning in warnings(later))
    assert later.alarms["id"].to_pylist() == [alarm["id"]]


def test_nights_weekends_and_batches_at_any_hour_are_no_gaps():
    rows = stream(70)
    whole, part = np.divmod(rows["day"], 1)
    office = only(rows | {"day": whole + (9 + 8 * part) / 24}, whole % 7 < 5)
    batches = rows | {
        "day": whole + np.random.default_rng(0).uniform(0, 0.3, 70)[whole.astype(int)]
    }
    assert [len(check(counted(each)).alarms) for each in (office, batches)] == [0, 0]


def test_predictions_that_stop_while_labels_go_on_are_an_alarm():
    rows = stream(60)
    timeline = counted(only(rows, rows["day"] < 55), late=True, **PRESUMING)
    timeline.update(1, 0, time=day(50), label_time=day(56))
    assert check(timeline).message.startswith("No predictions have come since 26 February 2023")
    assert check(timeline, max_lag="2d", as_of=day(56)).status == "ok"


def test_predictions_that_stop_are_insufficient_against_the_clock():
    timeline = counted(stream(30))
    assert check(timeline).status == "ok"
    assert check(timeline, max_lag="6h", as_of=day(30) + 6 * HOUR).status == "ok"
    assert check(timeline, max_lag="6h", as_of=day(30) + 7 * HOUR).status == "insufficient"
    assert "No prediction has come since 2023-02-01T00:00" in check(timeline, max_lag="6h").message
