"""When the labels cannot tell a metric, and why."""

from typing import NamedTuple

import numpy as np

from streamcm.outlook.ledger import (
    ALERTS,
    BLOCKED,
    CAUGHT,
    CLEARED,
    ENOUGH,
    FEW,
    MISSED,
    OTHERS,
    PASSED,
    SILENT,
    UNREVIEWED,
    Ledger,
    divided,
)  # fmt: skip
from streamcm.values.columns import Array

BOTH = ("recall", "precision")
BLOCKING = "blocked payments have no weighted sample"
UNTIMED = "labels have no times to learn their delays from"


class Unknown(NamedTuple):
    metrics: tuple[str, ...]
    reason: str
    applies: Array  # by series
    is_lasting: bool = True  # else it is no matter once a period is final


def blind_spots(ledger: Ledger, presumes: bool, as_positive: bool) -> list[Unknown]:
    """What no waiting will mend. The older half of each whole's rows shows how labels end up."""
    if as_positive:
        return [Unknown(BOTH, "silence is presumed positive", np.ones(ledger.size, bool), False)]
    whole, rows = ledger.whole, ledger.rows[:, ledger.whole]
    older = np.cumsum(rows, 0) - rows < rows.sum(0) / 2
    lately = np.isin(ledger.days - np.arange(ledger.days), range(4, 29))[:, None]

    def total(days: Array | bool, *outcomes: int, measure: str = "w") -> Array:
        return np.asarray((ledger.daily(*outcomes, measure=measure) * days).sum(0))

    def lacks_sample(days: Array) -> Array:
        alerts, weight = total(days, *ALERTS, measure="n"), total(days, *ALERTS)
        usual = divided(total(days, *OTHERS), total(days, *OTHERS, measure="n")).clip(0, 1)
        is_short = (total(days, BLOCKED) > 0.1 * weight) | (weight < 0.3 * usual * alerts)
        is_telling = (alerts >= ENOUGH) | (whole == np.arange(ledger.size))
        return np.asarray(is_short & is_telling & (total(days, BLOCKED, measure="n") > alerts / 10))

    def never(*outcomes: int, among: int) -> Array:
        labels, waiting = (total(True, *x, measure="n") for x in (outcomes, [among]))
        return np.asarray((labels <= 0) & (waiting > 0))[whole]

    of_alerts = divided(total(older, CAUGHT, CLEARED), total(older, *ALERTS), np.nan)
    of_others = divided(total(older, MISSED, PASSED), total(older, *OTHERS), np.nan)
    is_lopsided = np.minimum(of_alerts, of_others) < 0.75 * np.maximum(of_alerts, of_others)
    is_lopsided &= (total(older, *ALERTS, measure="n") >= 100) | (whole == np.arange(ledger.size))
    hint = ": if silence means a negative, give presume and matures"
    spots = [
        Unknown(BOTH, BLOCKING, lacks_sample(older) | lacks_sample(lately)),
        Unknown(BOTH, "no alert has a label", never(CAUGHT, CLEARED, among=UNREVIEWED)),
        Unknown(("recall",), "only alerts have labels", never(MISSED, PASSED, among=SILENT)),
    ]
    if not presumes:
        only_positives = never(CLEARED, among=UNREVIEWED) & never(PASSED, among=SILENT)
        rates = "alerts and other rows are labelled at very different rates"
        spots += [
            Unknown(BOTH, f"only positives have labels{hint}", only_positives),
            Unknown(("recall",), rates + hint, is_lopsided),
        ]
    return [spot._replace(applies=spot.applies | spot.applies[whole]) for spot in spots]


def is_untimed(ledger: Ledger) -> tuple[Array, Array]:
    """By series: whether its whole's missed positives seem to have been known at once, and
    whether the latest days have their share of them, as they do if that is true."""
    late = ledger.late_labels(MISSED)
    missed, alerts = (ledger.daily(*x, measure="n")[::-1] for x in ([MISSED], ALERTS))
    due = np.cumsum(alerts, 0) * divided(missed.sum(0), alerts.sum(0))
    young = np.minimum((due < ENOUGH).sum(0), min(20, ledger.days - 1))[None]
    seen, due = (np.take_along_axis(x, young, 0)[0] for x in (np.cumsum(missed, 0), due))
    untimed = (ledger.after_first(late).sum(0) < FEW) & (late.sum(0) < missed.sum(0) / 2)
    return untimed[ledger.whole], (seen >= due / 2)[ledger.whole]


def first_reason(unknowns: list[Unknown], metric: str) -> Array:
    """By series, or ""."""
    reasons = np.full(len(unknowns[0].applies), "", object)
    for unknown in reversed(unknowns):
        reasons[unknown.applies & (metric in unknown.metrics)] = unknown.reason
    return reasons
