"""Expected values against simulated worlds whose final figures are known."""

import numpy as np
import pytest

from benchmarks.expected import CASES, readings, score
from benchmarks.worlds import EVENT, SCENARIOS, at, build
from streamcm import Timeline
from streamcm.timeline.history import history_needed
from streamcm.timeline.query import Query
from streamcm.timeline.thresholds import at_thresholds

NOW = 140
SMALL = {"genuine": 100}  # these rows only take time


def recent(timeline, now=NOW, last="21d", **choices):
    (row,) = timeline.metrics("all", as_of=at(now), last=last, **choices).to_pylist()
    return row


def true_recall(world, start, end, alert=None):
    rows = world.fraud & (world.time >= start) & (world.time < end)
    return (world.alert if alert is None else alert)[rows].mean()


def covers(row, figure, truth):
    return row[f"{figure}_expected_low"] <= truth <= row[f"{figure}_expected_high"]


@pytest.fixture(scope="module")
def steady():
    return build(1, NOW, **SMALL)


@pytest.mark.parametrize(
    ("name", "error", "narrowest", "widest"),
    [
        ("steady", 0.02, 0.02, 0.04),
        ("wander", 0.025, 0.025, 0.06),
        ("black_friday", 0.025, 0.02, 0.045),
        ("burst_caught", 0.025, 0.025, 0.06),
        ("cards", 0.035, 0.04, 0.07),
        ("monthly_files", 0.02, 0.02, 0.05),
        ("monthly_own_times", 0.02, 0.02, 0.05),
        ("feed_behind", 0.02, 0.02, 0.045),
        ("segment_delays", 0.025, 0.03, 0.055),
        ("backfill", 0.02, 0.02, 0.045),
        ("shadow_reviewed", 0.02, 0.02, 0.05),
        ("shadow_backlog", 0.02, 0.02, 0.05),
        ("fall", 0.03, 0.025, 0.055),
        ("new_model_worse", 0.03, 0.025, 0.055),
    ],
)
def test_expected_values_are_near_the_final_ones_in_intervals_of_the_right_width(
    name, error, narrowest, widest
):
    case = CASES[name]._replace(readings=(EVENT + 14,), options=CASES[name].options | SMALL)
    rows = [row for seed in range(300, 303) for row in readings(case, seed)]
    recall, precision, money = (score(rows, x) for x in ("recall", "precision", "money_missed"))
    assert min(abs(row["recall"] - row["true_recall"]) for row in rows) > 0.1
    assert recall.error < error and narrowest < recall.half_width < widest
    assert precision.error < 0.02 and precision.half_width < 0.04
    assert money.error < 0.2 and 0.08 < money.half_width < 0.35
    assert min(recall.cover, precision.cover, money.cover) > 0.6


@pytest.mark.parametrize(
    ("name", "reason", "has_precision"),
    [
        ("untimed", "labels have no times", False),
        ("blocked", "blocked payments have no weighted sample", False),
        ("part_reviewed_blocked", "blocked payments have no weighted sample", False),
        ("alerts_only", "only alerts have labels", True),
        ("frauds_only", "only positives have labels", False),
    ],
)
def test_what_the_labels_cannot_tell_is_null_with_its_reason(name, reason, has_precision):
    row = recent(SCENARIOS[name](0, days=NOW, **SMALL).timeline(NOW))
    assert row["recall_expected"] is row["recall_expected_low"] is None
    assert row["expected_note"].startswith(reason)
    assert (row["precision_expected"] is not None) == has_precision


def test_lopsided_labels_give_no_recall_and_the_shares_show_why():
    world = build(0, NOW)
    audited = ~world.alert & (np.random.default_rng(0).random(len(world.time)) < 0.1)
    world.arrives = world.stamp = np.where(world.alert | audited, world.time + 1, np.inf)
    world.settings = {}
    row = recent(world.timeline(NOW))
    rows, labelled = world.time >= NOW - 21, world.arrives < NOW
    assert row["labelled_alerts"] == pytest.approx(labelled[rows & world.alert].mean())
    assert row["labelled_others"] == pytest.approx(labelled[rows & ~world.alert].mean())
    assert row["recall_expected"] is None and "very different rates" in row["expected_note"]
    assert covers(row, "precision", world.fraud[rows & world.alert].mean())


