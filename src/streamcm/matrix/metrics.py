"""What can be read from a ConfusionMatrix."""

from typing import Any

import numpy as np
import pyarrow as pa
lazy from matplotlib.axes import Axes

from streamcm.counts import formulas
from streamcm.counts.formulas import PROPORTIONS, Counts
from streamcm.counts.grid import Grid
from streamcm.errors import InputError
from streamcm.matrix import display
from streamcm.matrix.per_class import Average, PerClass, to_table
from streamcm.values.codebook import LabelBook, brief, label_array
from streamcm.values.columns import Array
from streamcm.values.labels import Label
lazy from streamcm.plots.heatmap import heatmap

_OVERALL = {
    "balanced_accuracy": formulas.balanced_accuracy,
    "kappa": formulas.kappa,
    "mcc": formulas.mcc,
}


class Readable(PerClass):
    _codebook: LabelBook
    _pos_label: Label | None

    def _grid(self, labels: list[Label]) -> Grid:
        """The counts in this order, not to be changed. A label never seen has zeros."""
        raise NotImplementedError

    @property
    def labels(self) -> list[Label]:
        """In the declared order, else sorted."""
        return self._codebook.ordered()

    @property
    def pos_label(self) -> Label | None:
        return self._codebook.positive(self._pos_label)

    def positive_label(self) -> Label:
        if self.pos_label is None:
            raise InputError(
                f"which of the labels {brief(self.labels)} is positive? Give pos_label, "
                "or ask the metric for a label= or an average="
            )
        return self.pos_label

    def _counts(self, squared: bool = False) -> Counts:
        grid = self._grid(self.labels)
        return Counts.of(grid.w2 if squared else grid.w)

    @property
    def n(self) -> int:
        """The rows counted, whatever their weights."""
        return int(self._grid(self._codebook.values).n.sum())

    @property
    def tp(self) -> Any:
        return self.counts_of().tp

    @property
    def fp(self) -> Any:
        return self.counts_of().fp

    @property
    def fn(self) -> Any:
        return self.counts_of().fn

    @property
    def tn(self) -> Any:
        return self.counts_of().tn

    def occurring(self) -> list[Label]:
        """The labels that were declared or have been seen, sorted."""
        return sorted(self._codebook.values)

    def accuracy(self) -> float:
        return float(formulas.accuracy(self._counts()))

    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that occur as truth."""
        return float(formulas.balanced_accuracy(self._counts()))

    def mcc(self) -> float:
        """Matthews' correlation coefficient."""
        return float(formulas.mcc(self._counts()))

    def kappa(self) -> float:
        """Cohen's kappa."""
        return float(formulas.kappa(self._counts()))

    def interval(
        self,
        metric: str,
        confidence: float = 0.95,
        *,
        label: Any = None,
        average: Average = "binary",
        beta: float = 1,
    ) -> tuple[float, float]:
        """Wilson's interval of a metric, named as its method is, on the effective sample size.

        For a metric that is no plain proportion, such as MCC or a macro average, the size comes
        from the metric's variance by the delta method.
        """
        split = formulas.fbeta(beta) if metric in ("f1", "fbeta") else PROPORTIONS.get(metric)
        if split is None and metric not in ("accuracy", *_OVERALL):
            names = ", ".join([*PROPORTIONS, "f1", "fbeta", "accuracy", *_OVERALL])
            raise InputError(f"metric is {metric!r}; expected one of {names}")
        if split and average == "binary" and metric != "fbeta":
            return super().interval(metric, confidence, label=label)

        def value(counts: Counts) -> Any:
            if split is None:
                return _OVERALL[metric](counts)
            if average != "binary":
                return formulas.averaged(split, counts, average)
            at = self.labels.index(self.positive_label() if label is None else label)
            return formulas.share(*split(counts))[..., at]

        grid = self._grid(self.labels)
        if not grid.w.any():
            return np.nan, np.nan
        if metric == "accuracy":
            right = lambda c: (c.tp.sum(), c.fn.sum())  # noqa: E731
            low, high = formulas.interval(right, self._counts(), self._counts(True), confidence)
        else:
            floor = -1 if metric in ("mcc", "kappa") else 0
            low, high = formulas.delta_interval(value, grid.w, grid.w2, floor, confidence)
        return float(low), float(high)

    def _chosen(self, labels: Any) -> list[Label]:
        if labels is None:
            return self.labels
        chosen = LabelBook(labels)
        self._codebook.united(chosen)  # refuses text for numbers
        return chosen.values

    def to_numpy(
        self, labels: Any = None, rows: str = "true", normalize: str | None = None
    ) -> Array:
        """The matrix, in integers while no weight was given.

        `labels` picks and orders the classes. `rows="pred"` transposes. `normalize` divides by
        the total of each "true" class, of each "pred" class or of "all", before any is left out.
        """
        if rows not in ("true", "pred"):
            raise InputError(f"rows is {rows!r}; expected 'true' or 'pred'")
        chosen = self._chosen(labels)
        others = sorted(set(self._codebook.values).difference(chosen))
        matrix = normalized(self._grid(chosen + others).w, normalize)[: len(chosen), : len(chosen)]
        return (matrix if rows == "true" else matrix.T).copy()

    def most_confused(self, top: int = 10) -> pa.Table:
        """The commonest errors: `y_true`, `y_pred`, `count`, and its `share` of the true class."""
        matrix = self.to_numpy()
        truth, prediction = np.nonzero(matrix)
        wrong = np.flatnonzero(truth != prediction)
        worst = wrong[np.argsort(-matrix[truth[wrong], prediction[wrong]], kind="stable")[:top]]
        truth, prediction, axis = truth[worst], prediction[worst], label_array(self.labels)
        count = matrix[truth, prediction]
        pairs = {"y_true": axis.take(truth), "y_pred": axis.take(prediction)}
        return to_table(pairs | {"count": count, "share": count / matrix.sum(1)[truth]})

    def to_text(self, labels: Any = None, rows: str = "true", normalize: str | None = None) -> str:
        """A labelled table. The arguments are those of `to_numpy`."""
        matrix = self.to_numpy(labels, rows, normalize)
        return display.as_text(matrix, self._chosen(labels), rows, normalize is not None)

    def plot(
        self,
        labels: Any = None,
        rows: str = "true",
        normalize: str | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """An annotated heatmap. The arguments are those of `to_numpy`."""

        matrix, shade = self.to_numpy(labels, rows, normalize), normalize or "true"
        shades = self.to_numpy(labels, rows, shade)
        return heatmap(matrix, shades, self._chosen(labels), rows, normalize, ax)

    def __repr__(self) -> str:
        return self.to_text() if self.labels else "ConfusionMatrix (empty)"

    def _repr_html_(self) -> str:
        return display.as_html(self.to_numpy(), self.to_numpy(normalize="true"), self.labels)


def normalized(matrix: Array, normalize: str | None) -> Array:
    axes = {"true": 1, "pred": 0, "all": None}
    if normalize is None:
        return matrix
    if normalize not in axes:
        raise InputError(f"normalize is {normalize!r}; expected 'true', 'pred', 'all' or None")
    return np.asarray(formulas.ratio(matrix, matrix.sum(axes[normalize], keepdims=True)))
