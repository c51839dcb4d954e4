"""What became known on each UTC day, for each series that is watched."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamcm.counts import kernel
from streamcm.counts.cells import Cells
from streamcm.counts.schema import HIDDEN
from streamcm.errors import InputError
from streamcm.outlook.ledger import ENOUGH
from streamcm.timeline.selection import Selection
from streamcm.timeline.settings import Settings
from streamcm.values.codebook import Label
from streamcm.values.columns import Array
from streamcm.values.times import DAY

_FEW = 10  # rows that may all have a wrong timestamp
_IDLE = 7  # days on which only others predict, after which a model or a segment is retired
_AT_ONCE, _ROOM = 250_000, 30_000_000  # days × series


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
    net = cells.replace({"day": arrived}).summed(["day", "truth"])
    found, at = kernel.distinct({"day": net["day"]})
    days = found["day"]
    run = np.append(0, np.cumsum(np.diff(days) > 14))
    rows = np.bincount(run, np.bincount(at, np.maximum(net["n"], 0)))
    main = days[run == rows.argmax()]
    remote = (np.bincount(run) < 3)[run] & ((days < main[0] - 365) | (days > main[-1] + 365))
    strays = days[(remote | (rows < _FEW)[run]) & (run != rows.argmax())]
    if not len(strays):
        return cells
    return cells.where(~np.isin(predicted, strays) & ~np.isin(arrived, strays))


@dataclasses.dataclass(frozen=True)
class Ledger:
    """Cells by the `day` of their prediction and the day of their `arrival`, counted from `first`.

    In every array by day, here and in what is built on it, an entry depends on no later day.
    That is why an alarm keeps its date.
    """

    settings: Settings
    first: int
    days: int
    cells: Cells  # of whole models, with the position of their `model`
    flows: dict[str, Cells]  # each kind of count, with its `series`
    series: list[Series]  # those of whole models come first
    whole: Array  # for each series, the same class of its whole model

    @staticmethod
    def of(cells: Cells, selection: Selection, keys: Sequence[str], today: int) -> Ledger:
        settings, codebooks, per_day = (
            selection.settings,
            selection.codebooks,
            DAY // selection.settings.step,
        )
        first = int(cells["window"].min()) // per_day
        day, arrival = ((cells["window"] + lag) // per_day - first for lag in (0, cells["lag"]))
        cells = cells.replace({"day": day, "arrival": arrival}).where(arrival < today - first)
        cells = _summed(cells, "day", "arrival", "model", *keys, "truth", "pred")
        models, position = kernel.distinct({"model": cells["model"]})
        names = [codebooks["model"].values[code] for code in models["model"]]
        cells, days = cells.replace({"model": position}), int(cells["arrival"].max()) + 1
        labels = settings.labels if len(settings.labels) > 2 else (None,)
        series: list[Series] = []
        whole: list[int] = []
        parts = []
        for key in (None, *keys):
            columns = ["model", key] if key else ["model"]
            part = _summed(cells, "day", "arrival", *columns, "truth", "pred")
            groups, group = kernel.distinct({name: part[name] for name in columns})
            kept = np.bincount(group, part["n"]) >= (ENOUGH if key else 0)
            if days * (len(series) + kept.sum() * len(labels)) > _ROOM:
                raise InputError(
                    "there are too many segments and classes to check at once: "
                    "choose some with by, where or model"
                )
            start = len(series) + (np.cumsum(kept) - 1) * len(labels)
            parts.append(part.replace({"series": start[group]}).where(kept[group]))
            for at in np.flatnonzero(kept):
                model = groups["model"][at]
                by, value = (
                    (key[3:], codebooks[key].values[groups[key][at]]) if key else (None, None)
                )
                series += [Series(names[model], by, value, label) for label in labels]
                whole += range(model * len(labels), (model + 1) * len(labels))
        flows = _flows(Cells.concat(parts).replace(dict.fromkeys(["model", *keys])), settings, days)
        return Ledger(settings, first, days, parts[0], flows, series, np.array(whole))

    def parts(self) -> Iterator[tuple[Array, Ledger]]:
        """Some series at a time, so that memory is bounded. Each part has the whole models."""
        wholes, size = self.is_whole.sum(), max(_AT_ONCE // self.days, 1)
        for start in range(wholes, max(len(self.series), wholes + 1), size):
            chosen = np.r_[:wholes, start : min(start + size, len(self.series))]
            place = np.full(len(self.series), -1)
            place[chosen] = np.arange(len(chosen))
            moved = {k: v.replace({"series": place[v["series"]]}) for k, v in self.flows.items()}
            flows = {kind: cells.where(cells["series"] >= 0) for kind, cells in moved.items()}
            series, whole = [self.series[at] for at in chosen], self.whole[chosen]
            yield chosen, dataclasses.replace(self, flows=flows, series=series, whole=whole)

    @property
    def shape(self) -> tuple[int, int]:
        return self.days, len(self.series)

    @property
    def is_whole(self) -> Array:
        return np.asarray(self.whole == np.arange(len(self.series)))

    @property
    def model(self) -> Array:
        """The position of each series' model."""
        return self.whole // _classes(self.settings)

    def daily(self, cells: Cells, values: Array) -> Array:
        """The sum of `values` for each day of arrival and series."""
        index = cells["arrival"] * self.shape[1] + cells["series"]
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
        busy = np.cumsum(self.rows[:, self.is_whole].any(1))[:, None]
        return np.asarray(busy - np.maximum.accumulate(busy * (self.rows > 0)) >= _IDLE)


