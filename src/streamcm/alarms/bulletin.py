"""A verdict in the plain form in which it is passed on, to people and to Prometheus."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from streamcm.alarms.verdict import Verdict
from streamcm.store.backend import Backend
from streamcm.store.notes import Note
from streamcm.text import printable
from streamcm.values import times

_PUBLISHED = "verdict"


class Entry(NamedTuple):
    """A warning or an alarm, at the highest level that it has reached."""

    id: str
    level: str
    metric: str
    rule: str
    model: str | None
    segment_by: str | None
    segment: str | None
    label: str | None
    message: str
    ended_at: int | None = None
    ended_as: str | None = None

    @property
    def is_ongoing(self) -> bool:
        return self.ended_at is None

    @property
    def subject(self) -> tuple[object, ...]:
        place = self.model, self.segment_by, self.segment, self.label
        return *place, self.metric, self.rule == "floor"


class Bulletin(NamedTuple):
    """`read_at` is when the check began to read the store."""

    status: str
    read_at: int
    checked_until: int | None
    problems: Sequence[str]
    entries: Sequence[Entry]

    @staticmethod
    def of(verdict: Verdict, by: Sequence[str], read_at: int) -> Bulletin:
        """`by` is all the store's segment columns."""
        entries = _entries(verdict.warnings, "warning", by) + _entries(verdict.alarms, "alarm", by)
        latest = {entry.id: entry for entry in sorted(entries, key=lambda e: e.is_ongoing)}
        until = times.instant(verdict.checked_until, "") if verdict.checked_until else None
        return Bulletin(verdict.status, read_at, until, verdict.problems, [*latest.values()])

    def publish(self, backend: Backend) -> None:
        """For collectors to read, unless a check that began later has got there first."""
        note = Note(backend, _PUBLISHED)
        content = self._replace(entries=[entry for entry in self.entries if entry.is_ongoing])
        while True:
            last = note.read()
            if (last and self.is_outdated_by(last["read_at"])) or note.replace(content._asdict()):
                return

    @staticmethod
    def published(backend: Backend) -> Bulletin | None:
        if (content := Note(backend, _PUBLISHED).read()) is None:
            return None
        return Bulletin(**content | {"entries": [Entry(*each) for each in content["entries"]]})

    def is_outdated_by(self, read_at: int) -> bool:
        """A time that is yet to come is from a wrong clock, and holds nothing back."""
        return self.read_at < read_at <= times.now()


def _entries(table: pa.Table, level: str, by: Sequence[str]) -> list[Entry]:
    # By position, as a segment's column gives way to another of the same name.
    after = table.column_names[table.column_names.index("segment_by") + 1 :]
    segment_columns, has_classes = dict(zip(by, after, strict=False)), "label" in after[len(by) :]
    return [
        Entry(
            id=row["id"],
            level=level,
            metric=row["metric"],
            rule=row["alarm_rule"],
            model=row["model"],
            segment_by=row["segment_by"],
            segment=row["segment_by"] and row[segment_columns[row["segment_by"]]],
            label=str(row["label"]) if has_classes and row["label"] is not None else None,
            message=row["message"],
            ended_at=row["ended_at"] and times.instant(row["ended_at"], ""),
            ended_as=row["ended_as"],
        )
        for row in table.to_pylist()
    ]


def inert(text: str) -> str:
    r"""One line that no chat service takes for a mention or a disguised link.

    >>> inert("<!channel> @here [a](b) <100")
    '‹!channel> @\u200bhere [a]\u200b(b) <100'
    """
    text = re.sub(r"<(?![\d=])", "‹", printable(text))
    return re.sub(r"(?<=@)|(?<=\])(?=\()", "\N{ZERO WIDTH SPACE}", text)
