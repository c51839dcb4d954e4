"""A ratio with all that has to be said beside it, and how two of them compare."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

type Row = Mapping[str, Any]


class Range(NamedTuple):
    value: float
    low: float
    high: float

    @staticmethod
    def of(row: Row, name: str) -> Range | None:
        if row.get(name) is None or math.isnan(row[name]):
            return None
        return Range(row[name], row[f"{name}_low"], row[f"{name}_high"])


@dataclasses.dataclass(frozen=True)
class Estimate:
    seen: Range | None  # from the labels so far
    is_provisional: bool
    expected: Range | None
    reason: str  # why a provisional ratio has no expected value

    @staticmethod
    def of(row: Row, name: str) -> Estimate:
        """From a row of `Timeline.metrics`."""
        is_provisional = row.get("status") == "provisional"
        usual = "nothing to go by" if "expected_note" in row else "there are more than two classes"
        return Estimate(
            Range.of(row, name),
            is_provisional,
            Range.of(row, f"{name}_expected") if is_provisional else None,
            row.get("expected_note") or usual,
        )

    @property
    def settled(self) -> Range | None:
        """The ratio once all labels are in, which is what compares fairly across ages.

        The expected interval covers only the labels to come, so the sampling error is added.
        """
        if not self.is_provisional:
            return self.seen
        if self.seen is None or self.expected is None:
            return None
        value, seen = self.expected.value, self.seen
        down = math.hypot(value - self.expected.low, seen.value - seen.low)
        up = math.hypot(self.expected.high - value, seen.high - seen.value)
        return Range(value, max(value - down, 0), min(value + up, 1))


class Change(NamedTuple):
    now: float
    before: float
    is_clear: bool  # the intervals do not overlap
    is_expected: bool


def change(now: Estimate, before: Estimate) -> Change | str:
    """The change, or why it cannot be told."""
    a, b = now.settled, before.settled
    is_open = now.is_provisional or before.is_provisional
    if a is None or b is None:
        return "labels are still arriving" if is_open else "one of them has nothing to measure"
    return Change(a.value, b.value, a.high < b.low or b.high < a.low, is_open)
