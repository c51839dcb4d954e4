"""The figures of each section, as the templates take them."""

import dataclasses
import heapq
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from streamcm.alarms import Verdict, check
from streamcm.core import times
from streamcm.matrix.confusion import ConfusionMatrix
from streamcm.report.estimates import Change, Estimate, Row, change
from streamcm.report.scope import Period, Scope

_SEGMENTS, _MATRIX_CLASSES = 10, 10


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
    """Those that touch the period: ongoing first, then whole models, then newest."""
    start = times.to_datetime(scope.period.start)
    found = [a for a in verdict.alarms.to_pylist() if a["ongoing"] or a["ended_at"] > start]
    return sorted(reversed(found), key=lambda a: (not a["ongoing"], a["segment_by"] is not None))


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


def segments(scope: Scope, model: Model) -> dict[str, Any] | None:
    """The worst segments by recall and, if that leaves some out, by precision."""
    rows = [
        {"by": by, "value": row[by], "row": row}
        for by in scope.layout.by
        for row in scope.metrics(by=by, model=[model.name]).to_pylist()
    ]
    count = len(rows) // len(model.rows)
    recall = worst(rows, "recall", _SEGMENTS)
    precision = worst(rows, "precision", _SEGMENTS // 2) if len(recall) < len(rows) else []
    if count <= len(scope.layout.by) or not (recall or precision):
        return None
    return {"count": count, "recall": recall, "precision": precision}


def worst(entries: Sequence[Row], name: str, top: int) -> list[Row]:
    """Ranked by the best that the ratio could plausibly be, so noise puts nothing on top."""
    ranked = []
    for number, entry in enumerate(entries):
        estimate = Estimate.of(entry["row"], name)
        if found := estimate.settled or estimate.seen:
            ranked.append((round(found.high, 9), round(found.value, 9), number))
    return [entries[number] for *_, number in heapq.nsmallest(top, ranked)]
