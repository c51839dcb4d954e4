"""Counts under several keys, to be committed in one file."""

from collections.abc import Callable, Iterable

import numpy as np

from streamcm.counts.cells import Cells
from streamcm.counts.pile import Pile
from streamcm.disk import Write
from streamcm.sealed import Json
from streamcm.store.view import newest
from streamcm.timeline import tables
from streamcm.timeline.settings import Settings, recoding
from streamcm.timeline.timeline import Timeline
from streamcm.values import times
from streamcm.values.codebook import TextBook


class Batch:
    """Cells are added in numbered parts. Which key a part gets, if any, is settled last."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.codebooks = settings.new_codebooks()
        self.decisions, self.scores = Pile(spills=True), Pile(spills=True)
        self.thresholds: Json = {}
        self.parts = 0

    def new_part(self) -> int:
        self.parts += 1
        return self.parts

    def add(self, part: int | None, decisions: Iterable[Cells], scores: Iterable[Cells]) -> None:
        """With no `part`, the cells have theirs as `owner` already."""
        for pile, chunks in ((self.decisions, decisions), (self.scores, scores)):
            for cells in chunks:
                owner = (
                    {} if part is None else {"owner": np.broadcast_to(np.int32(part), len(cells))}
                )
                pile.add(cells.replace(owner))

    def recoder(self, timeline: Timeline) -> Callable[[Cells], Cells]:
        return recoding(
            timeline.settings.labels, timeline.codebooks, self.settings.labels, self.codebooks
        )

    def add_timeline(self, part: int, timeline: Timeline) -> None:
        recode = self.recoder(timeline)
        self.add(
            part, *(map(recode, p.chunks()) for p in (timeline.piles()[0], timeline.piles()[1]))
        )
        self.thresholds = newest([self.thresholds, thresholds(timeline)])

    def writer(self, keys: dict[int, str], entries: dict[str, Json]) -> Write:
        """What writes the parts in `keys`."""
        codebooks = self.codebooks | {"owner": TextBook()}
        table = np.zeros(self.parts + 1, np.int32)
        table[list(keys)] = [codebooks["owner"].add(key) for key in keys.values()]

        def keyed(chunks: Iterable[Cells]) -> Iterable[Cells]:
            for cells in chunks:
                owner = table.take(cells["owner"])
                yield cells.replace({"owner": owner}).where(owner > 0)

        footer = {"entries": entries, "streams": {}, "thresholds": self.thresholds}
        return lambda file: tables.write(
            file,
            self.settings,
            codebooks,
            {
                tables.DECISIONS: keyed(self.decisions.sums()),
                tables.SCORES: keyed(self.scores.chunks()),
            },
            footer,
        )


def thresholds(timeline: Timeline) -> Json:
    """What a later writer that leaves out its model or threshold will be given.

    That of the newest counts prevails, so a backfill does not bring an old threshold back.
    """
    now = times.now()
    if timeline.models:
        newest = tables.latest(timeline.cells(), timeline.settings.step) or now
        return {model or "": [[newest, now], timeline.threshold] for model in timeline.models}
    if timeline.threshold is None and timeline.model is None:
        return {}
    return {timeline.model or "": [[now, now], timeline.threshold]}
