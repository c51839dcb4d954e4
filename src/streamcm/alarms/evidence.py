"""Each metric as a count out of a number of trials, kept apart by the age of the predictions.

A label is only ever compared with labels that took as long to come.
"""

import dataclasses
from collections.abc import Iterable

import numpy as np

from streamcm.alarms.ledger import Ledger, trailing
from streamcm.counts.cells import Cells
from streamcm.counts.formulas import ratio, share
from streamcm.counts.kernel import add_up
from streamcm.values.columns import Array
from streamcm.values.times import DAY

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
    tallies: tuple[Array, ...]  # what `level` takes, once they are summed over some days
    # By day and series:
    size: Array  # new trials, in rows
    units: tuple[Array, Array]  # the weight of a typical row, in the count and outside it
    is_heard: Array  # whether the labels were coming
    is_late: Array  # whether a hitch in their feed could pass for a change
    is_settled: Array  # whether labels too late to have been seen yet could only lower the metric
    is_open: Array  # whether this evidence is in use
    is_proxy: bool = False  # it moves with the metric only while positives are as common as before

    def has_delay(self, series: int, day: int) -> bool:
        return any(x[: day + 1, series, 1:].any() for x in self.tallies[1:])


def level(sums: Iterable[Array]) -> Array:
    """Where a metric ends up if labels come at these rates in each band, as in a life table.

    The sums are a day's predictions in each band, the hits among them, and perhaps the errors.
    """
    exposure, *counts = sums
    rates = [np.maximum(np.nansum(ratio(count, exposure), -1), 0) for count in counts]
    found = share(*rates) if len(rates) == 2 else np.minimum(rates[0], 1)
    return np.where(exposure.any(-1), found, np.nan)


class Gatherer:
    """Turns the flows of a ledger into Evidence. `silent` is by day, model and feed."""

    def __init__(self, ledger: Ledger, silent: Array) -> None:
        self._ledger, self._flows, self._silent = ledger, ledger.flows, silent[:, ledger.model]
        self._delay = {kind: self._mean_delay(self._flows[kind]) for kind in ("tp", "fn", "fp")}

    def evidence(self, metric: str) -> list[Evidence]:
        if metric == "alert_rate":
            return [self._evidence(metric, "alerts", "rows")]
        if metric == "precision":
            if self._ledger.settings.presume is None:
                return [self._evidence(metric, "fp", "tp")]
            return [self._evidence(metric, "tp", "visible alerts")]
        # While missed positives are still to be reported, a fall shows first as fewer caught.
        missed, slow = (
            self._evidence(metric, "fn", "tp"),
            self._delay["fn"] > 2 * self._delay["tp"] + 1,
        )
        if not slow.any():
            return [missed]
        caught = self._evidence(metric, "tp", "rows")
        return [missed, dataclasses.replace(caught, is_open=caught.is_open & slow, is_proxy=True)]

    def _evidence(self, metric: str, counted: str, against: str) -> Evidence:
        ledger, is_errors = self._ledger, against == "tp"
        cells, others = self._flows[counted], self._flows[against]
        arriving = (cells, others) if is_errors else (cells,)
        longest = max((each["arrival"] - each["day"]).max(initial=0) for each in arriving)
        edges = _EDGES[: np.searchsorted(_EDGES[:-1], longest, "right") + 1]
        count, known = self._arrived(cells, edges), self._known(others, edges)
        trials, size, counts = known, ledger.daily(others, others["n"]), [count]
        if is_errors:
            trials, size = np.maximum(known + count, 0), size + ledger.daily(cells, cells["n"])
            known = self._known(self._flows["rows"], edges)
            counts = [self._arrived(others, edges), count]
        elif (others["arrival"] > others["day"]).any():  # labels bring hidden alerts to light
            known = self._known(self._flows["alerts"], edges) * self._visible()[..., None]
        age = ledger.age[..., None]
        exposure = known / np.maximum(np.minimum(age, edges[1:]) - edges[:-1], 1)

        heard: Array = np.ones(ledger.shape, bool)
        is_late = ~heard
        if counted != "alerts":
            heard = ~np.asarray(self._silent[..., : 2 if counted == "fn" else 1].any(2))
            is_late = (self._delay[counted] + self._delay["tp"] > 0) | (not is_errors)
        # A confirmation that is on its way looks like a false alert, so those get a week at least.
        wait = np.maximum(5 * self._delay["tp"], 0 if is_errors else 7)
        matures = (ledger.settings.matures or np.inf) / DAY
        return Evidence(
            metric=metric,
            is_errors=is_errors,
            count=count,
            trials=trials * (heard[..., None] & (age >= edges[1:])),
            tallies=(exposure, *counts),
            size=size * heard,
            units=self._units(cells, others),
            is_heard=heard,
            is_late=is_late,
            is_settled=ledger.age >= np.minimum(wait, matures),
            is_open=~ledger.retired,
        )

    def _arrived(self, cells: Cells, edges: Array) -> Array:
        shape = (*self._ledger.shape, len(edges) - 1)
        band = np.searchsorted(edges[:-1], cells["arrival"] - cells["day"], "right") - 1
        index = np.ravel_multi_index((cells["arrival"], cells["series"], band), shape)
        return add_up(index, cells["w"].astype(np.float64), int(np.prod(shape))).reshape(shape)

    def _known(self, cells: Cells, edges: Array) -> Array:
        """On each day, the known weight of the predictions whose age is in each band."""
        days, series = self._ledger.shape
        day, arrival = cells["day"], cells["arrival"]
        column, w = cells["series"], cells["w"].astype(np.float64)
        at_least = np.empty((days, series, len(edges)))
        for band, edge in enumerate(edges):
            index = np.minimum(np.maximum(arrival, day + edge), days) * series + column
            at_least[..., band] = add_up(index, w, (days + 1) * series).reshape(-1, series)[:-1]
        np.cumsum(at_least, 0, out=at_least)
        known = at_least[..., :-1] - at_least[..., 1:]
        known[known < 1e-12 * at_least[..., :1]] = 0  # what is left is rounding
        return known

    def _mean_delay(self, cells: Cells) -> Array:
        """Of the whole model's labels so far, in days."""
        n, ledger = np.maximum(cells["n"], 0), self._ledger
        waited = n * (cells["arrival"] - cells["day"])
        days, labels = (np.cumsum(ledger.daily(cells, x), 0) for x in (waited, n))
        return np.asarray((days / np.maximum(labels, 1))[:, ledger.whole])

    def _visible(self) -> Array:
        """The share of alerts that count in precision: of the last week's, if it had any."""
        flows = (self._flows[kind] for kind in ("visible alerts", "alerts"))
        visible, alerts = (self._ledger.daily(cells, cells["w"]) for cells in flows)
        week, ever = (ratio(trailing(visible, n), trailing(alerts, n)) for n in (7, len(alerts)))
        return np.asarray(np.nan_to_num(np.where(np.isnan(week), ever, week)))

    def _units(self, *flows: Cells) -> tuple[Array, Array]:
        """Σw² / Σw, over the last four weeks or, if that is more, over all time."""
        if "w" not in flows[0]:
            return np.ones(self._ledger.shape), np.ones(self._ledger.shape)
        units = []
        for cells in flows:
            w2, w = (self._ledger.daily(cells, np.maximum(cells[name], 0)) for name in ("w2", "w"))
            units.append(np.fmax(*(ratio(trailing(w2, n), trailing(w, n)) for n in (28, len(w)))))
        either = np.where(np.fmax(*units) > 0, np.fmax(*units), 1)
        inside, outside = (np.where(unit > 0, unit, either) for unit in units)
        return inside, outside
