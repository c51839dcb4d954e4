"""Which of a file's predictions and labels a store's logs lack, and as which rows to log them."""

import collections
from collections.abc import Sequence

import numpy as np

from streamcm.counts.kernel import run_starts
from streamcm.counts.rows import Rows
from streamcm.counts.schema import SILENT
from streamcm.store.hashing import mixed
from streamcm.store.join import Join, last_of
from streamcm.store.log_rows import LABEL, RELABEL, among, in_order
from streamcm.store.logs import Logs
from streamcm.values import times
from streamcm.values.columns import Array, constant
from streamcm.values.times import NEVER

# Of rows: "new", "known" and "changed" add up to all. "differing" and "outdated" are known ones
# that are not as they were logged, and "unmatched" are labels that have no prediction.
type Tally = collections.Counter[str]

_LABEL_FIELDS = ("truth", "label_time", "known")
_NOT_CONTENT = ("id", "h1", "h2", "logged", "stale", *_LABEL_FIELDS)


def _stamp(known: Rows) -> int:
    """Now, or later than all that is known if another clock was ahead."""
    return max(times.now(), int(np.abs(known["logged"]).max(initial=0)) + 1)


def predictions(
    logs: Logs, rows: Rows, known: Rows, replace_before: int | None, tally: Tally
) -> Rows:
    """From sorted rows and their history. They correct what was logged before `replace_before`.

    Rows of an export with a label column have `known`, and are `stale` where a later export has
    been taken already.
    """
    h1, stamp = rows["h1"], _stamp(known)
    rows, is_single = (
        rows.replace({"logged": constant(stamp, len(rows))}),
        run_starts(h1) & last_of(h1),
    )
    is_new = is_single & ~among(h1, known["h1"])
    tally["new"] += int(is_new.sum())
    if is_new.all():
        return rows.replace({"stale": None})
    # A nightly export repeats most of its rows exactly. Those need no join.
    is_copy = is_single & ~is_new
    at = np.searchsorted(known["h1"], h1[is_copy])
    ours, theirs = rows.replace({"id": None}).where(is_copy), known.where(at)
    fields = ["truth", "label_time"] * ("known" in rows)
    is_copy[is_copy] = last_of(known["h1"])[at] & ~_differ(ours, theirs, fields)
    tally["known"] += int(is_copy.sum())
    others = rows.where(~is_new & ~is_copy)
    parts = [rows.where(is_new)]
    if len(others):
        parts += _joined(
            logs, others, known.where(among(known["h1"], others["h1"])), replace_before, tally
        )
    return in_order(Rows.concat([part.replace({"stale": None}) for part in parts]))


def _differ(ours: Rows, theirs: Rows, also: Sequence[str] = ()) -> Array:
    differ = np.zeros(len(ours), bool)
    for name in {*ours.columns, *theirs.columns, *also} - {*_NOT_CONTENT, "score"} | {*also}:
        differ |= ours[name] != theirs[name]
    # Format 1 kept only a score's bin.
    differ |= abs(ours["score"] - theirs["score"]) > 0
    return differ


def _joined(
    logs: Logs, rows: Rows, known: Rows, replace_before: int | None, tally: Tally
) -> list[Rows]:
    size, sign = len(known), 1 if replace_before is None else -1
    join = logs.join(known, rows.replace({"logged": sign * rows["logged"], "stale": None}))
    group, counting = join.group[size:], logs.join(known).predictions
    earlier = _by(join.group[counting], counting, len(join.rows))[group]
    wins, was = np.isin(np.arange(size, len(join.rows)), join.predictions), join.rows.where(earlier)
    differs = (earlier >= 0) & _differ(rows, was)
    is_new, is_changed = wins & (earlier < 0), wins & differs
    if replace_before is not None:
        is_changed &= np.abs(was["logged"]) < replace_before

    # Of duplicates in one file, the row with the strongest label speaks for all.
    strongest = join.labels[join.labels >= size]
    speaker = _by(join.group[strongest], strongest - size, len(join.rows))[group]
    labels = rows.where(np.where(speaker >= 0, speaker, np.arange(len(rows))))
    by_winning = np.argsort(wins, kind="stable")
    speaks = _by(group[by_winning], by_winning, len(join.rows))[group] == np.arange(len(rows))
    adds, is_first, known_at = _label_news(
        join, size, labels, replace_before is not None, tally if "known" in rows else None, speaks
    )
    comes_along = is_new & is_first
    relabels = adds & ~comes_along

    tally["new"] += int(is_new.sum())
    tally["changed"] += int((~is_new & (is_changed | relabels)).sum())
    tally["known"] += int((~is_new & ~is_changed & ~relabels).sum())
    tally["differing"] += int((differs & ~is_changed).sum())
    born = {
        "truth": np.where(comes_along, labels["truth"], SILENT).astype(np.int16),
        "label_time": np.where(comes_along, labels["label_time"], NEVER),
        "logged": np.where(is_changed, sign, 1) * rows["logged"],
    }
    # A later label is tied to its payment by the model and time of the prediction that counts.
    later = {
        name: labels[name] for name in ("id", "h1", "h2", "model", "logged", "truth", "label_time")
    }
    later |= {"time": np.where(is_new | is_changed, rows["time"], was["time"]), "known": known_at}
    later["pred"] = constant(RELABEL, len(rows), np.int16)
    return [rows.replace(born).where(is_new | is_changed), Rows(later).where(relabels)]


