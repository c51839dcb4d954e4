"""Levels that the user has set for a whole model's recall, precision or alert rate."""

from collections.abc import Iterator

import numpy as np

from streamcm.alarms.contrast import banded, banded_labels
from streamcm.alarms.incidents import NEVER, Incident
from streamcm.alarms.rules import Rules
from streamcm.alarms.watch import Watch
from streamcm.counts import formulas
from streamcm.outlook.delays import Delays
from streamcm.outlook.ledger import (  # fmt: skip
    ALERTS,
    CAUGHT,
    CLEARED,
    MISSED,
    OTHERS,
    UNREVIEWED,
    Ledger,
    divided,
    latest,
)
from streamcm.values.columns import Array

_EDGES = np.arange(57)
_DAYS = 7


def find(watch: Watch, rules: Rules, horizon: int) -> Iterator[Incident]:
    for metric, floor in rules.floors.items():
        yield from _beyond(watch, metric, "floor", floor, 0.95, horizon)
    confidence = 1 - np.clip(rules.budget / 1000, 1e-15, 0.5)  # a given baseline keeps the budget
    for metric, level in rules.levels.items():
        yield from _beyond(watch, metric, "baseline", level, confidence, horizon)


def _recent_level(watch: Watch, metric: str, horizon: int) -> tuple[Array, Array, Array]:
    """By day and whole: where the latest days will end, their effective size, and how many they
    are. They are a week, or as many as it takes for half a week's worth of labels to be in."""
    ledger = watch.ledger
    rows = banded(ledger.rows, _EDGES)
    kinds: list[tuple[int, ...]]
    if metric == "alert_rate":
        kinds = [ALERTS, OTHERS]
        counts, known = [banded(ledger.daily(*k), _EDGES) for k in kinds], [rows * 0 + 1] * 2
    else:
        kinds = [(CAUGHT,), (MISSED if metric == "recall" else CLEARED,)]
        counts = [banded_labels(ledger, ledger.entries[k], _EDGES) for (k,) in kinds]
        known = [_known(ledger, k, horizon) for (k,) in kinds]
        if metric == "precision" and watch.presumes:
            # Where silence counts, all that the confirmations will not claim is false.
            silent = (
                banded_labels(ledger, ledger.entries[UNREVIEWED], _EDGES) + counts[0] + counts[1]
            )
            counts[1], known[1] = silent * known[0] - counts[0], known[0]
    length = (
        (np.minimum(*known).cumsum(1) < _DAYS / 2)
        .sum(1, keepdims=True)
        .clip(_DAYS - 1, len(_EDGES) - 2)
    )

    def total(values: Array) -> Array:
        return np.take_along_axis(values.cumsum(1), length, 1)[:, 0]

    hit, miss = (divided(1, total(rows * share), np.nan) for share in known)
    hits, misses = total(counts[0]) * hit, total(counts[1]).clip(0) * miss
    value = divided(hits, hits + misses, np.nan)
    unit = (1 - value) * hit * ledger.unit(*kinds[0]) + value * miss * ledger.unit(*kinds[1])
    return value, (hits + misses) / unit, length[:, 0] + 1


def _known(ledger: Ledger, kind: int, horizon: int) -> Array:
    """The share of labels that are in at each age, as it was learnt every four weeks."""
    # Before that, labels that all came at once are complete, and others are not to be trusted.
    is_late = ledger.late_labels(kind).cumsum(0) > 0
    known = np.repeat(~is_late[:, None] * 1.0, len(_EDGES) - 1, 1)
    for day in (_DAYS, 2 * _DAYS, *range(28, ledger.days, 28)):
        known[day:] = Delays.learn(ledger.until(day), kind, horizon).share[
            _EDGES[:-1].clip(0, horizon - 1)
        ]
    return np.asarray(known)


def _beyond(
    watch: Watch, metric: str, rule: str, level: float, confidence: float, horizon: int
) -> Iterator[Incident]:
    """An alarm starts when the interval is past the level, and ends when the value is not."""
    value, size, length = _recent_level(watch, metric, horizon)
    contrast = {"recall": watch.misses, "precision": watch.false_alerts}.get(
        metric, watch.alert_rate
    )
    dispersion = contrast.noise.spread[:, np.searchsorted(contrast.edges[1:], _DAYS)] ** 2
    low, high = formulas.wilson(value, size / dispersion, confidence)
    looks = watch.is_up_to_date[metric]
    for sign in (-1, 1) if metric == "alert_rate" else (-1,):
        starts = (sign * ((high if sign < 0 else low) - level) > 0) & looks & ~watch.is_retired
        ends = ((sign * (value - level) <= 0) & looks) | watch.is_retired
        series, days = np.nonzero(
            np.diff(latest(starts) > latest(ends), axis=0, prepend=False, append=False).T
        )
        for at, start, stop in np.transpose([series[::2], days[::2], days[1::2]]).tolist():
            last = latest(starts[:stop, at])[-1]
            since = max(start + 1 - length[start, at], (watch.ledger.rows[:, at] > 0).argmax())
            is_over = stop < watch.ledger.days
            yield Incident(
                at, metric, rule, int(since), start + 1, start + 1, stop + 1 if is_over else NEVER,
                "retired" if is_over and watch.is_retired[stop, at] else "recovered",
                level, value[last, at], length[last, at] > _DAYS,
            )  # fmt: skip
