"""MultiLabelConfusionMatrix: one 2×2 matrix for each label."""

from collections.abc import Mapping, Set
from typing import Any, Self

import numpy as np
import pyarrow as pa

from streamcm import text
from streamcm.counts.formulas import Counts
from streamcm.counts.grid import Grid, positions
from streamcm.counts.kernel import BLOCK
from streamcm.errors import InputError, RowError
from streamcm.matrix.confusion import ConfusionMatrix
from streamcm.matrix.per_class import PerClass
from streamcm.values import columns
from streamcm.values.codebook import LabelBook, label_array
from streamcm.values.columns import Array, as_array, as_column, cut
from streamcm.values.labels import Label, as_label

_OUTCOMES = ("tn", "fp", "fn", "tp")  # 2 × truth + prediction


class MultiLabelConfusionMatrix(PerClass):
    """Counts for rows that have any number of labels each.

    A row's labels are a set, a list of names, river's dict {label: bool}, or a 0/1 vector in the
    order of `labels`. A row that does not mention a label is a negative for it.

    >>> cm = MultiLabelConfusionMatrix()
    >>> cm.update({"card", "refund"}, {"card"})
    >>> cm.update(set(), {"card"})
    >>> cm
    label   tn  fp  fn  tp
    card     0   1   0   1
    refund   1   0   1   0
    >>> cm.recall(average="micro")
    0.5
    """

    requires_labels = True

    def __init__(self, labels: Any = None) -> None:
        self._codebook = LabelBook(labels)
        # The last row is a label that never occurs: what a newly seen label starts from.
        self._grid = Grid.zeros((len(self._codebook) + 1, 4))

    @property
    def labels(self) -> list[Label]:
        return (
            self._codebook.values.copy()
            if self._codebook.declared
            else sorted(self._codebook.values)
        )

    @property
    def n(self) -> int:
        return int(self._grid.n[-1, 0])

    def update(self, y_true: Any, y_pred: Any, w: float | None = None) -> None:
        self.update_many([y_true], [y_pred], None if w is None else [w])

    def update_many(self, y_true: Any, y_pred: Any, w: Any = None) -> None:
        """Count two 0/1 matrices of shape (rows, labels), or two sequences of rows."""
        given = {"y_true": _rows(y_true), "y_pred": _rows(y_pred)}
        if w is not None:
            given["w"] = as_column(w, "w")
        rows, known = columns.common_length(given), len(self._codebook)
        step = max(8 * BLOCK // max(known, 32), 1)
        batch = Grid.zeros((known + 1, 4))
        for start in range(0, rows, step):
            try:
                outcomes = self._outcomes(
                    *(given[k][start : start + step] for k in ("y_true", "y_pred"))
                )
                part = (
                    None
                    if w is None
                    else columns.non_negative(cut(given["w"], start, start + step), "w")
                )
            except InputError as error:
                self._codebook.forget(known)
                if isinstance(error, RowError) and error.row is not None:
                    error.row += start
                raise
            batch = self._extended(batch)
            each = np.tile(np.arange(outcomes.shape[1]), len(outcomes))
            batch.add_rows(
                (each, outcomes.ravel(), None if part is None else part.repeat(outcomes.shape[1]))
            )
        self._grid = self._extended(self._grid)
        self._grid.add(batch)

    def revert(self, y_true: Any, y_pred: Any, w: float | None = None) -> None:
        """Take back one row that was counted."""
        known = len(self._codebook)
        try:
            (outcomes,) = self._outcomes(_rows([y_true]), _rows([y_pred]))
            if len(self._codebook) > known:
                raise InputError("cannot revert a row that was not counted")
        finally:
            self._codebook.forget(known)
        weight = None if w is None else columns.one_non_negative(w, "w")
        self._grid.remove((np.arange(known + 1), outcomes), weight)

    def _outcomes(self, y_true: Any, y_pred: Any) -> Array:
        """A column for each label, and one for the label that never occurs."""
        present = self._present(y_true, "y_true"), self._present(y_pred, "y_pred")
        outcomes = np.zeros((len(y_true), len(self._codebook) + 1), np.uint8)
        for at, worth in zip(present, (2, 1), strict=True):
            outcomes[at] |= worth
        return outcomes

    def _present(self, rows: Any, name: str) -> tuple[Any, Any]:
        """The (row, label code) of each label that is present."""
        codebook = self._codebook
        if isinstance(rows, np.ndarray):
            if rows.ndim != 2 or (codebook.declared and rows.shape[1] != len(codebook)):
                raise InputError(f"{name} has shape {rows.shape}; expected a column for each label")
            if (bad := (rows != 0) & (rows != 1)).any():
                row, column = np.argwhere(bad)[0].tolist()
                raise RowError(name, row, rows.item(row, column), "but an indicator is 0 or 1")
            at, present = np.nonzero(rows)
            if codebook.declared:
                return at, present
            codes = [codebook.code(label, name) for label in range(rows.shape[1])]
            return at, np.array(codes, np.intp)[present]
        pairs = []
        for row, labels in enumerate(rows):
            flags = labels if isinstance(labels, Mapping) else dict.fromkeys(labels, True)
            for label, flag in flags.items():
                if flag not in (0, 1):
                    raise RowError(name, row, flag, "but an indicator is 0 or 1")
                try:
                    code = codebook.code(label, name)
                except RowError as error:
                    raise RowError(name, row, error.value, error.reason) from None
                if flag:
                    pairs.append((row, code))
        places = np.array(pairs, np.intp).reshape(-1, 2)
        return places[:, 0], places[:, 1]

    def _extended(self, grid: Grid) -> Grid:
        at = np.minimum(np.arange(len(self._codebook) + 1), len(grid.n) - 1)
        return grid.map(lambda sums: sums[at])

    def _ordered(self, labels: list[Any]) -> Grid:
        at = np.array([self._codebook.codes.get(label, -1) for label in labels], np.intp)
        return self._grid.map(lambda sums: sums[at])

    def _counts(self, squared: bool = False) -> Counts:
        grid = self._ordered(self.labels)
        tn, fp, fn, tp = (grid.w2 if squared else grid.w).T
        return Counts(tp, fp, fn, tn)

    def positive_label(self) -> Label:
        raise InputError("a multi-label metric needs a label= or an average=")

    def to_numpy(self, labels: Any = None) -> Array:
        """Shape (labels, 2, 2), each as [[tn, fp], [fn, tp]]."""
        order = self.labels if labels is None else LabelBook(labels).values
        return self._ordered(order).w.reshape(-1, 2, 2)

    def __getitem__(self, label: Any) -> ConfusionMatrix:
        """One label's 0/1 matrix."""
        row = self._codebook.codes[as_label(label, "label")]
        grid = self._grid.map(lambda sums: sums[row].reshape(2, 2))
        return ConfusionMatrix.from_grid(grid, [0, 1], 1)

    def __repr__(self) -> str:
        counts = zip(self.labels, self._ordered(self.labels).w.tolist(), strict=True)
        body = [[text.printable(label), *map(text.count, row)] for label, row in counts]
        return text.aligned([["label", *_OUTCOMES], *body])

    def _absorb(self, other: Self) -> None:
        codebook = self._codebook.united(other._codebook)
        grid = self._ordered([*codebook.values, None])
        grid.add(other._ordered([*codebook.values, None]))
        self._codebook, self._grid = codebook, grid

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, MultiLabelConfusionMatrix):
            return NotImplemented
        labels = [*{*self.labels, *other.labels}, None]
        return self._ordered(labels).equals(other._ordered(labels))

    def works_with(self, model: Any) -> bool:
        """Whether river can use this as the metric of `model`."""
        return hasattr(model, "predict_proba_one")

    def to_arrow(self) -> pa.Table:
        labels = ("label", label_array(self.labels))
        return self._ordered(self.labels).to_arrow(labels, ("outcome", pa.array(_OUTCOMES)))

    def _footer(self) -> dict[str, Any]:
        totals = [sums.item(-1, 0) for sums in (self._grid.n, *(self._grid.weights or ()))]
        return self._codebook.to_json() | {"totals": totals}

    @classmethod
    def restore(cls, table: pa.Table, settings: dict[str, Any]) -> Self:
        cm = cls()
        cm._codebook = LabelBook.from_json(settings)
        cm._grid = Grid.zeros((len(cm._codebook) + 1, 4))
        n, *weights = map(np.array, settings["totals"])
        cm._grid.add(Grid(n, (weights[0], weights[1]) if weights else None), (-1, 0))
        outcomes = np.array([_OUTCOMES.index(o) for o in table["outcome"].to_pylist()], np.intp)
        at = positions(table["label"].to_pylist(), cm._codebook.codes), outcomes
        cm._grid.add(Grid.from_arrow(table, bool(weights)), at)
        return cm


def _rows(batch: Any) -> Any:
    """A 0/1 matrix, or a list of collections of labels."""
    if hasattr(batch, "toarray"):  # scipy's sparse matrices
        return batch.toarray()
    if len(getattr(batch, "shape", ())) == 2:
        return as_array(batch)
    rows = batch.to_pylist() if hasattr(batch, "to_pylist") else list(batch)
    for index, row in enumerate(rows):
        if isinstance(row, str) or not hasattr(row, "__iter__"):
            raise RowError("labels", index, row, "but a row's labels are a set, dict or vector")
    if all(isinstance(row, Mapping | Set) or all(isinstance(x, str) for x in row) for row in rows):
        return rows
    try:
        return np.array([as_array(row) for row in rows], np.float64)
    except TypeError, ValueError:
        raise InputError(
            "0/1 vectors must be of one length; give numbered labels as sets"
        ) from None
