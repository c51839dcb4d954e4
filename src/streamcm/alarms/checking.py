"""`check`: its settings, the false-alarm budget, and what makes the data insufficient."""

import math
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from streamcm.alarms import cusum, episodes, floors, verdict
from streamcm.alarms.evidence import Evidence, Gatherer
from streamcm.alarms.feeds import Feeds
from streamcm.alarms.ledger import Ledger, without_strays
from streamcm.alarms.verdict import Verdict
from streamcm.counts.cells import Cells
from streamcm.errors import InputError
from streamcm.outlook.ledger import ENOUGH
from streamcm.timeline.query import Query
from streamcm.timeline.settings import segment_names
from streamcm.timeline.timeline import Timeline
from streamcm.values import times
from streamcm.values.columns import Array
from streamcm.values.times import DAY

# Each metric's part of the false alarms. The alert rate spends its part on both directions.
_SHARES = {"recall": 0.6, "precision": 0.2, "alert_rate": 0.2}
_PROXY = 2 / 3  # the part of recall's that goes to the quicker of its two tests
_SEGMENTS = 0.3  # the part that all segments share


def check(
    timeline: Timeline,
    *,
    baseline: Any = None,
    false_alarms_per_year: float = 1,
    min_recall: float | None = None,
    min_precision: float | None = None,
    max_lag: Any = None,
    as_of: Any = None,
    by: Any = None,
    where: Mapping[str, Any] | None = None,
    model: Any = None,
) -> Verdict:
    """Test recall, precision and the alert rate of each model and segment, a UTC day at a time.

    Parameters
    ----------
    baseline
        By default it is learnt from all earlier days outside alarms. A time starts the learning
        there, which accepts a change. `(start, end)` fixes the days. `{"recall": 0.8}` sets the
        level of whole models.
    false_alarms_per_year
        For the whole check, however many segments there are and however often it runs.
    min_recall, min_precision
        An alarm is raised when a model's 95% interval over 7 days is under the floor.
    max_lag
        The data is insufficient if the latest prediction is older than this, such as "6h".
    as_of
        The verdict as it would have been at this time.
    by, where, model
        Only these segment columns, segment values and models. By default all are watched.

    Examples
    --------
    >>> timeline = Timeline()
    >>> for day in range(1, 31):
    ...     caught = 80 if day < 29 else 50
    ...     y_pred = [1] * caught + [0] * (100 - caught)
    ...     timeline.update_many([1] * 100, y_pred, time=f"2024-06-{day:02}")
    >>> check(timeline, as_of="2024-06-29").status
    'ok'
    >>> check(timeline, as_of="2024-06-30").message
    'Recall has fallen from 80% to 50% since 29 June 2024.'
    """
    if not isinstance(timeline, Timeline):
        raise InputError(
            f"check takes a Timeline, such as store.read(), not a {type(timeline).__name__}"
        )
    budget = _between(false_alarms_per_year, "false_alarms_per_year", 365)
    minimums = {
        metric: _between(floor, f"min_{metric}", 1, closed=True)
        for metric, floor in (("recall", min_recall), ("precision", min_precision))
        if floor is not None
    }
    start, end, levels = _baseline(baseline)
    lag = None if max_lag is None else times.duration(max_lag, "max_lag")
    selection = timeline.select(Query(as_of=as_of, where=where, model=model))
    settings = selection.settings
    keys = [selection.key(name) for name in segment_names(settings.by if by is None else by)]

    clock = times.now() if as_of is None else selection.reached
    cells = selection.decisions(None, keys)
    cells = cells.where(cells["window"] + cells["lag"] <= clock // settings.step)
    cells = without_strays(cells, settings.step)
    problems = list(_stale(cells, settings.step, clock, lag))
    if len(cells) and as_of is None:
        # A day is tested once it is over and the data has reached its last window.
        clock = min(clock, (int((cells["window"] + cells["lag"]).max()) + 1) * settings.step)
    if not len(cells) or cells["window"].min() * settings.step // DAY >= clock // DAY:
        problems.append(f"There is {'not yet a whole day of' if len(cells) else 'no'} data.")
        return verdict.conclude(verdict.table([], 0, settings), problems, [], None)

    ledger = Ledger.of(cells, selection, keys, clock // DAY)
    feeds, allowance = Feeds(ledger), _allowance(ledger, budget)
    period = (
        max((start or 0) - ledger.first, 0),
        None if end is None else max(end - ledger.first, 0),
    )
    alarms: list[episodes.Alarm] = []
    watched = {}  # by metric and series of a whole model
    for number, (chosen, part) in enumerate(ledger.parts()):
        gatherer = Gatherer(part, feeds.silent())
        for metric, share in _SHARES.items():
            evidence = gatherer.evidence(metric)
            given = np.where(part.is_whole, levels[metric], np.nan) if metric in levels else None
            for traces in _tests(evidence, allowance[:, chosen] * share, period, given):
                found = episodes.changes(traces, part, given)
                alarms += (alarm for alarm in found if number == 0 or alarm.series.by)
                watched[metric] = np.any([trace.is_watched[part.is_whole] for trace in traces], 0)
            if metric in minimums and number == 0:
                alarms += floors.below(evidence[0], part, minimums[metric])
    needed = [watched["recall"] | watched["precision"], *(watched[name] for name in minimums)]
    problems += _gaps(ledger, feeds, np.logical_and.reduce(needed), period)
    return verdict.conclude(
        verdict.table(alarms, ledger.first, settings),
        problems,
        [metric for metric, series in watched.items() if series.any()],
        ledger.first + ledger.days,
    )


def _tests(
    evidence: list[Evidence], allowance: Array, period: cusum.Period, given: Array | None
) -> Iterator[list[cusum.Trace]]:
    """For each change that matters in a metric, the tests that look for it."""
    direct = evidence[0]
    if direct.metric == "alert_rate":
        for sign in (1, -1):
            yield [cusum.run(direct, sign, allowance / 2, period, given)]
    elif len(evidence) == 1:
        yield [cusum.run(direct, 1 if direct.is_errors else -1, allowance, period, given)]
    else:
        proxy, part = evidence[1], allowance * _PROXY
        yield [
            cusum.run(direct, 1, allowance - part * proxy.is_open, period, given),
            cusum.run(proxy, -1, part, period, None),
        ]


def _between(value: Any, name: str, top: float, closed: bool = False) -> float:
    number = float(value) if isinstance(value, numbers.Real) else math.nan
    if not (0 < number < top or (closed and number == top)):
        raise InputError(f"{name} is {value!r}; expected a number between 0 and {top}")
    return number


def _baseline(baseline: Any) -> tuple[int | None, int | None, dict[str, float]]:
    """The first day to learn from, the day after the last, and the levels that are given."""
    if isinstance(baseline, Mapping):
        if unknown := baseline.keys() - _SHARES.keys():
            raise InputError(f"baseline has {unknown.pop()!r}; expected any of {list(_SHARES)}")
        return None, None, {k: _between(v, f"baseline[{k!r}]", 1) for k, v in baseline.items()}
    ends = baseline if isinstance(baseline, tuple | list) else (baseline, None)
    if len(ends) != 2 or isinstance(baseline, float):
        raise InputError(
            f"baseline is {baseline!r}; expected a time, (start, end) or such as {{'recall': 0.8}}"
        )
    start = None if ends[0] is None else -(-times.instant(ends[0], "baseline") // DAY)
    end = None if ends[1] is None else times.instant(ends[1], "baseline") // DAY
    if start is not None and end is not None and end - start < cusum.WARM_UP:
        raise InputError(
            f"baseline is {baseline!r}; expected at least {cusum.WARM_UP} whole UTC days"
        )
    return start, end, {}


def _allowance(ledger: Ledger, per_year: float) -> Array:
    """The false alarms that each series may raise on each day."""
    live = (np.cumsum(ledger.rows, 0) >= ENOUGH) & ~ledger.retired
    wholes, parts = ((live & kind).sum(1)[:, None] for kind in (ledger.is_whole, ~ledger.is_whole))
    share = np.where(ledger.is_whole, 1 - _SEGMENTS * (parts > 0), _SEGMENTS)
    return np.asarray(
        per_year / 365 * share / np.maximum(np.where(ledger.is_whole, wholes, parts), 1)
    )


def _stale(cells: Cells, step: int, clock: int, max_lag: int | None) -> Iterator[str]:
    if max_lag is not None and len(cells):
        latest = (int(cells["window"].max()) + 1) * step
        if clock - latest > max_lag:
            yield (
                f"No prediction has come since {times.iso(latest)}, "
                f"which is more than {times.spell(max_lag)} ago."
            )


def _gaps(ledger: Ledger, feeds: Feeds, watched: Array, period: cusum.Period) -> Iterator[str]:
    """Why a model that is in use cannot be vouched for."""
    models = ledger.model[ledger.is_whole]
    for model, whole in zip(*np.unique(models, return_index=True), strict=True):
        name = ledger.series[whole].model
        who = "the model" if name is None else f"model {name}"
        days = np.count_nonzero(ledger.rows[slice(*period), whole])
        if ledger.retired[-1, whole]:
            continue
        if stopped := feeds.stopped(model):
            yield (
                f"No {stopped[0]} have come for {who} since "
                f"{verdict.date(ledger.first + stopped[1])}, although its predictions go on."
            )
        elif watched[models == model].any():
            continue
        elif days <= cusum.WARM_UP - (period[1] is not None):
            yield (
                f"It is too early to judge {who}: the baseline takes {cusum.WARM_UP} days "
                f"of predictions and the test one more, and it has {days}."
            )
        elif period[1] is not None and period[1] >= ledger.days:
            yield f"It is too early to judge {who}: no day has followed the baseline."
        else:
            yield (
                f"There are too few labels to judge {who}: the baseline takes {ENOUGH} "
                f"positives or alerts, and labels on {cusum.WARM_UP} days."
            )
