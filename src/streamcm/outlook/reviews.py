"""Reviews of unalerted rows, such as a shadow model's alerts, where there used to be none.

They bring misses in sooner than the delays say, which would read as a fall in recall. Their sign is
the negatives that come with them.
"""

import dataclasses

import numpy as np

from streamcm.counts.kernel import Columns
from streamcm.outlook.ledger import (
    FEW,
    MISSED,
    OTHERS,
    PASSED,
    QUICK,
    Ledger,
    grid,
    subset,
    trailing,
)
from streamcm.values.columns import Array

_NEW = 240  # days after which such reviews are the custom


def newly_reviewed(ledger: Ledger, start: int = 0) -> Array:
    """By day and series, whether its rows were reviewed at once. Days before `start` set no custom."""
    quick = ledger.quick(PASSED)
    passed = grid((ledger.days, ledger.size), quick["day"], quick["series"], quick["n"].clip(0))
    nearby = trailing(np.pad(passed, [(0, 6), (0, 0)]), 13)[6:]
    is_reviewed = (nearby >= FEW) & (trailing(passed, QUICK) > 0)
    return np.asarray(is_reviewed & _is_new(ledger, passed, start))[:, ledger.whole]


def without_backlogs(ledger: Ledger) -> tuple[Ledger, Columns]:
    """Apart, the misses that came on a day on which a backlog of older rows was reviewed."""
    old = subset(each := ledger.entries[PASSED], each["arrival"] - each["day"] > QUICK)
    rows = ledger.daily(*OTHERS, measure="n")[old["day"], old["series"]]
    passed, among = (
        grid((ledger.days, ledger.size), old["arrival"], old["series"], n.clip(0))
        for n in (old["n"], rows)
    )
    # Negatives that come for most rows, or on most days, are how periods are closed.
    is_backlog = (passed >= FEW) & (passed < among / 4) & (trailing(passed >= FEW, 28) <= 4)
    is_backlog &= _is_new(ledger, passed, 0)
    missed, entries = ledger.entries[MISSED], list(ledger.entries)
    is_early = is_backlog[missed["arrival"], ledger.whole[missed["series"]]]
    entries[MISSED] = subset(missed, ~is_early)
    early = {name: column[is_early] for name, column in missed.items()}
    return dataclasses.replace(ledger, entries=entries) if is_early.any() else ledger, early


def _is_new(ledger: Ledger, passed: Array, start: int) -> Array:
    """Whether there have lately been two weeks' worth of late misses with none of these negatives."""
    was_unreviewed = (trailing(passed, 14) <= 1) & (ledger.late_labels(MISSED) > 0)
    was_unreviewed[:start] = False
    return np.asarray(trailing(was_unreviewed, _NEW) >= 14)