def test_a_weighted_sample_of_blocked_payments_gives_a_value():
    world = SCENARIOS["blocked_sample"](0, days=NOW, share=0.2, **SMALL)
    assert covers(recent(world.timeline()), "recall", true_recall(world, NOW - 21, NOW))


def test_labels_on_every_row_need_no_presumption_and_the_scale_of_weights_is_no_matter():
    world = build(2, NOW, **SMALL)
    world.arrives = world.stamp = np.where(np.isinf(world.arrives), world.time + 30, world.arrives)
    world.settings = {"matures": "120d"}
    plain = recent(world.timeline())
    assert covers(plain, "recall", true_recall(world, NOW - 21, NOW))
    assert covers(plain, "precision", world.fraud[world.alert & (world.time >= NOW - 21)].mean())
    world.extra["w"] = np.full(len(world.time), 1000.0)
    weighted = recent(world.timeline())
    for name in ("recall_expected", "recall_expected_high", "precision_expected"):
        assert weighted[name] == pytest.approx(plain[name], abs=1e-3)


def test_a_value_that_has_appeared_stays(steady):
    timeline = steady.timeline()
    notes = [recent(timeline, now)["expected_note"] for now in (20, 59, 61, 68, 75, 90)]
    assert notes[0] == notes[1] and notes[0].startswith("too little history")
    assert notes[2:] == [None] * 4


def test_a_successor_borrows_delays_and_a_shadow_does_not(steady):
    old, new = build(1, NOW, **SMALL), build(1, NOW, **SMALL)
    old.extra["model"] = np.where(old.time < NOW - 3.5, "v1", "v2")
    successor = recent(old.timeline(every="1h"), model="v2")
    assert covers(successor, "recall", true_recall(old, NOW - 3.5, NOW))

    new.alert = new.alert | (np.random.default_rng(0).random(len(new.time)) < 0.3 * new.fraud)
    new.extra["model"] = np.full(len(new.time), "shadow")
    new.time = np.where(new.time >= NOW - 21, new.time, np.inf)
    both = steady.timeline() + new.timeline(NOW)
    assert recent(both, model="shadow")["expected_note"].startswith("too little history")
    assert recent(both, model=[None])["recall_expected"] == pytest.approx(
        recent(steady.timeline())["recall_expected"]
    )


def test_rows_add_up_and_use_nothing_from_after_as_of(steady):
    steady.extra["amount"] = np.arange(len(steady.time)) % 100
    whole = recent(steady.timeline(), NOW - 5)
    cut = steady.timeline(NOW - 5, "1h")
    del steady.extra["amount"]
    rolled = cut.metrics("1d", rolling="21d").to_pylist()[-1]
    assert rolled["recall_expected_low"] == pytest.approx(whole["recall_expected_low"])
    hours = cut.metrics(last="21d")["money_missed_expected"].to_numpy()
    assert hours.sum() == pytest.approx(whole["money_missed_expected"])


def test_a_final_window_is_where_it_ends(steady):
    old = steady.timeline().metrics("1d", as_of=at(NOW)).to_pylist()[0]
    assert old["status"] == "final"
    assert old["recall"] == old["recall_expected"] == old["recall_expected_low"]


def test_with_ids_and_no_matures_yesterday_is_not_final():
    timeline = Timeline("1d")
    timeline.update_many([1, 0, 1, 0], [1, 0, 1, 0], time=at(np.array([0, 0, 200, 200])))
    timeline.has_ids = True
    assert timeline.metrics(as_of=at(202))["status"].to_pylist() == ["final", "provisional"]


def test_history_from_before_the_stated_time_changes_nothing():
    world = build(3, 330, **SMALL).split(3)
    full = world.timeline(330)
    needed = history_needed(full.settings) / 86_400e6
    world.time = np.where(world.time >= 330 - 7 - needed, world.time, np.inf)
    choices = {"every": "1d", "by": "region", "last": "7d"}
    assert needed == 212 and world.timeline(330).metrics(**choices) == full.metrics(**choices)


