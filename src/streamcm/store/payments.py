"""The logged payments of a selection, found without joining all the others."""

import copy
import itertools
from collections.abc import Iterator

import numpy as np

from streamcm.counts.rows import Rows
from streamcm.store.head import File
from streamcm.store.join import HORIZON, RESCORING, Join
from streamcm.store.log_file import ERASURES, LABELS, PREDICTIONS
from streamcm.store.log_rows import among
from streamcm.store.logs import ROWS, Logs
from streamcm.store.view import View
from streamcm.timeline.encoder import Encoder
from streamcm.timeline.query import Query
from streamcm.timeline.selection import Selection
from streamcm.timeline.tables import ALL
from streamcm.timeline.timeline import Timeline
from streamcm.values.columns import Array


def uncounted_selection(view: View, query: Query) -> Selection:
    """A query's checked range and choices, without reading any counts."""
    timeline = Timeline.of(Encoder(view.settings))
    timeline.latest_event = view.latest_event
    return timeline.select(query)


class Payments:
    """A prediction that counts is one of the logged rows. So a question first narrows down those
    `candidates`, and then asks for the `outcomes` of the few that are left."""

    def __init__(self, view: View, selection: Selection) -> None:
        self.settings, self.selection = view.settings, selection
        self.logs = Logs(view, copy.copy(view.head), view.settings, selection.codebooks)
        self.logs.added = list(self.logs.loose())
        ends = [end for end in (selection.end, selection.as_of) if end is not None]
        self._start = ALL[0] if selection.start is None else selection.start
        self._end = min(ends, default=ALL[1])
        self.as_of = None if selection.as_of is None else selection.as_of * self.settings.step

    def is_chosen(self, rows: Rows) -> Array:
        """Which rows are predictions of the selection's range, models and segments."""
        window = rows["time"] // self.settings.step
        chosen = (rows["pred"] >= 0) & (window >= self._start) & (window < self._end)
        for key in self.selection.codebooks:
            if (codes := self.selection.codes(key)) is not None:
                chosen &= np.isin(rows[key], codes)
        return np.asarray(chosen)

    def candidates(self, with_ids: bool) -> Iterator[Rows]:
        """The chosen predictions with their duplicates, in parts of bounded size and in no order."""
        step = self.settings.step
        files = (
            self.logs.open(file.name)
            for file in self.logs.files
            if file.kind not in (LABELS, ERASURES)
            and _overlaps(file, self._start * step, self._end * step)
        )
        stored = (rows for file in files for rows in file.scan(with_ids))
        loose = (rows if with_ids else rows.replace({"id": None}) for rows in self.logs.added)
        chosen = (rows.where(self.is_chosen(rows)) for rows in itertools.chain(loose, stored))
        return Rows.regrouped(chosen, ROWS // 2)

    def may_be_positive(self, rows: Rows) -> Array:
        """Which of some sorted predictions have an id that was ever labelled positive."""
        if not len(rows):
            return np.zeros(0, bool)
        reach = RESCORING + HORIZON  # another model's prediction may have brought the label
        first, last = int(rows["time"].min()) - reach, int(rows["time"].max()) + reach
        files = [
            file
            for file in self.logs.files
            if file.kind not in (PREDICTIONS, ERASURES)
            and _overlaps(file, first, 2**63 if file.kind == LABELS else last)
        ]
        parts = [self.logs.within(files, rows), *self.logs.added]
        hashes = [part["h1"][part["truth"] == self.settings.positive] for part in parts]
        return among(rows["h1"], np.sort(np.concatenate(hashes)))

    def join(self, rows: Rows) -> Join:
        """All that is logged for the ids of some sorted rows."""
        return self.logs.join(self.logs.history(rows, everywhere=True))

    def outcomes(self, rows: Rows) -> Rows:
        """Every prediction that counts for the ids of some sorted rows, chosen or not, with its
        label, the number of its `payment`, and whether its id `is_forgotten`."""
        join = self.join(rows)
        more = {"payment": join.payment, "is_forgotten": join.is_forgotten}
        return join.outcomes(self.as_of).replace({k: v[join.predictions] for k, v in more.items()})


def _overlaps(file: File, start: int, end: int) -> bool:
    return file.span is None or (file.span[1] >= start and file.span[0] < end)
