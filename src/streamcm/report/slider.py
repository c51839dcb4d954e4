"""`metrics(threshold=)` at every stop of the slider, from one pass over the score bins."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamcm.counts.cells import Cells
from streamcm.counts.kernel import add_up
from streamcm.counts.schema import HIDDEN, SUMS
from streamcm.matrix.per_class import to_table
from streamcm.report import wording
from streamcm.report.estimates import Range, Row
from streamcm.report.scope import Scope
from streamcm.report.sections import Model
from streamcm.timeline import rollup
from streamcm.timeline.query import Query
from streamcm.timeline.settings import Settings
from streamcm.values.columns import Array
from streamcm.values.times import DAY

_STOPS = 1100  # enough for all of the default edges
_TRUTHS = np.arange(HIDDEN, 2)


def sliders(scope: Scope, models: Sequence[Model]) -> dict[str | None, dict[str, Any]]:
    """By model. One that has no scores has no slider."""
    selection = scope.timeline.select(Query(**scope.period.bounds(), **scope.choices))
    bins = selection.score_bins()
    found = {}
    for model in models:
        mine = bins.where(bins["model"] == selection.codebooks["model"].codes[model.name])
        if scored := int(mine["n"].sum()):
            lacking = model.row["n"] - scored
            found[model.name] = {"lacking": lacking} if lacking else _slider(mine, model, scope)
    return found


def _slider(bins: Cells, model: Model, scope: Scope) -> dict[str, Any]:
    edges = scope.settings.bins.edges
    stops = np.arange(0, len(edges), -(-len(edges) // _STOPS))
    rows = _metrics_at(bins, stops, scope.settings)
    days = max(model.active.length / DAY, 1)
    texts = [
        _texts(edge, row, days, model.has_money)
        for edge, row in zip(edges[stops].tolist(), rows, strict=True)
    ]

    # The store's threshold may have moved since, and a y_pred has none: go by the alerts, and
    # among equals take the roundest.
    def distance(at: int) -> tuple[float, int, int]:
        gap = round(abs(rows[at]["alerts"] - model.row["alerts"]), 3)
        return gap, len(texts[at][0]), abs(at - len(rows) // 2)

    start = min(range(len(rows)), key=distance)
    spaced = np.searchsorted(edges[stops], np.linspace(edges[0], edges[-1], 11)[1:-1].round(12))
    return {
        "stops": texts,
        "start": start,
        "printed": sorted({start, *np.minimum(spaced, len(stops) - 1).tolist()}),
        "is_daily": model.active.length >= DAY,
        "lacking": 0,
    }


def _metrics_at(bins: Cells, stops: Array, settings: Settings) -> list[Row]:
    """Each stop's decisions are sums of bins. The roll-up of `metrics` does the rest."""
    size, cell = settings.bins.size, (bins["truth"] - HIDDEN).astype(np.intp)

    def split(values: Array) -> Array:
        grid = add_up(cell * size + bins["bin"], values, len(_TRUTHS) * size).reshape(-1, size)
        below, above = np.cumsum(grid, 1), np.cumsum(grid[:, ::-1], 1)[:, ::-1]
        return np.array([below[:, stops], above[:, stops + 1]]).ravel()

    preds = [1 - settings.positive, settings.positive]
    keys = np.meshgrid(preds, _TRUTHS, np.arange(len(stops)), indexing="ij")
    cells = Cells(
        {name: key.ravel() for name, key in zip(("pred", "truth", "row"), keys, strict=True)}
        | {name: split(bins[name]) for name in SUMS if name in bins}
    )
    return list(
        to_table(rollup.figures(rollup.sums_by_row(cells, len(stops), settings), 0.95)).to_pylist()
    )


def _texts(edge: float, row: Row, days: float, has_money: bool) -> list[str]:
    """In the order of the page's `output` elements."""
    texts = [repr(edge).removesuffix(".0"), wording.rate(row["alerts"] / days)]
    for name in ("recall", "precision"):
        texts += [wording.percent(row[name]), wording.interval(Range.of(row, name))]
    parts = ("caught", "missed", "wrongly_blocked") if has_money else ()
    return texts + [wording.money(row[f"money_{part}"]) for part in parts]
