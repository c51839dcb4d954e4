"""Where provisional figures will end up: the model's days, shared out over a table's rows."""

import collections
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
lazy from scipy import special

from streamcm.counts import formulas, kernel
from streamcm.counts.cells import Cells
from streamcm.counts.formulas import share
from streamcm.counts.kernel import Columns, add_up
from streamcm.outlook import unknowns
from streamcm.outlook.ledger import (  # fmt: skip
    BLOCKED,
    CAUGHT,
    CLEARED,
    MISSED,
    UNREVIEWED,
    divided,
)
from streamcm.outlook.model import ToCome
from streamcm.outlook.unknowns import BOTH, Unknown
from streamcm.timeline.history import History, horizon, outcomes
from streamcm.timeline.selection import Selection
from streamcm.values.columns import Array

_GROWING = {
    "tp": (CAUGHT, "w"),
    "fn": (MISSED, "w"),
    "money_caught": (CAUGHT, "amount"),
    "money_missed": (MISSED, "amount"),
}


class Expectation:
    """The expected columns of a table with these segment keys, from sums that add up over rows."""

    def __init__(self, selection: Selection, keys: Sequence[str]) -> None:
        self.settings = settings = selection.settings
        self.history = history = History.recent(selection, keys)
        self._unknowns: list[Unknown] = []
        if history is not None:
            presumption = settings.presume is not None, settings.presume == settings.pos_label
            self._unknowns = unknowns.blind_spots(history.ledger, *presumption)
            self._unknowns += history.outlook.too_early(settings.matures is not None)

    def _fewer(self, cells: Cells, size: int) -> Cells:
        """Summed by day. Without other thresholds, only the days that are shown matter."""
        if self.history is None or not len(cells):
            return cells
        cells = self.history.by_whole_days(cells, ["layer", "row"])
        if "layer" in cells or not (is_shown := cells["row"] < size).any():
            return cells
        first, last = kernel.span(cells["window"][is_shown])
        return cells.where((cells["window"] >= first) & (cells["window"] <= last))

    def sums(self, cells: Cells, row: Array, size: int, what_if: Array | None) -> Columns:
        """`cells` are all of the selection's since `history_needed` ago, and `row` is the row of
        each, or `size` if it has none. If the cells' decisions are those of other thresholds,
        `what_if` numbers the threshold of each."""
        cells = self._fewer(cells.replace({"row": row, "layer": what_if}), size)
        row = cells["row"].astype(np.intp)
        outcome, presumes = (
            outcomes(cells, self.settings.positive),
            self.settings.presume is not None,
        )
        is_false = (outcome == CLEARED) | ((outcome == UNREVIEWED) & presumes)

        def by_row(values: Array) -> Array:
            return add_up(row, values.astype(np.float64), size + 1)[:size]

        growing = {name: x for name, x in _GROWING.items() if x[1] == "w" or x[1] in cells}
        sums = {
            f"{name}:seen": by_row(cells[m] * (outcome == k)) for name, (k, m) in growing.items()
        }
        sums |= {"fp:seen": by_row(cells["w"] * is_false)}
        sums |= {"blocked": by_row(cells["w"] * (outcome == BLOCKED))}
        if (history := self.history) is None:
            return sums

        day, series = history.locate(cells)
        layer: Array = day * 0 if what_if is None else cells["layer"].astype(np.intp)
        cells, inside = cells.where(series >= 0), series >= 0
        row, outcome, layer, day, series = (x[inside] for x in (row, outcome, layer, day, series))
        is_false = is_false[inside]
        outlook, at = history.outlook, (layer, day, series)
        shape = (int(layer.max(initial=0)) + 1, history.days, history.ledger.size)
        w, is_alert = cells["w"], outcome >= BLOCKED

        def daily(values: Array) -> Array:
            index = np.ravel_multi_index(at, shape)
            return np.bincount(index, values, math.prod(shape)).reshape(shape)

        # On the day of a handover, a model that is chosen alone has only a part of its line's rows.
        chosen = divided(daily(cells["n"])[0], history.ledger.rows)
        is_open = history.days - day <= horizon(self.settings)
        # What is to come lies among the rows with no label or, failing those, in corrections.
        room = w * np.where(cells["truth"] < 0, 1, 1e-6) * is_open
        for name, (kind, measure) in growing.items():
            if what_if is None:
                to_come = outlook.to_come(measure)
            else:
                caught = daily(cells[measure] * (outcome == CAUGHT))
                to_come = outlook.moved(measure, caught, daily(w * is_alert), chosen > 0.999)
            mine = room * (is_alert == (kind == CAUGHT))
            part = mine * divided(chosen, daily(mine))[at]
            for field, values in to_come[kind]._asdict().items():
                sums[f"{name}:{field}"] = by_row(part * np.broadcast_to(values, shape)[at])
        unconfirmed = w * is_open * is_alert * (outcome != CAUGHT)
        counted = outlook.counted_false_alerts(presumes)[series]
        for name, factor in (("open", 1), ("due", counted), ("in", is_false)):
            sums[f"fp:{name}"] = by_row(unconfirmed * factor)
        for unknown in self._unknowns:
            applies = unknown.applies[series] & (is_open | unknown.is_lasting)
            sums[unknown.reason] = by_row(cells["n"] * applies)
        return sums

    def columns(self, sums: Columns, final: Array, confidence: float) -> dict[str, Any]:
        """`sums` are from the method of that name, with the weight of the `alerts` beside them."""
        sums = collections.defaultdict(lambda: np.zeros(len(final)), sums)
        money = [name for name in _GROWING if name.startswith("money") and f"{name}:seen" in sums]
        tp = np.minimum(_range(sums, "tp", final, confidence), sums["alerts"])
        fn = _range(sums, "fn", final, confidence)
        # Alerts that are not confirmed are false, and the usual share of those gets a label.
        counted, seen = divided(sums["fp:due"], sums["fp:open"]).clip(0, 1), sums["fp:seen"]
        more = sums["fp:due"] - sums["fp:in"] - counted * (tp - sums["tp:seen"])
        chance = formulas.z_score(confidence) * np.sqrt((sums["fp:due"] * (1 - counted)).clip(0))
        more = more[:, None] + np.outer([0, -1, 1], chance)  # by tp's case, then by fp's
        false = (sums["alerts"] - tp)[:, None]
        fp = np.where(final, seen, (seen + more).clip(np.minimum(seen, false), false))
        ranges = {
            "recall": _joined(share(tp, fn[0]), share(tp[0], fn)),
            "precision": _joined(share(tp, fp[:, 0]), share(tp[0], fp[0])),
            **{name: _range(sums, name, final, confidence) for name in money},
        }
        by_row = [
            unknown._replace(applies=(sums[unknown.reason] > 0.5) & (~final | unknown.is_lasting))
            for unknown in self._unknowns
        ] + [Unknown(BOTH, unknowns.BLOCKING, final & (sums["blocked"] > 0.1 * sums["alerts"]))]
        columns: dict[str, Any] = {}
        for name, ends in ranges.items():
            reasons = unknowns.first_reason(by_row, name if name in BOTH else "recall")
            for end, values in zip(("", "_low", "_high"), ends, strict=True):
                columns[f"{name}_expected{end}"] = np.where(reasons == "", values, np.nan)
        reasons = unknowns.first_reason(by_row, "recall")
        return columns | {"expected_note": pa.array(reasons, pa.string(), mask=reasons == "")}


