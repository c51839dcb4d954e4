"""`streamcm.ingest` and `streamcm.label`, which the commands of those names call."""

import dataclasses
from typing import Any

from streamcm.errors import InputError
from streamcm.ingesting import logged, remembered
from streamcm.ingesting.counted import Counted
from streamcm.ingesting.input import SPELLING, Input, Progress, opened, stated
from streamcm.ingesting.labels import Labels
from streamcm.ingesting.offers import Mode, Offers
from streamcm.ingesting.taken import Taken
from streamcm.ingesting.waiting import Waiting
from streamcm.store import compaction
from streamcm.store.store import Store
from streamcm.store.transaction import transact
from streamcm.store.view import consistently
from streamcm.timeline.encoder import Encoder
from streamcm.values import times
from streamcm.values.labels import from_option

_NEEDS = (
    ("threshold", "y_score"), ("label_time", "y_true"), ("known_at", "id"), ("known_at", "y_true"),
)  # fmt: skip


def ingest(
    store: Any, data: Any, *, time: str | None = None, y_true: str | None = None,
    y_pred: str | None = None, y_score: str | None = None, w: str | None = None,
    amount: str | None = None, id: str | None = None,
    label_time: str | None = None, observable: str | None = None,
    model: str | None = None, model_column: str | None = None, source: str | None = None,
    replace: bool = False, append: bool = False, known_at: Any = None,
    progress: Progress | None = None, **more: Any,
) -> Taken:  # fmt: skip
    """Count predictions into a store, all or none. Rows that it holds already never count twice.

    Parameters
    ----------
    data
        Paths, folders or globs, a pandas or Polars frame, or an Arrow stream.
    time, y_true, y_pred, y_score, w, amount, label_time, observable, model_column
        The columns that hold the arguments of `Timeline.update_many`. Without `time`, or without
        both `y_pred` and `y_score`, what is left out is as in the store's last ingest.
    id
        The column of ids. With it, rows are logged one by one, for `label` to join later.
    source
        A name for a series of exports whose file names differ.
    replace
        Over the time that the data spans, it takes the place of earlier files that it shares
        rows, a path or a `source` with. With `id`, it corrects the logged predictions.
    append
        It is counted beside such files.
    known_at
        When the labels in an export with ids were as it has them. The default is its newest
        prediction.
    more
        The settings of a Timeline, which otherwise come from the store, and how to read a file:
        `sql`, `tz`, `encoding`, `date_order`, `decimal`, `time_unit` and `sheet`.
    """
    if replace and append:
        raise InputError("`replace` does not go with `append`")
    named = stated({
        "time": time, "y_true": y_true, "y_pred": y_pred, "y_score": y_score, "w": w, "id": id,
        "amount": amount, "label_time": label_time, "observable": observable,
        "model_column": model_column, **{name: more.pop(name, None) for name in SPELLING},
    })  # fmt: skip
    target, taken_over = Store(store), {}
    if not remembered.is_complete(named):
        last = consistently(target.backend, lambda view: view.head.columns)
        named |= (taken_over := remembered.left_out(named, last, model is not None))
    present = named | stated({"threshold": more.get("threshold"), "known_at": known_at})
    for name, needed in _NEEDS:
        if name in present and needed not in present:
            raise InputError(f"`{name}` needs `{needed}`")
    encoder = _encoder(target, model, more)
    settings = encoder.settings
    if "y_pred" not in named and encoder.threshold is None:
        raise InputError("`y_score` needs `threshold`, which has no default")
    with (
        opened(data, named, settings.labels, settings.by, progress) as given,
        Waiting() as waiting,
    ):
        offers = Offers(given, encoder, Mode(source, replace, append))
        rows = (
            logged.Predictions(offers, _instant(known_at, given), waiting)
            if "id" in named
            else Counted(offers)
        )
        taken = transact(target.backend, rows.plan, settings)
    compaction.tidy(target.backend)
    without_money, on_money = given.without_money()
    lines = [*remembered.note(taken_over), *taken.lines, *on_money]
    return dataclasses.replace(taken, lines=lines, without_money=without_money)


def _encoder(store: Store, model: Any, settings: dict[str, Any]) -> Encoder:
    if typed := [name for name in ("pos_label", "presume") if isinstance(settings.get(name), str)]:
        labels = settings.get("labels") or store.template().labels
        settings |= {name: from_option(settings[name], labels) for name in typed}
    encoder = store.template(model=model, **settings).encoder
    if len(encoder.settings.labels) == 2:
        _ = encoder.settings.positive
    return encoder


def label(
    store: Any, data: Any, *, id: str, y_true: str | None = None, value: Any = None,
    time: str | None = None, known_at: Any = None, labels: Any = None,
    progress: Progress | None = None, **spelling: Any,
) -> Taken:  # fmt: skip
    """Add late labels to the predictions that were logged with the same ids.

    They may come in any order, twice, or before their predictions.

    Parameters
    ----------
    id, y_true, time
        The columns of the id, the label, and when that became known.
    value
        The label of every row, in place of `y_true`, as for a feed that has only frauds.
    known_at
        The date of all the labels, in place of `time`; now by default. Such labels give way to any
        that has a time of its own.

    The other arguments are those of `ingest`.
    """
    if unknown := spelling.keys() - SPELLING:
        raise TypeError(f"unexpected argument {unknown.pop()!r}")
    if bool(y_true) == (value is not None):
        raise InputError("give either the column `y_true`, or one `value` for every row")
    if time and known_at is not None:
        raise InputError("give `time` or `known_at`, not both")
    target = Store(store)
    encoder = target.template(labels=labels).encoder
    named = stated({"id": id, "y_true": y_true, "time": time, **spelling})
    with (
        opened(data, named, encoder.settings.labels, (), progress) as given,
        Waiting() as waiting,
    ):
        rows = Labels(given, encoder, value, _instant(known_at, given) or times.now(), waiting)
        taken = transact(target.backend, rows.plan)
    compaction.tidy(target.backend)
    return taken


def _instant(known_at: Any, given: Input) -> int | None:
    if known_at is None:
        return None
    instant = times.instant(known_at, "known_at", None, given.options.tz)
    if instant > times.now() + times.DAY:
        raise InputError(f"known_at is {known_at!r}, which is yet to come")
    return instant
