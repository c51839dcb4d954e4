"""`Store.rows`: the payments of an outcome, or the history of one."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa

from streamcm.counts.kernel import run_starts
from streamcm.counts.rows import Rows
from streamcm.counts.schema import NO_SCORE, SEGMENT
from streamcm.errors import InputError
from streamcm.store import format1, log_rows, totals
from streamcm.store.join import Join, last_of
from streamcm.store.log_rows import LABEL, in_order
from streamcm.store.payments import Payments, uncounted_selection
from streamcm.store.view import View
from streamcm.timeline.query import Query
from streamcm.timeline.settings import Settings, column_name
from streamcm.values import times
from streamcm.values.codebook import label_array
from streamcm.values.columns import Array
from streamcm.values.ids import as_id

_OUTCOMES = ("tn", "fp", "fn", "tp", "unlabelled")  # at 2 × is positive + is an alert
_IS_ALERT = frozendict(tp=True, fp=True, unreviewed=True, fn=False, tn=False)


@dataclasses.dataclass(frozen=True)
class Wanted:
    """The arguments of `Store.rows` that are not those of a Query."""

    outcome: str | None
    threshold: float | None
    passed_by: Any
    top: int | None
    random: bool

    def __post_init__(self) -> None:
        if self.outcome not in (None, *_OUTCOMES, "unreviewed"):
            choices = "tp, fp, fn, tn, unlabelled or unreviewed"
            raise InputError(f"outcome is {self.outcome!r}; expected {choices}")
        if self.top is not None and not (isinstance(self.top, int | np.integer) and self.top > 0):
            raise InputError(f"top is {self.top!r}; expected a whole number from 1 up")


def rows(view: View, query: Query, wanted: Wanted, id: Any) -> pa.Table:
    if not view.has_ids:
        raise InputError(
            f"{view.backend.url} holds counts and no ids, so it has no payments to list: "
            "ingest with `id`, or log predictions with a Monitor"
        )
    payments = Payments(view, uncounted_selection(view, query))
    if id is None:
        table = _Search(payments, wanted).table()
    elif wanted == Wanted(None, None, None, wanted.top, False):
        table = _history(payments, id)
    else:
        raise InputError("`id` does not go with `outcome`, `threshold`, `passed_by` or `random`")
    if not len(table):  # only the counts can tell a misspelt model from one with no such payment
        for model in filter(None, (query.model, wanted.passed_by)):
            totals.timeline(view, only_sums=True).select(Query(model=model))
    return table


class _Search:
    """Joins the best candidates first, in growing batches, until no other could make the list."""

    def __init__(self, payments: Payments, wanted: Wanted) -> None:
        self._payments, self._wanted, self._settings = payments, wanted, payments.settings
        self._best = [Rows({"id": pa.array([], pa.string())})]
        self._worst = np.inf  # the rank of the last in a full list
        self._first_alert = None
        if wanted.threshold is not None:
            self._first_alert = self._settings.bins.first_alert(wanted.threshold)

    def table(self) -> pa.Table:
        for candidates in self._payments.candidates(with_ids=True):
            self._search(candidates)
        best = self._ranked()
        return _table(self._payments, best, {"outcome": _outcomes(best, self._settings)})

    def _search(self, candidates: Rows) -> None:
        top, rank = self._wanted.top, self._rank(candidates)
        waiting = np.flatnonzero(self._has_decision(self._decided(candidates)))
        size = len(waiting) if top is None else 2 * top
        while len(waiting := waiting[rank[waiting] <= self._worst]):
            order = np.argpartition(rank[waiting], min(size, len(waiting) - 1))
            batch, waiting = waiting[order[:size]], waiting[order[size:]]
            self._best.append(self._matches(in_order(candidates.where(batch))))
            if top is not None:
                self._best = [best := self._ranked()]
                self._worst = self._rank(best)[-1] if len(best) == top else np.inf
            size *= 16

    def _rank(self, rows: Rows) -> Array:
        """The lowest comes first. An id's hash is a random number, which stays the same."""
        if self._wanted.random:
            return rows["h1"].astype(np.float64)
        return np.where(rows["amount"] > 0, -rows["amount"], 2.0**62 - rows["time"])

    def _ranked(self) -> Rows:
        """The best so far. One that has duplicates may have been matched more than once."""
        rows = Rows.concat(self._best)
        model = self._payments.selection.codebooks["model"].ranks()[rows["model"]]
        keys = [self._rank(rows), -rows["time"], rows["h1"], model]
        order = np.lexsort(keys[::-1])
        is_new = np.any([run_starts(key[order]) for key in keys], 0)
        return rows.where(order[is_new][: self._wanted.top])

    def _decided(self, rows: Rows) -> Rows:
        """With the decisions of the threshold, if there is one."""
        if self._first_alert is None:
            return rows
        if (rows["bin"] == NO_SCORE).any():
            raise InputError(
                "some of these payments have no score, so their outcomes at a `threshold` are not "
                "known: choose a model or a period that has scores"
            )
        positive, is_alert = self._settings.positive, rows["bin"] >= self._first_alert
        return rows.replace({"pred": np.where(is_alert, positive, 1 - positive)})

    def _has_decision(self, rows: Rows) -> Array:
        if (is_alert := _IS_ALERT.get(self._wanted.outcome or "")) is None:
            return np.ones(len(rows), bool)
        return np.asarray((rows["pred"] == self._settings.positive) == is_alert)

    def _matches(self, batch: Rows) -> Rows:
        payments, settings, outcome = self._payments, self._settings, self._wanted.outcome
        if outcome in ("tp", "fn") and settings.presume != settings.pos_label:
            batch = batch.where(payments.may_be_positive(batch))
        made = payments.outcomes(batch)
        is_kept = payments.is_chosen(made) & ~made["is_forgotten"]
        if self._wanted.passed_by is not None:
            models = payments.selection.codebooks["model"]
            other = models.codes.get(models.spelled(self._wanted.passed_by, "passed_by"), -1)
            passed = (made["model"] == other) & (made["pred"] != settings.positive)
            is_kept &= np.isin(made["payment"], made["payment"][passed]) & (made["model"] != other)
        made = self._decided(made.where(is_kept))
        if outcome == "unreviewed":
            made = made.where(self._has_decision(made) & (made["truth"] < 0))
        elif outcome is not None:
            made = made.where(_outcome_codes(made, settings) == _OUTCOMES.index(outcome))
        ids = batch["id"].take(np.searchsorted(batch["h1"], made["h1"]))
        return made.replace({"id": ids, "payment": None, "is_forgotten": None})


