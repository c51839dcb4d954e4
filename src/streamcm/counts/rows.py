"""Single predictions and labels, and the cells that they count in."""

import numpy as np

from streamcm.counts.cells import Cells
from streamcm.counts.schema import FIELDS, HIDDEN, KEYS, MEASURES, NO_SCORE, SEGMENT, SILENT
from streamcm.counts.table import Table
from streamcm.values.columns import Array
from streamcm.values.times import DAY, NEVER


class Rows(Table):
    """A line for each row, with its exact time and its own weight and amount."""

    declared = FIELDS

    @property
    def unlabelled(self) -> Array:
        """The `truth` of each row while it has no label."""
        return np.where(self["hidden"], HIDDEN, SILENT).astype(np.int16)

    def cells(self, step: int) -> list[Cells]:
        """A cell for each row in windows of `step`, and two more for each late label."""
        if "hidden" not in self and "label_time" not in self:
            return [self.predicted(step)]
        truth, label_time, before = self["truth"], self["label_time"], self.unlabelled
        late = (truth >= 0) & (label_time != NEVER)
        born = self.replace({"truth": np.where(late | (truth < 0), before, truth)}).predicted(step)
        if not late.any():
            return [born]
        return [
            born,
            self.where(late).relabelled(before[late], truth[late], label_time[late], step),
        ]

    def predicted(self, step: int) -> Cells:
        """Each row in its window, with the truth that it has."""
        given = self.columns
        keys = {name: given[name] for name in given if name in KEYS or name.startswith(SEGMENT)}
        sums = {name: m.of_rows(given) for name, m in MEASURES.items() if m.needs in given}
        return Cells(keys | {"window": given["time"] // step, "truth": self["truth"]} | sums)

    def relabelled(self, was: Array, truth: Array, label_time: Array, step: int) -> Cells:
        """A label is −1 in the old cell and +1 in the new. None counts before its prediction."""
        label_time = np.maximum(label_time, self["time"])
        cells = self.predicted(step)
        lag, delay = label_time // step - cells["window"], (label_time - self["time"]) // DAY
        cells = cells.replace({"lag": lag, "delay": delay, "n": cells["n"]})
        return Cells.concat(
            [cells.replace({"truth": was}).negated(), cells.replace({"truth": truth})]
        )


def decisions_and_scores(cells: Cells) -> tuple[Cells, Cells]:
    """The cells of some rows, summed by decision and by score bin."""
    if not len(cells):
        return Cells({}), Cells({})
    # Rows from all over the calendar share few cells. A pile sums them once it has enough.
    is_scattered = bool(cells["window"][:64].max() > cells["window"][-64:].min())
    summed = cells.summed(if_cheap=is_scattered or "bin" not in cells)
    if summed is cells:
        summed = cells.packed()  # a copy, as a column may be the user's own
    if "bin" not in cells:
        return summed, Cells({})
    scores = summed.replace({"pred": None}).where(summed["bin"] != NO_SCORE)
    return summed.replace({"bin": None}).summed(if_cheap=True), scores
