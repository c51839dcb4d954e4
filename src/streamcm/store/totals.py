"""From a view of a store to a Timeline, with the logs that are not compacted yet joined in."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from streamcm.counts.cells import Cells
from streamcm.counts.pile import Pile
from streamcm.counts.rows import Rows
from streamcm.errors import StoreError
from streamcm.store import runs
from streamcm.store.join import Logs
from streamcm.store.view import View
from streamcm.timeline import tables
from streamcm.timeline.encoder import Encoder
from streamcm.timeline.settings import Settings
from streamcm.timeline.timeline import Timeline
from streamcm.values import times
from streamcm.values.codebook import TextBook, label_array


def totals(view: View, start: Any, end: Any) -> Timeline:
    settings = view.settings
    first = -(2**62) if start is None else settings.boundary(start, "start")
    stop = 2**62 if end is None else settings.boundary(end, "end")
    used = {threshold for _, threshold in view.thresholds.values()} - {None}
    timeline = Timeline.of(Encoder(settings, used.pop() if len(used) == 1 else None))
    events: list[int | None] = []
    codebooks = timeline.codebooks | {"owner": TextBook()}

    def ranged(cells: Cells) -> Cells:
        if start is None and end is None:
            return cells
        return cells.where((cells["window"] >= first) & (cells["window"] < stop))

    def scores(read: Callable[[str], Iterator[Cells]]) -> Iterator[Cells]:
        try:
            yield from map(ranged, read(tables.SCORES))
        except FileNotFoundError as error:
            raise StoreError(
                f"{error.filename} has been compacted since: read the store again"
            ) from None

    for file in sorted(view.files.values(), key=lambda file: file.footer["windows"] or []):
        events.append(file.footer["latest"])
        windows = file.footer["windows"]
        if windows and windows[0] < stop and windows[1] >= first:
            read = view.reader(file, codebooks, owners=False)
            for cells in read(tables.DECISIONS):
                timeline.piles()[0].add(ranged(cells))
            if any(group.section == tables.SCORES for group in file.groups):
                timeline.piles()[1].add_loader(functools.partial(scores, read))
    events.append(view.head.heard)
    timeline.unmatched_labels = view.head.unmatched
    if view.new_logs:
        logs, joined = Logs(view, settings, codebooks), Pile(spills=True)
        for decisions, score_cells in logs.changes():
            timeline.piles()[0].add(ranged(decisions))
            joined.add(ranged(score_cells))
        if joined:
            timeline.piles()[1].add_loader(joined.chunks)
        events.append(logs.heard)
        timeline.unmatched_labels = logs.unmatched
    timeline.latest_event = max((time for time in events if time is not None), default=None)
    timeline.has_ids = bool(view.logs)
    return timeline


def unmatched(
    logs: Logs,
    parts: Iterator[runs.Log],
    others: list[runs.Run],
    settings: Settings,
    limit: int | None,
) -> pa.Table:
    found = [runs.Log(Rows({}), pa.array([], pa.string()))]
    for log, known in logs.beside(parts, others):
        rows = logs.join(known, log.rows).unmatched() - len(known)
        found.append(log.take(rows[rows >= 0]))
        if limit is not None and sum(len(log.rows) for log in found) >= limit:
            break
    labels, ids = runs.Log.concat(found)
    truth = label_array(settings.labels).take(labels["truth"])
    time = pa.array(labels["time"].astype(np.int64), times.TIMESTAMP)
    return pa.table({"id": ids, "y_true": truth, "time": time})[:limit]
