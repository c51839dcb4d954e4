"""Why the data may be unable to vouch for a model."""

from typing import NamedTuple

import numpy as np

from streamcm.alarms.watch import WARM_UP
from streamcm.outlook import unknowns
from streamcm.outlook.delays import is_delivery
from streamcm.outlook.ledger import (
    ALERTS,
    CAUGHT,
    ENOUGH,
    MISSED,
    OTHERS,
    SILENT,
    Ledger,
    latest,
    subset,
)
from streamcm.outlook.unknowns import BOTH, Unknown
from streamcm.timeline.selection import Selection

_OVERDUE = 15  # labels that would have come by now, had a feed not fallen behind
# A feed may run days behind, and slow labels may come in a monthly file. If the labels carry their
# own times, neither leaves a trace in the past. So a silence of this many days is always allowed.
_QUICK_FEED, _SLOW_FEED = 3, 35
NEWLY_REVIEWED = (
    "unalerted rows are now being reviewed, so misses are known sooner than they were. "
    "If that is to last, start the baseline on the day that it began"
)


class Feed(NamedTuple):
    name: str
    last_day: int
    has_stopped: bool


def late_feeds(ledger: Ledger, whole: int, is_binary: bool) -> list[Feed]:
    """Those whose labels are behind while predictions go on."""
    sides = {"labels on alerts": (ALERTS, CAUGHT), "labels on unalerted rows": (OTHERS, MISSED)}
    feeds = []
    for name, (side, kind) in sides.items():
        labels = ledger.labels(*side[2:])[:, whole]
        rows = ledger.daily(*side, measure="n")[:, whole]
        days = np.flatnonzero((labels > 0) & is_delivery(labels))
        if len(days) and rows[days[-1] + 1 :].sum() * labels.sum() >= _OVERDUE * rows.sum():
            own = subset(each := ledger.entries[kind], each["series"] == whole)
            is_slow = np.sum((own["arrival"] - own["day"] - 7) * own["n"]) > 0
            habit = np.quantile(np.append(np.diff(days)[-30:], 0), 0.9, method="higher")
            allowed = max(1.25 * habit, _SLOW_FEED if is_slow else _QUICK_FEED)
            has_stopped = latest(rows > 0)[-1] - days[-1] > allowed
            feeds.append(Feed(name if is_binary else "labels", int(days[-1]), has_stopped))
    return feeds


def blind_spots(ledger: Ledger, selection: Selection) -> list[dict[str, str]]:
    """For each whole, the metrics that its labels cannot tell, with the reasons."""
    settings = selection.settings
    if len(settings.labels) > 2:
        return [{}] * ledger.size
    untimed, looks_instant = unknowns.is_untimed(ledger)
    awaits = selection.has_late_labels | ledger.daily(SILENT, measure="n").any(0)
    spots = unknowns.blind_spots(
        ledger, settings.presume is not None, settings.presume == settings.pos_label
    )
    spots.append(Unknown(("recall",), unknowns.UNTIMED, untimed & awaits & ~looks_instant))
    reasons = zip(*(unknowns.first_reason(spots, metric) for metric in BOTH), strict=True)
    return [{k: v for k, v in zip(BOTH, pair, strict=True) if v} for pair in reasons]


def problems(
    who: str, days: int, days_left: int, blind: dict[str, str], is_tested: bool
) -> list[str]:
    """`days` have predictions, and `days_left` follow the start or end of the user's baseline."""
    if days <= WARM_UP:
        return [
            f"It is too early to judge {who}: the baseline takes {WARM_UP} days "
            f"of predictions and the test one more, and it has {days}."
        ]
    if blind:
        return [
            f"The {' and '.join(blind)} of {who} cannot be judged: {next(iter(blind.values()))}."
        ]
    if not is_tested and days_left <= 1:
        return [f"It is too early to judge {who}: no day has followed the baseline."]
    few = (
        f"There are too few labels to judge {who}: the baseline takes {ENOUGH} positives or alerts."
    )
    return [] if is_tested else [few]
