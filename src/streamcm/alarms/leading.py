"""The leading cause of each ongoing warning and alarm, for its message."""

import contextlib
from collections.abc import Iterator, Sequence

from streamcm.alarms.verdict import Findings, Row
from streamcm.causes.account import account, shared_causes
from streamcm.causes.change import BASELINE, Change, Periods, changes
from streamcm.causes.parts import ALERT_COUNT, PRECISION, RECALL, Metric
from streamcm.counts.schema import SEGMENT
from streamcm.errors import StoreError
from streamcm.timeline.query import Query
from streamcm.timeline.timeline import Timeline
from streamcm.values import times

EXPLAINED = frozendict(recall=RECALL, precision=PRECISION, alert_rate=ALERT_COUNT)
_MOST = 4  # to explain in one check, whole models first: each costs a search
_LEADS = 0.3  # of the change, which a segment has to account for


def add_causes(findings: Findings, timeline: Timeline, query: Query, keys: Sequence[str]) -> None:
    rows = [
        row
        for row in (*findings.alarms, *findings.warnings)
        if row["ongoing"] and row["metric"] in EXPLAINED and row["alarm_rule"] != "whole"
    ]
    rows.sort(key=lambda row: (row["segment_by"] is not None, row["metric"] != "recall"))
    for row in rows[:_MOST]:
        metric, has_fallen = EXPLAINED[row["metric"]], row["current_value"] < row["baseline_value"]
        lines = _changes(row, timeline, query, keys)
        causes = (cause for change in lines for cause in _causes(change, metric, has_fallen))
        # Scores are read only now, and a compaction may have taken them. The verdict stands.
        with contextlib.suppress(StoreError):
            if cause := next(causes, None):
                row["message"] += f" Leading cause: {cause[0].lower()}{cause[1:]}"


def _changes(row: Row, timeline: Timeline, query: Query, keys: Sequence[str]) -> Iterator[Change]:
    """Since it began. Inside a segment, the other columns are searched."""
    if by := row["segment_by"]:
        query = query._replace(where={**(query.where or {}), by: row["value"]})
        keys = [key for key in keys if key != SEGMENT + by]
    selection, settings = timeline.select(query._replace(model=[row["model"]])), timeline.settings
    since = times.instant(row["since"], "since") // settings.step
    periods = Periods(range(since - BASELINE // settings.step, since), range(since, selection.now))
    label = settings.positive if row["label"] is None else settings.labels.index(row["label"])
    return changes(selection, periods, keys, label)


def _causes(change: Change, metric: Metric, has_fallen: bool) -> Iterator[str]:
    """What was done to the model comes before where it shows, and that before what it looks like."""
    whole = account(change, metric)
    shared = {
        each.cause: each for each in shared_causes(change, whole if metric == RECALL else None)
    }
    yield from (shared[name].message for name in ("model", "threshold") if name in shared)
    first, moved = whole.causes[0], (whole.after or 0) - (whole.before or 0)
    if (
        first.values
        and (moved < 0) == has_fallen
        and (first.change or 0) * moved > _LEADS * moved**2
    ):
        yield first.message
    if "scores" in shared and shared["scores"].is_named:
        yield shared["scores"].message
