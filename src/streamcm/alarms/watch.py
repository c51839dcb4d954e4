"""The tests of each metric, on every day and series of a ledger."""

import functools
from typing import NamedTuple

import numpy as np

from streamcm.alarms.contrast import Contrast, banded, banded_labels
from streamcm.outlook import levels
from streamcm.outlook.delays import deliveries
from streamcm.outlook.ledger import (
    ALERTS,
    CAUGHT,
    CLEARED,
    ENOUGH,
    FEW,
    MISSED,
    OTHERS,
    UNREVIEWED,
    Ledger,
    divided,
    grid,
    shifted,
    trailing,
)  # fmt: skip
from streamcm.outlook.reviews import newly_reviewed, without_backlogs
from streamcm.outlook.variation import Volume, traffic
from streamcm.values.columns import Array

WARM_UP = 14  # days
MEMORY = 182  # days of the baseline of recall and precision
_VAST = 1e6  # against so many times its exposure, a binomial count is a Poisson one
_IDLE = 7  # days on which only others predict, after which a model or a segment is retired

type Series = Array | slice


class Days(NamedTuple):
    """By day and series: those that teach the baseline, and those that are tested."""

    teach: Array
    tested: Array

    def set_aside(self, since: int, until: int, is_lasting: bool) -> None:
        """After an incident: its days are an exception or, if it lasts, the start of a new normal."""
        self.teach[slice(since) if is_lasting else slice(since, until)] = False
        self.tested[:until] = False