def _is_presumed(rows: Rows, settings: Settings) -> Array:
    return np.asarray((rows["truth"] < 0) & (rows["hidden"] == 0) & (settings.presume is not None))


def _outcome_codes(rows: Rows, settings: Settings) -> Array:
    """Positions in _OUTCOMES, with silence presumed as in `metrics`."""
    is_presumed = _is_presumed(rows, settings)
    is_positive = np.where(
        is_presumed, settings.presume == settings.pos_label, rows["truth"] == settings.positive
    )
    codes = 2 * is_positive + (rows["pred"] == settings.positive)
    return np.where(is_presumed | (rows["truth"] >= 0), codes, _OUTCOMES.index("unlabelled"))


def _outcomes(rows: Rows, settings: Settings) -> pa.Array:
    if settings.pos_label is None:
        return pa.nulls(len(rows), pa.string())
    return pa.array(_OUTCOMES).take(_outcome_codes(rows, settings))


def _history(payments: Payments, id: Any) -> pa.Table:
    """A line for each prediction and each label, in the order of their times."""
    spellings = [as_id(id)]
    if any(file.kind == format1.LOGS for file in payments.logs.files):
        spellings.append(str(id))  # as it was logged, until a write upgrades the store
    for text in spellings:
        join = payments.join(log_rows.with_ids(Rows({"pred": np.array([LABEL])}), pa.array([text])))
        if len(join.rows):
            break
    logged, is_shown = join.rows, ~join.is_forgotten
    counting = join.outcomes(payments.as_of)
    truth, label_time = np.full(len(logged), -1), np.full(len(logged), times.NEVER)
    truth[join.predictions], label_time[join.predictions] = (
        counting["truth"],
        counting["label_time"],
    )
    made = logged.replace({"truth": truth, "label_time": label_time})
    made = made.replace({"status": _prediction_status(join)})
    made = made.where(payments.is_chosen(logged) & is_shown)

    is_label = np.isin(np.arange(len(logged)), join.labels) | (logged["pred"] == LABEL)
    is_label &= is_shown & (join.since < (2**62 if payments.as_of is None else payments.as_of))
    labels = Rows({
        "time": join.since, "truth": logged["truth"], "label_time": join.since,
        "pred": np.full(len(logged), LABEL), "status": _label_status(join, is_label),
    }).where(is_label)  # fmt: skip

    events = Rows.concat([made, labels])
    events = events.where(np.argsort(events["time"], kind="stable"))
    events = events.replace({"id": pa.repeat(text, len(events))})
    is_made, status = events["pred"] >= 0, events["status"]
    is_counted = is_made & (status == "counts")
    outcomes = _outcomes(events, payments.settings).to_pylist()
    columns = {
        "event": pa.array(np.where(is_made, "prediction", "label"), pa.string()),
        "status": pa.array(status, pa.string()),
        "outcome": pa.array(outcomes, pa.string(), mask=~is_counted),
    }
    return _table(payments, events, columns, is_counted)


