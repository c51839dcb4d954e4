"""What the caller asks of a file: which columns, and how to settle what is ambiguous."""

from dataclasses import dataclass
from typing import Literal

from streamcm.errors import InputError

Kind = Literal["label", "number", "time", "text", "id", "flag"]


@dataclass(frozen=True)
class Column:
    """A column's name in the file, and what its values are."""

    name: str
    kind: Kind

    @property
    def repeats(self) -> bool:
        """Whether it has few distinct values, and so is best read as a dictionary."""
        return self.kind in ("label", "text", "flag")


@dataclass(frozen=True)
class Options:
    """The answers that a file may not give itself. Each is a command-line option."""

    encoding: str = "utf-8"
    date_order: Literal["dmy", "mdy"] | None = None
    decimal: Literal[".", ","] | None = None
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    sheet: str | None = None
    labels: tuple[int | str, ...] | None = None

    def __post_init__(self) -> None:
        try:
            "a".encode(self.encoding)
        except LookupError:
            raise InputError(
                f"--encoding is {self.encoding!r}, which is unknown: try cp1252 or utf-16"
            ) from None
