"""Timeline: confusion counts by window, model and segment."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa
lazy from matplotlib.figure import Figure

from streamcm.counts import kernel
from streamcm.counts.pile import Pile
from streamcm.counts.rows import Rows, decisions_and_scores
from streamcm.matrix.confusion import ConfusionMatrix
from streamcm.scores import ScoreHistogram
from streamcm.timeline import display, pooled, rollup, tables
from streamcm.timeline.buffer import ROWS_AT_ONCE
from streamcm.timeline.encoder import Encoder
from streamcm.timeline.query import Query
from streamcm.timeline.selection import Selection
from streamcm.timeline.settings import Settings, check_room
from streamcm.timeline.state import TimelineState
from streamcm.values import times
from streamcm.values.labels import Label
lazy from streamcm.plots.chart import over_time


class Timeline(TimelineState):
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

    def select(self, query: Query) -> Selection:
        return Selection(self, query)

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
