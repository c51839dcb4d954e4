"""A Timeline's cells as Parquet row groups, and back. docs/format.md has the columns."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import IO

import numpy as np
import pyarrow as pa

from streamcm import threads
from streamcm.counts import kernel
from streamcm.counts.cells import Cells
from streamcm.counts.schema import HIDDEN, MEASURES, SEGMENT, SILENT, SUMS
from streamcm.timeline.settings import Codebooks, Settings, column_name
from streamcm.values import times
from streamcm.values.codebook import LabelBook, label_array
from streamcm.values.columns import Array, cut
lazy from streamcm import sealed

type Windows = tuple[int, int]  # the first, and the one after the last

ALL: Windows = (-(2**62), 2**62)
DECISIONS, SCORES, TOTALS = "decisions", "scores", "totals"
SECTIONS = (DECISIONS, SCORES)
# Each section counts the same rows again. With columns of its own, SUM(n) stays right.
_PREFIXES = frozendict({DECISIONS: "", SCORES: "score_", TOTALS: "total_"})
_TEXT = pa.dictionary(pa.int32(), pa.string())
_GROUP = 1 << 17  # cells, or up to three times as many


def _fixed_columns(settings: Settings) -> dict[str, pa.DataType]:
    label = pa.int64() if isinstance(settings.labels[0], int) else _TEXT
    sums = {name: pa.int64() if name == "n" else pa.float64() for name in SUMS}
    return {
        "window_start": times.TIMESTAMP,
        "model": _TEXT,
        "y_true": label,
        "y_pred": label,
        "observable": pa.bool_(),
        "label_window": times.TIMESTAMP,
        "delay_days": pa.int32(),
        **{prefix + name: kind for prefix in _PREFIXES.values() for name, kind in sums.items()},
        "score_bin": pa.int32(),
        "write_key": _TEXT,
    }


@functools.lru_cache
def _segment_columns(by: tuple[str, ...], taken: tuple[str, ...]) -> frozendict[str, str]:
    names: dict[str, str] = {}
    for segment in by:
        names[segment] = column_name(segment, [*taken, "presumed", *names.values()])
    return frozendict(names)


def _schema(settings: Settings) -> tuple[pa.Schema, Mapping[str, str]]:
    """The columns of a file, and which of them holds each segment."""
    fixed = _fixed_columns(settings)
    segments, fields = _segment_columns(settings.by, tuple(fixed)), list(fixed.items())
    fields[2:2] = [(name, _TEXT) for name in segments.values()]
    return pa.schema(fields), segments


def _text_columns(segments: Mapping[str, str]) -> dict[str, str]:
    """The column of each key that has a codebook."""
    by = {SEGMENT + segment: name for segment, name in segments.items()}
    return {"model": "model", **by, "owner": "write_key"}


def _labels(codes: Array, settings: Settings) -> pa.Array:
    missing = codes < 0 if codes.min(initial=0) < 0 else None
    if isinstance(settings.labels[0], int):
        is_own_code = settings.labels == tuple(range(len(settings.labels)))
        values = codes if is_own_code else np.array(settings.labels).take(codes, mode="clip")
        return pa.array(values.astype(np.int64, copy=False), mask=missing)
    indices = pa.array(codes.astype(np.int32), mask=missing)
    return pa.DictionaryArray.from_arrays(indices, label_array(settings.labels), safe=False)


def _columns(
    cells: Cells, section: str, settings: Settings, codebooks: Codebooks
) -> dict[str, pa.Array]:
    columns = {"window_start": pa.array(cells["window"] * settings.step, times.TIMESTAMP)}
    for key, name in _text_columns(_schema(settings)[1]).items():
        if key in cells and len(cells) and kernel.span(cells[key])[1]:
            columns[name] = codebooks[key].decode(cells[key])
    columns["y_true"] = _labels(cells["truth"], settings)
    if (hidden := cells["truth"] == HIDDEN).any():
        columns["observable"] = pa.array(~hidden)
    if "lag" in cells:
        label_window = (cells["window"] + cells["lag"]) * settings.step
        columns["label_window"] = pa.array(label_window, times.TIMESTAMP)
        columns["delay_days"] = pa.array(cells["delay"].astype(np.int32))
    if section == SCORES:
        columns["score_bin"] = pa.array(cells["bin"].astype(np.int32))
    else:
        columns["y_pred"] = _labels(cells["pred"], settings)
    for name in SUMS:
        # Other tools sum the weights of decisions, and would take a null for 0.
        if name in cells or name == "n" or (section == DECISIONS and MEASURES[name].is_n_if_absent):
            values = cells[name].astype(np.int64 if name == "n" else np.float64, copy=False)
            columns[_PREFIXES[section] + name] = pa.array(values)
    return columns


def write(
    file: IO[bytes],
    settings: Settings,
    codebooks: Codebooks,
    sections: Mapping[str, Iterable[Cells]],
    footer: sealed.Json,
) -> None:
    schema, segments = _schema(settings)
    if list(sections) == [SCORES]:
        sections = {SCORES: (scores := list(sections[SCORES]))}
        schema = _narrowed(schema, segments, scores)
    windows, events, weighted = list[int](), list[int | None](), False

    def encode(item: tuple[str, Cells]) -> tuple[str, Cells, dict[str, pa.Array]]:
        return *item, _columns(item[1], item[0], settings, codebooks)

    def groups() -> Iterator[sealed.Content]:
        nonlocal weighted
        items = ((s, cells) for s in sections for cells in Cells.regrouped(sections[s], _GROUP))
        for section, cells, columns in threads.in_order(encode, items):
            span = kernel.span(cells["window"])
            windows.extend(span)
            weighted |= "w" in cells
            if section == DECISIONS:
                events.append(latest(cells, settings.step))
            yield sealed.Content(section, columns, span)

    def described() -> sealed.Json:
        return {
            "kind": "Timeline",
            "settings": settings.to_json(),
            "segments": dict(segments),
            "weighted": weighted,
            "windows": [min(windows), max(windows)] if windows else None,
            "latest": max((time for time in events if time is not None), default=None),
            **footer,
        }

    text = [field.name for field in schema if field.type == _TEXT]
    # Windows and labels come in long runs, which plain compression takes more quickly.
    encodings = dict.fromkeys(("n", "score_n", "delay_days"), "DELTA_BINARY_PACKED")
    # Sums of money shrink little, and that would take half of the time.
    packed = {name: "none" if name == "score_amount" else "lz4" for name in schema.names}
    options = {"use_dictionary": text, "column_encoding": encodings, "compression": packed}
    sealed.write(file, schema, groups(), described, **options)


def _narrowed(schema: pa.Schema, segments: Mapping[str, str], scores: Sequence[Cells]) -> pa.Schema:
    """Only the columns that some score cells need. A null costs Parquet almost as much as a value."""

    def spans(key: str) -> list[tuple[int, int]]:
        return [
            kernel.span(cells[key]) if key in cells else (0, 0) for cells in scores if len(cells)
        ]

    keys = {key for cells in scores for key in cells.columns}
    nullable = {_PREFIXES[SCORES] + key: True for key in keys}
    nullable |= dict.fromkeys(("window_start", "score_bin", "score_n"), False)
    nullable |= dict.fromkeys(("label_window", "delay_days"), True) if "lag" in keys else {}
    least = min((low for low, _ in spans("truth")), default=0)
    nullable |= {"y_true": least < 0} | ({"observable": True} if least == HIDDEN else {})
    for key, name in _text_columns(segments).items():
        codes = spans(key)
        if any(high for _, high in codes):
            nullable[name] = any(not low for low, _ in codes)
    return pa.schema(f.with_nullable(nullable[f.name]) for f in schema if f.name in nullable)


def latest(decisions: Cells, step: int) -> int | None:
    """The start of the last window with a prediction or a label, unless it is after the clock."""
    known = decisions["window"] + decisions["lag"]
    past = known[known <= times.now() // step]
    return int(past.max()) * step if len(past) else None


def reader(
    file: sealed.Sealed, settings: Settings, codebooks: Codebooks, windows: Windows = ALL
) -> Callable[[str], Iterator[Cells]]:
    """What reads a section of a file, a row group at a time, in the codes of `codebooks`."""
    segments = file.footer.get("segments") or {name: name for name in file.footer["settings"]["by"]}
    texts = _text_columns(segments)
    labels = LabelBook(settings.labels, missing="skip")
    dictionaries = [*texts.values(), *["y_true", "y_pred"] * isinstance(settings.labels[0], str)]
    unused = {name for key, name in texts.items() if key not in codebooks}
    unused |= set() if file.footer["weighted"] else {"w", "w2"}

    def cells(index: int) -> Cells:
        group = file.groups[index]
        table = file.group(
            index, [name for name in group.columns if name not in unused], dictionaries
        )
        column = {name: cut(table[name], 0, len(table)) for name in table.column_names}
        window = column["window_start"].view(np.int64) // settings.step
        columns = {"window": window}
        for key, name in texts.items():
            if name in column:
                columns[key] = codebooks[key].trusted(column.pop(name))
        for key, name in (("truth", "y_true"), ("pred", "y_pred")):
            if name in column:
                columns[key] = labels.encode(column[name], name).astype(np.int16)
        if "observable" in column:
            columns["truth"][~column["observable"] & (columns["truth"] == SILENT)] = HIDDEN
        if "label_window" in column:
            columns["lag"] = column["label_window"].view(np.int64) // settings.step - window
            columns["delay"] = column["delay_days"]
        for key in ("bin", *SUMS):
            if (name := _PREFIXES[group.section] + key) in column:
                columns[key] = column[name]
        return within(Cells(columns), windows)

    return lambda section: map(cells, file.section(section, windows))


def within(cells: Cells, windows: Windows) -> Cells:
    if windows == ALL:
        return cells
    return cells.where((cells["window"] >= windows[0]) & (cells["window"] < windows[1]))


def tidy(decisions: Cells, settings: Settings, codebooks: Codebooks) -> pa.Table:
    """The decision cells for people: plain text, no nulls for defaults, and silence presumed."""
    # A later window's changes may cancel in rows and not in money. Anything else is rounding.
    moved = [abs(decisions[k]) > 1e-13 * abs(decisions[k]).max(initial=0) for k in ("w", "amount")]
    decisions = decisions.where((decisions["n"] != 0) | (decisions["lag"] > 0) & np.any(moved, 0))
    columns = _columns(settings.presuming(decisions), DECISIONS, settings, codebooks)
    size, truth = len(decisions), decisions["truth"]
    defaults = {
        "observable": pa.array(truth != HIDDEN),
        "label_window": columns["window_start"],
        "delay_days": pa.array(np.zeros(size, np.int32)),
    }
    table = {}
    for field in _schema(settings)[0]:
        kind = pa.string() if field.type == _TEXT else field.type
        table[field.name] = (defaults | columns).get(field.name, pa.nulls(size)).cast(kind)
        if field.name == "observable":
            table["presumed"] = pa.array((truth == SILENT) & (settings.presume is not None))
        if field.name == SUMS[-1]:
            break
    return pa.table(table)
