"""river's metrics on our matrix, and river's models into a Timeline or a Monitor."""

import datetime as dt
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from river import base, stream

from streamcm.counts.formulas import Counts
from streamcm.errors import InputError
from streamcm.matrix.confusion import ConfusionMatrix
from streamcm.monitor import Monitor
from streamcm.timeline.timeline import Timeline
from streamcm.values.labels import Label


class _Zeros(dict[Any, Any]):
    def __missing__(self, label: Any) -> float:
        return 0.0


class Adapter(base.Base):  # type: ignore[misc]
    """A ConfusionMatrix as the `cm=` of river's metrics.

    >>> from river import metrics
    >>> shared = Adapter()
    >>> precision, recall = metrics.Precision(cm=shared), metrics.Recall(cm=shared)
    >>> shared.matrix.update_many([1, 1, 0], [1, 0, 0])
    >>> precision.get(), recall.get()
    (1.0, 0.5)
    """

    def __init__(self, matrix: ConfusionMatrix | None = None) -> None:
        self.matrix = ConfusionMatrix() if matrix is None else matrix

    def clone(
        self, new_params: dict[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        """With the same settings and no counts, as river's own matrix gives."""
        return type(self)(self.matrix.copy() if include_attributes else self.matrix.empty())

    # river's metrics pass w=1.0 for a row that has no weight.
    def update(self, y_true: Any, y_pred: Any, w: float = 1.0) -> None:
        self.matrix.update(y_true, y_pred, None if w == 1 else w)

    def revert(self, y_true: Any, y_pred: Any, w: float = 1.0) -> None:
        self.matrix.revert(y_true, y_pred, None if w == 1 else w)

    def _of(self, label: Any) -> Counts:
        if label == self.matrix.pos_label and len(self.matrix.labels) == 2:
            return self.matrix.counts_of()
        return self.matrix.counts_of(label) if label in self.matrix.labels else Counts(0, 0, 0, 0)

    def _by_label(self, values: Any) -> dict[Label, Any]:
        return _Zeros(zip(self.matrix.labels, values, strict=True))

    @property
    def data(self) -> dict[Label, Any]:
        return defaultdict(
            _Zeros, self._by_label(map(self._by_label, self.matrix.to_numpy().tolist()))
        )

    def __getitem__(self, label: Any) -> Any:
        return self.data[label]

    @property
    def sum_row(self) -> dict[Label, Any]:
        return self._by_label(self.matrix.to_numpy().sum(1).tolist())

    @property
    def sum_col(self) -> dict[Label, Any]:
        return self._by_label(self.matrix.to_numpy().sum(0).tolist())

    @property
    def classes(self) -> list[Label]:
        rows, columns = self.sum_row, self.sum_col
        return [label for label in rows if rows[label] or columns[label]]

    @property
    def n_samples(self) -> int:
        return self.matrix.n

    @property
    def total_weight(self) -> Any:
        return self.matrix.to_numpy().sum().item()

    def support(self, label: Any) -> Any:
        return self.sum_row[label]

    def true_positives(self, label: Any) -> Any:
        return self._of(label).tp

    def false_positives(self, label: Any) -> Any:
        return self._of(label).fp

    def false_negatives(self, label: Any) -> Any:
        return self._of(label).fn

    def true_negatives(self, label: Any) -> Any:
        """As river defines them: the other classes' hits. For two classes, that is `tn`."""
        return self.total_true_positives - self.true_positives(label)

    @property
    def total_true_positives(self) -> Any:
        return self.matrix.to_numpy().trace().item()

    @property
    def total_true_negatives(self) -> Any:
        return sum(map(self.true_negatives, self.classes))

    @property
    def total_false_positives(self) -> Any:
        return self.total_weight - self.total_true_positives

    total_false_negatives = total_false_positives


def evaluate(
    dataset: Iterable[Any],
    model: Any,
    into: Timeline | Monitor,
    moment: str | Callable[[Any], Any],
    delay: Any = None,
    *,
    amount: str | Callable[[Any], float] | None = None,
    segment: Callable[[Any], Mapping[str, Any]] | None = None,
) -> None:
    """Progressive validation that keeps time: predict at `moment`, learn after `delay`.

    `moment` and `delay` are as in river's `progressive_val_score`. Each prediction counts in its
    own window, with its label as late as it was, so `as_of` and `age` work on the result.
    Scores are recorded if `into` has a threshold. `amount` is a feature's name or a function of
    the features, and the segments default to the features named in `by`. A row's `w` goes to the
    counts, and to `learn_one` if that takes one.
    """

    time_of = _getter(moment)
    amount_of = _getter(amount) if amount else lambda x: None
    segment_of = segment or (lambda x: {name: x[name] for name in into.settings.by})
    if delay is None:
        delay = lambda x, y: time_of(x) - time_of(x)  # noqa: E731
    delay_of = (
        delay if callable(delay) else lambda x, y: x[delay] if isinstance(delay, str) else delay
    )

    takes_weights = _takes_weights(model)
    waiting: dict[int, dict[str, Any] | None] = {}
    for index, x, y, *extra in stream.simulate_qa(dataset, moment, delay, copy=True):
        options = dict(extra[0]) if extra else {}
        w = options.pop("w", None)
        if index not in waiting:
            waiting[index] = _predict(model, x, options, into)
            continue
        if (prediction := waiting.pop(index)) is not None:
            time, late = time_of(x), delay_of(x, y)
            if not isinstance(time, dt.date | int | float) and not hasattr(time, "dtype"):
                raise InputError(f"moment is {time!r}; expected a datetime or an epoch number")
            into.update(
                y, **prediction, time=time, segment=segment_of(x), w=w, amount=amount_of(x),
                label_time=time + late if late else None,
            )  # fmt: skip
        if w is not None and takes_weights:
            options["w"] = w
        if getattr(model, "_supervised", True):
            model.learn_one(x, y, **options)
        else:
            model.learn_one(x, **options)


def _takes_weights(model: Any) -> bool:
    parameters = inspect.signature(model.learn_one).parameters.values()
    return any(p.name == "w" or p.kind is p.VAR_KEYWORD for p in parameters)


def _getter(source: Any) -> Callable[[Any], Any]:
    return source if callable(source) else lambda x: x[source]


def _predict(
    model: Any, x: Any, options: dict[str, Any], into: Timeline | Monitor
) -> dict[str, Any] | None:
    """None while the model has nothing to say, which river does not count either."""
    if into.threshold is None:
        label = model.predict_one(x, **options)
        return None if label is None else {"y_pred": label}
    if not getattr(model, "_supervised", True):  # an anomaly detector
        return {"y_score": model.score_one(x, **options)}
    proba = model.predict_proba_one(x, **options)
    return {"y_score": proba.get(into.settings.pos_label, 0.0)} if proba else None
