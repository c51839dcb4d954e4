"""The live page's address, which holds all that the reader has chosen."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import parse_qsl, urlencode

from streamcm.errors import InputError
from streamcm.report import explanation
from streamcm.report.contents import Contents, Visit
from streamcm.report.figures import Reading, Row
from streamcm.report.scope import Name, Period
from streamcm.store.store import Store
from streamcm.timeline.query import Query
from streamcm.values import times

NONE = "(none)"  # stands for the unnamed model, and for a segment's missing value
OUTCOMES = frozendict(
    fn="Missed", fp="Wrongly blocked", tp="Caught", unreviewed="Alerts not yet reviewed"
)
_WHERE = "where."
_PERIOD = ("start", "end", "last")
_OPTIONS = (*_PERIOD, "as_of", "model", "every", "tz")  # of `render`
_THRESHOLDS = ("threshold", "threshold-2", "threshold-3")  # of the models that are shown in full
_KNOWN = (*_OPTIONS, *_THRESHOLDS, "since", "explain", "label", "outcome")


class Address:
    """Parameters that it does not know are ignored. A blank one undoes the server's default.

    `defaults` are the options of `serve`. The segments that they choose cannot be left.
    """

    outcomes, metrics = OUTCOMES, explanation.METRICS

    def __init__(self, query: str, defaults: Mapping[str, Any]) -> None:
        self.defaults, self.fixed = defaults, defaults.get("where") or {}
        self.parameters = {
            name: value
            for name, value in parse_qsl(query, keep_blank_values=True)
            if name in _KNOWN or name.startswith(_WHERE)
        }
        if self.parameters.get("start"):  # a form sends both
            self.parameters.pop("last", None)

    def __getitem__(self, name: str) -> str:
        """What is in force, as text."""
        is_replaced = name in _PERIOD and self.parameters.keys() & _PERIOD
        default = None if is_replaced else self.defaults.get(name)
        return self.parameters.get(name, "" if default is None else str(default))

    @property
    def preset(self) -> list[str]:
        """The parameters that mean something when they are blank."""
        return [name for name in _OPTIONS if self.defaults.get(name) is not None]

    def contents(self, store: Store) -> Contents:
        given = self.parameters
        options = dict(self.defaults) | (dict.fromkeys(_PERIOD) if given.keys() & _PERIOD else {})
        options |= {name: given[name] or None for name in _OPTIONS if name in given}
        options["tz"] = options.get("tz") or "UTC"
        if options.get("model") == NONE:
            options["model"] = [None]
        where = {
            name.removeprefix(_WHERE): [None, NONE] if value == NONE else value
            for name, value in given.items()
            if name.startswith(_WHERE) and value and name.removeprefix(_WHERE) not in self.fixed
        }
        options["where"] = where | dict(self.fixed) or None
        visit = self._visit(bool(options.pop("ids", False)))
        contents = Contents(store, visit, **options)
        selection = contents.scope.timeline.select(Query(where=where))
        for by, value in where.items():
            if selection.codes(selection.key(by)) == [-1]:
                raise InputError(f"there is no {by} {value!r}")
        return contents

    def _visit(self, ids: bool) -> Visit:
        thresholds = []
        for name in _THRESHOLDS:
            with contextlib.suppress(ValueError):  # the page says so itself
                thresholds.append(float(self[name]))
        return Visit(
            clock=times.now(),
            since=self["since"] or None,
            metric=self._one_of("explain", self.metrics),
            label=self["label"] or None,
            thresholds=thresholds,
            outcome=self._one_of("outcome", self.outcomes),
            ids=ids,
        )

    def _one_of(self, name: str, known: Any) -> str | None:
        if self[name] and self[name] not in known:
            raise InputError(f"{name} is {self[name]!r}; expected one of {', '.join(known)}")
        return self[name] or None

    def link(
        self, path: str = "./", where: Mapping[str, Any] = frozendict(), **changes: Any
    ) -> str:
        """This address with some changes. A parameter that is set to None goes."""
        changes |= {_WHERE + by: _spelled(value) for by, value in where.items()}
        query = urlencode({k: v for k, v in (self.parameters | changes).items() if v is not None})
        return f"{path}?{query}" if query else path

    def spelled(self, values: Sequence[Name]) -> list[tuple[str, Name]]:
        """Each model or segment value, after its text in the address."""
        return [(_spelled(value), value) for value in values]

    def of_segment(self, segment: Reading, period: Period, names_model: bool) -> str:
        """Where a segment is explained over the same days, and its payments are listed."""
        return self.link(
            where={segment.keys["segment_by"]: segment.keys["segment"]},
            model=_spelled(segment.model) if names_model else self.parameters.get("model"),
            since=times.iso(period.start),
            explain=self["explain"] or "recall",
            label=segment.keys.get("label"),
            outcome=self["outcome"] or "fn",
        )

    def of_alarm(self, alarm: Row, step: int) -> str:
        """The same for an alarm or a warning, over the time that it lasted."""
        since = times.instant(alarm["since"], "since") // step * step
        ended = alarm["ended_at"] and -(-times.instant(alarm["ended_at"], "end") // step) * step
        where = {alarm["segment_by"]: alarm["segment"]} if alarm["segment_by"] else {}
        metric, changes = explanation.metric_of(alarm), dict[str, Any]()
        if alarm["alarm_rule"] == "whole":  # it is not about the chosen segments
            changes = {name: None for name in self.parameters if name.startswith(_WHERE)}
        return self.link(
            where=where, model=_spelled(alarm["model"]), since=times.iso(since), start=None,
            last="", end=ended and times.iso(ended), explain=metric, label=alarm.get("label"),
            outcome="fp" if metric == "precision" else "fn", **changes,
        )  # fmt: skip


def _spelled(value: Name) -> str:
    return NONE if value is None else value
