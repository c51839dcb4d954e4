"""A store's logs as a whole: finds the history of ids, and what new rows do to the counts."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from streamcm import sealed
from streamcm.counts.cells import Cells
from streamcm.counts.kernel import run_starts
from streamcm.counts.rows import Rows, decisions_and_scores
from streamcm.counts.schema import CODE, FIELDS
from streamcm.store import bloom, format1
from streamcm.store.hashing import mixed
from streamcm.store.head import IDS, File, Head, latest
from streamcm.store.join import Join, last_of
from streamcm.store.log_file import LogFile
from streamcm.store.log_rows import among, in_order, positions
from streamcm.store.reach import Reach
from streamcm.store.view import View
from streamcm.timeline.settings import Codebooks, Settings
from streamcm.values.columns import Array

ROWS = 1 << 20  # the most in a file, and in memory at a time
# Files never change, so a process keeps their filters: this many bytes, or 37 million ids.
_CACHED = 96 << 20
_filters: dict[tuple[int, str], Array] = {}  # by a file's latest time and its name


class Logs:
    """The committed files of a head, and the rows that have been added to them since."""

    def __init__(self, view: View, head: Head, settings: Settings, codebooks: Codebooks) -> None:
        self._view, self.head, self._settings, self._codebooks = view, head, settings, codebooks
        self.added: list[Rows] = []

    @property
    def files(self) -> list[File]:
        return self.head.in_folder(IDS)

    def open(self, name: str) -> LogFile:
        return LogFile(self._view.open(name), self._settings, self._codebooks)

    def scan(self, names: Iterable[str], with_ids: bool = True) -> Iterator[Rows]:
        """The rows of some files, in sorted parts of bounded size."""
        parts = (rows for name in names for rows in self.open(name).scan(with_ids))
        return map(in_order, Rows.regrouped(parts, ROWS * 7 // 8))

    def loose(self) -> Iterator[Rows]:
        """What writers have logged since the head. A prediction for a pruned time is passed over."""
        head, names, kinds = self.head, self._view.loose_logs, {file.kind for file in self.files}

        def parts() -> Iterator[Rows]:
            for log in map(self.open, names):
                head.latest_event = latest([head.latest_event, log.file.footer["latest"]])
                is_stale = log.file.footer["format"] == 1 and format1.LOGS not in kinds
                yield from map(format1.respelled, log.scan(True)) if is_stale else log.scan(True)

        for rows in Rows.regrouped(parts(), ROWS // 2):
            if head.pruned is not None:
                is_old = (rows["pred"] >= 0) & (rows["time"] < head.pruned)
                head.passed_over += int(is_old.sum())
                rows = rows.where(~is_old)
            yield in_order(rows)

    def join(self, *parts: Rows) -> Join:
        rows = Rows.concat([part.replace({"id": None}) for part in parts])
        return Join(rows, self._settings, self._codebooks)

    def history(self, rows: Rows, everywhere: bool = False) -> Rows:
        """The known rows on which some sorted rows could bear, or all of their ids' `everywhere`."""
        h1, h2 = rows["h1"], rows["h2"]
        found = [part.replace({"id": None}).where(positions(part["h1"], h1)) for part in self.added]
        reach, known, news = Reach(h1), list[Rows](), rows
        # What is found may bear on rows further away.
        while len(news) and self.files and reach.take_in(news, everywhere):
            for file in self.files:
                if (chosen := reach.gained(file)) is not None:
                    found += self._find(file, h1, h2, chosen)
            known.append(news := Rows.concat(list(filter(len, found))))
            found = []
        parts = [part for part in (*known, *found) if len(part)]
        whole = in_order(Rows.concat(parts or [Rows({"h1": h1[:0]})]))
        return whole if everywhere else whole.where(~_is_aloof(whole, rows))

    def within(self, files: Iterable[File], rows: Rows) -> Rows:
        """What some files hold of the ids of some sorted rows."""
        everything = np.ones(len(rows), bool)
        return in_order(
            Rows.concat(
                [part for f in files for part in self._find(f, rows["h1"], rows["h2"], everything)]
            )
        )

    def holding(self, rows: Rows) -> list[File]:
        """The files that have any of the ids of some sorted rows."""
        return [file for file in self.files if len(self.within([file], rows))]

    def _find(self, file: File, h1: Array, h2: Array, chosen: Array) -> Iterator[Rows]:
        """A file's rows for the chosen of some sorted ids."""
        if not chosen.all():
            h1, h2 = h1[chosen], h2[chosen]
        if len(h1) and file.filter is not None:
            h1 = h1[bloom.passing(*self._lines(file, file.filter, h1), h2)]
        if len(h1):
            yield from self.open(file.name).find(h1)

    def _lines(self, file: File, place: Sequence[int], h1: Array) -> tuple[Array, Array]:
        """Lines of a filter, and which is each id's. For many ids the whole filter is read, and kept."""
        count = (place[1] - place[0]) // bloom.LINE
        line = bloom.line_of(h1, count)
        key = file.span[1] if file.span else 0, file.name
        if (lines := _filters.get(key)) is not None:
            return lines, line
        is_whole, blob = len(h1) * 128 >= count, self._view.backend.open(file.name)
        starts = place[0] + line * bloom.LINE
        ranges = (
            ([place[0]], [place[1]])
            if is_whole
            else (starts.tolist(), (starts + bloom.LINE).tolist())
        )
        lines = np.frombuffer(b"".join(blob.gather(*ranges)), np.uint64).reshape(-1, 4)
        if blob.size < place[1] or not bloom.is_intact(lines):
            raise sealed.damaged(blob.name, "its filter does not match its checksum")
        if not is_whole:
            return lines, np.arange(len(h1))
        _remember(key, lines)
        return lines, line

    def join_loose(self) -> Iterator[tuple[Cells, Cells]]:
        """What the loose logs add to the decision and score cells."""
        for rows in self.loose():
            yield from self.add(rows, self.history(rows))

    def add(self, rows: Rows, known: Rows) -> Iterator[tuple[Cells, Cells]]:
        """Take sorted rows with their history, and give the change in decision and score cells."""
        h1, step = rows["h1"], self._settings.step
        is_alone = run_starts(h1) & last_of(h1) & (rows["pred"] >= 0) & ~among(h1, known["h1"])
        if is_alone.any():
            yield from map(
                decisions_and_scores, rows.where(is_alone).replace({"id": None}).cells(step)
            )
        if not is_alone.all():
            others = rows.where(~is_alone)
            known = known.where(among(known["h1"], others["h1"]))
            before, after = self.join(known), self.join(known, others)
            self.head.unmatched += len(after.unmatched()) - len(before.unmatched())
            parts = [*after.cells(), *(cells.negated() for cells in before.cells())]
            if parts:
                decisions, scores = decisions_and_scores(Cells.concat(parts))
                yield decisions.summed(), scores.summed()
        self.added.append(rows)


