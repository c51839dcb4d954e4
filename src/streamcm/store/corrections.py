"""Takes a period or some ids out of a store, and changes its settings."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from streamcm.counts.rows import Rows
from streamcm.counts.schema import SEGMENT
from streamcm.errors import InputError
from streamcm.store import log_rows
from streamcm.store.log_file import WITH_PREDICTIONS
from streamcm.store.log_rows import DELETED, FORGOTTEN, in_order
from streamcm.store.logs import Logs
from streamcm.store.sources import FILES, JOINED, KEYS, Cut, Source
from streamcm.store.transaction import Transaction
from streamcm.timeline.settings import Settings, segment_names
from streamcm.timeline.tables import DECISIONS
from streamcm.values import times
from streamcm.values.columns import constant


def cut_of(
    settings: Settings, start: Any, end: Any, where: Mapping[str, Any] | None, model: Any
) -> Cut:
    """From the arguments of `Store.delete`, which a Selection has checked."""
    codebooks, only = settings.new_codebooks(), {}
    wanted = {SEGMENT + name: values for name, values in (where or {}).items()}
    for key, values in (wanted | ({} if model is None else {"model": model})).items():
        listed = values if isinstance(values, list | tuple | set) else [values]
        only[key] = [codebooks[key].spelled(value, "where") for value in listed]
    windows = settings.boundary(start, "start"), settings.boundary(end, "end")
    return Cut.of(windows, only, at=times.now())


def delete(change: Transaction, cut: Cut) -> int:
    """Returns the number of predictions that are gone. The loose files have been absorbed."""
    view, codebooks, windows = change.view, change.codebooks, (cut.start, cut.end)
    files = change.holding(
        windows, lambda cells: bool(cut.holds(cells["window"], cells, codebooks).any())
    )
    owners, rows = set[int](), 0
    for cells in (c for file in files for c in view.reader(file, codebooks, windows)(DECISIONS)):
        cells = cells.where(cut.holds(cells["window"], cells, codebooks))
        owners.update(np.unique(cells["owner"]).tolist())
        rows += int(cells["n"].sum())
    if not rows:
        return 0
    keys = {codebooks["owner"].values[code] for code in owners} - {JOINED}
    known = view.sources(KEYS) | view.sources(FILES, windows)
    for key in keys:
        name = key or view.own_key
        change.put(known.get(name, Source(name, streams={})).with_cuts([cut]))
        change.cut(key, [cut])
    for source in known.values():
        if source.origin and source.origin.is_logged:
            change.put(source.with_cuts([cut]))
    _take_back(change, cut)
    change.rewrite(files)  # so that the cells of logged rows meet their opposites
    change.head.latest_event = None
    if cut.only and (models := dict(cut.only).get("model")):
        _forget_models(change, cut, models)
    return rows


def _forget_models(change: Transaction, cut: Cut, models: Iterable[str | None]) -> None:
    """A model that is gone altogether must not be given to the next writer that names none."""
    for model in models:
        code = change.codebooks["model"].add(model)
        reads = (change.view.reader(file, change.codebooks) for file in change.view.counts)
        kept = (
            c.where(~cut.holds(c["window"], c, change.codebooks))
            for read in reads
            for c in read(DECISIONS)
        )
        if not any((cells["model"] == code).any() for cells in kept):
            change.head.thresholds.pop(model or "", None)


def _take_back(change: Transaction, cut: Cut) -> None:
    """Log the deletion of each prediction, so that a copy of it from a merge stays dead too."""
    logs, step = change.logs, change.settings.step
    files = [
        file.name
        for file in logs.files
        if file.kind in WITH_PREDICTIONS and file.span
        and file.span[0] // step < cut.end and file.span[1] // step >= cut.start
    ]  # fmt: skip
    for rows in logs.scan(files, with_ids=False):
        gone = rows.where(cut.holds(rows["time"] // step, rows, change.codebooks))
        known = logs.history(gone, everywhere=True)
        join = logs.join(known)
        made = known.where(join.predictions)
        made = made.where(cut.holds(made["time"] // step, made, change.codebooks))
        stamp = max(cut.at, int(np.abs(known["logged"]).max(initial=0)) + 1)
        marks = {name: made[name] for name in ("h1", "h2", "time", "model")}
        change.log(in_order(_marker(Rows(marks), DELETED, stamp)), known)


def _marker(rows: Rows, kind: int, stamp: int) -> Rows:
    size = len(rows)
    marks = {"pred": constant(kind, size, np.int16), "logged": constant(stamp, size)}
    return rows.replace(marks | {"id": pa.repeat("", size)})


@dataclasses.dataclass(frozen=True)
class Forgotten:
    ids: int  # that the store held
    rows: int  # predictions and labels that had them


def erasures(ids: pa.Array) -> Rows:
    """One row for each id, with its hash and without its text."""
    rows = log_rows.with_ids(Rows({"time": np.zeros(len(ids), np.int64)}), ids)
    return in_order(_marker(rows, FORGOTTEN, 1))


def held(logs: Logs, rows: Rows) -> Forgotten:
    """What there is to forget."""
    join = logs.join(logs.history(rows))
    is_held = ~join.is_forgotten & (join.rows["pred"] != DELETED)
    return Forgotten(len(np.unique(join.id[is_held])), int(is_held.sum()))


def forget(change: Transaction, rows: Rows) -> Forgotten:
    change.absorb_logs()
    gone = held(change.logs, rows)
    change.log(rows)
    return gone


def alter(change: Transaction, add_by: Any, matures: Any, presume: Any, keep_ids: Any) -> bool:
    old, head = change.settings.to_json(), change.head
    by = [*old["by"], *(name for name in segment_names(add_by) if name not in old["by"])]
    given = {"by": by, "matures": matures, "presume": presume}
    settings = Settings.of(
        **old | {name: value for name, value in given.items() if value is not None}
    )
    if settings != change.settings:
        head.altered.append(settings.to_json())
    if keep_ids is not None:
        head.keep_ids = None if keep_ids == "forever" else times.duration(keep_ids, "keep_ids")
    if (
        keep_ids is not None
        and head.keep_ids is not None
        and head.keep_ids < (settings.matures or 0)
    ):
        raise InputError(
            f"keep_ids is {keep_ids!r}, but labels take up to {times.spell(settings.matures or 0)}, "
            "and would find no prediction: keep the ids at least that long"
        )
    return head != change.view.head
