"""Files without ids: their rows are summed into cells, and each file is a source of its own."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from streamcm.counts.cells import Cells
from streamcm.counts.pile import Pile
from streamcm.counts.rows import Rows, decisions_and_scores
from streamcm.ingesting.offers import Offers, Summary
from streamcm.ingesting.taken import Taken
from streamcm.readers import Source
from streamcm.store.overlap import Span
from streamcm.store.samples import Sample
from streamcm.store.transaction import Transaction
from streamcm.timeline.settings import recoding
from streamcm.timeline.tables import DECISIONS, SCORES
from streamcm.values.columns import constant, looked_up

type _Batch = tuple[list[tuple[Cells, Cells]], Summary] | None


class Counted:
    """Making one reads the files. Until the commit, a cell's `owner` is the number of its pass.

    The first passes are those over the sources, in their order.
    """

    def __init__(self, offers: Offers) -> None:
        self._offers, self._piles = offers, (Pile(spills=True), Pile(spills=True))
        self._passes: dict[tuple[Source, str], tuple[int, Sample | None]] = {}
        self._numbers = {source: number for number, source in enumerate(offers.given.sources)}
        for source, batches in offers.given.scan(self._count, self._count_together):
            offers.add(
                source, self._gather(source, (), batches), functools.partial(self._recount, source)
            )

    def _cells(self, rows: Rows) -> list[tuple[Cells, Cells]]:
        return list(map(decisions_and_scores, rows.cells(self._offers.encoder.settings.step)))

    def _count(self, batch: dict[str, Any], excluded: Sequence[Span] = ()) -> _Batch:
        rows = self._offers.without(self._offers.rows(batch), excluded)
        if not len(rows):
            return None
        counts = self._cells(rows)
        return counts, self._offers.summary(rows, counts[0][0])

    def _count_together(
        self, batch: dict[str, Any], parts: Sequence[tuple[Source, int]]
    ) -> Iterator[_Batch]:
        """The first part brings the cells of all, with their owners."""
        rows, sizes = self._offers.rows(batch), [size for _, size in parts]
        numbers = np.array([self._numbers[source] for source, _ in parts], np.int32)
        counts = self._cells(rows.replace({"owner": numbers.repeat(sizes)}))
        for start, stop in itertools.pairwise(itertools.accumulate(sizes, initial=0)):
            part = rows.cut(start, stop)
            yield [] if start else counts, self._offers.summary(part, part)

    def _gather(
        self, source: Source, excluded: Sequence[Span], batches: Iterable[_Batch]
    ) -> Summary | None:
        number = len(self._passes)

        def piled(counts: list[tuple[Cells, Cells]], summary: Summary) -> Summary:
            for pair in counts:
                for pile, cells in zip(self._piles, pair, strict=True):
                    if "owner" not in cells:
                        cells = cells.replace({"owner": constant(number, len(cells), np.int32)})
                    pile.add(cells)
            return summary

        summary = Summary.of(piled(*batch) for batch in batches if batch)
        self._passes[source, repr([*excluded])] = number, summary.sample if summary else None
        return summary

    def _recount(self, source: Source, excluded: Sequence[Span]) -> Sample | None:
        if (source, repr([*excluded])) not in self._passes:
            batches = self._offers.given.again(
                source, functools.partial(self._count, excluded=excluded)
            )
            self._gather(source, excluded, batches)
        return self._passes[source, repr([*excluded])][1]

    def plan(self, change: Transaction) -> Taken:
        offers, admission = self._offers.admitted(change)
        owners = np.zeros(len(self._passes), np.int32)
        taken = {source: offer for source, offer in offers.items() if offer.key}
        for source, offer in taken.items():
            owners[self._passes[source, repr([*offer.excluded])][0]] = change.codebooks[
                "owner"
            ].add(offer.key)
        own = self._offers
        recode = recoding(
            own.encoder.settings.labels, own.codebooks, change.settings.labels, change.codebooks
        )

        def owned(cells: Cells) -> Cells:
            owner = looked_up(owners, cells["owner"])
            cells = cells.replace({"owner": owner})
            return recode(cells if owners.all() else cells.where(owner > 0))

        cuts = {offer.key: admission.cuts[offer.key or ""] for offer in taken.values()}
        if taken:
            change.add_summed(DECISIONS, map(owned, self._piles[0].sums()), cuts)
            change.add_summed(SCORES, map(owned, self._piles[1].chunks()), cuts)
        own.remember(change, taken.values())
        rows = sum(offer.rows for offer in offers.values())
        changed = min(sum(offer.replaced for offer in offers.values()), rows)
        lines = [
            f"{s.name}: {offers[s].outcome if s in offers else 'has no rows; nothing changed'}"
            for s in own.given.sources
        ]
        return Taken(
            rows - changed,
            sum(offer.sample.rows for offer in offers.values()) - rows,
            changed,
            0,
            lines,
        )
