"""What a store holds at one moment: which of its files count, and which of their keys."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from streamcm.counts.cells import Cells
from streamcm.errors import StoreError
from streamcm.sealed import DamagedError, Json, Sealed
from streamcm.store import identity
from streamcm.store.backend import Backend
from streamcm.timeline import tables
from streamcm.timeline.settings import Codebooks, Settings

type Streams = dict[str, list[list[int]]]  # the [first, last] numbers of each writer

COUNTS, COMPACTED, IDS, LEASES = "counts", "compacted", "ids", "leases"
OURS = "streamcm/"  # the start of keys that users did not choose
JOINED = f"{OURS}joined"  # owns the cells that come from the id logs

_NAME = re.compile(r"(counts|compacted|ids)/[0-9a-z-]+\.parquet")


def files_in(backend: Backend, folder: str) -> list[str]:
    return [name for name in backend.list(folder) if _NAME.fullmatch(name)]


def generation_of(name: str) -> int:
    """Of a compacted file, of a joined log, or of a lease."""
    return int(re.findall(r"\d{10}", name)[0])


def is_new_log(name: str) -> bool:
    return name.startswith(f"{IDS}/new-")


@dataclasses.dataclass
class Head:
    """The newest compacted file's account of all that was compacted."""

    keeps: list[str] = dataclasses.field(default_factory=list)  # the other counts files
    runs: list[str] = dataclasses.field(default_factory=list)  # the joined id logs
    absorbed: list[str] = dataclasses.field(default_factory=list)  # new logs now inside runs
    unmatched: int = 0
    heard: int | None = None
    pruned: int | None = None  # the ids of predictions before this time are gone


class View:
    """With `skipped`, damaged files are listed there and left out."""

    def __init__(self, backend: Backend, skipped: list[str] | None = None) -> None:
        self.backend, self._skipped = backend, skipped
        # Files are deleted only after a compacted file has taken them over. So whatever these
        # listings miss by deletion is in a head that the last one shows.
        written, self.logs = files_in(backend, COUNTS), files_in(backend, IDS)
        compacted = files_in(backend, COMPACTED)
        self.files: dict[str, Sealed] = {}
        self.generation, self.head = 0, Head()
        for name in reversed(compacted):
            if file := self.open(name):
                self.generation, self.head = generation_of(name), Head(**file.footer["head"])
                kept = {kept: self.open(kept) for kept in self.head.keeps}
                self.files = {kept: f for kept, f in kept.items() if f} | {name: file}
                break

        self.entries: dict[str, Json] = {}
        self._homes: dict[str, Sealed] = {}
        for file in self.files.values():
            self._enter(file)
        opened = {name: self.open(name) for name in written if name not in self.files}
        loose = {name: file for name, file in opened.items() if file and not self._covers(file)}
        for file in loose.values():
            self._enter(file)
        self.files |= loose

        taken = {*self.head.runs, *self.head.absorbed}
        self.new_logs = [name for name in self.logs if is_new_log(name) and name not in taken]
        self.loose = [*loose, *self.new_logs]
        live = {*self.files, *self.head.runs, *self.new_logs}
        self.dead = [
            name
            for name in (*written, *compacted, *self.logs)
            if name not in live
            # A run of the next generation belongs to a compaction that is still at work.
            and not (name.startswith(f"{IDS}/run-") and generation_of(name) > self.generation)
        ]
        self.identity = self._identity()

    def _identity(self) -> identity.Identity | None:
        try:
            found = identity.read(self.backend)
            if found is None and self.files:
                raise DamagedError(f"{self.backend.url}/{identity.NAME} is missing")
        except DamagedError:
            if self._skipped is None or not self.files:
                raise
            self._skipped.append(identity.NAME)
            footers = [file.footer["settings"] for file in self.files.values()]
            return identity.Identity(self.backend.url, Settings.of(**footers[0]))
        return found

    @property
    def settings(self) -> Settings:
        return Settings.of() if self.identity is None else self.identity.settings

    def open(self, name: str) -> Sealed | None:
        try:
            if not _NAME.fullmatch(name):
                raise DamagedError(f"{self.backend.url} names a file outside itself, {name!r}")
            file = Sealed(self.backend.open(name))
            if self._skipped is not None:
                for index in range(len(file.groups)):
                    file.group(index, [])
        except DamagedError, FileNotFoundError:
            if self._skipped is None:
                raise
            self._skipped.append(name)
            return None
        return file

    def _enter(self, file: Sealed) -> None:
        for key, entry in file.footer["entries"].items():
            if entry["version"] > self.version(key):
                self.entries[key], self._homes[key] = entry, file

    def version(self, key: str) -> int:
        return int(self.entries[key]["version"]) if key in self.entries else 0

    def _covers(self, file: Sealed) -> bool:
        """Whether the files so far hold all that this one does."""
        entries, streams = file.footer["entries"], file.footer["streams"]
        return all(entry["version"] <= self.version(key) for key, entry in entries.items()) and (
            not streams or any(includes(f.footer["streams"], streams) for f in self.files.values())
        )

    def entries_of(self, file: Sealed) -> dict[str, Json]:
        """The keys whose latest version is in this file."""
        return {key: e for key, e in file.footer["entries"].items() if self._homes[key] is file}

    @property
    def thresholds(self) -> Json:
        return newest(file.footer["thresholds"] for file in self.files.values())

    def reader(
        self, file: Sealed, codebooks: Codebooks, owners: bool
    ) -> Callable[[str], Iterator[Cells]]:
        """What reads the cells of a section that still count. `codebooks` has one for `owner`."""
        replaced = [key for key in file.footer["entries"] if self._homes[key] is not file]
        codes = [codebooks["owner"].add(key) for key in replaced]
        needed = {
            key: book for key, book in codebooks.items() if key != "owner" or owners or replaced
        }
        read = tables.reader(file, self.settings, needed)

        def live(section: str) -> Iterator[Cells]:
            for cells in read(section):
                if replaced:
                    cells = cells.where(~np.isin(cells["owner"], codes))
                yield cells if owners else cells.replace({"owner": None})

        return live


def consistently[T](backend: Backend, read: Callable[[View], T]) -> T:
    """`read` of one view. It starts again if a compaction deletes a file under it."""
    lost: list[str] = []
    while True:
        try:
            return read(View(backend))
        except FileNotFoundError as error:
            if lost.count(error.filename) == 2:
                raise StoreError(f"{error.filename} is missing from the store") from None
            lost.append(error.filename)


def newest(many: Iterable[Json]) -> Json:
    """The prevailing [recency, threshold] of each model. The unnamed model is ""."""
    used = itertools.chain.from_iterable(thresholds.items() for thresholds in many)
    return dict(sorted(used, key=lambda item: item[1][0]))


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