def _prediction_status(join: Join) -> Array:
    at, group, logged = np.arange(len(join.rows)), join.group, join.rows["logged"]
    corrected = group[join.predictions][logged[join.predictions] < 0]
    is_deleted = (group < 0) & (logged != 0)
    conditions = [np.isin(at, join.predictions), is_deleted, np.isin(group, corrected)]
    return np.select(conditions, ["counts", "deleted", "replaced"], "duplicate")


def _label_status(join: Join, is_known: Array) -> Array:
    known = join.labels[is_known[join.labels]]
    is_strongest = np.isin(np.arange(len(join.rows)), known[last_of(join.payment[known])])
    return np.select([is_strongest, join.payment < 0], ["counts", "unmatched"], "superseded")


def _table(
    payments: Payments, rows: Rows, middle: dict[str, pa.Array], counts: Array | bool = True
) -> pa.Table:
    """What a row does not have is null."""
    settings, codebooks = payments.settings, payments.selection.codebooks
    labels, pred, truth = label_array(settings.labels), rows["pred"], rows["truth"]
    first = {"id": rows["id"], "time": times.to_arrow(rows["time"])}
    names = {key: book.decode(rows[key]).cast(pa.string()) for key, book in codebooks.items()}
    rest = middle | {
        "y_pred": labels.take(pa.array(pred, mask=pred < 0)),
        "y_score": pa.array(rows["score"], mask=np.isnan(rows["score"])),
        "amount": pa.array(rows["amount"], mask=(pred < 0) | ("amount" not in rows)),
        "w": pa.array(rows["w"], mask=pred < 0),
        "y_true": labels.take(pa.array(truth, mask=truth < 0)),
        "label_time": pa.array(rows["label_time"], times.TIMESTAMP, mask=truth < 0),
        "presumed": pa.array(_is_presumed(rows, settings) & counts),
    }
    first["model"] = names.pop("model")
    for key, values in names.items():
        first[column_name(key.removeprefix(SEGMENT), [*first, *rest])] = values
    return pa.table(first | rest)
