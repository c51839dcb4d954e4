"""Timestamps that are wrong, such as those from 1970 or from next year."""

import numpy as np

from streamcm.values.columns import Array
from streamcm.values.times import DAY


def is_stray(starts: Array, ends: Array, rows: Array) -> Array:
    """Which periods lie far from the largest run of them. Two weeks with no rows end a run.

    The fewer rows an outlying run has, the closer to the largest run it has to lie.
    """
    if not len(starts):
        return np.zeros(0, bool)
    days, first, at = np.unique(starts, return_index=True, return_inverse=True)
    run = np.append(0, np.cumsum(days[1:] - ends[first][:-1] > 14 * DAY))[at]
    sizes = np.bincount(run, rows)
    begin, end = starts[run == sizes.argmax()].min(), ends[run == sizes.argmax()].max()
    reach = 100 * max(int(end - begin), 30 * DAY) * sizes[run] / max(sizes.max(), 1)
    near = np.maximum(begin - ends, starts - end) <= reach
    return np.asarray((starts < starts[near].min()) | (ends > ends[near].max()))
