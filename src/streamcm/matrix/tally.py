"""A matrix's counts, laid out so that both one row and ten million are quick to add."""

from typing import Any

import numpy as np

from streamcm.counts.grid import Grid
from streamcm.errors import InputError
from streamcm.values.codebook import LabelBook
from streamcm.values.labels import Label

# [rows with no weight, rows with one, their Σw, their Σw²]. A list in a nested dict is the
# quickest counter that Python has.
type Cell = list[Any]

FEW = 4  # up to this many classes, lists hold everything and a read needs no numpy


class Tally:
    """A cell's counts are those of its list in `cells`, plus its place in `bulk`."""

    def __init__(self, codebook: LabelBook) -> None:
        self.codebook = codebook
        self.cells: dict[Label, dict[Label, Cell]] = {}
        self.bulk: Grid | None = None

    def cell(self, truth: Label, prediction: Label) -> Cell:
        row = self.cells.setdefault(truth, {})
        return row.get(prediction) or row.setdefault(prediction, [0, 0, 0, 0])

    def dense(self) -> Grid:
        """`bulk`, grown to hold every label."""
        shape = (len(self.codebook),) * 2
        self.bulk = Grid.zeros(shape) if self.bulk is None else self.bulk.grown(shape)
        return self.bulk

    def add(self, grid: Grid) -> None:
        """Take over a grid in the codebook's order."""
        if len(self.codebook.values) > FEW:
            if self.bulk is None:
                self.bulk = grid
            else:
                self.dense().add(grid)
            return
        labels = self.codebook.values
        if grid.weights:
            for i, j in np.argwhere(grid.n).tolist():
                _add(self.cell(labels[i], labels[j]), grid, (i, j))
            return
        for i, row in enumerate(grid.n.tolist()):
            for j, n in enumerate(row):
                try:
                    self.cells[labels[i]][labels[j]][0] += n
                except KeyError:
                    self.cell(labels[i], labels[j])[0] += n

    def remove(self, truth: Label, prediction: Label, w: float | None) -> None:
        cell = self.cell(truth, prediction)
        if w is None and cell[0]:
            cell[0] -= 1
            return
        if self.bulk is not None:
            bulk, at = self.dense(), (self.codebook.codes[truth], self.codebook.codes[prediction])
            _add(cell, bulk, at)
            for sums in (bulk.n, bulk.w, bulk.w2):
                sums[at] = 0
            if w is None and cell[0]:
                cell[0] -= 1
                return
        w = 1.0 if w is None else w
        plain, rows, total, squares = cell
        if not plain + rows or plain + total < w * (1 - 1e-6):
            raise InputError(f"cannot revert ({truth!r}, {prediction!r}): it was not counted")
        left = (max(plain + total - w, 0.0), max(plain + squares - w * w, 0.0))
        cell[:] = (0, plain + rows - 1, *left) if plain + rows > 1 else (0, 0, 0.0, 0.0)

    def total(self) -> Grid:
        """All counts in the codebook's order. The caller must not change them."""
        codes = self.codebook.codes
        counted = [
            (codes[truth], codes[prediction], *cell)
            for truth, row in self.cells.items()
            for prediction, cell in row.items()
        ]
        many = len(self.codebook) > FEW
        grid = self.dense() if many else Grid.zeros((len(self.codebook),) * 2)
        if counted:
            i, j, plain, rows, w, w2 = map(np.array, zip(*counted, strict=True))
            weights = (plain + w, plain + w2) if w.dtype.kind == "f" else None
            grid.add(Grid(plain + rows, weights), (i, j))
        if many:
            self.cells.clear()
        return grid


def _add(cell: Cell, grid: Grid, at: tuple[int, int]) -> None:
    if grid.weights:
        cell[1:] = cell[1] + grid.n.item(at), cell[2] + grid.w.item(at), cell[3] + grid.w2.item(at)
    else:
        cell[0] += grid.n.item(at)
