"""Plain floors under a whole model's recall or precision."""

from collections.abc import Iterator

import numpy as np

from streamcm.alarms.episodes import Alarm, runs
from streamcm.alarms.evidence import Evidence, level
from streamcm.alarms.ledger import Ledger, latest
from streamcm.counts import formulas
from streamcm.counts.formulas import ratio
from streamcm.values.columns import Array

_DAYS = 7


def below(evidence: Evidence, ledger: Ledger, floor: float) -> Iterator[Alarm]:
    """An alarm starts when the interval is under the floor, and ends when the value is not."""
    wholes = np.flatnonzero(ledger.is_whole)
    heard = evidence.is_heard[:, wholes]
    # Labels that come after a silence belong to the silent days too.
    first = np.vstack([np.zeros((_DAYS, len(wholes)), int), latest(heard)])[: ledger.days]

    def recent(values: Array) -> Array:
        total = np.cumsum(np.insert(values[:, wholes], 0, 0, 0), 0)
        return np.asarray(total[1:] - total[first, wholes])

    exposure, *counts = map(recent, evidence.tallies)
    value, counted = level([exposure, *counts]), counts[-1].sum(2)
    if evidence.is_errors:
        trials = counts[0].sum(2) + counted
    else:
        trials = np.where(value > 0, ratio(counted, value), exposure[..., 0])
    inside, outside = (unit[:, wholes] for unit in evidence.units)
    size = ratio(trials**2, np.abs(counted * inside + (trials - counted) * outside))
    _, high = formulas.wilson(value, size)
    starts = (high < floor) & heard & evidence.is_settled[:, wholes]
    ends = ((value >= floor) & heard) | ledger.retired[:, wholes]
    for series, start, stop in runs(latest(starts & ~ends) > latest(ends)):
        last = start + np.flatnonzero(starts[start:stop, series])[-1]
        yield Alarm(
            series=ledger.series[series],
            metric=evidence.metric,
            rule="floor",
            since=int(max(first[start, series], (ledger.rows[:, series] > 0).argmax())),
            raised=start,
            ended=stop if stop < ledger.days else None,
            baseline=floor,
            current=float(value[last, series]),
            is_estimate=evidence.has_delay(series, last),
        )
