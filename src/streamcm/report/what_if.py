"""One model at other thresholds, by expected values or else on mature windows."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamcm.counts.kernel import add_up
from streamcm.errors import InputError
from streamcm.report import wording
from streamcm.report.figures import Basis, Figure, Reading
from streamcm.report.scope import Period, Scope
from streamcm.report.standing import Standing
from streamcm.timeline.selection import Selection
from streamcm.timeline.thresholds import at_thresholds
from streamcm.values.columns import Array

_UNLABELLED = "the new alerts have no labels"
_STOPS = 100  # evenly spaced, beside those at the ends and near the threshold in use
_NEAR = 10  # edges on each side


class WhatIf(NamedTuple):
    period: Period
    days: float
    basis: Basis
    stops: Sequence[Reading] = ()  # in the order of their thresholds
    current: int = 0  # the stop that is closest to the alerts that were raised
    refusal: str = ""

    @property
    def names(self) -> list[str]:
        order = ("recall", "precision", "money_caught", "money_missed", "money_wrongly_blocked")
        return [name for name in order if name in self.stops[0].figures]

    def printed(self, texts: Sequence[list[str]]) -> dict[int, list[str]]:
        """By stop, those of the `texts` in the table that stands in for the slider."""
        edges = [stop.keys["threshold"] for stop in self.stops]
        spaced = np.searchsorted(edges, np.linspace(edges[0], edges[-1], 11)[1:-1].round(12))
        chosen = {self.current, *np.minimum(spaced, len(edges) - 1).tolist()}
        return {at: texts[at] for at in sorted(chosen)}

    def texts(self) -> list[list[str]]:
        """For each stop: its threshold, why a figure is unknown, and each value with its range
        and its change."""
        base, texts = self.stops[self.current], []
        for stop in self.stops:
            notes = [stop.figures[name].note for name in self.names if stop.figures[name].note]
            note = _UNLABELLED if _UNLABELLED in notes else next(iter(notes), "")
            alerts, usual = (each.row["alerts"] / max(self.days, 1) for each in (stop, base))
            row = [
                wording.threshold(stop.keys["threshold"]),
                note and f"This cannot be known: {note}.",
            ]
            row += [wording.rate(alerts), "", wording.difference("alerts", alerts, usual)]
            for name in self.names:
                figure = stop.figures[name]
                row += [wording.amount(name, figure.value), wording.interval(name, figure)]
                row += [wording.difference(name, figure.value, base.figures[name].value)]
            texts.append(row)
        return texts


def what_if(scope: Scope, standing: Standing, typed: Sequence[float]) -> WhatIf | None:
    """None for a model with no scores. The `typed` thresholds have to be among the stops."""
    model, period, actual = standing.model, standing.period, standing.now
    matures = scope.settings.matures
    if (
        actual.figures["recall"].basis in ("so far", "unknown")
        and actual.is_provisional
        and matures
    ):
        end = (scope.reached - matures) // scope.settings.step * scope.settings.step
        mature = Period(end, end).before(period.length).inside(scope.lives[model])
        for reading in scope.readings([model], mature):
            period, actual = mature, reading
    recall, precision = actual.figures["recall"], actual.figures["precision"]
    basis = precision.basis if recall.basis == "unknown" else recall.basis
    result = WhatIf(period, scope.days(model, period), basis)

    selection = scope.scored(model, period, learns=False)
    bins = selection.score_bins()
    if not bins["n"].sum():
        return None
    try:
        selection.check_scored(bins)
        selection.check_follows_score()
    except InputError as error:
        return result._replace(refusal=str(error).partition(". For a")[0])
    if basis == "unknown":
        return result._replace(refusal=precision.note)

    edges = scope.settings.bins.edges
    above = np.cumsum(add_up(bins["bin"], bins["w"], scope.settings.bins.size)[::-1])[::-1][1:]
    used = _closest(edges, above, actual.row["alerts"])
    chosen = _stops(edges, used, typed)
    if basis == "expected":
        selection = scope.scored(model, period, learns=True)
    stops = _readings(scope, selection, edges[chosen].tolist(), actual)
    current = int(np.searchsorted(chosen, used))
    return result._replace(
        stops=[_vouched(s, stops[current], actual, scope) for s in stops], current=current
    )


def _closest(edges: Array, alerts: Array, raised: float) -> int:
    """The store's threshold may have moved since, and a y_pred has none: go by the alerts, and
    among equals take the roundest."""
    gaps = np.abs(alerts - raised).round(3)
    equals: list[int] = np.flatnonzero(gaps == gaps.min()).tolist()
    digits = {at: len(wording.threshold(float(edges[at]))) for at in equals}
    return min(equals, key=lambda at: (digits[at], abs(2 * at - len(edges))))


def _stops(edges: Array, used: int, typed: Sequence[float]) -> Array:
    wanted = np.linspace(edges[0], edges[-1], _STOPS + 1).round(12)
    spaced = np.searchsorted(edges, np.append(wanted, typed))
    near = np.add.outer([_NEAR, used, len(edges) - 1 - _NEAR], np.arange(-_NEAR, _NEAR + 1))
    chosen = np.arange(len(edges)) if len(edges) <= 2 * _STOPS else np.append(spaced, near)
    return np.unique(chosen.clip(0, len(edges) - 1))


def _readings(
    scope: Scope, selection: Selection, thresholds: list[float], actual: Reading
) -> list[Reading]:
    shared = {k: actual.row[k] for k in ("window_start", "window_end", "status") if k in actual.row}
    rows = at_thresholds(selection, thresholds).to_pylist()
    if not actual.is_provisional:
        rows = [{k: v for k, v in row.items() if "expected" not in k} for row in rows]
    return [scope.reading(row | shared, {"threshold": row["threshold"]}) for row in rows]


def _vouched(stop: Reading, base: Reading, actual: Reading, scope: Scope) -> Reading:
    """Labels follow the decisions that were taken. What they cannot tell stays unknown."""

    def labelled(reading: Reading) -> float:
        return float((reading.row["labelled_alerts"] or 0) * reading.row["alerts"])

    unknown = {name: each.note for name, each in actual.figures.items() if each.value is None}
    if stop.row["alerts"] > base.row["alerts"] + 1e-6:
        is_silent = scope.settings.presume is None and labelled(stop) < labelled(base) + 1e-6
        if is_silent or "recall" in unknown:
            note = _UNLABELLED if labelled(stop) < labelled(base) + 1e-6 else unknown["recall"]
            unknown = dict.fromkeys(stop.figures, note)
    figures = {name: Figure("unknown", note=note) for name, note in unknown.items()}
    return dataclasses.replace(stop, figures={**stop.figures} | figures)
