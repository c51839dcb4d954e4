"""How far caught and missed frauds are from their usual rates, in each band of age.

Their log levels are Gaussian processes. Each story of what has happened lately gives them
another covariance, and is weighed by how well it explains the labels so far.
"""

import numpy as np

from streamcm.outlook.ledger import AGES
from streamcm.outlook.variation import PERSISTENCE, WIDTHS, correlation
from streamcm.values.columns import Array

_LASTING, _BRIEF = correlation(PERSISTENCE), correlation(0.85)
_STEPS = (4, 8, 14, 19, 25, 42, 80)  # the days since a step that are tried


def volume_covariance(wander: Array, noise: Array) -> Array:
    """For each pair of bands, in a leading axis for each of the values."""
    return np.asarray(wander[:, None, None] * _LASTING + noise[:, None, None] * np.diag(1 / WIDTHS))


def across_kinds(loading: Array, covariance: Array) -> Array:
    """The covariance of caught and then missed bands, when one process moves both."""
    pairs = loading[..., :, None, None, None] * loading[..., None, None, :, None]
    both = pairs * covariance[..., None, :, None, :]
    return np.asarray(both.reshape(*both.shape[:-4], *2 * [2 * both.shape[-1]]))


def fit(
    seen: Array, due: Array, error: Array, volume: Array, recall: Array, launch: Array
) -> tuple[Array, Array]:
    """The mean and variance of each log level, by series, kind and band.

    `seen` and `due` are counts over their dispersion, and `error` is that of log `due`. `volume`
    is from `volume_covariance`, and `launch` is the age of a model that replaced another, or 0.
    """
    size, both = len(seen), np.ones(2)
    shift, one = np.stack([1 - recall, -recall], 1), np.ones_like(_LASTING)
    # No fall in recall makes more catches, so a band far above the usual is a burst of fraud.
    surge = np.log((seen[:, 0] + 1) / (due[:, 0] + 1))
    surge *= surge > 2.5 * np.sqrt(volume.diagonal(0, 1, 2) + 1 / (due[:, 0] + 1))
    always = across_kinds(both, volume + surge[..., None] ** 2 * np.eye(len(WIDTHS)) + 0.3**2 * one)
    always += across_kinds(shift, 0.5**2 * one + 0.05**2 * _LASTING)

    def step(age: Array | int) -> Array:
        inside = ((np.expand_dims(age, -1) - AGES[:-1]) / WIDTHS).clip(0, 1)
        return np.asarray(inside[..., None] * inside[..., None, :])

    stories: list[tuple[Array | float, Array]] = [
        (0.33, 0 * always),
        (0.04, across_kinds(shift, 0.4**2 * _LASTING)),
        (0.04, across_kinds(both, 0.3**2 * _LASTING)),
        (0.04, across_kinds(np.array([0.2, 1]), 0.8**2 * _BRIEF)),
        *((0.5 / len(_STEPS), across_kinds(shift, 0.6**2 * step(age))) for age in _STEPS),
        *((0.05 / len(_STEPS), across_kinds(both, 0.4**2 * step(age))) for age in _STEPS),
        (1 * (launch > 0) + 1e-12, across_kinds(shift, 0.8**2 * step(launch))),
    ]
    prior = np.array([np.broadcast_to(chance, size) for chance, _ in stories])
    kernel = np.array([always + covariance for _, covariance in stories])
    # An error in the delays moves all of a kind's bands at once, and none of the final counts.
    nuisance = across_kinds(np.array([1, 0]), error[:, 0, :, None] * error[:, 0, None])
    nuisance += across_kinds(np.array([0, 1]), error[:, 1, :, None] * error[:, 1, None])

    # Laplace's approximation, around the fit of a covariance that is wide enough for any story.
    seen, due = seen.reshape(size, -1), due.reshape(size, -1) + 1e-9
    level, wide = np.log((seen + 3) / (due + 3)), kernel.mean(0) * 2 + nuisance
    for _ in range(3):
        mean = due * np.exp(level)
        noise, working = np.eye(mean.shape[1]) / mean[:, None], (level + seen / mean - 1)[..., None]
        level = np.minimum((wide @ np.linalg.solve(wide + noise, working))[..., 0], level + 1)
    total = kernel + nuisance + noise
    inverse = np.linalg.inv(total)
    pull = inverse @ working
    evidence = np.log(prior) - ((working * pull).sum((2, 3)) + np.linalg.slogdet(total)[1]) / 2
    weight = np.exp(evidence - evidence.max(0))[..., None]
    weight /= weight.sum(0)
    means = (kernel @ pull)[..., 0]
    variances = kernel.diagonal(0, 2, 3) - (kernel @ inverse * kernel).sum(3)
    mean = (weight * means).sum(0)
    variance = (weight * (variances + (means - mean) ** 2)).sum(0)
    return mean.reshape(size, 2, -1), variance.reshape(size, 2, -1)
