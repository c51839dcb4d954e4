"""Reading a store for `check`, with no more detail than the tests look at."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamcm.alarms.inspection import segments_from
from streamcm.counts.cells import Cells
from streamcm.store import totals
from streamcm.store.payments import uncounted_selection
from streamcm.store.view import View
from streamcm.timeline.history import summed
from streamcm.timeline.query import Query
from streamcm.timeline.strays import is_stray
from streamcm.timeline.timeline import Timeline
from streamcm.values.times import DAY


def read_for_check(view: View, as_of: Any, where: Mapping[str, Any] | None) -> Timeline:
    """All of the history. Before the last year, only the segments in `where` are kept apart."""
    selection = uncounted_selection(view, Query(as_of=as_of))
    kept, per_day = [selection.key(name) for name in where or ()], DAY // view.settings.step

    def read(first_day: int) -> Timeline:
        def coarsen(cells: Cells) -> Cells:
            if (is_old := cells["window"] < first_day * per_day).any():
                cells = Cells.concat([summed(cells.where(is_old), kept), cells.where(~is_old)])
            return cells.packed() if len(cells) else cells

        return totals.timeline(view, coarsen=coarsen)

    guess = segments_from(selection.now // per_day - 1)
    timeline = read(guess)
    # The year is counted back from the last prediction, which may be long before the last event.
    cells = timeline.cells().summed(["window"])
    cells = cells.where(cells["window"] < selection.now)
    starts = cells["window"] // per_day * DAY
    days = starts[~is_stray(starts, starts + DAY, cells["n"].clip(0))] // DAY
    needed = segments_from(int(np.max(days))) if len(days) else guess
    return timeline if needed >= guess else read(needed)
