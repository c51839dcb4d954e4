"""Tells people once when a warning or an alarm starts, rises or ends.

What an address has been told is a note in the store. A run claims the note before it sends, and
writes it again after each message, so runs may overlap and a message that failed is still due.
"""

import dataclasses
import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from streamcm.alarms.bulletin import Bulletin, Entry, inert
from streamcm.errors import InputError, needs_extra
from streamcm.store.notes import Note
from streamcm.store.store import Store
from streamcm.values import times

with needs_extra("notify"):
    from apprise import Apprise, AppriseAsset, NotifyFormat, NotifyType
    from apprise.plugins.pagerduty import NotifyPagerDuty, PagerDutyAction

_SEND_SECONDS = 30
_CLAIM = 4 * _SEND_SECONDS * times.SECOND  # after which a run that holds a note is taken for dead
_LONGEST = 800  # characters of a message, so that it fits PagerDuty's 1,024 with its title
_INSUFFICIENT = "insufficient"
_ASSET = AppriseAsset(
    app_id="streamcm", app_desc="streamcm", app_url="", image_url_mask="", image_url_logo=""
)


class Notice(NamedTuple):
    headline: str
    entry: Entry
    thread: str  # the id under which it was first told


class Address:
    """One Apprise URL. No text that is made here has any part of it."""

    def __init__(self, url: str, number: int) -> None:
        if (service := Apprise.instantiate(url, _ASSET)) is None:
            raise InputError(
                f"URL {number} of `urls` is not one that Apprise can send to. It is not shown, "
                "as it may hold a secret. `apprise --details` lists each service's form"
            )
        self.url, self.name = url, f"URL {number} ({service.service_name})"
        self._service = service

    def send(self, notice: Notice, about: str, incident: str) -> str | None:
        """Returns why it failed, if it did. PagerDuty joins the notices of one `incident`."""
        entry, service = notice.entry, self._service
        if isinstance(service, NotifyPagerDuty):
            service.action, service.dedup = PagerDutyAction.MAP, incident
        kind = NotifyType.FAILURE if entry.level == "alarm" else NotifyType.WARNING
        result = Apprise(service, _ASSET).notify(
            title=inert(f"{notice.headline}: {about}"),
            body=f"{inert(entry.message)[:_LONGEST]}\nid: {entry.id}",
            notify_type=kind if entry.is_ongoing else NotifyType.SUCCESS,
            body_format=NotifyFormat.TEXT,
            timeout=_SEND_SECONDS,
        )
        with result:
            if result:
                return None
            # Apprise's own words may quote parts of the URL.
            status = re.search(r"error=(\d{3})\b", " ".join(x.message for x in result.logs()))
            return f"it answered {status[1]}" if status else "it did not answer, or refused"


def addresses(urls: Sequence[str]) -> list[Address]:
    """Each text may hold several, as for Apprise: as one URL, they would leak to the first."""
    each = (url for text in urls for url in re.split(r"[\s,]+(?=\w+://)", text.strip(" ,")))
    return [Address(url, number) for number, url in enumerate(each, 1)]


@dataclasses.dataclass
class _Told:
    """What one address knows. It has been told of all that ended up to `until`."""

    until: int | None
    entries: dict[str, Entry]  # by thread
    read_at: int = 0  # of the verdict that it was last told of
    claimed_at: int = 0

    @staticmethod
    def of(content: Mapping[str, Any]) -> _Told:
        entries = {thread: Entry(*each) for thread, each in content["entries"].items()}
        return _Told(**{**content, "entries": entries})


def tell(
    store: Store,
    bulletin: Bulletin,
    to: Sequence[Address],
    choices: Mapping[str, Any],
) -> Iterator[str]:
    """Send what is new to each address. Yields a line on each delivery and each failure.

    `choices` are the arguments that `check` was given.
    """
    salt, about = _salt(store), _about(store, choices)
    for address in to:
        secret = json.dumps([address.url, _scope(choices)], sort_keys=True).encode()
        name = hashlib.scrypt(secret, salt=salt, n=2**14, r=8, p=1, dklen=12).hex()
        yield from _deliver(Note(store.backend, name), bulletin, address, about, name[:8])


def _salt(store: Store) -> bytes:
    note = Note(store.backend, "salt")
    while (salt := note.read()) is None:
        note.replace(os.urandom(16).hex())
    return bytes.fromhex(salt)


