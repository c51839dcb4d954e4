"""The days on which both models ran, and the threshold that gives them as many alerts."""

import dataclasses
from typing import Any

import numpy as np

from streamcm.analysis.compare.arrival import age_of
from streamcm.counts.cells import Cells
from streamcm.errors import InputError
from streamcm.outlook.ledger import grid
from streamcm.timeline.query import Query
from streamcm.timeline.selection import Selection
from streamcm.timeline.timeline import Timeline
from streamcm.values import times
from streamcm.values.bins import Bins
from streamcm.values.columns import Array


@dataclasses.dataclass(frozen=True)
class Period:
    """Where there are two of something, the champion's comes first."""

    timeline: Timeline
    query: Query  # of both models, narrowed to their common days
    models: tuple[int, int]  # their codes
    cells: tuple[Cells, Cells]  # their decisions on those days
    traffic: Array  # by model and age
    waiting: Array  # by age: whether any payment has no label
    elder: int  # the model whose history is the longer
    is_ongoing: bool  # whether more days will be added to it

    @staticmethod
    def of(timeline: Timeline, query: Query, names: tuple[Any, Any]) -> Period:
        selection = timeline.select(query := query._replace(model=list(names)))
        book, step = timeline.codebooks["model"], timeline.settings.step
        models = [book.codes.get(book.spelled(name, "model"), -1) for name in names]
        if models[0] == models[1] >= 0:
            raise InputError(f"{names[0]!r} is both the champion and the challenger")
        known = selection.decisions(None, [])
        cells = selection.within(known.where(known["window"] < selection.now))
        age, side = age_of(cells["window"], selection), cells["model"] == models[1]
        shape = 2, int(age.max(initial=0)) + 1
        is_common = (grid(shape, side, age, cells["n"]) > 0).all(0)
        if not is_common.any():
            raise InputError(
                f"{names[0]!r} and {names[1]!r} have no day in common in this selection, so a "
                "difference could be the time's and not the model's: choose a period in which "
                "both ran, or see each one's figures with metrics"
            )
        kept = is_common[age]
        # A day ends at the present hour, so a model may have started or stopped within one.
        spans = [cells["window"][kept & (side == each)] for each in (False, True)]
        first, last = max(span.min() for span in spans), min(span.max() for span in spans)
        is_inside = kept & (cells["window"] >= first) & (cells["window"] <= last)
        kept = is_inside if len(np.unique(side[is_inside])) == 2 else kept
        cells, side, age = cells.where(kept), side[kept], age[kept]
        shape = 2, int(age.max()) + 1
        start, end = int(cells["window"].min()), int(cells["window"].max()) + 1
        firsts = [known["window"][known["model"] == model].min() for model in models]
        return Period(
            timeline,
            query._replace(
                start=times.to_datetime(start * step), end=times.to_datetime(end * step), last=None
            ),
            (models[0], models[1]),
            (cells.where(~side), cells.where(side)),
            grid(shape, side, age, cells["w"]),
            (grid(shape, side, age, cells["n"] * (cells["truth"] < 0)) > 0).any(0),
            int(np.argmin(firsts)),
            query.end is None and int(age.min()) <= 1,
        )

    def since(self, time: int | None) -> Period | None:
        """The part of it from a time on, if there is one."""
        if time is None or (start := times.to_datetime(time)) <= self.query.start:
            return self
        if not all(
            (cells["window"] * np.int64(self.timeline.settings.step) >= time).any()
            for cells in self.cells
        ):
            return None
        later = Period.of(self.timeline, self.query._replace(start=start), self.query.model)
        return dataclasses.replace(later, is_ongoing=self.is_ongoing)

    def select(self, model: int | None = None) -> Selection:
        """Of both models or, by its position, of one."""
        chosen = self.query.model if model is None else self.query.model[model]
        return self.timeline.select(self.query._replace(model=chosen))

    def alerts(self, model: int) -> float:
        cells = self.cells[model]
        return float(cells["w"] @ (cells["pred"] == self.timeline.settings.positive))

    def expected_recall(self, model: int) -> float | None:
        """As `metrics` has it. None once all labels have come."""
        if not self.waiting.any():
            return None
        start, end, _, as_of, _, where, names = self.query
        table = self.timeline.metrics(
            "all", start=start, end=end, as_of=as_of, where=where, model=names[model]
        )
        recall: float | None = table.to_pylist()[0].get("recall_expected")
        return recall

    def challenger_scores(self) -> Array:
        """By bin, the weight of its payments."""
        selection = self.select(1)
        cells = selection.score_bins()
        selection.check_scored(cells)
        selection.check_follows_score()
        return np.bincount(cells["bin"], cells["w"], selection.settings.bins.size)


def threshold_for(alerts: float, by_bin: Array, bins: Bins) -> float:
    """The edge at which the number of alerts comes closest. Of equals, it is the highest."""
    above = np.cumsum(by_bin[:0:-1])
    return float(bins.edges[::-1][np.abs(above - alerts).argmin()])
