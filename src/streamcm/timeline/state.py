"""What a Timeline holds, and how that is merged, compared, copied and saved."""

import os
from typing import IO, Any, NoReturn, Self

import numpy as np

from streamcm.counts.accumulator import Accumulator
from streamcm.counts.cells import Cells
from streamcm.counts.pile import Pile
from streamcm.counts.rows import Rows, decisions_and_scores
from streamcm.counts.schema import KEYS, SUMS
from streamcm.errors import InputError
from streamcm.timeline import tables
from streamcm.timeline.buffer import RowBuffer
from streamcm.timeline.encoder import Encoder, no_time
from streamcm.timeline.settings import Codebooks, Settings, recoding
lazy from streamcm.sealed import Sealed


class TimelineState(Accumulator):
    """A Timeline's inner interface, which the rest of streamcm uses: settings, and cells in and out."""

    def _start(self, encoder: Encoder, codebooks: Codebooks) -> None:
        self.encoder, self.codebooks = encoder, codebooks
        self._buffer = RowBuffer(encoder, codebooks, _no_clock)
        self._decisions, self._scores = Pile(), Pile()
        # What a store knows beside its cells.
        self.latest_event: int | None = None  # of a prediction or a label
        self.unmatched_labels = 0  # the ids that have a label and no prediction
        self.has_ids = False  # whether predictions were logged, so that labels can still come

    @classmethod
    def of(cls, encoder: Encoder, codebooks: Codebooks | None = None) -> Self:
        """An empty Timeline, whose cells will be in the codes of `codebooks`."""
        timeline = cls.__new__(cls)
        cls._start(timeline, encoder, codebooks or encoder.settings.new_codebooks())
        return timeline

    @classmethod
    def from_snapshot(cls, file: Sealed) -> Self:
        footer = file.footer
        timeline = cls.of(Encoder(Settings.of(**footer["settings"]), **footer["defaults"]))
        read = tables.reader(file, timeline.settings, timeline.codebooks)
        for pile, section in zip(timeline.piles(), tables.SECTIONS, strict=True):
            for cells in read(section):
                pile.add(cells)
        timeline.latest_event, timeline.unmatched_labels = footer["heard"], footer["unmatched"]
        timeline.has_ids = footer.get("has_ids", False)
        return timeline

    @property
    def settings(self) -> Settings:
        return self.encoder.settings

    def add_rows(self, rows: Rows) -> None:
        for cells in rows.cells(self.settings.step):
            decisions, scores = decisions_and_scores(cells)
            self._decisions.add(decisions)
            self._scores.add(scores)

    def piles(self) -> tuple[Pile, Pile]:
        """The decision cells and the score cells, to read or to add to."""
        self._drain()
        return self._decisions, self._scores

    def cells(self) -> Cells:
        """The decision cells."""
        return self.piles()[0].whole()

    def _drain(self) -> None:
        if waiting := self._buffer.waiting:
            self.add_rows(self._buffer.unpack(waiting))
            waiting.clear()

    def _extend(self, piles: tuple[Pile, Pile], settings: Settings, codebooks: Codebooks) -> None:
        """Add cells that are in other codes."""
        recode = recoding(settings.labels, codebooks, self.settings.labels, self.codebooks)
        self._decisions.extend(piles[0], recode)
        self._scores.extend(piles[1], recode)

    def _absorb(self, other: Self) -> None:
        old, settings = self.settings, self.settings.united(other.settings)
        ours, theirs = self.piles(), other.piles()
        if len(settings.labels) > 2 and (ours[1] or theirs[1]):
            raise InputError(
                f"cannot merge scores: labels differs, {[*old.labels]} and {[*other.settings.labels]}"
            )
        events = [time for time in (self.latest_event, other.latest_event) if time is not None]
        unmatched = self.unmatched_labels + other.unmatched_labels
        has_ids = self.has_ids or other.has_ids
        if settings != old:
            threshold = self.encoder.threshold if len(settings.labels) == 2 else None
            encoder = Encoder(settings, threshold, self.encoder.model, self.encoder.time_unit)
            self._start(encoder, self.codebooks)
            self._extend(ours, old, {})
        self._extend(theirs, other.settings, other.codebooks)
        self.latest_event, self.unmatched_labels = max(events, default=None), unmatched
        self.has_ids = has_ids

    def __getstate__(self) -> dict[str, Any]:
        decisions, scores = self.piles()
        codebooks = {
            key: type(codebook)(codebook.values) for key, codebook in self.codebooks.items()
        }
        copies = {"codebooks": codebooks, "_decisions": decisions.copy(), "_scores": scores.copy()}
        return {name: value for name, value in vars(self).items() if name != "_buffer"} | copies

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._start(state["encoder"], state["codebooks"])
        vars(self).update(state)

    def copy(self) -> Self:
        twin = object.__new__(type(self))
        twin.__setstate__(self.__getstate__())
        return twin

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TimelineState):
            return NotImplemented
        try:
            self.settings.united(other.settings)
        except InputError:
            return False
        if self.settings.presume != other.settings.presume or {*self.settings.labels} != {
            *other.settings.labels
        }:
            return False
        twin, piles = self.copy(), other.piles()
        recode = recoding(
            other.settings.labels, other.codebooks, twin.settings.labels, twin.codebooks
        )
        keys = (*KEYS, *self.settings.segments)
        for ours, theirs in zip(twin.piles(), piles, strict=True):
            a, b = ours.total().net(keys), recode(theirs.total()).net(keys)
            if not all(np.array_equal(a[name], b[name]) for name in (*keys, "n")):
                return False
            if not all(np.allclose(a[name], b[name], 1e-9, 1e-9) for name in SUMS):
                return False
        return True

    def _write(self, file: IO[bytes]) -> None:
        decisions, scores = self.piles()
        unit = self.encoder.time_unit
        footer = {
            "defaults": {
                "threshold": self.encoder.threshold,
                "model": self.encoder.model,
                "time_unit": unit,
            },
            "heard": self.latest_event,
            "unmatched": self.unmatched_labels,
            "has_ids": self.has_ids,
            "id": os.urandom(12).hex(),
        }
        sections = {tables.DECISIONS: decisions.sums(), tables.SCORES: scores.chunks()}
        tables.write(file, self.settings, self.codebooks, sections, footer)


def _no_clock() -> NoReturn:
    raise no_time()
