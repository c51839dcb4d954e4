"""What is normal for each series: its rates, and how far its days stray from them."""

from typing import NamedTuple

import numpy as np

from streamcm.alarms.evidence import Evidence, level
from streamcm.values.columns import Array

TINY = 1e-9
_RHYTHM = 0.15  # before its own days speak, a weekday's log odds are the week's give or take this
_MEMORY = 0.6  # how much of a surprise carries over to the next day, to measure lasting ones


class Forecast(NamedTuple):
    """One day of each series, summed over the bands that have a baseline."""

    observed: Array
    expected: Array
    variance: Array  # if the count were binomial, and each row weighed 1
    unit: Array  # what the weights multiply the variance by
    doubt: Array  # the variance of the baseline's level, over `variance`
    noise: Array  # the same for the weekday's own share of it


class Rates:
    """The share of trials that are counted, by series, band and weekday."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        _, series, bands = evidence.count.shape
        self._weekdays = np.zeros((7, 2, series, bands))
        self._all = np.zeros((2, series, bands))
        self._tallies = np.zeros((len(evidence.tallies), series, bands))
        self.knows_weekday = np.zeros((7, series), bool)
        self.days, self.size = np.zeros(series), np.zeros(series)

    def learn(self, day: int, series: Array) -> None:
        """Add a day to the baseline of the series where the mask is set."""
        trials, size = self._evidence.trials[day] * series[:, None], self._evidence.size[day]
        both = np.array([self._evidence.count[day] * (trials > 0), trials])
        self._weekdays[day % 7] += both
        self._all += both
        self._tallies += np.array([x[day] for x in self._evidence.tallies]) * series[:, None]
        self.days += series & (size > 0)
        self.knows_weekday[day % 7] |= series & (size > 0)
        self.size += series * size

    def forecast(self, day: int, factor: Array | None = None) -> Forecast:
        """With `factor`, as if the count came that many times as readily as it has."""
        evidence, (counted, tried) = self._evidence, self._all
        trials = evidence.trials[day] * (tried > 0)
        tried = np.maximum(tried, 1e-300)
        usual = counted / tried
        if factor is not None:
            usual[:, 0] = np.clip(usual[:, 0], TINY, 1 - TINY)
        inside, outside = (unit[day][:, None] for unit in evidence.units)
        unit = inside + np.minimum(np.abs(usual), 1) * (outside - inside)
        prior = unit / (_RHYTHM**2 * np.maximum(np.abs(usual * (1 - usual)), TINY))
        on_weekday, weekday_trials = self._weekdays[day % 7]
        weight = weekday_trials + prior
        p = (on_weekday + prior * usual) / weight
        if factor is not None:
            more = factor[:, None]
            p = p * more / (1 + p * (more - 1)) if evidence.is_errors else np.minimum(p * more, 1)
        mean = trials * p
        spread = np.abs(mean * (1 - p))
        parts = evidence.count[day] * (trials > 0), mean, spread, spread * unit
        leverage = spread * trials / tried, spread * trials / weight
        count, expected, variance, weighted, doubt, noise = _across_bands(*parts, *leverage)
        # A variance of 0 and one that is a rounding residue have to give the same result.
        scale = variance + TINY * inside[:, 0]
        typical = (weighted + TINY * inside[:, 0] ** 2) / scale
        return Forecast(count, expected, variance, typical, doubt / scale, noise / scale)

    def factor(self, wanted: Array) -> Array:
        """What takes each series from its own level to the one wanted. NaN leaves it as it is."""
        own = np.clip(level(self._tallies), TINY, 1 - TINY)
        factor = (1 / wanted - 1) / (1 / own - 1) if self._evidence.is_errors else wanted / own
        return np.asarray(np.nan_to_num(factor, nan=1.0))


def _across_bands(*parts: Array) -> list[Array]:
    ones = np.ones(parts[0].shape[1])
    return [part @ ones for part in parts]


class Dispersion:
    """How many times the binomial variance the forecasts' errors have had, and at least 1.

    Errors that last for days add up faster in a running sum, so they are measured too.
    """

    def __init__(self, series: int) -> None:
        self._sums, self._pending = np.zeros((2, 3, series))
        self._lasting = np.zeros(series)
        self.value = np.ones(series)

    @property
    def days(self) -> Array:
        return np.asarray(self._sums[0])

    def note(self, error: Array, series: Array) -> None:
        """Take a day's standardised errors. One wild day must not deafen the test for good."""
        limit = np.where(self.days >= 7, 4 * np.sqrt(self.value), np.inf)
        error = np.minimum(np.maximum(error, -limit), limit) * series
        self._lasting = _MEMORY * self._lasting + error
        self._pending += (series, error**2, (1 - _MEMORY**2) * self._lasting**2)

    def settle(self, keep: Array, drop: Array) -> None:
        """Days count once they are known not to be part of an alarm."""
        self._sums += self._pending * (keep & ~drop)
        self._pending *= ~(keep | drop)
        self._lasting *= ~drop
        days, daily, lasting = self._sums
        self.value = np.maximum(np.maximum(daily, lasting) / np.maximum(days, 1), 1)
