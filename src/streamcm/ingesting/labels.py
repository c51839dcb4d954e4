"""Files of labels, which join the predictions that were logged with the same ids."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamcm.counts.rows import Rows
from streamcm.ingesting.input import Input
from streamcm.ingesting.logged import in_logs, tallied
from streamcm.ingesting.taken import Taken
from streamcm.ingesting.waiting import Waiting
from streamcm.store import log_rows, news
from streamcm.store.log_file import WITH_PREDICTIONS
from streamcm.store.transaction import Transaction
from streamcm.timeline.encoder import Encoder
from streamcm.timeline.settings import recoding
from streamcm.values import times
from streamcm.values.columns import constant, cut
from streamcm.values.id_shapes import difference
from streamcm.values.ids import as_ids

_SAMPLE = 200  # ids, to tell how they look


class Labels:
    """Making one reads the files.

    Rows with no label column have the label `value`, and those with no time are dated `known_at`.
    """

    def __init__(
        self, given: Input, encoder: Encoder, value: Any, known_at: int, waiting: Waiting
    ) -> None:
        self._encoder, self._known_at = encoder, known_at
        self._truth = None if value is None else encoder.labels.code(value, "value")
        batches = (rows for _, some in given.scan(self._code) for rows in some)
        self._kept = list(map(waiting.keep, batches))

    def _code(self, batch: dict[str, Any]) -> Rows:
        ids, size = as_ids(batch["id"]), len(batch["id"])
        if self._truth is None:
            truth = self._encoder.labels.encode(cut(batch["y_true"], 0, size), "y_true")
        else:
            truth = np.full(size, self._truth)
        if "time" not in batch:
            return log_rows.labels(ids, truth, constant(self._known_at, size), is_own_time=False)
        return log_rows.labels(ids, truth, times.instants(cut(batch["time"], 0, size), "time"))

    def plan(self, change: Transaction) -> Taken:
        change.view.check_fit(self._encoder.settings, has_predictions=False)
        if not change.view.exists:
            change.use(self._encoder.settings)
        change.absorb_logs()
        tally, strangers = collections.Counter[str](), list[str]()
        recode = recoding(self._encoder.settings.labels, {}, change.settings.labels, {})
        for rows in in_logs(kept() for kept in self._kept):
            rows = rows.replace({"truth": recode(Rows({"truth": rows["truth"]}))["truth"]})
            known = change.logs.history(rows)
            added, unmatched = news.labels(change.logs, rows, known, tally)
            change.log(added, known)
            strangers += unmatched["id"][: _SAMPLE - len(strangers)].tolist()
        counts = tally["new"], tally["known"], tally["changed"]
        lines = [tallied(tally, "label"), f"unmatched: {tally['unmatched']:,}"]
        if strangers:
            lines[-1] += f" have no prediction so far, such as {_some(strangers)}"
        if tally["unmatched"] > sum(counts) / 2:
            lines.append(_why_unmatched(change, strangers))
        return Taken(*counts, tally["unmatched"], lines)


def _why_unmatched(change: Transaction, strangers: Sequence[str]) -> str:
    files = [file for file in change.logs.files if file.kind in WITH_PREDICTIONS and file.rows]
    if not files:
        return "The store has no predictions with ids. The labels wait for an ingest with `id`."
    rows = next(change.logs.open(max(files, key=lambda file: file.rows).name).scan(True))
    logged = rows["id"][:_SAMPLE].tolist()
    cause = (
        difference(strangers, logged) or "they look alike, so their predictions may be yet to come"
    )
    return f"Most labels match nothing: {cause}. Predictions have ids such as {_some(logged)}."


def _some(ids: Sequence[str]) -> str:
    return ", ".join(map(repr, list(dict.fromkeys(ids))[:3]))
