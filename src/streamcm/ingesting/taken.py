"""What `ingest` or `label` did."""

import dataclasses
from collections.abc import Sequence


@dataclasses.dataclass(frozen=True, repr=False)
class Taken:
    """Each row that was read is `new`, `known` or `changed`. `lines` say it in words."""

    new: int
    known: int
    changed: int  # rows that took the place of earlier ones, or overturned a label
    unmatched: int  # of the labels, those that have no prediction so far
    lines: Sequence[str]
    without_money: int = 0  # rows whose amount is missing or negative

    def __repr__(self) -> str:
        return "\n".join(self.lines)
