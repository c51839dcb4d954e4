"""Adds stores and snapshot files to a store, so that each count arrives once.

A source's keyed writes keep their keys. Its unkeyed ones have been summed, so they arrive as one
write under the source's id, which a later merge replaces. Its id logs are copied and joined anew.
"""

import functools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from streamcm.counts.cells import Cells
from streamcm.disk import LocalBlob
from streamcm.errors import InputError
from streamcm.sealed import Json, Sealed
from streamcm.store import identity
from streamcm.store.batch import Batch
from streamcm.store.digest import digest, fingerprint, same
from streamcm.store.files import Counted, admit
from streamcm.store.join import Logs
from streamcm.store.journal import Journal
from streamcm.store.view import JOINED, OURS, View, consistently, includes, newest, united
from streamcm.timeline import tables
from streamcm.timeline.settings import Settings, recoding
from streamcm.timeline.timeline import Timeline
from streamcm.values.codebook import TextBook
lazy from streamcm.store.store import Store


def merge(
    store: Store, sources: Sequence[Any], replace: bool, append: bool, skip_damaged: bool
) -> list[str]:
    if not sources:
        raise InputError("there is nothing to merge")
    merger = _Merger(store, replace, append)
    for source in sources:
        if not hasattr(source, "_backend"):
            merger.add_snapshot(os.fspath(source))
        elif skip_damaged:
            skipped: list[str] = []
            merger.add_store(View(source._backend, skipped))
            merger.notes += [f"{source.url}: left out the damaged {name}" for name in skipped]
        else:
            source._viewed(merger.add_store)
    return merger.commit()


