"""Incidents, and what every metric needs to raise one and to follow it until it ends."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from streamcm.alarms.contrast import Contrast, Evidence
from streamcm.alarms.rules import Rules
from streamcm.alarms.watch import Days, Series, Watch
from streamcm.outlook.ledger import latest
from streamcm.values.columns import Array

NEVER = 10**9  # the day of what has not happened
_RECOVERED = 8  # the log-likelihood ratio that ends an incident


@dataclasses.dataclass(frozen=True)
class Incident:
    """Times are days of the ledger: `since` is a day's start, and the others are the moments at
    which something was known, such as 3.0 for the end of day 2."""

    series: int
    metric: str
    rule: str  # of its alarm: "baseline", "halved", "floor" or "gap"
    since: float
    raised: float  # as a warning, unless it was an alarm at once
    alarmed: float
    ended: float
    ended_as: str
    baseline: float
    current: float
    is_estimate: bool = False  # labels are still to come
    catches: tuple[float, float] = (0, 0)  # a day: before, and since
    decided_by: float = NEVER  # when labels will settle a warning, or when a gap closed

    def later(self, days: int) -> Incident:
        times = ("since", "raised", "alarmed", "ended", "decided_by")
        moved: dict[str, Any] = {k: vars(self)[k] + days * (vars(self)[k] < NEVER) for k in times}
        return dataclasses.replace(self, **moved)


class Course(NamedTuple):
    """By day: the days since a change, against the baseline as it stood before them."""

    evidence: Evidence
    spread: Array
    effect: Array
    ended: int  # the day on which it was seen to be over

    def clearest(self, raised: int, ended: int) -> float:
        """The effect as it is now or, if it is over, as it was when it stood out most."""
        z = np.abs(self.evidence.z()[raised : ended + 1, -1, 0])
        return float(self.effect[-1 if ended == NEVER else raised + z.argmax()])


class Follower:
    """A watch under the user's rules. `limits` are the z scores to pass, by test and day, and
    `first` is the watch's first day, counted from the epoch."""

    def __init__(self, watch: Watch, limits: Mapping[str, Array], rules: Rules, first: int) -> None:
        self.watch, self.limits = watch, limits
        day, start = first + np.arange(watch.ledger.days), rules.start or -NEVER
        teach = (day >= start) & (day < (rules.end or NEVER))
        self._days = Days(teach[:, None], (day >= (rules.end or start))[:, None])
        self._memory = NEVER * (rules.end is not None)  # a fixed baseline forgets nothing

    def days(self, contrast: Contrast, series: Series) -> Days:
        return Days(*(contrast.usable[:, series] & mask for mask in self._days))

    def baseline_days(self, contrast: Contrast, days: Days, since: int) -> Array:
        return np.flatnonzero(days.teach[:since])[-(self._memory or contrast.memory) :]

    def evidence(self, contrast: Contrast, series: Series, days: Days) -> Evidence:
        if isinstance(series, slice) and self._days.teach.all():
            return contrast.plain
        return contrast.evidence(series, *days, self._memory or contrast.memory)

    def scores(self, contrast: Contrast, series: Series, days: Days, sign: int) -> Array:
        """How surely each window has moved in this direction, and further than the rest has."""
        elsewhere = sign * (sign * contrast.elsewhere[..., series]).clip(0)
        z = contrast.noise.applied(
            sign * self.evidence(contrast, series, days).z(elsewhere), series
        )
        return np.asarray(z * self.watch.is_ready[:, None, series])

    def is_tested(self) -> Array:
        """By series, whether recall or precision has had a baseline to be tested against lately."""
        contrasts, every = (self.watch.misses, self.watch.false_alerts), slice(None)
        evidence = (self.evidence(each, every, self.days(each, every)) for each in contrasts)
        return np.asarray(np.any([each.variance[-42:, -1] > 0 for each in evidence], (0, 1)))

    def course(
        self, contrast: Contrast, one: Array, days: Days, since: int, raised: int, sign: int
    ) -> Course:
        day, lengths = np.arange(len(days.teach))[:, None], contrast.edges[1:]
        teach = np.isin(day, self.baseline_days(contrast, days, since)[-14 * contrast.drifts :])
        evidence = contrast.evidence(one, teach, days.tested & (day >= since), NEVER)
        spread, is_look = contrast.noise.spread[..., one], evidence.variance[:, -1] > 0
        effect = np.take_along_axis(evidence.effect()[:, -1], latest(is_look).clip(0), 0)
        z = sign * evidence.z() / spread
        # It is over when the latest days are like the baseline and unlike the days before them,
        # or when it no longer stands out as a whole.
        earlier = effect[(day - lengths).clip(0)]
        is_back = (-evidence.support(earlier) / spread**2 > _RECOVERED) & (z < 1)
        is_back &= (sign * earlier > 0) & (day - lengths >= raised)[..., None]
        is_over = is_back.any(1) | (is_look & (z[:, -1] < 1))
        return Course(evidence, spread, effect[:, 0], first_day(is_over, raised + 1))

    def earliest(self, series: int, raised: int, ends: Mapping[str, int]) -> tuple[str, int]:
        """How and when an incident ended, given the day of each way in which it could."""
        ends = {"retired": first_day(self.watch.is_retired[:, series], raised), **ends}
        ended_as = min(ends, key=ends.__getitem__)
        return ended_as, ends[ended_as] if ends[ended_as] < self.watch.ledger.days else NEVER


def first_day(mask: Array, start: int) -> int:
    """From `start` on, of those on which any of the mask is set."""
    days = np.flatnonzero(mask.reshape(len(mask), -1)[start:].any(1))
    return start + int(days[0]) if len(days) else NEVER
