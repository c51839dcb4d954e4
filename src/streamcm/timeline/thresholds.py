"""`metrics("all", threshold=)` for many thresholds, from one pass over the score cells."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from streamcm.counts import kernel
from streamcm.counts.cells import Cells
from streamcm.counts.schema import SUMS
from streamcm.matrix.per_class import to_table
from streamcm.timeline import rollup
from streamcm.timeline.expected import Expectation
from streamcm.timeline.selection import Selection
from streamcm.values.times import DAY


def at_thresholds(
    selection: Selection, thresholds: Sequence[float], confidence: float = 0.95
) -> pa.Table:
    """A row for each model and threshold, which have to ascend, over the selection's range.

    It has the columns of `metrics` from `n` on, without `status` and with Wilson's plain intervals.
    Rows with no score are left out, and `age` is not applied.
    """
    settings, count = selection.settings, len(thresholds)
    firsts = [settings.bins.first_alert(threshold) for threshold in thresholds]
    expectation = Expectation(selection, []) if selection.has_late_labels else None
    history, per_day = expectation and expectation.history, DAY // settings.step
    origin = history.start if history else selection.now

    def reduced(cells: Cells) -> Cells:
        """To the model's days and the thresholds' bins. `pred` says which cells are in range."""
        day = np.maximum((cells["window"] - origin) // per_day, -1)
        changes = {
            "window": origin + day * per_day,
            "bin": np.searchsorted(firsts, cells["bin"], "right"),
        }
        changes["pred"] = selection.is_in_range(cells, selection.start).view(np.int8)
        return cells.replace(changes).summed(["window", "model", "truth", "pred", "bin"])

    cells = selection.from_scores(reduced, selection.start and min(selection.start, origin))
    places, place = kernel.distinct({k: cells[k] for k in ("window", "model", "truth", "pred")})
    size, models = len(places["pred"]), np.unique(places["model"][places["pred"] == 1])
    at, alert, what_if = (x.ravel() for x in np.indices((size, 2, count)))
    columns = {key: places[key][at] for key in ("window", "model", "truth")}
    columns["pred"] = np.where(alert, settings.positive, 1 - settings.positive)
    for name in (name for name in SUMS if name in cells):
        bins = kernel.add_up(place * (count + 1) + cells["bin"], cells[name], size * (count + 1))
        bins = bins.reshape(size, count + 1)
        below, above = np.cumsum(bins, 1)[:, :-1], np.cumsum(bins[:, :0:-1], 1)[:, ::-1]
        columns[name] = np.stack([below, above], 1).ravel()
    rows, is_shown = len(models) * count, places["pred"][at] == 1
    row = np.where(is_shown, np.searchsorted(models, columns["model"]) * count + what_if, rows)
    cells = Cells(columns | {"row": row})

    sums = rollup.sums_by_row(cells.where(is_shown), rows, settings)
    names = selection.codebooks["model"].decode(np.repeat(models, count)).cast(pa.string())
    table = {"model": names, "threshold": np.tile(thresholds, len(models))}
    table |= rollup.figures(sums, confidence)
    if expectation is not None:
        sums |= expectation.sums(cells, row, rows, what_if)
        table |= expectation.columns(sums, np.zeros(rows, bool), confidence)
    return to_table(table)
