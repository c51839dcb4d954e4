"""How labels arrive as a day ages: the chain ladder, on the clock of the labels' own feed."""

import dataclasses

import numpy as np

from streamcm.counts.kernel import Columns
from streamcm.outlook.ledger import (  # fmt: skip
    ALERTS,
    CAUGHT,
    CLEARED,
    ENOUGH,
    MISSED,
    Ledger,
    divided,
    grid,
    latest,
    shifted,
    subset,
    trailing,
)
from streamcm.outlook.reviews import newly_reviewed
from streamcm.values.columns import Array

_MEMORY = 60  # days over which a day's say in the delays falls by a factor of e
_LAG_BANDS = np.array([0, 1, 3, 7, 14, 28, 56])  # in each, a segment may differ from its whole
_TRUST = (5, 20)  # labels' worth of trust in the whole's delays: overall, and within a band


@dataclasses.dataclass(frozen=True)
class Delays:
    """The arrival of one outcome's labels, by series."""

    share: Array  # by lag in days: of the final count. Corrections can take it above 1.
    error: Array  # by lag: the standard error of the share's logarithm
    clock: Array  # the last day on which the feed delivered
    timed: Array  # the labels that came after the day of their prediction

    @staticmethod
    def learn(ledger: Ledger, outcome: int, horizon: int) -> Delays:
        """Labels that take `horizon` days or more are left out."""
        entries, whole = ledger.entries[outcome], ledger.whole
        entries = subset(entries, entries["arrival"] - entries["day"] < horizon)
        if outcome == MISSED:
            entries = subset(entries, ~newly_reviewed(ledger)[entries["day"], entries["series"]])
        late = ledger.late_labels(outcome)
        # Labels from before the first late one were loaded without their times.
        live, timed = (late > 0).argmax(0)[whole], ledger.after_first(late).sum(0)
        last_delivery = latest(deliveries(ledger, outcome))
        clock = np.where(timed[whole] > 0, last_delivery[-1], ledger.days - 1)
        unit = ledger.unit(outcome)[-1]

        spread, source = _spread_back(entries, last_delivery)
        series, lag = spread["series"], spread["arrival"] - spread["day"]
        weight = spread["w"] * np.exp((spread["day"] - clock[series]) / _MEMORY) / unit[series]
        # An entry is known at each lag from its own on, as far as its day has been followed.
        start = np.maximum(lag, live[series] + 1 - spread["day"]).clip(0, horizon)
        stop = np.maximum(start, (clock[series] + 1 - spread["day"]).clip(0, horizon))
        is_growth = (lag > 0) & (lag == start) & (stop > start)
        shape, lags = (horizon + 1, ledger.size), np.arange(horizon)[:, None]
        share = np.repeat(-np.expm1(-(lags + 1) / 25), ledger.size, 1)
        for _ in range(12 if len(source) > len(entries["w"]) else 1):  # EM
            density = np.diff(share, axis=0, prepend=0).clip(0)[lag, whole[series]] + 1e-9
            part = weight * density / np.bincount(source, density)[source]
            known = np.cumsum(grid(shape, start, series, part) - grid(shape, stop, series, part), 0)
            arrived = grid(shape, lag, series, part * is_growth)
            # These weights are by the day of arrival, which at one lag is the same thing.
            known, arrived = (x[:-1] * np.exp(lags / _MEMORY) for x in (known, arrived))
            growth, variance = _growth(arrived, known, whole)
            share = np.exp(-_after(growth))
        return Delays(share, np.sqrt(variance), clock, timed)

    def by_day(self, values: Array, days: int) -> Array:
        """`share` or `error` for each day of a ledger. It is 0 after the feed's last delivery."""
        lag = self.clock - np.arange(days)[:, None]
        return np.where(lag < 0, 0, np.take_along_axis(values, lag.clip(0, len(values) - 1), 0))


def deliveries(ledger: Ledger, outcome: int) -> Array:
    """By day and series, whether the feed that brings this outcome delivered."""
    if outcome == MISSED:  # where misses come late, a day without any is no news
        labels = ledger.labels(MISSED)
        delivered = is_delivery(labels) & ((labels > 0) | ~ledger.late_labels(MISSED).any(0))
    else:  # with fewer alerts there is less to review
        alerts = ledger.daily(*ALERTS, measure="n")
        work = np.minimum(divided(alerts, trailing(alerts, 60) / 60), 1)
        delivered = is_delivery(ledger.labels(CAUGHT, CLEARED), work)
    return np.asarray(delivered[:, ledger.whole])


def is_delivery(labels: Array, work: Array | int = 1) -> Array:
    """Whether a day's labels are more than a trickle."""
    return np.asarray(labels >= 0.15 * work * trailing(labels, 60) / 60)


def _spread_back(entries: Columns, last_delivery: Array) -> tuple[Columns, Array]:
    """A label in a file became known on some day since the file before. Lists each such day."""
    arrival, series = entries["arrival"], entries["series"]
    earliest = np.maximum(last_delivery[arrival - 1, series] + 1, entries["day"])
    choices = np.where(last_delivery[arrival, series] == arrival, arrival - earliest, 0).clip(0) + 1
    source = np.repeat(np.arange(len(arrival)), choices)
    back = np.arange(len(source)) - (np.cumsum(choices) - choices)[source]
    spread = {name: entries[name][source] for name in ("series", "day", "w")}
    return spread | {"arrival": arrival[source] - back}, source


def _growth(arrived: Array, known: Array, whole: Array) -> tuple[Array, Array]:
    """By lag, the logarithm of the chain ladder's factor, and the variance of all that follow."""
    known = np.maximum(known, np.maximum(arrived, 0))
    growth = -np.log1p(-divided(arrived, known + 0.1))
    variance = divided(np.abs(growth), np.maximum(known, 1))

    # At lags that the history is too short to show, growth dies away as it did before them.
    lags = np.arange(len(known))[:, None]
    reach = latest(known >= np.minimum(ENOUGH, known.max(0) / 2))[-1] + 1
    quarter = np.maximum(reach // 4, 1)
    third, fourth = (
        (growth * ((reach - 1 - lags) // quarter == back)).sum(0).clip(0) for back in (1, 0)
    )
    decay = divided(fourth, third).clip(0, 0.6) ** (1 / quarter)
    unseen = fourth / quarter * decay ** np.maximum(lags - reach + quarter / 2, 0) * (lags >= reach)
    growth = np.where(lags < reach, growth, unseen)[:, whole]
    variance = (_after(variance * (lags < reach)) + _after(unseen / 2) ** 2)[:, whole]

    # A segment scales its whole's growth as far as its own labels bear that out.
    band = np.searchsorted(_LAG_BANDS, lags[:, 0], "right") - 1
    is_part, scale = whole != np.arange(len(whole)), np.ones_like(growth)
    for trust, together in zip(_TRUST, (band * 0, band), strict=True):
        same = np.equal.outer(np.arange(together[-1] + 1), together) * 1.0
        due = -np.expm1(-growth.clip(0) * scale) * known
        scale *= ((same @ arrived.clip(0) + trust) / (same @ due + trust))[together]
    growth = np.where(is_part & (growth > 0), growth * scale, growth)
    return growth, variance + is_part * _after(growth) ** 2 / (_after(due) + sum(_TRUST))


def _after(values: Array) -> Array:
    """For each lag, the sum over all longer ones."""
    return shifted(np.cumsum(values[::-1], 0), 1)[::-1]
