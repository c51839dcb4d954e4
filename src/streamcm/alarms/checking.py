"""`check`: is the model all right?"""

from collections.abc import Mapping
from typing import Any

from streamcm.alarms import leading, verdict
from streamcm.alarms.inspection import inspect
from streamcm.alarms.rules import Rules
from streamcm.alarms.verdict import Verdict
from streamcm.errors import InputError
from streamcm.timeline.query import Query
from streamcm.timeline.settings import segment_names
from streamcm.timeline.timeline import Timeline
lazy from streamcm.alarms.reading import read_for_check
lazy from streamcm.store.store import Store


def check(
    timeline: Timeline | Store,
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
    timeline
        A Timeline or a Store, which takes less memory than `store.read()` does.
    baseline
        By default it is learnt from the last half year, outside alarms. A time starts the
        learning there, which accepts a change. `(start, end)` fixes the days. `{"recall": 0.8}`
        sets the level of whole models.
    false_alarms_per_year
        For the whole check, however many segments there are and however often it runs. False
        warnings may be twice as many.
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
    if not isinstance(timeline, Timeline) and not isinstance(timeline, Store):
        raise InputError(f"check takes a Timeline or a Store, not a {type(timeline).__name__}")
    floors = {"recall": min_recall, "precision": min_precision}
    rules = Rules.of(baseline, false_alarms_per_year, floors, max_lag)
    if not isinstance(timeline, Timeline):
        timeline = timeline.viewed(lambda view: read_for_check(view, as_of, where))
    selection = timeline.select(Query(as_of=as_of, where=where, model=model))
    settings = selection.settings
    keys = [selection.key(name) for name in segment_names(settings.by if by is None else by)]
    # A column that `where` pins to one value would say again what the whole says.
    keys = [key for key in keys if len(selection.codes(key) or ()) != 1]
    findings = inspect(selection, keys, rules)
    if where:
        # A segment may be too small to show what is wrong with its whole model.
        whole = inspect(timeline.select(Query(as_of=as_of, model=model)), [], rules)
        findings.warnings += verdict.inherited(whole.alarms, findings.alarms)
    leading.add_causes(findings, timeline, Query(as_of=as_of, where=where), keys)
    return verdict.conclude(findings, settings)
