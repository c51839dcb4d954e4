"""The metrics that set one class against the rest, for single-label and multi-label matrices."""

from typing import Any, Literal

import numpy as np
import pyarrow as pa

from streamcm.counts import formulas
from streamcm.counts.accumulator import Accumulator
from streamcm.counts.formulas import PROPORTIONS, Counts, Split
from streamcm.errors import InputError
from streamcm.values.codebook import brief, label_array
from streamcm.values.labels import Label, as_label

Average = Literal["binary", "micro", "macro", "weighted"]


class PerClass(Accumulator):
    """Each metric takes `average` and `label`.

    By default it is that of the positive label; `label=` picks another. `average` may be "micro",
    "macro" or "weighted", or None for a dict by label. An undefined ratio is NaN.
    """

    @property
    def labels(self) -> list[Label]:
        raise NotImplementedError

    def _counts(self, squared: bool = False) -> Counts:
        """Σw, or Σw², for each of `labels`."""
        raise NotImplementedError

    def positive_label(self) -> Label:
        raise NotImplementedError

    def counts_of(self, label: Any = None, squared: bool = False) -> Counts:
        labels, counts = self.labels, self._counts(squared)
        chosen = self.positive_label() if label is None else as_label(label, "label")
        if chosen in labels:
            return counts.map(lambda values: values[labels.index(chosen)].item())
        if label is not None or len(labels) > 1:
            name = "pos_label" if label is None else "label"
            raise InputError(f"{name} {chosen!r} is not among the labels {brief(labels)}")
        return Counts(0, 0, 0, counts.tp.sum().item())

    def _metric(self, split: Split, average: Average | None, label: Any) -> Any:
        if average == "binary":
            return formulas.share(*split(self.counts_of(label)))
        if label is not None:
            raise InputError("give label or average, not both")
        if average is None:
            values = formulas.share(*split(self._counts())).tolist()
            return dict(zip(self.labels, values, strict=True))
        return float(formulas.averaged(split, self._counts(), average))

    def precision(self, average: Average | None = "binary", label: Any = None) -> Any:
        """tp / (tp + fp): the share of alerts that were right."""
        return self._metric(PROPORTIONS["precision"], average, label)

    def recall(self, average: Average | None = "binary", label: Any = None) -> Any:
        """tp / (tp + fn): the share of positives that were caught."""
        return self._metric(PROPORTIONS["recall"], average, label)

    def specificity(self, average: Average | None = "binary", label: Any = None) -> Any:
        """tn / (tn + fp)."""
        return self._metric(PROPORTIONS["specificity"], average, label)

    def npv(self, average: Average | None = "binary", label: Any = None) -> Any:
        """tn / (tn + fn): the negative predictive value."""
        return self._metric(PROPORTIONS["npv"], average, label)

    def false_positive_rate(self, average: Average | None = "binary", label: Any = None) -> Any:
        """fp / (fp + tn)."""
        return self._metric(PROPORTIONS["false_positive_rate"], average, label)

    def false_negative_rate(self, average: Average | None = "binary", label: Any = None) -> Any:
        """fn / (fn + tp)."""
        return self._metric(PROPORTIONS["false_negative_rate"], average, label)

    def jaccard(self, average: Average | None = "binary", label: Any = None) -> Any:
        """tp / (tp + fp + fn)."""
        return self._metric(PROPORTIONS["jaccard"], average, label)

    def f1(self, average: Average | None = "binary", label: Any = None) -> Any:
        """2 tp / (2 tp + fp + fn)."""
        return self.fbeta(1, average, label)

    def fbeta(self, beta: float, average: Average | None = "binary", label: Any = None) -> Any:
        """As F1, with recall counting `beta` times as much as precision."""
        return self._metric(formulas.fbeta(beta), average, label)

    def interval(
        self, metric: str, confidence: float = 0.95, *, label: Any = None
    ) -> tuple[float, float]:
        """Wilson's interval of a metric, on the effective sample size."""
        split = PROPORTIONS.get("jaccard" if metric == "f1" else metric)
        if split is None:
            raise InputError(f"metric is {metric!r}; expected f1, {', '.join(PROPORTIONS)}")
        ends = np.array(
            formulas.interval(split, self.counts_of(label), self.counts_of(label, True), confidence)
        )
        low, high = 2 * ends / (1 + ends) if metric == "f1" else ends  # F1 is 2J / (1 + J)
        return float(low), float(high)

    def summary(self, confidence: float = 0.95) -> pa.Table:
        """A row for each class: its counts, precision and recall with intervals, and F1."""
        counts = self._counts()
        columns = {"label": label_array(self.labels), "support": counts.tp + counts.fn}
        return to_table(columns | class_columns(counts, self._counts(True), confidence))


def class_columns(w: Counts, w2: Counts, confidence: float = 0.95) -> dict[str, Any]:
    columns = w._asdict()
    for name in ("precision", "recall"):
        low, high = formulas.interval(PROPORTIONS[name], w, w2, confidence)
        value = formulas.share(*PROPORTIONS[name](w))
        columns |= {name: value, f"{name}_low": low, f"{name}_high": high}
    return columns | {"f1": formulas.share(*formulas.fbeta(1)(w))}


def to_table(columns: dict[str, Any]) -> pa.Table:
    """In a table, an undefined ratio is null."""
    return pa.table({name: pa.array(values, from_pandas=True) for name, values in columns.items()})
