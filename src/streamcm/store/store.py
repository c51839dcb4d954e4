"""Store: what writers and readers call."""

import contextlib
import functools
import itertools
import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from streamcm import disk, sealed
from streamcm.errors import InputError, StoreError
from streamcm.sealed import Json
from streamcm.store import compaction, identity, runs, totals
from streamcm.store.backend import Folder, connect
from streamcm.store.batch import Batch, thresholds
from streamcm.store.digest import digest, fingerprint, same
from streamcm.store.join import Logs
from streamcm.store.journal import Journal
from streamcm.store.view import COUNTS, IDS, OURS, View, consistently, files_in
from streamcm.timeline import tables
from streamcm.timeline.encoder import Encoder
from streamcm.timeline.query import Query
from streamcm.timeline.settings import Settings
from streamcm.timeline.timeline import Timeline
from streamcm.values import times
lazy from streamcm.store.merging import merge

logger = logging.getLogger("streamcm")

# What to commit, given a view: the key of each part of a batch, and the entries of those keys.
type Plan = Callable[[View], tuple[dict[int, str], dict[str, Json]]]


class Store:
    """Timelines as immutable Parquet files, in a folder or under `s3://bucket/prefix`.

    Any number of processes may write, read and compact at once. The first write makes the store
    and fixes its settings. For S3, `options` go to obstore's `S3Store`.
    """

    def __init__(self, location: str | os.PathLike[str] | Store, **options: Any) -> None:
        if isinstance(location, Store):
            options, location = location._options, location.url
        self._backend = connect(location, options)
        self.url: str = (
            str(self._backend.root) if isinstance(self._backend, Folder) else str(location)
        )
        self._options: dict[str, Any] = options
        self._streams: dict[int, tuple[str, Iterator[int]]] = {}

    def __repr__(self) -> str:
        return f"Store({self._backend.url!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(Store, self.url, **self._options), ()

    def template(self, threshold: Any = None, model: Any = None, **given: Any) -> Timeline:
        """An empty Timeline for this store. The arguments are those of Timeline.

        Identity that are left out come from the store, and one that conflicts is an error.
        The model is the store's if it has only one, and the threshold is that model's latest.
        """
        unit = given.pop("time_unit", None)
        given = {name: value for name, value in given.items() if value is not None}
        view = consistently(self._backend, lambda view: view)
        if view.identity is None:
            return Timeline.of(Encoder(Settings.of(**given), threshold, model, unit))
        settings = Settings.of(**view.settings.to_json() | given)
        identity.check_fit(view.settings, settings, self._backend.url)
        known = view.thresholds
        if model is None and len(known) == 1:
            model = next(iter(known)) or None
        if threshold is None:
            _, threshold = known.get(str(model or ""), (None, None))
        return Timeline.of(Encoder(view.settings, threshold, model, unit))

    def _settle(self, settings: Settings) -> None:
        """Make the store if it is new. Refuse counts that do not fit it."""
        found = identity.read(self._backend)
        if found is None:
            for name in consistently(self._backend, lambda view: view.new_logs):
                with contextlib.suppress(FileNotFoundError):  # another writer has made the store
                    labels = sealed.Sealed(self._backend.open(name)).footer["labels"]
                    identity.check_labels(Settings.of(labels=labels), settings, self._backend.url)
            found = identity.create(self._backend, settings)
        identity.check_fit(found.settings, settings, self._backend.url)

    def register(self, template: Timeline) -> None:
        """Make the store, and note a model or a threshold that is new to it."""
        self._settle(template.settings)
        known = consistently(self._backend, lambda view: view.thresholds)
        for model, (_, threshold) in thresholds(template).items():
            if model not in known or known[model][1] != threshold:
                self.write(template)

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
        batch = Batch(timeline.settings)
        part = batch.new_part()
        batch.add_timeline(part, timeline)
        content = digest(
            [batch.decisions.chunks(), batch.scores.chunks()], batch.settings, batch.codebooks
        )

        def plan(view: View) -> tuple[dict[int, str], dict[str, Json]]:
            old = view.entries.get(key)
            # A small correction beside a huge sum looks like rounding, and must still replace.
            if old and (old["digest"] == content if replace else same(old["digest"], content)):
                return {}, {}
            if old and not replace:
                raise InputError(
                    f"the key {key!r} is in the store with other counts: "
                    "pass replace=True to put these in their place"
                )
            history = [*old["history"], old["digest"]][-20:] if old else []
            return {part: key}, {key: {"digest": content, "history": history}}

        return self._commit(batch, plan)

    def append(self, timeline: Timeline, stream: str, number: int) -> None:
        """Add one of a numbered series of writes. A number that was written before is ignored.

        It makes a retry safe as a key does. But a key stays apart for ever, so that it can be
        replaced, while compaction sums a stream: use this for writes that come every few seconds.
        """
        self._append(timeline, stream, number)
        self._tidy()

    def _append(self, timeline: Timeline, stream: str, number: int) -> None:
        if not isinstance(number, int) or number < 0:
            raise InputError(f"number is {number!r}; expected a whole number from 0 up")
        self._settle(timeline.settings)
        writer, used = fingerprint(stream)[:20], thresholds(timeline)
        footer = {"entries": {}, "streams": {writer: [[number, number]]}, "thresholds": used}
        cells = {
            tables.DECISIONS: timeline.piles()[0].sums(),
            tables.SCORES: timeline.piles()[1].chunks(),
        }
        with contextlib.suppress(FileExistsError):
            self._backend.create(
                f"{COUNTS}/s-{writer}-{number}.parquet",
                lambda file: tables.write(
                    file, timeline.settings, timeline.codebooks, cells, footer
                ),
            )

    def _commit(self, batch: Batch, plan: Plan) -> bool:
        """Write until a fresh view leaves nothing to write.

        The file's name holds its keys' versions, so of two writers of one key, one creates it.
        Only a fresh view shows that the name had not been used, compacted and deleted meanwhile.
        """
        changed = False
        while True:
            view = consistently(self._backend, lambda view: view)
            if view.identity is not None:
                identity.check_fit(view.settings, batch.settings, self._backend.url)
            keys, entries = plan(view)
            if not entries:
                break
            self._settle(batch.settings)
            versions = {key: view.version(key) + 1 for key in sorted(entries)}
            entries = {
                key: entries[key] | {"version": version} for key, version in versions.items()
            }
            with contextlib.suppress(FileExistsError):
                name = f"{COUNTS}/k-{fingerprint(versions)}.parquet"
                self._backend.create(name, batch.writer(keys, entries))
                changed = True
        if changed:
            self._tidy()
        return changed

    def _log(self, journal: Journal) -> None:
        """Writing the same rows twice does no harm, as the join drops duplicates."""
        if journal.earliest is not None:
            self._settle(journal.settings)
        elif found := identity.read(self._backend):
            identity.check_labels(found.settings, journal.settings, self._backend.url)
        self._backend.create(f"{IDS}/new-{os.urandom(12).hex()}.parquet", journal.write)

    def _log_if_new(self, journal: Journal) -> bool:
        def gains(view: View) -> bool:
            if view.identity is not None:
                identity.check_labels(view.settings, journal.settings, self._backend.url)
            pruned, earliest = view.head.pruned, journal.earliest
            if pruned is not None and earliest is not None and earliest < pruned:
                raise InputError(
                    f"there are predictions from {times.iso(earliest)}, but the ids before "
                    f"{times.iso(pruned)} are pruned, so duplicates among them could not be told"
                )
            codebooks = view.settings.new_codebooks() | journal.codebooks
            return Logs(view, journal.settings, codebooks).would_gain(journal.scan(False))

        if not consistently(self._backend, gains):
            return False
        self._log(journal)
        self._tidy(now=True)
        return True

    def _tidy(self, now: bool = False, largest: int = 1 << 30) -> None:
        """The write has succeeded. An error here would make its caller repeat it."""
        try:
            if now or compaction.is_due(self._backend):
                compaction.compact(self._backend, largest=largest)
        except FileNotFoundError:  # another compaction has just finished
            pass
        except OSError as error:
            logger.warning("%s could not be compacted: %s", self._backend.url, error)

    def _viewed[T](self, read: Callable[[View], T]) -> T:
        def checked(view: View) -> T:
            backend = self._backend
            is_blank = (
                isinstance(backend, Folder) and backend.root.is_dir() and not backend.list("")
            )
            if view.identity is None and not is_blank and not files_in(backend, IDS):
                raise StoreError(f"there is no streamcm store at {backend.url}")
            return read(view)

        return consistently(self._backend, checked)

    def read(self, start: Any = None, end: Any = None) -> Timeline:
        """The totals of the predictions in [start, end). Score bins load when they are needed."""
        return self._viewed(lambda view: totals.totals(view, start, end))

    def compact(self) -> None:
        """Sum everything into one file. Writers compact unasked, so this is never required."""
        self._viewed(lambda view: None)
        compaction.compact(self._backend, whole=True)

    def prune(self, before: Any = None) -> int:
        """Drop the logged ids of final windows, or of those `before` a time. No count changes.

        Returns the number of logged rows that are gone.
        """
        selection = self.read().select(Query())
        settings = selection.settings
        limits = [] if before is None else [settings.boundary(before, "before")]
        if settings.matures is not None:
            limits.append((selection.reached - settings.matures) // settings.step)
        if not limits:
            raise InputError(
                "the store has no matures, so no window is known to be final: give before"
            )

        def logged(view: View) -> int:
            return sum(run.size for run in Logs(view, settings, settings.new_codebooks()).all)

        rows = self._viewed(logged)
        if rows:
            compaction.compact(self._backend, whole=True, prune=min(limits) * settings.step)
        return max(rows - self._viewed(logged), 0)

    def unmatched(self, limit: int | None = None) -> pa.Table:
        """The `id`, `y_true` and `time` of labels that have no prediction."""

        def find(view: View) -> pa.Table:
            logs = Logs(view, view.settings, view.settings.new_codebooks())
            return totals.unmatched(logs, runs.merged(logs.all, True), [], view.settings, limit)

        return self._viewed(find)

    def _unmatched_summary(self, journal: Journal | None) -> tuple[int, list[str]]:
        """How many there are, and a few among the labels of a journal, without a full scan."""

        def find(view: View) -> tuple[int, list[str]]:
            settings = journal.settings if journal else view.settings
            logs = Logs(view, settings, view.settings.new_codebooks())
            for _ in logs.changes():
                pass
            parts = journal.scan(True) if journal and logs.unmatched else iter(())
            return logs.unmatched, totals.unmatched(logs, parts, logs.all, settings, 3)[
                "id"
            ].to_pylist()

        return consistently(self._backend, find)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the totals as one tidy Parquet file: the table of `Timeline.to_arrow`."""
        table = self.read().to_arrow()
        write = functools.partial(pq.write_table, table, write_page_checksum=True)
        disk.publish(Path(path), write, overwrite=True)

    def merge(
        self, *sources: Any, replace: bool = False, append: bool = False, skip_damaged: bool = False
    ) -> list[str]:
        """Add other stores and Timeline snapshot files. Doing so again changes nothing.

        `replace` and `append` settle a key or a file that is known with other counts.
        `skip_damaged` leaves out damaged files. Returns a line on each source.
        """

        opened = [s if isinstance(s, Store) or os.path.isfile(s) else Store(s) for s in sources]
        return merge(self, opened, replace, append, skip_damaged)
