"""How much longer to wait, or how many alerts to review, if the difference is as it seems."""

import math

import numpy as np

from streamcm.analysis.compare.estimates import Difference
from streamcm.analysis.compare.evidence import Evidence
from streamcm.counts.formulas import z_score
from streamcm.outlook.ledger import divided
from streamcm.values.columns import Array

SMALLEST = 0.01  # the difference in recall that is worth finding
LONGEST = 365  # days
_SURE, _LIKELY = z_score(0.95), z_score(0.6)  # the second is for a chance of four in five


def sought(recall: Difference) -> float:
    return max(abs(recall.value), SMALLEST)


def _is_enough(recall: Difference, growth: float) -> bool:
    """Whether this many times the information is likely to settle it (conditional power)."""
    low, high = recall.ends()
    error = (recall.value - low if recall.value > 0 else high - recall.value) / _SURE
    needed = _SURE + _LIKELY * math.sqrt(max(1 - 1 / growth, 0))
    return sought(recall) / error * math.sqrt(growth) >= needed


def _information(traffic: Array, known: Array) -> float:
    """One over the variance, up to a factor: slow labels add `known` and thinned ones its square."""
    return float(divided((traffic @ known) ** 2, traffic @ (known + known**2)))


def days(evidence: Evidence, recall: Difference, known: Array, is_ongoing: bool) -> int | None:
    """Each day brings labels for the earlier ones and, if it `is_ongoing`, payments of its own."""
    traffic, ages = evidence.traffic.min(0), len(known)
    slow, now = evidence.arrivals[0].coming, _information(traffic, known)
    slow = np.append(slow, np.ones(ages + LONGEST))
    daily = traffic[:7].sum() / max(np.count_nonzero(traffic[:7]), 1) * is_ongoing
    at_once = np.median(divided(known - slow[:ages], 1 - slow[:ages])[:7].clip(0, 1))
    for wait in range(1, LONGEST + 1):
        old = 1 - (1 - known) * divided(1 - slow[wait : wait + ages], 1 - slow[:ages]).clip(0, 1)
        new = at_once + (1 - at_once) * slow[:wait]
        then = _information(np.append(np.full(wait, daily), traffic), np.append(new, old))
        if _is_enough(recall, then / now):
            return wait
    return None


def reviews(evidence: Evidence, recall: Difference, known: Array) -> int | None:
    """Of the challenger's own unreviewed alerts, taken at random. None if all would not do."""
    traffic, waiting = evidence.traffic.min(0), int(evidence.awaits_review.sum())
    now = _information(traffic, known)
    for share in np.linspace(0.1, 1, 19) if waiting else ():
        if _is_enough(recall, _information(traffic, known + share * (1 - known)) / now):
            return max(math.ceil(share * waiting), min(waiting, 20))
    return None
