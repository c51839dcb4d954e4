"""What the caller asks of a file: which columns, and how to settle what is ambiguous."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from streamcm.errors import InputError
from streamcm.values import times
from streamcm.values.labels import Label

type Kind = Literal["label", "number", "time", "text", "id", "flag", "raw"]


class Column(NamedTuple):
    """A column's name in the file, or the path of a nested field, and what its values are."""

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
    time_unit: str | None = None
    tz: str | None = None
    sheet: str | None = None
    sql: str | None = None
    labels: tuple[Label, ...] | None = None

    def __post_init__(self) -> None:
        try:
            "a".encode(self.encoding)
        except LookupError:
            raise InputError(
                f"encoding is {self.encoding!r}, which is unknown: try cp1252 or utf-16"
            ) from None
        if self.date_order not in (None, "dmy", "mdy"):
            raise InputError(f"date_order is {self.date_order!r}; expected 'dmy' or 'mdy'")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal is {self.decimal!r}; expected '.' or ','")
        times.checked_unit(self.time_unit)
        if self.tz is not None:
            times.zone(self.tz)
