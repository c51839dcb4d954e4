"""From the course of the tests to alarms, each of which is listed once."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from streamcm.alarms.baseline import TINY
from streamcm.alarms.cusum import Trace
from streamcm.alarms.evidence import level
from streamcm.alarms.ledger import Ledger, Series
from streamcm.counts.formulas import ratio, share
from streamcm.values.columns import Array

_STANDS_OUT = 4  # standard deviations by which a segment is worse than the rest of its model


@dataclasses.dataclass(frozen=True)
class Alarm:
    """Days are those of the ledger. An alarm is raised, and ends, at the end of its day."""

    series: Series
    metric: str
    rule: str  # "baseline" or "floor"
    since: int
    raised: int
    ended: int | None
    baseline: float
    current: float
    is_estimate: bool  # labels are still to come
    is_proxy: bool = False


def changes(traces: Sequence[Trace], ledger: Ledger, given: Array | None) -> Iterator[Alarm]:
    """The alarms of tests that look for the same change. The first of them knows the level."""
    alarmed = np.logical_or.reduce([trace.alarmed for trace in traces])
    direct = traces[0]
    for series, start, stop in runs(alarmed):
        first = next(trace for trace in traces if trace.alarmed[start, series])
        since, raised, whole = _since(first, series, start), start, ledger.whole[series]
        if series != whole:
            # While the whole model is in alarm, a segment that only follows it is no news.
            days = slice(since, stop)
            news = ~alarmed[days, whole] | _stands_out(first, series, whole, days)
            if not news[start - since :].any():
                continue
            raised += int(news[start - since :].argmax())
        baseline = np.nan if given is None else given[series]
        if np.isnan(baseline):
            baseline = _level(direct, series, np.flatnonzero(direct.learnt[:since, series]))
        last = start + np.flatnonzero(first.score[start:stop, series] == 1)[-1]
        yield Alarm(
            series=ledger.series[series],
            metric=first.evidence.metric,
            rule="baseline",
            since=since,
            raised=raised,
            ended=stop if stop < ledger.days else None,
            baseline=baseline,
            current=_current(first, series, slice(since, last + 1), baseline),
            is_estimate=direct.evidence.has_delay(series, last),
            is_proxy=first.evidence.is_proxy,
        )


def runs(mask: Array) -> Iterator[tuple[int, int, int]]:
    """The series, the first day and the day after the last of each unbroken run."""
    series, day = np.nonzero(np.diff(mask.T, axis=1, prepend=False, append=False))
    return zip(series[::2].tolist(), day[::2].tolist(), day[1::2].tolist(), strict=True)


def _since(trace: Trace, series: int, raised: int) -> int:
    """The likeliest first day of the change, among those since the running sum was at zero."""
    start = int(np.flatnonzero(trace.score[:raised, series] == 0)[-1]) + 1
    count, expected, variance = (
        np.cumsum(x[start : raised + 1, series][::-1])[::-1]
        for x in (trace.count, trace.expected, trace.variance)
    )
    since = start + int(np.argmax(trace.sign * (count - expected) / np.sqrt(variance + 1e-300)))
    # Labels that come after a silence belong to the silent days too.
    return int(np.flatnonzero(trace.evidence.is_heard[:since, series])[-1]) + 1


def _stands_out(trace: Trace, series: int, whole: int, days: slice) -> Array:
    """Whether, up to each day, the segment's log odds have moved further than the rest's."""
    (excess, all_excess), (variance, all_variance) = (
        np.cumsum(x[:, [series, whole]], 0).T
        for x in (trace.count[days] - trace.expected[days], trace.variance[days])
    )
    rest = np.where(all_variance > 1.01 * variance, all_variance - variance, np.nan)
    gap = ratio(excess, variance) - (all_excess - excess) / rest
    error = np.sqrt(trace.spread[days, series] * (ratio(1, variance) + 1 / rest))
    return np.asarray(trace.sign * gap > _STANDS_OUT * error)


def _level(trace: Trace, series: int, days: Array | slice) -> float:
    return float(level(tally[days, series].sum(0) for tally in trace.evidence.tallies))


def _current(trace: Trace, series: int, days: slice, baseline: float) -> float:
    """The level of those days or, if their labels do not show it yet, what the test implies."""
    evidence, seen = trace.evidence, _level(trace, series, days)
    direction = -trace.sign if evidence.is_errors else trace.sign
    if not evidence.is_proxy and (seen - baseline) * direction > 0:
        return seen
    times = max(trace.count[days, series].sum(), 0) / max(trace.expected[days, series].sum(), TINY)
    if evidence.is_errors:
        return float(share(baseline, (1 - baseline) * times))
    return float(min(baseline * times, 1))
