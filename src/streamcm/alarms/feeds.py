"""Whether labels are still coming."""

import numpy as np

from streamcm.alarms.ledger import Ledger
from streamcm.core.columns import Array
from streamcm.core.kernel import add_up

_MISSED = 15  # labels that would have come by now, had a feed not stopped
_HINTED = 4  # the same, to set a day aside when no label of any kind came


class Feeds:
    """Each model's labels on its alerts and on its other rows, which often come by two routes.

    Arrays are by day, model and feed.
    """

    def __init__(self, ledger: Ledger) -> None:
        cells, is_binary = ledger.cells, len(ledger.layout.labels) == 2
        shape = (ledger.days, ledger.model.max() + 1, 1 + is_binary)
        feed = cells["pred"] != ledger.layout.positive if is_binary else 0
        index = np.ravel_multi_index((cells["arrival"], cells["model"], feed), shape)
        # A late label moves a row, so only new rows add to the sum of `n`.
        self._rows, self._labels = (
            add_up(index, n, int(np.prod(shape))).reshape(shape)
            for n in (cells["n"], np.maximum(cells["n"], 0) * (cells["truth"] >= 0))
        )
        rows = np.cumsum(self._rows, 0)
        answered = np.maximum.accumulate(rows * (self._labels > 0))
        self._owed = (rows - answered) * np.cumsum(self._labels, 0) / np.maximum(answered, 1)
        heard = self._labels.any(2)
        none = ~heard & ((self._owed.sum(2) >= _HINTED) | ~self._rows.any(2))
        never = (rows > 0) & (np.cumsum(self._labels, 0) == 0)
        # Where so few labels came that the day says nothing about the model.
        self.silent: Array = none[..., None] | never | (self._owed >= _MISSED)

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
                latest = max(int(each[-1]) for each in days if len(each))
                if latest < len(self._labels) - 1:
                    return "labels", latest
                return ("labels on alerts", "labels on unalerted rows")[feed], int(last)
        return None
