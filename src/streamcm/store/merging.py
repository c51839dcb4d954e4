"""Adds stores and snapshot files to a store, so that each count arrives once.

Another store's sources keep their keys. Its unkeyed writes have been summed, so they arrive as one
source under its id, which a later merge replaces. Its logs are copied and joined anew.
"""

import dataclasses
import os
from collections.abc import Iterator, Sequence

import numpy as np

from streamcm.counts.cells import Cells
from streamcm.disk import LocalBlob
from streamcm.errors import InputError
from streamcm.sealed import Sealed
from streamcm.store import identity, keyed, versions
from streamcm.store.backend import Backend
from streamcm.store.digest import digest
from streamcm.store.hashing import fingerprint
from streamcm.store.head import IDS, newest, stream_of, united
from streamcm.store.merged_logs import MergedLogs
from streamcm.store.overlap import Admission, Offer
from streamcm.store.recovery import Rescued
from streamcm.store.samples import Sample
from streamcm.store.sources import FILES, JOINED, KEYS, PRUNED, Cut, Origin, Source
from streamcm.store.transaction import Transaction, transact
from streamcm.store.view import View, consistently, existing
from streamcm.timeline.settings import Settings
from streamcm.timeline.tables import SECTIONS
from streamcm.timeline.timeline import Timeline


def merge(
    backend: Backend,
    others: Sequence[Backend | str],
    replace: bool,
    append: bool,
    skip_damaged: bool,
) -> list[str]:
    """`others` are stores, and paths of snapshots. Returns a line on each."""
    if not others:
        raise InputError("there is nothing to merge")
    snapshots = {path: _snapshot(path) for path in others if isinstance(path, str)}
    stores = [other for other in others if not isinstance(other, str)]

    def views() -> list[View]:
        return [
            existing(Rescued(b) if skip_damaged else consistently(b, lambda view: view))
            for b in stores
        ]

    named = {path: timeline.settings for path, (timeline, _) in snapshots.items()}
    named |= {view.backend.url: view.settings for view in views() if view.identity}
    target = consistently(backend, lambda view: view)
    widest = max(named.values(), key=lambda settings: len(settings.by), default=None)
    history = target.history if target.identity or widest is None else [widest]
    for name, settings in named.items():
        _check_fit(history, settings, name, backend.url)

    def plan(change: Transaction) -> list[str]:
        return _Merge(change, replace, append).run(snapshots, views())

    return transact(backend, plan, history[-1] if named else None)


def _check_fit(history: Sequence[Settings], settings: Settings, name: str, url: str) -> None:
    """A store that lacks a segment fits: its rows have null there."""
    if extra := [segment for segment in settings.by if segment not in history[-1].by]:
        raise InputError(
            f"{name} has the segment {extra[0]!r}, and {url} has not: by differs. "
            f"Add it first, with streamcm alter --add-by"
        )
    try:
        identity.check_fit(
            [dataclasses.replace(each, by=settings.by) for each in history], settings, url
        )
    except InputError as error:
        is_alterable = "matures" in str(error) or "presume" in str(error)
        way_out = ". Make them equal with streamcm alter" * is_alterable
        raise InputError(f"{name}: {error}{way_out}") from None


def _snapshot(path: str) -> tuple[Timeline, str]:
    file = Sealed(LocalBlob(path))
    if "defaults" not in file.footer:
        raise InputError(f"{path} is not a Timeline's snapshot, and a store holds nothing else")
    return Timeline.from_snapshot(file), fingerprint(file.footer["id"])


