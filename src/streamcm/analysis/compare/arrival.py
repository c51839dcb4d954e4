"""What the model of delays says of one model's labels, by the age of a day. Today's is 0."""

import dataclasses

import numpy as np

from streamcm.counts.cells import Cells
from streamcm.outlook import unknowns
from streamcm.outlook.ledger import (  # fmt: skip
    ALERTS,
    BLOCKED,
    CAUGHT,
    HIDDEN,
    MISSED,
    OTHERS,
    PASSED,
    SILENT,
    UNREVIEWED,
    divided,
)
from streamcm.timeline.history import History, horizon
from streamcm.timeline.selection import Selection
from streamcm.values.columns import Array
from streamcm.values.times import DAY

PROMPT = 1  # days within which a label is taken for a review, if chargebacks are slower
_PACE = 0.03  # how far the pace of labels may have changed since the delays were learnt


@dataclasses.dataclass(frozen=True)
class Arrival:
    """`known` and `error` have a row for the other payments and then one for alerts."""

    known: Array  # the share of the frauds that have their label
    error: Array  # the standard error of its logarithm
    passed: Array  # the share of the genuine payments that have theirs, where there was no alert
    coming: Array  # by lag, the share of the missed frauds that are known by then
    odds: float = 0  # the frauds that the model has missed, in the end, for each that it caught
    dispersion: float = 1
    unknown: str | None = None  # why none of this can be trusted

    @staticmethod
    def complete(ages: int) -> Arrival:
        return Arrival(np.ones((2, ages)), np.zeros((2, ages)), np.zeros(ages), np.ones(1))

    @property
    def prompt(self) -> float:
        return float(self.coming[: PROMPT + 1][-1])

    def shifted(self) -> Arrival:
        """As if labels came sooner by one standard error."""
        return dataclasses.replace(self, known=np.minimum(self.known * np.exp(self.error), 1))


def age_of(window: Array, selection: Selection) -> Array:
    """In the days of a History, which end at the present."""
    return (selection.now - 1 - window.astype(np.int64)) // (DAY // selection.settings.step)


def arrival(selection: Selection, history: History | None, model: int, waiting: Array) -> Arrival:
    """`waiting` says, by age, whether any of the compared payments has no label."""
    settings, ages = selection.settings, len(waiting)
    if history is None or not history.rows[:, model].any():
        return Arrival.complete(ages)
    latest = np.flatnonzero(history.rows[:, model])[-1:] * (DAY // settings.step) + history.start
    (series,) = history.locate(Cells({"window": latest, "model": np.array([model])}))[1]
    series = series if series >= 0 else history.line[-1, model]
    ledger, outlook, presumes = history.ledger, history.outlook, settings.presume is not None
    is_open = waiting & (np.arange(ages) < horizon(settings)) & selection.has_late_labels

    def by_age(values: Array, older: float) -> Array:
        return np.append(values[::-1, series], np.full(ages, older))[:ages]

    # The older half of the rows shows how many never get a label.
    rows = ledger.rows[:, series]
    older = np.cumsum(rows) - rows < rows.sum() / 2

    def among_older(*outcomes: int) -> Array:
        return np.asarray(ledger.daily(*outcomes)[older, series].sum())

    sides = (MISSED, OTHERS, (HIDDEN, SILENT)), (CAUGHT, ALERTS, (BLOCKED, UNREVIEWED))
    known, error = np.ones((2, ages)), np.zeros((2, ages))
    for side, (kind, everything, unlabelled) in enumerate(sides):
        never = divided(among_older(*unlabelled[: 2 - presumes]), among_older(*everything))
        delays = outlook.delays[kind]
        share = np.where(is_open, by_age(outlook.known[kind], 1), 1).clip(0, 1)
        timing = by_age(delays.by_day(delays.error, ledger.days), 0) * is_open
        known[side] = np.where(waiting, share * (1 - never), 1)
        error[side] = np.hypot(timing, _PACE * np.log(share.clip(0.01)))
    passed = by_age(divided(ledger.daily(PASSED), ledger.daily(PASSED, SILENT, HIDDEN)), 0)

    as_positive = settings.presume == settings.pos_label
    reasons = unknowns.blind_spots(ledger, presumes, as_positive) if waiting.any() else []
    if is_open.any():
        reasons += outlook.too_early(settings.matures is not None)
    unknown = next((each.reason for each in reasons if each.applies[series]), None)
    coming = outlook.delays[MISSED].share[:, series].clip(0, 1)
    missed, caught = (outlook.seen[kind][:, series] for kind in (MISSED, CAUGHT))
    due = divided(caught, outlook.known[CAUGHT][:, series]) @ outlook.known[MISSED][:, series]
    odds, dispersion = float(divided(missed.sum(), due)), float(outlook.dispersion[series])
    return Arrival(known, error, passed, coming, odds, dispersion, unknown)
