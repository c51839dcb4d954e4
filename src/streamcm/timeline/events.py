"""From coded rows to cells, with each late label as −1 in the old cell and +1 in the new."""

import numpy as np

from streamcm.core.cells import Cells
from streamcm.core.columns import Array
from streamcm.core.times import DAY, NEVER
from streamcm.timeline.layout import HIDDEN, SILENT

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
    decisions = events.replace({"bin": None}).summed(if_cheap=True)
    if "bin" not in events:
        return decisions, Cells({})
    scored = events.replace({"pred": None})
    if events["bin"].min(initial=0) == NO_SCORE:
        scored = scored.where(events["bin"] != NO_SCORE)
    # Rows from all over the calendar share few cells. A pile sums them once it has enough.
    window = scored["window"]
    is_scattered = len(window) > 0 and window[:64].max() > window[-64:].min()
    return decisions, scored.summed(if_cheap=bool(is_scattered))


def _with_squares(rows: Cells) -> Cells:
    """A row has its own `w` and `amount`; a cell has Σw, Σw² and Σw·amount."""
    if "w" not in rows or "w2" in rows:
        return rows
    w = rows["w"]
    return rows.replace({"w2": w * w, "amount": w * rows["amount"] if "amount" in rows else None})


def _with_sums(rows: Cells) -> Cells:
    return _with_squares(rows).replace({"n": rows["n"]})
