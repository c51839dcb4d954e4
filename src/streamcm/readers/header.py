"""Finding the columns that the user named among those that a file has."""

import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from streamcm.readers.options import Column
from streamcm.readers.pieces import FileError

TITLE_ROWS = 100  # how far down a header is looked for
_LISTED = 60


def fold(name: str) -> str:
    """A name without its letter case and stray spaces.

    >>> fold(" Is  Fraud ")
    'is fraud'
    """
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


@dataclass(frozen=True)
class Wanted:
    """The columns to read, and the folder names that stand in for those a file lacks."""

    columns: Sequence[Column]
    folders: Collection[str]

    def missing(self, names: Collection[str]) -> list[str]:
        """The wanted names that neither this row nor the folders have."""
        there = {fold(name) for name in (*names, *self.folders)}
        return [column.name for column in self.columns if fold(column.name) not in there]

    def fit(self, names: Sequence[str]) -> tuple[int, int]:
        """How much a row looks like the header, to compare rows by."""
        return -len(self.missing(names)), sum(1 for name in names if name.strip())

    def header(self, rows: Sequence[Sequence[str]]) -> int:
        """The first row that holds every wanted column, else the one that comes closest."""
        fits = [self.fit(row) for row in rows]
        complete = (at for at, (missing, cells) in enumerate(fits) if cells and not missing)
        return next(complete, fits.index(max(fits)))

    def find(self, names: Sequence[str]) -> dict[Column, int]:
        """Where each column is. The exact spelling wins over a loose one."""
        found = {}
        for column in self.columns:
            exact = [at for at, name in enumerate(names) if name == column.name]
            places = exact or [
                at for at, name in enumerate(names) if fold(name) == fold(column.name)
            ]
            if len(places) > 1:
                raise FileError(f"{len(places)} columns are named {column.name!r}: rename one")
            if places:
                found[column] = places[0]
        if (missing := self.missing(names)) or not found:
            there = [repr(name.strip()[:80]) for name in (*names, *self.folders) if name.strip()]
            more = f" and {len(there) - _LISTED:,} more" if len(there) > _LISTED else ""
            raise FileError(
                f"there is no column {(missing or [self.columns[0].name])[0]!r}; "
                f"the columns are {', '.join(there[:_LISTED]) or 'none'}{more}"
            )
        return found
