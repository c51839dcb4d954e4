"""What can be read from a Timeline."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
lazy from matplotlib.figure import Figure

from streamcm.counts.cells import Cells
from streamcm.counts.grid import Grid
from streamcm.matrix.confusion import ConfusionMatrix
from streamcm.scores import ScoreHistogram
from streamcm.timeline import rollup
from streamcm.timeline.selection import Selection
from streamcm.timeline.settings import Settings
from streamcm.values import times
from streamcm.values.codebook import Label
lazy from streamcm.plots.chart import over_time


class Readable:
    _settings: Settings

    def _select(self, **choices: Any) -> Selection:
        raise NotImplementedError

    @property
    def every(self) -> str:
        return times.spell(self._settings.step)

    @property
    def by(self) -> tuple[str, ...]:
        return self._settings.by

    @property
    def labels(self) -> list[Label]:
        return list(self._settings.labels)

    @property
    def pos_label(self) -> Label | None:
        return self._settings.pos_label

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
        selection = self._select(
            as_of=as_of, age=age, start=start, end=end, last=last, where=where, model=model
        )
        return rollup.metrics(selection, every, by, tz, rolling, threshold, confidence)

    def matrix(
        self,
        start: Any = None,
        end: Any = None,
        where: Mapping[str, Any] | None = None,
        model: Any = None,
        *,
        threshold: float | None = None,
        **choices: Any,
    ) -> ConfusionMatrix:
        """The labelled rows as one matrix. It also takes `as_of`, `age` and `last`.

        Of several models, name one; a list pools them.
        """
        selection = self._select(start=start, end=end, where=where, model=model, **choices)
        cells = selection.within(selection.decisions(threshold, ["model"]))
        grid = self._grid(selection, cells, "pred", len(self.labels))
        return ConfusionMatrix._from_grid(grid, self.labels, self.pos_label)

    def scores(
        self,
        start: Any = None,
        end: Any = None,
        where: Mapping[str, Any] | None = None,
        model: Any = None,
        **choices: Any,
    ) -> ScoreHistogram:
        """The labelled rows as one histogram. The arguments are those of `matrix`."""
        selection = self._select(start=start, end=end, where=where, model=model, **choices)
        histogram = ScoreHistogram(self._settings.bins.to_json(), self.labels, self.pos_label)
        cells = selection.score_bins()
        selection.check_scored(cells)
        histogram._grid = self._grid(selection, cells, "bin", self._settings.bins.size)
        return histogram

    def _grid(self, selection: Selection, cells: Cells, across: str, size: int) -> Grid:
        selection.check_one_model(cells)
        cells = self._settings.presuming(cells).net(["truth", across])
        cells = cells.where(cells["truth"] >= 0)
        grid = Grid.zeros((len(self.labels), size))
        weights = (cells["w"], cells["w2"]) if "w" in cells else None
        grid.add(Grid(cells["n"], weights), (cells["truth"], cells[across]))
        return grid

    def plot(self, every: Any = "1d", **choices: Any) -> Figure:
        """Precision and recall over time. The arguments are those of `metrics`."""

        return over_time(self.metrics(every, **choices), choices.get("tz", "UTC"))
