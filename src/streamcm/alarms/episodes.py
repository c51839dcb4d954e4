"""From the course of the tests to alarms, each of which is listed once."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from streamcm.alarms.cusum import Trace
from streamcm.alarms.evidence import Evidence, final_rate
from streamcm.alarms.ledger import Ledger, trailing
from streamcm.core import formulas
from streamcm.core.columns import Array
from streamcm.core.formulas import ratio

_STANDS_OUT = 4  # standard deviations by which a segment is worse than the rest of its model


@dataclasses.dataclass(frozen=True)
class Alarm:
    """Days are those of the ledger. An alarm is raised, and ends, at the end of its day."""

    series: int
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
    for series, start, stop in _runs(alarmed):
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
            baseline = _level(traces[0], series, since)
        # Of two estimates of a fall, the one that had the earlier start sees more of it.
        last = start + np.flatnonzero(first.score[start:stop, series] == 1)[-1]
        yield Alarm(
            series,
            first.evidence.metric,
            "baseline",
            since,
            raised,
            stop if stop < ledger.days else None,
            baseline,
            _current(first, series, slice(since, last + 1), baseline),
            first.evidence.has_delay(series, last),
            first.evidence.is_proxy,
        )


def _runs(mask: Array) -> Iterator[tuple[int, int, int]]:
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
    return start + int(np.argmax(trace.sign * (count - expected) / np.sqrt(variance + 1e-300)))


def _stands_out(trace: Trace, series: int, whole: int, days: slice) -> Array:
    (count, all_count), (expected, all_expected), (variance, all_variance) = (
        np.cumsum(x[days][:, [series, whole]], 0).T
        for x in (trace.count, trace.expected, trace.variance)
    )
    rest = np.where(all_variance > 1.01 * variance, all_variance - variance, np.nan)
    gap = ratio(count - expected, variance) - (all_count - count - all_expected + expected) / rest
    error = np.sqrt(trace.spread[days, series] * (ratio(np.ones(1), variance) + 1 / rest))
    return np.asarray(trace.sign * gap > _STANDS_OUT * error)


def _level(trace: Trace, series: int, before: int) -> float:
    evidence, days = trace.evidence, np.flatnonzero(trace.learnt[:before, series])
    count, exposure = (x[days, series].sum(0) for x in (evidence.count, evidence.exposure))
    return float(evidence.level(final_rate(count, exposure)))


def _current(trace: Trace, series: int, days: slice, baseline: float) -> float:
    evidence = trace.evidence
    if evidence.is_proxy:
        count, expected = (x[days, series].sum() for x in (trace.count, trace.expected))
        return float(np.clip(baseline * count / expected, 0, 1))
    count, exposure = (x[days, series].sum(0) for x in (evidence.count, evidence.exposure))
    return float(evidence.level(final_rate(count, exposure))) if exposure.any() else 0.0


def below(evidence: Evidence, ledger: Ledger, floor: float, period: int) -> Iterator[Alarm]:
    """A model's alarm starts when its interval is under the floor, and ends when its value is not."""
    wholes = slice(int(ledger.is_whole.sum()))
    count, exposure = (trailing(x[:, wholes], period) for x in (evidence.count, evidence.exposure))
    rate, counted = final_rate(count, exposure), count.sum(2)
    others = np.where(rate > 0, ratio(counted, rate), exposure[..., 0])
    trials = others + counted * evidence.is_errors
    level = ratio(others, trials) if evidence.is_errors else evidence.level(rate)
    level = np.where(trials > 0, np.clip(level, 0, 1), np.nan)
    inside, outside = (unit[:, wholes] for unit in evidence.units)
    size = ratio(trials**2, np.abs(counted * inside + (trials - counted) * outside))
    _, high = formulas.wilson(level, size)
    starts = (high < floor) & evidence.is_settled[:, wholes]
    ends = (level >= floor) | ledger.retired[:, wholes]
    day = np.arange(1, ledger.days + 1)[:, None]
    alarmed = np.maximum.accumulate(day * starts) > np.maximum.accumulate(day * ends)
    for series, start, stop in _runs(alarmed):
        last = start + np.flatnonzero(starts[start:stop, series])[-1]
        yield Alarm(
            series,
            evidence.metric,
            "floor",
            max(start + 1 - period, int((ledger.rows[:, series] > 0).argmax())),
            start,
            stop if stop < ledger.days else None,
            floor,
            float(level[last, series]),
            evidence.has_delay(series, last),
        )
