"""One run over a selection: its gaps, its whole models, and then their segments."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from streamcm import threads
from streamcm.alarms import floors, gaps, rates, recall, vouching
from streamcm.alarms.incidents import NEVER, Follower, Incident
from streamcm.alarms.rules import Rules
from streamcm.alarms.verdict import Findings, Place, date
from streamcm.alarms.watch import Watch
from streamcm.counts.cells import Cells
from streamcm.counts.schema import SEGMENT
from streamcm.outlook.ledger import AGES, ENOUGH, Ledger
from streamcm.outlook.unknowns import UNTIMED
from streamcm.timeline.history import History, horizon, summed
from streamcm.timeline.selection import Selection
from streamcm.timeline.strays import is_stray
from streamcm.values import times
from streamcm.values.columns import Array
from streamcm.values.times import DAY

_SEGMENT_AGES = np.array([0, 1, 3, 7, 14, 28, 56, 120])
_SEGMENT_DAYS, _AT_ONCE = 365, 50  # how far back segments are tested, and how many at a time


def inspect(selection: Selection, keys: Sequence[str], rules: Rules) -> Findings:
    settings, findings = selection.settings, Findings(scope=_scope(selection))
    step, per_day = settings.step, DAY // settings.step
    clock = times.now() if selection.as_of is None else selection.reached
    known = selection.of_segments(selection.known())
    cells, last = _without_strays(summed(known, []), clock // step, per_day)
    if not len(cells):
        return Findings(problems=["There is no data."])
    newest = int(cells["window"].max()) + 1
    if rules.max_lag is not None and clock - newest * step > rules.max_lag:
        findings.problems.append(
            f"No prediction has come since {times.iso(newest * step)}, "
            f"which is more than {times.spell(rules.max_lag)} ago."
        )
    # A day is tested once it is over and the data has reached its last window.
    reached, first = min(clock // step, last + 1), int(cells["window"].min()) // per_day
    today = (
        reached // per_day if selection.as_of is None else min(clock // DAY, last // per_day + 1)
    )
    if first >= today:
        return Findings(problems=[*findings.problems, "There is not yet a whole day of data."])
    findings.until = today

    parts_from = max(segments_from(today), first)
    parts = known.where(known["window"] >= parts_from * per_day) if keys else cells
    history = History(selection, cells, parts, [[key] for key in keys], today * per_day)
    inspection = _Inspection(selection, history, rules, findings)
    # Where `max_lag` is given, it says how far predictions may trail their labels.
    inspection.gaps(cells, reached if rules.max_lag is None else min(reached, newest))
    inspection.classes(parts_from - first)
    return findings


def _scope(selection: Selection) -> str:
    return repr({
        key: sorted(repr(selection.codebooks[key].values[code]) for code in codes if code >= 0)
        for key in sorted(selection.settings.segments)
        if (codes := selection.codes(key)) is not None
    })  # fmt: skip


def segments_from(today: int) -> int:
    """The first day on which segments are tested. It moves by quarters, so alarms keep still."""
    return (today - _SEGMENT_DAYS) // 91 * 91


class _Inspection:
    """Days are those of the history, except in `findings`."""

    def __init__(
        self, selection: Selection, history: History, rules: Rules, findings: Findings
    ) -> None:
        self._selection, self._history, self._findings = selection, history, findings
        self._settings, self._models = selection.settings, selection.codes("model")
        self._first = history.start * self._settings.step // DAY
        self._rules, self._horizon = rules, horizon(self._settings)
        self._wholes = len(history.groups[0]["line"])
        self._is_lost: Array = np.zeros((history.days, self._wholes), np.bool_)  # in a gap
        labels = self._settings.labels
        self._labels = range(len(labels)) if len(labels) > 2 else [self._settings.positive]

    def gaps(self, cells: Cells, reached: int) -> None:
        wholes = [at for at in range(self._wholes) if self._is_chosen(at, 0, NEVER)]
        incidents = list(gaps.find(self._history, cells, wholes, reached))
        for gap in incidents:
            self._is_lost[int(gap.since) : int(np.ceil(gap.decided_by)), gap.series] = True
        self._report(incidents, None)

    def classes(self, parts_from: int) -> None:
        is_tested: Array = np.zeros(self._wholes, np.bool_)
        for label in self._labels:
            ledger = self._history.ledger_of(label)
            is_live, wholes = ledger.rows.cumsum(0) >= ENOUGH, np.arange(ledger.wholes)
            follower = self._follower(ledger, wholes, is_live[:, wholes], 0)
            blind = vouching.blind_spots(follower.watch.ledger, self._selection)
            incidents = [
                x for x in self._incidents(follower, wholes) if x.metric not in self._rules.levels
            ]
            incidents += (
                incident
                for incident in floors.find(follower.watch, self._rules, self._horizon)
                if incident.metric not in blind[incident.series]
            )
            is_tested |= follower.is_tested() | self._is_lost[-1]  # a gap has its own alarm
            incidents += self._segments(ledger, is_live, parts_from)
            incidents = rates.without_echoes(incidents, ledger.whole)
            self._report(map(self._as_expected, incidents), label)
        names = {
            whole: self._place(whole, ledger.days - 1, None).model
            for whole in wholes[~follower.watch.is_retired[-1]]
            if self._is_chosen(whole, ledger.days - 1, NEVER)
        }
        for whole in sorted(names, key=lambda whole: names[whole] or ""):
            self._vouch(follower.watch, whole, names[whole], blind[whole], is_tested[whole])

    def _as_expected(self, incident: Incident) -> Incident:
        """An alarm that is going on gives the recall that `metrics` expects for the same days."""
        is_fall = (incident.metric, incident.rule) == ("recall", "baseline")
        if is_fall and incident.is_estimate and incident.ended >= NEVER and len(self._labels) == 1:
            recall = self._history.expected_recall(incident.series, int(incident.since))
            if recall is not None and recall < incident.baseline:
                return dataclasses.replace(incident, current=recall)
        return incident

    def _vouch(
        self, watch: Watch, whole: int, name: str | None, blind: dict[str, str], is_tested: bool
    ) -> None:
        who = "the model" if name is None else f"model {name}"
        late = vouching.late_feeds(watch.ledger, whole, len(self._labels) == 1)
        stopped = [feed for feed in late if feed.has_stopped]
        # Labels without times thin out toward the present, as those of a stopped feed do.
        if len(stopped) > (UNTIMED in blind.values()):
            what = stopped[0].name if len(stopped) == 1 else "labels"
            since = date(self._first + max(feed.last_day for feed in stopped))
            self._findings.problems.append(
                f"No {what} have come for {who} since {since}, although its predictions go on."
            )
            return
        if not blind and len(self._labels) == 1 and watch.is_newly_reviewed[-1, whole]:
            blind = {"recall": vouching.NEWLY_REVIEWED}
        days_left = self._first + watch.ledger.days - (self._rules.end or self._rules.start or 0)
        days = int(np.count_nonzero(watch.ledger.rows[:, whole]))
        self._findings.problems += vouching.problems(who, days, days_left, blind, is_tested)
        self._findings.notes += [
            f"The latest {feed.name} of {who} are of {date(self._first + feed.last_day)}."
            for feed in late
        ]

    def _segments(self, ledger: Ledger, is_live: Array, start: int) -> Iterable[Incident]:
        wholes, parts = np.split(np.arange(ledger.size), [ledger.wholes])
        parts = parts[is_live[-1, parts]]

        def incidents(some: Array) -> list[Incident]:
            series = np.append(wholes, some)
            follower = self._follower(ledger, series, is_live[:, parts], start)
            own = self._incidents(follower, np.arange(len(wholes), len(series)))
            return [dataclasses.replace(x.later(start), series=int(series[x.series])) for x in own]

        batches = (parts[at : at + _AT_ONCE] for at in range(0, len(parts), _AT_ONCE))
        return itertools.chain.from_iterable(threads.in_order(incidents, batches))

    def _follower(self, ledger: Ledger, series: Array, rivals: Array, start: int) -> Follower:
        """`rivals` are the series that share a budget, and are true once they have begun."""
        are_parts, presumes = len(series) > ledger.wholes, self._settings.presume is not None
        edges = _SEGMENT_AGES if are_parts else AGES
        accepted = max((self._rules.start or -NEVER) - self._first - start, 0)
        watch = Watch(ledger.only(series, start), edges, presumes, self._is_lost[start:], accepted)
        limits = self._rules.limits(rivals[start:].sum(1).clip(1) * len(self._labels), are_parts)
        return Follower(watch, limits, self._rules, self._first + start)

    def _incidents(self, follower: Follower, chosen: Array) -> Iterator[Incident]:
        yield from recall.falls(follower, chosen, self._horizon)
        yield from rates.precision(follower, chosen)
        yield from rates.alert_rate(follower, chosen)

    def _is_chosen(self, whole: int, since: float, until: float) -> bool:
        """Whether a model that was asked about served the line in this time."""
        days = slice(min(int(since), self._history.days - 1), int(until) + 1)
        serving = self._history.serving[days, whole]
        return self._models is None or bool(np.isin(serving, self._models).any())

    def _place(self, series: int, day: int, label: int | None) -> Place:
        history, codebooks = self._history, self._selection.codebooks
        codes = history.codes_of(series)
        model = history.serving[min(day, history.days - 1), codes.pop("line")]
        segment = [
            (key.removeprefix(SEGMENT), codebooks[key].values[at]) for key, at in codes.items()
        ]
        by, value = segment[0] if segment else (None, None)
        is_named = label is not None and len(self._labels) > 1
        return Place(
            codebooks["model"].values[model],
            by,
            value,
            self._settings.labels[label or 0] if is_named else None,
        )

    def _report(self, incidents: Iterable[Incident], label: int | None) -> None:
        for each in sorted(incidents, key=lambda incident: incident.raised):
            if self._is_chosen(self._history.codes_of(each.series)["line"], each.since, each.ended):
                place = self._place(each.series, int(np.ceil(each.raised)) - 1, label)
                self._findings.add(place, each.later(self._first))


def _without_strays(cells: Cells, clock: int, per_day: int) -> tuple[Cells, int]:
    """Those up to the window `clock` with no stray timestamp, and the last window of any."""
    arrival = cells["window"] + cells["lag"]
    cells, arrival = cells.where(arrival <= clock), arrival[arrival <= clock]
    if not len(cells):
        return cells, 0
    net = cells.replace({"window": arrival // per_day}).summed(["window", "truth"])
    days = net["window"][
        ~is_stray(net["window"] * DAY, (net["window"] + 1) * DAY, net["n"].clip(0))
    ]
    kept = (cells["window"] >= days.min() * per_day) & (arrival < (days.max() + 1) * per_day)
    return cells.where(kept), int(arrival.max(where=kept, initial=days.min() * per_day))
