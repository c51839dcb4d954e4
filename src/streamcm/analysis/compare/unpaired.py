"""Evidence from each model's own counts, as in an A/B split."""

import dataclasses

import numpy as np
lazy from scipy import stats

from streamcm.analysis.compare.arrival import PROMPT, Arrival, age_of, arrival
from streamcm.analysis.compare.evidence import FRAUD, UNLABELLED, Evidence
from streamcm.analysis.compare.period import Period, threshold_for
from streamcm.counts.cells import Cells
from streamcm.outlook.ledger import divided
from streamcm.timeline.history import History
from streamcm.timeline.selection import Selection
from streamcm.values.columns import Array

_UNALIKE = (
    "one model's labels come later than the other's, as a shadow's do, and without shared ids "
    "it takes a longer history of both to allow for that"
)


def unpaired(period: Period, same_alerts: bool) -> tuple[Evidence, float | None]:
    """With the challenger's threshold, if it was set."""
    selection, ages = period.select(), len(period.waiting)
    # By model, live alert, alert, sum, age, truth, and whether the label was prompt.
    sums = np.zeros((2, 2, 2, 4, ages, 3, 2))
    decided = np.array([_sums(cells, selection, ages) for cells in period.cells])
    sums[:, 0, 0], sums[:, 1, 1] = decided[:, 0], decided[:, 1]
    threshold = None
    if same_alerts:
        threshold = _threshold(period)
        challenger = period.select(1)
        cells = challenger.within(challenger.decisions(threshold, [], challenger.start))
        gained = _sums(cells, selection, ages)[1] - decided[1, 1]
        was = int(gained[0].sum() < 0)  # whether the rows that change sides were alerts
        sums[1, was, 1 - was] = moved = (1 - 2 * was) * gained
        sums[1, was, was] -= moved
    sums[:, :, :, 0, ~period.traffic.all(0)] = 0

    model, is_live, is_alert, age, truth, is_prompt = at = np.nonzero(sums[:, :, :, 0] > 0.5)
    n, w, w2, money = np.moveaxis(sums, 3, 0)[:, *at].clip(0)
    is_scored = np.array([model == 0, model == 1])
    evidence = Evidence(
        age, truth + UNLABELLED, is_prompt == 1, is_live == 1, is_scored,
        is_scored & (is_alert == 1), n, np.array([w, w2]),
        np.array([money, w2 * _mean_square(period, selection)]), period.traffic,
        _arrivals(period, selection, decided[:, :, 0, :, FRAUD - UNLABELLED].sum(2)),
    )  # fmt: skip
    return evidence, threshold


def _sums(cells: Cells, selection: Selection, ages: int) -> Array:
    """By alert; n, w, w2 and amount; age; truth; and whether the label was prompt."""
    positive, age = selection.settings.positive, age_of(cells["window"], selection)
    truth = np.where(cells["truth"] < 0, UNLABELLED, cells["truth"] == positive)
    lag = age - age_of(cells["window"].astype(np.int64) + cells["lag"], selection)
    keys = cells["pred"] == positive, age, truth - UNLABELLED, (lag <= PROMPT) & (truth >= 0)
    shape = 2, ages, 3, 2
    at, size = np.ravel_multi_index(keys, shape), int(np.prod(shape))
    sums = [
        np.bincount(at, cells[name], size).reshape(shape) for name in ("n", "w", "w2", "amount")
    ]
    return np.stack(sums, 1)


def _threshold(period: Period) -> float:
    """At which the challenger has the champion's rate of alerts, day for day."""
    cells, selection = period.cells[0], period.select()
    alerts = cells["w"] * (cells["pred"] == selection.settings.positive)
    ratio = divided(period.traffic[1], period.traffic[0])[age_of(cells["window"], selection)]
    return threshold_for(alerts @ ratio, period.challenger_scores(), selection.settings.bins)


def _mean_square(period: Period, selection: Selection) -> float:
    """Of a fraud's amount. Cells keep no squares, so it is from how their means vary."""
    cells = Cells.concat(period.cells)
    cells = cells.where((cells["truth"] == selection.settings.positive) & (cells["n"] > 0))
    means, n = divided(cells["amount"], cells["w"]), cells["n"]
    mean = divided(means @ n, n.sum())
    return float(mean**2 + n @ (means - mean) ** 2 / max(len(n) - 1, 1))


def _arrivals(period: Period, selection: Selection, frauds: Array) -> tuple[Arrival, Arrival]:
    """The elder model's delays serve both, unless Fisher's test tells their labels apart.

    `frauds` are by model, alert, and whether the label was prompt.
    """
    history = History.recent(selection)
    own = [arrival(selection, history, model, period.waiting) for model in period.models]
    tables = frauds.swapaxes(0, 1).round().clip(0).astype(np.int64)
    if min(stats.fisher_exact(table).pvalue for table in tables) > 0.001:
        return own[period.elder], own[period.elder]
    if own[1 - period.elder].unknown and not own[period.elder].unknown:
        own[0] = dataclasses.replace(own[0], unknown=_UNALIKE)
    return own[0], own[1]
