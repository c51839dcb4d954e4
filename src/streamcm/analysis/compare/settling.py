"""How much longer to wait, or how many alerts to review, if the difference is as it seems."""

import dataclasses
import math
from typing import Any

import numpy as np

from streamcm.analysis.compare.estimates import Difference
from streamcm.analysis.compare.evidence import FRAUD, Evidence
from streamcm.counts.formulas import z_score
from streamcm.outlook.ledger import divided
from streamcm.values.columns import Array

SMALLEST = 0.01  # the difference in recall that is worth finding
_TYPICAL = 0.05  # the one that is looked for while the labels hint at none
_VAGUE = 0.1  # a standard error at which they do not
_LONGEST = 365  # days
_FEWEST = 20  # reviews that can stand for the other alerts
_SURE, _LIKELY = z_score(0.95), z_score(0.6)  # the second is for a chance of four in five


@dataclasses.dataclass(frozen=True)
class Goal:
    """To show a `difference` in recall, which takes this much `information`."""

    difference: float
    information: float

    @staticmethod
    def of(evidence: Evidence, recall: Difference | None, known: Array) -> Goal | None:
        """None if there is nothing to plan from."""
        if recall is None or recall.variance > _VAGUE**2:
            if not (evidence.w[0] @ _is_caught(evidence)):
                return None
            return Goal(_TYPICAL, _unit_variance(evidence) * ((_SURE + _LIKELY) / _TYPICAL) ** 2)
        low, high = recall.ends()
        error = (recall.value - low if recall.value > 0 else high - recall.value) / _SURE
        # A difference that is smaller than its own error is no guide to the true one.
        difference = max(abs(recall.value), min(error, _TYPICAL), SMALLEST)
        # Conditional power: only the part of the information that is new can still go astray.
        growth = np.geomspace(1.01, 1e5, 1000)
        needed = _SURE + _LIKELY * np.sqrt(1 - 1 / growth)
        enough = growth[difference / error * np.sqrt(growth) >= needed].min(initial=np.inf)
        return Goal(difference, enough * _information(evidence.traffic.min(0), known))


def _information(traffic: Array, known: Array) -> float:
    """One over the variance, up to a factor: slow labels add `known` and thinned ones its square."""
    return float(divided((traffic @ known) ** 2, traffic @ (known + known**2)))


def _is_caught(evidence: Evidence) -> Array:
    return np.asarray(evidence.is_live_alert & (evidence.truth == FRAUD))


def _unit_variance(evidence: Evidence) -> float:
    """The variance at an `_information` of 1, from the catches that reviews have shown."""
    arrival, is_caught = evidence.arrivals[0], _is_caught(evidence)
    (caught, squares), recall = evidence.w @ is_caught, 1 / (1 + arrival.odds)
    if evidence.is_paired:  # McNemar's, from the share of the frauds that only one model catches
        spread = recall * evidence.w[0] @ (is_caught & evidence.is_disputed) / caught + _TYPICAL / 2
        traffic = evidence.traffic[0].sum()
    else:  # the binomial one, in units of the smaller arm
        traffic, smaller = evidence.traffic.sum(), evidence.traffic.min(0).sum()
        spread = recall * (1 - recall) / 2 * traffic / (traffic - smaller)
    return float(arrival.dispersion * spread * traffic * recall * squares / caught**2)


def ways(evidence: Evidence, goal: Goal, known: Array, is_ongoing: bool) -> dict[str, Any]:
    """The fields of a Comparison: by waiting, and by reviews if they would be any quicker."""
    waiting = _days(evidence, goal, known, is_ongoing)
    reviews, then = _reviews(evidence, goal, known), None
    if reviews is not None:
        then = 0
    elif evidence.awaits_review.any():
        sooner = _days(evidence, goal, np.ones_like(known), is_ongoing)
        if sooner is not None and sooner < (waiting or math.inf):
            reviews, then = int(evidence.awaits_review.sum()), sooner
    return {
        "difference_to_settle": goal.difference,
        "days_to_settle": waiting,
        "alerts_to_review": reviews,
        "days_with_reviews": then,
    }


def _days(evidence: Evidence, goal: Goal, known: Array, is_ongoing: bool) -> int | None:
    """Each day brings labels for the earlier ones and, if it `is_ongoing`, payments of its own."""
    traffic, ages = evidence.traffic.min(0), len(known)
    slow = np.append(evidence.arrivals[0].coming, np.ones(ages + _LONGEST))
    daily = traffic[:7].sum() / max(np.count_nonzero(traffic[:7]), 1) * is_ongoing
    at_once = np.median(divided(known - slow[:ages], 1 - slow[:ages], 1)[:7].clip(0, 1))
    for wait in range(1, _LONGEST + 1):
        old = 1 - (1 - known) * divided(1 - slow[wait : wait + ages], 1 - slow[:ages]).clip(0, 1)
        new = at_once + (1 - at_once) * slow[:wait]
        then = _information(np.append(np.full(wait, daily), traffic), np.append(new, old))
        if then >= goal.information:
            return wait
    return None


def _reviews(evidence: Evidence, goal: Goal, known: Array) -> int | None:
    """Of the challenger's own unreviewed alerts, taken at random. None if all would not do."""
    traffic, waiting = evidence.traffic.min(0), int(evidence.awaits_review.sum())
    for share in np.linspace(0.1, 1, 19) if waiting else ():
        if _information(traffic, known + share * (1 - known)) >= goal.information:
            return max(math.ceil(share * waiting), min(waiting, _FEWEST))
    return None