class _Merger:
    def __init__(self, store: Store, replace: bool, append: bool) -> None:
        self.store, self.replace, self.append = store, replace, append
        self.target = consistently(store._backend, lambda view: view)
        self.batch: Batch | None = None
        self.journal: Journal | None = None
        self.files: list[Counted] = []
        self.offers: list[tuple[str, str, Json, int]] = []  # source, key, entry and part
        self.changed: dict[str, bool] = {}
        self.notes: list[str] = []
        self.needs_settings = False  # logged predictions mean nothing without them

    def _batch(self, settings: Settings, name: str) -> Batch:
        if self.batch is None:
            self.batch = Batch(self.target.settings if self.target.identity else settings)
        try:
            identity.check_fit(self.batch.settings, settings, self.store._backend.url)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        return self.batch

    def add_snapshot(self, path: str) -> None:
        file = Sealed(LocalBlob(path))
        if "defaults" not in file.footer:
            raise InputError(f"{path} is not a Timeline's snapshot, and a store holds nothing else")
        timeline = Timeline.from_snapshot(file)
        batch, step = self._batch(timeline.settings, path), timeline.settings.step
        batch.add_timeline(part := batch.new_part(), timeline)
        cells = timeline.piles()[0].chunks(), timeline.piles()[1].chunks()
        counts = digest(cells, timeline.settings, timeline.codebooks)
        first, last = file.footer["windows"] or (0, 0)
        # Two shards may well have equal counts, so counts alone do not make a file a repeat.
        # Its id does, in a copy, and so do equal counts at the same path, from a shard run again.
        where, content = os.path.realpath(path), fingerprint(file.footer["id"])
        content = self._snapshots.get((where, counts[0]), content)
        times = first * step, (last + 1) * step - 1
        self.files.append(
            Counted(path, where, content, part, timeline.n, *times, counts, timeline.models)
        )

    @functools.cached_property
    def _snapshots(self) -> dict[tuple[str, str], str]:
        return {
            (entry["file"]["path"], entry["digest"][0]): key.rpartition("/")[2]
            for key, entry in self.target.entries.items()
            if "file" in entry and entry["digest"]
        }

    def add_store(self, view: View) -> None:
        url = view.backend.url
        settings = view.settings if view.identity or self.batch is None else self.batch.settings
        if view.identity is None and self.target.identity is not None:
            settings = self.target.settings
        batch = self._batch(settings, url)
        if view.head.pruned is not None and (self.target.files or self.target.logs):
            raise InputError(
                f"{url} has been pruned, so its predictions cannot be told from those that the "
                "destination has: merge it into a new store"
            )
        own = f"{OURS}store/{view.identity.id if view.identity else ''}"
        streams = united(file.footer["streams"] for file in view.files.values())
        entries = dict(view.entries)
        if streams or view.head.pruned is not None:
            entries[own] = {"digest": None, "streams": streams}
        parts = {key: batch.new_part() for key in entries}
        codebooks = view.settings.new_codebooks() | {"owner": TextBook([None, JOINED, *entries])}
        table = np.array([parts.get(own, 0), 0, *parts.values()], np.int32)

        def cells(chunks: Iterator[Cells]) -> Iterator[Cells]:
            for chunk in chunks:
                owner = table.take(chunk["owner"])
                known = {name: codebooks[name] for name in batch.codebooks}
                recode = recoding(
                    view.settings.labels, known, batch.settings.labels, batch.codebooks
                )
                yield recode(chunk.replace({"owner": owner}).where(owner > 0))

        for file in view.files.values():
            read = view.reader(file, codebooks, owners=True)
            batch.add(None, cells(read(tables.DECISIONS)), cells(read(tables.SCORES)))
        logs = Logs(view, batch.settings, batch.codebooks).all
        self.journal = self.journal or Journal(batch.settings, batch.codebooks)
        for run in logs:
            self.journal.add_run(run)
        if logs and view.identity:
            self.needs_settings = True
        batch.thresholds = newest([batch.thresholds, view.thresholds])
        self.offers += [(url, key, entry, parts[key]) for key, entry in entries.items()]
        self.changed[url] = False

    def _plan(self, view: View) -> tuple[dict[int, str], dict[str, Json]]:
        keys, entries = admit(self.files, view.entries, self.replace, self.append)
        known, taken = dict(view.entries), {}
        if view.identity is not None:
            streams = united(file.footer["streams"] for file in view.files.values())
            known[own := f"{OURS}store/{view.identity.id}"] = {"digest": None, "streams": streams}
        for url, key, entry, part in self.offers:
            if key not in known or self._is_newer(url, key, entry, known[key]):
                if view.identity is not None and key == own:
                    raise InputError(
                        f"{url} is a copy of the destination that has been written to since"
                    )
                known[key] = entries[key] = entry
                taken[key], self.changed[url] = part, True
        return keys | {part: key for key, part in taken.items()}, entries

    def _is_newer(self, url: str, key: str, entry: Json, old: Json) -> bool:
        if "streams" in entry:
            if includes(old["streams"], entry["streams"]):
                return False
            if not includes(entry["streams"], old["streams"]):
                raise InputError(
                    f"{url} is a copy of a store merged here, and both were written to since"
                )
            return True
        if "file" in entry:  # the same rows, which may have been retired or counted afresh
            return bool(entry["revision"] > old["revision"])
        if same(entry["digest"], old["digest"]):
            return False
        if len(entry["history"]) >= len(old["history"]) and any(
            same(old["digest"], h) for h in entry["history"]
        ):
            return True
        if any(same(entry["digest"], h) for h in old["history"]):
            return False
        if not self.replace:
            raise InputError(
                f"{url} has the key {key!r} with other counts than are known under it: "
                "pass --replace to take them in their place"
            )
        entry["history"] = [*entry["history"], old["digest"]]
        return True

    def commit(self) -> list[str]:
        assert self.batch is not None
        self._plan(self.target)  # any refusal comes before any write
        if self.needs_settings:
            self.store._settle(self.batch.settings)
        self.store._commit(self.batch, self._plan)
        logged = self.journal is not None and self.store._log_if_new(self.journal)
        lines = [f"{file.name}: {file.outcome}" for file in self.files]
        for url, changed in self.changed.items():
            lines.append(
                f"{url}: {'merged' if changed or logged else 'already merged; nothing changed'}"
            )
        return lines + self.notes
