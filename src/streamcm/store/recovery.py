"""A view of whatever is intact in a damaged store."""

import dataclasses
import functools
from collections.abc import Sequence

from streamcm import sealed
from streamcm.sealed import DamagedError, Sealed
from streamcm.store import format1, identity
from streamcm.store.backend import Backend
from streamcm.store.head import COUNTS, HEADS, IDS, SOURCES, File, Head, generation_of
from streamcm.store.identity import Identity
from streamcm.store.samples import Sample
from streamcm.store.sources import FILES, JOINED, KEYS, OURS, Origin, Source
from streamcm.store.view import View, files_in
from streamcm.timeline.settings import Settings
from streamcm.timeline.tables import ALL, Windows


class Rescued(View):
    """Every byte is checked first. `damaged` names the files that are left out."""

    def __init__(self, backend: Backend) -> None:
        self.damaged: list[str] = []
        self._lost_spans: list[Sequence[int] | None] = []
        self._is_checked = False
        self._checked: dict[str, bool] = {}
        super().__init__(backend)
        lost = [file for file in self.head.files if not self._is_intact(file.name)]
        self.head.files = [file for file in self.head.files if file not in lost]
        self.loose_counts = list(filter(self._is_intact, self.loose_counts))
        self.loose_logs = list(filter(self._is_intact, self.loose_logs))
        self._lost_spans = [file.span for file in lost if file.kind == COUNTS]
        self._is_checked = True

    def _is_intact(self, name: str) -> bool:
        if name not in self._checked:
            try:
                file = self.open(name)
                for index in range(len(file.groups)):
                    file.group(index, [])
            except DamagedError, FileNotFoundError:
                self.damaged.append(name)
            self._checked[name] = name not in self.damaged
        return self._checked[name]

    def open_all(self, names: list[str]) -> dict[str, Sealed]:
        return super().open_all(list(filter(self._is_intact, names)))

    def _read_head(self) -> Head:
        for name in sorted(self.heads, key=generation_of, reverse=True):
            try:
                # In format 1, a head before the last is only a file of counts.
                if generation_of(name) == self.generation or self.open(name).footer["format"] > 1:
                    return self.head_in(name)
            except DamagedError:
                self._is_intact(name)
        # After a sweep, the files that are there are those that count.
        names = [*self.heads, *self.listed, *files_in(self.backend, SOURCES)]
        numbered = [n for n in names if n.startswith(HEADS) or "/part_" in n or "/run-" in n]
        files = self.open_all([name for name in numbered if generation_of(name) <= self.generation])
        self.old_files = {name: file for name, file in files.items() if name.startswith(HEADS)}
        head = format1.head(
            self.old_files, {n: f for n, f in files.items() if n.startswith(IDS)}, {}
        )
        for name, file in files.items():
            if name.startswith(COUNTS):
                head.files.append(format1.counts_file(name, file))
            elif name.startswith(SOURCES):
                head.files.append(File(name, file.footer["of"], 0, 0, None))
        return head

    def _read_identity(self) -> Identity | None:
        try:
            return super()._read_identity()
        except DamagedError:
            files = self.open_all(
                [name for name in [*self.listed, *self.heads] if not name.startswith(IDS)]
            )
            footers = [
                file.footer["settings"] for file in files.values() if "settings" in file.footer
            ]
            if not footers:
                raise
            self.damaged.append(identity.NAME)
            return Identity(
                self.head.store or self.backend.url,
                Settings.of(**max(footers, key=lambda each: len(each["by"]))),
            )

    def sources(
        self, kind: str, windows: Windows = ALL, key: str | None = None
    ) -> dict[str, Source]:
        """One that may have lost cells no longer passes for its content, so it can be sent again."""
        known = super().sources(kind, windows, key)
        if not self._is_checked:
            return known
        for name, source in known.items():
            if any(sealed.overlaps(span, source.windows) for span in self._lost_spans):
                origin = source.origin and source.origin._replace(content=f"a part of {name}")
                known[name] = dataclasses.replace(source, digests=(), origin=origin)
        return {name: each for name, each in self._orphans.items() if each.kind == kind} | known

    @functools.cached_property
    def _orphans(self) -> dict[str, Source]:
        """Stand-ins for the sources of cells whose entry is lost."""
        listed = {JOINED, *View.sources(self, FILES), *View.sources(self, KEYS)}
        step, orphans = self.settings.step, {}
        rows = format1.rows_by_owner(functools.partial(self.reader, file) for file in self.counts)
        for key in rows.keys() - listed:
            window, models = rows[key]["window"], [name or None for name in self.thresholds]
            orphans[key] = Source(key, (int(window[0]), int(window[-1]) + 1))
            if key.startswith(f"{OURS}file/"):
                sample = Sample.of_windows(window, rows[key]["n"], step, -(2**62), 2**62)
                origin = Origin("a recovered file", None, key, models or [None])
                orphans[key] = dataclasses.replace(orphans[key], origin=origin, sample=sample)
        return orphans
