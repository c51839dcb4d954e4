"""The differences between two models' final figures, from the labels so far.

A shadow's own catches are known weeks later than those of the model in service. So every day counts
only as far as its slowest labels are known, and quicker labels are thinned to match.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from streamcm.analysis.compare.arrival import PROMPT, Arrival
from streamcm.analysis.compare.evidence import FRAUD, GENUINE, UNLABELLED, Evidence
from streamcm.counts.formulas import z_score
from streamcm.outlook.ledger import divided
from streamcm.outlook.variation import BLOCK
from streamcm.values.columns import Array

_NOTHING = 1e-3  # a share known at which a day is left out
_POOLED = 10  # rows' worth of trust that a day is reviewed as much as the others are
_USUAL = 5  # labels' worth of trust that as many frauds are missed as before
_TRUST = 10  # blocks' worth of trust that frauds cluster as they did before


class Difference(NamedTuple):
    """The challenger's figure less the champion's."""

    champion: float
    challenger: float
    variance: float
    slope: float  # of the variance, as the difference moves: its third cumulant over its second

    @property
    def value(self) -> float:
        return self.challenger - self.champion

    @property
    def says_little(self) -> bool:
        """For a difference of two shares: whether its interval is over half of all there could be."""
        low, high = self.ends()
        return high - low > 1

    def ends(self, confidence: float = 0.95) -> tuple[float, float]:
        """The score interval: each δ with (δ − value)² ≤ z² (variance + slope (δ − value))."""
        z = z_score(confidence)
        middle = self.value + z**2 * self.slope / 2
        half = z * float(np.sqrt(self.variance + (z * self.slope / 2) ** 2))
        return middle - half, middle + half

    def anchored(self, model: int, figure: float | None, limit: float = 1) -> Difference:
        """The same difference, from one model's own figure, unless that takes either off the scale."""
        shift = 0 if figure is None else figure - (self.champion, self.challenger)[model]
        champion, challenger = self.champion + shift, self.challenger + shift
        is_possible = min(champion, challenger) >= 0 and max(champion, challenger) <= limit
        return self._replace(champion=champion, challenger=challenger) if is_possible else self

    def times(self, factor: float) -> Difference:
        champion, challenger, variance, slope = self
        return Difference(
            champion * factor, challenger * factor, variance * factor**2, slope * factor
        )


@dataclasses.dataclass(frozen=True)
class Estimates:
    """None is a figure that has nothing to divide by."""

    recall: Difference | None
    precision: Difference | None
    money_caught: Difference | None
    known: Array  # by age, how far the labels that the difference in recall rests on are known


def estimates(evidence: Evidence) -> Estimates:
    """With the error of the delays themselves in each variance."""
    sooner = evidence.arrivals[0].shifted(), evidence.arrivals[1].shifted()
    usual, other = (
        _Thinned(each).estimates()
        for each in (evidence, dataclasses.replace(evidence, arrivals=sooner))
    )
    widened = {
        name: figure._replace(variance=figure.variance + (shifted.value - figure.value) ** 2)
        for name in ("recall", "precision", "money_caught")
        if (figure := getattr(usual, name)) and (shifted := getattr(other, name))
    }
    return _anchored(dataclasses.replace(usual, **widened), evidence)


def _anchored(figures: Estimates, evidence: Evidence) -> Estimates:
    """Thinning favours the older days. The model in service needs none for figures of its own."""
    model, known = evidence.anchor, evidence.arrivals[evidence.anchor].known[1]
    is_alert, traffic = evidence.is_alert[model], evidence.traffic[model]
    alerts_known = (evidence.w[0] * known[evidence.age]) @ is_alert
    if not evidence.is_live_alert[is_alert].all() or alerts_known <= 0:
        return figures
    is_caught = is_alert & (evidence.truth == FRAUD)
    precision = float(evidence.w[0] @ is_caught / alerts_known)
    money = float(evidence.money[0] @ is_caught * traffic.sum() / (traffic @ known))
    return Estimates(
        figures.recall and figures.recall.anchored(model, evidence.expected_recall),
        figures.precision and figures.precision.anchored(model, precision),
        figures.money_caught and figures.money_caught.anchored(model, money, np.inf),
        figures.known,
    )