def _label_news(
    join: Join, size: int, labels: Rows, replace: bool, tally: Tally | None, speaks: Array
) -> tuple[Array, Array, Array]:
    """For the rows after `size`: whether each one's label is to be logged, whether it is the first
    that any export has had for its payment, and when it is taken to have become known."""
    if tally is None:  # the file has no labels
        return np.zeros(len(labels), bool), np.ones(len(labels), bool), labels["known"]
    rows, payment, truth = join.rows, join.payment[size:], labels["truth"]
    old = join.labels[join.labels < size]
    dated = old[join.is_dated[old]]
    exported = old[
        ~join.is_dated[old] & ((rows["pred"][old] != LABEL) | (rows["logged"][old] == 0))
    ]
    latest = _by(join.payment[exported], exported, len(rows))[payment]
    was, was_known = (
        np.where(latest >= 0, rows[name][latest], none)
        for name, none in (("truth", SILENT), ("known", NEVER))
    )
    # Each model keeps the label that came with it, in case the others are deleted.
    lacks = (
        ~np.isin(join.group[size:], join.group[exported])
        & (truth >= 0)
        & (rows["logged"][latest] != 0)
    )
    is_dated = (labels["label_time"] != NEVER) & (truth >= 0)
    is_repeat = np.isin(
        _marks(payment, labels["label_time"], truth),
        _marks(join.payment[dated], rows["label_time"][dated], rows["truth"][dated]),
    )
    is_outdated = ~is_dated & (labels["stale"] | (labels["known"] < was_known)) & (not replace)
    tally["outdated"] += int((speaks & is_outdated & (truth != was) & (latest >= 0)).sum())
    adds = speaks & np.where(is_dated, ~is_repeat, ((truth != was) | lacks) & ~is_outdated)
    return adds, is_dated | (latest < 0), np.maximum(labels["known"], was_known)


def labels(logs: Logs, rows: Rows, known: Rows, tally: Tally) -> tuple[Rows, Rows]:
    """From a feed's sorted labels and their history: those to log, and those with no prediction."""
    size, rows = len(known), rows.replace({"logged": constant(_stamp(known), len(rows))})
    join = logs.join(known, rows)
    every, truth, is_dated = join.rows, join.rows["truth"], join.rows["label_time"] != NEVER
    whose = np.where(join.payment >= 0, join.payment, len(every) + join.id)
    # With no time of its own, a label is news only if it differs from the feed's last.
    fed = np.flatnonzero((every["pred"][:size] == LABEL) & ~is_dated[:size])
    fed = fed[np.lexsort((every["logged"][fed], every["known"][fed], whose[fed]))]
    old = np.append(fed[last_of(whose[fed])], np.flatnonzero(is_dated[:size] & (truth[:size] >= 0)))
    marks = _marks(np.where(is_dated, join.id, whose), every["label_time"], truth)
    adds = np.zeros(len(rows), bool)
    adds[np.unique(marks[size:], return_index=True)[1]] = True
    adds &= ~np.isin(marks[size:], marks[old])

    before = join.labels[join.labels < size]
    was, now = (
        _by(join.payment[at], at, len(every))[join.payment[size:]] for at in (before, join.labels)
    )
    is_matched = join.payment[size:] >= 0
    overturns = (
        adds
        & is_matched
        & (now == np.arange(size, len(every)))
        & (was >= 0)
        & (truth[was] != truth[now])
    )
    tally.update(
        new=int((adds & ~overturns).sum()), changed=int(overturns.sum()), known=int((~adds).sum())
    )
    tally["unmatched"] += int((~is_matched).sum())
    return rows.where(adds), rows.where(~is_matched)


def _by(index: Array, values: Array, size: int) -> Array:
    """The last of the values for each index, and −1 for none."""
    result = np.full(size + 1, -1)
    result[index] = values
    result[-1] = -1
    return result


def _marks(*columns: Array) -> Array:
    """Equal where all the columns are."""
    marks = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        marks = mixed(marks + column.astype(np.uint64))
    return marks
