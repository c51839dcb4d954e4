"""Counts files into a matrix or a store. Nothing is written until every row has been checked."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamcm import readers
from streamcm.counts.cells import Cells
from streamcm.counts.pile import Pile
from streamcm.counts.rows import decisions_and_scores
from streamcm.errors import InputError, RowError
from streamcm.matrix.confusion import ConfusionMatrix
from streamcm.readers import Column, Kind, Options, Source
from streamcm.store import journal
from streamcm.store.batch import Batch
from streamcm.store.digest import Digest, fingerprint, row_hashes
from streamcm.store.files import Counted, admit
from streamcm.store.journal import Journal
from streamcm.store.runs import Log
from streamcm.store.store import Store
from streamcm.store.view import newest
from streamcm.timeline.settings import Codebooks
from streamcm.timeline.timeline import Timeline
from streamcm.values import times
from streamcm.values.bins import Bins, as_threshold
from streamcm.values.columns import cut

Advance = Callable[[int], None] | None

_KINDS: dict[str, Kind] = {
    "y_true": "label", "y_pred": "label", "y_score": "number", "w": "number", "amount": "number",
    "time": "time", "label_time": "time", "id": "id", "observable": "flag", "model": "text",
}  # fmt: skip


def _columns(names: Mapping[str, str | None], by: Sequence[str] = ()) -> dict[str, Column]:
    columns = {argument: Column(name, _KINDS[argument]) for argument, name in names.items() if name}
    return columns | {f"segment[{name!r}]": Column(name, "text") for name in by}


def _arguments(batch: dict[str, pa.Array], by: Sequence[str]) -> dict[str, Any]:
    segment = {name: batch[f"segment[{name!r}]"] for name in by}
    return {name: column for name, column in batch.items() if name in _KINDS} | {"segment": segment}


def count_matrix(
    cm: ConfusionMatrix,
    sources: Sequence[Source],
    names: Mapping[str, str | None],
    threshold: float | None,
    options: Options,
    advance: Advance = None,
) -> ConfusionMatrix:
    """The files' matrix, with the settings of the empty `cm`. Unlabelled rows are `skipped`."""

    if names.get("y_score"):
        cm = cm if cm.labels else ConfusionMatrix([0, 1], cm.pos_label, missing="skip")
        if len(cm.labels) != 2:
            raise InputError(f"scores tell two classes apart, not {cm.labels}")
        decisions = pa.array(sorted(cm.labels, key=lambda label: label == cm.positive_label()))

    def count(batch: dict[str, pa.Array]) -> ConfusionMatrix:
        if "y_score" in batch:
            scores = Bins.of([0]).check(cut(batch["y_score"], 0, len(batch["y_score"])), "y_score")
            alerts = (scores >= as_threshold(threshold)).view(np.int8)
            batch["y_pred"] = pa.DictionaryArray.from_arrays(alerts, decisions)
        elif batch["y_pred"].null_count:
            row = batch["y_pred"].is_null().index(True).as_py()
            raise RowError("y_pred", row, None, "a missing prediction")
        part = cm.copy()
        part.update_many(batch["y_true"], batch["y_pred"], batch.get("w"))
        return part

    total = cm.copy()
    for _, parts in readers.scan(sources, _columns(names), options, count, advance):
        for part in parts:
            total += part
    return total


@dataclasses.dataclass
class _Piece:
    """A batch of a file, counted."""

    cells: list[tuple[Cells, Cells]]  # decisions and scores
    first: int
    last: int
    hashes: int


def _count(template: Timeline, codebooks: Codebooks, batch: dict[str, pa.Array]) -> _Piece:
    size, encode = template.encoder.batch(codebooks, **_arguments(batch, template.by))
    rows = encode(0, size)
    # What is read, and not what follows from it, so that the threshold makes no difference.
    read = rows if "y_pred" in batch else rows.replace({"pred": None})
    return _Piece(
        list(map(decisions_and_scores, rows.cells(template.settings.step))),
        int(rows["time"].min()),
        int(rows["time"].max()),
        row_hashes(read, template.settings, codebooks),
    )


def count_files(
    store: Store,
    template: Timeline,
    sources: Sequence[Source],
    names: Mapping[str, str | None],
    options: Options,
    *,
    replace: bool = False,
    append: bool = False,
    advance: Advance = None,
) -> list[str]:
    """Add the files' counts in one commit, each content once. Returns a line on each file."""
    batch = Batch(template.settings)
    columns, count = (
        _columns(names, template.by),
        functools.partial(_count, template, batch.codebooks),
    )
    files = [
        _gather(batch, source, pieces, any(map(names.get, ("y_score", "amount"))))
        for source, pieces in readers.scan(sources, columns, options, count, advance)
    ]
    batch.thresholds = newest(
        {model or "": [[file.last, times.now()], template.threshold] for model in file.models}
        for file in files
    )
    store._commit(batch, lambda view: admit(files, view.entries, replace, append))
    return [f"{file.name}: {file.outcome}" for file in files]


def _gather(batch: Batch, source: Source, pieces: Iterable[_Piece], has_numbers: bool) -> Counted:
    """Put a file's cells in a part of the batch, and say what its content is."""
    part, decisions = batch.new_part(), Pile(spills=True)
    ends, hashes = [], 0
    for piece in pieces:
        for cells, scores in piece.cells:
            decisions.add(cells)
            batch.add(part, [], [scores])
        ends += [piece.first, piece.last]
        hashes = (hashes + piece.hashes) % 2**64

    counts, size, codes = Digest(batch.settings, batch.codebooks), 0, set[int]()
    for cells in decisions.chunks():
        batch.add(part, [cells], [])
        counts.add(cells)
        size += int(cells["n"].sum())
        codes.update(np.flatnonzero(np.bincount(cells["model"])).tolist())
    # The same rows are the same content in any order and format, and at any threshold.
    # But a few rows with round times could be another shard's too: then the bytes decide.
    span = min(ends, default=0), max(ends, default=0)
    is_telling = any(end % (60 * times.SECOND) for end in span) or (
        span[0] < span[1] and has_numbers
    )
    content = fingerprint(hashes, None if is_telling else source.checksum())
    models = [batch.codebooks["model"].values[code] for code in sorted(codes)]
    return Counted(source.name, source.origin, content, part, size, *span, counts.value, models)


def log_files(
    template: Timeline,
    sources: Sequence[Source],
    names: Mapping[str, str | None],
    options: Options,
    advance: Advance = None,
) -> Journal:
    """The files' predictions by id or, if they name no prediction or score, their labels."""
    settings = template.settings
    found = Journal(settings, settings.new_codebooks())
    by = template.by if names.get("y_pred") or names.get("y_score") else None

    def code(batch: dict[str, pa.Array]) -> list[Log]:
        if by is None:
            return journal.label_batch(settings, **batch, unit=template.encoder.time_unit)
        return journal.prediction_batch(template.encoder, found.codebooks, **_arguments(batch, by))

    for _, batches in readers.scan(sources, _columns(names, by or ()), options, code, advance):
        for log in itertools.chain.from_iterable(batches):
            found.add(log)
            found.make_room()
    return found
