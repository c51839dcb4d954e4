"""A seeded subset of benchmarks/alarms.py."""

import numpy as np
import pytest

from benchmarks.alarms import days_to_signal, stable
from benchmarks.worlds import EVENT, SCENARIOS, at
from streamcm import check


def test_a_stable_model_keeps_the_budget_and_uses_some_of_it():
    years = [stable(name, 300)[:2] for name in ("wander", "black_friday", "monthly_files")]
    alarms, warnings = np.mean(years, 0)
    assert alarms <= 1 and 0 < warnings <= 2


@pytest.mark.parametrize(
    ("name", "to_signal", "to_alarm"),
    [
        ("fall_instant", 3, 3),
        ("fall_steady", 4, 20),
        ("halves_new_model", 4, 4),
        ("no_alerts", 1, 1),
    ],
)
def test_a_change_is_one_alarm_in_time(name, to_signal, to_alarm):
    signal, alarm, rows = np.median([days_to_signal(name, s, 25) for s in range(300, 303)], 0)
    assert signal <= to_signal and alarm <= to_alarm and rows == 1


def test_reviews_of_a_shadow_models_alerts_are_no_fall_in_recall():
    timeline = SCENARIOS["shadow_reviewed"](300, days=EVENT + 50).timeline(EVENT + 50)
    during, after = check(timeline, as_of=at(EVENT + 25)), check(timeline)
    assert during.status == "insufficient" and "now being reviewed" in during.message
    assert (after.status, len(after.alarms)) == ("ok", 0)
    assert check(timeline, as_of=at(EVENT + 25), baseline=at(EVENT)).status == "ok"


@pytest.mark.parametrize(
    ("fall", "statuses"), [(None, ["ok", "insufficient", "ok"]), (EVENT - 20, ["alarm"] * 3)]
)
def test_a_backlog_that_is_reviewed_in_one_go_neither_raises_nor_ends_an_alarm(fall, statuses):
    timeline = SCENARIOS["shadow_backlog"](300, days=EVENT + 14, fall=fall).timeline(EVENT + 14)
    assert [check(timeline, as_of=at(EVENT + days)).status for days in (6, 7, 14)] == statuses
