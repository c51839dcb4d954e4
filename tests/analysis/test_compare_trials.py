"""Seeded subsets of benchmarks/compare.py, on seeds that the method was not tuned on."""

import numpy as np
import pytest

from benchmarks import compare as trials
from benchmarks.compare import GAIN

RUNS = 80


def runs(count, gain, **options):
    return [trials.run(seed, gain, **options) for seed in range(3000, 3000 + count)]


def spread(results, name):
    """The errors' root mean square over what the intervals imply: 1 if they are as wide as needed."""
    errors, widths = np.transpose([
        (
            getattr(result, f"{name}_difference") - truth[name],
            getattr(result, f"{name}_difference_high") - getattr(result, f"{name}_difference_low"),
        )
        for result, truth in results
    ])  # fmt: skip
    return np.sqrt(np.mean(errors**2) / np.mean((widths / 3.92) ** 2))


@pytest.mark.integration
@pytest.mark.parametrize("design", [trials.shadow, trials.split])
def test_intervals_are_neither_too_narrow_nor_too_wide(design):
    results = runs(24, GAIN, design=design)
    assert trials.share_with(results, "worse") == 0
    for name in ("recall", "precision", "money_caught"):
        assert trials.cover(results, name) >= 0.85
        assert 0.6 < spread(results, name) < 1.3


def margin(target):
    """A subset may miss a target by chance: two standard errors of a share of RUNS."""
    return 2 * np.sqrt(target * (1 - target) / RUNS)


@pytest.mark.integration
@pytest.mark.parametrize(("per_card", "target"), [(1, 0.05), (4, 0.1)])
def test_equal_models_seldom_get_a_verdict(per_card, target):
    results = runs(RUNS, 0, per_card=per_card)
    assert trials.share_with(results, "better", "worse") <= target + margin(target)
    assert 0.75 < spread(results, "recall") < 1.2


@pytest.mark.integration
def test_a_gain_of_five_points_is_mostly_found():
    assert trials.share_with(runs(RUNS, GAIN), "better") >= 0.55 - margin(0.55)
