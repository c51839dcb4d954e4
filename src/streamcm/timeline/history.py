"""From a Timeline's cells to the Ledger that the model reads."""

import functools
from collections.abc import Sequence

import numpy as np

from streamcm.counts import kernel
from streamcm.counts.cells import Cells
from streamcm.counts.kernel import Columns
from streamcm.counts.schema import HIDDEN, SUMS
from streamcm.outlook import ledger
from streamcm.outlook.ledger import Ledger, grid, latest, lines_of_succession
from streamcm.outlook.model import Outlook
from streamcm.timeline.selection import Selection
from streamcm.timeline.settings import Settings
from streamcm.values.columns import Array
from streamcm.values.times import DAY

_LEARNT_FROM = 91  # days of history, beyond those whose labels may still come
_UNSTATED = 120  # days that a label is taken to need at most, where `matures` does not say


def horizon(settings: Settings) -> int:
    """The days on which a day's labels can come, its own included."""
    return 1 + (_UNSTATED if settings.matures is None else -(-settings.matures // DAY))


def history_needed(settings: Settings, has_late_labels: bool = True) -> int:
    """How long before a period's start `metrics` looks, in microseconds.

    The windows from then up to the present give the same figures as the whole history does.
    """
    return (_LEARNT_FROM + has_late_labels * horizon(settings)) * DAY


class History:
    """Whole days, which end just before the window `end`.

    Each line of models in `cells` is a whole. Each of the `groupings`, which are lists of segment
    keys, splits the cells of `parts` into more series.
    """

    def __init__(
        self,
        selection: Selection,
        cells: Cells,
        parts: Cells,
        groupings: Sequence[Sequence[str]],
        end: int,
    ) -> None:
        self.settings = selection.settings
        self._per_day = DAY // self.settings.step
        self.days = -(-(end - int(cells["window"].min())) // self._per_day)
        self.start = end - self.days * self._per_day  # a window
        wholes = self._by_day(cells, [])
        shape = self.days, len(selection.codebooks["model"])
        self.rows = grid(shape, wholes["window"], wholes["model"], wholes["n"])  # by model's code
        self.models = np.flatnonzero(self.rows.any(0))
        lines = lines_of_succession(self.rows[:, self.models])
        used = np.unique(lines[self.rows[:, self.models] != 0])
        self.line = np.zeros(shape, np.int64)  # by day and model's code
        self.line[:, self.models] = np.searchsorted(used, lines).clip(0, len(used) - 1)

        self._levels = [(wholes, self.line_of(wholes["window"], wholes))]
        self.groups: list[Columns] = [{"line": np.arange(len(used))}]  # the keys of each series
        for keys in groupings:
            part = self._by_day(parts, keys)
            line = {"line": self.line_of(part["window"], part)}
            group, series = kernel.distinct(line | {key: part[key] for key in keys})
            self._levels.append((part, series + sum(len(each["line"]) for each in self.groups)))
            self.groups.append(group)

    @staticmethod
    def recent(selection: Selection, keys: Sequence[str] = ()) -> History | None:
        """What expected values learn from, with a part for each combination of the segment keys.
        None if there is nothing."""
        start = selection.now - history_needed(selection.settings) // selection.settings.step
        cells = selection.known(start)
        cells = cells.where(cells["window"] < selection.now)
        groupings = [keys] if keys or selection.has_where else []
        parts = selection.of_segments(cells)  # the wholes teach, whatever `where` says
        return (
            History(selection, cells, parts, groupings, selection.now) if cells["n"].sum() else None
        )

    def day_of(self, cells: Cells) -> Array:
        return np.asarray((cells["window"] - self.start) // self._per_day)

    def by_whole_days(self, cells: Cells, more: Sequence[str]) -> Cells:
        """Summed as far as `locate` and some more keys allow. A day is in its first window."""
        segments = [key for key in self.groups[-1] if key != "line"]
        days = cells.replace({"window": self.day_of(cells)})
        days = days.summed(["window", *more, "model", *segments, "truth", "pred"])
        return days.replace({"window": days["window"] * self._per_day + self.start})

    def _by_day(self, cells: Cells, segments: Sequence[str]) -> Cells:
        day = self.day_of(cells)
        lag = (cells["window"] + cells["lag"] - self.start) // self._per_day - day
        cells = summed(cells.replace({"window": day, "lag": lag}), segments)
        return cells.where((cells["window"] >= 0) & (cells["window"] + cells["lag"] < self.days))

    def line_of(self, day: Array, cells: Cells) -> Array:
        return np.asarray(self.line[day, cells["model"]])

    def codes_of(self, series: int) -> dict[str, int]:
        """Its "line", and the code of each of its segments."""
        for group in self.groups:
            if series < len(group["line"]):
                break
            series -= len(group["line"])
        return {key: int(codes[series]) for key, codes in group.items()}

    def locate(self, cells: Cells) -> tuple[Array, Array]:
        """Each cell's day, and its series in the last of the groupings, or −1 if it has none."""
        day, group, size = self.day_of(cells), self.groups[-1], len(self.groups[-1]["line"])
        inside = (day >= 0) & (day < self.days)
        keys = {key: cells[key] for key in group if key != "line"}
        keys["line"] = self.line_of(day * inside, cells)
        _, place = kernel.distinct({key: np.concatenate([group[key], keys[key]]) for key in group})
        series = np.full(len(place), -1)
        series[place[:size]] = np.arange(self.ledger.size - size, self.ledger.size)
        return day, np.where(inside, series[place[size:]], -1)

    @functools.cached_property
    def serving(self) -> Array:
        """By day and whole, the code of the model that made most of its latest predictions."""
        serving, most = np.zeros((2, self.days, len(self.groups[0]["line"])), np.int64)
        for model in self.models:
            day = np.flatnonzero(self.rows[:, model] > most[range(self.days), self.line[:, model]])
            serving[day, self.line[day, model]] = model
            most[day, self.line[day, model]] = self.rows[day, model]
        return np.take_along_axis(serving, np.maximum(latest(most > 0), (most > 0).argmax(0)), 0)

    def ledger_of(self, label: int) -> Ledger:
        """With the class at this position as the positive one."""
        entries = [
            {
                "outcome": outcomes(cells, label),
                "series": series,
                "day": cells["window"],
                "arrival": cells["window"] + cells["lag"],
                **{name: cells[name] for name in SUMS if name in cells or name == "n"},
            }
            for cells, series in self._levels
        ]
        return Ledger.of(self.days, np.concatenate([g["line"] for g in self.groups]), entries)

    @functools.cached_property
    def ledger(self) -> Ledger:
        return self.ledger_of(self.settings.positive)

    @functools.cached_property
    def outlook(self) -> Outlook:
        return Outlook(self.ledger, horizon(self.settings), self._launch)

    @property
    def _launch(self) -> Array:
        return np.asarray(latest(self.serving != self.serving[-1])[-1] + 1)

    def expected_recall(self, series: int, since: int) -> float | None:
        """From that day on, as `metrics` has it. None if it is too early to say."""
        whole = self.ledger.whole[series]
        own = self.ledger.only(np.unique([whole, series]))
        start = max(self.days - history_needed(self.settings) // DAY, 0)
        launch = (self._launch[[whole]] - start).clip(0)
        outlook = Outlook(own.only(np.arange(own.size), start), horizon(self.settings), launch)
        if any(x.applies[-1] for x in outlook.too_early(self.settings.matures is not None)):
            return None
        caught, missed = (
            own.daily(kind)[since:, -1].sum() + to_come.mean[max(since - start, 0) :, -1].sum()
            for kind, to_come in outlook.to_come().items()
        )
        return float(caught / (caught + missed))


def outcomes(cells: Cells, label: int) -> Array:
    """The Ledger's code for each cell."""
    truth = cells["truth"]
    known = np.where(truth < 0, truth - HIDDEN, ledger.PASSED + (truth == label))
    return np.asarray(known + ledger.BLOCKED * (cells["pred"] == label), np.int8)


def summed(cells: Cells, segments: Sequence[str]) -> Cells:
    """Over all other segments. Those with no lag are most, and dense enough to need no sorting."""
    keys, is_late = ["window", "model", *segments, "truth", "pred", "lag"], cells["lag"] > 0
    if "lag" not in cells:
        return cells.summed(keys)
    prompt = cells.replace({"lag": is_late.view(np.int8)}).summed(keys)
    parts = prompt.where(prompt["lag"] == 0), cells.where(is_late).summed(keys)
    return Cells.concat([part for part in parts if len(part)] or [cells])
