"""Where a store's cells came from: a file, a keyed write, or another store's streams.

A source's content never changes. A replacement or a deletion adds a cut to it, and a merge
keeps the cuts of both sides, so that what was taken out does not come back.
"""

import dataclasses
import itertools
import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from streamcm import sealed
from streamcm.counts.table import Table
from streamcm.sealed import Json, Sealed
from streamcm.store.digest import Digest
from streamcm.store.head import Streams
from streamcm.store.samples import SLOT, Sample
from streamcm.timeline.settings import Codebooks
from streamcm.timeline.tables import ALL, Windows
from streamcm.values.columns import Array

type Values = Mapping[str, Collection[str | None]]  # by key: "model", or "by:country"

OURS = "streamcm/"  # the start of keys that users did not choose
JOINED = f"{OURS}joined"  # owns the cells that follow from the logs
STREAMS = f"{OURS}store/"  # and a store's id: owns its unkeyed writes, in other stores
PRUNED = f"{OURS}pruned/"  # owns the cells of logged rows that are gone
FILES, KEYS = "files", "keys"  # sources are looked up by time, or by name
_ABOUT_SAMPLE = ("length", "columns", "tick", "sameness", "edges")
_GROUP = 1 << 18  # bytes


def are_logged(owners: Sequence[str | None]) -> Array:
    """Which keys own the cells of rows that came with ids."""
    return np.array([key == JOINED or str(key).startswith(PRUNED) for key in owners])


class Cut(NamedTuple):
    """A part that has been taken out of a source."""

    start: int = ALL[0]
    end: int = ALL[1]
    only: tuple[tuple[str, tuple[str | None, ...]], ...] = ()  # these values of these keys
    by: str | None = None  # the content that took its place, unless it was deleted
    at: int = 0  # when it was deleted

    @staticmethod
    def of(windows: Sequence[int], only: Values, by: str | None = None, at: int = 0) -> Cut:
        values = tuple((key, tuple(sorted(only[key], key=ascii))) for key in sorted(only))
        return Cut(int(windows[0]), int(windows[1]), values, by, at)

    def holds(self, window: Array, table: Table, codebooks: Codebooks) -> Array:
        """Which lines of a table it takes out."""
        inside: Array = (window >= self.start) & (window < self.end)
        for key, values in self.only:
            inside &= np.isin(table[key], [codebooks[key].codes.get(v, -1) for v in values])
        return inside

    def covers(self, values: Values) -> bool:
        """Whether, in its windows, it takes out all rows that have only these values."""
        return all(key in values and set(values[key]) <= set(only) for key, only in self.only)

    def outside(self, other: Cut) -> list[Cut]:
        """The periods of it that another cut does not take out whole."""
        if not other.covers(dict(self.only)):
            return [self]
        ends = (self.start, min(self.end, other.start)), (max(self.start, other.end), self.end)
        return [self._replace(start=start, end=end) for start, end in ends if start < end]


def lacking(cuts: Sequence[Cut], others: Sequence[Cut]) -> list[Cut]:
    """Those of `cuts` that the side with `others` has neither got, nor made for itself."""
    rest = [cut for cut in cuts if cut not in others]
    for own in (other for other in others if other not in cuts):
        rest = [piece for cut in rest for piece in cut.outside(own)]
    return rest


