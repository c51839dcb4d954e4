"""`streamcm.compare`: gathers the evidence, and comes to a verdict."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from streamcm.analysis.compare import settling
from streamcm.analysis.compare.estimates import Difference, Estimates, estimates
from streamcm.analysis.compare.evidence import UNLABELLED, Evidence
from streamcm.analysis.compare.paired import paired
from streamcm.analysis.compare.period import Period
from streamcm.analysis.compare.result import Comparison, Finding, Outcome, worded
from streamcm.analysis.compare.unpaired import unpaired
from streamcm.errors import InputError
from streamcm.store.recent import read_period
from streamcm.store.store import Store
from streamcm.store.view import View
from streamcm.timeline.query import Query
from streamcm.timeline.timeline import Timeline

_TOLERATED = 0.02  # a loss of recall that may hide behind a clear gain in precision


def compare(
    store: Any, champion: Any, challenger: Any, *, same_alerts: bool = False, start: Any = None,
    end: Any = None, last: Any = None, as_of: Any = None, where: Mapping[str, Any] | None = None,
) -> Comparison:  # fmt: skip
    """Whether the challenger will turn out better than the champion, once all labels have come.

    Parameters
    ----------
    store
        A Store or its location. A Timeline has no ids, so only its counts can be compared.
    champion, challenger
        The names of two models. They are compared on the days on which both ran.
    same_alerts
        Give the challenger the threshold at which it raises as many alerts as the champion.
    start, end, last, as_of, where
        As for `Timeline.metrics`.
    """
    query, names = Query(start, end, last, as_of, None, where), (champion, challenger)
    if isinstance(store, Timeline):
        return _compared(store, None, query, names, same_alerts)
    return Store(store).viewed(
        lambda view: _compared(read_period(view, query), view, query, names, same_alerts)
    )


def _compared(
    timeline: Timeline, view: View | None, query: Query, names: tuple[Any, Any], same_alerts: bool
) -> Comparison:
    if len(timeline.labels) != 2:
        raise InputError(f"there are {len(timeline.labels)} labels, and compare needs exactly two")
    period, pairs = Period.of(timeline, query, names), None
    if view is not None and view.has_ids and (logged := period.since(view.head.pruned)):
        pairs = paired(view, logged, same_alerts)
        period = logged if pairs else period
    evidence, threshold = pairs or unpaired(period, same_alerts)
    champion, challenger = (timeline.codebooks["model"].values[code] for code in period.models)
    alerts = evidence.is_alert @ evidence.w[0]
    comparison = Comparison(
        method="paired" if pairs else "counts",
        champion=champion,
        challenger=challenger,
        start=period.query.start,
        end=period.query.end,
        threshold=threshold,
        champion_alerts=float(alerts[0]),
        challenger_alerts=float(alerts[1]),
        unreviewed_alerts=int(evidence.awaits_review.sum()) if pairs else None,
    )
    judge = _without_delays if evidence.unknown else _with_delays
    return worded(*judge(comparison, evidence, period))


def _with_delays(
    comparison: Comparison, evidence: Evidence, period: Period
) -> tuple[Comparison, Finding]:
    figures = estimates(evidence)
    outcome, finding = _verdict(figures)
    comparison = dataclasses.replace(comparison, verdict=outcome, **_fields(figures))
    if comparison.recall_difference is None:
        comparison = dataclasses.replace(comparison, note="too few frauds are known yet")
    goal = settling.Goal.of(evidence, figures.recall, figures.known)
    if finding is Finding.TOO_FEW and goal is not None:
        ways = settling.ways(evidence, goal, figures.known, period.is_ongoing)
        comparison = dataclasses.replace(comparison, **ways)
    return comparison, finding


def _fields(figures: Estimates) -> dict[str, Any]:
    """Those of a Comparison, for the figures that say something."""
    fields: dict[str, Any] = {}
    for name, figure, share, limit in (
        ("recall", figures.recall, figures.recall, 1.0),
        ("precision", figures.precision, figures.precision, 1.0),
        ("money_caught", figures.money_caught, figures.recall, math.inf),
    ):
        if figure and share and not share.says_little:
            low, high = (min(max(end, -limit), limit) for end in figure.ends())
            fields |= {
                f"champion_{name}": figure.champion,
                f"challenger_{name}": figure.challenger,
                f"{name}_difference": figure.value,
                f"{name}_difference_low": low,
                f"{name}_difference_high": high,
            }
    return fields


def _without_delays(
    comparison: Comparison, evidence: Evidence, _: Period
) -> tuple[Comparison, Finding]:
    """A verdict still holds if no labels that may yet come could overturn it."""
    comparison = dataclasses.replace(comparison, note=evidence.unknown)
    if evidence.is_paired:
        one, other = (_verdict(estimates(evidence.at_best_for(model)))[0] for model in (0, 1))
        if one == other != "undecided":
            return dataclasses.replace(comparison, verdict=one), Finding.IN_ANY_CASE
    # Reviews of the challenger's own alerts help only if the champion's are reviewed too.
    truth = evidence.truth[evidence.is_disputed & evidence.is_alert[0]]
    would_help = 2 * (truth == UNLABELLED).sum() <= len(truth)
    to_review = (comparison.unreviewed_alerts or None) if would_help else None
    return dataclasses.replace(comparison, alerts_to_review=to_review), Finding.UNKNOWN


def _verdict(figures: Estimates) -> tuple[Outcome, Finding]:
    """A model wins by being clearly ahead in recall or in precision, and about level in the other."""
    if figures.recall is None:
        return "undecided", Finding.TOO_FEW
    directions: dict[Outcome, int] = {"better": 1, "worse": -1}
    for outcome, sign in directions.items():
        recall = figures.recall.times(sign)
        precision = figures.precision and figures.precision.times(sign)
        if recall.ends()[0] > 0:
            is_paid_for = precision is not None and precision.value < -settling.SMALLEST
            return ("undecided", Finding.TRADE) if is_paid_for else (outcome, Finding.RECALL)
    for outcome, sign in directions.items():
        precision = figures.precision and figures.precision.times(sign)
        if _is_clear_gain(precision) and figures.recall.times(sign).ends()[0] > -_TOLERATED:
            return outcome, Finding.PRECISION
    is_alike = max(map(abs, figures.recall.ends())) < settling.SMALLEST
    return "undecided", Finding.ALIKE if is_alike else Finding.TOO_FEW


def _is_clear_gain(precision: Difference | None) -> bool:
    """This second way to win has a strict test, so that wrong verdicts stay as rare as 5%."""
    return precision is not None and precision.ends(0.999)[0] > 0
