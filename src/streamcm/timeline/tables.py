"""A Timeline's cells as Parquet row groups, and back. docs/format.md has the columns."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import IO

import numpy as np
import pyarrow as pa

from streamcm import threads
from streamcm.counts.cells import SUMS, Cells
from streamcm.counts.pile import regrouped
from streamcm.timeline.settings import HIDDEN, SILENT, Codebooks, Settings
from streamcm.values import times
from streamcm.values.codebook import LabelBook, label_array
from streamcm.values.columns import Array, cut
lazy from streamcm import sealed
lazy from streamcm.sealed import Json, Sealed

DECISIONS, SCORES = "decisions", "scores"

_TEXT = pa.dictionary(pa.int32(), pa.string())
_GROUP = 1 << 17  # rows, or up to three times as many


def _text_columns(settings: Settings) -> dict[str, str]:
    """Column names by key. `owner` is the key of the write that a cell came in."""
    return {
        "model": "model",
        **dict(zip(settings.segments, settings.by, strict=True)),
        "owner": "write_key",
    }


def schema(settings: Settings) -> pa.Schema:
    # Score rows count the same events again. With sums of their own, SUM(n) stays right.
    label = pa.int64() if isinstance(settings.labels[0], int) else _TEXT
    sums = [(name, pa.int64() if name == "n" else pa.float64()) for name in SUMS]
    return pa.schema(
        [
            ("window_start", times.TIMESTAMP),
            *((name, _TEXT) for name in ("model", *settings.by)),
            *((name, label) for name in ("y_true", "y_pred")),
            ("observable", pa.bool_()),
            ("label_window", times.TIMESTAMP),
            ("delay_days", pa.int32()),
            *sums,
            ("score_bin", pa.int32()),
            *((f"score_{name}", kind) for name, kind in sums),
            ("write_key", _TEXT),
        ]
    )


def _labels(codes: Array, settings: Settings) -> pa.Array:
    missing = codes < 0 if codes.min(initial=0) < 0 else None
    if isinstance(settings.labels[0], int):
        return pa.array(np.array(settings.labels).take(codes, mode="clip"), mask=missing)
    indices = pa.array(codes.astype(np.int32), mask=missing)
    return pa.DictionaryArray.from_arrays(indices, label_array(settings.labels), safe=False)


def to_columns(
    cells: Cells, section: str, settings: Settings, codebooks: Codebooks
) -> dict[str, pa.Array]:
    found = {"window_start": pa.array(cells["window"] * settings.step, times.TIMESTAMP)}
    for key, name in _text_columns(settings).items():
        if cells[key].any():
            found[name] = codebooks[key].decode(cells[key])
    found["y_true"] = _labels(cells["truth"], settings)
    if (hidden := cells["truth"] == HIDDEN).any():
        found["observable"] = pa.array(~hidden)
    if "lag" in cells:
        label_window = (cells["window"] + cells["lag"]) * settings.step
        found["label_window"] = pa.array(label_window, times.TIMESTAMP)
        found["delay_days"] = pa.array(cells["delay"].astype(np.int32))
    if section == DECISIONS:
        found["y_pred"] = _labels(cells["pred"], settings)
    else:
        found["score_bin"] = pa.array(cells["bin"].astype(np.int32))
    for name in SUMS:
        if name in cells or name == "n" or (section == DECISIONS and name != "amount"):
            values = cells[name].astype(np.int64 if name == "n" else np.float64, copy=False)
            found[name if section == DECISIONS else f"score_{name}"] = pa.array(values)
    return found


def write(
    file: IO[bytes],
    settings: Settings,
    codebooks: Codebooks,
    decisions: Iterable[Cells],
    scores: Iterable[Cells],
    footer: Json,
) -> None:

    windows: list[int] = []
    marks, weighted = [], False

    def groups() -> Iterator[tuple[str, dict[str, pa.Array]]]:
        nonlocal weighted
        for section, chunks in ((DECISIONS, decisions), (SCORES, scores)):
            encode = functools.partial(_encoded, section, settings, codebooks)
            for cells, columns in threads.in_order(encode, regrouped(chunks, _GROUP)):
                windows.extend([int(cells["window"].min()), int(cells["window"].max())])
                weighted |= "w" in cells
                if section == DECISIONS:
                    marks.append(latest(cells, settings.step))
                yield section, columns

    def described() -> Json:
        return {
            "kind": "Timeline",
            "settings": settings.to_json(),
            "weighted": weighted,
            "windows": [min(windows), max(windows)] if windows else None,
            "latest": max((mark for mark in marks if mark is not None), default=None),
            **footer,
        }

    fields = schema(settings)
    text = [field.name for field in fields if field.type == _TEXT]
    # Windows and labels come in long runs, which plain compression takes more quickly.
    encodings = dict.fromkeys(("n", "score_n", "score_bin", "delay_days"), "DELTA_BINARY_PACKED")
    sealed.write(file, fields, groups(), described, use_dictionary=text, column_encoding=encodings)


def _encoded(
    section: str, settings: Settings, codebooks: Codebooks, cells: Cells
) -> tuple[Cells, dict[str, pa.Array]]:
    return cells, to_columns(cells, section, settings, codebooks)


def latest(decisions: Cells, step: int) -> int | None:
    """The start of the last window with a prediction or a label, unless it is after the clock."""
    known = decisions["window"] + decisions["lag"]
    past = known[known <= times.now() // step]
    return int(past.max()) * step if len(past) else None


def reader(
    file: Sealed, settings: Settings, codebooks: Codebooks
) -> Callable[[str], Iterator[Cells]]:
    """What reads a section of a file, a row group at a time, in the codes of `codebooks`."""
    texts = {key: name for key, name in _text_columns(settings).items() if key in codebooks}
    labels = LabelBook(settings.labels, missing="skip")
    dictionaries = [field.name for field in schema(settings) if field.type == _TEXT]
    unused = set() if file.footer["weighted"] else {"w", "w2"}

    def cells(index: int) -> Cells:
        names = [name for name in file.groups[index].columns if name not in unused]
        table = file.group(index, names, dictionaries)
        column = {name: cut(table[name], 0, len(table)) for name in table.column_names}
        found = {"window": column["window_start"].view(np.int64) // settings.step}
        for key, name in texts.items():
            if name in column:
                found[key] = codebooks[key].trusted(column[name])
        for key, name in (("truth", "y_true"), ("pred", "y_pred")):
            if name in column:
                found[key] = labels.encode(column[name], name).astype(np.int16)
        if "observable" in column:
            found["truth"][~column["observable"] & (found["truth"] == SILENT)] = HIDDEN
        if "label_window" in column:
            found["lag"] = column["label_window"].view(np.int64) // settings.step - found["window"]
            found["delay"] = column["delay_days"]
        for key in ("bin", *SUMS):
            for name in (key, f"score_{key}"):
                if name in column and name not in settings.by:
                    found[key] = column[name]
        return Cells(found)

    return lambda section: map(cells, file.section(section))


def tidy(decisions: Cells, settings: Settings, codebooks: Codebooks) -> pa.Table:
    """The decision cells for people: plain text, no nulls for defaults, and silence presumed."""
    # A later window's changes may cancel in rows and not in money. Anything else is rounding.
    moved = [abs(decisions[k]) > 1e-13 * abs(decisions[k]).max(initial=0) for k in ("w", "amount")]
    decisions = decisions.where((decisions["n"] != 0) | (decisions["lag"] > 0) & np.any(moved, 0))
    found = to_columns(settings.presuming(decisions), DECISIONS, settings, codebooks)
    rows, truth = len(decisions), decisions["truth"]
    defaults = {
        "observable": pa.array(truth != HIDDEN),
        "label_window": found["window_start"],
        "delay_days": pa.array(np.zeros(rows, np.int32)),
    }
    table = {}
    for field in schema(settings):
        kind = pa.string() if field.type == _TEXT else field.type
        table[field.name] = (defaults | found).get(field.name, pa.nulls(rows)).cast(kind)
        if field.name == "observable":
            table["presumed"] = pa.array((truth == SILENT) & (settings.presume is not None))
        if field.name == "amount":
            break
    return pa.table(table)
