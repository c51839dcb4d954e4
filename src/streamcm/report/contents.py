"""All that a report says. Each part is worked out when it is first asked for."""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from streamcm import threads
from streamcm.alarms import Verdict, check
from streamcm.errors import InputError
from streamcm.report import breakdowns, charts, explanation, standing
from streamcm.report.figures import Reading, Row
from streamcm.report.scope import Name, Period, Scope
from streamcm.report.standing import Standing
from streamcm.report.what_if import WhatIf, what_if
from streamcm.store.store import Store
from streamcm.timeline.query import Query
from streamcm.timeline.timeline import Timeline
from streamcm.values import periods, times
lazy from streamcm.analysis.compare import Comparison, compare

# These keep the page readable. `room` is the share of the usual points and segments that fits.
_MODELS_IN_FULL, _MODELS_LISTED, _SEGMENTS, _PAYMENTS = 3, 12, 1000, 50


class Visit(NamedTuple):
    """What only the live page has. A file has the defaults."""

    clock: int | None = None  # the present
    since: Any = None  # the start of the headline's period
    metric: str | None = None  # to explain
    label: str | None = None  # the class to explain
    thresholds: Sequence[float] = ()  # those that were typed
    outcome: str | None = None  # of the payments to list
    ids: bool = False


class Contents:
    """The keywords are those of `render`."""

    def __init__(
        self, source: Timeline | Store, visit: Visit, /, *, start: Any = None, end: Any = None,
        last: Any = None, as_of: Any = None, where: Mapping[str, Any] | None = None,
        model: Any = None, every: Any = None, tz: Any = "UTC", title: str | None = None,
        currency: str | None = None, **rules: Any,
    ) -> None:  # fmt: skip
        if not isinstance(source, Timeline | Store):
            raise InputError(f"a report takes a Store or a Timeline, not a {type(source).__name__}")
        self.scope = Scope(source, Query(start, end, last, as_of, None, where, model), tz)
        self.title, self.currency = title or "Model report", currency
        self.is_closed = end is not None and self.scope.period.end < self.scope.now
        self.visit, self.room, self._every, self._rules = visit, 1.0, every, rules
        self._segments: dict[str, list[Reading]] = {}
        self._what_ifs: dict[Name, WhatIf | None] = {}

    def prepare(self) -> None:
        """Work out the dearest parts of the page side by side."""
        by, standings = self.scope.settings.by, self.standings
        self.scope.since(self.recent).cells()  # both need it
        lanes: list[Iterator[Any]] = [map(self.segments, by), map(self.what_if, standings)]
        list(threads.in_order(list, lanes))

    @functools.cached_property
    def verdict(self) -> Verdict:
        """A period that is over is judged as it stood at its end, not by what happened later."""
        scope, query = self.scope, self.scope.query
        source = scope.source if self.is_closed else scope.timeline
        as_of = times.to_datetime(scope.period.end) if self.is_closed else query.as_of
        return check(source, as_of=as_of, where=query.where, model=query.model, **self._rules)

    @functools.cached_property
    def incidents(self) -> list[Row]:
        return standing.incidents(self.scope, self.verdict)

    @functools.cached_property
    def freshness(self) -> standing.Freshness:
        is_past = self.scope.query.as_of is not None
        return standing.freshness(self.scope, self.scope.now if is_past else self.visit.clock)

    @functools.cached_property
    def banner(self) -> standing.Banner:
        """With `max_lag`, the verdict itself says whether the predictions have stopped."""
        is_judged = self.is_closed or self._rules.get("max_lag") is not None
        silence = None if is_judged else self.freshness.silence(self.scope.settings.step)
        return standing.banner(self.scope, self.verdict, self.standings, silence)

    @functools.cached_property
    def newest_models(self) -> list[Name]:
        active = self.scope.active
        return sorted(active, key=lambda m: (-active[m].end, -active[m].start, m is None, m or ""))

    @functools.cached_property
    def models(self) -> list[Name]:
        """Those that are shown in full, oldest first."""
        lives, chosen = self.scope.lives, self.newest_models[:_MODELS_IN_FULL]
        return sorted(chosen, key=lambda m: (lives[m].start // times.DAY, m is None, m or ""))

    @functools.cached_property
    def recent(self) -> Period:
        return standing.recent(self.scope, self.visit.since, self.incidents)

    @functools.cached_property
    def standings(self) -> list[Standing]:
        return standing.standings(self.scope, self.models, self.recent)

    @functools.cached_property
    def wholes(self) -> list[Reading]:
        """Each model over the whole period."""
        return standing.overall(self.scope, self.newest_models[:_MODELS_LISTED], self.scope.period)

    @property
    def every(self) -> str:
        lines = len(self.models) * (1 if self.scope.is_binary else 3)
        return charts.grain(self.scope, self._every, self.room / max(lines / 2, 1))

    @property
    def is_every_longer(self) -> bool:
        return self._every is not None and self.every != periods.Span.of(self._every, "every").text

    def series(self) -> list[Reading]:
        readings = self.scope.readings(self.models, self.scope.charted, self.every)
        return sorted(readings, key=lambda each: self.models.index(each.model))

    def chart_groups(self) -> tuple[list[charts.Group], list[charts.Group]]:
        """Those of recall and precision, and those of money and volume."""
        plotter = charts.Plotter(self.scope, self.series(), self.every, self.incidents[:50])
        return plotter.quality(), plotter.volume()

    def classes(self, model: Name) -> list[Reading]:
        """In the recent period, with the worst recall first."""
        readings = self.scope.readings([model], self.recent)
        return sorted(readings, key=lambda each: each.figures["recall"].high or 2)

    def segments(self, by: str) -> list[Reading]:
        """Of the recent period. A class that a segment never has or predicts is left out."""
        if by not in self._segments:
            self._segments[by] = [
                each
                for each in self.scope.readings(self.models, self.recent, by=by)
                if self.scope.is_binary or each.row["alerts"] or each.row["fn"]
            ]
        return self._segments[by]

    def ranking(self, model: Name, by: str) -> breakdowns.Ranking | None:
        segments = [each for each in self.segments(by) if each.model == model]
        if len({each.keys["segment"] for each in segments}) < 2:
            return None
        most = _SEGMENTS * self.room / len(self.standings) / len(self.scope.settings.by)
        return breakdowns.ranking(segments, self.classes(model), max(int(most), 5))

    def matrix(self, model: Name) -> breakdowns.Matrix | None:
        return breakdowns.matrix(self.scope, model, self.scope.period)

    def what_if(self, of: Standing) -> WhatIf | None:
        if self.scope.is_binary and of.model not in self._what_ifs:
            self._what_ifs[of.model] = what_if(self.scope, of, self.visit.thresholds)
        return self._what_ifs.get(of.model)

    @functools.cached_property
    def comparisons(self) -> list[Comparison]:
        """Each newer model against the oldest, where they ran side by side."""
        scope, comparisons = self.scope, []
        asked = {k: v for k, v in scope.query._asdict().items() if k not in ("age", "model")}
        for each in self.standings[1:] if scope.is_binary else ():
            champion = self.standings[0].model
            if scope.lives[each.model].inside(scope.lives[champion]).length >= times.DAY:
                with contextlib.suppress(InputError):  # they shared no day of this period
                    comparisons.append(compare(scope.source, champion, each.model, **asked))
        return comparisons

    def is_in_alarm(self, model: Name, metric: str) -> bool:
        """Of its own, and not of a segment or of the whole of which the page shows a part."""
        wanted = {"model": model, "metric": metric, "level": "alarm", "segment_by": None}
        return any(row["ongoing"] and wanted.items() <= row.items() for row in self.incidents)

    def causes(self, of: Standing) -> explanation.Explanation | None:
        asked = self.visit.metric, self.visit.label
        return explanation.of_change(self.scope, of, self.incidents, *asked)

    @property
    def can_list_payments(self) -> bool:
        scope = self.scope
        is_live = self.visit.clock is not None
        return is_live and scope.timeline.has_ids and scope.is_binary and not scope.is_empty

    @functools.cached_property
    def payments(self) -> list[Row]:
        """The largest of the recent period, if the live page was asked for them."""
        store, choices = self.scope.source, self.scope.choices(self.models, self.recent)
        if not (isinstance(store, Store) and self.can_list_payments and self.visit.outcome):
            return []
        table = store.rows(self.visit.outcome, top=_PAYMENTS, **choices)
        return list((table if self.visit.ids else table.drop_columns("id")).to_pylist())

    def values(self, by: str) -> list[Name]:
        """Those that a segment column has had, sorted."""
        key = self.scope.settings.segments[self.scope.settings.by.index(by)]
        values = sorted(filter(None, self.scope.timeline.codebooks[key].values))
        is_missing = not self.scope.since(self.recent).cells()[key].all()
        return [*values, *[None] * is_missing]
