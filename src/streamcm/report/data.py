"""A report's figures as JSON and CSV. What the page calls unknown is null here too."""

import json
from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa

from streamcm.report.contents import Contents
from streamcm.report.figures import Reading, Row
from streamcm.values import export, times


def _records(*readings: Iterable[Reading | None]) -> list[Row]:
    return [each.record() for some in readings for each in some if each]


def _classes(report: Contents) -> list[Row]:
    return _records(*map(report.classes, [] if report.scope.is_binary else report.models))


def _causes(report: Contents) -> list[Row]:
    explanations = map(report.causes, report.standings)
    return [row for each in explanations if each for row in each.causes]


def _thresholds(report: Contents) -> list[Row]:
    what_ifs = map(report.what_if, report.standings)
    return _records(*(each.stops for each in what_ifs if each))


TABLES: frozendict[str, Callable[[Contents], list[Row]]] = frozendict(
    now=lambda report: _records(each.now for each in report.standings),
    usual=lambda report: _records(each.usual for each in report.standings),
    whole=lambda report: _records(report.wholes),
    series=lambda report: _records(report.series()),
    alarms=lambda report: report.incidents,
    causes=_causes,
    comparisons=lambda report: [vars(each) for each in report.comparisons],
    segments=lambda report: _records(*map(report.segments, report.scope.settings.by)),
    classes=_classes,
    thresholds=_thresholds,
    payments=lambda report: report.payments,
)


def as_csv(report: Contents, name: str) -> str:
    """It is empty where the page has no such table."""
    rows = TABLES[name](report)
    return export.as_csv(pa.Table.from_pylist(rows)) + "\n" if rows else ""


def as_json(report: Contents) -> str:
    _, prediction, label = report.freshness
    instants = {"read_at": report.visit.clock, "newest_prediction": prediction}
    instants["newest_label"] = label
    status, lines = report.banner
    document: dict[str, Any] = {"status": status, "message": " ".join(lines)}
    document |= {name: None if at is None else times.iso(at) for name, at in instants.items()}
    tables = {name: rows(report) for name, rows in TABLES.items()}
    return json.dumps(
        document | tables, default=lambda time: time.isoformat().replace("+00:00", "Z")
    )
