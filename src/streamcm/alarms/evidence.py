"""Each metric as a count out of a number of trials, kept apart by the age of the predictions.

A label is only ever compared with labels that took as long to come.
"""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np

from streamcm.alarms.ledger import Ledger, trailing
from streamcm.core.cells import Cells
from streamcm.core.columns import Array
from streamcm.core.formulas import ratio
from streamcm.core.kernel import add_up

# Bands of delay, in days. Whole weeks keep a weekly rhythm out of the wide ones.
_EDGES = np.array([0, 1, 2, 4, 7, 14, 21, 28, 42, 56, 84, 126, 182, 371, 735])


@dataclasses.dataclass(frozen=True)
class Evidence:
    """`count` is either errors beside true positives, or a part of some predictions."""

    metric: str
    is_errors: bool
    # By day, series and band of delay:
    count: Array  # what arrived
    trials: Array  # out of how many; 0 where that cannot be compared with other days
    exposure: Array  # what the count is set against, for one day of predictions
    # By day and series:
    size: Array  # new trials, in rows
    units: tuple[Array, Array]  # the weight of a typical row, in the count and outside it
    is_late: Array  # whether a hitch in the label feed could pass for a change
    is_settled: Array  # whether labels too late to have been seen yet could only lower the metric
    is_open: Array  # whether this evidence is in use
    is_proxy: bool = False  # it moves with the metric only while the class is as common as before

    @property
    def widths(self) -> Array:
        return np.diff(_EDGES)[: self.count.shape[2]]

    def has_delay(self, series: int, day: int) -> bool:
        return bool(self.count[: day + 1, series, 1:].any())

    def level(self, rate: Array) -> Array:
        """The metric, from the count that a unit of exposure ends up with."""
        return 1 / (1 + np.maximum(rate, 0)) if self.is_errors else np.clip(rate, 0, 1)


def final_rate(count: Array, exposure: Array) -> Array:
    """The sum of each band's rate, as in a life table."""
    return np.asarray(np.nansum(ratio(count, exposure), -1))


class Gatherer:
    """Turns the flows of a ledger into Evidence, without the days that are `silent`."""

    def __init__(self, ledger: Ledger, silent: Array) -> None:
        self._ledger, self._heard = ledger, ~silent[:, ledger.model]

    def __iter__(self) -> Iterator[Evidence]:
        yield self._evidence("recall", "fn", "tp")
        # While missed positives are still to be reported, a fall shows first as fewer caught.
        slow = self._delay["fn"] > 2 * self._delay["tp"] + 1
        if slow.any():
            caught = self._evidence("recall", "tp", "rows")
            yield dataclasses.replace(caught, is_open=caught.is_open & slow, is_proxy=True)
        if self._ledger.layout.presume is None:
            yield self._evidence("precision", "fp", "tp")
        else:
            yield self._evidence("precision", "tp", "visible alerts")
        yield self._evidence("alert_rate", "alerts", "rows")

    def _evidence(self, metric: str, counted: str, against: str) -> Evidence:
        ledger, is_errors, has_labels = self._ledger, against == "tp", counted != "alerts"
        cells, others = ledger.flows[counted], ledger.flows[against]
        band = np.searchsorted(_EDGES[:-1], cells["arrival"] - cells["day"], "right") - 1
        edges = _EDGES[: band.max(initial=0) + 2]
        shape = (*ledger.shape, len(edges) - 1)
        index = np.ravel_multi_index((cells["arrival"], cells["series"], band), shape)
        count = add_up(index, cells["w"].astype(np.float64), int(np.prod(shape))).reshape(shape)
        known = self._known(others, edges)
        trials = np.maximum(known + count, 0) if is_errors else known
        span = np.maximum(np.minimum(ledger.age[..., None], edges[1:]) - edges[:-1], 1)
        usable = ledger.age[..., None] >= edges[1:]
        size = ledger.daily(others, others["n"]) + is_errors * ledger.daily(cells, cells["n"])
        if against == "visible alerts" and (others["arrival"] > others["day"]).any():
            known = self._known(ledger.flows["alerts"], edges) * self._visible[..., None]
        is_late, is_settled = np.zeros(ledger.shape, bool), np.ones(ledger.shape, bool)
        if has_labels:
            usable &= self._heard[..., None]
            size = size * self._heard
            is_late = (self._delay[counted] > 0) | (self._delay["tp"] > 0) | (not is_errors)
            is_settled = self._heard & (ledger.age >= 5 * self._delay["tp"])
        return Evidence(
            metric, is_errors, count, trials * usable, known / span,
            size, self._units(cells, others), is_late, is_settled, ~ledger.retired,
        )  # fmt: skip

    def _known(self, cells: Cells, edges: Array) -> Array:
        """On each day, the known weight of the predictions whose age is in each band."""
        days, series = self._ledger.shape
        day, arrival = cells["day"].astype(np.intp), cells["arrival"]
        column, w = cells["series"].astype(np.intp), cells["w"].astype(np.float64)
        at_least = np.empty((days, series, len(edges)))
        for band, edge in enumerate(edges):
            index = np.minimum(np.maximum(arrival, day + edge), days) * series + column
            at_least[..., band] = add_up(index, w, (days + 1) * series).reshape(-1, series)[:-1]
        np.cumsum(at_least, 0, out=at_least)
        known = at_least[..., :-1] - at_least[..., 1:]
        known[known < 1e-12 * at_least[..., :1]] = 0  # what is left is rounding
        return known

    @functools.cached_property
    def _delay(self) -> dict[str, Array]:
        """The mean delay of each kind of label so far; NaN before the first."""

        def mean(cells: Cells) -> Array:
            n = np.maximum(cells["n"], 0)
            sums = (
                self._ledger.daily(cells, x) for x in (n * (cells["arrival"] - cells["day"]), n)
            )
            return np.asarray(ratio(*(np.cumsum(x, 0) for x in sums))[:, self._ledger.whole])

        return {kind: mean(self._ledger.flows[kind]) for kind in ("tp", "fn", "fp")}

    @property
    def _visible(self) -> Array:
        """The share of recent alerts that count in precision."""
        flows = (self._ledger.flows[kind] for kind in ("visible alerts", "alerts"))
        sums = (trailing(self._ledger.daily(cells, cells["w"]), 7) for cells in flows)
        return np.asarray(np.nan_to_num(ratio(*sums)))

    def _units(self, *flows: Cells) -> tuple[Array, Array]:
        """Σw² / Σw, over the last four weeks or, if that is more, over all time."""
        daily = self._ledger.daily
        if "w" not in flows[0]:
            return np.ones(self._ledger.shape), np.ones(self._ledger.shape)
        units = []
        for cells in flows:
            w2, w = (daily(cells, np.maximum(cells[name], 0)) for name in ("w2", "w"))
            recent, ever = (ratio(trailing(w2, n), trailing(w, n)) for n in (28, len(w)))
            units.append(np.fmax(recent, ever))
        either = np.nan_to_num(np.fmax(*units), nan=1.0)
        first, second = (np.where(unit > 0, unit, either) for unit in units)
        return first, second
