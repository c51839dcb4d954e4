"""Timeline: confusion counts by window, model and segment."""

import os
from collections.abc import Iterator, Mapping
from typing import IO, Any, NoReturn, Self

import numpy as np
import pyarrow as pa
lazy from matplotlib.figure import Figure

from streamcm.counts import kernel
from streamcm.counts.accumulator import Accumulator
from streamcm.counts.cells import Cells
from streamcm.counts.pile import Pile
from streamcm.counts.rows import Rows, decisions_and_scores
from streamcm.counts.schema import KEYS, SUMS
from streamcm.errors import InputError
from streamcm.matrix.confusion import ConfusionMatrix
from streamcm.scores import ScoreHistogram
from streamcm.timeline import display, pooled, rollup, tables
from streamcm.timeline.buffer import ROWS_AT_ONCE, RowBuffer
from streamcm.timeline.encoder import Encoder, no_time
from streamcm.timeline.query import Query
from streamcm.timeline.selection import Selection
from streamcm.timeline.settings import Codebooks, Settings, check_room, recoding
from streamcm.values import times
from streamcm.values.codebook import Label
lazy from streamcm.plots.chart import over_time
lazy from streamcm.sealed import Sealed


class Timeline(Accumulator):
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
        What a number is as a time, where that is not plain: "s", "ms", "us" or "ns" since 1970,
        "ymd" for the digits of a date, or "excel".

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
        self._start(Encoder(settings, threshold, model, time_unit), settings.new_codebooks())

    def _start(self, encoder: Encoder, codebooks: Codebooks) -> None:
        self.encoder, self.codebooks = encoder, codebooks
        self._buffer = RowBuffer(encoder, codebooks, _no_clock)
        self._decisions, self._scores = Pile(), Pile()
        # What a store knows beside its cells.
        self.latest_event: int | None = None  # of a prediction or a label
        self.unmatched_labels = 0  # the ids that have a label and no prediction
        self.has_ids = False  # whether predictions were logged, so that labels can still come

    def empty(self) -> Self:
        """A Timeline with these settings and no counts."""
        return self.of(self.encoder)

    @property
    def every(self) -> str:
        return times.spell(self.settings.step)

    @property
    def by(self) -> tuple[str, ...]:
        return self.settings.by

    @property
    def labels(self) -> list[Label]:
        return list(self.settings.labels)

    @property
    def pos_label(self) -> Label | None:
        return self.settings.pos_label

    @property
    def threshold(self) -> float | None:
        return self.encoder.threshold

    @property
    def model(self) -> str | None:
        return self.encoder.model

    @property
    def models(self) -> list[str | None]:
        """The models that have counts, sorted. None stands for rows that named no model."""
        cells, names = self.cells(), self.codebooks["model"]
        used = np.flatnonzero(kernel.add_up(cells["model"], cells["n"], len(names)))
        return [names.values[code] for code in used[np.argsort(names.ranks()[used])]]

    @property
    def n(self) -> int:
        """The rows counted, with or without a label."""
        return int(self.cells()["n"].sum())

    def update(
        self, y_true: Any, y_pred: Any = None, y_score: Any = None, time: Any = None,
        segment: Any = None, w: Any = None, amount: Any = None, model: Any = None,
        label_time: Any = None, observable: Any = True,
    ) -> None:  # fmt: skip
        """Count one row. The arguments are those of `update_many`, as single values."""
        waiting = self._buffer.waiting
        waiting.append(
            self._buffer.pack(
                y_true, y_pred, y_score, time, segment, w, amount, model, label_time, observable
            )
        )
        if len(waiting) >= ROWS_AT_ONCE:
            self._drain()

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
        codebooks, step = self.settings.new_codebooks(), self.settings.step
        size, encode = self.encoder.batch(
            codebooks, y_true=y_true, y_pred=y_pred, y_score=y_score, time=time, segment=segment,
            w=w, amount=amount, model=model, label_time=label_time, observable=observable,
        )  # fmt: skip
        counted: dict[int, tuple[Pile, Pile]] = {}

        def count(blocks: Iterator[tuple[int, Rows]]) -> None:
            piles = Pile(), Pile()
            for start, rows in blocks:
                if not piles[0]:
                    counted[start] = piles
                for cells in rows.cells(step):
                    for pile, part in zip(piles, decisions_and_scores(cells), strict=True):
                        pile.add(part)

        kernel.in_blocks(size, lambda start, stop: (start, encode(start, stop)), count)
        check_room(self.codebooks, codebooks)
        for start in sorted(counted):
            self._extend(counted[start], self.settings, codebooks)

    def metrics(
        self,
        every: Any = None,
        by: Any = (),
        tz: Any = "UTC",
        rolling: Any = None,
        threshold: float | None = None,
        as_of: Any = None,
        age: Any = None,
        *,
        start: Any = None,
        end: Any = None,
        last: Any = None,
        where: Mapping[str, Any] | None = None,
        model: Any = None,
        confidence: float = 0.95,
    ) -> pa.Table:
        """A row for each period, model and segment. docs/reference.md lists the columns.

        Parameters
        ----------
        every, tz
            "1d", "1w", "1mo", "all" and so on, in a time zone. None is as stored.
        by
            The segments to keep apart.
        rolling
            Each row sums this long a time, up to the end of its period.
        threshold
            What the figures would have been at this edge.
        as_of
            Only what had happened before this time.
        age
            Only labels that came in under this many days, so that windows compare fairly.
        start, end, last
            The predictions in [start, end), or in the `last` "7d" before the end or now.
        where, model
            Only these segment values, as {"country": "FR"} or with lists, and these models.
        """
        selection = self.select(Query(start, end, last, as_of, age, where, model))
        return rollup.metrics(selection, every, by, tz, rolling, threshold, confidence)

    def matrix(
        self, start: Any = None, end: Any = None, where: Mapping[str, Any] | None = None,
        model: Any = None, *, threshold: float | None = None, **choices: Any,
    ) -> ConfusionMatrix:  # fmt: skip
        """The labelled rows as one matrix. It also takes `as_of`, `age` and `last`.

        Of several models, name one; a list pools them.
        """
        query = Query(start, end, where=where, model=model, **choices)
        return pooled.matrix(self.select(query), threshold)

    def scores(
        self, start: Any = None, end: Any = None, where: Mapping[str, Any] | None = None,
        model: Any = None, **choices: Any,
    ) -> ScoreHistogram:  # fmt: skip
        """The labelled rows as one histogram. The arguments are those of `matrix`."""
        return pooled.scores(self.select(Query(start, end, where=where, model=model, **choices)))

    def plot(self, every: Any = "1d", **choices: Any) -> Figure:
        """Precision and recall over time. The arguments are those of `metrics`."""
        return over_time(self.metrics(every, **choices), choices.get("tz", "UTC"))

    def to_arrow(self) -> pa.Table:
        """The decision counts as a tidy table whose sums are the totals.

        A presumed row has its presumed label as `y_true`. A late label is a row of −1 and a row of
        +1 with its `label_window` and `delay_days`.
        """
        return tables.tidy(self.piles()[0].total(), self.settings, self.codebooks)

    # The inner interface: what the rest of streamcm uses, beside the attributes set in `_start`.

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

    def select(self, query: Query) -> Selection:
        return Selection(self, query)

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
                f"cannot merge scores: labels differs, {self.labels} and {other.labels}"
            )
        events = [time for time in (self.latest_event, other.latest_event) if time is not None]
        unmatched = self.unmatched_labels + other.unmatched_labels
        has_ids = self.has_ids or other.has_ids
        if settings != old:
            threshold = self.threshold if len(settings.labels) == 2 else None
            encoder = Encoder(settings, threshold, self.model, self.encoder.time_unit)
            self._start(encoder, self.codebooks)
            self._extend(ours, old, {})
        self._extend(theirs, other.settings, other.codebooks)
        self.latest_event, self.unmatched_labels = max(events, default=None), unmatched
        self.has_ids = has_ids

    def __getstate__(self) -> dict[str, Any]:
        decisions, scores = self.piles()
        codebooks = {key: type(book)(book.values) for key, book in self.codebooks.items()}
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
        if not isinstance(other, Timeline):
            return NotImplemented
        try:
            self.settings.united(other.settings)
        except InputError:
            return False
        if self.settings.presume != other.settings.presume or {*self.labels} != {*other.labels}:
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
            "defaults": {"threshold": self.threshold, "model": self.model, "time_unit": unit},
            "heard": self.latest_event,
            "unmatched": self.unmatched_labels,
            "has_ids": self.has_ids,
            "id": os.urandom(12).hex(),
        }
        sections = {tables.DECISIONS: decisions.sums(), tables.SCORES: scores.chunks()}
        tables.write(file, self.settings, self.codebooks, sections, footer)

    def __repr__(self) -> str:
        window, step, span = self.cells()["window"], self.settings.step, ""
        if len(window):
            first, end = window.min() * step, (window.max() + 1) * step
            span = f" from {times.iso(first)} to {times.iso(end)}"
        return f"Timeline({self.n:,} rows{span}, every={self.every!r}, by={list(self.by)})"

    def _repr_html_(self) -> str:
        window = self.cells()["window"]
        windows = int(window.max()) - int(window.min()) if len(window) else 0
        every = display.period_for(windows * self.settings.step / times.DAY)
        return display.as_html(repr(self), self.metrics(every), every)


def _no_clock() -> NoReturn:
    raise no_time()
