"""Another threshold means something only where the stored decisions follow the score."""

import numpy as np
import pytest

from streamcm import Timeline

ROWS = 4000


@pytest.fixture
def world():
    """Simulated payments: the truth, its probability, and ten days of times."""
    random = np.random.default_rng(5)
    chance = random.beta(0.4, 1.6, ROWS)
    time = np.datetime64("2026-03-02") + np.arange(ROWS) * np.timedelta64(216, "s")
    return random.random(ROWS) < chance, chance, time


@pytest.mark.parametrize(
    "score_of",
    [lambda chance: np.maximum(chance, 1 - chance), lambda chance: 1 - chance],
    ids=["the predicted class", "the negative class"],
)
def test_the_score_of_another_class_is_refused(world, score_of):
    truth, chance, time = world
    timeline = Timeline()
    timeline.update_many(truth, chance >= 0.5, score_of(chance), time)
    for ask in (timeline.metrics, timeline.matrix):
        with pytest.raises(ValueError, match="do not follow the score"):
            ask(threshold=0.7)
    assert timeline.matrix().tp == (truth & (chance >= 0.5)).sum()


@pytest.mark.parametrize("rule", ["one threshold", "by country", "by day", "a few overridden"])
def test_thresholds_that_vary_and_a_few_rules_are_no_obstacle(world, rule):
    truth, chance, time = world
    row = np.arange(ROWS)
    alerts = {
        "one threshold": chance >= 0.5,
        "by country": chance >= np.where(row % 2, 0.02, 0.95),
        "by day": chance >= np.where(row < ROWS // 2, 0.02, 0.95),
        "a few overridden": (chance >= 0.5) ^ (row % 40 == 0),
    }
    timeline = Timeline(by="country")
    timeline.update_many(truth, alerts[rule], chance, time, {"country": row % 2})
    assert timeline.matrix(threshold=0.7).fp == (~truth & (chance >= 0.7)).sum()
