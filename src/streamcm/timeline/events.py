"""From coded rows to cells, with each late label as −1 in the old cell and +1 in the new."""

import numpy as np

from streamcm.counts.cells import Cells
from streamcm.timeline.settings import HIDDEN, SILENT
from streamcm.values.columns import Array
from streamcm.values.times import DAY, NEVER

NO_SCORE = -1  # the `bin` of a row that has none


def predicted(rows: Cells, step: int) -> Cells:
    """Each row in its window, with the truth it was born with."""
    return rows.replace({"window": rows["time"] // step, "time": None})


def relabelled(rows: Cells, was: Array, truth: Array, label_time: Array, step: int) -> Cells:
    """The two cells by which a label moves each row. No label counts before its prediction."""
    label_time = np.maximum(label_time, rows["time"])
    moved = predicted(rows, step)
    when = {
        "lag": label_time // step - moved["window"],
        "delay": (label_time - rows["time"]) // DAY,
    }
    moved = _with_sums(moved.replace(when))
    return Cells.concat([moved.replace({"truth": was}).negated(), moved.replace({"truth": truth})])


def of_table(rows: Cells, step: int) -> list[Cells]:
    """Rows that come with their truth, and perhaps with `hidden` and `label_time`."""
    truth, hidden, label_time = rows["truth"], rows["hidden"], rows["label_time"]
    has_hidden, is_late = "hidden" in rows, "label_time" in rows
    rows = rows.replace({"hidden": None, "label_time": None})
    if not has_hidden and not is_late:
        return [predicted(rows, step)]
    silent = np.where(hidden, HIDDEN, SILENT).astype(np.int16)
    late = (truth >= 0) & (label_time != NEVER) if is_late else np.zeros(len(rows), bool)
    born = predicted(rows.replace({"truth": np.where(late | (truth < 0), silent, truth)}), step)
    if not late.any():
        return [born]
    return [born, relabelled(rows.where(late), silent[late], truth[late], label_time[late], step)]


def counted(events: Cells) -> tuple[Cells, Cells]:
    """The decision cells and the score cells of some events."""
    events = _with_squares(events)
    if not len(events):
        return Cells({}), Cells({})
    # Rows from all over the calendar share few cells. A pile sums them once it has enough.
    is_scattered = bool(events["window"][:64].max() > events["window"][-64:].min())
    sides = _decided(events), _scored(events)
    decisions, scores = sides[0].summed(if_cheap=True), sides[1].summed(if_cheap=is_scattered)
    if decisions is sides[0] or (len(scores) and scores is sides[1]):
        events = events.packed()  # one copy for both sides, as a column may be the user's own
        decisions = _decided(events) if decisions is sides[0] else decisions
        scores = _scored(events) if scores is sides[1] else scores
    return decisions, scores


def _decided(events: Cells) -> Cells:
    return events.replace({"bin": None})


def _scored(events: Cells) -> Cells:
    if "bin" not in events:
        return Cells({})
    return events.replace({"pred": None}).where(events["bin"] != NO_SCORE)


def _with_squares(rows: Cells) -> Cells:
    """A row has its own `w` and `amount`; a cell has Σw, Σw² and Σw·amount."""
    if "w" not in rows or "w2" in rows:
        return rows
    w = rows["w"]
    return rows.replace({"w2": w * w, "amount": w * rows["amount"] if "amount" in rows else None})


def _with_sums(rows: Cells) -> Cells:
    return _with_squares(rows).replace({"n": rows["n"]})
