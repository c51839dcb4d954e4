"""Joins labels to their predictions. The result depends on what was logged, never on the order."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from streamcm.counts.cells import Cells
from streamcm.counts.kernel import run_starts
from streamcm.counts.rows import Rows, decisions_and_scores
from streamcm.store import runs
from streamcm.store.runs import LABEL, Log, Run
from streamcm.store.view import View
from streamcm.timeline.settings import Codebooks, Settings
from streamcm.values.columns import Array


class Join:
    """Rows of the logs, sorted by id, and which of them count."""

    def __init__(self, rows: Rows, settings: Settings, codebooks: Codebooks) -> None:
        self.rows, self._settings = rows, settings
        h1, is_label = rows["h1"], rows["pred"] == LABEL
        order = np.arange(len(h1)) if (h1[1:] >= h1[:-1]).all() else np.argsort(h1, kind="stable")
        # Most ids have one row. Only the others need the full sort.
        new = run_starts(h1[order])
        shared = np.flatnonzero(~(new & np.append(new[1:], True)))
        some = rows.where(order[shared])
        # Ties go by content: of labels at one instant the positive is last, and so it wins.
        rank = np.append(np.argsort(np.argsort(np.array(settings.labels, object))), [-2, -1])
        if settings.pos_label is not None:
            rank[settings.positive] = len(rank)
        ties = [rank[some["truth"]], rank[some["pred"]], some["bin"], some["w"], some["amount"]]
        ties += [
            codebooks[key].ranks()[some[key]] for key in sorted(settings.segments) if key in some
        ]
        keys = [some["h1"], some["h2"], some["pred"] == LABEL, some["model"], some["time"], *ties]
        order[shared] = order[shared][np.lexsort(keys[::-1])]

        is_label = is_label[order]
        new |= run_starts(rows["h2"][order])
        self.id = np.empty(len(h1), np.int64)  # of each row, counting up from 0
        self.id[order] = np.cumsum(new) - 1
        first = new | run_starts(is_label) | run_starts(rows["model"][order])
        last = np.append((new | run_starts(rows["time"][order]))[1:], True)[: len(h1)]
        self.predictions = order[~is_label & first]  # the earliest of each (id, model)
        self.labels = order[is_label & last]  # one of each (id, time), by time

    @property
    def counting(self) -> Array:
        """The rows that are no duplicates."""
        return np.sort(np.concatenate([self.predictions, self.labels]))

    def unmatched(self) -> Array:
        """The latest label of each id that has no prediction."""
        alone = self.labels[~np.isin(self.id[self.labels], self.id[self.predictions], kind="table")]
        return np.asarray(alone[run_starts(self.id[alone][::-1])[::-1]])

    def cells(self) -> Iterator[tuple[Cells, Cells]]:
        """The decision cells and the score cells of these rows."""
        step, rows = self._settings.step, self.rows
        made = rows.replace({"h1": None, "h2": None}).where(self.predictions)
        yield decisions_and_scores(made.predicted(step))

        ids = self.id[self.predictions]
        first, stop = (
            np.searchsorted(ids, self.id[self.labels], side) for side in ("left", "right")
        )
        models = stop - first  # a label serves every model that scored its id
        label = np.repeat(np.arange(len(models)), models)
        if len(label):
            nth = np.arange(len(label)) - np.repeat(np.cumsum(models) - models, models)
            made, truth = made.where(first[label] + nth), rows["truth"][self.labels]
            was = np.where(run_starts(self.id[self.labels])[label], made["truth"], truth[label - 1])
            time = rows["time"][self.labels[label]]
            yield decisions_and_scores(made.relabelled(was, truth[label], time, step))


class Logs:
    """The id logs of a view: those that are joined, and the new ones."""

    def __init__(self, view: View, settings: Settings, codebooks: Codebooks) -> None:
        self._view, self._settings, self._codebooks = view, settings, codebooks
        self.new = self._open(view.new_logs, view.head.pruned)
        self.old = self._open(view.head.runs, None)
        self.unmatched = view.head.unmatched

    def _open(self, names: Iterable[str], floor: int | None) -> dict[str, Run]:
        files = {name: self._view.open(name) for name in names}
        return {
            name: Run(f, self._settings, self._codebooks, floor) for name, f in files.items() if f
        }

    @property
    def all(self) -> list[Run]:
        return [*self.old.values(), *self.new.values()]

    @property
    def heard(self) -> int | None:
        marks = [self._view.head.heard, *(run.file.footer["latest"] for run in self.new.values())]
        return max((mark for mark in marks if mark is not None), default=None)

    def join(self, *parts: Rows) -> Join:
        return Join(Rows.concat(parts), self._settings, self._codebooks)

    def changes(self) -> Iterator[tuple[Cells, Cells]]:
        """What the new logs add to the joined cells: for the ids they touch, after minus before."""
        for log, known in self.beside(
            runs.merged([*self.new.values()], False), [*self.old.values()]
        ):
            after = self.join(log.rows, known) if len(known) else self.join(log.rows)
            self.unmatched += len(after.unmatched())
            if not len(known):
                yield from after.cells()
                continue
            before = self.join(known)
            self.unmatched -= len(before.unmatched())
            parts = [*after.cells(), *((d.negated(), s.negated()) for d, s in before.cells())]
            decisions, scores = (
                [cells for cells in side if len(cells)] for side in zip(*parts, strict=True)
            )
            yield Cells.concat(decisions).summed(), Cells.concat(scores).summed()

    @staticmethod
    def beside(logs: Iterable[Log], others: Sequence[Run]) -> Iterator[tuple[Log, Rows]]:
        return ((log, runs.history(log, others)) for log in logs)

    def would_gain(self, logs: Iterable[Log]) -> bool:
        """Whether any of these rows is more than a duplicate."""
        # The sort is stable, so of two equal rows the known one is the first prediction,
        # and the last label.
        for log, known in self.beside(logs, self.all):
            if (self.join(known, log.rows).predictions >= len(known)).any():
                return True
            if (self.join(log.rows, known).labels < len(log.rows)).any():
                return True
        return False
