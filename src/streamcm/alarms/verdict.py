"""The answer of a check: as a table, as JSON and in sentences."""

import dataclasses
import datetime as dt
import json
from collections.abc import Collection, Sequence
from typing import Any, Literal

import pyarrow as pa

from streamcm.alarms.episodes import Alarm
from streamcm.text import printable
from streamcm.timeline.settings import Settings
from streamcm.values import times
from streamcm.values.codebook import label_array


@dataclasses.dataclass(frozen=True)
class Verdict:
    """What `check` found.

    Attributes
    ----------
    status
        "alarm" while any alarm is going on; else "insufficient" if there are `problems`; else "ok".
    message
        The verdict in a sentence.
    alarms
        A row for each alarm, past or present, oldest first. docs/alarms.md lists the columns.
    problems
        Why the data cannot vouch for the model, in a sentence each.
    checked_until
        The end of the last day that was tested, if there is one.
    """

    status: Literal["ok", "alarm", "insufficient"]
    message: str
    alarms: pa.Table
    problems: tuple[str, ...] = ()
    checked_until: dt.datetime | None = None

    def to_json(self) -> str:
        """One object with these attributes. The alarms are a list of rows; times are ISO 8601."""
        fields = vars(self) | {"alarms": self.alarms.to_pylist()}
        return json.dumps(fields, indent=2, default=lambda time: f"{time:%Y-%m-%dT%H:%M:%SZ}")

    def __str__(self) -> str:
        lines = [f"{self.status}: {self.message}"]
        lines += [f"  {problem}" for problem in self.problems if problem != self.message]
        for row in self.alarms.to_pylist():
            state = "ongoing" if row["ongoing"] else f"ended {row['ended_at']:%Y-%m-%d}"
            lines.append(f"  raised {row['raised_at']:%Y-%m-%d}, {state}: {row['message']}")
        return "\n".join(map(printable, lines))


def conclude(
    alarms: pa.Table, problems: Sequence[str], watched: Sequence[str], until: int | None
) -> Verdict:
    """`until` is the day after the last one tested, counted from the epoch."""
    rest = alarms, tuple(problems), None if until is None else midnight(until)
    ongoing = alarms.filter(alarms["ongoing"]).to_pylist()
    if ongoing:
        order = ("recall", "precision", "alert_rate")
        worst = min(
            ongoing, key=lambda row: (order.index(row["metric"]), row["segment_by"] is not None)
        )
        more = len(ongoing) - 1
        others = f"; {more} more {'alarm is' if more == 1 else 'alarms are'} going on" * (more > 0)
        return Verdict("alarm", f"{worst['message'].removesuffix('.')}{others}.", *rest)
    if problems or until is None:
        return Verdict("insufficient", problems[0], *rest)
    names = " or ".join(filter(None, [", ".join(watched[:-1]), watched[-1]])).replace("_", " ")
    past = len(alarms)
    ended = f"; {past} earlier {'alarm has' if past == 1 else 'alarms have'} ended" * (past > 0)
    return Verdict("ok", f"No sign of trouble in {names} up to {date(until - 1)}{ended}.", *rest)


def midnight(day: int) -> dt.datetime:
    return times.to_datetime(day * times.DAY)


def date(day: int) -> str:
    return f"{midnight(day).day} {midnight(day):%B %Y}"


def table(alarms: Collection[Alarm], first: int, settings: Settings) -> pa.Table:
    """`first` is the ledger's first day."""
    alarms = sorted(
        alarms, key=lambda a: (a.raised, a.series.by is not None, str(a.series), a.metric, a.rule)
    )
    places = [alarm.series for alarm in alarms]

    def days(name: str, after: int) -> pa.Array:
        found = (getattr(alarm, name) for alarm in alarms)
        return pa.array(
            [d if d is None else midnight(first + d + after) for d in found], times.TIMESTAMP
        )

    def text(values: Any) -> pa.Array:
        return pa.array(values, pa.string())

    columns = {
        "raised_at": days("raised", 1),
        "since": days("since", 0),
        "ended_at": days("ended", 1),
        "ongoing": pa.array([alarm.ended is None for alarm in alarms], pa.bool_()),
        "metric": text(alarm.metric for alarm in alarms),
        "alarm_rule": text(alarm.rule for alarm in alarms),
        "model": text(place.model for place in places),
        "segment_by": text(place.by for place in places),
        **{name: text(p.value if p.by == name else None for p in places) for name in settings.by},
    }
    if len(settings.labels) > 2:
        positions = pa.array([settings.labels.index(place.label) for place in places], pa.int32())
        columns["label"] = label_array(settings.labels).take(positions)
    columns["baseline_value"] = pa.array([alarm.baseline for alarm in alarms], pa.float64())
    columns["current_value"] = pa.array([alarm.current for alarm in alarms], pa.float64())
    columns["message"] = text(_sentence(alarm, first) for alarm in alarms)
    return pa.table(columns)


def _sentence(alarm: Alarm, first: int) -> str:
    series = alarm.series
    what = alarm.metric.replace("_", " ").capitalize()
    if series.label is not None:
        what += f" for class {series.label}"
    if series.model is not None:
        what += f" of model {series.model}"
    if series.by is not None:
        what += f" where {series.by} is {'missing' if series.value is None else series.value}"
    was, now = _percentages(alarm.baseline, alarm.current)
    now, since = "about " * alarm.is_estimate + now, date(first + alarm.since)
    is_over = alarm.ended is not None
    when = f"starting on {since}" if is_over else f"since {since}"
    if alarm.rule == "floor":
        verb = "was" if is_over else "has been"
        return f"{what} {verb} under the floor of {was} {when}, at {now}."
    verbs = ("has risen", "rose") if alarm.current > alarm.baseline else ("has fallen", "fell")
    caveat = ", if positives are as common as before" * alarm.is_proxy
    return f"{what} {verbs[is_over]} from {was} to {now} {when}{caveat}."


def _percentages(was: float, now: float) -> tuple[str, str]:
    """With enough decimals to show the difference to about a tenth."""
    decimals = next((d for d in range(4) if abs(was - now) * 10 ** (d + 2) >= 5), 4)
    return f"{was:.{decimals}%}", f"{now:.{decimals}%}"
