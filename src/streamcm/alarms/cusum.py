"""Page's CUSUM of binomial log-likelihood ratios, run on every series at once."""

import dataclasses

import numpy as np

from streamcm.alarms.baseline import TINY, Dispersion, Forecast, Rates
from streamcm.alarms.evidence import Evidence
from streamcm.alarms.ledger import trailing
from streamcm.outlook.ledger import ENOUGH
from streamcm.values.columns import Array

type Period = tuple[int, int | None]  # the first day, and the day after the last

WARM_UP = 14  # days: a week to learn the rates, and a week to see how well they forecast
_SHIFT = 1.5  # the change that the test is tuned to, in a day's standard deviations...
_LOG_ODDS = (0.1, 1.1)  # ...but no smaller than matters, and no larger than is likely
# A CUSUM runs at least exp(threshold) days between false alarms, and a Gaussian one that is tuned
# like this runs 5 times as long (Siegmund). The rest is a margin for what is estimated.
_SLACK = 4


@dataclasses.dataclass(frozen=True)
class Trace:
    """The course of one test, by day and series."""

    evidence: Evidence
    sign: int  # 1 if it looks for a higher count, and -1 for a lower
    score: Array  # the running sum: an alarm starts at 1, and ends at 0
    alarmed: Array
    learnt: Array  # whether the day is in the baseline
    count: Array
    expected: Array
    variance: Array  # binomial
    spread: Array  # what weights and dispersion multiply that by
    is_watched: Array  # by series, on the last day


def run(
    evidence: Evidence,
    sign: int,
    allowance: Array,
    period: Period,
    given: Array | None,
) -> Trace:
    """Test each day against the baseline as it stood that morning.

    `allowance` is the false alarms that a series may raise a day. The baseline is the days of
    `period` outside alarms; if that has an end, testing starts there. `given` replaces the level
    of the series where it is not NaN.
    """
    days, series = allowance.shape
    start, end = period
    rates, dispersion = Rates(evidence), Dispersion(series)
    score, alarmed, watched = np.zeros(series), np.zeros(series, bool), np.zeros(series, bool)
    record, alarms = np.zeros((days, 5, series)), np.zeros((days, series), bool)
    learnt = np.zeros((days, series), bool)
    clear = np.zeros(series, int)  # the day after the last one in alarm
    threshold = np.maximum(-np.log(_SLACK * allowance), 1)
    week = trailing(evidence.size, 7)
    for day in range(start + 7, days):
        # A day joins the baseline a week later, so that a fall is not learnt before it is seen.
        if end is None or day - 7 < end:
            learnt[day - 7] = day - 7 >= clear
            rates.learn(day - 7, learnt[day - 7])
        today = own = rates.forecast(day)
        if given is not None:
            today = rates.forecast(day, rates.factor(given))
        watched = (dispersion.days >= WARM_UP - 7) & (rates.size >= ENOUGH) & evidence.is_open[day]
        watched &= end is None or day >= end
        # What is not binomial may come from the day and not the row, and then grows with volume.
        growth = np.maximum(week[day] / 7 * rates.days / np.maximum(rates.size, 1), 1)
        spread = today.unit * (1 + (dispersion.value - 1) * growth)
        # As with Student's t, a dispersion that was measured on few days calls for more evidence.
        half = np.maximum(dispersion.days, 7) / 2
        step = _log_ratio(today, sign, spread, rates.days, threshold[day])
        step /= half * np.expm1(threshold[day] / half)
        # One late file of labels, or a feed that breaks at noon, must not be enough.
        step = np.where(evidence.is_late[day], np.minimum(step, 0.5), step)
        score = np.minimum(np.maximum(score + step, 0), 1) * watched
        alarmed = (score == 1) | (alarmed & (score > 0))
        clear[alarmed] = day + 1
        if end is None or day < end:
            informative = (evidence.size[day] > 0) & rates.knows_weekday[day % 7]
            dispersion.note(_error(own, rates.days), informative)
        dispersion.settle(score == 0, alarmed)
        record[day], alarms[day] = (score, *today[:3], spread), alarmed
    score, count, expected, variance, spread = record.transpose(1, 0, 2)
    return Trace(evidence, sign, score, alarms, learnt, count, expected, variance, spread, watched)


def _error(today: Forecast, days: Array) -> Array:
    # What has never happened may yet: the baseline is granted one more row.
    variance = (today.variance + today.unit / np.maximum(days, 1)) * today.unit
    return np.asarray(
        (today.observed - today.expected) / np.sqrt(variance * (1 + today.doubt + today.noise))
    )


def _log_ratio(today: Forecast, sign: int, spread: Array, days: Array, threshold: Array) -> Array:
    """How much likelier the day is after a change than before, given its dispersion."""
    grant = today.unit / np.maximum(days, 1) * ((today.expected != 0) | (today.observed != 0))
    expected = np.maximum(today.expected + sign * grant, 1e-300)
    variance = np.maximum(today.variance + grant, 1e-300)
    spread = spread * (1 + today.noise)
    shift = np.clip(_SHIFT * np.sqrt(spread) / np.sqrt(variance), *_LOG_ODDS)
    # The bands together count as one binomial with their mean and variance.
    p = np.maximum(1 - np.minimum(variance, expected) / expected, TINY)
    ratio = today.observed * sign * shift - expected / p * np.log1p(p * np.expm1(sign * shift))
    # An error in the baseline repeats on each day that it takes to reach the threshold.
    repeated = 2 * threshold * spread / shift**2 * today.doubt
    return np.asarray(ratio / (spread * (1 + repeated / (repeated + variance))))
