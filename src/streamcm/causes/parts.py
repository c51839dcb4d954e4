"""The metrics that can be explained, and the arithmetic that splits a change into parts.

Each metric sets one outcome, its hits, against another. Counts are by period (before, after),
then by side (hits, the other outcome), then by group of rows.
"""

from typing import NamedTuple

import numpy as np

from streamcm.outlook.ledger import ALERTS, CAUGHT, CLEARED, MISSED, OTHERS, divided
from streamcm.values.columns import Array


class Metric(NamedTuple):
    name: str
    sides: tuple[tuple[int, ...], tuple[int, ...]]  # the outcomes of each
    measure: str
    is_total: bool  # its hits a day; else their share of both sides


RECALL = Metric("recall", ((CAUGHT,), (MISSED,)), "w", False)
PRECISION = Metric("precision", ((CAUGHT,), (CLEARED,)), "w", False)
ALERT_COUNT = Metric("alerts", (ALERTS, OTHERS), "w", True)
MONEY_MISSED = Metric("money_missed", ((MISSED,), (CAUGHT,)), "amount", True)
METRICS = frozendict({m.name: m for m in (RECALL, PRECISION, ALERT_COUNT, MONEY_MISSED)})


class Parts(NamedTuple):
    """By group. Over all groups, `of_rate` and `of_size` add up to the metric's change."""

    rate: Array  # by period: the share of hits
    size: Array  # by period: the group's share of the whole or, for a total, its sum a day
    of_rate: Array
    of_size: Array


def split(metric: Metric, daily: Array) -> Parts:
    """Kitagawa's decomposition, Δ(s·r) = mean(s)·Δr + Δs·mean(r), of counts a day.

    The last group is the rest. Shares add up to 1, so a ratio's Δs is valued at the group's mean
    rate less that of the rest: a move to a segment like any other changes nothing.
    """
    size = daily.sum(1)
    rate = divided(daily[:, 0], size)
    rate = np.where(size > 1e-12, rate, rate[::-1])  # what came or went has one rate only
    worth = rate.mean(0)
    if not metric.is_total:
        size, worth = divided(size, size.sum(1, keepdims=True)), worth - worth[-1]
    return Parts(rate, size, size.mean(0) * (rate[1] - rate[0]), (size[1] - size[0]) * worth)


def value(metric: Metric, daily: Array) -> Array:
    """By period, of counts a day that are summed over groups."""
    return daily[:, 0] if metric.is_total else divided(daily[:, 0], daily.sum(1), np.nan)


def standard_error(metric: Metric, daily: Array, variance: Array) -> float:
    """Of the change in `value`, by the delta method."""
    if metric.is_total:
        return float(np.sqrt(variance[:, 0].sum()))
    spread = (daily[:, ::-1] ** 2 * variance).sum(1)
    return float(np.sqrt((spread / np.maximum(daily.sum(1), 1e-12) ** 4).sum()))
