"""How labels arrive as a window ages, learnt by the chain ladder."""

import dataclasses

import numpy as np

from streamcm.counts import kernel
from streamcm.counts.cells import Cells
from streamcm.values.columns import Array

ENOUGH = 30  # labels to learn anything from


@dataclasses.dataclass(frozen=True)
class Development:
    """The arrival of one kind of label, such as fraud among unalerted rows.

    Each array has an entry for "before the first of `lags`", and one for after each of them.
    """

    lags: Array  # in windows
    share: Array  # of the final count that is known; corrections can take it above 1
    churn: Array  # the changes, either way, that are still to come, as a share of the final count
    error: Array  # the relative standard error of `share`
    unit: float  # the weight of a typical label, Σw² / Σw

    @staticmethod
    def learn(labels: Cells, now: int, horizon: int | None) -> Development:
        """From the cells of that kind. Arrivals from `horizon` windows on are left out.

        At each lag, the growth is measured only on windows old enough to have shown it.
        """
        labels = labels.where(labels["window"] + labels["lag"] < now)
        if horizon is not None:
            labels = labels.where(labels["lag"] < horizon)
        w = labels["w"].astype(np.float64)
        unit = float(np.abs(labels["w2"]).sum() / np.abs(w).sum()) if w.any() else 1.0
        lags, at_lag = kernel.distinct({"lag": labels["lag"].astype(np.int64)})
        ages, at_age = kernel.distinct({"age": now - labels["window"]})
        lag = lags["lag"]
        arrived, moved = (kernel.add_up(at_lag, x, len(lag)) for x in (w, np.abs(w)))
        too_young = np.append(0, np.cumsum(kernel.add_up(at_age, w, len(ages["age"]))))
        known = np.cumsum(arrived) - too_young[np.searchsorted(ages["age"], lag, "right")]
        # The longest lags are seen on the few oldest windows, where one label would swing all.
        solid = np.flatnonzero(known >= max(min(ENOUGH * unit, known.max(initial=0) / 2), 1e-12))
        size = solid[-1] + 1 if len(solid) else 0
        known = np.maximum(known[:size], np.maximum(arrived[:size], unit / 2))
        share = np.append(np.cumprod((1 - arrived[:size] / known)[::-1])[::-1], 1)
        churn = _from_each_on(share[1:] * moved[:size] / known)
        return Development(
            lag[:size], share, churn, np.sqrt(_from_each_on(unit * moved[:size] / known**2)), unit
        )

    def at(self, age: Array | int) -> Array:
        """The entry for windows that started this many windows ago."""
        return np.searchsorted(self.lags, age)


def _from_each_on(values: Array) -> Array:
    return np.append(np.cumsum(values[::-1])[::-1], 0)
