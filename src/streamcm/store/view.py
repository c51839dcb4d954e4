"""What a store holds at one moment: its head, and the loose files that writers have added since."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from streamcm import sealed
from streamcm.counts.cells import Cells
from streamcm.errors import InputError, StoreError
from streamcm.sealed import DamagedError, Json, Sealed
from streamcm.store import format1, identity, sources
from streamcm.store.backend import Backend, Folder
from streamcm.store.head import (
    COUNTS,
    HEADS,
    IDS,
    SOURCES,
    File,
    Head,
    generation_of,
    includes,
    latest,
    newest,
    stream_of,
)
from streamcm.store.identity import Identity
from streamcm.store.sources import FILES, KEYS, STREAMS, Source
from streamcm.timeline import tables
from streamcm.timeline.settings import Codebooks, Settings
from streamcm.timeline.tables import ALL, Windows
from streamcm.values.codebook import TextBook

_NAME = re.compile(rf"({COUNTS}|{HEADS}|{IDS}|{SOURCES})/[0-9a-z_-]+\.parquet")
LOOSE_COUNTS, LOOSE_LOG, _OLD_KEYS = f"{COUNTS}/s-", f"{IDS}/new-", f"{COUNTS}/k-"


def files_in(backend: Backend, folder: str) -> list[str]:
    return [name for name in backend.list(folder) if _NAME.fullmatch(name)]


class View:
    """Making one opens only the head and the settings."""

    damaged: Sequence[str] = ()  # files that a rescue leaves out

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        # A loose file is deleted only after a head has taken it over. So whatever these listings
        # miss by deletion is in a head that the last one shows.
        self.listed = [*files_in(backend, COUNTS), *files_in(backend, IDS)]
        self.heads = files_in(backend, HEADS)
        self.generation = max(map(generation_of, self.heads), default=0)
        self.old_files: dict[str, Sealed] = {}
        self.head = self._read_head()
        taken = {*self.head.absorbed, *(file.name for file in self.head.files)}
        loose = [name for name in self.listed if name not in taken]
        self.loose_logs = [name for name in loose if name.startswith(LOOSE_LOG)]
        self.loose_counts = [
            name for name in loose
            if name.startswith(LOOSE_COUNTS) and not includes(self.head.streams, stream_of(name))
        ]  # fmt: skip
        self.old_files |= self.open_all([name for name in loose if name.startswith(_OLD_KEYS)])
        self.identity = self._read_identity()
        self.old_keys: dict[str, tuple[Json, Sealed]] = {}  # from format 1, and in no head yet
        if self.old_files:
            known = self.sources(FILES) | self.sources(KEYS)
            self.old_keys = format1.keys(self.head, self.old_files, known)

    def _read_head(self) -> Head:
        names = [name for name in self.heads if "_copy" not in name]
        if self.heads and (not names or generation_of(names[-1]) < self.generation):
            raise FileNotFoundError(2, "No such file", self.heads[-1].replace("_copy", ""))
        return self.head_in(names[-1]) if names else Head()

    def head_in(self, name: str) -> Head:
        file = self.open(name)
        if file.footer["format"] > 1:
            return Head.read(file)
        old = file.footer["head"]
        self.old_files = self.open_all([*old["keeps"], name])
        return format1.head(self.old_files, self.open_all(old["runs"]), old)

    def _read_identity(self) -> Identity | None:
        stored = identity.read(self.backend)
        if stored is None and (self.loose_counts or self.old_files or self.counts):
            raise DamagedError(f"{self.backend.url}/{identity.NAME} is missing")
        return stored

    def open(self, name: str) -> Sealed:
        if not _NAME.fullmatch(name):
            raise DamagedError(f"{self.backend.url} names a file outside itself, {name!r}")
        return Sealed(self.backend.open(name))

    def open_all(self, names: list[str]) -> dict[str, Sealed]:
        return {name: self.open(name) for name in names}

    @property
    def exists(self) -> bool:
        return self.identity is not None or self.has_ids

    @property
    def has_ids(self) -> bool:
        return bool(self.loose_logs or self.head.in_folder(IDS) or self.head.pruned is not None)

    @property
    def counts(self) -> list[File]:
        return [file for file in self.head.files if file.kind == COUNTS]

    @functools.cached_property
    def history(self) -> list[Settings]:
        """The settings that the store has had. Labels alone fix only the classes."""
        if self.identity is not None:
            return [self.identity.settings, *(Settings.of(**each) for each in self.head.altered)]
        logs = [*self.loose_logs, *(file.name for file in self.head.in_folder(IDS))]
        return [Settings.of(labels=self.open(logs[0]).footer["labels"] if logs else None)]

    @property
    def settings(self) -> Settings:
        return self.history[-1]

    def check_fit(self, settings: Settings, has_predictions: bool = True) -> None:
        if self.identity is not None and has_predictions:
            identity.check_fit(self.history, settings, self.backend.url)
        elif self.exists:
            identity.check_labels(self.settings, settings, self.backend.url)

    def fitting(self, given: Json) -> Settings:
        """The settings of a writer that gives some. It may still lack a segment that was added."""
        for stored in reversed(self.history):
            with contextlib.suppress(InputError):
                identity.check_fit([stored], Settings.of(**stored.to_json() | given), "")
                return stored if "by" in given else self.settings
        self.check_fit(Settings.of(**self.settings.to_json() | given))
        return self.settings

    @property
    def latest_event(self) -> int | None:
        """The time of the newest prediction or label, or the start of its window."""
        logs = (file.footer["latest"] for file in self.open_all(self.loose_logs).values())
        return latest([self.head.latest_event, *logs, *(file.latest for file in self.all_counts())])

    @functools.cached_property
    def loose(self) -> dict[str, Sealed]:
        """The loose files of counts, opened."""
        return self.open_all(self.loose_counts)

    @property
    def thresholds(self) -> Json:
        return newest(
            [self.head.thresholds, *(f.footer["thresholds"] for f in self.loose.values())]
        )

    @property
    def own_key(self) -> str:
        """The source that this store's unkeyed writes are in other stores."""
        return STREAMS + (self.identity.id if self.identity else "")

    @functools.cached_property
    def old_sources(self) -> dict[str, Source]:
        return format1.sources(self.old_keys, self.settings)

    def sources(
        self, kind: str, windows: Windows = ALL, key: str | None = None
    ) -> dict[str, Source]:
        """Those of one kind that touch some windows, or the one that has a key."""
        near = [
            f
            for f in self.head.in_folder(SOURCES)
            if f.kind == kind and sealed.overlaps(f.span, windows)
        ]
        lines = sources.read((self.open(file.name) for file in near), windows, key)
        stored = {line.key: line.parsed() for line in lines}
        old = self.old_sources if self.old_keys else {}
        return stored | {k: s for k, s in old.items() if s.kind == kind and key in (None, k)}

    def reader(
        self,
        file: File,
        codebooks: Codebooks,
        windows: Windows = ALL,
        settings: Settings | None = None,
    ) -> Callable[[str], Iterator[Cells]]:
        """What reads a section's cells, with their `owner` if there is a codebook for that."""
        settings = settings or self.settings
        opened = self.loose[file.name] if file.name in self.loose_counts else self.open(file.name)
        if not file.without:
            return tables.reader(opened, settings, codebooks, windows)
        owners = codebooks.get("owner", TextBook())
        replaced = [owners.add(key) for key in file.without]
        read = tables.reader(opened, settings, codebooks | {"owner": owners}, windows)
        unwanted = {} if "owner" in codebooks else {"owner": None}
        return lambda section: (
            cells.where(~np.isin(cells["owner"], replaced)).replace(unwanted)
            for cells in read(section)
        )

    def all_counts(self, windows: Windows = ALL) -> list[File]:
        """The files of counts that touch some windows, committed or loose, in time order."""
        files = [*self.counts, *(format1.counts_file(*item) for item in self.loose.items())]
        near = [file for file in files if file.span and sealed.overlaps(file.span, windows)]
        return sorted(near, key=lambda file: list(file.span or ()))


def consistently[T](backend: Backend, read: Callable[[View], T]) -> T:
    """`read` of one view. It starts again if a file is deleted under it."""
    lost: list[str] = []
    while True:
        try:
            return read(View(backend))
        except FileNotFoundError as error:
            if lost.count(error.filename) == 2:
                raise DamagedError(f"{error.filename} is missing from the store") from None
            lost.append(error.filename)


def existing(view: View) -> View:
    """An empty folder passes for a store that nothing has been written to yet."""
    backend = view.backend
    if not view.exists and not (
        isinstance(backend, Folder) and backend.root.is_dir() and not backend.list("")
    ):
        raise StoreError(f"there is no streamcm store at {view.backend.url}")
    return view
