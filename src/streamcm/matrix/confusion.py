"""ConfusionMatrix: its updates and merges. `reading.py` has what can be read from it."""

import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa

from streamcm.counts.formulas import Counts
from streamcm.counts.grid import Block, Grid, positions
from streamcm.errors import InputError, RowError
from streamcm.matrix.metrics import Readable
from streamcm.matrix.per_class import Average
from streamcm.matrix.tally import Cell, Tally
from streamcm.values import columns
from streamcm.values.codebook import LabelBook, brief, label_array, merged_positive
from streamcm.values.columns import Array, as_array, as_column, cut, one_non_negative
from streamcm.values.labels import Label

_HINT = ": pass missing='skip' to leave such rows out"


class ConfusionMatrix(Readable):
    """Counts of true label × predicted label.

    Parameters
    ----------
    labels
        The classes, in order. Left out, they are discovered and sorted.
    pos_label
        The class that `tp`, `precision()` and the like speak of. It is 1 for 0/1, ±1 and boolean
        labels, and has to be given for others.
    missing, unknown
        "skip" leaves out rows with a missing or an undeclared label, and tallies them in
        `skipped`. By default they are errors.

    Examples
    --------
    >>> cm = ConfusionMatrix(labels=["ok", "fraud"], pos_label="fraud")
    >>> cm.update("fraud", "ok")
    >>> cm.update_many(["ok", "fraud", "fraud"], ["ok", "fraud", "fraud"])
    >>> print(cm)
    true \\ predicted  ok  fraud
    ok                 1      0
    fraud              1      2
    >>> cm.precision(), round(cm.recall(), 3)
    (1.0, 0.667)
    """

    requires_labels = True  # river asks, to choose between labels and probabilities

    def __init__(
        self,
        labels: Any = None,
        pos_label: Any = None,
        *,
        missing: str = "error",
        unknown: str = "error",
    ) -> None:
        self.skipped = 0
        codebook = LabelBook(labels, missing, unknown, _HINT)
        self._start(codebook, codebook.checked_positive(pos_label))

    def empty(self) -> Self:
        """A matrix with these settings and no counts."""
        codebook = self._codebook
        labels = codebook.values if codebook.declared else None
        return type(self)(
            labels, self._pos_label, missing=codebook.missing, unknown=codebook.unknown
        )

    def _start(self, codebook: LabelBook, pos_label: Label | None) -> None:
        self._codebook, self._pos_label = codebook, pos_label
        self._tally = Tally(codebook)
        self._cells = self._tally.cells
        self._relabel()

    def _relabel(self) -> None:
        """Keep the tp, fp, fn and tn cells of a two-class matrix at hand."""
        self._binary: list[Cell] | None = None
        positive, labels = self.pos_label, self._codebook.values
        if len(labels) == 2 and positive is not None and positive in labels:
            both = (positive, labels[labels[0] == positive])
            self._binary = [self._tally.cell(t, p) for p in both for t in both]

    @classmethod
    def from_pairs(cls, pairs: Any, labels: Any = None, pos_label: Any = None) -> Self:
        """From rows of (truth, prediction)."""
        is_array = hasattr(pairs, "shape")
        pairs = as_array(pairs) if is_array else np.array([*pairs], dtype=object)
        cm = cls(labels, pos_label)
        if len(pairs):
            if pairs.shape[1:] != (2,):
                raise InputError(
                    f"pairs has shape {pairs.shape}; expected (truth, prediction) rows"
                )
            cm.update_many(pairs[:, 0], pairs[:, 1])
        return cm

    @classmethod
    def from_counts(cls, matrix: Any, labels: Any = None, pos_label: Any = None) -> Self:
        """From a square of counts whose rows are truth. The labels default to 0, 1, ...

        A fractional count is taken as that many rows, rounded up, that share it equally.
        """
        counts = as_array(matrix)
        cm = cls(range(len(counts)) if labels is None else labels, pos_label)
        if counts.shape != (len(cm._codebook),) * 2:
            raise InputError(f"matrix has shape {counts.shape} for {len(cm._codebook)} labels")
        w = columns.non_negative(counts.ravel(), "matrix").reshape(counts.shape)
        n = np.ceil(counts).astype(np.int64)
        cm._tally.add(
            Grid(n, None if (n == counts).all() else (w.copy(), w * w / np.maximum(n, 1)))
        )
        return cm

    @classmethod
    def from_grid(cls, grid: Grid, labels: list[Label], pos_label: Label | None) -> Self:
        cm = cls(labels, pos_label)
        cm._tally.add(grid)
        return cm

    def update(self, y_true: Any, y_pred: Any, w: float | None = None) -> None:
        """Count one row, with an optional sampling weight."""
        try:
            if w is None:
                self._cells[y_true][y_pred][0] += 1
                return
            cell = self._cells[y_true][y_pred]
        except KeyError, TypeError:
            w = None if w is None else one_non_negative(w, "w")
            labels = self._admit(y_true, y_pred)
            if labels is None:
                self.skipped += 1
            else:
                self._tally.cell(*labels)
                self.update(*labels, w)
            return
        if type(w) is not float or not 0.0 <= w < 1e300:
            w = one_non_negative(w, "w")
        cell[1] += 1
        cell[2] += w
        cell[3] += w * w

    def revert(self, y_true: Any, y_pred: Any, w: float | None = None) -> None:
        """Take back one row that was counted."""
        w = None if w is None else one_non_negative(w, "w")
        try:
            self._cells[y_true][y_pred]
            labels: tuple[Label, Label] | None = (y_true, y_pred)
        except KeyError, TypeError:
            labels = self._admit(y_true, y_pred, discover=False)
        if labels is not None:
            self._tally.remove(*labels, w)
        elif self.skipped:
            self.skipped -= 1
        else:
            raise InputError(f"cannot revert ({y_true!r}, {y_pred!r}): no row was skipped")

    def _admit(self, y_true: Any, y_pred: Any, discover: bool = True) -> tuple[Label, Label] | None:
        """A row's labels as the codebook has them, or None if it is to be skipped."""
        codebook, known = self._codebook, len(self._codebook)
        try:
            i, j = codebook.code(y_true, "y_true"), codebook.code(y_pred, "y_pred")
            if not discover and min(i, j) >= 0 and len(codebook) > known:
                raise InputError(f"cannot revert ({y_true!r}, {y_pred!r}): it was not counted")
        except InputError:
            codebook.forget(known)
            raise
        if len(codebook) > known:
            self._relabel()
        return None if min(i, j) < 0 else (codebook.values[i], codebook.values[j])

    def update_many(self, y_true: Any, y_pred: Any, w: Any = None) -> None:
        """Count a batch: lists, numpy, pandas, Polars, Arrow or CPU tensors."""
        y_true, y_pred = as_column(y_true, "y_true"), as_column(y_pred, "y_pred")
        given = {"y_true": y_true, "y_pred": y_pred}
        if w is not None:
            given["w"] = w = as_column(w, "w")
        rows = columns.common_length(given)
        if not rows:
            return
        codebook, known = self._codebook, len(self._codebook.values)
        skips, skipped = "skip" in (codebook.missing, codebook.unknown), []

        def encode(start: int, stop: int) -> Block:
            truth = codebook.encode(cut(y_true, start, stop), "y_true")
            prediction = codebook.encode(cut(y_pred, start, stop), "y_pred")
            weights = None if w is None else columns.non_negative(cut(w, start, stop), "w")
            if not skips:
                return truth, prediction, weights
            kept = np.flatnonzero((truth >= 0) & (prediction >= 0))
            skipped.append(stop - start - len(kept))
            return truth[kept], prediction[kept], None if weights is None else weights[kept]

        try:
            if known > 64 and rows < known * known // 8:  # a grid of its own would cost more
                block = encode(0, rows)
                self._tally.dense().add_rows(block)
            else:
                self._tally.add(Grid.count(rows, encode, lambda: (len(codebook.values),) * 2))
        except BaseException:
            codebook.forget(known)
            raise
        self.skipped += sum(skipped)
        if len(codebook.values) > known:
            self._relabel()

    def update_proba(self, y_true: Any, proba: Any, w: Any = None) -> None:
        """Count the most probable class as the prediction; of equals, the first.

        `proba` is a vector in the order of the declared labels or a dict {label: probability},
        or a batch of either. With no labels declared, position i is label i.
        """
        if isinstance(proba, Mapping):
            self.update(y_true, _most_probable(proba), w)
        elif isinstance(proba, list | tuple) and all(isinstance(p, Mapping) for p in proba):
            self.update_many(y_true, [_most_probable(p) for p in proba], w)
        else:
            vectors = as_array(proba)
            best = self._argmax(np.atleast_2d(vectors))
            if vectors.ndim == 1:
                self.update(y_true, best[0], w)
            else:
                self.update_many(y_true, best, w)

    def _argmax(self, vectors: Array) -> Any:
        codebook = self._codebook
        width = len(codebook) if codebook.declared else max(vectors.shape[-1], 2)
        if vectors.ndim != 2 or vectors.shape[1] != width or vectors.dtype.kind not in "fiub":
            raise InputError(
                f"proba has shape {vectors.shape}; expected a number for each of the "
                f"labels {brief(codebook.ordered())}"
            )
        if np.isnan(vectors.min(initial=0)):
            row = int(np.isnan(vectors).any(1).argmax())
            raise RowError("proba", row, math.nan, "which is no probability")
        best = vectors.argmax(1)
        if not codebook.declared:
            return best
        return pa.DictionaryArray.from_arrays(best, label_array(codebook.values))

    # A serving loop reads these two after every update, so they go straight to the cells.
    def precision(self, average: Average | None = "binary", label: Any = None) -> Any:
        """tp / (tp + fp): the share of alerts that were right."""
        if label is None and average == "binary" and self._binary is not None:
            tp, fp, _, _ = self._binary
            hits = tp[0] + tp[2] if tp[1] else tp[0]
            return hits / (hits + (fp[0] + fp[2] if fp[1] else fp[0]) or math.nan)
        return super().precision(average, label)

    def recall(self, average: Average | None = "binary", label: Any = None) -> Any:
        """tp / (tp + fn): the share of positives that were caught."""
        if label is None and average == "binary" and self._binary is not None:
            tp, _, fn, _ = self._binary
            hits = tp[0] + tp[2] if tp[1] else tp[0]
            return hits / (hits + (fn[0] + fn[2] if fn[1] else fn[0]) or math.nan)
        return super().recall(average, label)

    def counts_of(self, label: Any = None, squared: bool = False) -> Counts:
        if self._binary and label is None:
            return Counts(*[cell[0] + cell[3 if squared else 2] for cell in self._binary])
        return super().counts_of(label, squared)

    def _grid(self, labels: list[Label]) -> Grid:
        total, codes = self._tally.total(), self._codebook.codes
        if labels == self._codebook.values:
            return total
        if not codes.keys() >= set(labels):
            total = total.grown((len(codes) + 1,) * 2)
        at = np.array([codes.get(label, -1) for label in labels], np.intp)
        return total.map(lambda sums: sums.take(at, 0).take(at, 1))

    @property
    def _implied_positive(self) -> Label | None:
        return self.pos_label if len(self._codebook) == 2 else None

    def _absorb(self, other: Self) -> None:
        implied = [self._implied_positive, other._implied_positive]
        pos_label = merged_positive(self._pos_label, other._pos_label, implied)
        codebook = self._codebook.united(other._codebook)
        codebook.checked_positive(pos_label)
        grid = self._grid(codebook.values).map(np.copy)
        grid.add(other._grid(codebook.values))
        self._start(codebook, pos_label)
        self._tally.add(grid)
        self.skipped += other.skipped

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ConfusionMatrix):
            return NotImplemented
        labels = list({*self._codebook.values, *other._codebook.values})
        positives = {self.pos_label, other.pos_label} - {None}
        return (
            self.skipped == other.skipped
            and len(positives) < 2
            and self._grid(labels).equals(other._grid(labels))
        )

    def works_with(self, model: Any) -> bool:
        """Whether river can use this as the metric of `model`."""
        return hasattr(model, "predict_proba_one")

    def to_arrow(self) -> pa.Table:
        axis = label_array(self.labels)
        return self._grid(self.labels).to_arrow(("y_true", axis), ("y_pred", axis))

    def _footer(self) -> dict[str, Any]:
        weighted = self._tally.total().weights is not None
        extras = {"pos_label": self._pos_label, "skipped": self.skipped, "weighted": weighted}
        return self._codebook.to_json() | extras

    @classmethod
    def restore(cls, table: pa.Table, settings: dict[str, Any]) -> Self:
        cm, codebook = cls(), LabelBook.from_json(settings, _HINT)
        cm._start(codebook, settings["pos_label"])
        grid = Grid.zeros((len(codebook),) * 2)
        at = tuple(
            positions(table[name].to_pylist(), codebook.codes) for name in ("y_true", "y_pred")
        )
        grid.add(Grid.from_arrow(table, settings["weighted"]), at)
        cm._tally.add(grid)
        cm.skipped = settings["skipped"]
        return cm


def _most_probable(proba: Mapping[Any, float]) -> Any:
    if not proba or any(p != p for p in proba.values()):
        raise RowError("proba", None, proba, "which gives no most probable label")
    return max(proba, key=proba.__getitem__)
