"""A store's id and its first settings, which its first writer fixes."""

import contextlib
import json
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from zlib_ng.zlib_ng import crc32

from streamcm import sealed
from streamcm.errors import InputError, StoreError
from streamcm.store.backend import Backend
from streamcm.timeline.settings import Settings

NAME = "settings.json"


class Identity(NamedTuple):
    id: str
    settings: Settings


def _crc(content: dict[str, Any]) -> int:
    return crc32(json.dumps(content, sort_keys=True).encode())


def read(backend: Backend) -> Identity | None:
    try:
        blob = backend.open(NAME)
    except FileNotFoundError:
        return None
    try:
        content = json.loads(bytes(blob.gather([0], [blob.size])[0]))
        sealed.check_format(content["format"], blob.name)
        intact = content.pop("crc") == _crc(content)
    except ValueError, KeyError, TypeError:
        intact = False
    if not intact:
        raise sealed.damaged(blob.name, "it does not match its checksum")
    return Identity(content["id"], Settings.of(**content["settings"]))


def create(backend: Backend, settings: Settings) -> Identity:
    """Returns that of another writer, if it was first."""
    content = {"format": sealed.FORMAT, "id": os.urandom(12).hex(), "settings": settings.to_json()}
    data = json.dumps(content | {"crc": _crc(content)}, indent=2).encode()
    with contextlib.suppress(FileExistsError):
        backend.create(NAME, lambda file: file.writelines([data]))
    if (stored := read(backend)) is None:
        raise StoreError(f"{backend.url}/{NAME} could not be written")
    return stored


def check_fit(history: Sequence[Settings], settings: Settings, url: str) -> None:
    """Refuse counts that would mean something else in a store. `history` ends with its settings.

    A writer that has any earlier ones goes on working after the store is altered.
    """
    errors = []
    for stored in history:
        try:
            return _check_same(stored, settings, url)
        except InputError as error:
            errors.append(error)
    raise errors[-1]


def _check_same(stored: Settings, settings: Settings, url: str) -> None:
    problem = f"the store {url} has other settings"
    ours, merged = stored.to_json(), stored.united(settings, problem).to_json()
    for name in ("presume", "matures", "pos_label"):
        if ours[name] != merged[name]:
            raise InputError(f"{problem}: {name} differs, {ours[name]!r} and {merged[name]!r}")
    check_labels(stored, settings, url)


def check_labels(stored: Settings, settings: Settings, url: str) -> None:
    if set(stored.labels) != set(settings.labels):
        raise InputError(
            f"the store {url} has other settings: "
            f"labels differs, {list(stored.labels)} and {list(settings.labels)}"
        )
