"""What became known on each UTC day, for each series that is watched."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamcm.core import kernel
from streamcm.core.cells import Cells
from streamcm.core.codebook import Label
from streamcm.core.columns import Array
from streamcm.core.times import DAY
from streamcm.errors import InputError
from streamcm.timeline.development import ENOUGH
from streamcm.timeline.layout import HIDDEN
from streamcm.timeline.selection import Selection

_FEW = 10  # rows that may all have a wrong timestamp
_IDLE = 7  # days on which only others predict, after which a model or a segment is retired
_ROOM = 4_000_000  # days × series


class Series(NamedTuple):
    """One class of one model, as a whole or in one value of one segment column."""

    model: str | None
    by: str | None
    value: str | None
    label: Label | None  # None where there are only two classes


def without_strays(cells: Cells, step: int) -> Cells:
    """Leave out the odd day that lies weeks away from all others: its timestamps are wrong."""
    if not len(cells):
        return cells
    predicted = cells["window"] // (DAY // step)
    arrived = (cells["window"] + cells["lag"]) // (DAY // step)
    found, at = kernel.distinct({"day": arrived})
    days = found["day"]
    run = np.append(0, np.cumsum(np.diff(days) > 14))
    rows = np.bincount(run, np.bincount(at, np.maximum(cells["n"], 0)))
    main = days[run == rows.argmax()]
    remote = (np.bincount(run) < 3)[run] & ((days < main[0] - 365) | (days > main[-1] + 365))
    strays = days[(remote | (rows < _FEW)[run]) & (run != rows.argmax())]
    if not len(strays):
        return cells
    return cells.where(~np.isin(predicted, strays) & ~np.isin(arrived, strays))


class Ledger:
    """Cells by the `day` of their prediction and the day of their `arrival`, counted from `first`.

    In every array by day, here and in what is built on it, an entry depends on no later day.
    That is why an alarm keeps its date.
    """

    def __init__(self, cells: Cells, selection: Selection, keys: Sequence[str], today: int) -> None:
        self.layout = layout = selection.layout
        day, arrival = (
            (cells["window"] + lag) // (DAY // layout.step) for lag in (0, cells["lag"])
        )
        cells = cells.replace({"day": day, "arrival": arrival}).where(arrival < today)
        cells = cells.summed(["day", "arrival", "model", *keys, "truth", "pred"])
        self.first = int(cells["day"].min())
        self.days = int(cells["arrival"].max()) + 1 - self.first
        self.cells = cells.replace(
            {name: cells[name].astype(np.int64) - self.first for name in ("day", "arrival")}
        )
        self.classes = [layout.positive] if len(layout.labels) == 2 else range(len(layout.labels))
        self.series: list[Series] = []
        groups, models = [], []
        for key in (None, *keys):
            group, model = self._grouped(selection, key)
            groups.append(group)
            models.append(model)
        self._grouped_cells = Cells.concat(groups)
        self.models = models[0]
        # For each series: the position of its model, and the same class of the whole model.
        classes = len(self.classes)
        self.model = np.searchsorted(self.models, np.concatenate(models)).repeat(classes)
        self.whole = self.model * classes + np.arange(len(self.series)) % classes
        self.is_whole = self.whole == np.arange(len(self.series))
        self.shape = (self.days, len(self.series))
        if self.days * len(self.series) > _ROOM:
            raise InputError(
                f"{len(self.series):,} series over {self.days:,} days are too many to check at "
                "once: choose some with by, where or model"
            )

    def _grouped(self, selection: Selection, key: str | None) -> tuple[Cells, Array]:
        """Add the series of one segment column. Gives their cells, and each value's model."""
        books, keys = selection.books, ["model", *filter(None, [key])]
        cells = self.cells.summed(["day", "arrival", *keys, "truth", "pred"])
        groups, group = kernel.distinct({name: cells[name] for name in keys})
        kept = np.bincount(group, cells["n"]) >= (ENOUGH if key else 0)
        first = len(self.series) + (np.cumsum(kept) - 1) * len(self.classes)
        labels = self.layout.labels if len(self.classes) > 1 else [None]
        self.series += [
            Series(
                books["model"].values[groups["model"][at]],
                key and key.removeprefix("by:"),
                key and books[key].values[groups[key][at]],
                label,
            )
            for at in np.flatnonzero(kept)
            for label in labels
        ]
        cells = cells.replace({"series": first[group], **dict.fromkeys(keys)})
        return cells.where(kept[group]), groups["model"][kept]

    @functools.cached_property
    def flows(self) -> dict[str, Cells]:
        """The signed cells of each kind of count, with their `series`."""
        cells, classes = self._grouped_cells, len(self.classes)
        born = cells.where(cells["arrival"] == cells["day"]).summed(["series", "day", "pred"])
        born = born.replace({"arrival": born["day"]})
        rows = born.summed(["series", "day", "arrival"])
        labelled = self._labelled(cells)
        right = labelled["truth"] == labelled["pred"]
        visible = cells.where(cells["truth"] != HIDDEN)

        def of_class(cells: Cells, column: str) -> Cells:
            if classes == 1:
                return cells.where(cells[column] == self.layout.positive)
            return cells.replace({"series": cells["series"] + cells[column]})

        return {
            "rows": Cells.concat(
                [rows.replace({"series": rows["series"] + c}) for c in range(classes)]
            ),
            "alerts": of_class(born, "pred"),
            "visible alerts": of_class(visible, "pred"),
            "tp": of_class(labelled.where(right), "truth"),
            "fn": of_class(labelled.where(~right), "truth"),
            "fp": of_class(labelled.where(~right), "pred"),
        }

    def _labelled(self, cells: Cells) -> Cells:
        """Silence is no arrival, so rows of the presumed class count once they are final."""
        layout = self.layout
        if layout.presume is None or layout.labels.index(layout.presume) not in self.classes:
            return cells.where(cells["truth"] >= 0)
        assert layout.matures is not None
        cells = layout.presuming(cells)
        final = np.maximum(cells["arrival"], cells["day"] - (-layout.matures // DAY))
        presumed = cells["truth"] == layout.labels.index(layout.presume)
        cells = cells.replace({"arrival": np.where(presumed, final, cells["arrival"])})
        return cells.where((cells["truth"] >= 0) & (cells["arrival"] < self.days))

    def daily(self, cells: Cells, values: Array) -> Array:
        """The sum of `values` for each day of arrival and series."""
        index = cells["arrival"].astype(np.intp) * self.shape[1] + cells["series"]
        total = kernel.add_up(index, values.astype(np.float64), self.days * self.shape[1])
        return total.reshape(self.shape)

    @functools.cached_property
    def rows(self) -> Array:
        return self.daily(self.flows["rows"], self.flows["rows"]["n"])

    @functools.cached_property
    def age(self) -> Array:
        """The days of predictions so far, not counting a first few rows that may be strays."""
        return np.cumsum(np.cumsum(self.rows, 0) >= _FEW, 0)

    @functools.cached_property
    def retired(self) -> Array:
        """Whether a series has stopped predicting while others go on."""
        busy = np.cumsum(self.rows.any(1))[:, None]
        return np.asarray(busy - np.maximum.accumulate(busy * (self.rows > 0)) >= _IDLE)


def trailing(values: Array, days: int) -> Array:
    """Each day's sum of the last `days`."""
    total = np.cumsum(values, 0)
    total[days:] -= total[:-days].copy()
    return total