class Origin(NamedTuple):
    """The file, frame or snapshot behind a source."""

    name: str  # for messages
    path: str | None  # absolute
    content: str  # equal for the same rows and labels, under any name
    models: Sequence[str | None]
    group: str | None = None  # the name that the user gave its series of files
    threshold: float | None = None
    is_logged: bool = False  # its rows are in the logs, and it owns no cells
    known_at: int | None = None  # of a logged file's labels
    is_snapshot: bool = False

    @property
    def options(self) -> tuple[object, ...]:
        """What makes the same content count differently."""
        return self.threshold, self.is_logged


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    key: str
    windows: Sequence[int] = ALL  # that its cells lie in
    cuts: Sequence[Cut] = ()
    revision: int = 1  # how often its key has been written
    digests: Sequence[Digest] = ()  # of a key's recent contents, the present one last
    streams: Streams | None = None  # of another store: which of its unkeyed writes are here
    days: Json | None = None  # of another store: [rows, hash] of its logged cells, by day
    logs: Sequence[str] = ()  # of another store: its logs whose rows are here
    origin: Origin | None = None
    sample: Sample | None = None

    @property
    def kind(self) -> str:
        return KEYS if self.origin is None else FILES

    def with_cuts(self, cuts: Sequence[Cut]) -> Source:
        return dataclasses.replace(self, cuts=[*self.cuts, *cuts])

    def with_origin(self, origin: Origin) -> Source:
        return dataclasses.replace(self, origin=origin)

    def left(self, step: int, values: Values) -> Sample | None:
        """Its sample without what has been cut, as it bears on rows that have only these values."""
        if self.sample is None:
            return None
        slots = self.sample.slots
        for cut in self.cuts:
            if cut.covers(values):
                window = slots["first"] // step
                slots = slots[(window < cut.start) | (window >= cut.end)]
        if len(slots) == len(self.sample.slots):
            return self.sample
        return dataclasses.replace(self.sample, slots=slots, edges=()) if len(slots) else None


_SCHEMA = pa.schema(
    [
        ("key", pa.string()),
        ("generation", pa.int64()),  # of a key that is in several files, the highest counts
        ("start", pa.int64()),
        ("end", pa.int64()),
        ("source", pa.string()),
        ("sample", pa.binary()),
    ]
)


class Line(NamedTuple):
    """A source as a file has it. A long export's samples are large, so they are never copied."""

    key: str
    generation: int
    start: int
    end: int
    source: str
    sample: bytes | memoryview | None

    @staticmethod
    def of(source: Source, generation: int) -> Line:
        sample, (start, end) = source.sample, source.windows
        about = sample and {name: getattr(sample, name) for name in _ABOUT_SAMPLE}
        text = json.dumps(vars(source) | {"sample": about})
        slots = None if sample is None else np.ascontiguousarray(sample.slots).view(np.uint8).data
        return Line(source.key, generation, start, end, text, slots)

    def parsed(self) -> Source:
        fields = json.loads(self.source)
        if self.sample is not None:
            fields["sample"] = Sample(np.frombuffer(self.sample, SLOT), **fields["sample"])
        fields["cuts"] = [Cut.of(cut[:2], dict(cut[2]), *cut[3:]) for cut in fields["cuts"]]
        fields["origin"] = fields["origin"] and Origin(*fields["origin"])
        return Source(**fields)


def read(files: Iterable[Sealed], windows: Windows = ALL, key: str | None = None) -> list[Line]:
    """The latest line of each source that touches the windows, or that has the key."""
    lines: list[Line] = []
    for table in (
        file.group(index) for file in files for index in file.section("sources", windows)
    ):
        start, end = (table[name].to_numpy() for name in ("start", "end"))
        chosen = (start < windows[1]) & (end > windows[0])
        if key is not None:
            chosen &= table["key"].to_numpy() == key
        if chosen.any():
            lines += (Line(**fields) for fields in table.filter(chosen).to_pylist())
    lines.sort(key=lambda line: line.generation)
    return list({line.key: line for line in lines}.values())


def span_of(lines: Sequence[Line]) -> tuple[int, int]:
    return min(line.start for line in lines), max(line.end for line in lines) - 1


def write(file: IO[bytes], lines: Sequence[Line], kind: str) -> None:
    """In time order, so that a look-up reads few row groups."""
    size = sum(len(line.source) + len(line.sample or b"") for line in lines)
    ordered, in_group = sorted(lines, key=lambda line: line.start), len(lines) * _GROUP // size

    def groups() -> Iterator[sealed.Content]:
        for some in itertools.batched(ordered, max(in_group, 1), strict=False):
            columns = map(pa.array, zip(*some, strict=True), _SCHEMA.types, strict=True)
            named = dict(zip(_SCHEMA.names, columns, strict=True))
            yield sealed.Content("sources", named, span_of(some))

    sealed.write(file, _SCHEMA, groups(), lambda: {"kind": "Sources", "of": kind})