class Watch:
    """`edges` are those of the bands of age. `is_lost` marks the days of gaps, by whole. `start` is
    the first day of the user's baseline."""

    def __init__(
        self, ledger: Ledger, edges: Array, presumes: bool, is_lost: Array, start: int
    ) -> None:
        ledger, _ = without_backlogs(ledger)
        self.ledger, whole, rows = ledger, ledger.whole, ledger.rows
        started = rows.cumsum(0) >= FEW
        usable = started & ~is_lost[:, whole]
        busy = rows.any(1).cumsum()[:, None]
        self.is_retired = busy - np.maximum.accumulate(busy * (rows > 0)) >= _IDLE
        self.is_ready = (started.cumsum(0) > WARM_UP) & ~self.is_retired
        timed, reviews = usable & ~_is_backfilled(ledger), deliveries(ledger, CAUGHT)
        unit = functools.cache(ledger.unit)
        caught, missed, cleared, unreviewed = (
            banded_labels(ledger, ledger.entries[k], edges)
            for k in (CAUGHT, MISSED, CLEARED, UNREVIEWED)
        )
        alerts, others = ledger.daily(*ALERTS), ledger.daily(*OTHERS)
        contrast = functools.partial(
            Contrast, edges=edges, memory=MEMORY, whole=whole, usable=timed
        )

        def enough(*outcomes: int) -> Array:
            return np.asarray(ledger.labels(*outcomes).cumsum(0) >= ENOUGH)

        both = reviews & deliveries(ledger, MISSED)
        self.is_up_to_date = {"recall": both, "precision": reviews, "alert_rate": rows > 0}
        looks = both & enough(CAUGHT, MISSED)
        self.is_newly_reviewed = newly_reviewed(ledger, start)
        units, as_usual = (unit(MISSED), unit(CAUGHT)), timed & ~self.is_newly_reviewed
        self.misses = contrast(missed, caught, units, looks, usable=as_usual)

        # Where reviews record false alerts too, silence is not needed and a backlog is no matter.
        checked = ledger.labels(CLEARED).cumsum(0)
        waiting = ledger.daily(UNREVIEWED, measure="n", by="arrival").cumsum(0)
        records_false = (checked > waiting / 2)[:, whole]
        self.presumes, self.counts_silence = presumes, presumes & ~records_false[-1]
        false, looks = cleared + unreviewed * self.counts_silence, reviews & enough(CAUGHT, CLEARED)
        self.false_alerts = contrast(false, caught, (unit(*ALERTS), unit(CAUGHT)), looks)
        units = unit(*ALERTS), unit(*OTHERS)
        unconfirmed = (banded(alerts, edges) - caught).clip(0)
        self.false_alert_rate = contrast(unconfirmed, banded(others, edges), units, looks)

        recent = functools.partial(
            contrast, edges=edges[edges <= 7], memory=28, usable=usable, drifts=True
        )
        counts = (banded(x, edges[edges <= 7]) for x in (alerts, others))
        self.alert_rate = recent(*counts, units, rows.cumsum(0) >= ENOUGH)

        quick = ledger.quick(CAUGHT)
        self._caught = grid(rows.shape, quick["arrival"], quick["series"], quick["w"]).clip(0)
        # Reviews that fall behind are no fall in catches.
        done, made = ledger.labels(CAUGHT, CLEARED), ledger.daily(*ALERTS, measure="n")
        pace = divided(done, 0.85 * made * divided(trailing(done, 56), trailing(made, 56)), 1)
        # Traffic that grows need not bring more fraud, so only its falls count.
        exposure = traffic(rows)
        weekly = divided(trailing(exposure, 7), trailing(started, 7))
        exposure = divided(exposure, np.maximum.accumulate(weekly))
        exposure *= reviews * np.where(records_false, pace.clip(0, 1)[:, whole], 1)
        self._volume = Volume.learn(self._caught / unit(CAUGHT), exposure, whole)
        exposure *= self._volume.rhythm * self._volume.surge
        short = edges[edges <= (42 if ledger.size == ledger.wholes else 14)]
        self._exposure = exposure * timed
        counts = (
            banded(x, short) for x in (self._caught, exposure * _VAST * self._caught.max(0).clip(1))
        )
        looks = reviews & enough(CAUGHT)
        self.catches = recent(*counts, (unit(CAUGHT),) * 2, looks, edges=short, usable=timed)

    def shortfall(self, series: Series, share: float) -> Array:
        """How surely each window has under this share of the catches of the ten days before it."""
        exposure = self._exposure[:, series]
        caught, lengths = self._caught[:, series] * (exposure > 0), self.catches.edges[1:]
        rate = divided(trailing(caught, 10), trailing(exposure, 10))
        due = np.stack([share * shifted(rate, n) * trailing(exposure, n) for n in lengths], 1)
        seen = banded(caught, self.catches.edges).cumsum(1).clip(0)
        spread = self.misses.noise.spread[:, : len(lengths), series]
        unit = self.misses.units[1][:, None, series] * spread**2
        error = np.sqrt(unit * (1 + share * lengths[:, None] / 10))
        return np.asarray(2 * (np.sqrt(due.clip(0) + unit) - np.sqrt(seen + unit)) / error)

    def steps(self, whole: int, days: Days, teach_misses: Array) -> Array:
        """How surely recall has stepped down, given how the amount of fraud wanders.

        This is the score test of a step in the model of expected values (generalised least squares).
        """
        catches, misses, one = self.catches, self.misses, np.array([whole])
        bands, edges = len(catches.edges) - 1, catches.edges
        taken = (catches.is_inside(days.tested | days.teach) & catches.looks[:, None, one])[..., 0]
        caught, exposure = (x[..., whole] * taken for x in (catches.count, catches.against))
        due = exposure * divided(caught.sum(1), exposure.sum(1))[:, None]
        p, error = (x[..., 0] for x in misses.baseline(one, teach_misses, MEMORY))
        per_catch = divided(
            trailing(misses.against[:, :bands, whole] * taken, MEMORY), trailing(caught, MEMORY)
        )
        odds = (p / (1 - p) * (error > 0) * misses.looks[:, one])[:, :bands] * per_catch
        odds *= banded(self.is_newly_reviewed[:, whole], edges) == 0
        units = (
            misses.units[1][:, one],
            misses.units[0][:, one] * misses.noise.spread[:, 0, one] ** 2,
        )
        seen = np.hstack([caught / units[0], misses.count[:, :bands, whole] / units[1]])
        due = np.hstack([due / units[0], due * odds / units[1]])
        change = 2 * (np.sqrt((seen + 3 / 8) / (due + 3 / 8)) - 1)  # Anscombe's transform
        volume = levels.volume_covariance(
            self._volume.wander[:, whole], self._volume.noise[:, whole]
        )
        total = levels.across_kinds(np.ones(2), volume[:, :bands, :bands] + 0.5**2)
        baseline = np.pad((error / (p * (1 - p)))[:, :bands] * units[1], [(0, 0), (bands, 0)])
        total += np.eye(2 * bands) * (1 / (due + 1e-9) + baseline)[:, None]
        step = np.kron([[-1], [1]], np.triu(np.ones((bands, bands))))  # by window: fewer, and more
        weights = np.linalg.solve(total, step[None])
        score, information = (weights * change[..., None]).sum(1), (weights * step).sum(1)
        z = divided(score, np.sqrt(information))[..., None]
        # Most of the budget goes to windows of three to seven days, in which a fall first shows.
        z -= 0.5 * ((edges[1:] < 3) | (edges[1:] > 7))[:, None]
        is_telling = catches.is_inside(days.tested) & (due[:, :1, None] > 0)
        return np.asarray(z * is_telling * self.is_ready[:, None, one])


def _is_backfilled(ledger: Ledger) -> Array:
    """The days whose labels were loaded without times, before late labels began to come."""
    late, labels = ledger.late_labels(MISSED), ledger.labels(MISSED)
    before = late.cumsum(0) == 0
    is_so = ((labels * before).sum(0) >= FEW) & (late.sum(0) > (labels * ~before).sum(0) / 2)
    return np.asarray(before & is_so)[:, ledger.whole]
