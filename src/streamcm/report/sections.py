"""The figures of each section, as the templates take them."""

import dataclasses
import heapq
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from streamcm.alarms import Verdict, check
from streamcm.matrix.confusion import ConfusionMatrix
from streamcm.report.estimates import Change, Estimate, Range, Row, change
from streamcm.report.scope import Period, Scope
from streamcm.values import times

_SEGMENTS, _CLASSES, _MATRIX_CLASSES = 10, 25, 10  # the most that are shown


@dataclasses.dataclass(frozen=True)
class Model:
    """One model's period."""

    name: str | None
    rows: Sequence[Row]  # of `Timeline.metrics`: one, or one for each class
    ratios: Mapping[str, Estimate]
    active: Period

    @property
    def row(self) -> Row:
        return self.rows[0]

    @property
    def is_provisional(self) -> bool:
        return self.row.get("status") == "provisional"

    @property
    def is_weighted(self) -> bool:
        counted = sum(self.row[part] for part in ("tp", "fp", "fn", "tn"))
        return bool(abs(counted + self.row["unlabelled"] - self.row["n"]) > 1e-6)

    @property
    def has_money(self) -> bool:
        parts = ("caught", "missed", "wrongly_blocked")
        return len(self.rows) == 1 and any(self.row.get(f"money_{part}") for part in parts)


def models(scope: Scope, names: Sequence[str | None], period: Period) -> Iterator[Model]:
    """Those of the named models that have predictions in the period."""
    table = scope.metrics(period=period, model=list(names)).to_pylist()
    for name in names:
        if rows := [row for row in table if row["model"] == name]:
            row, ratios = rows[0], ["recall", "precision"]
            if len(rows) > 1:
                overall = _overall(scope.matrix(name, period))
                row, ratios = row | overall, ["accuracy", "macro recall", "macro precision"]
            estimates = {ratio: Estimate.of(row, ratio) for ratio in ratios}
            yield Model(name, rows, estimates, scope.active[name])


def _overall(matrix: ConfusionMatrix) -> dict[str, float]:
    found = {
        "accuracy": (matrix.accuracy(), *matrix.interval("accuracy")),
        "macro recall": (matrix.recall("macro"), *matrix.interval("recall", average="macro")),
        "macro precision": (
            matrix.precision("macro"),
            *matrix.interval("precision", average="macro"),
        ),
    }
    ends = ("", "_low", "_high")
    return {name + end: found[name][at] for name in found for at, end in enumerate(ends)}


def changes(scope: Scope, shown: Sequence[Model]) -> dict[str | None, dict[str, Change | str]]:
    """By model and ratio. A model that was not there in both periods has none."""
    if (periods := scope.compared()) is None:
        return {}
    names = [model.name for model in shown]
    now = shown if periods[0] == scope.period else models(scope, names, periods[0])
    before = {model.name: model.ratios for model in models(scope, names, periods[1])}
    return {
        model.name: {k: change(v, before[model.name][k]) for k, v in model.ratios.items()}
        for model in now
        if model.name in before
    }


def verdict(scope: Scope, is_closed: bool, rules: Mapping[str, Any]) -> Verdict:
    """A period that is over is judged as it stood at its end, not by what happened later."""
    choices = dict(scope.choices)
    if is_closed:
        choices["as_of"] = times.to_datetime(scope.period.end)
    return check(scope.timeline, **choices, **rules)


def alarms(scope: Scope, verdict: Verdict) -> list[Row]:
    """Those that touch the period: ongoing first, then alarms, whole models, then newest."""
    start = times.to_datetime(scope.period.start)
    rows = [row | {"level": "alarm"} for row in verdict.alarms.to_pylist()]
    rows += [
        row | {"level": "warning"}
        for row in verdict.warnings.to_pylist()
        if row["ended_as"] != "confirmed"
    ]
    newest_first = sorted(rows, key=lambda row: row["raised_at"], reverse=True)
    found = [a for a in newest_first if a["ongoing"] or a["ended_at"] > start]
    return sorted(found, key=lambda a: (not a["ongoing"], a["level"], a["segment_by"] is not None))


def matrix(scope: Scope, model: Model) -> dict[str, Any] | None:
    counted = scope.matrix(model.name)
    if not counted.n:
        return None
    labels = counted.labels
    if len(labels) == 2:
        labels.sort(key=lambda label: label != counted.pos_label)
    largest = np.argsort(-counted.to_numpy(labels).sum(1), kind="stable")[:_MATRIX_CLASSES]
    labels = [labels[at] for at in sorted(largest)]
    return {
        "labels": labels,
        "counts": counted.to_numpy(labels).tolist(),
        "shares": np.nan_to_num(counted.to_numpy(labels, normalize="true")).tolist(),
        "confused": counted.most_confused(8).to_pylist(),
    }


def classes(model: Model) -> list[Row]:
    ranked = [(found, row) for row in model.rows if (found := Estimate.of(row, "recall").seen)]
    return [row for _, row in heapq.nsmallest(_CLASSES, ranked, lambda pair: pair[0].high)]


def segments(scope: Scope, model: Model) -> dict[str, Any] | None:
    """The worst segments by recall and, if that leaves some out, by precision."""

    def rows(confidence: float) -> list[Row]:
        return [
            row | {"segment_by": by, "segment_value": [*row.values()][3]}  # whatever it is named
            for by in scope.settings.by
            for row in scope.metrics(by=by, model=[model.name], confidence=confidence).to_pylist()
        ]

    shown = rows(0.95)
    count = len(shown) // len(model.rows)
    if count <= len(scope.settings.by):
        return None
    # Of 500 segments, a dozen fall under a 95% interval by chance. So many are ranked by
    # intervals that hold for all of them at once.
    are_many = len(shown) > _SEGMENTS
    judged = rows(1 - 0.05 / len(shown)) if are_many else shown
    found: dict[str, Any] = {"count": count}
    for name, top in (("recall", _SEGMENTS), ("precision", _SEGMENTS // 2 * are_many)):
        found[name] = [shown[at] for at in _worst(judged, model.rows, name, top)]
    return found


def _worst(rows: Sequence[Row], wholes: Sequence[Row], name: str, top: int) -> list[int]:
    """Positions, by the best that the ratio could plausibly be, so noise puts nothing on top.

    That favours large segments, so any that do better than the whole model come last.
    """

    def fairest(row: Row) -> Range | None:
        estimate = Estimate.of(row, name)
        return estimate.settled or estimate.seen

    ranked, usual = [], [fairest(row) for row in wholes]
    for at, row in enumerate(rows):  # each segment has a row for each class, in the same order
        if (found := fairest(row)) and (whole := usual[at % len(usual)]):
            value, high = round(found.value, 9), round(found.high, 9)
            ranked.append((value >= round(whole.value, 9), high, value, at))
    return [at for *_, at in heapq.nsmallest(top, ranked)]
