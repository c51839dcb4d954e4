"""Falls in precision, which are alarms, and changes in the alert rate, which are warnings."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
lazy from scipy import special

from streamcm.alarms.incidents import NEVER, Follower, Incident, first_day
from streamcm.alarms.watch import Days, Series
from streamcm.outlook.ledger import (
    ALERTS,
    CAUGHT,
    CLEARED,
    OTHERS,
    UNREVIEWED,
    divided,
    shifted,
    trailing,
)
from streamcm.values.columns import Array

_LAPSES = 14  # days after which a new alert rate is the normal one


def precision(follower: Follower, chosen: Array) -> Iterator[Incident]:
    """More false alerts for each true one, and for each row: more traffic is no fault."""
    watch = follower.watch

    def scores(series: Series, days: Days) -> Array:
        z = follower.scores(watch.false_alerts, series, days, 1)
        if not isinstance(series, slice):
            z = np.minimum(z, follower.scores(watch.false_alert_rate, series, days, 1))
        # Where silence counts, labels that stop at noon look like false alerts for one day.
        has_lasted = shifted(z, 1).max(1, keepdims=True) > 2
        return np.asarray(z * (has_lasted | ~watch.counts_silence[series]))

    return _shifts(follower, "precision", scores, chosen, 1)


def alert_rate(follower: Follower, chosen: Array) -> Iterator[Incident]:
    """More traffic with as many alerts is no news, so their number has to move the same way."""
    contrast = follower.watch.alert_rate
    daily = contrast.count[:, 0]
    usual = shifted(divided(trailing(daily, 28), trailing(daily > 0, 28)), 7)[:, None]
    change = divided(contrast.count.cumsum(1) / contrast.edges[1:, None], usual, 1) - 1

    def scores(sign: int, series: Series, days: Days) -> Array:
        has_moved = sign * change[..., series] > 0.15
        return np.asarray(follower.scores(contrast, series, days, sign) * has_moved)

    for sign in (1, -1):
        yield from _shifts(follower, "alert_rate", functools.partial(scores, sign), chosen, sign)


def _shifts(
    follower: Follower,
    metric: str,
    scores: Callable[[Series, Days], Array],
    chosen: Array,
    sign: int,
) -> Iterator[Incident]:
    watch, limit, is_alarm = follower.watch, follower.limits[metric], metric == "precision"
    contrast = watch.false_alerts if is_alarm else watch.alert_rate
    sides = ([CAUGHT], [CLEARED, *[UNREVIEWED] * watch.presumes]) if is_alarm else (ALERTS, OTHERS)
    is_suspect = (scores(slice(None), follower.days(contrast, slice(None))) > limit).any((0, 1))
    for series in chosen[is_suspect[chosen]]:
        one, start = np.array([series]), 0
        days = follower.days(contrast, one)
        while (raised := first_day((z := scores(one, days)) > limit, start)) < NEVER:
            since = int(raised + 1 - contrast.edges[1 + z[raised].argmax()])
            course = follower.course(contrast, one, days, since, raised, sign)
            ends = {"recovered": course.ended, "lapsed": raised + _LAPSES}
            if is_alarm:  # it takes both of its tests, and so ends with either
                rate = follower.course(watch.false_alert_rate, one, days, since, raised, sign)
                ends = {"recovered": min(course.ended, rate.ended)}
            ended_as, ended = follower.earliest(series, raised, ends)
            before = follower.baseline_days(contrast, days, since)
            hits, misses = (max(watch.ledger.daily(*x)[before, series].sum(), 1e-6) for x in sides)
            change = course.clearest(raised, ended) * (-1 if is_alarm else 1)
            yield Incident(
                series,
                metric,
                "baseline",
                since,
                raised=raised + 1,
                alarmed=raised + 1 if is_alarm else NEVER,
                ended=ended + 1,
                ended_as=ended_as,
                baseline=hits / (hits + misses),
                current=special.expit(np.log(hits / misses) + change),
            )
            start = ended + 1
            days.set_aside(since, start, is_lasting=ended_as == "lapsed")


def without_echoes(incidents: Sequence[Incident], whole: Array) -> list[Incident]:
    """A change in recall or precision moves the alert rate too, when it starts and when it ends."""
    kept = []
    for each in incidents:
        causes = [
            other.raised
            for other in incidents
            if each.metric == "alert_rate" != other.metric and each.alarmed >= NEVER
            and other.series in (each.series, whole[each.series])
            and other.raised < each.ended and each.since < other.ended + 7
        ]  # fmt: skip
        if not causes:
            kept.append(each)
        elif min(causes) > each.raised:
            kept.append(dataclasses.replace(each, ended=min(causes), ended_as="superseded"))
    return kept
