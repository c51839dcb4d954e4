"""Decides whether a file's counts are new to a store, a repeat, or a new version of a path."""

import dataclasses
from collections.abc import Sequence

from streamcm.errors import InputError
from streamcm.sealed import Json
from streamcm.store.digest import same
from streamcm.store.view import OURS
from streamcm.values import times


@dataclasses.dataclass
class Counted:
    """A file that has been counted into one part of a batch."""

    name: str
    path: str | None  # absolute; None for standard input
    content: str  # equal for the same rows, under any name
    part: int
    rows: int
    first: int
    last: int
    digest: list[object]
    models: list[str | None]
    outcome: str = ""

    @property
    def key(self) -> str:
        return f"{OURS}file/{self.content}"


def admit(
    files: Sequence[Counted], known: dict[str, Json], replace: bool, append: bool
) -> tuple[dict[int, str], dict[str, Json]]:
    """The keys and entries to write, given the store's. Each file is told its outcome."""
    taken: dict[str, int] = {}
    entries: dict[str, Json] = {}
    by_path: dict[str | None, dict[str, Json]] = {}
    for key, entry in known.items():
        if "file" in entry and entry["digest"] is not None and entry["file"]["path"] is not None:
            by_path.setdefault(entry["file"]["path"], {})[key] = entry
    for file in files:
        if not file.rows:
            file.outcome = "has no rows; nothing changed"
            continue
        old = entries.get(file.key) or known.get(file.key)
        overlaps = {
            key: entry
            for key, entry in by_path.get(file.path, {}).items()
            if key != file.key
            and entry["file"]["first"] <= file.last
            and file.first <= entry["file"]["last"]
            and set(entry["file"]["models"]) & set(file.models)
        }
        is_held = old is not None and same(old["digest"], file.digest)
        if replace:
            is_repeat = file.key in taken or (is_held and not overlaps)
        else:  # content that was replaced may come back to its path, as new content would
            is_repeat = old is not None and (old["digest"] is not None or not overlaps)
        if old and is_repeat:
            file.outcome = file.outcome or _repeat(file, old, is_held)
            continue
        if overlaps and not replace and not append:
            raise InputError(
                f"{file.name} was taken before with other content, and its times overlap "
                f"({times.iso(file.first)} to {times.iso(file.last)}): pass --replace to put it "
                "in place of the earlier content, or --append to count both"
            )
        if replace:
            for key in overlaps.keys() - taken.keys():
                entries[key] = overlaps[key] | {
                    "digest": None,
                    "revision": overlaps[key]["revision"] + 1,
                }
        about = {name: getattr(file, name) for name in ("name", "path", "first", "last", "models")}
        taken[file.key] = file.part
        entries[file.key] = {
            "digest": file.digest,
            "revision": old["revision"] + 1 if old else 1,
            "file": about,
        }
        replaced = replace and (overlaps or old)
        file.outcome = (
            f"took {file.rows:,} rows{' in place of its earlier content' if replaced else ''}"
        )
    return {part: key for key, part in taken.items()}, entries


def _repeat(file: Counted, old: Json, is_held: bool) -> str:
    name = old["file"]["name"]
    taken = "already taken" + ("" if name == file.name else f" as {name}")
    if is_held:
        return f"{taken}; nothing changed"
    since = "and replaced since" if old["digest"] is None else "with other options"
    return f"{taken}, {since}; nothing changed (--replace counts it afresh)"
