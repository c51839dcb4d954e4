"""Joins labels to their predictions. The result depends on the rows, never on their order.

Beside its own fields a logged row has `logged`, the time at which it reached a store. That is
negative for a correction, and 0 for a row of format 1, which keeps the rules that it was counted
by: no horizon, and every label has its own time. A label without one has `known` instead.
"""

import functools
from collections.abc import Iterator

import numpy as np

from streamcm.counts.cells import Cells
from streamcm.counts.kernel import run_starts
from streamcm.counts.rows import Rows
from streamcm.store.log_rows import DELETED, FORGOTTEN, LABEL, RELABEL
from streamcm.timeline.settings import Codebooks, Settings
from streamcm.values.columns import Array
from streamcm.values.times import DAY, NEVER

HORIZON = 3 * DAY  # a model that scores an id again after this long has met another payment
RESCORING = 30 * DAY  # from a payment's first prediction, in which other models may score it too


class Join:
    """All rows of some ids. Each array is by row, or holds positions of rows; −1 is none.

    A `group` is one model's prediction for one payment with its duplicates, its corrections and
    the labels that came in their exports. `predictions` has the row that counts of each group.
    """

    def __init__(self, rows: Rows, settings: Settings, codebooks: Codebooks) -> None:
        self.rows, self._settings, self._codebooks = rows, settings, codebooks
        self._time, self._kind, self._logged = rows["time"], rows["pred"], rows["logged"]
        self.id = _numbered(rows["h1"], rows["h2"])
        self.group = self._groups()
        self.predictions = self._winners()
        self.payment = self._payments()

    def _groups(self) -> Array:
        kind, model = self._kind, self.rows["model"]
        at = np.flatnonzero((kind >= 0) | (kind == RELABEL) | (kind == DELETED))
        at = _sorted(at, self.id, model, self._time)
        time, is_old = self._time[at], self._logged[at] == 0
        series = _counted(run_starts(self.id[at]) | run_starts(model[at]))
        # In format 1, a model's later prediction for an id was a duplicate however late it came.
        first_old = _each(np.minimum, series[is_old], time[is_old], len(at), 2**62)
        kept = ~is_old | (time - first_old[series] <= HORIZON)
        at, time, series = at[kept], time[kept], series[kept]
        number = _counted(run_starts(series) | (np.diff(time, prepend=0) > HORIZON))

        logged, is_deletion = np.abs(self._logged[at]), kind[at] == DELETED
        deleted = _each(np.maximum, number[is_deletion], logged[is_deletion], len(at), -1)
        group = np.full(len(kind), -1)
        group[at] = np.where(logged > deleted[number], number, -1)
        return group

    def _winners(self) -> Array:
        """The latest correction, else the earliest prediction, else the first to be logged."""
        rows, at = self.rows, np.flatnonzero((self.group >= 0) & (self._kind >= 0))
        is_alone = np.bincount(self.group[at], minlength=1)[self.group[at]] == 1
        rivals, some = at[~is_alone], rows.where(at[~is_alone])
        content = [
            -some["hidden"],
            self._rank[some["pred"]],
            some["bin"],
            some["w"],
            some["amount"],
        ]
        content += [
            self._codebooks[k].ranks()[some[k]]
            for k in sorted(self._settings.segments)
            if k in some
        ]
        keys = [self.group[rivals], np.minimum(some["logged"], 0), some["time"], some["logged"]]
        rivals = rivals[np.lexsort([*keys, *content, some["score"]][::-1])]
        winners = np.concatenate([at[is_alone], rivals[run_starts(self.group[rivals])]])
        return _sorted(winners, self.id, self._time)

    @functools.cached_property
    def _rank(self) -> Array:
        """By label. Of labels at one instant, the positive one wins."""
        rank = np.argsort(np.argsort(np.array(self._settings.labels, object)))
        if self._settings.pos_label is not None:
            rank[self._settings.positive] = len(rank)
        return np.append(rank, [-2, -1])

    def _payments(self) -> Array:
        made = self.predictions
        if not len(made):
            return np.full(len(self.rows), -1)
        id, time, is_old = self.id[made], self._time[made], self._logged[made] == 0
        gap = np.where(is_old & np.roll(is_old, 1), 0, np.diff(time, prepend=0))
        apart = run_starts(id) | (gap > HORIZON)
        cluster, model = _counted(apart), self.rows["model"][made]
        by_model = _sorted(np.arange(len(id)), id, model)
        is_again = ~run_starts(id[by_model]) & ~run_starts(model[by_model])
        scored_again = np.isin(cluster, cluster[by_model[is_again]])
        starts = run_starts(id) | (apart & scored_again)
        while (is_late := apart & (time - time[starts][_counted(starts)] > RESCORING)).any():
            late = np.flatnonzero(is_late)
            starts[late[run_starts(_counted(starts)[late])]] = True  # the first of each payment
        of_group = np.full(len(self.rows) + 1, -1)
        of_group[self.group[made]] = _counted(starts)
        payment: Array = of_group[self.group]

        # A label goes to the latest payment before it. One that is dated by day may seem earlier.
        id, time, is_old = id[starts], time[starts], is_old[starts]
        begin = np.where(run_starts(id), time - HORIZON, time - DAY)
        begin[run_starts(id) & is_old] = NEVER
        fed = np.flatnonzero(self._kind == LABEL)
        payment[fed] = _latest_before(id, begin, self.id[fed], self._time[fed])
        return payment

    @functools.cached_property
    def is_dated(self) -> Array:
        """Whether a row's label has a time of its own."""
        dated: Array = self.rows["label_time"] != NEVER
        # Format 1 gave an export's label the time of its prediction.
        old = np.flatnonzero((self._logged == 0) & (self._kind == LABEL) & (self.payment >= 0))
        old = _sorted(old, self.payment, self._time, self._rank[self.rows["truth"]])
        old = old[run_starts(self.payment[old])]
        first = self.predictions[run_starts(self.payment[self.predictions])]
        made_at: Array = self._time[first]
        came_along: Array = self._time[old] == made_at[self.payment[old]]
        dated[old[came_along]] = False
        return dated

    @functools.cached_property
    def labels(self) -> Array:
        """By payment, the weakest first: an own time beats none, and then the latest wins."""
        rows, dated = self.rows, self.is_dated
        has_label = (rows["truth"] >= 0) | (self._kind == RELABEL)
        time = np.where(dated, rows["label_time"], rows["known"])
        keys = self.payment, dated, time, np.abs(self._logged) * ~dated, self._rank[rows["truth"]]
        return _sorted(np.flatnonzero(has_label & (self.payment >= 0)), *keys)

    @functools.cached_property
    def since(self) -> Array:
        """When each row's label became known. One that came with its prediction always was."""
        undated = np.where(self._kind >= 0, self._time, self.rows["known"])
        return np.where(self.rows["label_time"] != NEVER, self.rows["label_time"], undated)

    def unmatched(self) -> Array:
        """The latest label of each id that has a label with no prediction."""
        alone = (self._kind == LABEL) & (self.payment < 0) & ~self.is_forgotten
        at = _sorted(np.flatnonzero(alone), self.id, self._time, self._rank[self.rows["truth"]])
        return np.asarray(at[last_of(self.id[at])])

    @property
    def is_forgotten(self) -> Array:
        return np.isin(self.id, self.id[self._kind == FORGOTTEN])

    def cells(self) -> Iterator[Cells]:
        """Each prediction with no label, and a move for each label that beat those before it."""
        step, made = self._settings.step, self.rows.where(self.predictions)
        if not len(made):
            return
        before = made.unlabelled
        yield made.replace({"truth": before}).predicted(step)

        keys = self.payment[self.labels], self.since[self.labels]
        strength = _sorted(np.arange(len(self.labels)), *keys)
        at = self.labels[strength[strength == np.maximum.accumulate(strength)]]
        payments = self.payment[self.predictions]
        first, stop = (
            np.searchsorted(payments, self.payment[at], side) for side in ("left", "right")
        )
        models = stop - first  # a label serves every model that scored its payment
        label = np.repeat(np.arange(len(at)), models)
        if len(label):
            whose = (
                first[label] + np.arange(len(label)) - np.repeat(np.cumsum(models) - models, models)
            )
            truth = self.rows["truth"][at]
            was = np.where(run_starts(self.payment[at]), -1, np.roll(truth, 1))
            was, truth = (np.where(t[label] < 0, before[whose], t[label]) for t in (was, truth))
            yield made.where(whose).relabelled(was, truth, self.since[at][label], step)

    def outcomes(self, known_before: Array | int | None = None) -> Rows:
        """The predictions that count, each with its `truth` and the `label_time` of that.

        `known_before` leaves out the labels that came at or after a time, which may be by row.
        """
        at = (
            self.labels
            if known_before is None
            else self.labels[(self.since < known_before)[self.labels]]
        )
        label = np.full(len(self.rows) + 1, -1)
        label[self.payment[at]] = at  # the last, and so the strongest, stays
        label = label[self.payment[self.predictions]]
        truth = np.where(label >= 0, self.rows["truth"][label], -1)
        time = np.where(truth >= 0, self.since[label], NEVER)
        return self.rows.where(self.predictions).replace({"truth": truth, "label_time": time})


