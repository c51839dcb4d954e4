"""Scores as bins. Bin `i` holds the scores that reach exactly `i` of the edges."""

import decimal
import functools
import math
from typing import Any

import numpy as np

from streamcm import limits
from streamcm.errors import InputError, RowError, argument
from streamcm.values.columns import Array, Column, as_column, cut, numbers, one

_SLOTS = 1 << 14  # finer than the default edges, so that a slot holds at most one


class Bins:
    """Sorted edges, with a bin below the first and a bin from the last upwards."""

    def __init__(self, edges: Array, is_default: bool) -> None:
        self.edges, self.is_default = edges, is_default
        self.edges.flags.writeable = False
        self.size = len(edges) + 1
        self.low, self.high = (0.0, 1.0) if is_default else (-math.inf, math.inf)
        # Edges and scores go to slots by the same monotone arithmetic, so rounding cannot put
        # them out of order. Only edges in a score's own slot are left to compare with it.
        self._reach = np.clip(edges[[0, -1]], -1e300, 1e300).tolist()
        self._scale = _SLOTS / max(self._reach[1] - self._reach[0], 1e-300)
        slots = self._slots(edges)
        below = np.searchsorted(slots, np.arange(_SLOTS + 1))
        self._below = below.astype(np.min_scalar_type(-self.size))
        self._crowding = int(np.bincount(slots).max())
        following = np.append(edges, math.nan)
        self._rivals = [
            following.take(below + nth, mode="clip") for nth in range(min(self._crowding, 4))
        ]

    @staticmethod
    def of(edges: Any) -> Bins:
        if edges is None:
            return _default()
        column = _spelled(edges) if isinstance(edges, str) else as_column(edges, "edges")
        if not 0 < len(column) <= limits.EDGES:
            raise InputError(f"there are {len(column):,} edges; expected 1 to {limits.EDGES:,}")
        values = numbers(cut(column, 0, len(column)), "edges").copy()
        if not (np.isfinite(values).all() and (np.diff(values) > 0).all()):
            raise InputError("edges must be finite, sorted and distinct")
        return _default() if np.array_equal(values, _default().edges) else Bins(values, False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Bins.of, (self.to_json(),)

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Bins) and np.array_equal(self.edges, other.edges)
        )

    def __repr__(self) -> str:
        if self.is_default:
            return "the default edges"
        return f"{len(self.edges):,} edges from {self.edges[0]:g} to {self.edges[-1]:g}"

    def to_json(self) -> list[float] | None:
        return None if self.is_default else self.edges.tolist()

    def check(self, block: Column, name: str) -> Array:
        """A block of scores as float64, all within range."""
        scores = numbers(block, name)
        if not (scores.min() >= self.low and scores.max() <= self.high):
            row = int(np.argmin((scores >= self.low) & (scores <= self.high)))
            reason = f"outside [0, 1]: give {suggested_edges(scores)} for a new store"
            if math.isinf(scores[row]):
                reason = "which is not finite"
            if math.isnan(scores[row]):
                reason = "a score on neither side of any threshold"
            raise RowError(name, row, float(scores[row]), reason)
        return scores

    def index(self, scores: Array) -> Array:
        if self._crowding > 4 or len(scores) < 100:
            return np.searchsorted(self.edges, scores, "right")
        slots = self._slots(scores)
        bins: Array = self._below.take(slots)
        for rival in self._rivals:
            bins += scores >= rival.take(slots)
        return bins

    def _slots(self, scores: Array) -> Array:
        if not self.is_default:
            scores = np.clip(scores, *self._reach) - self._reach[0]
        return (scores * self._scale).astype(np.int32).astype(np.intp)  # quicker in two steps

    def first_alert(self, threshold: float) -> int:
        """The lowest bin whose scores are all `>= threshold`, which has to be an edge."""
        threshold = as_threshold(threshold)
        at = int(np.searchsorted(self.edges, threshold))
        if at < len(self.edges) and self.edges[at] == threshold:
            return at + 1
        if math.isinf(threshold) and (self.is_default or threshold < 0):
            return self.size if threshold > 0 else 0
        near = " and ".join(map(repr, self.edges[max(at - 1, 0) : at + 1].tolist()))
        raise InputError(
            f"threshold {threshold!r} is not an edge, so its counts are not known: "
            f"the nearest {'are' if ' ' in near else 'is'} {near}"
        )


def _spelled(edges: str) -> list[float]:
    """
    >>> _spelled("0:0.3:0.1")
    [0.0, 0.1, 0.2, 0.3]
    """
    try:
        low, high, step = map(decimal.Decimal, edges.split(":"))
        count = int((high - low) / step) + 1
    except ArithmeticError, ValueError:
        raise InputError(f"edges is {edges!r}, which is not of the form LOW:HIGH:STEP") from None
    if count > limits.EDGES:
        raise InputError(f"there are {count:,} edges; expected 1 to {limits.EDGES:,}")
    return [float(low + at * step) for at in range(count)]


def scale(scores: Any) -> int:
    """The first power of ten that no finite score goes beyond."""
    largest = np.abs(scores).max(initial=1, where=np.isfinite(scores))
    return int(10 ** math.ceil(math.log10(largest)))


def suggested_edges(scores: Any) -> str:
    """
    >>> print(suggested_edges([65, 3]))
    `edges="0:100:0.1"`
    """
    top = scale(scores)
    return argument("edges", f"{-top if np.less(scores, 0).any() else 0}:{top}:{top / 1000:g}")


def as_threshold(threshold: Any) -> float:
    value = float(one(numbers, threshold, "threshold"))
    if math.isnan(value):
        raise InputError("threshold is NaN; expected a number")
    return value


@functools.cache
def _default() -> Bins:
    fine = [*range(10), *range(10, 9990, 10), *range(9990, 10001)]
    return Bins(np.array(fine) / 10000, True)
