"""From a view of a store to a Timeline, with the loose logs joined in."""

import copy
import functools
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from streamcm import threads
from streamcm.counts.cells import Cells
from streamcm.counts.pile import Pile
from streamcm.counts.rows import Rows
from streamcm.errors import StoreError
from streamcm.store import staging
from streamcm.store.head import File, latest
from streamcm.store.log_file import ERASURES, WITH_PREDICTIONS
from streamcm.store.log_rows import LABEL
from streamcm.store.logs import Logs
from streamcm.store.view import View
from streamcm.timeline import tables
from streamcm.timeline.encoder import Encoder
from streamcm.timeline.tables import ALL, DECISIONS, SCORES, TOTALS, Windows
from streamcm.timeline.timeline import Timeline
from streamcm.values import times
from streamcm.values.codebook import label_array

_TRIED = 2048  # lines


def timeline(
    view: View,
    windows: Windows = ALL,
    *,
    only_sums: bool = False,
    coarsen: Callable[[Cells], Cells] = lambda cells: cells,
) -> Timeline:
    """With `only_sums`, each file gives its decisions summed over time, which it keeps ready.

    `coarsen` may sum the decisions as they are read, so that they are never all in memory.
    """
    threads.keep_freed_memory()
    settings, thresholds, head = view.settings, view.thresholds, copy.copy(view.head)
    used = {threshold for _, threshold in thresholds.values()} - {None}
    result = Timeline.of(Encoder(settings, used.pop() if len(used) == 1 else None))
    codebooks, (decisions, scores) = result.codebooks, result.piles()
    for model in thresholds:  # a model may have nothing in these windows, and is no typo
        codebooks["model"].add(model or None)

    for file in view.all_counts(windows):
        read = view.reader(file, codebooks, windows)
        for cells in read(TOTALS if only_sums and "/part_" in file.name else DECISIONS):
            decisions.add(coarsen(_pooled(cells)))
        if only_sums or not file.has_scores:
            continue
        # A small file may soon be folded away, so it stays open. A full one is seldom replaced,
        # and there may be more of those than a process can hold open.
        is_full = file.rows >= staging.CELLS // 2 and "/part_" in file.name
        opener = functools.partial(view.reader, file, codebooks, windows)
        scores.add_loader(functools.partial(_scores, opener, None if is_full else read))

    logs, joined = Logs(view, head, settings, codebooks), Pile(spills=True)
    for decided, scored in logs.join_loose():
        decisions.add(coarsen(tables.within(decided, windows)))
        joined.add(tables.within(scored, windows))
    if joined and not only_sums:
        scores.add_loader(joined.chunks)
    result.latest_event = latest([head.latest_event, *(file.latest for file in view.all_counts())])
    result.unmatched_labels, result.has_ids = head.unmatched, view.has_ids
    return result


def _pooled(cells: Cells) -> Cells:
    """Files that ran side by side, as Spark's parts do, each have their own line for a cell.

    Summing is dear, so it is done only if it takes a quarter off the first lines.
    """
    if len(cells) <= 4 * _TRIED:
        return cells
    return cells.summed() if len(cells.cut(0, _TRIED).summed()) < _TRIED * 3 // 4 else cells


type _Read = Callable[[str], Iterator[Cells]]


def _scores(opener: Callable[[], _Read], read: _Read | None) -> Iterator[Cells]:
    try:
        yield from (read or opener())(SCORES)
    except FileNotFoundError as error:
        raise StoreError(
            f"{error.filename} has been replaced since: read the store again"
        ) from None


def opened_logs(view: View) -> Logs:
    """All that has been logged, ready to be searched."""
    logs = Logs(view, copy.copy(view.head), view.settings, view.settings.new_codebooks())
    logs.added = list(logs.loose())
    return logs


def unmatched(view: View, limit: int | None) -> pa.Table:
    logs, seen, parts = opened_logs(view), set[str](), []
    files: list[File] = [f for f in logs.files if f.kind not in (*WITH_PREDICTIONS, ERASURES)]
    for rows in (part for some in (logs.added, logs.scan(f.name for f in files)) for part in some):
        lonely = unmatched_among(logs, rows.where(rows["pred"] == LABEL))
        parts.append(lonely.where(np.array([id not in seen for id in lonely["id"].tolist()], bool)))
        seen.update(lonely["id"].tolist())
        if limit is not None and len(seen) >= limit:
            break
    labels = Rows.concat([Rows({"id": pa.array([], pa.string())}), *parts])
    truth = label_array(view.settings.labels).take(labels["truth"])
    time = pa.array(labels["time"], times.TIMESTAMP)
    return pa.table({"id": labels["id"], "y_true": truth, "time": time})[:limit]


def unmatched_among(logs: Logs, labels: Rows) -> Rows:
    """For each id of some sorted, logged labels that has no prediction, its latest label."""
    join = logs.join(logs.history(labels))
    lonely = join.rows.where(join.unmatched())
    return lonely.replace({"id": labels["id"].take(np.searchsorted(labels["h1"], lonely["h1"]))})
