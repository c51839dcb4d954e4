"""Evidence from each model's own counts, as in an A/B split."""

import dataclasses

import numpy as np
lazy from scipy import stats

from streamcm.analysis.compare.arrival import PROMPT, Arrival, age_of, arrival
from streamcm.analysis.compare.evidence import FRAUD, GENUINE, UNLABELLED, Evidence
from streamcm.analysis.compare.period import Period, threshold_for
from streamcm.counts.cells import Cells
from streamcm.counts.schema import SEGMENT
from streamcm.outlook.ledger import divided
from streamcm.timeline.history import History
from streamcm.timeline.selection import Selection
from streamcm.values.columns import Array

_CHANCE = 0.001  # of taking two arms of a fair split for unalike, in each test
_UNALIKE = (
    "one model's labels come later than the other's, as a shadow's do; "
    "compare them in a store that has the same ids for both"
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

    model, is_live, is_alert, age, truth, is_prompt = np.nonzero(sums[:, :, :, 0] > 0.5)
    n, w, w2, money = sums[model, is_live, is_alert, :, age, truth, is_prompt].T.clip(0)
    is_scored = np.array([model == 0, model == 1])
    evidence = Evidence(
        age, truth + UNLABELLED, is_prompt == 1, is_live == 1, is_scored,
        is_scored & (is_alert == 1), n, np.array([w, w2]),
        np.array([money, w2 * _mean_square(period, selection)]), period.traffic,
        _arrivals(period, selection, decided[:, :, 0]),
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


def _arrivals(period: Period, selection: Selection, rows: Array) -> tuple[Arrival, Arrival]:
    """The elder model's delays serve both, unless their labels come differently."""
    history = History.recent(selection)
    own = [arrival(selection, history, model, period.waiting) for model in period.models]
    if _are_labelled_alike(rows):
        own = [own[period.elder]] * 2
    elif own[1 - period.elder].unknown and not own[period.elder].unknown:
        own[0] = dataclasses.replace(own[0], unknown=_UNALIKE)
    if segment := _lopsided_segment(period):
        reason = f"they got different traffic by {segment}; compare within one value, with `where`"
        own[0] = dataclasses.replace(own[0], unknown=reason)
    return own[0], own[1]


def _are_labelled_alike(rows: Array) -> bool:
    """`rows` are by model, alert, age, truth, and whether the label was prompt."""
    counts = rows.sum(2).round().clip(0).astype(np.int64)
    frauds, alerts = counts[:, :, FRAUD - UNLABELLED], counts[:, 1]
    if _differ(frauds[:, 0]) or _differ(frauds[:, 1]):
        return False
    if alerts[:, GENUINE - UNLABELLED, 1].any():  # false alerts are cleared, so reviews show
        return not _differ(alerts.sum(1))
    # Then only the traffic can tell a shadow, which has the same rows each day, from a split.
    daily = rows.sum((1, 3, 4))
    chi_square = divided((daily[0] - daily[1]) ** 2, daily.sum(0)).sum()
    is_shadow = stats.chi2.cdf(chi_square, np.count_nonzero(daily.all(0))) < _CHANCE
    are_catches_quicker = _differ(frauds.sum(0)) or not frauds[:, 0].any()
    return not (is_shadow and are_catches_quicker)


def _differ(table: Array) -> bool:
    """Whether the two rows of a 2 × 2 table have clearly different shares (Fisher's test)."""
    shares = divided(table[:, 1], table.sum(1))
    return bool(np.ptp(shares) > 0.01 and stats.fisher_exact(table).pvalue < _CHANCE)


def _lopsided_segment(period: Period) -> str | None:
    """One by which the split is clearly not random: over a tenth of the traffic lies elsewhere."""
    for name in period.timeline.settings.by:
        size = len(period.timeline.codebooks[key := SEGMENT + name])
        table = np.array([np.bincount(cells[key], cells["n"], size) for cells in period.cells])
        table = table[:, table.sum(0) > 0].clip(0)
        distance = np.abs(np.subtract(*(table / table.sum(1, keepdims=True)))).sum() / 2
        if distance > 0.1 and stats.chi2_contingency(table).pvalue < _CHANCE:
            return name
    return None
