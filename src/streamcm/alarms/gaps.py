"""Hours without alerts or without predictions, in which many were due."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from streamcm.alarms.incidents import NEVER, Incident
from streamcm.alarms.watch import WARM_UP
from streamcm.counts.cells import Cells
from streamcm.outlook.ledger import divided, grid, shifted, trailing
from streamcm.outlook.variation import weekday_median
from streamcm.timeline.history import History
from streamcm.values.columns import Array
from streamcm.values.times import DAY

_DUE = 12  # in a gap that counts. What is due is an estimate, so this makes sure of those with 15.


def find(history: History, cells: Cells, wholes: list[int], reached: int) -> Iterator[Incident]:
    """Before the window `reached`. Predictions have a gap if none of these wholes makes any."""
    settings, lines = history.settings, history.serving.shape[1]
    per_day, windows = DAY // settings.step, reached - history.start
    line = history.line_of(np.minimum(history.day_of(cells), history.days - 1), cells)
    is_alert = cells["pred"] == (settings.positive if len(settings.labels) == 2 else -1)
    shape = (history.days + 2) * per_day, lines
    rows, alerts = (
        grid(shape, cells["window"] - history.start, line, n).reshape(-1, per_day, lines)
        for n in (cells["n"], cells["n"] * is_alert)
    )
    every = rows[..., wholes].sum(2)
    for gap in _gaps(every, _due(every), windows, 0, "predictions"):
        before = rows[int(gap.since) - 7 : int(gap.since) + 1, :, wholes].sum((0, 1))
        yield dataclasses.replace(gap, series=wholes[before.argmax()])
    for whole in wholes:
        traffic = divided(1.2 * rows[..., whole], _due(rows[..., whole])).clip(0, 1)
        yield from _gaps(
            alerts[..., whole], _due(alerts[..., whole]) * traffic, windows, whole, "alerts"
        )


def _due(counts: Array) -> Array:
    """By day and window: the weekday's usual total, spread as in the last four weeks."""
    total = counts.sum(1, keepdims=True)
    usual = shifted(weekday_median(total), 7)
    lately = shifted(divided(trailing(total, 3), trailing(usual, 3), 1), 1)
    usual *= np.minimum(1.2 * lately, 1)
    usual *= shifted(total > 0, 7) | shifted(total > 0, 14)  # some weekdays have nothing
    return np.asarray(usual * shifted(divided(trailing(counts, 28), trailing(total, 28)), 1))


def _gaps(
    counts: Array, expected: Array, windows: int, series: int, metric: str
) -> Iterator[Incident]:
    """Among the first `windows`. An alarm lasts until a day after its gap has closed."""
    per_day, is_empty = counts.shape[1], counts.ravel()[:windows] <= 0
    owed = np.append(0, expected.ravel()[:windows].cumsum())
    starts, stops = np.flatnonzero(np.diff(is_empty, prepend=False, append=False)).reshape(-1, 2).T
    large = owed[stops] - owed[starts] >= _DUE
    starts, stops = starts[large], stops[large]
    sizes = owed[stops] - owed[starts]
    for start, stop, size in zip(starts, stops, sizes, strict=True):
        # Gaps that are a habit, as between batches that come at any hour, raise the bar.
        earlier = np.sort(sizes[(starts < start) & (starts >= start - 28 * per_day)])
        limit = 1.5 * earlier[-3] if len(earlier) > 2 else _DUE
        if size >= limit and start >= WARM_UP * per_day:
            raised = np.searchsorted(owed, owed[start] + limit - 1e-9) / per_day
            ended = stop / per_day + 1 if stop + per_day <= windows else NEVER
            closed = stop / per_day if stop < windows else NEVER
            yield Incident(
                series,
                metric,
                "gap",
                start / per_day,
                raised,
                raised,
                ended,
                "recovered",
                size,
                0,
                decided_by=closed,
            )
