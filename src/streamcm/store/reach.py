"""Which logs can hold rows that bear on an id, given the rows of it that are at hand.

A prediction bears only on rows near its time. So as a store grows, new predictions cost no more,
while a label is looked for in every file.
"""

from typing import NamedTuple

import numpy as np

from streamcm.counts import kernel
from streamcm.counts.rows import Rows
from streamcm.store.head import File
from streamcm.store.join import HORIZON, RESCORING
from streamcm.store.log_file import ERASURES, PREDICTIONS
from streamcm.values.columns import Array

_SHARING = RESCORING + HORIZON  # predictions this far apart may share a label
_ANY = 2**61


class Reach:
    """For the ids of some sorted rows. It grows with the rows that it takes in."""

    def __init__(self, h1: Array) -> None:
        starts = kernel.run_starts(h1)
        self._ids, self._id = h1[starts], starts.cumsum() - 1
        self._rows, self._has_label = np.zeros(len(self._ids), int), np.zeros(len(self._ids), bool)
        self._now: _Times | None = None

    def take_in(self, rows: Rows, everywhere: bool) -> bool:
        """Rows of its ids, and first all that it was made from. Returns whether it has grown."""
        at = self._id if self._now is None else self._ids.searchsorted(rows["h1"])
        self._rows += np.bincount(at, minlength=len(self._ids))
        self._has_label[at[rows["truth"] >= 0]] = True
        reach = np.where(self._has_label[at], _SHARING, HORIZON)
        # Which predictions share a label depends on whether their models have ever had the id.
        is_shared = (self._has_label & (self._rows > 1))[at]
        is_far = is_shared | (rows["pred"] < 0) | (rows["logged"] == 0) | everywhere
        time, reach = np.where(is_far, 0, rows["time"]), np.where(is_far, _ANY, reach)
        self._before, none = self._now, np.full(len(self._ids), 2 * _ANY)
        self._now = now = _Times(*map(np.copy, self._before or (none, -none, none)))
        np.minimum.at(now.first, at, time - reach)
        np.maximum.at(now.last, at, time + reach)
        np.minimum.at(now.labels_from, at, time - np.maximum(reach, _SHARING))
        self._of_all = _Times(now.first.min(), now.last.max(), now.labels_from.min())
        return not self._before or not np.array_equal(self._before, now)

    def gained(self, file: File) -> Array | None:
        """The rows for which a file has just come within reach, or None if there are none."""
        if self._now is None or not self._of_all.touch(file):
            return None
        new = self._now.touch(file)
        if self._before is not None:
            new &= ~self._before.touch(file)
        return (new if len(new) == len(self._id) else new[self._id]) if new.any() else None


class _Times(NamedTuple):
    """By id: the span of the predictions that matter, and the time from which labels do."""

    first: Array
    last: Array
    labels_from: Array

    def touch(self, file: File) -> Array:
        start, end = (-_ANY, _ANY) if file.span is None or file.kind == ERASURES else file.span
        if file.kind == PREDICTIONS:
            return (self.first <= end) & (self.last >= start)
        return self.labels_from <= end
