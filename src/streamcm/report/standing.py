"""The first screen: the verdict, how fresh the data is, and each model now against its usual."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamcm.alarms import Verdict
from streamcm.report import wording
from streamcm.report.figures import Figure, Reading, Row
from streamcm.report.scope import Name, Period, Scope
from streamcm.values import times
from streamcm.values.times import DAY

_USUAL = 91 * DAY  # before the recent period
_SETTLED = 28 * DAY  # after which a model has a usual of its own
_STALE = 2 * DAY  # without a prediction


class Freshness(NamedTuple):
    """Each time is the start of a window. `clock` is None where the report has no present."""

    clock: int | None
    prediction: int | None
    label: int | None

    def silence(self, step: int) -> str | None:
        """The sentence on predictions that have stopped, if they have."""
        if self.clock is None or self.prediction is None:
            return None
        age = self.clock - self.prediction - step
        return f"No prediction has come for {wording.age(age)}." if age > _STALE else None


def freshness(scope: Scope, clock: int | None) -> Freshness:
    cells, step = scope.known, scope.settings.step
    codes = [scope.timeline.codebooks["model"].codes[name] for name in scope.active]
    cells = cells.where((cells["n"] > 0) & np.isin(cells["model"], codes or cells["model"]))

    def newest(windows: Any) -> int | None:
        past = windows[windows * step < scope.now]
        return int(past.max()) * step if len(past) else None

    arrivals = (cells["window"] + cells["lag"])[cells["truth"] >= 0]
    return Freshness(clock, newest(cells["window"]), newest(arrivals))


def incidents(scope: Scope, verdict: Verdict) -> list[Row]:
    """The alarms and warnings that touch the period: ongoing first, then whole models, then newest.

    A warning that was confirmed is the `warned_at` of its alarm.
    """
    start, rows = times.to_datetime(scope.period.start), []
    warnings = verdict.warnings.to_pylist()
    warned = {row["id"]: row["raised_at"] for row in warnings if row["ended_as"] == "confirmed"}
    names = verdict.alarms.column_names
    columns = dict(zip(scope.settings.by, names[names.index("segment_by") + 1 :], strict=False))
    for level, listed in (("alarm", verdict.alarms.to_pylist()), ("warning", warnings)):
        for row in reversed(listed):
            if row["ongoing"] or (row["ended_at"] > start and row["ended_as"] != "confirmed"):
                segment = row["segment_by"] and row[columns[row["segment_by"]]]
                kept = {name: row[name] for name in row if name not in columns.values()}
                added = {"level": level, "segment": segment, "warned_at": warned.get(row["id"])}
                rows.append(kept | added)
    return sorted(rows, key=lambda row: (not row["ongoing"], row["segment_by"] is not None))


def recent(scope: Scope, since: Any, listed: Sequence[Row]) -> Period:
    """The headline's period: as asked, or since what is wrong began, or else the last stretch."""
    whole, query = scope.period, scope.query
    if since is not None:
        start = scope.settings.boundary(since, "since") * scope.settings.step
        return Period(start, max(whole.end, start)).inside(whole)
    if query.start is not None or query.last is not None:
        return whole
    end = scope.charted.end
    ongoing = [row for row in listed if row["ongoing"] and row["segment_by"] is None]
    for metric in ("recall", "precision"):
        starts = [
            times.instant(row["since"], "since") for row in ongoing if row["metric"] == metric
        ]
        if starts and starts[0] < end:
            return Period(starts[0] - starts[0] % scope.settings.step, end).inside(scope.charted)
    for length in (28 * DAY, 7 * DAY, DAY):
        if 2 * length <= scope.charted.length:
            return Period(end - length, end)
    return scope.charted


@dataclasses.dataclass(frozen=True)
class Standing:
    """One model. If it is new, `usual` is that of the model which it replaced."""

    now: Reading
    period: Period
    usual: Reading | None
    usual_period: Period

    @property
    def model(self) -> Name:
        return self.now.model


def standings(scope: Scope, models: Sequence[Name], period: Period) -> list[Standing]:
    result = []
    for now in sorted(overall(scope, models, period), key=lambda each: models.index(each.model)):
        model, earlier = _usual(scope, now.model, period)
        usual = next(iter(overall(scope, [model], earlier)), None)
        result.append(Standing(now, period.inside(scope.lives[now.model]), usual, earlier))
    return result


def _usual(scope: Scope, model: Name, period: Period) -> tuple[Name, Period]:
    """Whose days are the usual ones, and which. A new model's first days may be the fall itself."""
    life = scope.lives[model]
    own = period.before(_USUAL).inside(life)
    replaced = [
        other
        for other, its in scope.lives.items()
        if its.start < life.start and abs(its.end - life.start) <= DAY
    ]
    if own.length >= _SETTLED or not replaced:
        return model, own
    other = min(replaced, key=lambda each: (scope.lives[each].start, str(each)))
    return other, life.before(_USUAL).inside(scope.lives[other])


def overall(scope: Scope, models: Sequence[Name], period: Period) -> list[Reading]:
    """A reading for each of the models that has predictions in the period, over all classes."""
    readings = scope.readings(models, period)
    if scope.is_binary:
        return readings
    size = len(scope.settings.labels)
    by_model = (readings[at : at + size] for at in range(0, len(readings), size))
    return [Reading(each[0].row, _over_classes(scope, each, period), {}) for each in by_model]


def _over_classes(scope: Scope, classes: Sequence[Reading], period: Period) -> Mapping[str, Figure]:
    matrix = scope.matrix(classes[0].model, period)
    ends: dict[str, tuple[Any, ...]] = {
        "accuracy": (matrix.accuracy(), *matrix.interval("accuracy")),
        "macro_recall": (matrix.recall("macro"), *matrix.interval("recall", average="macro")),
        "macro_precision": (
            matrix.precision("macro"),
            *matrix.interval("precision", average="macro"),
        ),
    }
    if scope.has_money:
        ends["money_misclassified"] = (sum(each.row["money_missed"] for each in classes),)
    seen = (c.figures["recall"] for c in classes if c.row["tp"] + c.row["fn"])
    if math.isnan(matrix.accuracy()):
        return dict.fromkeys(ends, Figure("unknown", note="no prediction has a label"))
    if any(figure.value is None for figure in seen):
        note = "the predicted classes are labelled at very different rates"
        return dict.fromkeys(ends, Figure("unknown", note=note))
    is_open = classes[0].is_provisional
    return {name: Figure("so far" if is_open else "final", *each) for name, each in ends.items()}


class Banner(NamedTuple):
    status: str  # a Verdict's, or "stale"
    lines: list[str]


def banner(
    scope: Scope, verdict: Verdict, shown: Sequence[Standing], silence: str | None
) -> Banner:
    """The verdict, unless it would vouch for what the page cannot.

    `silence` is the sentence on predictions that have stopped, if they have.
    """
    lines = list(dict.fromkeys([verdict.message, *verdict.problems]))[:5]
    stopped = [silence] if silence else []
    if verdict.status in ("alarm", "warning"):
        return Banner(verdict.status, lines + stopped)
    if scope.is_empty:
        return Banner("insufficient", ["There are no predictions to report.", *stopped])
    if silence:
        return Banner("stale", [silence, *verdict.problems[:4]])
    unknown = [
        f"{name.replace('_', ' ').capitalize()} is not known: {figure.note}."
        for each in shown
        for name, figure in each.now.figures.items()
        if figure.value is None and not name.startswith("money") and each.now.row["alerts"]
    ]
    if unknown and verdict.status == "ok":
        return Banner("insufficient", unknown[:1])
    return Banner(verdict.status, lines)
