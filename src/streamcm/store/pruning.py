"""Drops the logged rows of old payments. Their cells stay, as a source like any other."""

import itertools

import numpy as np

from streamcm.counts.cells import Cells
from streamcm.counts.rows import Rows, decisions_and_scores
from streamcm.store.hashing import mixed
from streamcm.store.join import HORIZON, RESCORING
from streamcm.store.log_file import ERASURES, LABELS, WITH_PREDICTIONS
from streamcm.store.log_rows import FORGOTTEN, LABEL, among, in_order
from streamcm.store.sources import JOINED, PRUNED, Source
from streamcm.store.transaction import Transaction
from streamcm.store.view import View
from streamcm.timeline.tables import ALL, within
from streamcm.values.columns import Array
from streamcm.values.times import DAY


def expired(view: View) -> int | None:
    """The time to prune up to, if the store keeps ids for a set time and a day's have expired."""
    keep, logs = (
        view.head.keep_ids,
        [file.span[0] for file in view.head.files if file.kind in WITH_PREDICTIONS and file.span],
    )
    if keep is None or not logs or view.latest_event is None:
        return None
    before = (view.latest_event - max(keep, view.settings.matures or 0)) // DAY * DAY
    return before if min(logs) < before and before > (view.head.pruned or before - 1) else None


def prune(change: Transaction, before: int) -> int:
    """Returns the number of rows that are gone. The loose logs have been absorbed."""
    logs, step, size = change.logs, change.settings.step, _size(change)
    old = [f for f in logs.files if f.kind in WITH_PREDICTIONS and f.span and f.span[0] < before]
    if not old:
        return 0
    key, windows = (
        f"{PRUNED}{change.view.own_key.rpartition('/')[2]}/{change.view.generation}",
        (ALL[0], before // step),
    )

    # A prediction goes if it is old, and a label stays. The exceptions are the rows that belong
    # to a payment on the other side of that line.
    exceptions = [Rows({})]
    reach = before + RESCORING + HORIZON
    near = [
        f
        for f in logs.files
        if f.kind == LABELS
        or (f.kind in WITH_PREDICTIONS and f.span and f.span[0] < reach and f.span[1] >= before)
    ]
    settled = np.zeros(0, np.int64)
    for rows in logs.scan([file.name for file in near], with_ids=False):
        rows = rows.where(
            ((rows["pred"] < 0) | (rows["time"] >= before)) & ~among(rows["h1"], settled)
        )
        rows = rows.where(among(rows["h1"], logs.within(old, rows)["h1"]))
        join = logs.join(logs.history(rows, everywhere=True))
        settled, known = np.union1d(settled, rows["h1"]), join.rows
        young = join.predictions[known["time"][join.predictions] >= before]
        stays = np.isin(join.payment, join.payment[young])
        stays |= (join.payment < 0) & ((known["pred"] == LABEL) | (known["time"] >= before))
        stays |= known["pred"] == FORGOTTEN
        exceptions.append(known.where(stays != _stays_by_default(known, before)))
        spared = [within(cells, windows) for cells in logs.join(known.where(stays)).cells()]
        counts = [decisions_and_scores(cells) for cells in spared]
        change.add(JOINED, counts)
        change.add(key, ([cells.negated() for cells in pair] for pair in counts))
    odd = in_order(Rows.concat(exceptions))
    marks = np.unique(_marks(odd))
    with_exceptions = [
        *logs.holding(odd.where(odd["pred"] >= 0)),
        *(f for f in near if f.kind == LABELS and len(odd)),
    ]

    def kept(rows: Rows) -> Rows:
        return rows.where(_stays_by_default(rows, before) != among(_marks(rows), marks))

    for file in [
        file for file in logs.files if file.kind != ERASURES and (file in old or file in near)
    ]:
        if file.span and file.span[1] < before and file in old and file not in with_exceptions:
            change.drop(file)
        elif file in old or file in with_exceptions:
            change.rewrite_logs([file], kept)

    joined, pruned = (change.codebooks["owner"].add(name) for name in (JOINED, key))

    def is_pruned(cells: Cells) -> Array:
        return np.asarray((cells["owner"] == joined) & (cells["window"] < windows[1]))

    files = change.holding(windows, lambda cells: bool(is_pruned(cells).any()))
    change.rewrite(
        files,
        lambda cells: cells.replace({"owner": np.where(is_pruned(cells), pruned, cells["owner"])}),
    )
    first = min(itertools.chain.from_iterable(file.span or () for file in old)) // step
    change.put(Source(key, (first, windows[1])))
    change.head.pruned = max(before, change.head.pruned or before)
    return size - _size(change)


def _size(change: Transaction) -> int:
    return sum(file.rows for file in change.logs.files) + sum(map(len, change.logs.added))


def _stays_by_default(rows: Rows, before: int) -> Array:
    return np.asarray((rows["pred"] < 0) | (rows["time"] >= before))


def _marks(rows: Rows) -> Array:
    """Equal for rows of one id, time, model and kind, which stay or go together."""
    marks = rows["h1"].astype(np.uint64)
    for values in (rows["time"], rows["model"], np.minimum(rows["pred"], 0)):
        marks = mixed(marks) + values.astype(np.uint64)
    return marks
