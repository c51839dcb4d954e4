"""Timelines with given counts."""

import numpy as np

from streamcm import Timeline


def add(timeline, time, tp=0, fn=0, fp=0, tn=0, **more):
    y_true, y_pred = (np.repeat(side, [tp, fn, fp, tn]) for side in ([1, 1, 0, 0], [1, 0, 1, 0]))
    timeline.update_many(y_true, y_pred, time=time, **more)
    return timeline


def month(days=30, timeline=None, **counts):
    """The same counts on each of the first days of March 2026."""
    timeline = Timeline("1d") if timeline is None else timeline
    for day in range(1, days + 1):
        add(timeline, f"2026-03-{day:02}", **counts)
    return timeline
