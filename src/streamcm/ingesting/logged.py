"""Files with ids: their predictions and labels go into the logs, but for those that are there."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from streamcm import threads
from streamcm.counts.rows import Rows
from streamcm.errors import InputError
from streamcm.ingesting.offers import Offers, Summary
from streamcm.ingesting.taken import Taken
from streamcm.ingesting.waiting import Kept, Waiting
from streamcm.readers import Source
from streamcm.store import log_rows, logs, news, sources
from streamcm.store.log_rows import in_order
from streamcm.store.overlap import Offer
from streamcm.store.samples import share_rows
from streamcm.store.transaction import Transaction
from streamcm.text import several
from streamcm.timeline.settings import recoding
from streamcm.values import times
from streamcm.values.columns import constant
from streamcm.values.ids import as_ids


def in_logs(parts: Iterable[Rows]) -> Iterator[Rows]:
    """As many rows at a time as make one log, with the hashes of their ids and sorted by those."""

    def ready(rows: Rows) -> Rows:
        return in_order(rows if "h1" in rows else log_rows.with_ids(rows, rows["id"]))

    return threads.in_order(ready, Rows.regrouped(parts, logs.ROWS * 5 // 8), share=2)


def _news(
    change: Transaction, rows: Rows, replace_before: int | None, tally: news.Tally
) -> tuple[Rows, Rows]:
    known = change.logs.history(rows.replace({"logged": constant(times.now(), len(rows))}))
    return news.predictions(change.logs, rows, known, replace_before, tally), known


def _overwritten(offer: Offer, earlier: Sequence[sources.Source]) -> list[sources.Origin]:
    """Other contents that its path has had, and that reached no further in time."""
    new = offer.origin
    return [
        old.origin for old in earlier
        if old.origin and old.sample and new.path and old.origin.path == new.path
        and old.origin.content != new.content and old.sample.last <= offer.sample.last
    ]  # fmt: skip


class Predictions:
    """Making one reads the files."""

    def __init__(self, offers: Offers, known_at: int | None, waiting: Waiting) -> None:
        self._offers, self._known_at, self._waiting = offers, known_at, waiting
        self._kept: dict[Source, list[Kept]] = collections.defaultdict(list)
        for source, batches in offers.given.scan(self._code):
            offers.add(source, Summary.of(self._keep(source, *batch) for batch in batches), None)

    def _keep(self, source: Source, kept: Kept, summary: Summary) -> Summary:
        self._kept[source].append(kept)
        return summary

    def _code(self, batch: dict[str, Any]) -> tuple[Kept, Summary]:
        rows = self._offers.rows(batch)
        kept = self._waiting.keep(rows.replace({"id": as_ids(batch["id"])}))
        return kept, self._offers.summary(rows, rows)

    def plan(self, change: Transaction) -> Taken:
        own, tally = self._offers, collections.Counter[str]()
        offers, admission = own.admitted(change)
        first, pruned = (
            min((o.sample.first for o in offers.values()), default=2**62),
            change.head.pruned,
        )
        if pruned is not None and first < pruned and not own.mode.append:
            raise InputError(
                f"there are predictions from {times.iso(first)}, but the ids before "
                f"{times.iso(pruned)} are pruned, so duplicates among them could not be told: "
                "leave those rows out, or pass `append` if the store has never had them"
            )
        change.absorb_logs()
        earlier = [
            s for s in admission.known.values() if s.origin and s.origin.known_at is not None
        ]
        for wave in sorted({offer.wave for offer in offers.values()}):
            files = {source: offer for source, offer in offers.items() if offer.wave == wave}
            # The parts of one export are all as recent as the newest of them.
            known_at = self._known_at or min(
                max(o.sample.last for o in files.values()), times.now()
            )
            dates = {s: self._date(offer, known_at, earlier) for s, offer in files.items()}
            began = times.now() if own.mode.replace else None
            parts = (
                rows
                for source, offer in files.items()
                for rows in self._rows(change, source, offer, dates[source], earlier)
            )
            change.log_all(_news(change, rows, began, tally) for rows in in_logs(parts))
            for source, offer in files.items():
                if offer.key and "y_true" in own.given.names:
                    stored = admission.known[offer.key]
                    change.put(stored.with_origin(offer.origin._replace(known_at=dates[source])))
        own.remember(change, offers.values() if tally["new"] or tally["changed"] else ())
        return self._taken(tally, list(offers.values()), change.head.unmatched)

    def _date(self, offer: Offer, known_at: int, earlier: Sequence[sources.Source]) -> int:
        """A file is no older than what it has overwritten, unless the user says so."""
        dates = [old.known_at or 0 for old in _overwritten(offer, earlier)]
        return self._known_at or max([known_at, *dates])

    def _rows(
        self,
        change: Transaction,
        source: Source,
        offer: Offer,
        known_at: int,
        earlier: Sequence[sources.Source],
    ) -> Iterator[Rows]:
        own = self._offers
        recode = recoding(
            own.encoder.settings.labels, own.codebooks, change.settings.labels, change.codebooks
        )
        later = [
            s.sample for s in earlier
            if s.origin and s.sample and (s.origin.known_at or 0) > known_at
            and (share_rows(s.sample, offer.sample) or {*s.sample.edges} & {*offer.sample.edges})
        ]  # fmt: skip
        is_repeat = offer.key is None and not _overwritten(offer, earlier)
        for kept in self._kept[source]:
            rows = recode(own.without(kept(), offer.excluded))
            if "y_true" in own.given.names:
                stale = np.full(len(rows), is_repeat and self._known_at is None)
                for sample in later:
                    stale |= (rows["time"] >= sample.first) & (rows["time"] <= sample.last)
                rows = rows.replace({"known": constant(known_at, len(rows)), "stale": stale})
            yield rows

    def _taken(self, tally: news.Tally, offers: Sequence[Offer], unmatched: int) -> Taken:
        left_out = sum(offer.sample.rows for offer in offers) - sum(
            tally[k] for k in ("new", "known", "changed")
        )
        tally["known"] += left_out
        lines = [tallied(tally, "row")]
        if replaced := sum(offer.replaced for offer in offers):
            lines.append(f"They take the place of {replaced:,} rows that were counted without ids.")
        if left_out:
            lines.append(
                f"{left_out:,} rows stay without ids, as the files have only a part of their window."
            )
        if tally["differing"]:
            way_out = "" if self._offers.mode.replace else ": `replace` corrects that"
            lines.append(
                f"{tally['differing']:,} known rows differ from what is logged, which stays{way_out}."
            )
        if tally["outdated"]:
            lines.append(
                f"{tally['outdated']:,} labels differ from those of a later export, which stay: "
                "if this one is the latest, say when it was made, with `known_at`."
            )
        if unmatched:
            lines.append(f"unmatched: {unmatched:,} labelled ids have no prediction so far")
        return Taken(tally["new"], tally["known"], tally["changed"], 0, lines)


def tallied(tally: news.Tally, what: str) -> str:
    new, known, changed = tally["new"], tally["known"], tally["changed"]
    line = (
        f"{several(new + known + changed, what)}: {new:,} new, {known:,} known, {changed:,} changed"
    )
    return line if new or changed else f"{line}; nothing changed"
