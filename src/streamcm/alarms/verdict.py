"""The answer of a check: as tables, as JSON and in sentences."""

import dataclasses
import datetime as dt
import hashlib
import json
from collections import Counter
from typing import Any, Literal, NamedTuple

import pyarrow as pa

from streamcm.alarms.incidents import NEVER, Incident
from streamcm.text import html_lines, printable
from streamcm.timeline.settings import Settings, column_name
from streamcm.values import times
from streamcm.values.codebook import label_array
from streamcm.values.labels import Label

type Row = dict[str, Any]

_ORDER = ("predictions", "alerts", "recall", "precision", "alert_rate")  # the gravest first
_COLUMNS = {
    "id": pa.string(),
    **dict.fromkeys(("raised_at", "since", "ended_at"), times.TIMESTAMP),
    "ongoing": pa.bool_(),
    **dict.fromkeys(("ended_as", "metric", "alarm_rule", "model", "segment_by"), pa.string()),
}
_VALUES = {"baseline_value": pa.float64(), "current_value": pa.float64(), "message": pa.string()}


@dataclasses.dataclass(frozen=True)
class Verdict:
    """What `check` found.

    Attributes
    ----------
    status
        "alarm" or "warning" while one is going on; else "insufficient" if there are `problems`;
        else "ok".
    message
        The verdict in a sentence or two.
    alarms, warnings
        A row for each, past or present, oldest first. docs/alarms.md lists the columns.
    problems
        Why the data cannot vouch for the model, in a sentence each.
    checked_until
        The end of the last day that was tested, if there is one.
    """

    status: Literal["ok", "warning", "alarm", "insufficient"]
    message: str
    alarms: pa.Table
    warnings: pa.Table
    problems: tuple[str, ...] = ()
    checked_until: dt.datetime | None = None

    def to_json(self) -> str:
        """One object with these attributes. Tables are lists of rows; times are ISO 8601."""
        tables = {"alarms": self.alarms.to_pylist(), "warnings": self.warnings.to_pylist()}
        return json.dumps(
            vars(self) | tables, indent=2, default=lambda t: f"{t:%Y-%m-%dT%H:%M:%SZ}"
        )

    def __str__(self) -> str:
        lines = [f"{self.status}: {self.message}"]
        lines += [f"  {problem}" for problem in self.problems if problem != self.message]
        rows = [
            ("warning", row) for row in self.warnings.to_pylist() if row["ended_as"] != "confirmed"
        ]
        rows += [("alarm", row) for row in self.alarms.to_pylist()]
        for level, row in sorted(rows, key=lambda pair: pair[1]["raised_at"]):
            state = (
                "ongoing"
                if row["ongoing"]
                else f"ended {row['ended_at']:%Y-%m-%d} ({row['ended_as']})"
            )
            lines.append(f"  {level} raised {row['raised_at']:%Y-%m-%d}, {state}: {row['message']}")
        return "\n".join(map(printable, lines))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return html_lines(str(self).splitlines())


class Place(NamedTuple):
    """One class of one model, as a whole or in one value of one segment column."""

    model: str | None
    segment_by: str | None
    value: str | None
    label: Label | None  # None where there are only two classes

    def __str__(self) -> str:
        value = "missing" if self.value is None else self.value
        return (
            f" for class {self.label}" * (self.label is not None)
            + f" of model {self.model}" * (self.model is not None)
            + f" where {self.segment_by} is {value}" * (self.segment_by is not None)
        )


@dataclasses.dataclass
class Findings:
    """Days are counted from the epoch. `until` is the day after the last one tested."""

    alarms: list[Row] = dataclasses.field(default_factory=list)
    warnings: list[Row] = dataclasses.field(default_factory=list)
    problems: list[str] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)  # which go with an "ok"
    until: int | None = None
    scope: str = ""  # the segments that were asked about
    _numbers: Counter[str] = dataclasses.field(default_factory=Counter)

    def _id(self, place: Place, incident: Incident) -> str:
        """Labels that come with earlier times can move an incident by some days. So it is known
        by its month and its number in that month, and only a gap by its very start."""
        when = date(incident.since) if incident.rule == "gap" else f"{moment(incident.raised):%Y%m}"
        key = json.dumps([self.scope, *place, incident.metric, incident.rule == "floor", when])
        self._numbers[key] += 1
        return hashlib.sha256(f"{key}{self._numbers[key]}".encode()).hexdigest()[:12]

    def add(self, place: Place, incident: Incident) -> None:
        """In the order of their raising. A warning and the alarm that confirms it share an id."""
        shared = place._asdict() | {
            "id": self._id(place, incident),
            "since": moment(incident.since),
            "metric": incident.metric,
            "baseline_value": float(incident.baseline),
            "current_value": float(incident.current),
        }

        def row(raised: float, ended: float, ended_as: str, rule: str, message: str) -> Row:
            return shared | {
                "raised_at": moment(raised),
                "ended_at": moment(ended),
                "ongoing": ended >= NEVER,
                "ended_as": ended_as if ended < NEVER else None,
                "alarm_rule": rule,
                "message": message,
            }

        if incident.alarmed < NEVER:
            message = _alarm(place, incident)
            self.alarms.append(
                row(incident.alarmed, incident.ended, incident.ended_as, incident.rule, message)
            )
        if incident.raised < incident.alarmed:
            end = (
                (incident.alarmed, "confirmed")
                if incident.alarmed < NEVER
                else (incident.ended, incident.ended_as)
            )
            self.warnings.append(
                row(incident.raised, *end, "baseline", _warning(place, incident, end[0] < NEVER))
            )


