"""The part of a Timeline that a question is about."""

import functools
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from streamcm.counts import kernel
from streamcm.counts.cells import Cells
from streamcm.counts.pile import Pile
from streamcm.errors import InputError
from streamcm.timeline import tables, what_if
from streamcm.timeline.query import Query
from streamcm.timeline.settings import Codebooks, Settings
from streamcm.values import times
from streamcm.values.codebook import brief
from streamcm.values.columns import Array
from streamcm.values.text import as_text


class Counted(Protocol):
    """What a Selection needs of a Timeline."""

    codebooks: Codebooks
    has_ids: bool
    latest_event: int | None

    @property
    def settings(self) -> Settings: ...

    def cells(self) -> Cells: ...

    def piles(self) -> tuple[Pile, Pile]: ...


class Selection:
    """`as_of`, `where` and `model` decide what is known. The range and `age` decide what is shown,
    so that what lies outside them can still teach how late labels come."""

    def __init__(self, timeline: Counted, query: Query) -> None:
        start, end, last, as_of, age, where, model = query
        settings, codebooks, decisions = timeline.settings, timeline.codebooks, timeline.cells()
        self.settings, self.codebooks, self.has_ids = settings, codebooks, timeline.has_ids
        self._decisions, self._scores = decisions, timeline.piles()[1]
        self._latest_event = timeline.latest_event
        self.as_of = None if as_of is None else settings.boundary(as_of, "as_of")
        self.age = None if age is None else times.whole_days(age, "age")
        self.start = None if start is None else settings.boundary(start, "start")
        self.end = None if end is None else settings.boundary(end, "end")
        if last is not None:
            windows, rest = divmod(times.duration(last, "last"), settings.step)
            if start is not None:
                raise InputError("give start or last, not both")
            if rest:
                raise InputError(
                    f"last is {last!r}: not a whole number of {times.spell(settings.step)} windows"
                )
            self.end = self.now if self.end is None else self.end
            self.start = self.end - windows
        if self.start is not None and self.end is not None and self.start > self.end:
            raise InputError(f"start {start!r} is after end {end!r}")
        self._pooled = isinstance(model, list | tuple | set)
        self._wanted = {self.key(name): values for name, values in (where or {}).items()}
        if model is not None:
            self._wanted["model"] = model
            known = codebooks["model"].values
            for name in model if self._pooled else [model]:
                if len(decisions) and as_text(name, "model") not in known:
                    raise InputError(
                        f"there is no model {name!r}: the models are {brief(known[1:])}"
                    )

    def key(self, segment: str) -> str:
        if segment not in self.settings.by:
            raise InputError(f"{segment!r} is not a segment: there are {list(self.settings.by)}")
        return f"by:{segment}"

    @property
    def has_late_labels(self) -> bool:
        return self.settings.matures is not None or self.has_ids or "lag" in self._decisions

    @functools.cached_property
    def now(self) -> int:
        """The first window of which nothing is known."""
        if self.as_of is not None:
            return self.as_of
        marks = (tables.latest(self._decisions, self.settings.step), self._latest_event)
        last = max((mark for mark in marks if mark is not None), default=times.now())
        return last // self.settings.step + 1

    @property
    def reached(self) -> int:
        """The time that has certainly passed."""
        return (self.now - (self.as_of is None)) * self.settings.step

    @property
    def has_where(self) -> bool:
        return bool(self._wanted.keys() - {"model"})

    def known(self, start: int | None = None) -> Cells:
        """The decisions of every model and segment that were known, from the window `start` on."""
        return self._known(self._decisions, start)

    def _known(self, cells: Cells, start: int | None = None) -> Cells:
        if start is not None:
            cells = cells.where(cells["window"] >= start)
        return (
            cells
            if self.as_of is None
            else cells.where(cells["window"] + cells["lag"] < self.as_of)
        )

    def codes(self, key: str) -> list[int] | None:
        """Those of the values that were chosen for "model" or a segment's key. None is all."""
        if key not in self._wanted:
            return None
        wanted, book = self._wanted[key], self.codebooks[key]
        values = wanted if isinstance(wanted, list | tuple | set) else [wanted]
        return [book.codes.get(book.spelled(value, "where"), -1) for value in values]

    def of_segments(self, cells: Cells) -> Cells:
        """The cells that `where` chooses."""
        for key in self._wanted.keys() - {"model"}:
            cells = cells.where(np.isin(cells[key], self.codes(key) or []))
        return cells

    def _chosen(self, cells: Cells, start: int | None) -> Cells:
        cells, models = self.of_segments(self._known(cells, start)), self.codes("model")
        return cells if models is None else cells.where(np.isin(cells["model"], models))

    def within(self, cells: Cells) -> Cells:
        """The cells inside the range and `age`."""
        return self.young(self.in_range(cells, self.start))

    def is_in_range(self, cells: Cells, start: int | None) -> Array:
        inside = np.ones(len(cells), bool) if start is None else cells["window"] >= start
        return inside if self.end is None else inside & (cells["window"] < self.end)

    def in_range(self, cells: Cells, start: int | None) -> Cells:
        return cells.where(self.is_in_range(cells, start))

    def young(self, cells: Cells) -> Cells:
        return cells if self.age is None else cells.where(cells["delay"] < self.age)

    def decisions(
        self, threshold: float | None, keys: Sequence[str], start: int | None = None
    ) -> Cells:
        """The chosen decisions from the window `start` on: as they were taken, or as they would
        be at `threshold`."""
        if threshold is None:
            return self._uncancelled(self._chosen(self._decisions, start))
        first, positive = self.settings.bins.first_alert(threshold), self.settings.positive

        def decided(cells: Cells) -> Cells:
            pred = ((cells["bin"] >= first) == bool(positive)).view(np.int8)
            return cells.replace({"pred": pred}).summed(
                ["window", *keys, "truth", "pred", "lag", "delay"]
            )

        cells = self.from_scores(decided, start)
        self.check_scored(self.within(cells))
        self.check_follows_score()
        return self._uncancelled(cells)

    def _uncancelled(self, cells: Cells) -> Cells:
        """A prediction that gave way to an earlier duplicate leaves cells that sum to nothing."""
        if cells["n"].min(initial=1) > 0:
            return cells
        groups, group = kernel.distinct({key: cells[key] for key in ("window", *self.codebooks)})
        return cells.where((kernel.add_up(group, cells["n"], len(groups["window"])) > 0)[group])

    def score_bins(self) -> Cells:
        """The score cells inside the range and `age`, by model, truth and bin."""
        return self.from_scores(
            lambda cells: self.within(cells).summed(["model", "truth", "bin"]), self.start
        )

    def from_scores(self, reduce: Callable[[Cells], Cells], start: int | None) -> Cells:
        """The chosen score cells from the window `start` on, reduced a piece at a time."""
        return Pile(reduce(self._chosen(chunk, start)) for chunk in self._scores.chunks()).whole()

    def check_scored(self, scored: Cells) -> None:
        rows = int(self.within(self._chosen(self._decisions, self.start))["n"].sum())
        if lacking := rows - int(scored["n"].sum()):
            raise InputError(
                f"{lacking:,} of these {rows:,} rows have no score, "
                "so their counts at another threshold are not known"
            )

    def check_follows_score(self) -> None:
        def scores(reduce: Callable[[Cells], Cells]) -> Cells:
            return self.from_scores(lambda cells: reduce(self.within(cells)), self.start)

        decisions = self.within(self._chosen(self._decisions, self.start))
        what_if.check_follows_score(decisions, scores, self.settings)

    def check_one_model(self, cells: Cells) -> None:
        codes = kernel.distinct({"model": cells["model"]})[0]["model"]
        if len(codes) > 1 and not self._pooled:
            names = [self.codebooks["model"].values[code] for code in codes]
            raise InputError(
                f"there are several models, {brief(names)}, which may have scored the same rows: "
                "choose a model, or pool them with a list"
            )
