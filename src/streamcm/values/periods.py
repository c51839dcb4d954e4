"""Calendar periods in any time zone, as sums of the stored UTC windows."""

import dataclasses
import datetime as dt
import re
from typing import Any

import numpy as np

from streamcm.errors import InputError, argument
from streamcm.values import times
from streamcm.values.columns import Array
from streamcm.values.times import DAY

_MONDAY = 4  # days from the epoch to the first one


@dataclasses.dataclass(frozen=True)
class Span:
    """A number of calendar months, or else a fixed length."""

    text: str
    months: int = 0
    length: int = 0

    @staticmethod
    def of(value: Any, name: str) -> Span:
        if match := re.fullmatch(r"([1-9]\d{0,3}) ?(mo|q|y)", str(value).strip().lower()):
            return Span(match[0], months=int(match[1]) * {"mo": 1, "q": 3, "y": 12}[match[2]])
        length = times.duration(value, name)
        if length % DAY and DAY % length and name == "every":
            raise InputError(f"every is {value!r}, which is neither whole days nor divides a day")
        return Span(value if isinstance(value, str) else times.spell(length), length=length)

    def floor(self, days: Array) -> Array:
        """The first day of each day's period. Weeks start on Monday."""
        if self.months:
            month = days.astype("M8[D]").astype("M8[M]").view(np.int64)
            return (month - month % self.months).astype("M8[M]").astype("M8[D]").view(np.int64)
        origin = _MONDAY if self.length % (7 * DAY) == 0 else 0
        return np.asarray(days - (days - origin) % (self.length // DAY))

    def shift(self, days: Array, by: int) -> Array:
        """The first days of periods, moved by a number of these spans."""
        if self.months:
            month = days.astype("M8[D]").astype("M8[M]").view(np.int64) + by * self.months
            return month.astype("M8[M]").astype("M8[D]").view(np.int64)
        return days + by * (self.length // DAY)


@dataclasses.dataclass(frozen=True)
class Periods:
    """The periods that hold any of some windows, in order."""

    of_window: Array  # the period of each window
    start: Array
    end: Array
    trailing: Array  # where the rolling window that ends with each period starts


def periods(starts: Array, step: int, every: Any, tz: dt.tzinfo, rolling: Any) -> Periods:
    """Gather sorted windows of length `step`. A sum that they cannot give exactly is refused."""
    if every == "all":
        if rolling is not None:
            raise InputError("`rolling` needs periods to roll over: give `every`, such as '1d'")
        return Periods(np.zeros(len(starts), np.intp), starts[:1], starts[-1:] + step, starts[:1])
    span = Span.of(times.spell(step) if every is None else every, "every")
    if span.length % step:
        raise InputError(
            f"{times.spell(step)} windows do not add up to {argument('every', span.text)}"
        )
    back = span if rolling is None else Span.of(rolling, "rolling")
    size, back_size = span.months or span.length, back.months or back.length
    if bool(span.months) != bool(back.months) or back_size % size:
        raise InputError(f"rolling is {back.text!r}, not a whole number of {span.text!r} periods")

    in_utc = every is None or str(tz) == "UTC"
    if 0 < span.length < DAY and in_utc:
        first = starts - starts % span.length
        bounds = np.union1d(first, first + span.length)
    else:
        tz = dt.UTC if in_utc else tz
        days = np.unique(np.unique(starts // DAY)[:, None] + np.arange(-1, 3))
        if 0 < span.length < DAY:
            bounds = np.unique(_wall_clock(days, range(0, DAY, span.length), tz))
        else:
            days = np.union1d(span.floor(days), span.shift(span.floor(days), 1))
            bounds = _wall_clock(days, range(1), tz)
    used, of_window = np.unique(np.searchsorted(bounds, starts, "right") - 1, return_inverse=True)
    start, end = bounds[used], bounds[used + 1]
    if (start % step).any() or (end % step).any():
        raise InputError(
            f"{times.spell(step)} UTC windows cannot be summed exactly into {span.text} periods "
            f"in {tz}, which start inside a window: store finer windows, such as {argument('every', '15m')}"
        )
    if rolling is None:
        return Periods(of_window, start, end, start)
    if 0 < span.length < DAY:
        return Periods(of_window, start, end, end - back.length)
    return Periods(of_window, start, end, _wall_clock(back.shift(days[used + 1], -1), range(1), tz))


def _wall_clock(days: Array, offsets: range, tz: dt.tzinfo) -> Array:
    """The instants at which local clocks show these days and times of day."""
    instants = []
    for day in days.tolist():
        for wall in (day * DAY + offset for offset in offsets):
            local = times.to_datetime(wall).replace(tzinfo=None)
            beyond = wall - times.instant(local, "time")  # past the dates that Python can hold
            first, second = (local.replace(tzinfo=tz, fold=fold) for fold in (0, 1))
            instants.append(times.instant(first, "time") + beyond)
            if len(offsets) > 1:  # when clocks go back, a time of day comes twice
                instants.append(max(instants[-1], times.instant(second, "time") + beyond))
    return np.array(instants, np.int64)