def _range(sums: Columns, name: str, final: Array, confidence: float) -> Array:
    """The expected, lowest and highest final count, with a gamma distribution for what is to come."""
    mean, chance, error = (np.where(final, 0, sums[f"{name}:{part}"]) for part in ToCome._fields)
    variance = chance.clip(0) + error**2
    ends = mean + np.outer([0, -1, 1], formulas.z_score(confidence) * np.sqrt(variance))
    skewed = (mean > 0) & (variance > 0)  # net corrections keep the normal interval
    scale, tails = variance[skewed] / mean[skewed], 0.5 + np.array([[-0.5], [0.5]]) * confidence
    ends[1:, skewed] = special.gammaincinv(mean[skewed] / scale, tails) * scale
    ends[1:] = np.minimum(ends[1], mean), np.maximum(ends[2], mean)
    return np.asarray(sums[f"{name}:seen"] + ends).clip(0)


def _joined(by_hits: Array, by_misses: Array) -> Array:
    """A ratio's interval, from how far each of its two counts can move it (the MOVER method)."""
    value = by_hits[0]
    down = np.hypot(*np.nan_to_num([value - by_hits[1], value - by_misses[2]]))
    up = np.hypot(*np.nan_to_num([by_hits[2] - value, by_misses[1] - value]))
    return np.array([value, value - down, value + up]).clip(0, 1)
