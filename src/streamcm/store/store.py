"""Store: what writers and readers call."""

import functools
import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from streamcm import disk
from streamcm.errors import InputError
from streamcm.store import appending, compaction, corrections, keyed, pruning, totals
from streamcm.store.backend import Folder, connect
from streamcm.store.corrections import Forgotten
from streamcm.store.digest import digest
from streamcm.store.head import IDS, newest, thresholds_of
from streamcm.store.sources import OURS
from streamcm.store.sweeping import sweep
from streamcm.store.transaction import Transaction, transact
from streamcm.store.view import View, consistently, existing
from streamcm.timeline.encoder import Encoder
from streamcm.timeline.query import Query
from streamcm.timeline.settings import Settings
from streamcm.timeline.tables import ALL
from streamcm.timeline.timeline import Timeline
from streamcm.values import times
from streamcm.values.columns import as_column, cut
from streamcm.values.ids import as_ids
lazy from streamcm.store import listing, merging
lazy from streamcm.store.info import Info, info


class Store:
    """Timelines as immutable Parquet files, in a folder or under `s3://bucket/prefix`.

    Any number of processes may write, read and correct it at once. The first write makes the store
    and fixes its settings. For S3, `options` go to obstore's `S3Store`.
    """

    def __init__(self, location: str | os.PathLike[str] | Store, **options: Any) -> None:
        if isinstance(location, Store):
            options, location = location.options, location.url
        self.backend = connect(location, options)
        self.url: str = (
            str(self.backend.root) if isinstance(self.backend, Folder) else str(location)
        )
        self.options: dict[str, Any] = options
        self._streams: dict[int, tuple[str, Iterator[int]]] = {}

    def __repr__(self) -> str:
        return f"Store({self.backend.url!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(Store, self.url, **self.options), ()

    def viewed[T](self, read: Callable[[View], T]) -> T:
        """For the rest of streamcm: `read` of one view of a store that exists."""
        return consistently(self.backend, lambda view: read(existing(view)))

    # Writing

    def template(self, threshold: Any = None, model: Any = None, **given: Any) -> Timeline:
        """An empty Timeline for this store. The arguments are those of Timeline.

        Settings that are left out come from the store, and one that conflicts is an error.
        The model is the store's if it has only one, and the threshold is that model's latest.
        """
        unit = given.pop("time_unit", None)
        given = {name: value for name, value in given.items() if value is not None}

        def encoder(view: View) -> Encoder:
            if view.identity is None:
                return Encoder(Settings.of(**given), threshold, model, unit)
            settings = view.fitting(given)
            known = view.thresholds if None in (threshold, model) else {}
            name = next(iter(known)) or None if model is None and len(known) == 1 else model
            _, used = known.get(str(name or ""), (None, None))
            return Encoder(settings, used if threshold is None else threshold, name, unit)

        return Timeline.of(consistently(self.backend, encoder))

    def register(self, template: Timeline) -> None:
        """For the rest of streamcm: make the store, and note a model or threshold that is new to it."""

        def plan(change: Transaction) -> None:
            known = change.head.thresholds
            news = {
                m: each
                for m, each in thresholds_of(template).items()
                if known.get(m, [None, "?"])[1] != each[1]
            }
            change.head.thresholds = newest([known, news]) if news else known

        transact(self.backend, plan, template.settings)

    def write(self, timeline: Timeline, key: str | None = None, replace: bool = False) -> bool:
        """Add a Timeline's counts, durably. Returns whether the store changed.

        A `key` counts once: equal counts again change nothing, and other counts are an error
        unless `replace` is set.
        """
        if not isinstance(timeline, Timeline):
            kind = type(timeline).__name__
            raise InputError(f"a store holds Timelines, not a {kind}: see its to_parquet")
        if key is None:
            if replace:
                raise InputError("replace needs the key of the write to replace")
            fresh = os.urandom(12).hex(), itertools.count()
            stream, numbers = self._streams.setdefault(os.getpid(), fresh)
            self.append(timeline, stream, next(numbers))
            return True
        if not isinstance(key, str) or not key or key.startswith(OURS):
            raise InputError(f"key is {key!r}; expected text that does not start with {OURS!r}")
        plan = functools.partial(
            keyed.write, timeline=timeline, content=digest(timeline), key=key, replace=replace
        )
        if changed := transact(self.backend, plan, timeline.settings):
            compaction.tidy(self.backend)
        return changed

    def append(self, timeline: Timeline, stream: str, number: int) -> None:
        """Add one of a numbered series of writes. A number that was written before is ignored.

        It makes a retry safe as a key does. But a key stays apart for ever, so that it can be
        replaced, while compaction sums a stream: use this for writes that come every few seconds.
        """
        if not isinstance(number, int) or number < 0:
            raise InputError(f"number is {number!r}; expected a whole number from 0 up")
        appending.prepare(self.backend, timeline.settings)
        appending.write_counts(self.backend, timeline, stream, number)
        compaction.tidy(self.backend)

    def merge(
        self, *sources: Any, replace: bool = False, append: bool = False, skip_damaged: bool = False
    ) -> list[str]:
        """Add other stores and Timeline snapshot files. Doing so again changes nothing.

        Where they overlap what is here, `replace` lets them take its place and `append` counts
        both. `skip_damaged` leaves out damaged files. Returns a line on each source.
        """
        others = [
            os.fspath(s) if not isinstance(s, Store) and os.path.isfile(s) else Store(s).backend
            for s in sources
        ]
        lines = merging.merge(self.backend, others, replace, append, skip_damaged)
        compaction.tidy(self.backend)
        return lines

    # Reading

    def read(self, start: Any = None, end: Any = None) -> Timeline:
        """The totals of the predictions in [start, end). Score bins load when they are needed."""

        def ranged(view: View) -> Timeline:
            first = ALL[0] if start is None else view.settings.boundary(start, "start")
            stop = ALL[1] if end is None else view.settings.boundary(end, "end")
            return totals.timeline(view, (first, stop))

        return self.viewed(ranged)

    def totals(self) -> Timeline:
        """For the rest of streamcm: the all-time sums at little cost. Their windows mean nothing."""
        return self.viewed(lambda view: totals.timeline(view, only_sums=True))

    def info(self) -> Info:
        """Its settings, models, span, sources and size, and how fresh predictions and labels are."""
        return self.viewed(info)

    def unmatched(self, limit: int | None = None) -> pa.Table:
        """The `id`, `y_true` and `time` of labels that have no prediction."""
        return self.viewed(lambda view: totals.unmatched(view, limit))

    def rows(
        self, outcome: str | None = None, *, id: Any = None, top: int | None = 50,
        threshold: float | None = None, passed_by: Any = None, random: bool = False,
        start: Any = None, end: Any = None, last: Any = None, as_of: Any = None,
        where: Mapping[str, Any] | None = None, model: Any = None,
    ) -> pa.Table:  # fmt: skip
        """The logged payments, largest amounts first. docs/rows.md lists the columns.

        Parameters
        ----------
        outcome
            "tp", "fp", "fn", "tn", "unlabelled", or "unreviewed" for alerts that have no label.
        id
            In place of a list, all the predictions and labels of this payment.
        top
            How many to list. None is all.
        passed_by
            Only payments that this other model scored too, and raised no alert on.
        random
            A random sample in place of the largest amounts. It is the same on every call.
        threshold, start, end, last, as_of, where, model
            As for `Timeline.metrics`.
        """
        query = Query(start, end, last, as_of, None, where, model)
        wanted = listing.Wanted(outcome, threshold, passed_by, top, random)
        return self.viewed(lambda view: listing.rows(view, query, wanted, id))

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the totals as one tidy Parquet file: the table of `Timeline.to_arrow`."""
        if Path(path).resolve().is_relative_to(Path(self.url).resolve()):
            raise InputError(
                f"{path} is inside the store, where it could do harm: choose another folder"
            )
        write = functools.partial(pq.write_table, self.read().to_arrow(), write_page_checksum=True)
        disk.publish(Path(path), write, overwrite=True)

    # Correcting and upkeep

    def delete(
        self, start: Any, end: Any, where: Mapping[str, Any] | None = None, model: Any = None,
        *, dry_run: bool = False,
    ) -> int:  # fmt: skip
        """Take out the predictions in [start, end), however they were written. Returns how many.

        `where` and `model` narrow it as they do `Timeline.metrics`. A merge does not bring them
        back, and the right data can be ingested in their place. `dry_run` only counts them.
        """
        if start is None or end is None:
            raise InputError("delete needs both `start` and `end`")
        timeline = self.read(start, end)
        selection = timeline.select(Query(start, end, where=where, model=model))
        rows = int(selection.within(selection.decisions(None, []))["n"].sum())
        if dry_run or not rows:
            return rows
        gone = corrections.cut_of(timeline.settings, start, end, where, model)
        compaction.compact(self.backend, whole=False)
        return transact(self.backend, functools.partial(corrections.delete, cut=gone))

    def forget(self, ids: Any, *, dry_run: bool = False) -> Forgotten:
        """Erase ids from every file of the store, and from whatever brings them again.

        Their counts stay. Returns how many of the `ids` the store held, and in how many `rows`.
        `dry_run` only counts them.
        """
        column = as_column([ids] if isinstance(ids, str | int) else ids, "ids")
        if not len(column):
            raise InputError("there are no ids to forget")
        rows = corrections.erasures(as_ids(cut(column, 0, len(column))).unique())
        held = self.viewed(lambda view: corrections.held(totals.opened_logs(view), rows))
        if dry_run:
            return held
        gone = transact(self.backend, functools.partial(corrections.forget, rows=rows))
        self.viewed(sweep)
        if isinstance(self.backend, Folder):  # a writer whose draft goes writes it again
            for draft in self.backend.root.glob(f"{IDS}/.*.tmp"):
                draft.unlink(missing_ok=True)
        return gone

    def alter(
        self, add_by: Any = (), matures: Any = None, presume: Any = None, keep_ids: Any = None
    ) -> bool:
        """Add segments, which are null in older rows, or change a setting. Returns whether any did.

        With `keep_ids`, such as "150d", ids are pruned unasked after that long; "forever" ends
        that. Writers that have the earlier settings go on working.
        """
        if self.viewed(lambda view: view.identity) is None:
            raise InputError(f"{self.backend.url} has no settings yet: ingest predictions first")
        return transact(
            self.backend,
            lambda change: corrections.alter(change, add_by, matures, presume, keep_ids),
        )

    def compact(self) -> None:
        """Fold everything into few files. Writers compact unasked, so this is never required."""
        self.viewed(lambda view: None)
        compaction.compact(self.backend, whole=True)

    def prune(self, before: Any = None) -> int:
        """Drop the logged ids of final windows, or of those `before` a time. No count changes.

        Returns the number of logged rows that are gone.
        """
        settings, event = self.viewed(lambda view: (view.settings, view.latest_event))
        step = settings.step
        limits = [] if before is None else [settings.boundary(before, "before") * step]
        if limits and limits[0] > times.now():
            raise InputError(
                f"before is {before!r}, which is yet to come: give a time that has passed"
            )
        if settings.matures is not None:
            limits.append(((event or times.now()) // step * step - settings.matures) // step * step)
        if not limits:
            raise InputError(
                "the store has no matures, so no window is known to be final: give `before`"
            )
        compaction.compact(self.backend, whole=False)
        return transact(self.backend, functools.partial(pruning.prune, before=min(limits)))