def _classes(settings: Settings) -> int:
    """Of two classes, only the positive one is watched."""
    return len(settings.labels) if len(settings.labels) > 2 else 1


def _summed(cells: Cells, *keys: str) -> Cells:
    """With keys that are wide enough to do arithmetic on."""
    cells = cells.summed(keys)
    return cells.replace({key: cells[key].astype(np.int64) for key in keys})


def _flows(cells: Cells, settings: Settings, days: int) -> dict[str, Cells]:
    def of_class(cells: Cells, column: str) -> Cells:
        if _classes(settings) == 1:
            return cells.where(cells[column] == settings.positive)
        return cells.replace({"series": cells["series"] + cells[column]})

    today = cells.where(cells["arrival"] == cells["day"])
    born = _summed(today, "series", "day", "arrival", "pred")
    rows = _summed(born, "series", "day", "arrival")
    labelled = _labelled(cells, settings, days)
    right = labelled["truth"] == labelled["pred"]
    return {
        "rows": Cells.concat(
            [rows.replace({"series": rows["series"] + each}) for each in range(_classes(settings))]
        ),
        "alerts": of_class(born, "pred"),
        "visible alerts": of_class(cells.where(cells["truth"] != HIDDEN), "pred"),
        "tp": of_class(labelled.where(right), "truth"),
        "fn": of_class(labelled.where(~right), "truth"),
        "fp": of_class(labelled.where(~right), "pred"),
    }


def _labelled(cells: Cells, settings: Settings, days: int) -> Cells:
    """Silence is no arrival, so a watched class that is presumed counts once its rows are final."""
    is_watched = _classes(settings) > 1 or settings.presume == settings.pos_label
    if settings.presume is not None and settings.matures is not None and is_watched:
        cells = settings.presuming(cells)
        final = np.maximum(cells["arrival"], cells["day"] - (-settings.matures // DAY))
        presumed = cells["truth"] == settings.labels.index(settings.presume)
        cells = cells.replace({"arrival": np.where(presumed, final, cells["arrival"])})
    return cells.where((cells["truth"] >= 0) & (cells["arrival"] < days))


def trailing(values: Array, days: int) -> Array:
    """Each day's sum of the last `days`."""
    total = np.cumsum(values, 0)
    total[days:] -= total[:-days].copy()
    return total


def latest(mask: Array) -> Array:
    """The day after the latest one so far on which the mask was set, or 0."""
    return np.maximum.accumulate((mask.T * np.arange(1, len(mask) + 1)).T)
