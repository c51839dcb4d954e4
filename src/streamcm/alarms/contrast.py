"""One count against another, in the latest days and in earlier days at the same age.

Arrays are by the day of the look, then by band of age or by window, then by series. Window `i`
is the bands up to `i`. No look uses anything that came later, so an alarm keeps its date.
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
lazy from scipy import special

from streamcm.counts.kernel import Columns
from streamcm.outlook.ledger import Ledger, divided, latest, shifted, trailing
from streamcm.values.columns import Array

_NEGLIGIBLE = 0.04  # a change in log odds that is allowed for as noise, however many rows show it


def banded(daily: Array, edges: Array) -> Array:
    """Each look's sums of the days in each band of age."""
    total = np.cumsum(daily, 0, np.float64)
    return -np.diff([shifted(total, edge) for edge in edges], axis=0).swapaxes(0, 1)


def banded_labels(ledger: Ledger, entries: Columns, edges: Array) -> Array:
    """The same, of the labels that had come by each look."""
    shape = ledger.days, len(edges), ledger.size
    band = np.searchsorted(edges[1:], entries["arrival"] - entries["day"], "right")
    came, made = (
        np.bincount(np.ravel_multi_index((day, band, entries["series"]), shape), entries["w"], np.prod(shape))
        .reshape(shape)[:, :-1].cumsum(0).cumsum(1)
        for day in (entries["arrival"], entries["day"])
    )  # fmt: skip
    left = np.stack([shifted(made[:, at], edge) for at, edge in enumerate(edges[1:])], 1)
    return np.asarray(np.diff(came - left, axis=1, prepend=0).clip(0))


class Evidence(NamedTuple):
    """By window: the bands as one binomial with their mean and variance (Mantel and Haenszel)."""

    observed: Array
    expected: Array
    variance: Array
    inflation: Array  # what weights and the baseline's own error multiply the variance by

    def _binomial(self) -> tuple[Array, Array, Array]:
        p = (1 - divided(self.variance, self.expected, 0.5)).clip(1e-9, 1 - 1e-9)
        size = self.expected / p
        return self.observed.clip(0, size), size, p

    def effect(self) -> Array:
        """The change in log odds."""
        count, size, p = self._binomial()
        prior = self.inflation / 4 + 1e-9
        return np.asarray(np.log((count / p + prior / p) / ((size - count) / (1 - p) + prior / p)))

    def support(self, effect: Array | float) -> Array:
        """The log-likelihood ratio of this change against none."""
        count, size, p = self._binomial()
        return divided(count * effect - size * np.log1p(p * np.expm1(effect)), self.inflation)

    def z(self, effect: Array | float = 0) -> Array:
        """The signed root of the deviance from this change."""
        count, size, p = self._binomial()
        mean = size * p / (p + (1 - p) * np.exp(-effect))
        deviance = 2 * (special.kl_div(count, mean) + special.kl_div(size - count, size - mean))
        return np.asarray(
            np.sign(count - mean) * np.sqrt(divided(deviance.clip(0), self.inflation))
        )


class Noise(NamedTuple):
    """How much more than 1 the standard deviation of some z scores is, when nothing is wrong."""

    spread: Array
    freedom: Array

    @staticmethod
    def learn(evidence: Evidence, lengths: Array, drifts: bool) -> Noise:
        """From the differences between each window's Pearson residual and that of the one before,
        which a lasting change leaves alone. If it `drifts` as a matter of course, from the
        residuals themselves."""
        variance = evidence.variance * evidence.inflation
        z = divided(evidence.observed - evidence.expected, np.sqrt(variance))
        is_telling = evidence.variance > evidence.inflation
        squares, counts = np.zeros((2, *z.shape))
        for at, length in enumerate(lengths):
            before = shifted(latest(is_telling[:, at]) + 1, length) - 1
            weight = (is_telling[:, at] & (before >= 0)) / length
            step = (
                z[:, at]
                if drifts
                else (z[:, at] - np.take_along_axis(z[:, at], before, 0)) / 2**0.5
            )
            count = trailing(weight, 182)
            # One wild day must not deafen the test for half a year.
            limit = 6 * divided(trailing(np.abs(step) * weight, 182), count)
            square = trailing(np.minimum(step**2, limit**2) * weight, 182)
            squares[:, at], counts[:, at] = (shifted(x, max(length, 7)) for x in (square, count))
        count = counts.sum(1, keepdims=True)
        pooled = divided(squares.sum(1, keepdims=True), count, 1)
        excess = ((squares + 20 * pooled) / (counts + 20) - 1).clip(0)
        # What comes in groups has a longer tail than its variance says, so the excess counts more.
        return Noise(np.sqrt(1 + excess * np.minimum(1 + excess, 2)), count / 2 + 10)

    def applied(self, z: Array, series: Array | slice) -> Array:
        """As with Student's t, a spread that rests on few days calls for more evidence."""
        t, freedom = z / self.spread[..., series], self.freedom[..., series]
        return np.asarray(np.sign(t) * np.sqrt(freedom * np.log1p(t**2 / freedom)))