def without_copies(rows: Rows, known: Rows) -> Rows:
    """Those of some sorted rows that differ in any field from every known row."""
    suspects = np.flatnonzero(among(rows["h1"], known["h1"]))
    if not len(suspects):
        return rows
    names = sorted({*rows.columns, *known.columns} - {"id"})

    def hashes(some: Rows) -> Array:
        total = np.zeros(len(some), np.uint64)
        for name in names:
            values = some[name].astype(FIELDS.get(name, CODE).dtype)
            total = mixed(
                total
                + (values.view(np.uint64) if values.itemsize == 8 else values.astype(np.uint64))
            )
        return total

    is_new = np.ones(len(rows), bool)
    is_new[suspects] = ~among(
        hashes(rows.replace({"id": None}).where(suspects)), np.sort(hashes(known))
    )
    return rows.where(is_new)


def _is_aloof(known: Rows, rows: Rows) -> Array:
    """Which known rows are another model's, of an id with nothing but unlabelled predictions.

    Models share only labels. So a challenger's rows need no join until those come.
    """

    def is_bare(some: Rows) -> Array:
        return (some["pred"] >= 0) & (some["truth"] < 0) & (some["logged"] != 0)

    h1 = rows["h1"]
    at = h1.searchsorted(known["h1"])
    is_lone = run_starts(h1) & last_of(h1) & is_bare(rows)
    is_other: Array = is_lone[at] & (rows["model"][at] != known["model"])
    return is_other & ~among(known["h1"], known["h1"][~is_bare(known)])


def _remember(key: tuple[int, str], lines: Array) -> None:
    """The filter of the oldest rows is the least likely to be needed again."""
    _filters[key] = lines
    kept, size = _filters.copy(), 0
    for each in sorted(kept, reverse=True):
        size += max(kept[each].nbytes, _CACHED // 1024)
        if size > _CACHED:
            _filters.pop(each, None)