def _scope(choices: Mapping[str, Any]) -> dict[str, Any]:
    """Checks that watch different things must not end each other's alarms. A new baseline or
    level makes no new check, so that the alarms which it accepts are told to have ended."""
    watched = {name: choices.get(name) or None for name in ("by", "where", "model")}
    given = ("min_recall", "min_precision", "max_lag", "as_of")
    return watched | {name: choices.get(name) is not None for name in given}


def _about(store: Store, choices: Mapping[str, Any]) -> str:
    parts = [PurePath(store.url).name]
    for name, values in (choices.get("where") or {}).items():
        parts.append(f"{name} is {' or '.join(value or 'missing' for value in values)}")
    if choices.get("as_of"):
        parts.append(f"as of {choices['as_of']}")
    return ", ".join(parts)[:150]


def _deliver(
    note: Note, bulletin: Bulletin, address: Address, about: str, prefix: str
) -> Iterator[str]:
    content = note.read()
    told = _Told.of(content) if content else _Told(bulletin.checked_until, {})
    if abs(times.now() - told.claimed_at) < _CLAIM or bulletin.is_outdated_by(told.read_at):
        return
    entries = _threaded(bulletin, told)
    notices = list(_notices(entries, told))
    until = max(filter(None, (told.until, bulletin.checked_until)), default=None)
    if content and not notices and told.until == until:
        return

    def save(claimed_at: int) -> bool:
        return note.replace(vars(told) | {"read_at": bulletin.read_at, "claimed_at": claimed_at})

    try:
        for notice in notices:
            if not save(times.now()):
                return
            if failure := address.send(notice, about, f"streamcm-{prefix}-{notice.thread}"):
                yield f"Could not notify {address.name}: {failure}. The next run tries again."
                return
            told.entries[notice.thread] = notice.entry
            yield f"Notified {address.name}: {notice.headline}, id {notice.entry.id}."
        told.until = until
        told.entries = {t: last for t, last in told.entries.items() if _is_current(last, until)}
    finally:
        save(0)


def _is_current(entry: Entry, until: int | None) -> bool:
    return entry.ended_at is None or (until is not None and entry.ended_at > until)


def _threaded(bulletin: Bulletin, told: _Told) -> dict[str, Entry]:
    """The verdict's entries by thread. Data that comes late may move the day on which an alarm was
    raised, and so its id: it then goes on in the thread of the one whose id has gone."""
    entries = list(bulletin.entries)
    last = told.entries.get(_INSUFFICIENT)
    if bulletin.status == _INSUFFICIENT or (bulletin.problems and last and last.is_ongoing):
        message = " ".join(bulletin.problems)
        entries.append(Entry(_INSUFFICIENT, _INSUFFICIENT, "", "", None, None, None, None, message))
    ids = {entry.id for entry in entries}
    threads = {last.id: thread for thread, last in told.entries.items()}
    vacant = {last.subject: thread for thread, last in told.entries.items() if last.id not in ids}
    threaded = {threads[entry.id]: entry for entry in entries if entry.id in threads}
    for entry in entries:
        if entry.id not in threads and _is_current(entry, told.until):
            threaded[vacant.pop(entry.subject, entry.id)] = entry
    return threaded


def _notices(entries: dict[str, Entry], told: _Told) -> Iterator[Notice]:
    """Ends come first, so that the last word on a subject is what goes on."""
    gone = {
        thread: last._replace(
            ended_at=0, ended_as="no longer found", message=f"Was: {last.message}"
        )
        for thread, last in told.entries.items()
        if thread not in entries
    }
    for thread, entry in sorted((gone | entries).items(), key=lambda pair: pair[1].is_ongoing):
        if headline := _headline(entry, told.entries.get(thread)):
            yield Notice(headline, entry, thread)


def _headline(entry: Entry, last: Entry | None) -> str | None:
    name = "Insufficient data" if entry.level == _INSUFFICIENT else entry.level.capitalize()
    if last is None:
        return name if entry.is_ongoing else f"{name} came and went ({entry.ended_as})"
    if not entry.is_ongoing:
        return f"{name} ended ({entry.ended_as})" if last.is_ongoing else None
    if not last.is_ongoing:
        return name
    return "Warning rose to an alarm" if (last.level, entry.level) == ("warning", "alarm") else None