class _Thinned:
    """`_frauds` is by line: an unbiased estimate of whether one of its payments is a fraud."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._frauds = evidence, np.zeros(len(evidence.age))
        self._has_alert, ages = evidence.is_alert.any(0), evidence.traffic.shape[1]
        self._known = np.ones((2, ages))  # of the slowest lines with no alert, and with one
        group = np.dot(
            [1, 2, 4, 8], [evidence.is_live_alert, ~evidence.is_scored[0], *evidence.is_alert]
        )
        for is_member in (group == each for each in np.unique(group)):
            lines, first = np.flatnonzero(is_member), is_member.argmax()
            arrival = evidence.arrivals[int(not evidence.is_scored[0, first])]
            if self._has_alert[first] and not evidence.is_live_alert[first]:
                self._frauds[lines], known = _shadow_alerts(evidence, lines, arrival)
            else:
                known = arrival.known[int(evidence.is_live_alert[first])]
                is_fraud = evidence.truth[lines] == FRAUD
                self._frauds[lines] = divided(is_fraud, known[evidence.age[lines]])
            side = int(self._has_alert[first])
            is_present = np.bincount(evidence.age[lines], minlength=ages) > 0
            # A model's alerts are live on some days and not on others, if it was promoted.
            known = np.where(is_present | ~evidence.is_live_alert[first], known, 1)
            self._known[side] = np.minimum(self._known[side], known)
        if not evidence.is_paired:  # a model may have no miss that is known yet
            for arrival in evidence.arrivals:
                self._known[0] = np.minimum(self._known[0], arrival.known[0])

    def estimates(self) -> Estimates:
        evidence = self._evidence
        known = self._known[1] if evidence.is_paired else self._known.min(0)
        recall, _ = self._share_caught(evidence.w, known)
        money, total = self._share_caught(evidence.money, known)
        return Estimates(recall, self._precision(), money and money.times(total), known)

    def _weights(self, known: Array) -> Array:
        """By model and age. Both models get the same mix of days, however the split changed."""
        traffic = self._evidence.traffic
        shares = divided(traffic[::-1], traffic.sum(0))
        return np.asarray(np.where(known > _NOTHING, known, 0) * 2 * shares)

    def _share_caught(self, measure: Array, known: Array) -> tuple[Difference | None, float]:
        """Of the frauds or their money; and the final total of that on the champion's payments."""
        evidence, weights = self._evidence, self._weights(known)
        traffic, is_fraud = evidence.traffic[0], evidence.truth == FRAUD
        frauds = weights[:, evidence.age] * self._frauds * evidence.is_scored
        unseen = 0.0
        if evidence.is_paired:
            more = self._missed_to_come(weights[0])
            frauds = np.where(self._has_alert, frauds, is_fraud * (weights[0, evidence.age] + more))
            unseen = more * float(divided(measure[0] @ is_fraud, evidence.n @ is_fraud))
        total = frauds[0] @ measure[0] + _USUAL * unseen
        figure = self._difference(frauds * evidence.is_alert, frauds, measure, unseen)
        return figure, float(divided(total * traffic.sum(), weights[0] @ traffic))

    def _missed_to_come(self, weights: Array) -> float:
        """The frauds that both missed and that are yet to come, for each one that is known.

        They only scale the difference, so they are estimated from all days at once. It is as if
        `_USUAL` more were known, which had come at the usual odds of a miss (gamma-Poisson).
        """
        evidence, arrival = self._evidence, self._evidence.arrivals[0]
        traffic, known = evidence.traffic[0], arrival.known[0]
        caught = self._frauds @ (evidence.n * evidence.is_alert.all(0))
        usual = divided(traffic, traffic.sum()) * (caught + 1) * arrival.odds
        return float(weights @ (usual * (1 - known)) / (usual @ known + _USUAL))

    def _precision(self) -> Difference | None:
        evidence = self._evidence
        alerts = self._weights(self._known[1])[:, evidence.age] * evidence.is_alert
        return self._difference(alerts * self._frauds, alerts, evidence.w)

    def _difference(
        self, tops: Array, bottoms: Array, measure: Array, unseen: float = 0
    ) -> Difference | None:
        """Of two ratios of sums over Poisson rows, by the delta method. Both bottoms also have
        `_USUAL` rows of the size `unseen`."""
        evidence, (sums, squares) = self._evidence, measure
        totals, is_fraud = bottoms @ sums + _USUAL * unseen, evidence.truth == FRAUD
        if totals.min() <= 0 or not is_fraud.any():
            return None
        ratios = tops @ sums / totals
        each = (tops - ratios[:, None] * bottoms) / totals[:, None]
        influence = each[1] - each[0]
        variances = influence**2 * squares
        variance = variances.sum() + _USUAL * (unseen * (ratios[1] - ratios[0]) / totals[0]) ** 2
        # One fraud more: where none has been seen yet, there may still be some.
        variance += squares[is_fraud].sum() / evidence.n[is_fraud].sum() / totals.prod()
        slope = influence**3 @ (squares * np.sqrt(squares / evidence.n)) / variance
        spread = self._dispersion(influence * sums, variances)
        champion, challenger = ratios.clip(0, 1).tolist()
        return Difference(champion, challenger, spread * variance, spread * slope)

    def _dispersion(self, influences: Array, variances: Array) -> float:
        """A card's frauds come together. The champion's history shows how much that adds to the
        variance, and so do blocks of the compared days (Pearson's χ², Satterthwaite's degrees)."""
        before = max(arrival.dispersion for arrival in self._evidence.arrivals)
        block = self._evidence.age // BLOCK
        sums, expected = np.bincount(block, influences), np.bincount(block, variances)
        total, squares = np.asarray(expected.sum()), np.asarray(expected @ expected)
        blocks = float(divided(total**2, squares, 1))
        chi_square = blocks * float(divided(sums @ sums, total))
        return max(before, (_TRUST * before + chi_square) / (_TRUST + blocks - 1))


