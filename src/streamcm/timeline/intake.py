"""Checks users' rows, one at a time or in batches, and turns them into codes."""

import math
import operator
import struct
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from streamcm.counts.cells import Cells
from streamcm.errors import InputError, RowError
from streamcm.timeline.events import NO_SCORE
from streamcm.timeline.settings import Codebooks, Settings
from streamcm.values import columns, times
from streamcm.values.bins import as_threshold
from streamcm.values.codebook import LabelBook, as_text, brief
from streamcm.values.columns import Array, Column, as_column, cut, is_missing, one_non_negative
from streamcm.values.times import NEVER

ROWS_AT_ONCE = 8192

_NAN = math.nan  # in a packed row, a number that was not given
_FROM_SCORE = -1  # the `pred` of a row that the threshold is to decide
_LEFT_OUT: dict[str, Any] = {
    **dict.fromkeys(("y_true", "y_pred", "y_score", "time", "segment", "w", "amount", "model")),
    "label_time": None,
    "observable": True,
}


class Intake:
    """`update` only checks a row and appends it, packed, to a list.

    That needs no lock and no numpy. The list is counted later, as one batch.
    """

    def _open(self, settings: Settings, threshold: Any, model: Any, time_unit: str | None) -> None:
        self._settings = settings
        self._threshold = None if threshold is None else as_threshold(threshold)
        self._model = as_text(model, "model")
        self._time_unit = times.checked_unit(time_unit)
        self._low, self._high = settings.bins.low, settings.bins.high
        if self._threshold is not None and len(settings.labels) > 2:
            raise InputError("a threshold is for scores, which need exactly two labels")
        if settings.bins.is_default and not 0 <= (self._threshold or 0) <= 1:
            raise InputError(f"threshold is {threshold!r}: for scores outside [0, 1], give edges")
        self._truths = LabelBook(settings.labels, missing="skip")
        self._predictions = LabelBook(settings.labels)
        self._pick: Callable[[Any], Any] = (
            operator.itemgetter(*settings.by) if settings.by else bool
        )
        codes = ("truth", "pred", "hidden", "model", *settings.segments)
        self._row = np.dtype(
            [(name, "i4") for name in codes]
            + [("time", "i8"), ("label_time", "i8"), ("score", "f8"), ("w", "f8"), ("amount", "f8")]
        )
        self._pack = struct.Struct(f"={4 * len(codes)}sqqddd").pack
        self._heads: dict[tuple[Any, ...], bytes] = {}
        self._rows: list[bytes] = []
        self._logged: list[tuple[str, bytes]] = []
        self._room = ROWS_AT_ONCE

    _codebooks: Codebooks
    _nanoseconds: Callable[[], int]  # the time of a row that has none

    def drain(self) -> None:
        """Called when `_room` rows are waiting."""
        raise NotImplementedError

    @property
    def threshold(self) -> float | None:
        return self._threshold

    @property
    def model(self) -> str | None:
        return self._model

    def update(
        self,
        y_true: Any,
        y_pred: Any = None,
        y_score: Any = None,
        time: Any = None,
        segment: Any = None,
        w: Any = None,
        amount: Any = None,
        model: Any = None,
        label_time: Any = None,
        observable: Any = True,
        _id: str | None = None,
    ) -> None:
        """Count one row. The arguments are those of `update_many`, as single values."""
        try:
            values, size = self._pick(segment), len(segment) if segment else 0
            head = self._heads[y_true, y_pred, y_score is None, values, size, model, observable]
        except KeyError, TypeError, ValueError:
            head = self._head(y_true, y_pred, y_score is None, segment, model, observable)
        if y_score is None:
            y_score = _NAN
        elif not (isinstance(y_score, float) and self._low <= y_score <= self._high):
            y_score = self._score(y_score)
        row = self._pack(
            head,
            self._nanoseconds() // 1000
            if time is None
            else times.instant(time, "time", self._time_unit),
            NEVER if label_time is None else self._label_time(label_time),
            y_score,
            _NAN if w is None else one_non_negative(w, "w"),
            _NAN if amount is None else one_non_negative(amount, "amount"),
        )
        if _id is None:
            self._rows.append(row)
            if len(self._rows) >= self._room:
                self.drain()
        else:
            self._logged.append((_id, row))
            if len(self._logged) >= self._room:
                self.drain()

    def _score(self, score: Any) -> Any:
        if isinstance(score, int | np.floating) and self._low <= float(score) <= self._high:
            return score
        return columns.one(self._settings.bins.check, score, "y_score")

    def _label_time(self, time: Any) -> int:
        return NEVER if is_missing(time) else times.instant(time, "label_time", self._time_unit)

    def _head(
        self, y_true: Any, y_pred: Any, unscored: bool, segment: Any, model: Any, observable: Any
    ) -> bytes:
        """The packed codes of a row, remembered for the next one like it."""
        self._check_decision(y_pred is not None, not unscored)
        values = self._segments(segment)
        codes = [
            self._truths.code(y_true, "y_true"),
            _FROM_SCORE if y_pred is None else self._predictions.code(y_pred, "y_pred"),
            columns.one(_hidden, observable, "observable"),
            self._codebooks["model"].code(self._model if model is None else model, "model"),
        ]
        for key, (name, value) in zip(self._settings.segments, values.items(), strict=True):
            codes.append(self._codebooks[key].code(value, name))
        head = struct.pack(f"={len(codes)}i", *map(int, codes))
        # A NaN or a tensor never equals the next one, and would only fill the memory.
        given = (y_true, y_pred, model, observable, *values.values())
        if all(
            v is None or (isinstance(v, str | int | float | np.generic) and v == v) for v in given
        ):
            if len(self._heads) > 100_000:
                self._heads.clear()
            picked, size = self._pick(segment), len(segment) if segment else 0
            self._heads[y_true, y_pred, unscored, picked, size, model, observable] = head
        return head

    def _check_decision(self, has_prediction: bool, has_score: bool) -> None:
        if has_score and len(self._settings.labels) > 2:
            raise InputError(f"scores tell two classes apart, not {brief(self._settings.labels)}")
        if not has_prediction and not has_score:
            raise InputError("a row needs y_pred, or y_score with a threshold")
        if not has_prediction and self._threshold is None:
            raise InputError("y_score needs a threshold, which has no default, or y_pred beside it")
        if has_score:
            _ = self._settings.positive

    def _segments(self, segment: Any) -> dict[str, Any]:
        """The values in the order of `by`, under the names that errors give them."""
        by = self._settings.by
        if segment is not None and not isinstance(segment, Mapping):
            raise InputError(f"segment is a {type(segment).__name__}; expected a dict for by={by}")
        if set(segment or ()) != set(by):
            raise InputError(f"segment has the keys {list(segment or ())}, but by is {list(by)}")
        return {f"segment[{name!r}]": segment[name] for name in by} if segment else {}

    def _unpacked(self, packed: list[bytes]) -> Cells:
        """Rows from `update`, as `_encoder` would give them."""
        rows = np.frombuffer(b"".join(packed), self._row)
        found = {name: np.ascontiguousarray(rows[name]) for name in self._row.names or ()}
        score = found.pop("score")
        scored = ~np.isnan(score)
        if scored.any():
            found["bin"] = np.where(
                scored, self._settings.bins.index(np.where(scored, score, 0)), NO_SCORE
            )
            if self._threshold is not None:
                undecided = found["pred"] == _FROM_SCORE
                found["pred"] = np.where(undecided, self._decided(score), found["pred"])
        for name, default in (("w", 1.0), ("amount", 0.0)):
            values = found.pop(name)
            if not (absent := np.isnan(values)).all():
                found[name] = np.where(absent, default, values)
        for name, default in (("hidden", 0), ("label_time", NEVER)):
            if (found[name] == default).all():
                del found[name]
        return Cells(found)

    def _decided(self, scores: Array) -> Array:
        alerts: Array = scores >= self._threshold
        return (alerts if self._settings.positive else ~alerts).view(np.int8)

    def _encoder(
        self, codebooks: Codebooks, **batch: Any
    ) -> tuple[int, Callable[[int, int], Cells]]:
        """The length of a batch, and what checks and codes the rows from `start` to `stop`."""
        if unknown := batch.keys() - _LEFT_OUT:
            raise TypeError(f"unexpected argument {unknown.pop()!r}")
        batch = _LEFT_OUT | batch
        self._check_decision(batch["y_pred"] is not None, batch["y_score"] is not None)
        segments = self._segments(batch.pop("segment"))
        keys = dict(zip(segments, self._settings.segments, strict=True))
        batch |= segments
        batch["model"] = self._model if batch["model"] is None else batch["model"]
        if batch["time"] is None:
            batch["time"] = times.to_datetime(self._nanoseconds() // 1000)
        if batch["observable"] is True:
            del batch["observable"]
        unit, bins = self._time_unit, self._settings.bins
        steps: dict[str, tuple[str, Callable[[Column, str], Array]]] = {
            "y_true": ("truth", self._truths.encode),
            "y_pred": ("pred", self._predictions.encode),
            "y_score": ("score", bins.check),
            "time": ("time", lambda block, name: times.instants(block, name, unit)),
            "label_time": (
                "label_time",
                lambda block, name: times.instants(block, name, unit, True),
            ),
            "w": ("w", columns.non_negative),
            "amount": ("amount", columns.non_negative),
            "observable": ("hidden", _hidden),
            "model": ("model", codebooks["model"].encode),
            **{name: (key, codebooks[key].encode) for name, key in keys.items()},
        }
        # What can describe a whole batch may be a single value. Outcomes and numbers may not.
        given, constants = {}, {}
        for name, values in batch.items():
            key, step = steps[name]
            if values is None and name not in ("y_true", *segments):
                continue
            single = isinstance(values, str) or not hasattr(values, "__len__")
            if values is None or (
                single and name not in ("y_true", "y_pred", "y_score", "w", "amount")
            ):
                constants[key] = columns.one(step, values, name)
            else:
                given[name] = as_column(values, name)

        def encode(start: int, stop: int) -> Cells:
            found = {key: np.broadcast_to(value, stop - start) for key, value in constants.items()}
            for name, column in given.items():
                key, step = steps[name]
                found[key] = step(cut(column, start, stop), name)
            if (scores := found.pop("score", None)) is not None:
                found["bin"] = bins.index(scores)
                if "pred" not in found:
                    found["pred"] = self._decided(scores)
            return Cells(found)

        return columns.common_length(given), encode


def _hidden(observable: Column, name: str) -> Array:
    codes, values = columns.factorize(observable)
    values = values.to_pylist() if hasattr(values, "to_pylist") else values
    table = np.array([-1 if is_missing(v) or v not in (0, 1) else 1 - int(v) for v in values])
    hidden: Array = table.take(codes)
    if hidden.min() < 0:
        row = int(hidden.argmin())
        raise RowError(name, row, values[codes[row]], "but it has to be True or False")
    return hidden
