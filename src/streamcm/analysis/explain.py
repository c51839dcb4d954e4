"""`explain`: what changed between two periods."""

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from streamcm.causes import circumstances, wording
from streamcm.causes.account import Account, account, shared_causes
from streamcm.causes.change import BASELINE, Change, Periods, changes
from streamcm.causes.parts import ALERT_COUNT, METRICS, MONEY_MISSED, RECALL, Metric
from streamcm.causes.wording import Cause
from streamcm.errors import InputError
from streamcm.store.payments import uncounted_selection
from streamcm.store.recent import read_period
from streamcm.store.store import Store
from streamcm.store.view import View
from streamcm.timeline.query import Query
from streamcm.timeline.selection import Selection
from streamcm.timeline.settings import Settings, column_name, segment_names
from streamcm.timeline.timeline import Timeline
from streamcm.values import times
from streamcm.values.codebook import brief
from streamcm.values.labels import as_label, from_option
from streamcm.values.times import DAY
lazy from streamcm.alarms import check, leading

_LATEST = 7 * DAY  # the period, if none is given and nothing is wrong
_NAMES = dict.fromkeys(("model", "metric", "cause", "segment"), pa.string())
_FIGURES = {
    **dict.fromkeys(("before", "after", "change", "share"), pa.float64()),
    **dict.fromkeys(("metric_before", "metric_after"), pa.float64()),
    **dict.fromkeys(("beyond_chance", "provisional"), pa.bool_()),
    **dict.fromkeys(("baseline_start", "baseline_end", "start", "end"), times.TIMESTAMP),
    "message": pa.string(),
}


def explain(
    source: Timeline | Store,
    since: Any = None,
    *,
    baseline: Any = None,
    metric: str | None = None,
    start: Any = None,
    end: Any = None,
    last: Any = None,
    as_of: Any = None,
    by: Any = None,
    where: Mapping[str, Any] | None = None,
    model: Any = None,
    label: Any = None,
) -> pa.Table:
    """What changed between two periods: a row for each cause. docs/explain.md lists the columns.

    With no period it explains the gravest ongoing alarm or warning, or else the last 7 days.

    Parameters
    ----------
    since, end
        The period to explain.
    start, last
        Without `since`, they choose that period as for `Timeline.metrics`. With it, they choose
        where the baseline starts.
    baseline
        `(start, end)` of the period to compare with. By default it is the 56 days before.
    metric
        "recall", "precision", "alerts" or "money_missed". By default all are explained.
    as_of, by, where, model
        Only what was known then, these segment columns, these values and these models.
    label
        The class to explain, if it is not the positive one.

    Examples
    --------
    >>> timeline = Timeline(by="country")
    >>> for day, country in ((d, c) for d in range(1, 11) for c in ("DE", "ES", "FR")):
    ...     caught = 20 if country == "FR" and day > 7 else 80
    ...     y_pred, segment = [1] * caught + [0] * (100 - caught), {"country": country}
    ...     timeline.update_many([1] * 100, y_pred, time=f"2024-06-{day:02}", segment=segment)
    >>> explain(timeline, since="2024-06-08")["message"][0].as_py()
    'Recall fell from 80% to 20% where country is FR.'
    """
    if not isinstance(source, Timeline | Store):
        raise InputError(f"explain takes a Store or a Timeline, not a {type(source).__name__}")
    if metric is not None and metric not in METRICS:
        raise InputError(f"metric is {metric!r}; expected one of {list(METRICS)}")
    alarm: Mapping[str, Any] = {}
    if (since, start, end, last) == (None,) * 4:
        alarm = _gravest(source, as_of=as_of, by=by, where=where, model=model)
    if alarm:
        since = alarm["since"].date()  # a gap starts at any moment
    query = Query(start, end, last, as_of, where=where, model=model)
    if isinstance(source, Store):
        source = source.viewed(lambda view: _read(view, query, since, baseline))
    selection, settings = source.select(query), source.settings
    keys = [selection.key(name) for name in segment_names(settings.by if by is None else by)]
    if metric == MONEY_MISSED.name and "amount" not in source.cells():
        raise InputError(f"metric is {metric!r}, but these rows were counted with no amounts")
    windows = selection.known()["window"]
    periods = _periods(
        selection, since, baseline, int(windows.max(initial=-1)) + 1 or selection.now
    )
    position = _position(settings, alarm.get("label") if label is None else label)
    lines = list(changes(selection, periods, keys, position))
    if not lines:
        spans = (f"from {_iso(p.start, settings)} to {_iso(p.stop, settings)}" for p in periods)
        raise InputError(
            f"no model has rows both {' and '.join(spans)}: choose other periods with `since` "
            "and `baseline`"
        )
    first = leading.EXPLAINED.get(alarm.get("metric", RECALL.name), ALERT_COUNT).name
    names = [metric] if metric else sorted(METRICS, key=lambda name: name != first)
    rows = [row for change in lines for row in _rows(change, [METRICS[name] for name in names])]
    return _table(sorted(rows, key=lambda row: row["model"] != alarm.get("model")), settings)


