"""Which change a report explains, and what `explain` says of it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from streamcm.errors import InputError
from streamcm.report.figures import Row
from streamcm.report.scope import Scope
from streamcm.report.standing import Standing
lazy from streamcm.analysis.explain import explain

METRICS = ("recall", "precision", "alerts", "money_missed")


class Explanation(NamedTuple):
    metric: str
    label: Any  # None where there are only two classes
    causes: Sequence[Row] = ()
    refusal: str = ""


def metric_of(incident: Row) -> str:
    """The one that explains an alarm or a warning."""
    return str(incident["metric"]) if incident["metric"] in METRICS else "alerts"


def of_change(
    scope: Scope, standing: Standing, incidents: Sequence[Row], metric: str | None, label: Any
) -> Explanation | None:
    """From the usual to the recent period: in the metric that was asked for, or that has changed."""
    if metric is None:
        metric, label = _changed(standing, incidents)
    if metric is None or (label is None and not scope.is_binary):
        return None
    explanation, usual = Explanation(metric, label), standing.usual
    if usual is None:
        return explanation._replace(refusal="there is no earlier period to set it against")
    figures = (each.figures.get(metric) for each in (standing.now, usual))
    if reasons := [figure.note for figure in figures if figure and figure.value is None]:
        return explanation._replace(refusal=reasons[0])
    since, end = standing.period.bounds().values()
    try:
        table = explain(
            scope.since(standing.usual_period), since, end=end, metric=metric, label=label,
            baseline=tuple(standing.usual_period.bounds().values()), model=[standing.model],
            as_of=scope.query.as_of, where=scope.query.where,
        )  # fmt: skip
    except InputError as error:
        return explanation._replace(refusal=str(error).partition(": choose")[0])
    return explanation._replace(causes=table.to_pylist())


def _changed(standing: Standing, incidents: Sequence[Row]) -> tuple[str | None, Any]:
    """A metric and a class."""
    ongoing = [row for row in incidents if row["ongoing"] and row["model"] == standing.model]
    if ongoing:
        row = min(ongoing, key=lambda row: METRICS.index(metric_of(row)))
        return metric_of(row), row.get("label")
    now, usual = standing.now.figures, standing.usual.figures if standing.usual else {}
    moved = (name for name in METRICS[:2] if name in usual and now[name].differs_from(usual[name]))
    return next(moved, None), None
