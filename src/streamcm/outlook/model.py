"""What is still to come, for each day and series of a ledger."""

import functools
from typing import NamedTuple

import numpy as np

from streamcm.outlook import levels, unknowns, variation
from streamcm.outlook.delays import Delays
from streamcm.outlook.ledger import (
    AGES,
    ALERTS,
    CAUGHT,
    CLEARED,
    ENOUGH,
    FEW,
    MISSED,
    OTHERS,
    SILENT,
    UNREVIEWED,
    Ledger,
    divided,
    grid,
)  # fmt: skip
from streamcm.outlook.reviews import newly_reviewed, without_backlogs
from streamcm.outlook.unknowns import BOTH, Unknown
from streamcm.values.columns import Array

_KINDS = (CAUGHT, MISSED)
_PRIOR = 3  # labels' worth of trust that a segment's recall and amounts are its whole's
_PACE = 0.03  # how far the pace of labels may have changed since the delays were learnt
_AT_ONCE = 25  # series to fit: each takes half a megabyte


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
        self.ledger, self._horizon, self._launch = ledger, horizon, launch
        self._to_come: dict[str, dict[int, ToCome]] = {}
        ledger, backlog = without_backlogs(ledger)
        self.delays = {k: Delays.learn(ledger, k, horizon) for k in _KINDS}
        self.seen = {k: ledger.daily(k).clip(0) for k in self.delays}
        self.known = {k: d.by_day(d.share, ledger.days) for k, d in self.delays.items()}
        self._units = np.array([ledger.unit(k)[-1] for k in _KINDS])
        # Misses that new reviews found early say nothing of the rate, and are no longer to come.
        quick, is_reviewed = ledger.quick(MISSED), newly_reviewed(ledger)
        early = grid(is_reviewed.shape, quick["day"], quick["series"], quick["w"]) * is_reviewed
        late = self.delays[MISSED]
        lag = np.minimum(backlog["arrival"] - 1, late.clock[backlog["series"]]) - backlog["day"]
        waiting = 1 - late.share[lag.clip(0, horizon - 1), backlog["series"]]
        early += grid(
            early.shape, backlog["day"], backlog["series"], divided(backlog["w"], waiting)
        )
        self._early = {CAUGHT: 0 * early, MISSED: early}
        self._is_telling = np.array([np.ones_like(is_reviewed), ~is_reviewed])

    @functools.cached_property
    def dispersion(self) -> Array:
        """By series, how many times Poisson's variance the frauds have, as they come in groups."""
        seen = (self.seen[k] / unit for k, unit in zip(_KINDS, self._units, strict=True))
        starts = np.arange(0, self.ledger.days, variation.BLOCK)
        return variation.dispersion(*(np.add.reduceat(x, starts) for x in seen))

    def too_early(self, is_horizon_stated: bool) -> list[Unknown]:
        """Why nothing can be expected yet."""
        ledger, whole = self.ledger, self.ledger.whole
        untimed, looks_instant = unknowns.is_untimed(ledger)
        untimed &= ~looks_instant | (ledger.daily(SILENT, measure="n").sum(0) > 0)[whole]
        positives = np.cumsum(ledger.daily(*_KINDS, measure="n"), 0)[:, whole]
        needed = (self._horizon - 1) // 2 if is_horizon_stated else 30
        is_short = (positives >= ENOUGH).sum(0) < max(needed, 1)
        is_short |= ((self.delays[MISSED].timed < FEW) & ledger.late_labels(MISSED).any(0))[whole]
        short = f"too little history: it takes {ENOUGH} positive labels that are {needed} days old"
        return [
            Unknown(BOTH, unknowns.UNTIMED, untimed, False),
            Unknown(BOTH, short, is_short, False),
        ]

    def to_come(self, measure: str = "w") -> dict[int, ToCome]:
        """For CAUGHT and MISSED, in weighted rows or, for "amount", in money."""
        if measure not in self._to_come:
            self._to_come[measure] = self._worked_out(measure)
        return self._to_come[measure]

    def _worked_out(self, measure: str) -> dict[int, ToCome]:
        to_come = {}
        for k, rate, error, unit in zip(_KINDS, *self._rates, self._units, strict=True):
            mean, delays = (rate - self._early[k]).clip(0) * (1 - self.known[k]), self.delays[k]
            timing = rate * self.known[k] * delays.by_day(delays.error, self.ledger.days)
            size, variance, count = self._size(k, measure)
            to_come[k] = ToCome(
                mean * size,
                np.abs(mean) * unit * (self.dispersion * size**2 + variance),
                np.sqrt(
                    (mean * error * size) ** 2 + (timing * size) ** 2 + mean**2 * variance / count
                ),
            )
        return to_come

    def _size(self, kind: int, measure: str) -> tuple[Array, Array, Array]:
        """The mean and variance of one label's measure, and how many labels they rest on."""
        # Days count by how complete they are, in case large amounts are disputed sooner.
        weight = self.known[kind] ** 2 * np.exp(np.arange(-self.ledger.days, 0) / 60)[:, None]
        unit, whole = self._units[_KINDS.index(kind)], self.ledger.whole
        seen, sums = self.seen[kind] / unit, self.ledger.daily(kind, measure=measure) / unit
        count, total = (weight * seen).sum(0), (weight * sums).sum(0)
        mean = (total + _PRIOR * divided(total, count, measure == "w")[whole]) / (count + _PRIOR)
        squares = (weight * (sums - mean * seen) ** 2).sum(0)
        variance = (squares + ENOUGH * divided(squares, count)[whole]) / (count + ENOUGH)
        return mean, variance, count + _PRIOR

    def moved(self, measure: str, caught: Array, alerts: Array, scored: Array) -> dict[int, ToCome]:
        """`to_come` at another threshold, which has these `caught` so far and these `alerts`.

        Labels follow the decisions that were taken, so only the side of each one changes. Arrays
        are by day and series, after any leading axes. Only `scored` days are learnt from.
        """
        ledger, to_come = self.ledger, self.to_come(measure)
        seen = {k: ledger.daily(k, measure=measure).clip(0) * scored for k in _KINDS}
        final = {k: ledger.daily(k, measure=measure) + to_come[k].mean for k in _KINDS}
        added, gained = alerts - ledger.daily(*ALERTS), (caught - seen[CAUGHT]) * scored
        nearby = np.exp(-np.abs(np.subtract.outer(*2 * [np.arange(ledger.days)])) / 7)
        # Positives just under the threshold are taken to rise and fall with those above it.
        shapes = {
            CAUGHT: np.ones_like(final[CAUGHT]),
            MISSED: divided(final[CAUGHT], final[MISSED]),
        }
        crossing, errors = {}, 0
        for k, sign, side in ((CAUGHT, -1, ALERTS), (MISSED, 1, OTHERS)):
            label = self._size(k, measure)[0] * self._units[_KINDS.index(k)] * self.dispersion
            labels, crossed = divided(seen[k], label), divided((sign * gained).clip(0), label)
            usual = divided(crossed.sum(-2), (labels * shapes[k]).sum(0))[..., None, :] * shapes[k]
            near = nearby @ labels
            part = usual + (nearby @ (crossed - usual * labels)) / (near + FEW)
            rows = divided(sign * added, ledger.daily(*side))
            part = np.where(rows > 1e-9, part.clip(np.minimum(rows, 1) ** 8, 1), 0)
            crossing[k] = part
            variance = part * (1 - part) / (near + FEW) + (rows > 1e-9) / (labels.sum(0) + 2) ** 2
            errors = errors + variance * to_come[k].mean ** 2
        return {
            k: ToCome(*(
                (1 - crossing[k]) * own + crossing[other] * theirs + extra
                for own, theirs, extra in zip(to_come[k], to_come[other], (0, 0, np.sqrt(errors)), strict=True)
            ))
            for k, other in (_KINDS, _KINDS[::-1])
        }  # fmt: skip

    def counted_false_alerts(self, presumes: bool) -> Array:
        """By series, the share of false alerts that end up with a label, real or presumed."""
        ledger = self.ledger
        older = np.cumsum(ledger.rows, 0) - ledger.rows < ledger.rows.sum(0) / 2
        counted = (ledger.daily(CLEARED, *[UNREVIEWED] * presumes) * older).sum(0)
        false = ((ledger.daily(*ALERTS) - self.seen[CAUGHT]) * older).sum(0)
        usual = divided(counted, false, 1)[ledger.whole]
        return np.asarray((counted + FEW * usual) / (false + FEW))

    @functools.cached_property
    def _rates(self) -> tuple[Array, Array]:
        """The expected final counts and their relative errors, by kind, day and series.

        Wholes are fitted to their traffic, and then their parts to the wholes.
        """
        ledger, whole = self.ledger, self.ledger.whole
        scale = (self._units * self.dispersion)[:, None]
        seen = np.array([self.seen[k] for k in _KINDS]) / scale * self._is_telling
        known = np.array([self.known[k] for k in _KINDS])
        errors = [d.by_day(d.error, ledger.days) for d in (self.delays[k] for k in _KINDS)]
        timing = np.hypot(errors, _PACE * np.log(known.clip(0.01)))
        known, traffic = known * self._is_telling, variation.traffic(ledger.rows)
        age = np.where(self._launch > 0, ledger.days - self._launch, 0)

        top = slice(ledger.wholes)
        due = (traffic * known)[..., top]
        usual = divided(seen[..., top].sum(1) + 0.5, due.sum(1))[:, None] * traffic[:, top]
        rates, variance = np.zeros((2, *seen.shape))
        rates[..., top], variance[..., top] = _fitted(
            [seen[..., top], known[..., top], timing[..., top], usual, scale[..., top]], age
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
                [x[..., some] for x in (seen, known, timing, usual, scale)], age[whole[some]]
            )
        variance[..., parts] += variance[..., whole[parts]]
        return rates * scale, np.sqrt(np.expm1(variance.clip(0, 4)))


def _fitted(arrays: list[Array], launch: Array) -> tuple[Array, Array]:
    """The rates and the variances of their logarithms. Arrays are by kind, day and series."""
    seen, known, timing, usual, scale = arrays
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
