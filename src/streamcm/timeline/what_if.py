"""Whether the stored decisions follow the score, so that another threshold means anything."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from streamcm.counts import kernel
from streamcm.counts.cells import Cells
from streamcm.errors import InputError
from streamcm.timeline.settings import Settings
from streamcm.values.times import DAY

type Reduce = Callable[[Cells], Cells]


def check_follows_score(
    decisions: Cells, scores: Callable[[Reduce], Cells], settings: Settings
) -> None:
    """Refuse if no threshold comes near the decisions, as with the score of the predicted class.

    A threshold raises the k highest scores, so those hold as many positives as the k alerts do.
    It may differ by model, and also by day or by a segment. `scores` sums the score cells of the
    same rows, a piece at a time.
    """
    first = None
    for keys in (["model"], *(["model", key] for key in ("window", *settings.segments))):
        by_day = functools.partial(_by_day, keys=keys, step=settings.step)
        alerts = by_day(decisions.where(decisions["pred"] == settings.positive))
        caught, fewest, most = _positives(alerts, scores(by_day), keys, settings.positive)
        if not (_is_far_below(caught, fewest) or _is_far_below(most, caught)):
            return
        first = first or (int(alerts["n"].sum()), caught, min(max(caught, fewest), most))
    assert first is not None
    raised, caught, ranked = first
    raise InputError(
        f"the stored decisions do not follow the score: the {raised:,} alerts hold {caught:,} "
        f"positives, but as many of the highest scores hold {ranked:,}. For a `threshold`, count "
        "the rows again with the score of the positive class, or with no decisions"
    )


def _by_day(cells: Cells, keys: Sequence[str], step: int) -> Cells:
    if "window" in keys:
        cells = cells.replace({"window": cells["window"].astype(np.int64) // (DAY // step)})
    return cells.summed([*keys, "bin", "truth"])


def _positives(
    alerts: Cells, scores: Cells, keys: Sequence[str], positive: int
) -> tuple[int, int, int]:
    """Among the alerts; then the fewest and the most among as many of each group's top scores."""
    if not len(alerts) or not len(scores):
        return 0, 0, 0
    groups, group = kernel.distinct({k: np.concatenate([alerts[k], scores[k]]) for k in keys})
    size = len(groups["model"])
    raised = kernel.add_up(group[: len(alerts)], alerts["n"], size)
    from_top = {"group": group[len(alerts) :], "rank": -scores["bin"].astype(np.int64)}
    bins, of_cell = kernel.distinct(from_top)
    rows = kernel.add_up(of_cell, scores["n"], len(bins["group"]))
    positives = kernel.add_up(of_cell, scores["n"] * (scores["truth"] == positive), len(rows))
    totals = kernel.add_up(bins["group"], rows, size)
    above = rows.cumsum() - rows - (totals.cumsum() - totals)[bins["group"]]
    taken = np.clip(raised[bins["group"]] - above, 0, rows)
    # Only in the bin where the alerts run out is it open which rows they are.
    fewest, most = np.maximum(taken - (rows - positives), 0), np.minimum(taken, positives)
    caught = alerts["n"][alerts["truth"] == positive]
    return int(caught.sum()), int(fewest.sum()), int(most.sum())


def _is_far_below(low: int, high: int) -> bool:
    """By more than a third, and by more than three standard errors of two Poisson counts."""
    return high - low > max(high / 3, 3 * math.sqrt(max(high + low, 0)))
