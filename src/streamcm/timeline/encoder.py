"""Checks users' batches and turns them into coded rows."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from streamcm.counts.rows import Rows
from streamcm.errors import InputError
from streamcm.timeline.settings import Codebooks, Settings
from streamcm.values import columns, times
from streamcm.values.bins import as_threshold, suggested_edges
from streamcm.values.codebook import LabelBook, brief
from streamcm.values.columns import Array, Column, as_column, constant, cut
from streamcm.values.labels import flags
from streamcm.values.text import as_text

type Check = Callable[[Column, str], Array]

_OF_EACH_ROW = ("y_true", "y_pred", "y_score", "w", "amount")


class Encoder:
    """A Timeline's settings, and the threshold, model and time unit of rows that bring none."""

    def __init__(
        self,
        settings: Settings,
        threshold: Any = None,
        model: Any = None,
        time_unit: str | None = None,
    ) -> None:
        self.settings = settings
        self.threshold = None if threshold is None else as_threshold(threshold)
        self.model = as_text(model, "model")
        self.time_unit = times.checked_unit(time_unit)
        if self.threshold is not None and len(settings.labels) > 2:
            raise InputError("a threshold is for scores, which need exactly two labels")
        if settings.bins.is_default and not 0 <= (self.threshold or 0) <= 1:
            edges = suggested_edges([self.threshold])
            raise InputError(
                f"threshold is {threshold!r}, outside [0, 1]: give {edges} for a new store"
            )
        self.truths = LabelBook(settings.labels, missing="skip")
        self.labels = LabelBook(settings.labels)

    def __reduce__(self) -> tuple[Any, ...]:
        return Encoder, (self.settings, self.threshold, self.model, self.time_unit)

    def check_decision(self, has_prediction: bool, has_score: bool) -> None:
        if has_score and len(self.settings.labels) > 2:
            raise InputError(f"scores tell two classes apart, not {brief(self.settings.labels)}")
        if not has_prediction and not has_score:
            raise InputError("a row needs `y_pred`, or `y_score` with a `threshold`")
        if not has_prediction and self.threshold is None:
            raise InputError("`y_score` needs a `threshold`, which has no default, or `y_pred`")
        if has_score:
            _ = self.settings.positive

    def decided(self, scores: Array) -> Array:
        """The `pred` that the threshold gives."""
        alerts: Array = scores >= self.threshold
        return (alerts if self.settings.positive else ~alerts).view(np.int8)

    def segments(self, segment: Any) -> dict[str, Any]:
        """The values in the order of `by`, under the names that errors give them."""
        by = self.settings.by
        if segment is not None and not isinstance(segment, Mapping):
            raise InputError(f"segment is a {type(segment).__name__}; expected a dict for by={by}")
        if set(segment or ()) != set(by):
            raise InputError(f"segment has the keys {list(segment or ())}, but by is {list(by)}")
        return {f"segment[{name!r}]": segment[name] for name in by} if segment else {}

    def batch(self, codebooks: Codebooks, **batch: Any) -> tuple[int, Callable[[int, int], Rows]]:
        """The length of a batch, and what checks and codes its rows from `start` to `stop`.

        The arguments are those of `Timeline.update_many`.
        """
        segments = self.segments(batch.pop("segment", None))
        checks = self._checks(codebooks, segments)
        if unknown := batch.keys() - checks:
            raise TypeError(f"unexpected argument {unknown.pop()!r}")
        if batch.get("observable", True) is True:
            batch.pop("observable", None)
        batch = {name: values for name, values in batch.items() if values is not None}
        self.check_decision("y_pred" in batch, "y_score" in batch)
        if "time" not in batch:
            raise no_time()
        # What can describe a whole batch may be a single value. Outcomes and numbers may not.
        given, constants = {}, {}
        for name, values in ({"y_true": None, "model": self.model} | batch | segments).items():
            field, check = checks[name]
            single = isinstance(values, str) or not hasattr(values, "__len__")
            if values is None or (single and name not in _OF_EACH_ROW):
                constants[field] = columns.one(check, values, name)
            else:
                given[name] = as_column(values, name)

        def encode(start: int, stop: int) -> Rows:
            rows = {name: constant(one, stop - start, one.dtype) for name, one in constants.items()}
            for name, column in given.items():
                field, check = checks[name]
                rows[field] = check(cut(column, start, stop), name)
            if "score" in rows:
                rows["bin"] = self.settings.bins.index(rows["score"])
                if "pred" not in rows:
                    rows["pred"] = self.decided(rows["score"])
            return Rows(rows)

        return columns.common_length(given), encode

    def _checks(
        self, codebooks: Codebooks, segments: dict[str, Any]
    ) -> dict[str, tuple[str, Check]]:
        """For each argument, its field of a row and what makes that."""
        unit = self.time_unit
        coded = zip(["model", *segments], ["model", *self.settings.segments], strict=True)
        return {
            "y_true": ("truth", self.truths.encode),
            "y_pred": ("pred", self.labels.encode),
            "y_score": ("score", self.settings.bins.check),
            "time": ("time", lambda block, name: times.instants(block, name, unit)),
            "label_time": (
                "label_time",
                lambda block, name: times.instants(block, name, unit, True),
            ),
            "w": ("w", columns.non_negative),
            "amount": ("amount", columns.non_negative),
            "observable": ("hidden", hidden),
            **{name: (key, codebooks[key].encode) for name, key in coded},
        }


def no_time() -> InputError:
    return InputError("time is missing: a Timeline counts each row by its own time")


def hidden(observable: Column, name: str) -> Array:
    return (~flags(observable, name)).view(np.int8)