def test_where_gives_the_row_that_by_gives():
    timeline = SCENARIOS["segment_delays"](0, days=NOW, **SMALL).timeline(NOW)
    slow = timeline.metrics("all", "region", last="21d").to_pylist()[1]
    chosen = recent(timeline, where={"region": "1"})
    assert chosen["recall_expected"] == pytest.approx(slow["recall_expected"])


@pytest.mark.parametrize("keeps", [1, 0.65])
def test_another_threshold_counts_the_frauds_that_nobody_reviewed(keeps):
    world, random = build(4, NOW, fall=NOW - 14, keeps=keeps), np.random.default_rng(4)
    near = np.where(world.time < NOW - 14, 0.3 / 0.45, 0.3 * keeps / (1 - 0.55 * keeps))
    is_near = random.random(len(world.time)) < np.where(world.fraud, near, 0.1)
    scores = np.where(world.alert, random.uniform(0.5, 1, len(near)), np.where(is_near, 0.3, 0.05))
    world.extra |= {"y_score": scores, "amount": random.lognormal(4, 0.5, len(near))}
    timeline, week = world.timeline(NOW), world.time >= NOW - 7
    many = at_thresholds(timeline.select(Query(last="7d")), [0.1, 0.5, 0.8]).to_pylist()
    for threshold, cheap in zip((0.1, 0.5, 0.8), many, strict=True):
        row, alert = recent(timeline, last="7d", threshold=threshold), scores >= threshold
        truth = true_recall(world, NOW - 7, NOW, alert)
        assert abs(row["recall_expected"] - truth) < 0.05 and covers(row, "recall", truth)
        assert covers(row, "precision", world.fraud[week & alert].mean())
        assert covers(row, "money_missed", world.extra["amount"][week & world.fraud & ~alert].sum())
        widened = {"precision_low", "precision_high", "recall_low", "recall_high"}
        shared = (cheap.keys() & row.keys()) - widened
        assert {k: cheap[k] for k in shared} == pytest.approx({k: row[k] for k in shared})
    assert many[1]["recall_expected"] == pytest.approx(
        recent(timeline, last="7d")["recall_expected"]
    )


@pytest.mark.parametrize(("per_card", "most"), [(1, 1), (4, 2.6)])
def test_plain_intervals_widen_when_frauds_come_in_groups(per_card, most):
    covered = []
    for seed in range(3):
        world = build(seed, 364, per_card=per_card, genuine=1)
        timeline = Timeline("1d")
        timeline.update_many(world.fraud, world.alert, time=at(world.time))
        weeks = timeline.metrics("1w").to_pylist()
        covered += [row["recall_low"] <= 0.55 <= row["recall_high"] for row in weeks]
        low, high = timeline.matrix(weeks[9]["window_start"], weeks[9]["window_end"]).interval(
            "recall"
        )
        assert (
            1 - 1e-9
            <= (weeks[9]["recall_high"] - weeks[9]["recall_low"]) / (high - low)
            <= most + 1e-9
        )
    assert 0.88 < np.mean(covered) < 0.99


def test_expected_values_do_not_depend_on_how_far_the_cells_are_summed():
    random, rows = np.random.default_rng(0), 50_000
    time = np.datetime64("2025-01-01", "s") + random.integers(0, 120 * 86_400, rows).astype("m8[s]")
    is_fraud = random.random(rows) < 0.05
    scores = random.beta(1 + 3 * is_fraud, 6 - 4 * is_fraud)
    delay = np.where(scores > 0.8, 60, random.exponential(10 * 86_400, rows).astype(int))
    timeline = Timeline(threshold=0.5, presume=0, matures="60d", by=["shop"])
    timeline.update_many(
        np.where(is_fraud, 1, np.nan),
        y_score=scores,
        time=time,
        label_time=time + delay.astype("m8[s]"),
        observable=scores <= 0.8,
        segment={"shop": random.integers(0, 20, rows)},
    )
    before = timeline.metrics("1w", as_of="2025-04-28")
    timeline.to_arrow()
    after = timeline.metrics("1w", as_of="2025-04-28")
    for name in [name for name in after.column_names if "_expected" in name]:
        np.testing.assert_allclose(after[name], before[name], 1e-12)
    final = timeline.metrics("1w")["precision"][len(before) - 1].as_py()
    assert before["precision_expected"][-1].as_py() == pytest.approx(final, abs=0.05)
