"""Reading no more of a store's history than a question about a period needs."""

from typing import Any

from streamcm.store import totals
from streamcm.store.payments import uncounted_selection
from streamcm.store.view import View
from streamcm.timeline.history import history_needed
from streamcm.timeline.query import Query
from streamcm.timeline.tables import ALL
from streamcm.timeline.timeline import Timeline
from streamcm.values.periods import Span
from streamcm.values.times import DAY


def read_period(view: View, query: Query, rolling: Any = None) -> Timeline:
    """The query's period, all that follows it, and as much before it as `metrics` looks at."""
    selection = uncounted_selection(view, query)
    if selection.start is None:
        return totals.timeline(view)
    before = history_needed(view.settings)
    if rolling is not None:
        span = Span.of(rolling, "rolling")
        before += span.length + span.months * 31 * DAY
    first = min(selection.start, selection.now) - before // view.settings.step
    return totals.timeline(view, (first, ALL[1]))
