"""Feeds a drift detector from flushed counts."""

from collections.abc import Callable
from typing import Any

import numpy as np

from streamcm.counts.formulas import PROPORTIONS, Counts
from streamcm.errors import InputError
from streamcm.timeline.timeline import Timeline

_MOST = 20_000  # outcomes from one flush; more are sampled
_METRICS = ("precision", "recall", "accuracy")


class Watch:
    """Each row that the metric is made of goes in as 1 if the model was wrong, else 0.

    That suits detectors of either kind, binary or numeric, and an undefined ratio never arises.
    """

    def __init__(
        self, detector: Any, on_drift: Callable[[Any], object], metric: str, model: Any
    ) -> None:
        if metric not in _METRICS:
            raise InputError(f"metric is {metric!r}; expected one of {', '.join(_METRICS)}")
        self._detector, self._on_drift, self._metric = detector, on_drift, metric
        self._model, self._random = model, np.random.default_rng(0)

    def __call__(self, counts: Timeline) -> None:
        cells = counts.cells()
        cells = cells.where(cells["model"] == counts.codebooks["model"].codes.get(self._model, -1))
        cells = cells.net(["truth", "pred"])
        truth, pred, n = cells["truth"], cells["pred"], cells["n"] * (cells["truth"] >= 0)
        if self._metric == "accuracy":
            hits, misses = n[truth == pred].sum(), n[truth != pred].sum()
        else:
            true, alert = truth == counts.settings.positive, pred == counts.settings.positive
            parts = (true & alert, ~true & alert, true & ~alert, ~true & ~alert)
            hits, misses = PROPORTIONS[self._metric](Counts(*(n[part].sum() for part in parts)))
        # The order within a flush is not kept. Any but a random one would look like drift.
        total = int(hits + misses)
        for row in self._random.choice(total, min(total, _MOST), replace=False).tolist():
            self._detector.update(int(row < misses))
            if self._detector.drift_detected:
                self._on_drift(self._detector)
