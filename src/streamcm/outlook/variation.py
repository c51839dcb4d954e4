"""How counts vary when nothing is wrong. A day's figure depends on no later day."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamcm.outlook.ledger import AGES, divided, shifted, trailing
from streamcm.values.columns import Array

PERSISTENCE = 0.95  # how much of the wander in the amount of fraud is left a day later
BLOCK = 3  # days: long enough to hold most of the frauds of one card
WIDTHS = np.diff(AGES)


class Volume(NamedTuple):
    """The amount of fraud, by day and series."""

    rhythm: Array  # the weekday's factor
    surge: Array  # the factor of a day that is far above the usual, and else 1
    wander: Array  # the variance of the part of its logarithm that lasts
    noise: Array  # the variance of the part that does not, beyond Poisson's

    @staticmethod
    def learn(count: Array, exposure: Array, whole: Array) -> Volume:
        usual = exposure * divided(trailing(count, 91), trailing(exposure, 91))
        seen, due = (
            _same_weekday(x, 26).sum(-1) - x for x in (np.minimum(count, 2 * usual), usual)
        )
        level = divided(trailing(seen, 7), trailing(due, 7), 1)
        rhythm = ((seen + 100) / (due * level + 100))[:, whole]
        usual = usual * rhythm
        excess = np.minimum(count - usual, usual + 3 * np.sqrt(usual))  # a burst is no wander

        def covariance(gap: int, poisson: Array | int = 0) -> Array:
            products = excess * shifted(excess, gap) - poisson, usual * shifted(usual, gap)
            # The latest days are left out, as they may be the very change that is looked for.
            top, bottom = (shifted(trailing(x, 182), 10) for x in products)
            return divided(top, bottom) / PERSISTENCE**gap

        wander = np.mean([covariance(gap) for gap in (2, 3, 4, 5)], 0).clip(0.03**2)
        noise = (covariance(0, usual) - wander).clip(0.03**2)
        # A short history cannot show how far the amount wanders, so at first that is presumed.
        days = shifted(trailing(usual > 0, 182), 10)
        prior = 30 * np.exp(-days / 60)
        wander = (wander * days + 0.25**2 * prior) / (days + prior)
        limit = usual + 3 * np.sqrt(usual + 1 + (wander + noise) * usual**2)
        return Volume(rhythm, np.where(count > limit, divided(count, usual, 1), 1), wander, noise)


def traffic(rows: Array) -> Array:
    """Rows, up to 80% of the usual: fraud falls with traffic, but need not rise with it."""
    return np.asarray(np.minimum(rows, 0.8 * weekday_median(rows)).clip(0))


def weekday_median(values: Array) -> Array:
    """Of those above 0 on the same weekday in the last eight weeks, this one included."""
    weeks = np.sort(_same_weekday(values, 8))
    empty = (weeks <= 0).sum(-1, keepdims=True)
    return np.take_along_axis(weeks, (7 + empty) // 2, -1)[..., 0]


def _same_weekday(values: Array, weeks: int) -> Array:
    padded = np.pad(values, [(7 * (weeks - 1), 0), (0, 0)])
    return sliding_window_view(padded, 7 * weeks - 6, 0)[..., ::7]


def correlation(persistence: float) -> Array:
    """That of an AR(1) process, between its means over the bands of age."""
    ages = np.arange(AGES[-1])
    mean = np.repeat(np.diag(1 / WIDTHS), WIDTHS, 1)  # by band and age
    return np.asarray(mean @ persistence ** np.abs(ages - ages[:, None]) @ mean.T)


def dispersion(hits: Array, misses: Array) -> Array:
    """By series, how many times the binomial variance a proportion has, from blocks of days.

    Each block is set against others on both sides, so a trend adds nothing (Pearson's χ²). The
    result is 1 unless it is clearly more.
    """
    blocks = hits.clip(0), hits.clip(0) + misses.clip(0)
    (hit, n), (hits_beside, beside) = [x[2:-2] for x in blocks], [x[:-4] + x[4:] for x in blocks]
    p = divided(hit + hits_beside, n + beside)
    variance = p * (1 - p) * n * divided(beside, n + beside) * (blocks[1][:-4] * blocks[1][4:] > 0)
    squares, count = divided((hit - n * p) ** 2, variance), (variance > 1e-12).sum(0)
    # A real change shows in a few blocks, which must not pass for noise.
    typical = divided(np.sqrt(squares).sum(0), count) ** 2 * np.pi / 2
    mean = divided(np.minimum(squares, 6 * typical).sum(0), count)
    return np.where((count >= 5) & (mean > 1 + 2.5 * np.sqrt(divided(3, count))), mean, 1)
