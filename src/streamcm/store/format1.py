"""Reads what format 1 wrote as a head, sources and logged rows of today's format.

Nothing here writes. A store's first commit stores what these functions give.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from streamcm.counts.cells import Cells
from streamcm.counts.rows import Rows
from streamcm.counts.schema import HIDDEN, SILENT
from streamcm.sealed import Json, Sealed
from streamcm.store.digest import coded
from streamcm.store.hashing import fingerprint, hashed, mixed, number_of
from streamcm.store.head import COUNTS, File, Head, newest, united
from streamcm.store.log_rows import LABEL, in_order
from streamcm.store.samples import Sample
from streamcm.store.sources import Cut, Origin, Source
from streamcm.timeline import tables
from streamcm.timeline.settings import Codebooks, Settings
from streamcm.values.codebook import TextBook
from streamcm.values.ids import canonical
from streamcm.values.times import NEVER, SECOND

LOGS = "format 1"  # the kind of a log that has to be written anew


def head(files: Mapping[str, Sealed], logs: Mapping[str, Sealed], old: Json) -> Head:
    """From the files that an old head keeps, itself among them, and its footer's `head`."""
    return Head(
        files=[
            *(counts_file(name, file) for name, file in files.items()),
            *(File(name, LOGS, _rows(file), file.blob.size, None) for name, file in logs.items()),
        ],
        absorbed=[*old.get("absorbed", ())],
        streams=united(file.footer["streams"] for file in files.values()),
        thresholds=newest(file.footer["thresholds"] for file in files.values()),
        unmatched=old.get("unmatched", 0),
        latest_event=old.get("heard"),
        pruned=old.get("pruned"),
        pruned_unkeyed=old.get("pruned"),
    )


def _rows(file: Sealed) -> int:
    return sum(group.rows for group in file.groups)


def counts_file(name: str, file: Sealed) -> File:
    """The line that a file of counts would have in a head."""
    footer = file.footer
    has_scores = any(group.section == tables.SCORES for group in file.groups)
    return File(
        name, COUNTS, _rows(file), file.blob.size, footer["windows"], footer["latest"], has_scores
    )


def keys(
    head: Head, files: Mapping[str, Sealed], known: Mapping[str, Source]
) -> dict[str, tuple[Json, Sealed]]:
    """Put files with keys in the head. Of each key, only the highest version counts.

    Returns the entry of each key that is newer than the `known` one, and the file that has it.
    """
    versions = {key: source.revision for key, source in known.items()}
    homes: dict[str, tuple[Json, Sealed]] = {}
    for file in files.values():
        for key, entry in file.footer["entries"].items():
            if entry["version"] > versions.get(key, 0):
                versions[key], homes[key] = entry["version"], (entry, file)
    listed = {file.name for file in head.files}
    head.files += [counts_file(name, file) for name, file in files.items() if name not in listed]
    head.thresholds = newest([head.thresholds, *(f.footer["thresholds"] for f in files.values())])

    def replaced(name: str) -> list[str]:
        if name not in files:
            return list(homes.keys() & known.keys())
        entries = files[name].footer["entries"]
        return [key for key in entries if key not in homes or homes[key][1] is not files[name]]

    head.files = [
        file._replace(without=[*file.without, *replaced(file.name)])
        if file.kind == COUNTS
        else file
        for file in head.files
    ]
    return homes


def sources(homes: Mapping[str, tuple[Json, Sealed]], settings: Settings) -> dict[str, Source]:
    """An old file has no sample of its rows, so its counts by window stand in."""
    rows: dict[str, Cells] = {}
    for file in {id(file): file for entry, file in homes.values() if "file" in entry}.values():
        counted = rows_by_owner([functools.partial(tables.reader, file, settings)])
        rows |= {
            key: cells for key, cells in counted.items() if key in homes and homes[key][1] is file
        }
    return {
        key: _source(key, entry, rows.get(key), settings.step) for key, (entry, _) in homes.items()
    }


def rows_by_owner(
    readers: Iterable[Callable[[Codebooks], Callable[[str], Iterator[Cells]]]],
) -> dict[str, Cells]:
    """The rows of each key, by window."""
    owners, keys = TextBook(), ["owner", "window"]
    parts = [
        cells.summed(keys)
        for reader in readers
        for cells in reader({"owner": owners})(tables.DECISIONS)
    ]
    cells = Cells.concat(parts).summed(keys)
    bounds = np.searchsorted(cells["owner"], np.arange(len(owners) + 1))
    return {
        key: cells.cut(*bounds[code : code + 2])
        for code, key in enumerate(owners.values)
        if key and bounds[code] < bounds[code + 1]
    }


def _source(key: str, entry: Json, cells: Cells | None, step: int) -> Source:
    source = Source(key, revision=entry["version"], streams=entry.get("streams"))
    if entry["digest"] is not None:
        source = dataclasses.replace(source, digests=[*entry.get("history", ()), entry["digest"]])
    if "file" not in entry:
        return source
    file = entry["file"]
    first, last = file["first"], file["last"]
    is_snapshot = first % step == 0 == (last + 1) % step
    origin = Origin(
        file["name"], file["path"], key.rpartition("/")[2], file["models"], is_snapshot=is_snapshot
    )
    return dataclasses.replace(
        source,
        windows=(first // step, last // step + 1),
        cuts=[] if cells else [Cut(by="a later file")],
        origin=origin,
        sample=Sample.of_windows(cells["window"], cells["n"], step, first, last) if cells else None,
    )


def row_hashes(rows: Rows, settings: Settings, codebooks: Codebooks, has_decisions: bool) -> int:
    """The sum that format 1 knew a file's rows by."""
    key = coded(rows if has_decisions else rows.replace({"pred": None}), settings, codebooks)
    for name in ("time", "label_time", "score", "amount", "w", "hidden"):
        if name in rows:
            key += (rows[name].astype(np.int64) if name == "hidden" else rows[name]).view(np.uint64)
            key = mixed(key, number_of(name, None) | 1)
    return int(key.sum())


def content(hashes: Iterable[int], sample: Sample, checksum: str | None) -> str:
    """`checksum` is that of the file's bytes, which decided where times were round."""
    has_numbers = "score" in sample.columns or "amount" in sample.columns
    is_telling = any(end % (60 * SECOND) for end in (sample.first, sample.last)) or (
        sample.first < sample.last and has_numbers
    )
    return fingerprint(sum(hashes) % 2**64, None if is_telling else checksum)


def log_rows(rows: Rows) -> Rows:
    is_label, truth = rows["pred"] == LABEL, rows["truth"]
    time = np.where(is_label, rows["time"], NEVER)
    changes = {"truth": np.maximum(truth, SILENT), "label_time": time, "known": time}
    return rows.replace(changes | {"hidden": (truth == HIDDEN).view(np.int8)})


def respelled(rows: Rows) -> Rows:
    """Format 1 told `7.0` from `7`, and a UUID's letter cases apart."""
    ids = canonical(rows["id"])
    return rows if ids is rows["id"] else in_order(rows.replace({"id": ids, **hashed(ids)}))
