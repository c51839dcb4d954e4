"""Whether labels are still coming."""

import numpy as np

from streamcm.alarms.ledger import Ledger, latest, trailing
from streamcm.counts.kernel import add_up
from streamcm.values.columns import Array

_MISSED = 15  # labels that would have come by now, had a feed not stopped
_HINTED = 4  # the same, to set a day aside when no label of any kind came


class Feeds:
    """Each model's labels on its alerts and on its other rows, which often come by two routes.

    Arrays are by day, model and feed.
    """

    def __init__(self, ledger: Ledger) -> None:
        cells, is_binary = ledger.cells, len(ledger.settings.labels) == 2
        shape = (ledger.days, ledger.model.max() + 1, 1 + is_binary)
        feed = cells["pred"] != ledger.settings.positive if is_binary else 0
        index = np.ravel_multi_index((cells["arrival"], cells["model"], feed), shape)
        # A late label moves a row, so only new rows add to the sum of `n`.
        self._rows, self._labels = (
            add_up(index, n, int(np.prod(shape))).reshape(shape)
            for n in (cells["n"], np.maximum(cells["n"], 0) * (cells["truth"] >= 0))
        )
        rows = np.cumsum(self._rows, 0)
        answered = np.maximum.accumulate(rows * (self._labels > 0))
        self._owed = (rows - answered) * np.cumsum(self._labels, 0) / np.maximum(answered, 1)

    def silent(self) -> Array:
        """Where a day's labels say more about their feed than about the model."""
        labels, rows = self._labels, self._rows
        never = (np.cumsum(rows, 0) > 0) & (np.cumsum(labels, 0) == 0)
        none = ~labels.any(2) & ((self._owed.sum(2) >= _HINTED) | ~rows.any(2))
        silent = never | (self._owed >= _MISSED) | (none | self._cut_short())[..., None]
        # The day after a silence brings a backlog, which is normal only where silences are.
        lately = trailing(silent, 8) > 0
        was_lately = np.take_along_axis(lately, np.maximum(latest(~silent) - 1, 0), 0)
        silent[1:] |= (silent & ~was_lately & ~never)[:-1]
        return np.asarray(silent)

    def _cut_short(self) -> Array:
        """A worse model moves labels from one feed to the other. It does not halve both."""
        labels, rows = (trailing(x, 8) - x for x in (self._labels, self._rows))
        usual = labels * np.minimum(self._rows / np.maximum(rows, 1), 1 / 7)
        is_short = self._labels < np.minimum(0.7 * usual, usual - 2 * np.sqrt(usual))
        return np.asarray(is_short.sum(2) == 2)

    def stopped(self, model: int) -> tuple[str, int] | None:
        """Which labels have stopped while predictions go on, and the last day that had any."""
        feeds = range(self._labels.shape[2])
        days = [np.flatnonzero(self._labels[:, model, feed]) for feed in feeds]
        for feed in feeds:
            if self._owed[-1, model, feed] < _MISSED:
                continue
            last, gaps = days[feed][-1], np.diff(days[feed])[-30:] - 1
            # Labels that come on weekdays, or in a monthly file, leave gaps as a habit.
            usual = np.quantile(gaps, 0.9, method="higher") if len(gaps) else 0
            if np.flatnonzero(self._rows[:, model, feed])[-1] - last > 1.25 * usual:
                heard = max(int(each[-1]) for each in days if len(each))
                if heard < len(self._labels) - 1:
                    return "labels", heard
                return ("labels on alerts", "labels on unalerted rows")[feed], int(last)
        return None
