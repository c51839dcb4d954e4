"""A selection's labelled rows as one matrix or one histogram."""

from streamcm.counts.cells import Cells
from streamcm.counts.grid import Grid
from streamcm.matrix.confusion import ConfusionMatrix
from streamcm.scores import ScoreHistogram
from streamcm.timeline.selection import Selection


def matrix(selection: Selection, threshold: float | None) -> ConfusionMatrix:
    settings = selection.settings
    cells = selection.within(selection.decisions(threshold, ["model"]))
    grid = _grid(selection, cells, "pred", len(settings.labels))
    return ConfusionMatrix.from_grid(grid, list(settings.labels), settings.pos_label)


def scores(selection: Selection) -> ScoreHistogram:
    settings, cells = selection.settings, selection.score_bins()
    histogram = ScoreHistogram(settings.bins.to_json(), settings.labels, settings.pos_label)
    selection.check_scored(cells)
    histogram.add_grid(_grid(selection, cells, "bin", settings.bins.size))
    return histogram


def _grid(selection: Selection, cells: Cells, across: str, size: int) -> Grid:
    selection.check_one_model(cells)
    cells = selection.settings.presuming(cells).net(["truth", across])
    cells = cells.where(cells["truth"] >= 0)
    grid = Grid.zeros((len(selection.settings.labels), size))
    weights = (cells["w"], cells["w2"]) if "w" in cells else None
    grid.add(Grid(cells["n"], weights), (cells["truth"], cells[across]))
    return grid