class _Merge:
    def __init__(self, change: Transaction, replace: bool, append: bool) -> None:
        self.change, self.replace, self.append = change, replace, append
        self.before = _sources(change.view) if change.view.identity else {}
        self.admission = Admission(dict(self.before), change.settings.step, replace, append)
        self.known = self.admission.known
        self.homes: dict[str, View | Timeline] = {}  # where the cells of each new source are
        self.cuts: dict[str, list[Cut]] = self.admission.cuts  # that its cells have not had yet

    def run(self, snapshots: dict[str, tuple[Timeline, str]], views: Sequence[View]) -> list[str]:
        change = self.change
        if any(view.has_ids for view in views):
            change.absorb_logs()
        lines = self._take_snapshots(snapshots)
        logs = MergedLogs(change, self.append)
        lines += [line for view in views for line in self._take_store(view, logs)]
        for key, source in self.known.items():
            if source is self.before.get(key):
                continue
            change.put(source)
            if key in self.before:
                cuts = (
                    [Cut.of(self.before[key].windows, {})] if key in self.homes else self.cuts[key]
                )
                change.cut(None if key == change.view.own_key else key, cuts)
        if self.cuts[change.view.own_key]:
            change.absorb_counts()
        for key, home in self.homes.items():
            if isinstance(home, Timeline):
                keyed.add_timeline(change, home, key, self.cuts[key])
        for view in views:
            keys = [key for key, home in self.homes.items() if home is view]
            for section in SECTIONS if keys else ():
                change.add_summed(
                    section, self._cells(view, keys, section), {k: self.cuts[k] for k in keys}
                )
        return lines

    def _cells(self, view: View, keys: Sequence[str], section: str) -> Iterator[Cells]:
        owners = self.change.codebooks["owner"]
        own, wanted = owners.add(view.own_key), [owners.add(key) for key in keys]
        for file in view.all_counts():
            for cells in view.reader(file, self.change.codebooks, settings=self.change.settings)(
                section
            ):
                owner = np.where(cells["owner"] == 0, own, cells["owner"])
                yield cells.replace({"owner": owner}).where(np.isin(owner, wanted))

    def _take_snapshots(self, snapshots: dict[str, tuple[Timeline, str]]) -> list[str]:
        # Two shards may well have equal counts, so counts alone do not make a file a repeat.
        # Its id does, in a copy, and so do equal counts at the same path, from a shard run again.
        earlier = {
            (s.origin.path, s.digests[-1][0]): s.origin.content
            for s in self.known.values()
            if s.origin and s.digests
        }
        offers, step = {}, self.change.settings.step
        for name, (timeline, content) in snapshots.items():
            if timeline.n:
                path, counts, cells = os.path.realpath(name), digest(timeline), timeline.cells()
                origin = Origin(
                    name,
                    path,
                    earlier.get((path, counts[0]), content),
                    timeline.models,
                    is_snapshot=True,
                )
                sample = Sample.of_windows(
                    cells["window"].astype(np.int64), cells["n"], step, -(2**62), 2**62
                )
                offers[name] = Offer(origin, sample, {"model": timeline.models}, digests=[counts])
        self.admission.admit(list(offers.values()))
        self.homes |= {offer.key: snapshots[name][0] for name, offer in offers.items() if offer.key}
        return [
            f"{name}: {offers[name].outcome if name in offers else 'has no rows; nothing changed'}"
            for name in snapshots
        ]

    def _take_store(self, view: View, logs: MergedLogs) -> list[str]:
        url, before, theirs = view.backend.url, dict(self.known), _sources(view)
        lines = [
            f"{url}: left out the damaged {name}"
            + ", and the counts of its rows" * name.startswith(f"{IDS}/")
            for name in view.damaged
        ]
        nothing = "nothing intact is new" if lines else "already merged"
        days = logs.days(view)
        new_files = []
        for key, source in theirs.items():
            if key in self.known:
                self._update(view, self.known[key], source)
            elif source.origin:
                new_files.append(source)
            elif not key.startswith(PRUNED):
                versions.check_writers(source, self.known.values(), url)
                self._take(view, source)
            elif (cuts := logs.known_part(view, source, days, before)) is not None:
                self._take(view, source, cuts)
        self._take_files(view, new_files, theirs)
        versions.check_replacements(self.known, self.cuts, self.change.settings.step, url)
        lines += logs.check_changes(view, days, before)
        if logs.can_copy(view):
            self.homes[JOINED] = view
        rows = logs.take(view, days, before.get(view.own_key))
        head = self.change.head
        head.thresholds = newest([head.thresholds, view.thresholds])
        if rows or any(source is not before.get(key) for key, source in self.known.items()):
            outcome = "merged" + f", with {rows:,} new logged rows" * bool(rows)
        else:
            outcome = f"{nothing}; nothing changed"
        own, names = self.known.get(view.own_key), [file.name for file in view.head.in_folder(IDS)]
        if (
            own
            and own.key != self.change.view.own_key
            and (own.days or {}, [*own.logs]) != (days, names)
        ):
            self.known[own.key] = dataclasses.replace(own, days=days, logs=names)
        return [f"{url}: {outcome}", *lines]

    def _take(self, view: View, source: Source, cuts: Sequence[Cut] = ()) -> None:
        self.known[source.key], self.homes[source.key] = source, view
        self.cuts[source.key] = [*cuts]

    def _take_files(self, view: View, sources: Sequence[Source], theirs: dict[str, Source]) -> None:
        """The other store has settled how its own files overlap. Those that it lacks are the question."""
        step, offers = self.change.settings.step, {}
        for source in sources:
            assert source.origin is not None
            values = {"model": source.origin.models}
            if sample := source.left(step, values):
                offers[source.key] = Offer(source.origin, sample, values)
        shared = {key: self.known.pop(key) for key in theirs if key in self.known}
        self.admission.settle(list(offers.values()), lambda source: False)
        self.known |= shared
        for source in sources:
            cuts = offers[source.key].cuts if source.key in offers else ()
            self._take(view, source.with_cuts(cuts), cuts)

    def _update(self, view: View, old: Source, source: Source) -> None:
        url = view.backend.url
        settled = versions.settle(old, source, url, self.replace)
        if not settled.is_theirs:
            self.known[old.key] = settled.source
            self.cuts[old.key] += settled.cuts
        elif old.key == self.change.view.own_key:
            raise InputError(
                f"{url} is or has a copy of the destination that has been written to since"
            )
        else:
            self._take(view, settled.source, settled.cuts)


def _sources(view: View) -> dict[str, Source]:
    """All of them, and the store's own unkeyed writes as one more."""
    known = view.sources(KEYS) | view.sources(FILES)
    if view.identity:
        streams = united([view.head.streams, *map(stream_of, view.loose_counts)])
        known[view.own_key] = dataclasses.replace(
            known.get(view.own_key, Source(view.own_key)), streams=streams
        )
    return known
