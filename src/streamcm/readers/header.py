"""Finding the columns that the user named among those that a file has."""

import functools
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from streamcm.readers.pieces import FileError

TITLE_ROWS = 100  # how far down a header is looked for
_LISTED = 60
_STEP = re.compile(r"""\.([^.\[]+)|\[(-?[0-9]{1,9})\]|\[["'](.*?)["']\]""")

type Steps = tuple[str | int, ...]  # into a nested value: keys, and positions in lists


@functools.lru_cache(1 << 12)
def fold(name: str) -> str:
    """A name without its letter case and stray spaces.

    >>> fold(" Is  Fraud ")
    'is fraud'
    """
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


@functools.lru_cache(1 << 12)
def paths(name: str) -> Sequence[tuple[str, Steps]]:
    """Each way to read a name as a column and steps into it, the longest column first.

    >>> paths("data.scores[0]")
    [('data.scores[0]', ()), ('data.scores', (0,)), ('data', ('scores', 0))]
    """
    readings: list[tuple[str, Steps]] = [(name, ())]
    for at in reversed(range(1, len(name))):
        if name[at] in ".[" and re.fullmatch(f"(?:{_STEP.pattern})+", name[at:]):
            parts = _STEP.findall(name[at:])
            steps = tuple(int(nth) if nth else key or quoted for key, nth, quoted in parts)
            readings.append((name[:at], steps))
    return readings


def missing(wanted: Sequence[str], names: Collection[str]) -> list[str]:
    there = set(map(fold, names))
    return [name for name in wanted if not any(fold(top) in there for top, _ in paths(name))]


def fit(wanted: Sequence[str], names: Sequence[str]) -> tuple[int, int]:
    """How much a row looks like the header, to compare rows by."""
    return -len(missing(wanted, names)), sum(1 for name in names if name.strip())


def header_row(wanted: Sequence[str], rows: Sequence[Sequence[str]]) -> int:
    """The first row that holds every wanted column, else the one that comes closest."""
    fits: list[tuple[int, int]] = []
    for row in rows:
        absent, cells = fit(wanted, row)
        if cells and not absent:
            return len(fits)
        fits.append((absent, cells))
    return fits.index(max(fits))


def locate(name: str, names: Sequence[str]) -> tuple[int, Steps]:
    """Which of the columns a name means. The exact spelling wins over a loose one."""
    for top, steps in paths(name):
        exact = [at for at, other in enumerate(names) if other == top]
        places = exact or [at for at, other in enumerate(names) if fold(other) == fold(top)]
        if len(places) > 1:
            raise FileError(f"{len(places)} columns are named {top!r}: rename one")
        if places:
            return places[0], steps
    raise FileError(f"there is no column {name!r}; the columns are {listed(names)}")


def listed(names: Iterable[str]) -> str:
    shown = [repr(name.strip()[:80]) for name in names if name.strip()]
    more = f" and {len(shown) - _LISTED:,} more" if len(shown) > _LISTED else ""
    return (", ".join(shown[:_LISTED]) or "none") + more
