import numpy as np
import pytest

from benchmarks.expected import DELAYS, SPAN, simulated, trial
from streamcm import Timeline


@pytest.mark.parametrize("drop", [0, 0.3])
@pytest.mark.parametrize("shape", DELAYS)
def test_expected_recall_is_near_the_final_one_where_the_observed_is_not(shape, drop):
    rows, finals = zip(*(trial(shape, drop, seed) for seed in range(8)), strict=True)
    final = np.array([recall for recall, _ in finals])
    assert np.abs([row["recall_expected"] for row in rows] - final).mean() < 0.03
    assert np.abs([row["recall"] for row in rows] - final).mean() > 0.15
    assert {row["status"] for row in rows} == {"provisional"}


def test_intervals_cover_the_final_values():
    trials = [trial(shape, seed % 2 * 0.3, seed) for shape in DELAYS for seed in range(100, 125)]
    for index, name in enumerate(("recall_expected", "precision_expected")):
        covered = [
            row[f"{name}_low"] <= final[index] <= row[f"{name}_high"] for row, final in trials
        ]
        assert np.mean(covered) >= 0.9


@pytest.mark.parametrize("presume", [0, None])
def test_weights_and_explicit_negatives_keep_it_right(presume):
    errors = []
    for seed in range(6):
        timeline, final = simulated("lognormal", 0.3, seed, presume=presume, weight=10)
        (row,) = timeline.metrics("all", **SPAN).to_pylist()
        errors.append(np.subtract((row["recall_expected"], row["precision_expected"]), final))
        assert row["recall_expected_high"] - row["recall_expected_low"] > 0.04
    assert (np.abs(errors).mean(0) < 0.03).all()


def test_it_uses_nothing_from_after_as_of_and_is_the_same_rolled():
    timeline, _ = simulated("lognormal", 0.3, 0)
    cut, _ = simulated("lognormal", 0.3, 0, only_known=True)
    (row,) = timeline.metrics("all", **SPAN).to_pylist()
    rolled = cut.metrics("1d", rolling="21d", as_of=SPAN["as_of"]).to_pylist()[-1]
    assert rolled["recall_expected"] == pytest.approx(row["recall_expected"])


def test_a_final_window_is_where_it_ends_and_a_short_history_says_why_not():
    timeline, _ = simulated("lognormal", 0, 0)
    old = timeline.metrics("1d", as_of=SPAN["as_of"]).to_pylist()[0]
    assert old["status"] == "final"
    assert old["recall"] == old["recall_expected"] == old["recall_expected_low"]
    (young,) = timeline.metrics("all", as_of="2026-01-20").to_pylist()
    assert young["recall_expected"] is None
    assert young["expected_note"].startswith("too little history")


def test_expected_values_do_not_depend_on_how_far_the_cells_are_summed():
    random, rows = np.random.default_rng(0), 50_000
    time = np.datetime64("2025-01-01", "s") + random.integers(0, 120 * 86_400, rows)
    is_fraud = random.random(rows) < 0.05
    score = random.beta(1 + 3 * is_fraud, 6 - 4 * is_fraud)
    delay = np.where(score > 0.8, 60, random.exponential(10 * 86_400, rows).astype(int))
    timeline = Timeline(threshold=0.5, presume=0, matures="60d", by=["shop"])
    timeline.update_many(
        np.where(is_fraud, 1, np.nan),
        y_score=score,
        time=time,
        label_time=time + delay,
        observable=score <= 0.8,
        segment={"shop": random.integers(0, 20, rows)},
    )
    before = timeline.metrics("1w", as_of="2025-04-28")
    timeline.to_arrow()
    assert timeline.metrics("1w", as_of="2025-04-28").equals(before)
    final = timeline.metrics("1w")["precision"][len(before) - 1].as_py()
    assert before["precision_expected"][-1].as_py() == pytest.approx(final, abs=0.05)
