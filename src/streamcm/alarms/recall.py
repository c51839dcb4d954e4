"""Falls in recall: catches tell at once that something moved, and misses tell later what."""

from collections.abc import Iterator

import numpy as np
lazy from scipy import special

from streamcm.alarms.incidents import NEVER, Follower, Incident, first_day
from streamcm.alarms.watch import Days, Series
from streamcm.outlook.delays import Delays
from streamcm.outlook.ledger import CAUGHT, MISSED, Ledger, divided
from streamcm.values.columns import Array

_REFUTED = 4  # the log-likelihood ratio at which the misses close a warning
_LAPSES = 90  # days after which a warning that they have not settled ends


def falls(follower: Follower, chosen: Array, horizon: int) -> Iterator[Incident]:
    watch, every = follower.watch, slice(None)
    contrasts = watch.misses, watch.catches
    signs = _signs(follower, every, *(follower.days(each, every) for each in contrasts))
    is_suspect = np.any([(sign > 1).any((0, 1)) for sign in signs], 0)
    for series in chosen[is_suspect[chosen] | (chosen < watch.ledger.wholes)]:
        one, start = np.array([series]), 0
        misses, catches = (follower.days(each, one) for each in contrasts)
        while start < watch.ledger.days:
            signs = _signs(follower, one, misses, catches)
            sure, halved, fewer = (first_day(sign > 1, start) for sign in signs)
            if (raised := min(sure, halved, fewer)) == NEVER:
                break
            window = signs[0 if sure == raised else 2][raised].argmax()
            if sure > raised:  # of that window and the shorter ones, the one that fits best
                z = follower.evidence(watch.catches, one, catches).z()
                window = z[raised, : window + 1].argmin()
            since = int(raised + 1 - watch.misses.edges[1 + window])
            incident = _follow(
                follower, one, (misses, catches), (since, raised, sure, halved), horizon
            )
            if incident.ended > incident.raised:
                yield incident
            start = int(incident.ended)
            catches.set_aside(
                since, start, is_lasting=incident.ended_as in ("less fraud", "lapsed")
            )
            if sure < start:
                misses.set_aside(since, start, is_lasting=False)


def _signs(follower: Follower, series: Series, *days: Days) -> tuple[Array, Array, Array]:
    """Scores over their limits: more missed for each one caught, catches halved, fewer catches."""
    watch, alarm, warning = follower.watch, follower.limits["recall"], follower.limits["catches"]
    if isinstance(series, slice) or series[0] >= watch.ledger.wholes:
        fewer = follower.scores(watch.catches, series, days[1], -1)
    else:
        fewer = watch.steps(series[0], days[1], days[0].teach)
    lengths = watch.catches.edges[1:, None]
    fewer = fewer * ((lengths > 1) & (lengths <= 28) & (watch.shortfall(series, 1) > 1))
    is_half = (watch.shortfall(series, 0.7) > np.where(lengths < 3, 3, 1.8)) & (lengths <= 14)
    sure = follower.scores(watch.misses, series, days[0], 1)
    return sure / alarm, fewer * is_half / np.minimum(alarm, warning + 0.12), fewer / warning


def _follow(
    follower: Follower, one: Array, days: tuple[Days, Days], times: tuple[int, ...], horizon: int
) -> Incident:
    watch, series, (since, raised, sure, halved) = follower.watch, int(one[0]), times
    misses = follower.course(watch.misses, one, days[0], since, sure, 1)
    catches = follower.course(watch.catches, one, days[1], since, raised, -1)
    # The rise in misses that would explain the catches, at a recall of a half.
    kept = np.exp(catches.effect).clip(0.01, 0.85)
    support = misses.evidence.support(np.log(2 / kept - 1)[:, None, None]) / misses.spread**2
    ends = {
        "recovered": catches.ended,
        "less fraud": first_day(support[:, -1] < -_REFUTED, raised),
        "lapsed": NEVER if halved < raised + _LAPSES else raised + _LAPSES,
    }
    is_sure = sure <= min(*ends.values(), NEVER - 1)
    ended_as, ended = follower.earliest(
        series, raised, {"recovered": misses.ended} if is_sure else ends
    )
    alarmed = min(sure, halved) if min(sure, halved) < ended else NEVER

    before = follower.baseline_days(watch.misses, days[0], since)
    usual, missed, share = _usual(watch.ledger, series, before, horizon)
    current = usual * np.exp(catches.clearest(raised, ended))
    if is_sure:
        current = special.expit(special.logit(usual) - misses.clearest(sure, ended))
    # If recall fell, the misses will pass the alarm's limit when 2(√m₁ − √m₀) does.
    gain = np.sqrt((1 - kept[raised] * usual) / (1 - usual)) - np.sqrt(kept[raised])
    limit = follower.limits["recall"][raised].item() * misses.spread[raised, -1, 0]
    wait = np.searchsorted(share.cumsum() * missed, (limit / gain / 2) ** 2)
    decided = max(since + int(wait) + 1, raised + 2)
    caught, due = (x[raised, -1, 0] / (raised + 1 - since) for x in catches.evidence[:2])
    return Incident(
        series,
        "recall",
        "baseline" if is_sure else "halved",
        since,
        raised=raised + 1,
        alarmed=alarmed + 1,
        ended=ended + 1,
        ended_as=ended_as,
        baseline=usual,
        current=current,
        is_estimate=share[0] < 0.9,
        catches=(due, caught),
        decided_by=decided if wait < len(share) and decided > watch.ledger.days else NEVER,
    )


def _usual(ledger: Ledger, series: int, days: Array, horizon: int) -> tuple[float, float, Array]:
    """The final recall of these days and their misses a day, and the share of misses by lag."""
    start = max(int(days.min(initial=ledger.days)) - horizon, 0)
    stop = min(int(days.max(initial=start)) + horizon + 1, ledger.days)
    ledger = ledger.only(np.unique([ledger.whole[series], series]), start).until(stop - start)
    rates = []
    for kind in (CAUGHT, MISSED):
        delays = Delays.learn(ledger, kind, horizon)
        known = delays.by_day(delays.share, ledger.days)[days - start, -1].sum()
        rates.append(max(divided(ledger.daily(kind)[days - start, -1].sum(), known).item(), 1e-6))
    return rates[0] / sum(rates), rates[1] / ledger.unit(MISSED)[-1, -1], delays.share[:, -1]
