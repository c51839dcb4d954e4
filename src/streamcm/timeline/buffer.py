"""Rows that come one at a time, packed as bytes until they are counted as one batch."""

import math
import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streamcm.counts.rows import Rows
from streamcm.counts.schema import FIELDS, NO_SCORE
from streamcm.timeline.encoder import Encoder, hidden
from streamcm.timeline.settings import Codebooks
from streamcm.values import columns, times
from streamcm.values.columns import one_non_negative
from streamcm.values.times import NEVER

ROWS_AT_ONCE = 8192
_NAN = math.nan  # a number that was not given
_FROM_SCORE = -1  # the `pred` of a row that the threshold is to decide
_CODES = ("truth", "pred", "hidden", "model")  # then the segments
_NUMBERS = ("label_time", "w", "amount", "time", "score")
_NO_EXTRAS = struct.pack("=qdd", NEVER, _NAN, _NAN)
_REMEMBERED = 100_000  # combinations of codes


class RowBuffer:
    """`pack` checks a row, and its caller appends that to `waiting`: no lock and no numpy.

    `clock` gives the time of a row that has none, in seconds. That is packed as the float that it
    is, which saves a tenth of a call. Read as an integer, such a float is later than any time.
    """

    def __init__(self, encoder: Encoder, codebooks: Codebooks, clock: Callable[[], float]) -> None:
        settings = encoder.settings
        self.waiting: list[bytes] = []
        self._encoder, self._codebooks, self._clock = encoder, codebooks, clock
        self._low, self._high, self._unit = settings.bins.low, settings.bins.high, encoder.time_unit
        self._pick: Callable[[Any], Any] = (
            operator.itemgetter(*settings.by) if settings.by else bool
        )
        codes = [(name, np.int32) for name in (*_CODES, *settings.segments)]
        numbers = [(name, FIELDS[name].dtype) for name in _NUMBERS]
        self._record = np.dtype(codes + numbers)
        self._join = struct.Struct(f"={4 * len(codes)}sqddqd").pack
        self._known: dict[tuple[Any, ...], bytes] = {}
        # A plain row has a truth, a score, segments and a time. All but its last two numbers are
        # remembered, by truth and then by segments.
        plain = f"={4 * len(codes) + len(_NO_EXTRAS)}s"
        self._join_now, self._join_then = (struct.Struct(plain + end).pack for end in ("dd", "qd"))
        self._plain: dict[Any, dict[Any, bytes]] = {}
        self._segments = len(settings.by)

    def pack(
        self, y_true: Any, y_pred: Any, y_score: Any, time: Any, segment: Any, w: Any, amount: Any,
        model: Any, label_time: Any, observable: Any,
    ) -> bytes:  # fmt: skip
        """The arguments are those of `Timeline.update`."""
        if (
            y_pred is None and w is None and amount is None and model is None
            and label_time is None and observable is True
            and type(y_score) is float and self._low <= y_score and y_score <= self._high
        ):  # fmt: skip
            try:
                if segment is None or len(segment) == self._segments:
                    codes = self._plain[y_true][self._pick(segment)]
                    if time is None:
                        return self._join_now(codes, self._clock(), y_score)
                    return self._join_then(codes, times.instant(time, "time", self._unit), y_score)
            except KeyError, TypeError, ValueError:
                pass  # it is new or bad, and the general way tells which
        try:
            values, size = self._pick(segment), len(segment) if segment else 0
            codes = self._known[y_true, y_pred, y_score is None, values, size, model, observable]
        except KeyError, TypeError, ValueError:
            codes = b""
        if not codes:
            codes = self._codes(y_true, y_pred, y_score is None, segment, model, observable)
        if y_score is None:
            y_score = _NAN
        elif not (isinstance(y_score, float) and self._low <= y_score <= self._high):
            y_score = self._score(y_score)
        return self._join(
            codes,
            NEVER if label_time is None else self._label_time(label_time),
            _NAN if w is None else one_non_negative(w, "w"),
            _NAN if amount is None else one_non_negative(amount, "amount"),
            int(self._clock() * 1e6) if time is None else times.instant(time, "time", self._unit),
            y_score,
        )

    def unpack(self, packed: Sequence[bytes]) -> Rows:
        """The rows, as the Encoder would give them."""
        records = np.frombuffer(b"".join(packed), self._record)
        rows = {}
        for name in self._record.names or ():
            values = records[name].copy()
            if name in ("hidden", *_NUMBERS) and name != "time":
                default = FIELDS[name].default
                absent = np.isnan(values) if values.dtype.kind == "f" else values == default
                if absent.all():
                    continue
                values[absent] = default
            rows[name] = values
        time, is_float = rows["time"], rows["time"] >= 2**62
        time[is_float] = time.view(np.float64)[is_float] * 1e6
        if "score" in rows:
            scored, bins = ~np.isnan(rows["score"]), self._encoder.settings.bins
            rows["bin"] = np.where(scored, bins.index(np.where(scored, rows["score"], 0)), NO_SCORE)
            if self._encoder.threshold is not None:
                decided = self._encoder.decided(rows["score"])
                rows["pred"] = np.where(rows["pred"] == _FROM_SCORE, decided, rows["pred"])
        return Rows(rows)

    def _score(self, score: Any) -> Any:
        if isinstance(score, int | np.floating) and self._low <= float(score) <= self._high:
            return score
        return columns.one(self._encoder.settings.bins.check, score, "y_score")

    def _label_time(self, time: Any) -> int:
        return NEVER if times.is_no_time(time) else times.instant(time, "label_time", self._unit)

    def _codes(
        self, y_true: Any, y_pred: Any, unscored: bool, segment: Any, model: Any, observable: Any
    ) -> bytes:
        """The packed codes of a row, remembered for the next one like it."""
        encoder = self._encoder
        try:
            values = self._pick(segment)
            key = y_true, y_pred, unscored, values, len(segment or ()), model, observable
            # True equals 1 in a dict, but they are different text. So such rows go by type too.
            typed = key, type(model), *map(type, values if type(values) is tuple else (values,))
            return self._known[typed]
        except KeyError, TypeError, ValueError:
            encoder.check_decision(y_pred is not None, not unscored)
        segments = encoder.segments(segment)
        texts = {"model": encoder.model if model is None else model} | segments
        keys = ["model", *encoder.settings.segments]
        codes = [
            encoder.truths.code(y_true, "y_true"),
            _FROM_SCORE if y_pred is None else encoder.labels.code(y_pred, "y_pred"),
            is_hidden := columns.one(hidden, observable, "observable"),
            *(
                self._codebooks[k].code(texts[name], name)
                for k, name in zip(keys, texts, strict=True)
            ),
        ]
        packed = struct.pack(f"={len(codes)}i", *map(int, codes))
        # A NaN or a tensor never equals the next one, and would only fill the memory.
        given = (y_true, y_pred, observable, *texts.values())
        if all(
            v is None or (isinstance(v, str | int | float | np.generic) and v == v) for v in given
        ):
            if len(self._known) > _REMEMBERED:
                self._known.clear()
                self._plain.clear()
            if any(value in (0, 1) for value in texts.values()):
                self._known[key], self._known[typed] = b"", packed
            else:
                self._known[key] = packed
                if y_pred is None and model is None and not is_hidden:
                    self._plain.setdefault(y_true, {})[values] = packed + _NO_EXTRAS
        return packed
