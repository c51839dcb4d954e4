"""`streamcm.ingest` and `streamcm.label`, which the commands of those names call."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from streamcm import readers
from streamcm.errors import InputError
from streamcm.ingesting import logged
from streamcm.ingesting.counted import Counted
from streamcm.ingesting.input import Input
from streamcm.ingesting.offers import Mode, Offers
from streamcm.ingesting.taken import Taken
from streamcm.store import compaction
from streamcm.store.store import Store
from streamcm.store.transaction import transact
from streamcm.values import times

# Given the bytes to read, it yields what is told of each advance.
type Progress = Callable[[int], contextlib.AbstractContextManager[Callable[[int], None]]]

_SPELLING = [field.name for field in dataclasses.fields(readers.Options) if field.name != "labels"]


@contextlib.contextmanager
def opened(
    data: Any, names: Mapping[str, str | None], spelling: Mapping[str, Any], labels: Any,
    by: Sequence[str] = (), progress: Progress | None = None,
) -> Iterator[Input]:  # fmt: skip
    options = readers.Options(**spelling, labels=tuple(labels) if labels else None)
    with readers.sources(data, options) as sources:
        size = sum(source.size for source in sources)
        with progress(size) if progress else contextlib.nullcontext() as advance:
            yield Input(
                sources, {k: name for k, name in names.items() if name}, options, by, advance
            )


def ingest(
    store: Any, data: Any, *, time: str, y_true: str | None = None, y_pred: str | None = None,
    y_score: str | None = None, w: str | None = None, amount: str | None = None,
    id: str | None = None, label_time: str | None = None, observable: str | None = None,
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
        The columns that hold the arguments of `Timeline.update_many`.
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
    if not y_pred and not y_score:
        raise InputError("give `y_pred`, or `y_score` with `threshold`")
    for name, is_given, needed, is_there in (
        ("threshold", more.get("threshold") is not None, "y_score", y_score),
        ("label_time", label_time, "y_true", y_true),
        ("known_at", known_at is not None, "id", id),
        ("known_at", known_at is not None, "y_true", y_true),
    ):
        if is_given and not is_there:
            raise InputError(f"`{name}` needs `{needed}`")
    target, spelling = Store(store), {name: more.pop(name) for name in _SPELLING if name in more}
    encoder = target.template(model=model, **more).encoder
    settings = encoder.settings
    if len(settings.labels) == 2 and settings.pos_label is None:
        raise InputError(f"which of {list(settings.labels)} is positive? Give `pos_label`")
    if not y_pred and encoder.threshold is None:
        raise InputError("`y_score` needs `threshold`, which has no default")
    names = {
        "time": time, "y_true": y_true, "y_pred": y_pred, "y_score": y_score, "w": w, "id": id,
        "amount": amount, "label_time": label_time, "observable": observable, "model": model_column,
    }  # fmt: skip
    with (
        opened(data, names, spelling, settings.labels, settings.by, progress) as given,
        logged.spill_file() as spill,
    ):
        offers = Offers(given, encoder, Mode(source, replace, append))
        rows = (
            logged.Predictions(offers, _instant(known_at, given), spill) if id else Counted(offers)
        )
        taken = transact(target.backend, rows.plan, settings)
    compaction.tidy(target.backend)
    return taken


def label(
    store: Any, data: Any, *, id: str, y_true: str, time: str | None = None, known_at: Any = None,
    labels: Any = None, progress: Progress | None = None, **spelling: Any,
) -> Taken:  # fmt: skip
    """Add late labels to the predictions that were logged with the same ids.

    They may come in any order, twice, or before their predictions. `id`, `y_true` and `time` name
    columns. Without `time`, the labels are dated `known_at`, or now, and give way to any that has
    a time of its own. The other arguments are those of `ingest`.
    """
    if time and known_at is not None:
        raise InputError("give `time` or `known_at`, not both")
    target = Store(store)
    encoder = target.template(labels=labels).encoder
    names = {"id": id, "y_true": y_true, "time": time}
    with (
        opened(data, names, spelling, encoder.settings.labels, (), progress) as given,
        logged.spill_file() as spill,
    ):
        rows = logged.Labels(given, encoder, _instant(known_at, given) or times.now(), spill)
        taken = transact(target.backend, rows.plan)
    compaction.tidy(target.backend)
    return taken


def _instant(known_at: Any, given: Input) -> int | None:
    if known_at is None:
        return None
    if (
        instant := times.instant(known_at, "known_at", None, given.options.tz)
    ) > times.now() + times.DAY:
        raise InputError(f"known_at is {known_at!r}, which is yet to come")
    return instant