def _shadow_alerts(evidence: Evidence, lines: Array, arrival: Arrival) -> tuple[Array, Array]:
    """For alerts that are labelled as other payments are, unless somebody reviews them: the frauds
    by line, and the share known by age."""
    age, truth, w = evidence.age[lines], evidence.truth[lines], evidence.w[0, lines]
    is_prompt, n, known = evidence.is_prompt[lines], evidence.n[lines], arrival.known[0]
    usual = max(arrival.prompt, arrival.passed[: PROMPT + 1].max())
    if n[is_prompt].sum() <= 3 + 2 * usual * n.sum():
        return _partly_reviewed(age, truth, w, known, arrival.passed)
    # Alerts that were reviewed at once may have been picked, so they speak for no others.
    frauds, rest = (truth == FRAUD) * 1.0, ~is_prompt
    if not w[rest].any():
        return frauds, np.ones_like(known)
    later = ((known - arrival.prompt) / (1 - arrival.prompt)).clip(0)
    frauds[rest], later = _partly_reviewed(age[rest], truth[rest], w[rest], later, arrival.passed)
    share = w[rest].sum() / w.sum()
    return frauds, later / (share + (1 - share) * later)


def _partly_reviewed(
    age: Array, truth: Array, w: Array, known: Array, passed: Array
) -> tuple[Array, Array]:
    """Frauds get a label by chance `known`, and genuine payments by `passed`. More genuine labels
    than that are a random sample's reviews. This is the mixture cure model, and a line's frauds
    are its influence on the estimate. With no reviews that is 1 / `known` for each fraud."""
    rows, open_rows, frauds = (
        np.bincount(age, w * chosen, len(known))
        for chosen in (True, truth == UNLABELLED, truth == FRAUD)
    )
    if not open_rows.any():
        return (truth == FRAUD) * 1.0, np.ones_like(known)
    if not w[truth == GENUINE].any():
        return divided(truth == FRAUD, known[age]), known

    def if_unlabelled(precision: float) -> Array:
        fraud, genuine = precision * (1 - known), (1 - precision) * (1 - passed)
        return divided(fraud, fraud + genuine, precision)

    # The likelihood is concave, so bisection finds the precision at which it is highest.
    low, high = 0.0, 1.0
    for _ in range(30):
        precision = (low + high) / 2
        is_low = frauds.sum() + open_rows @ if_unlabelled(precision) > precision * rows.sum()
        low, high = (precision, high) if is_low else (low, precision)
    chance = if_unlabelled(precision)
    unreviewed = divided(open_rows, 1 - precision * known - (1 - precision) * passed)
    pooled = _POOLED * rows.sum() / len(w)
    left = ((unreviewed + pooled * unreviewed.sum() / rows.sum()) / (rows + pooled)).clip(0, 1)
    information = 1 - left * (1 - known * (1 - chance) - passed * chance)
    expected = np.where(truth == UNLABELLED, chance[age], truth)
    return precision + divided(expected - precision, information[age]), 1 - left * (1 - known)
