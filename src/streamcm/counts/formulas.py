"""Metrics as functions of counts. They take numbers or arrays, so one matrix and a million
windows use the same code. Classes lie along the last axis."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple
lazy from statistics import NormalDist

import numpy as np

from streamcm.errors import InputError
from streamcm.values.columns import Array


class Counts(NamedTuple):
    """One class against the rest."""

    tp: Any
    fp: Any
    fn: Any
    tn: Any

    @staticmethod
    def from_total(tp: Any, fp: Any, fn: Any, total: Any) -> Counts:
        tn = total - tp - fp - fn
        # What is left of a float total after its parts are taken away is rounding, not rows.
        return Counts(tp, fp, fn, np.where(tn > total * 1e-14, tn, 0))

    @staticmethod
    def of(matrix: Array) -> Counts:
        tp = matrix.diagonal()
        return Counts.from_total(tp, matrix.sum(0) - tp, matrix.sum(1) - tp, matrix.sum())

    def map(self, function: Callable[[Any], Any]) -> Counts:
        return Counts(*map(function, self))


type Split = Callable[[Counts], tuple[Any, Any]]

# Each of these is hits / (hits + misses).
PROPORTIONS: dict[str, Split] = {
    "precision": lambda c: (c.tp, c.fp),
    "recall": lambda c: (c.tp, c.fn),
    "specificity": lambda c: (c.tn, c.fp),
    "npv": lambda c: (c.tn, c.fn),
    "false_positive_rate": lambda c: (c.fp, c.tn),
    "false_negative_rate": lambda c: (c.fn, c.tp),
    "jaccard": lambda c: (c.tp, c.fp + c.fn),
}


def fbeta(beta: float) -> Split:
    if not 0 <= beta < math.inf:
        raise InputError(f"beta is {beta!r}; expected a number from 0 up")
    return lambda c: ((1 + beta**2) * c.tp, beta**2 * c.fn + c.fp)


def ratio(top: Any, bottom: Any) -> Any:
    """NaN, never 0, where it is undefined."""
    if type(bottom) is int or type(bottom) is float:
        return top / bottom if bottom else math.nan
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(bottom != 0, np.true_divide(top, bottom), math.nan)


def share(hits: Any, misses: Any) -> Any:
    return ratio(hits, hits + misses)


def averaged(split: Split, counts: Counts, average: str) -> Any:
    """Over the classes that occur. An undefined class counts as 0, as in scikit-learn."""
    occurs = counts.tp + counts.fp + counts.fn > 0
    hits, misses = split(counts)
    if average == "micro":
        return share((hits * occurs).sum(-1), (misses * occurs).sum(-1))
    if average not in ("macro", "weighted"):
        raise InputError(
            f"average is {average!r}; expected 'binary', 'micro', 'macro', 'weighted' or None"
        )
    weight = occurs if average == "macro" else counts.tp + counts.fn
    total = hits + misses
    return ratio((hits / np.where(total, total, 1) * weight).sum(-1), weight.sum(-1))


def accuracy(c: Counts) -> Any:
    return share(c.tp.sum(-1), c.fn.sum(-1))


def balanced_accuracy(c: Counts) -> Any:
    return ratio(np.nansum(share(c.tp, c.fn), -1), (c.tp + c.fn > 0).sum(-1))


def _margins(c: Counts) -> tuple[Array, Array]:
    """Each class's share of the truths and of the predictions."""
    true, predicted = c.tp + c.fn, c.tp + c.fp
    return (
        ratio(true, true.sum(-1, keepdims=True)),
        ratio(predicted, predicted.sum(-1, keepdims=True)),
    )


def kappa(c: Counts) -> Any:
    true, predicted = _margins(c)
    chance = (true * predicted).sum(-1)
    return ratio(accuracy(c) - chance, 1 - chance)


def mcc(c: Counts) -> Any:
    true, predicted = _margins(c)
    spread = (true * (1 - true)).sum(-1) * (predicted * (1 - predicted)).sum(-1)
    return ratio(accuracy(c) - (true * predicted).sum(-1), np.sqrt(spread))


def z_score(confidence: float) -> float:

    if not 0 < confidence < 1:
        raise InputError(f"confidence is {confidence!r}; expected a number between 0 and 1")
    return NormalDist().inv_cdf(0.5 + confidence / 2)


def wilson(p: Any, size: Any, confidence: float = 0.95) -> tuple[Any, Any]:
    """Wilson's interval around a proportion seen in a sample of the given effective size."""
    k = ratio(z_score(confidence) ** 2, size)
    centre, half = p + k / 2, np.sqrt(k * p * (1 - p) + k * k / 4)
    low, high = (centre - half) / (1 + k), (centre + half) / (1 + k)
    return np.where(p == 0, 0.0, low), np.where(p == 1, 1.0, high)


def interval(split: Split, w: Counts, w2: Counts, confidence: float = 0.95) -> tuple[Any, Any]:
    """Wilson's interval of a proportion, on Kish's effective sample size (Σw)² / Σw²."""
    hits, misses = split(w)
    size = ratio(np.square(hits + misses, dtype=np.float64), sum(split(w2)))
    return wilson(share(hits, misses), size, confidence)


def delta_interval(
    metric: Callable[[Counts], Any], w: Array, w2: Array, floor: float, confidence: float
) -> tuple[Any, Any]:
    """Wilson's interval for any metric of a matrix that lies between `floor` and 1.

    The effective size is that of a proportion with the same variance, by the delta method.
    """
    counts, total = Counts.of(w.astype(np.float64)), float(w.sum())
    value, step = metric(counts), 1e-7 * total
    slopes = np.zeros((3, len(w)))
    for part in range(3):  # tp, fp and fn; a wrong row is one fn and one fp, and adds 1 in all
        for classes in np.array_split(np.arange(len(w)), len(w) // 64 + 1):
            moved = np.tile(np.array(counts[:3])[:, None], (1, len(classes), 1))
            moved[part, np.arange(len(classes)), classes] += step
            after = Counts.from_total(
                moved[0], moved[1], moved[2], total + step / (2 if part else 1)
            )
            slopes[part, classes] = (metric(after) - value) / step
    slope = slopes[2][:, None] + slopes[1]
    np.fill_diagonal(slope, slopes[0])
    p = np.clip((value - floor) / (1 - floor), 0, 1)
    variance = (np.nan_to_num(slope) ** 2 * w2).sum() / (1 - floor) ** 2
    if 1e-9 < p < 1 - 1e-9:
        size = np.fmin(ratio(p * (1 - p), variance), 1e18)
    else:  # no spread to go by: the smallest class decides
        size = np.fmin.reduce(ratio(w.sum(1) ** 2.0, w2.sum(1)), initial=math.nan)
    low, high = wilson(p, size, confidence)
    return floor + low * (1 - floor), floor + high * (1 - floor)