def inherited(of_whole: list[Row], own: list[Row]) -> list[Row]:
    """The whole model's alarms, as warnings for a segment that has none like them."""
    metrics = {row["metric"] for row in own if row["ongoing"]}
    return [
        row | {"alarm_rule": "whole", "message": f"The whole model is in alarm. {row['message']}"}
        for row in of_whole
        if row["ongoing"] and row["metric"] not in metrics
    ]


def conclude(findings: Findings, settings: Settings) -> Verdict:
    alarms, warnings = (_table(rows, settings) for rows in (findings.alarms, findings.warnings))
    until = findings.until and moment(findings.until)
    rest = alarms, warnings, tuple(findings.problems), until or None
    levels: dict[Literal["alarm", "warning"], list[Row]] = {
        "alarm": findings.alarms,
        "warning": findings.warnings,
    }
    for level, rows in levels.items():
        if ongoing := [row for row in rows if row["ongoing"]]:
            worst = min(
                ongoing,
                key=lambda r: (
                    _ORDER.index(r["metric"]),
                    r["segment_by"] is not None,
                    r["raised_at"],
                ),
            )
            more = len(ongoing) - 1
            others = f" {more} more {level}{' is' if more == 1 else 's are'} going on." * (more > 0)
            return Verdict(level, worst["message"] + others, *rest)
    if findings.problems or findings.until is None:
        return Verdict("insufficient", findings.problems[0], *rest)
    past = len(alarms)
    ended = f"; {past} earlier {'alarm has' if past == 1 else 'alarms have'} ended" * (past > 0)
    passed = (
        f"No sign of trouble in recall, precision or alert rate up to {date(findings.until - 1)}"
    )
    return Verdict("ok", " ".join([f"{passed}{ended}.", *findings.notes]), *rest)


def moment(day: float) -> dt.datetime | None:
    return times.to_datetime(round(day * 86_400) * times.SECOND) if day < NEVER else None


def date(day: float) -> str:
    """With the time of day, unless that is midnight."""
    time = times.to_datetime(round(day * 86_400) * times.SECOND)
    return f"{time.day} {time:%B %Y}" + f", {time:%H:%M} UTC" * (time.time() != dt.time())


def _table(rows: list[Row], settings: Settings) -> pa.Table:
    rows = sorted(rows, key=lambda r: (r["raised_at"], r["segment_by"] is not None, r["message"]))
    columns = {name: pa.array([row[name] for row in rows], kind) for name, kind in _COLUMNS.items()}
    taken = [*_COLUMNS, *_VALUES, *["label"] * (len(settings.labels) > 2)]
    for by in settings.by:
        values = [row["value"] if row["segment_by"] == by else None for row in rows]
        columns[column_name(by, [*taken, *columns])] = pa.array(values, pa.string())
    if len(settings.labels) > 2:
        at = [None if row["label"] is None else settings.labels.index(row["label"]) for row in rows]
        columns["label"] = label_array(settings.labels).take(pa.array(at, pa.int32()))
    return pa.table(
        columns | {k: pa.array([row[k] for row in rows], kind) for k, kind in _VALUES.items()}
    )


def _alarm(place: Place, incident: Incident) -> str:
    is_over, since = incident.ended < NEVER, date(incident.since)
    if incident.rule == "gap":
        is_open = incident.decided_by >= NEVER
        when = (
            f"have come since {since}"
            if is_open
            else f"came between {since} and {date(incident.decided_by)}"
        )
        return f"No {incident.metric}{place} {when}, when about {incident.baseline:,.0f} were due."
    when = f"starting on {since}" if is_over else f"since {since}"
    if incident.rule == "halved":
        verb = "fell" if is_over else "have fallen"
        before = incident.catches[0]
        after = before * incident.current / incident.baseline
        return f"Catches{place} {verb} from {_rate(before)} to {_rate(after)} a day {when}."
    what = incident.metric.replace("_", " ").capitalize() + str(place)
    was, now = _percentages(incident.baseline, incident.current)
    now = "about " * bool(incident.is_estimate) + now
    if incident.rule == "floor":
        return (
            f"{what} {'was' if is_over else 'has been'} under the floor of {was} {when}, at {now}."
        )
    verbs = (
        ("has risen", "rose") if incident.current > incident.baseline else ("has fallen", "fell")
    )
    return f"{what} {verbs[is_over]} from {was} to {now} {when}."


def _warning(place: Place, incident: Incident, is_over: bool) -> str:
    if incident.metric != "recall":
        return _alarm(place, incident)
    before, now = map(_rate, incident.catches)
    caught = f"caught{str(place).replace(' of model ', ' by model ', 1)}: {now} a day"
    if is_over:
        return (
            f"Fewer positives were {caught} against {before}, starting on {date(incident.since)}."
        )
    tell = f" by about {date(incident.decided_by)}" if incident.decided_by < NEVER else ""
    return (
        f"Fewer positives are being {caught} against {before}, since {date(incident.since)}. "
        f"Either recall fell or there are fewer to catch; labels on the other rows will tell{tell}."
    )


def _rate(value: float) -> str:
    return f"{value:,.{int(value < 10)}f}"


def _percentages(was: float, now: float) -> tuple[str, str]:
    """With enough decimals to show the difference to about a tenth."""
    decimals = next((d for d in range(4) if abs(was - now) * 10 ** (d + 2) >= 5), 4)
    return f"{was:.{decimals}%}", f"{now:.{decimals}%}"
