"""What else differs between two periods: the model, the threshold, the labels and the scores."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from streamcm.causes import wording
from streamcm.causes.change import Change
from streamcm.causes.wording import Cause
from streamcm.counts import kernel
from streamcm.counts.cells import Cells
from streamcm.outlook.delays import deliveries
from streamcm.outlook.ledger import ALERTS, CAUGHT, CLEARED, ENOUGH, MISSED, OTHERS, divided, grid
from streamcm.values.columns import Array
from streamcm.values.times import DAY

_DUE = 15  # labels that a feed has to owe to be late
_SLID = 0.45  # the chance that a later catch outscores an earlier one, below which scores have slid


def serving(change: Change, period: int) -> int:
    """The code of the model that made most predictions before, or most of the last ones after."""
    cells = change.cells.where(change.period == period)
    if period:
        cells = cells.where(cells["window"] > cells["window"].max() - change.per_day)
    return int(np.bincount(cells["model"], cells["n"]).argmax())


def new_model(change: Change) -> Iterator[Cause]:
    old, new = serving(change, 0), serving(change, 1)
    if old != new:
        names = change.selection.codebooks["model"].values
        first = int(change.cells["window"][change.cells["model"] == new].min())
        yield wording.new_model(names[old], names[new], first * change.settings.step)


def late_feeds(change: Change) -> Iterator[tuple[int, Cause]]:
    """By the outcome that they confirm, those that are silent for longer than is their habit."""
    if (history := change.history) is None or not change.is_provisional:
        return
    ledger = history.ledger
    feeds = (("alerts", CAUGHT, (CAUGHT, CLEARED), ALERTS), ("unalerted rows", MISSED, (MISSED,), OTHERS))  # fmt: skip
    for name, kind, brings, about in feeds:
        labels, rows = ledger.labels(*brings).sum(1), ledger.daily(*about, measure="n").sum(1)
        days = np.flatnonzero(deliveries(ledger, kind).any(1) & (labels > 0))
        if len(days) < 2:
            continue
        habit = int(np.quantile(np.diff(days)[-30:], 0.9, method="higher"))
        owed = rows[days[-1] + 1 :].sum() * divided(labels.sum(), rows.sum())
        if ledger.days - 1 - days[-1] > 1.25 * habit and owed >= _DUE:
            last = history.start * change.settings.step + (int(days[-1]) + 1) * DAY - 1
            yield kind, wording.late_feed(name, last, habit)


class _Threshold(NamedTuple):
    bin: int  # the lowest that raises alerts
    day: int  # the first that fits it


class Scores:
    """The score bins of both periods. They are read only if this class is used."""

    def __init__(self, change: Change) -> None:
        self._change, self._edges = change, change.settings.bins.edges
        cells = change.cells.where(change.period < 2)
        # Models that run side by side are told apart by the days on which they served this line.
        models, per_day = len(change.selection.codebooks["model"]), change.per_day

        def shifts(cells: Cells) -> Array:
            return np.asarray(cells["window"].astype(np.int64) // per_day * models + cells["model"])

        def dated(cells: Cells) -> Cells:
            day = cells["window"].astype(np.int64) // per_day
            return cells.replace({"window": day, "period": change.periods.of(cells)})

        def reduce(scores: Cells) -> Cells:
            is_ours = (change.periods.of(scores) < 2) & np.isin(shifts(scores), ours)
            scores = dated(scores.where(is_ours))
            # Only positives are looked at by segment, and the other rows are far more.
            is_positive = scores["truth"] == change.label
            segments = {key: scores[key] * is_positive for key in change.settings.segments}
            scores = scores.replace(segments | {"truth": is_positive.view(np.int8)})
            return scores.summed(["window", "period", "bin", "truth", *segments])

        ours, start = np.unique(shifts(cells)), min(p.start for p in change.periods)
        self._scores = change.selection.from_scores(reduce, start)
        self._decisions = dated(cells)
        self._old, self._new = self._thresholds() if len(self._scores) else (None, None)

    def new_threshold(self) -> Iterator[Cause]:
        if self._old and self._new:
            old, new = (self._edge(each.bin) for each in (self._old, self._new))
            yield wording.new_threshold(old, new, self._new.day * DAY)

    def slide(self, codes: Mapping[str, int], segment: str | None) -> Iterator[Cause]:
        """Whether the confirmed catches of a segment score lower, by the Mann-Whitney test.

        Only scores that reach both thresholds count, so that a new threshold moves nothing.
        """
        if self._old is None:
            return
        lowest, scores = max(self._old.bin, (self._new or self._old).bin), self._scores
        is_caught = (scores["truth"] == 1) & (scores["bin"] >= lowest)
        for key, code in codes.items():
            is_caught &= scores[key] == code
        caught = scores.where(is_caught)
        counts = grid((2, len(self._edges) + 1), caught["period"], caught["bin"], caught["n"])
        sizes = counts.sum(1)
        if sizes.min() < ENOUGH:
            return
        below = counts.cumsum(1) / sizes[:, None]
        outscores = counts[1] @ (below[0] - counts[0] / sizes[0] / 2) / sizes[1]
        history = self._change.history
        dispersion = 1 if history is None else history.outlook.dispersion.max()
        error = np.sqrt(dispersion * (1 / sizes).sum() / 12)
        before, after = (self._edge(int(at)) for at in (below >= 0.5).argmax(1))
        if outscores < min(_SLID, 0.5 - 2.6 * error):
            yield wording.scores(segment, before, after, has_slid=True)
        elif outscores - 1.3 * error > _SLID:
            yield wording.scores(segment, before, after, has_slid=False)

    def _edge(self, bin: int) -> float:
        return float(self._edges[max(bin - 1, 0)])

    def _thresholds(self) -> tuple[_Threshold | None, _Threshold | None]:
        """The one that fits most days before, and another if it fits the days since it stopped.

        A threshold fits a day if as many scores reach it as there were alerts, give or take its
        own bin. Decisions that follow no one threshold fit none.
        """
        scores, decisions = self._scores, self._decisions
        both = {k: np.concatenate([scores[k], decisions[k]]) for k in ("period", "window")}
        days, day = kernel.distinct(both)
        size, of_score, of_decision = len(days["window"]), day[: len(scores)], day[len(scores) :]
        in_bin = grid((size, len(self._edges) + 1), of_score, scores["bin"], scores["n"])
        reaching = in_bin[:, ::-1].cumsum(1)[:, ::-1]
        is_alert = decisions["pred"] == self._change.label
        rows, alerts = (np.bincount(of_decision, decisions["n"] * x, size) for x in (1, is_alert))
        is_telling = (reaching[:, 0] == rows) & (rows > 0)
        fits = (reaching - in_bin <= alerts[:, None]) & (alerts[:, None] <= reaching)
        is_exact = reaching == alerts[:, None]

        def fitting(chosen: Array) -> _Threshold | None:
            votes, exact = fits[chosen].sum(0), is_exact[chosen].sum(0)
            if votes.max() <= chosen.sum() / 2:
                return None
            best = np.flatnonzero(
                (votes == votes.max()) & (exact == exact[votes == votes.max()].max())
            )
            roundest = min(map(int, best), key=lambda at: len(repr(self._edge(at))))
            return _Threshold(roundest, int(days["window"][chosen & fits[:, roundest]].min()))

        old = fitting(is_telling & (days["period"] == 0))
        if old is None:
            return None, None
        is_after = is_telling & (days["period"] == 1)
        misfits = is_after & ~fits[:, old.bin]
        since = is_after & (np.cumsum(misfits) > 0)
        # One odd day among others may be an outage, which any high threshold fits.
        is_lasting = misfits.sum() > since.sum() / 2 and alerts[misfits].sum() > 0
        return old, fitting(misfits) if is_lasting else None
