"""Timeline: its updates and merges. `reading.py` has what can be read from it."""

import functools
import os
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any, NoReturn, Self

import numpy as np
import pyarrow as pa

from streamcm.counts import kernel
from streamcm.counts.accumulator import Accumulator
from streamcm.counts.cells import SUMS, Cells
from streamcm.counts.pile import Pile, Source
from streamcm.errors import InputError
from streamcm.timeline import events, tables
from streamcm.timeline.intake import Intake
from streamcm.timeline.reading import Readable
from streamcm.timeline.selection import Selection
from streamcm.timeline.settings import Settings, check_room, recoding
from streamcm.values import times
from streamcm.values.codebook import TextBook
lazy from streamcm.sealed import Sealed


class Timeline(Intake, Readable, Accumulator):
    """Confusion counts by window, model and segment.

    Parameters
    ----------
    every
        The length of the stored UTC windows. It has to divide a day.
    by
        The names of the segments. Their values are kept as text.
    labels, pos_label
        The classes are 0 and 1 unless they are declared.
    threshold
        A row with no `y_pred` is an alert if `y_score >= threshold`.
    edges
        The score bins, as for a ScoreHistogram.
    model
        The model of rows that name none.
    presume, matures
        The label that silence stands for, and how long after its end a window is final.
    time_unit
        "s", "ms", "us" or "ns", for numeric times outside this century.

    Examples
    --------
    >>> timeline = Timeline(threshold=0.5)
    >>> timeline.update_many([1, 1, 0], y_score=[0.9, 0.2, 0.1], time="2026-03-02T09:30Z")
    >>> timeline.metrics(every="1d").select(["n", "precision", "recall"]).to_pylist()
    [{'n': 3, 'precision': 1.0, 'recall': 0.5}]
    """

    def __init__(
        self,
        every: Any = "1h",
        by: Any = (),
        labels: Any = None,
        pos_label: Any = None,
        threshold: float | None = None,
        edges: Any = None,
        model: str | None = None,
        presume: Any = None,
        matures: Any = None,
        *,
        time_unit: str | None = None,
    ) -> None:
        settings = Settings.of(every, by, labels, pos_label, edges, presume, matures)
        self._open(settings, threshold, model, time_unit)
        self._clear()

    def _clear(self) -> None:
        self._codebooks = self._settings.new_codebooks()
        self._decisions, self._scores = Pile(), Pile()
        self._latest_event: int | None = (
            None  # the store's latest event, which may not be in the cells
        )
        self.unmatched_labels = 0  # from a store: the ids that have a label and no prediction

    @classmethod
    def _of(
        cls,
        settings: Settings,
        threshold: Any = None,
        model: Any = None,
        time_unit: str | None = None,
    ) -> Self:
        timeline = cls.__new__(cls)
        timeline._open(settings, threshold, model, time_unit)
        timeline._clear()
        return timeline

    def empty(self) -> Self:
        """A Timeline with these settings and no counts."""
        return self._of(self._settings, self._threshold, self._model, self._time_unit)

    @property
    def models(self) -> list[str | None]:
        """The models that have counts, sorted. None stands for rows that named no model."""
        used, book = np.unique(self._cells()["model"]), self._codebooks["model"]
        return [book.values[code] for code in used[np.argsort(book.ranks()[used])]]

    @property
    def n(self) -> int:
        """The rows counted, with or without a label."""
        return int(self._cells()["n"].sum())

    def _nanoseconds(self) -> NoReturn:
        raise InputError("time is missing: a Timeline counts each row by its own time")

    def drain(self) -> None:
        if self._rows:
            self._count(self._unpacked(self._rows))
            self._rows.clear()

    def _count(self, rows: Cells) -> None:
        for part in events.of_table(rows, self._settings.step):
            self._add(*events.counted(part))

    def _add(self, decisions: Cells, scores: Cells) -> None:
        self._decisions.add(decisions)
        self._scores.add(scores)

    def _cells(self) -> Cells:
        """The decision cells."""
        self.drain()
        return self._decisions.whole()

    def update_many(
        self,
        y_true: Any,
        y_pred: Any = None,
        y_score: Any = None,
        time: Any = None,
        segment: Mapping[str, Any] | None = None,
        w: Any = None,
        amount: Any = None,
        model: Any = None,
        label_time: Any = None,
        observable: Any = True,
    ) -> None:
        """Count a batch.

        Parameters
        ----------
        y_true
            A missing truth counts as unlabelled. None stands for a batch with no labels.
        y_pred, y_score
            The decision is `y_pred` if it is given, else the score against the threshold.
        time, label_time
            When the prediction was made, and when its label became known.
        segment
            A column for each name in `by`.
        w, amount
            The sampling weight and the money.
        observable
            False where silence says nothing, as for a blocked payment.

        The times, segments, `model` and `observable` may be single values for the whole batch.
        """
        # The batch is counted apart, so that a bad row leaves nothing behind.
        codebooks = self._settings.new_codebooks()
        rows, encode = self._encoder(
            codebooks, y_true=y_true, y_pred=y_pred, y_score=y_score, time=time, segment=segment,
            w=w, amount=amount, model=model, label_time=label_time, observable=observable,
        )  # fmt: skip
        piles = {}

        def count(blocks: Iterator[tuple[int, Cells]]) -> None:
            decisions, scores = Pile(), Pile()
            for start, block in blocks:
                if not decisions:
                    piles[start] = decisions, scores
                for part in events.of_table(block, self._settings.step):
                    counted = events.counted(part)
                    decisions.add(counted[0])
                    scores.add(counted[1])

        kernel.in_blocks(rows, lambda start, stop: (start, encode(start, stop)), count)
        check_room(self._codebooks, codebooks)
        recode = recoding(self._settings.labels, codebooks, self._settings.labels, self._codebooks)
        for start in sorted(piles):
            self._add_piles(*piles[start], recode)

    def _add_piles(self, decisions: Pile, scores: Pile, recode: Callable[[Cells], Cells]) -> None:
        for ours, theirs in ((self._decisions, decisions), (self._scores, scores)):
            for part in theirs.parts:
                ours.add(recode(part))
            for source in theirs.sources:
                ours.add_source(functools.partial(_recoded, source, recode))

    def _absorb(self, other: Self) -> None:
        settings = self._settings.united(other._settings)
        self.drain()
        other.drain()
        if len(settings.labels) > 2 and (self._scores or other._scores):
            raise InputError(
                f"cannot merge scores: labels differs, {self.labels} and {other.labels}"
            )
        if settings != self._settings:
            old, piles = self._settings, (self._decisions, self._scores)
            threshold = self._threshold if len(settings.labels) == 2 else None
            self._open(settings, threshold, self._model, self._time_unit)
            self._decisions, self._scores = Pile(), Pile()
            self._add_piles(*piles, recoding(old.labels, {}, settings.labels, {}))
        recode = recoding(
            other._settings.labels, other._codebooks, settings.labels, self._codebooks
        )
        self._add_piles(other._decisions, other._scores, recode)
        self._hear(other._latest_event)
        self.unmatched_labels += other.unmatched_labels

    def _hear(self, time: int | None) -> None:
        if time is not None and (self._latest_event is None or time > self._latest_event):
            self._latest_event = time

    def __getstate__(self) -> dict[str, Any]:
        self.drain()
        codebooks = {name: TextBook(book.values) for name, book in self._codebooks.items()}
        return {
            "settings": (self._settings, self._threshold, self._model, self._time_unit),
            "_codebooks": codebooks,
            "_decisions": self._decisions.copy(),
            "_scores": self._scores.copy(),
            "_latest_event": self._latest_event,
            "unmatched_labels": self.unmatched_labels,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._open(*state.pop("settings"))
        self.__dict__.update(state)

    def copy(self) -> Self:
        twin = object.__new__(type(self))
        twin.__setstate__(self.__getstate__())
        return twin

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Timeline):
            return NotImplemented
        try:
            self._settings.united(other._settings)
        except InputError:
            return False
        if self._settings.presume != other._settings.presume or {*self.labels} != {*other.labels}:
            return False
        twin = self.copy()
        other.drain()
        recode = recoding(
            other._settings.labels, other._codebooks, self._settings.labels, twin._codebooks
        )
        keys = ("window", *twin._codebooks, "truth", "pred", "bin", "lag", "delay")
        for ours, theirs in ((twin._decisions, other._decisions), (twin._scores, other._scores)):
            a, b = ours.total().net(keys), recode(theirs.total()).net(keys)
            if not all(np.array_equal(a[name], b[name]) for name in (*keys, "n")):
                return False
            if not all(np.allclose(a[name], b[name], 1e-9, 1e-9) for name in SUMS):
                return False
        return True

    def _select(self, **choices: Any) -> Selection:
        return Selection(
            self._settings,
            self._codebooks,
            self._cells(),
            self._scores,
            self._latest_event,
            **choices,
        )

    def to_arrow(self) -> pa.Table:
        """The decision counts as a tidy table whose sums are the totals.

        A presumed row has its presumed label as `y_true`. A late label is a row of −1 and a row of
        +1 with its `label_window` and `delay_days`.
        """
        self.drain()
        return tables.tidy(self._decisions.total(), self._settings, self._codebooks)

    def _write(self, file: IO[bytes]) -> None:
        self.drain()
        about = {"threshold": self._threshold, "model": self._model, "time_unit": self._time_unit}
        marks = {
            "heard": self._latest_event,
            "unmatched": self.unmatched_labels,
            "id": os.urandom(12).hex(),
        }
        decisions, scores = self._decisions.sums(), self._scores.chunks()
        tables.write(
            file, self._settings, self._codebooks, decisions, scores, {"defaults": about, **marks}
        )

    @classmethod
    def _read(cls, file: Sealed) -> Self:
        timeline = cls._of(Settings.of(**file.footer["settings"]), **file.footer["defaults"])
        read = tables.reader(file, timeline._settings, timeline._codebooks)
        timeline._decisions = Pile(read(tables.DECISIONS))
        timeline._scores = Pile(read(tables.SCORES))
        timeline._latest_event, timeline.unmatched_labels = (
            file.footer["heard"],
            file.footer["unmatched"],
        )
        return timeline

    def __repr__(self) -> str:
        window, step = self._cells()["window"], self._settings.step
        span = ""
        if len(window):
            span = (
                f" from {times.iso(window.min() * step)} to {times.iso((window.max() + 1) * step)}"
            )
        return f"Timeline({self.n:,} rows{span}, every={self.every!r}, by={list(self.by)})"


def _recoded(source: Source, recode: Callable[[Cells], Cells]) -> Iterator[Cells]:
    return map(recode, source())
