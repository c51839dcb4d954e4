"""What is still to come, for each day and series of a ledger."""

import functools
from typing import NamedTuple

import numpy as np

from streamcm.outlook import levels, variation
from streamcm.outlook.delays import Delays
from streamcm.outlook.ledger import AGES, ALERTS, CAUGHT, CLEARED, ENOUGH, MISSED, Ledger, divided
from streamcm.values.columns import Array

_KINDS = (CAUGHT, MISSED)
_PRIOR = 3  # labels' worth of trust that a segment's recall and amounts are its whole's
_AT_ONCE = 100  # series to fit


class ToCome(NamedTuple):
    """Of one outcome, by day and series. Each adds up over days.

    The variance of a sum of `mean` is the sum of `chance`, plus the square of the sum of `error`.
    """

    mean: Array
    chance: Array
    error: Array


class Outlook:
    """`horizon` is the days that a label may take. `launch` is, for each whole, the day on which
    its latest model replaced another, or 0."""

    def __init__(self, ledger: Ledger, horizon: int, launch: Array) -> None:
        self.ledger, self._launch = ledger, launch
        self.delays = {k: Delays.learn(ledger, k, horizon) for k in (*_KINDS, CLEARED)}
        self.seen = {k: ledger.daily(k).clip(0) for k in self.delays}
        self.known = {k: d.by_day(d.share, ledger.days) for k, d in self.delays.items()}
        self._units = np.array([ledger.unit(k)[-1] for k in _KINDS])

    @functools.cached_property
    def dispersion(self) -> Array:
        """By series, how many times Poisson's variance the frauds have, as they come in groups."""
        seen = (self.seen[k] / unit for k, unit in zip(_KINDS, self._units, strict=True))
        return variation.dispersion(*seen)

    @functools.cached_property
    def to_come(self) -> dict[int, ToCome]:
        """For CAUGHT, MISSED and CLEARED, in weighted rows."""
        rates, errors = self._rates()
        alerts = self.ledger.daily(*ALERTS)
        false = (alerts - self.seen[CAUGHT] - rates[0] * (1 - self.known[CAUGHT])).clip(0)
        cleared = divided(self.seen[CLEARED].sum(0), (false * self.known[CLEARED]).sum(0))
        units = *(self._units * self.dispersion), self.ledger.unit(CLEARED)[-1]
        to_come = {}
        for (k, delays), rate, error, unit in zip(
            self.delays.items(), (*rates, cleared * false), (*errors, 0), units, strict=True
        ):
            mean = rate * (1 - self.known[k])
            timing = rate * self.known[k] * delays.by_day(delays.error, self.ledger.days)
            to_come[k] = ToCome(mean, np.abs(mean) * unit, np.hypot(mean * error, timing))
        return to_come

    @functools.cached_property
    def money_to_come(self) -> dict[int, ToCome]:
        """For CAUGHT and MISSED: the counts to come, times the usual amount of each."""
        whole, to_come = self.ledger.whole, {}
        for k, unit in zip(_KINDS, self._units, strict=True):
            # Days count by how complete they are, in case large amounts are disputed sooner.
            weight = self.known[k] ** 2 * np.exp(np.arange(-self.ledger.days, 0) / 60)[:, None]
            seen, money = self.seen[k], self.ledger.daily(k, measure="amount")
            count, total = (weight * seen).sum(0) / unit, (weight * money).sum(0) / unit
            usual = (total + _PRIOR * divided(total, count)[whole]) / (count + _PRIOR)
            spread = divided((weight * (money - usual * seen) ** 2).sum(0), count * unit**2)
            spread = (count * spread + ENOUGH * spread[whole]) / (count + ENOUGH)
            mean, chance, error = self.to_come[k]
            to_come[k] = ToCome(
                mean * usual,
                chance * usual**2 + np.abs(mean) * unit * spread,
                np.hypot(error * usual, mean * np.sqrt(spread / (count + _PRIOR))),
            )
        return to_come

    def _rates(self) -> tuple[Array, Array]:
        """The expected final counts and their relative errors, by kind, day and series.

        Wholes are fitted to their traffic, and then their parts to the wholes.
        """
        ledger, whole = self.ledger, self.ledger.whole
        scale = (self._units * self.dispersion)[:, None]
        seen = np.array([self.seen[k] for k in _KINDS]) / scale
        known = np.array([self.known[k] for k in _KINDS])
        errors = [d.by_day(d.error, ledger.days) for d in (self.delays[k] for k in _KINDS)]
        timing = np.hypot(errors, levels.P["speed"] * np.log(known.clip(0.01)))
        traffic = variation.traffic(ledger.rows)
        age = np.where(self._launch > 0, ledger.days - self._launch, 0)

        top = slice(ledger.wholes)
        due = (traffic * known)[..., top]
        usual = divided(seen[..., top].sum(1) + 0.5, due.sum(1))[:, None] * traffic[:, top]
        rates, variance = np.zeros((2, *seen.shape))
        rates[..., top], variance[..., top] = _fitted(
            seen[..., top], known[..., top], timing[..., top], usual, scale[..., top], age
        )
        parts = np.arange(ledger.wholes, ledger.size)
        usual = (rates * scale)[..., whole] / scale * divided(traffic, traffic[:, whole])
        labels, due = seen.sum(1), (usual * known).sum(1)
        overall = (labels.sum(0) + 1) / (due.sum(0) + 1)
        usual *= ((labels + _PRIOR) / (due + _PRIOR / overall))[:, None]
        rates[..., parts] = usual[..., parts]
        variance[..., parts] = (0.3**2 + 1 / (labels + 1))[:, None, parts]
        large = parts[labels.sum(0)[parts] >= ENOUGH]
        for start in range(0, len(large), _AT_ONCE):
            some = large[start : start + _AT_ONCE]
            rates[..., some], variance[..., some] = _fitted(
                *(x[..., some] for x in (seen, known, timing, usual, scale)), age[whole[some]]
            )
        variance[..., parts] += variance[..., whole[parts]]
        return rates * scale, np.sqrt(np.expm1(variance.clip(0, 4)))


def _fitted(
    seen: Array, known: Array, timing: Array, usual: Array, scale: Array, launch: Array
) -> tuple[Array, Array]:
    """The rates and the variances of their logarithms. Arrays are by kind, day and series."""
    _, days, size = seen.shape
    volume = variation.Volume.learn(seen.sum(0), (usual * known).sum(0), np.arange(size))
    usual = usual * volume.rhythm
    band = np.searchsorted(AGES[:-1], np.arange(days)[::-1], "right") - 1
    member = np.equal.outer(np.arange(len(AGES) - 1), band) * 1.0

    def banded(values: Array) -> Array:
        return np.asarray(member @ values).transpose(2, 0, 1)

    due, final = banded(usual * known), (usual * scale).sum(1)
    level, variance = levels.fit(
        banded(seen),
        due,
        divided(banded(usual * known * timing), due),
        levels.volume_covariance(volume.wander[-1], volume.noise[-1]),
        divided(final[0], final.sum(0), 0.5),
        launch,
    )
    rates = usual * np.exp(level.transpose(1, 2, 0)[:, band])
    # Within a band, a day with more frauds than its neighbours has more to come (gamma-Poisson).
    trust = 1 / (volume.noise[-1] + volume.wander[-1] / 4)
    rates *= (seen.sum(0) + trust) / ((rates * known).sum(0) + trust)
    return rates, variance.transpose(1, 2, 0)[:, band]
