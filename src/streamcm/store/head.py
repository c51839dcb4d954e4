"""The head: the one small file that says which other files make up a store."""

import copy
import dataclasses
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import IO, NamedTuple

import pyarrow as pa

from streamcm import sealed
from streamcm.sealed import Json, Sealed
from streamcm.timeline import tables
from streamcm.timeline.timeline import Timeline
from streamcm.values import times

type Streams = dict[str, list[list[int]]]  # the [first, last] numbers of each writer

COUNTS, IDS, SOURCES, HEADS, LEASES = "counts", "ids", "sources", "compacted", "leases"


class File(NamedTuple):
    """A committed file, with what a reader needs in order to leave it unopened."""

    name: str
    kind: str  # of a folder's files, only those of one kind are folded together
    rows: int
    size: int  # in bytes
    span: Sequence[int] | None  # its first and last window or, for a log, time
    latest: int | None = None  # its newest prediction or label
    has_scores: bool = False
    filter: Sequence[int] | None = None  # of a log: the first and end byte of its filter
    without: Sequence[str] = ()  # from format 1: keys whose cells here have been replaced


@dataclasses.dataclass
class Head:
    files: list[File] = dataclasses.field(default_factory=list)
    # The loose files whose content is in `files`: by name, or by stream and number.
    absorbed: list[str] = dataclasses.field(default_factory=list)
    streams: Streams = dataclasses.field(default_factory=dict)
    thresholds: Json = dataclasses.field(default_factory=dict)  # [recency, threshold] by model
    altered: list[Json] = dataclasses.field(default_factory=list)  # the settings after each change
    columns: Json = dataclasses.field(default_factory=dict)  # as the last ingest named them
    unmatched: int = 0  # ids that have a label and no prediction
    latest_event: int | None = None  # in the logs
    pruned: int | None = None  # the ids of predictions before this time are gone
    pruned_unkeyed: int | None = None  # the same for format 1, which kept no source for their cells
    passed_over: int = 0  # predictions that were logged for a time that was pruned already
    keep_ids: int | None = None  # how long, if they are to expire unasked
    store: str | None = None  # its id once more, in case the settings are damaged
    commits: list[str] = dataclasses.field(default_factory=list)  # random marks of the latest

    @staticmethod
    def read(file: Sealed) -> Head:
        fields = file.footer["head"]
        return Head(**fields | {"files": [File(*each) for each in fields["files"]]})

    def copy(self) -> Head:
        """One that can be changed. Its files never are, and there may be thousands."""
        rest = copy.deepcopy(dataclasses.replace(self, files=[]))
        return dataclasses.replace(rest, files=self.files.copy())

    def write(self, file: IO[bytes]) -> None:
        footer = {"kind": "Head", "head": vars(self)}
        sealed.write(file, pa.schema([("nothing", pa.bool_())]), [], lambda: footer)

    def in_folder(self, folder: str) -> list[File]:
        return [file for file in self.files if file.name.startswith(f"{folder}/")]


def head_name(generation: int, is_copy: bool = False) -> str:
    return f"{HEADS}/{generation:010d}{'_copy' * is_copy}.parquet"


def generation_of(name: str) -> int:
    """Of a head, of a file that was written for one, or of a lease."""
    return int(re.findall(r"\d{10}", name)[0])


def stream_of(name: str) -> Streams:
    """Of a loose file of counts."""
    writer, number = name.removesuffix(".parquet").split("-")[1:]
    return {writer: [[int(number), int(number)]]}


def includes(streams: Streams, others: Streams) -> bool:
    return all(
        any(low <= first and last <= high for low, high in streams.get(writer, ()))
        for writer, spans in others.items()
        for first, last in spans
    )


def united(many: Iterable[Streams]) -> Streams:
    total: Streams = {}
    for writer, spans in itertools.chain.from_iterable(streams.items() for streams in many):
        if writer not in total:
            total[writer] = spans
            continue
        joined: list[list[int]] = []
        for first, last in sorted(total[writer] + spans):
            if joined and first <= joined[-1][1] + 1:
                joined[-1][1] = max(joined[-1][1], last)
            else:
                joined.append([first, last])
        total[writer] = joined
    return total


def newest(many: Iterable[Json]) -> Json:
    """The prevailing [recency, threshold] of each model. The unnamed model is ""."""
    used = itertools.chain.from_iterable(thresholds.items() for thresholds in many)
    return dict(sorted(used, key=lambda item: item[1][0]))


def thresholds_of(timeline: Timeline) -> Json:
    """What a later writer that leaves out its model or threshold will be given.

    That of the newest counts prevails, so a backfill does not bring an old threshold back.
    """
    now = times.now()
    if timeline.models:
        recent = tables.latest(timeline.cells(), timeline.settings.step) or now
        return {model or "": [[recent, now], timeline.threshold] for model in timeline.models}
    if timeline.threshold is None and timeline.model is None:
        return {}
    return {timeline.model or "": [[now, now], timeline.threshold]}


def latest(instants: Iterable[int | None]) -> int | None:
    return max((time for time in instants if time is not None), default=None)