@dataclasses.dataclass(frozen=True)
class Contrast:
    """Masks are by the day of the predictions and by series: the days that `teach` the baseline,
    and those that are `tested`."""

    count: Array
    against: Array
    units: tuple[Array, Array]  # of each, by day and series
    looks: Array  # by day and series: whether the labels were up to date
    edges: Array
    memory: int  # the days that the baseline remembers
    whole: Array
    usable: Array  # the days that may teach or be tested at all
    drifts: bool = False  # it moves with the amount of fraud, and is complete on its own day

    def is_inside(self, mask: Array) -> Array:
        """Which bands have only days of the mask."""
        return np.asarray(banded(mask, self.edges) > np.diff(self.edges)[:, None] - 0.5)

    def baseline(self, series: Array | slice, teach: Array, memory: int) -> tuple[Array, Array]:
        """By band: the share that `count` has had, and one over the rows that this rests on."""
        bands = 1 if self.drifts else len(self.edges) - 1
        inside = self.is_inside(teach)[:, :bands]
        taken = inside & self.looks[:, None, series]
        count, against = (x[:, :bands, series] * taken for x in (self.count, self.against))
        # A look joins the baseline a week later, so that a fall is not learnt before it is seen.
        wait = np.maximum(self.edges[1:, None], np.minimum(teach.cumsum(0) // 2, 7)[:, None])
        then = np.arange(len(teach))[:, None, None] - wait
        at = then.clip(0) * inside[0].size + np.arange(inside[0].size).reshape(bands, -1)
        counted, total, looks, days = (
            trailing(x, memory).take(at) * (then >= 0)
            for x in (count, count + against, taken, inside)
        )
        widths = np.diff(self.edges)[:bands, None]
        overlap = np.minimum(widths * divided(looks, days), looks).clip(1)  # looks at each row
        half = self.units[0][:, None, series] * overlap / 2
        return (counted + half) / (total + 2 * half), divided(overlap, total * (total > 1e-6))

    def evidence(self, series: Array | slice, teach: Array, tested: Array, memory: int) -> Evidence:
        p, error = self.baseline(series, teach, memory)
        taken = self.is_inside(tested) & self.looks[:, None, series] & (error > 0)
        count = self.count[..., series] * taken
        total = count + self.against[..., series] * taken
        variance = total * p * (1 - p)
        ours, theirs = (unit[:, None, series] for unit in self.units)
        parts = (
            count,
            total * p,
            variance,
            variance * (ours + p * (theirs - ours)),
            variance * error,
        )
        count, expected, variance, weighted, error = (part.cumsum(1) for part in parts)
        inflation = divided(weighted, variance) * (1 + total.cumsum(1) * divided(error, variance))
        return Evidence(count, expected, variance, inflation + _NEGLIGIBLE**2 * variance)

    @functools.cached_property
    def plain(self) -> Evidence:
        """With no day set aside."""
        return self.evidence(slice(None), self.usable, self.usable, self.memory)

    @functools.cached_property
    def noise(self) -> Noise:
        return Noise.learn(self.plain, self.edges[1:], self.drifts)

    @functools.cached_property
    def elsewhere(self) -> Array:
        """For each part of a whole, the change in the rest of it. For a whole, 0."""
        count, expected, variance = ((x[..., self.whole] - x).clip(0) for x in self.plain[:3])
        rest = Evidence(count, expected, variance, self.plain.inflation[..., self.whole])
        return np.where(variance > self.plain.variance / 20, rest.effect(), 0)
