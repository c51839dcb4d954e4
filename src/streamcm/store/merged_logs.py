"""Another store's logged rows, also where either side has been pruned.

A pruned prediction has no id to be known by. So a merge notes how many logged predictions the
other store had on each day. While that stays the same, the day is known to be here already.
"""

import collections
import copy
import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from streamcm import threads
from streamcm.counts.cells import Cells
from streamcm.counts.rows import Rows
from streamcm.errors import InputError
from streamcm.sealed import Json
from streamcm.store import format1
from streamcm.store.digest import cell_hashes
from streamcm.store.head import IDS, latest
from streamcm.store.log_rows import FORGOTTEN, among
from streamcm.store.logs import Logs, without_copies
from streamcm.store.sources import PRUNED, STREAMS, Cut, Source, are_logged
from streamcm.store.totals import opened_logs
from streamcm.store.transaction import Transaction
from streamcm.store.view import View
from streamcm.timeline.tables import DECISIONS
from streamcm.values import times
from streamcm.values.codebook import TextBook
from streamcm.values.times import DAY


class MergedLogs:
    def __init__(self, change: Transaction, append: bool) -> None:
        self._change, self._append = change, append
        self._per_day = DAY // change.settings.step
        self._days: set[str] | None = None  # on which the destination has logged predictions
        self._merged: set[str] = set()

    def days(self, view: View) -> Json:
        """For each day with logged predictions, their number and a hash of their cells."""
        if not view.has_ids:
            return {}
        codebooks, sums = (
            view.settings.new_codebooks() | {"owner": TextBook()},
            collections.Counter[tuple[int, int]](),
        )
        loose = Logs(view, copy.copy(view.head), view.settings, codebooks).join_loose()

        def stored() -> Iterator[Cells]:
            for cells in (
                c for file in view.counts for c in view.reader(file, codebooks)(DECISIONS)
            ):
                yield cells.where(are_logged(codebooks["owner"].values)[cells["owner"]])

        for cells in filter(len, itertools.chain(stored(), (decisions for decisions, _ in loose))):
            cells = cells.replace(dict.fromkeys(view.settings.segments))
            days, at = np.unique(cells["window"] // self._per_day, return_inverse=True)
            hashes = (cell_hashes(cells, view.history[0], codebooks) >> np.uint64(40)).view(
                np.int64
            )
            for column, values in enumerate((cells["n"], cells["n"] * hashes)):
                np.add.at(total := np.zeros(len(days), np.int64), at, values)
                sums.update(
                    {
                        (day, column): value
                        for day, value in zip(days.tolist(), total.tolist(), strict=True)
                    }
                )
        return {
            str(day): [n, sums[day, 1]] for (day, column), n in sums.items() if column == 0 and n
        }

    def _logged_days(self) -> set[str]:
        if self._days is None:
            self._days = set(self.days(self._change.view))
        return self._days | self._merged

    def known_part(
        self, view: View, pruned: Source, days: Json, known: Mapping[str, Source]
    ) -> list[Cut] | None:
        """The days of some pruned cells that are here as logged rows. None if that is all of them."""
        first, last = pruned.windows[0] // self._per_day, (pruned.windows[1] - 1) // self._per_day
        own = [day for day in days if first <= int(day) <= last]
        earlier = known.get(STREAMS + pruned.key.split("/")[2])
        merged = (earlier and earlier.days) or {}
        unsure = [day for day in own if day not in merged and day in self._logged_days()]
        if unsure and not self._append:
            raise _refusal(f"{view.backend.url} has been pruned", min(map(int, unsure)))
        cuts = [
            Cut(int(day) * self._per_day, (int(day) + 1) * self._per_day)
            for day in own
            if day in merged
        ]
        return None if own and len(cuts) == len(own) else cuts

    def check_changes(self, view: View, days: Json, known: Mapping[str, Source]) -> list[str]:
        """Refuse a change to a merged day that no ids are left to carry over, or say that it stays."""
        ours, theirs = self._change.head.pruned, view.head.pruned
        earlier, prefix = known.get(view.own_key), PRUNED + view.own_key.rpartition("/")[2]
        as_cells = [source for key, source in known.items() if key.startswith(prefix)]

        def is_lost(day: int, was: list[int], now: list[int]) -> bool:
            window = day * self._per_day
            if any(_has(source, window, window + self._per_day) for source in as_cells):
                return False
            if theirs is not None and day * DAY < theirs:
                return was != now
            # Here a label for a pruned id arrives, and stays unmatched.
            return ours is not None and (day + 1) * DAY <= ours and was[0] != now[0]

        merged = (earlier and earlier.days) or {}
        lost = sorted(
            int(d) for d, was in merged.items() if is_lost(int(d), was, days.get(d, [0, 0]))
        )
        if not lost:
            return []
        url, names = view.backend.url, ", ".join(times.iso(day * DAY)[:10] for day in lost)
        if not self._append:
            raise InputError(
                f"{url} has changed on {names} since it was last merged, and the ids that would "
                "carry that over are pruned: merge the stores into a new one, or pass `append` to "
                "leave those days as they are here"
            )
        return [f"{url}: its changes on {names} are left out, as the ids are pruned"]

    def can_copy(self, view: View) -> bool:
        """Into a store with no logs, those of another go as they are, and their cells with them."""
        logs, theirs = self._change.logs, view.head.in_folder(IDS)
        is_empty = not logs.files and not logs.added and self._change.head.pruned is None
        is_whole = all(file.filter for file in theirs) and not view.damaged
        return bool(theirs) and is_empty and is_whole

    def take(self, view: View, days: Json, earlier: Source | None) -> int:
        """Returns how many rows were new. `earlier` is what the last merge noted of that store."""
        change, head, theirs = self._change, self._change.head, view.head
        unkeyed = theirs.pruned_unkeyed
        if unkeyed and unkeyed > (head.pruned_unkeyed or 0) and not self._append:
            early = [day for day in map(int, self._logged_days()) if day * DAY < unkeyed]
            if early:
                raise _refusal(f"{view.backend.url} has been pruned", min(early))
        logs, count = Logs(view, copy.copy(theirs), change.settings, change.codebooks), 0
        files = [file for file in logs.files if not earlier or file.name not in earlier.logs]
        if self.can_copy(view):
            head.files += threads.in_order(
                lambda f: change.staging.copy(f, view.open(f.name)), logs.files
            )
            head.unmatched, head.latest_event = theirs.unmatched, theirs.latest_event
            count, files = sum(file.rows for file in logs.files), []
        for rows in itertools.chain(logs.scan(file.name for file in files), logs.loose()):
            rows = rows if rows["logged"].all() else format1.respelled(rows)
            known = change.logs.history(rows)
            if head.pruned is not None:
                merged = (earlier and earlier.days) or {}
                rows = self._unpruned(view, without_copies(rows, known), head.pruned, days, merged)
            count += change.log(rows, known)
        head.pruned = latest([head.pruned, theirs.pruned])
        head.pruned_unkeyed = latest([head.pruned_unkeyed, unkeyed])
        self._merged |= days.keys()
        return count

    def _unpruned(self, view: View, rows: Rows, pruned: int, days: Json, merged: Json) -> Rows:
        """Without the rows that were merged before and have been pruned here since."""
        is_old = (rows["pred"] >= 0) & (rows["time"] < pruned)
        for day in map(str, np.unique(rows["time"][is_old] // DAY).tolist()):
            is_split = (int(day) + 1) * DAY > pruned and merged.get(day, [0])[0] != days.get(
                day, [0]
            )[0]
            if day in days and day not in merged and self._append:
                is_old &= rows["time"] // DAY != int(day)
            elif day in days and (day not in merged or is_split) and not self._append:
                ours, theirs = self._change.view.backend.url, view.backend.url
                raise _refusal(f"{ours} has been pruned, and {theirs} has not", int(day))
        # Their labels have gone with them, and would come back as unmatched.
        labels = rows.where(rows["pred"] < 0)
        made = opened_logs(view).history(labels)
        made = made.where(made["pred"] >= 0)
        same = [int(day) for day in merged if merged[day] == days.get(day)]
        is_gone = (made["time"] < pruned) & np.isin(made["time"] // DAY, same)
        gone = np.setdiff1d(made["h1"][is_gone], made["h1"][~is_gone])
        return rows.where(
            ~is_old & ~((rows["pred"] < 0) & (rows["pred"] != FORGOTTEN) & among(rows["h1"], gone))
        )


def _has(pruned: Source, start: int, end: int) -> bool:
    """Whether some windows came as its cells, and were not cut as being here already."""
    is_cut = any(not cut.at and cut.start <= start < cut.end for cut in pruned.cuts)
    return pruned.windows[0] < end and start < pruned.windows[1] and not is_cut


def _refusal(cause: str, day: int) -> InputError:
    return InputError(
        f"{cause}, so the logged predictions of {times.iso(day * DAY)[:10]} cannot be told from "
        "duplicates: pass `append` if the two stores logged different payments"
    )