def last_of(values: Array) -> Array:
    """True wherever a value differs from the one after."""
    return run_starts(values[::-1])[::-1]


def _counted(starts: Array) -> Array:
    """The number of each value's run, from 0."""
    return np.asarray(starts.cumsum() - 1)


def _latest_before(id: Array, time: Array, asking_id: Array, asking_time: Array) -> Array:
    """An as-of join: the position of the last of the sorted (id, time) up to each that asks, or −1."""
    every = np.append(id, asking_id)
    order = _sorted(np.flatnonzero(np.isin(every, asking_id)), every, np.append(time, asking_time))
    is_asking = order >= len(id)
    latest = np.empty(len(asking_id), np.int64)
    so_far: Array = np.maximum.accumulate(np.where(is_asking, -1, order))
    latest[order[is_asking] - len(id)] = so_far[is_asking]
    return np.where((latest >= 0) & (id[latest] == asking_id), latest, -1)


def _numbered(h1: Array, h2: Array) -> Array:
    """Each row's id as a small number."""
    order = np.argsort(h1, kind="stable")  # quick on parts that are sorted already
    starts = run_starts(h1[order])
    if (run_starts(h2[order]) & ~starts).any():
        order = np.lexsort((h2, h1))
        starts = run_starts(h1[order]) | run_starts(h2[order])
    number = np.empty(len(h1), np.int64)
    number[order] = _counted(starts)
    return number


def _sorted(at: Array, *keys: Array) -> Array:
    """Positions, by the first key and then by the others."""
    at = at[np.argsort(keys[0][at], kind="stable")]
    first = keys[0][at]
    # Most runs of one first key are in order already, or need one swap. Only the others are sorted.
    starts = np.append(run_starts(first), True)
    pairs, wrong = np.flatnonzero(~starts[1:-1]), [at[:0]]
    for key in keys[1:]:
        earlier, later = key[at[pairs]], key[at[pairs + 1]]
        wrong.append(pairs[earlier > later])
        pairs = pairs[earlier == later]
    pairs = np.concatenate(wrong)
    is_whole_run = starts[pairs] & starts[pairs + 2]
    swapped = pairs[is_whole_run]
    at[swapped], at[swapped + 1] = at[swapped + 1], at[swapped]
    tied = np.flatnonzero(np.isin(first, first[pairs[~is_whole_run]]))
    at[tied] = at[tied][np.lexsort([key[at[tied]] for key in keys][::-1])]
    return at


def _each(reduce: np.ufunc, index: Array, values: Array, size: int, initial: int) -> Array:
    result = np.full(size, initial)
    reduce.at(result, index, values)
    return result