def _read(view: View, query: Query, since: Any, baseline: Any) -> Timeline:
    selection = uncounted_selection(view, query._replace(model=None))
    first = min(period.start for period in _periods(selection, since, baseline, selection.now))
    return read_period(view, Query(times.to_datetime(first * view.settings.step)))


def _gravest(source: Timeline | Store, **choices: Any) -> Mapping[str, Any]:
    """The row of the alarm or warning that the verdict's message is about, or an empty one."""
    verdict = check(source, **choices)
    rows = verdict.alarms.to_pylist() + verdict.warnings.to_pylist()
    return next((r for r in rows if r["ongoing"] and verdict.message.startswith(r["message"])), {})


def _position(settings: Settings, label: Any) -> int:
    if label is None and settings.pos_label is None:
        raise InputError(f"which of {brief(settings.labels)} is to be explained? Give `label`")
    label = as_label(from_option(label, settings.labels), "label")
    label = settings.pos_label if label is None else label
    allowed = settings.labels if len(settings.labels) > 2 else (settings.pos_label,)
    if label not in allowed:
        raise InputError(f"label is {label!r}; expected one of {brief(allowed)}")
    return settings.labels.index(label)


def _periods(selection: Selection, since: Any, baseline: Any, latest: int) -> Periods:
    """`latest` is where the period ends, unless that is given."""
    settings, start, end = selection.settings, selection.start, selection.end
    earliest, start = (None, start) if since is None else (start, settings.boundary(since, "since"))
    if end is None:
        end = max(latest, start or 0)
    if start is None:
        start = end - _LATEST // settings.step
    if start > end or (earliest is not None and earliest >= start):
        raise InputError(f"since is {since!r}, which is not between the start and the end")
    if baseline is None:
        default = start - BASELINE // settings.step
        return Periods(range(default if earliest is None else earliest, start), range(start, end))
    if earliest is not None:
        raise InputError("with `since`, give `baseline` or one of `start` and `last`, not both")
    ends = list(baseline) if isinstance(baseline, tuple | list) else [baseline]
    ends += [None] * (len(ends) == 1)
    if len(ends) != 2 or ends[0] is None:
        raise InputError(f"baseline is {baseline!r}; expected a start, or a start and an end")
    first, stop = (start if e is None else settings.boundary(e, "baseline") for e in ends)
    if first >= stop or max(first, start) < min(stop, end):
        raise InputError(
            f"baseline is {baseline!r}; expected a period outside the one to explain, which is "
            f"from {_iso(start, settings)} to {_iso(end, settings)}"
        )
    return Periods(range(first, stop), range(start, end))


def _iso(window: int, settings: Settings) -> str:
    return times.iso(window * settings.step)


def _rows(change: Change, metrics: list[Metric]) -> Iterator[dict[str, Any]]:
    has_money = "amount" in change.cells
    accounts = {m: account(change, m) for m in metrics if m != MONEY_MISSED or has_money}
    ends = (window * change.settings.step for p in change.periods for window in (p.start, p.stop))
    shared = dict(zip(("baseline_start", "baseline_end", "start", "end"), ends, strict=True))
    model = change.selection.codebooks["model"].values[circumstances.serving(change, 1)]

    def row(cause: Cause) -> dict[str, Any]:
        return shared | cause._asdict() | {"model": model, "segment": wording.segment(cause.values)}

    for each in accounts.values():
        yield from (row(cause) | _of_metric(each, cause) for cause in each.causes)
    yield from map(row, shared_causes(change, accounts.get(RECALL)))


def _of_metric(whole: Account, cause: Cause) -> dict[str, Any]:
    moved = (whole.after or 0) - (whole.before or 0)
    has_moved = abs(moved) > 1e-9 * abs(whole.before or 0)
    return {
        "metric": whole.metric.name,
        "share": (cause.change or 0) / moved if has_moved else None,
        "metric_before": whole.before,
        "metric_after": whole.after,
        "beyond_chance": whole.beyond_chance,
        "provisional": whole.provisional,
    }


def _table(rows: list[dict[str, Any]], settings: Settings) -> pa.Table:
    def columns(types: Mapping[str, pa.DataType]) -> dict[str, pa.Array]:
        return {name: pa.array([r.get(name) for r in rows], kind) for name, kind in types.items()}

    table = columns(_NAMES)
    for name in settings.by:
        values = [row["values"].get(name) for row in rows]
        table[column_name(name, [*table, *_FIGURES])] = pa.array(values, pa.string())
    return pa.table(table | columns(_FIGURES))
