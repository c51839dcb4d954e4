"""Counts files into a matrix or a store. Nothing is written until every row has been checked."""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamcm import readers
from streamcm.core import times
from streamcm.core.bins import Bins, as_threshold
from streamcm.core.cells import Cells, Pile
from streamcm.core.columns import cut, numbers
from streamcm.core.kernel import in_blocks
from streamcm.errors import InputError, RowError
from streamcm.matrix.confusion import ConfusionMatrix
from streamcm.readers import Column, Kind, Options, Source
from streamcm.store import journal
from streamcm.store.batch import Batch
from streamcm.store.digest import digest, fingerprint
from streamcm.store.files import Counted, admit
from streamcm.store.journal import Journal
from streamcm.store.runs import Log
from streamcm.store.store import Store
from streamcm.store.view import newest
from streamcm.timeline import events
from streamcm.timeline.layout import Books, check_room, recoding
from streamcm.timeline.timeline import Timeline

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
        decisions = pa.array(sorted(cm.labels, key=lambda label: label == cm._positive()))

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
    for source in sources:
        for part in readers.scan(source, _columns(names), options, count, advance):
            total += part
    return total


@dataclasses.dataclass
class _Piece:
    """A batch of a file, counted in codes of its own."""

    books: Books
    decisions: list[Cells] = dataclasses.field(default_factory=list)
    scores: list[Cells] = dataclasses.field(default_factory=list)
    ends: list[int] = dataclasses.field(default_factory=list)
    sums: dict[str, int] = dataclasses.field(default_factory=dict)


def _count(template: Timeline, batch: dict[str, pa.Array]) -> _Piece:
    piece = _Piece(template._layout.new_books())
    arguments = _arguments(batch, template.by)
    rows, encode = template._encoder(piece.books, **arguments)

    def count(block: Cells) -> None:
        time = block["time"]
        piece.ends += [int(time.min()), int(time.max())]
        for name in ("time", "amount", "w"):
            if name in block:
                piece.sums[name] = piece.sums.get(name, 0) + int(block[name].view(np.uint64).sum())
        for part in events.of_table(block, template._layout.step):
            decisions, scores = events.counted(part)
            piece.decisions.append(decisions)
            piece.scores.append(scores)

    in_blocks(rows, encode, lambda blocks: any(map(count, blocks)), threads=1)
    if "y_score" in batch:
        scores = numbers(cut(batch["y_score"], 0, rows), "y_score")
        piece.sums["score"] = int(scores.view(np.uint64).sum())
    return piece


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
    batch, layout = Batch(template._layout), template._layout
    columns, count = _columns(names, template.by), functools.partial(_count, template)
    files = []
    for source in sources:
        part, decisions = batch.new_part(), Pile()
        ends, sums = [], dict[str, int]()
        for piece in readers.scan(source, columns, options, count, advance):
            check_room(batch.books, piece.books)
            recode = recoding(layout.labels, piece.books, layout.labels, batch.books)
            for cells in piece.decisions:
                decisions.add(recode(cells))
            batch.add(part, [], map(recode, piece.scores))
            ends += piece.ends
            sums = {name: (sums.get(name, 0) + value) % 2**64 for name, value in piece.sums.items()}
        total = decisions.total()
        batch.add(part, [total], [])
        # The same rows are the same content in any order and format, and at any threshold.
        # But a few rows with round times could be another shard's too: then the bytes decide.
        undecided = total if names.get("y_pred") else total.replace({"pred": None})
        rows = digest([[undecided]], layout, batch.books)[0], sorted(sums.items())
        span = min(ends, default=0), max(ends, default=0)
        is_telling = any(end % (60 * times.SECOND) for end in span) or (
            span[0] < span[1] and bool(sums.keys() & {"score", "amount"})
        )
        content = fingerprint(rows, None if is_telling else _bytes_hash(source))
        models = [batch.books["model"].values[code] for code in np.unique(total["model"])]
        path = None if source.is_stdin else os.path.realpath(source.path)
        size = int(total["n"].sum())
        used = {model or "": [[span[1], times.now()], template.threshold] for model in models}
        batch.thresholds = newest([batch.thresholds, used])
        counts = digest([[total]], layout, batch.books)
        files.append(Counted(source.name, path, content, part, size, *span, counts, models))
    store._commit(batch, lambda view: admit(files, view.entries, replace, append))
    return [f"{file.name}: {file.outcome}" for file in files]


def _bytes_hash(source: Source) -> str:
    with source.path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def log_files(
    template: Timeline,
    sources: Sequence[Source],
    names: Mapping[str, str | None],
    options: Options,
    advance: Advance = None,
) -> Journal:
    """The files' predictions by id or, if they name no prediction or score, their labels."""
    layout = template._layout
    found = Journal(layout, layout.new_books())
    by = template.by if names.get("y_pred") or names.get("y_score") else None

    def code(batch: dict[str, pa.Array]) -> tuple[Books, list[Log]]:
        books = layout.new_books()
        if by is None:
            return books, journal.label_batch(layout, **batch, unit=template._time_unit)
        return books, journal.prediction_batch(template, books, **_arguments(batch, by))

    for source in sources:
        for books, logs in readers.scan(source, _columns(names, by or ()), options, code, advance):
            check_room(found.books, books)
            recode = recoding(layout.labels, books, layout.labels, found.books)
            for log in logs:
                found.add(Log(recode(log.rows), log.ids))
            found.make_room()
    return found
