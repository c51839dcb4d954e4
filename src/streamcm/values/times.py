"""Instants and lengths of time, as microseconds since the epoch in UTC."""

import datetime as dt
import re
import time
import zoneinfo
from typing import Any

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from streamcm.errors import InputError, RowError, argument
from streamcm.values.columns import Array, Column, is_missing, is_text, one, try_cast
from streamcm.values.text import MISSING_MARKERS, plain

SECOND = 1_000_000
DAY = 86_400 * SECOND
NEVER = -(2**63)  # a missing time; numpy's NaT
TIMESTAMP = pa.timestamp("us", "UTC")
UNITS = ("s", "ms", "us", "ns", "ymd", "excel")  # what a number can be as a time

_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_NAIVE_EPOCH = dt.datetime(1970, 1, 1)
_MICROSECOND = dt.timedelta(microseconds=1)
_FIRST, _LAST = -719_162 * DAY, 2_932_897 * DAY  # years 1 to 9999
_SHOWN = (_FIRST + DAY, _LAST - DAY)  # what a datetime can hold in any zone
_CENTURY = (946_684_800, 4_102_444_800)  # 2000 to 2099, in seconds
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_HOURS_TOO = (2000_01_01_00, 2099_12_31_24)  # seconds whose digits may also be a date's
_EXCEL_1970 = 25_569  # Excel counts days from 30 December 1899
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]*)?")
_MICROSECONDS_TOO = r"^(20[0-9]{15})[0-9]{3}$"  # more digits than an integer holds
_TEXT_AS = (
    *(pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in ("UTC", None)),
    *(pa.int64(), pa.float64()),
)
_LENGTHS = {"w": 7 * DAY, "d": DAY, "h": 3600 * SECOND, "m": 60 * SECOND, "s": SECOND}


def now() -> int:
    return time.time_ns() // 1000


def duration(value: Any, name: str) -> int:
    """A fixed length of time, from text such as "90s", "30m", "1h", "7d", "2w" or a timedelta."""
    length = 0
    if isinstance(value, dt.timedelta):
        length = value // _MICROSECOND
    elif match := re.fullmatch(r"(\d{1,7}) ?([wdhsWDHS]|min|m)", str(value).strip()):
        length = int(match[1]) * _LENGTHS[match[2][0].lower()]
    if not 0 < length < _LAST:
        raise InputError(f"{name} is {value!r}; expected a length such as '30m', '1h' or '7d'")
    return length


def whole_days(value: Any, name: str) -> int:
    days, rest = divmod(duration(value, name), DAY)
    if rest:
        raise InputError(f"{name} is {value!r}, but delays are kept in whole days")
    return days


def spell(length: int) -> str:
    """The reverse of `duration`."""
    units = (unit for unit in "dhm" if length % _LENGTHS[unit] == 0)
    unit = next(units, "s")
    return f"{length / _LENGTHS[unit]:.10g}{unit}"


def to_datetime(instant: int) -> dt.datetime:
    return _EPOCH + min(max(int(instant), _SHOWN[0]), _SHOWN[1]) * _MICROSECOND


def to_arrow(instants: Array, zone: str = "UTC") -> pa.Array:
    """For people. A warehouse's 9999-12-31 must not give a bound that Python cannot convert."""
    return pa.array(instants.clip(*_SHOWN), pa.timestamp("us", zone))


def iso(instant: int) -> str:
    return to_datetime(instant).isoformat().replace("+00:00", "Z")


def zone(tz: Any) -> dt.tzinfo:
    try:
        return tz if isinstance(tz, dt.tzinfo) else zoneinfo.ZoneInfo(tz)
    except KeyError, ValueError, TypeError, OSError:
        raise InputError(f"tz is {tz!r}; expected a zone such as 'Europe/Paris'") from None


def checked_unit(unit: str | None) -> str | None:
    if unit is not None and unit not in UNITS:
        raise InputError(f"time_unit is {unit!r}; expected one of {', '.join(UNITS)}")
    return unit


def instant(value: Any, name: str, unit: str | None = None, tz: Any = None) -> int:
    """One time: a datetime, a date, ISO 8601 text, an epoch number or a date's digits.

    A time with no zone is in `tz`, or else in UTC.

    >>> {iso(instant(time, "time")) for time in ("2026-03-02", 20260302, "1772409600")}
    {'2026-03-02T00:00:00Z'}
    """
    if isinstance(value, str):
        value = _parsed(value.strip(), name)
    if isinstance(value, dt.datetime) and value == value:
        if value.tzinfo is not None:
            return int((value - _EPOCH) // _MICROSECOND)
        clock: int = (value - _NAIVE_EPOCH) // _MICROSECOND
        return clock if tz is None else int(localized(np.array([clock]), tz)[0])
    if unit in (None, "s") and type(value) in (int, float):  # noqa: SIM102
        if _CENTURY[0] <= value < _CENTURY[1] and (value < _HOURS_TOO[0] or unit or value % 1):
            return int(value * SECOND)
    if is_missing(value):
        raise RowError(name, None, value, "a missing time")
    if isinstance(value, dt.date):
        return instant(dt.datetime.combine(value, dt.time()), name, unit, tz)
    if np.ndim(value) or np.asarray(value).dtype.kind not in "Miuf":
        if np.ndim(value) or (inner := plain(value, name)) is value:
            raise RowError(name, None, value, "which is not a time")
        return instant(inner, name, unit, tz)
    return int(one(lambda values, name: instants(np.array(values), name, unit, tz=tz), value, name))


def _parsed(text: str, name: str) -> dt.datetime | float:
    if text[4:5] != "-" and _NUMBER.fullmatch(text):
        text = re.sub(_MICROSECONDS_TOO, r"\1", text)
        return int(text) if text.lstrip("+-").isdigit() and len(text) < 20 else float(text)
    try:
        return dt.datetime.fromisoformat(text)
    except ValueError:
        reason = "which is not an ISO 8601 timestamp such as 2026-03-02T09:00:00Z"
        raise RowError(name, None, text, reason) from None


def is_no_time(value: Any) -> bool:
    return value.strip() in MISSING_MARKERS if isinstance(value, str) else is_missing(value)


def from_text(text: pa.Array) -> pa.Array | None:
    """Timestamps if all the text is ISO 8601 of one form, numbers if all is numbers, else None."""
    values = try_cast(text, *_TEXT_AS)
    if values is not None and values.type == pa.float64() and (pc.max(values).as_py() or 0) > 1e19:
        return try_cast(pc.replace_substring_regex(text, _MICROSECONDS_TOO, r"\1"), *_TEXT_AS)
    return values


def instants(
    block: Column, name: str, unit: str | None = None, optional: bool = False, tz: Any = None
) -> Array:
    """A block of times. With `optional`, missing ones come back as NEVER."""
    block = _typed(block)
    if isinstance(block, list):
        result = np.full(len(block), NEVER)
        for row, value in enumerate(block):
            try:
                if not (optional and is_no_time(value)):
                    result[row] = instant(value, name, unit, tz)
            except RowError as error:
                raise RowError(name, row, value, error.reason) from None
        return result
    if isinstance(block, pa.Array):
        tz = None if getattr(block.type, "tz", None) else tz
        block = block.to_numpy(zero_copy_only=False)
    is_time = block.dtype.kind == "M"
    result = localized(_from_datetimes(block), tz) if is_time else _from_numbers(block, unit, tz)
    if result.min() < _FIRST or result.max() >= _LAST:
        missing = np.isnan(block)
        bad = ((result < _FIRST) | (result >= _LAST)) & ~(missing & optional)
        if bad.any():
            row = int(np.argmax(bad))
            if missing[row]:
                raise RowError(name, row, None, "a missing time")
            if is_time:
                raise RowError(name, row, str(block[row]), "which is outside the years 1 to 9999")
            raise RowError(name, row, block[row].item(), _why_not(block[row], unit))
    return result


def localized(clocks: Array, tz: Any) -> Array:
    """The instants at which the clocks of a zone show these times.

    A time that comes twice is the first. One that is skipped has the offset before the change.
    """
    if tz is None:
        return clocks

    def offsets(step: int, clocks: Array) -> Array:
        starts, each = np.unique(clocks // step, return_inverse=True)
        local = [to_datetime(start * step).replace(tzinfo=zone(tz)) for start in starts.tolist()]
        table = [(time.utcoffset() or dt.timedelta()) // _MICROSECOND for time in local]
        return np.array(table, np.int64)[each]

    ahead = offsets(DAY, clocks)
    is_changing = ahead != offsets(DAY, clocks + DAY)
    ahead[is_changing] = offsets(60 * SECOND, clocks[is_changing])
    is_time = (clocks >= _FIRST) & (clocks < _LAST)
    return np.where(is_time, (clocks - ahead).clip(_FIRST, _LAST - 1), clocks)


def _typed(block: Column) -> Column:
    """An array of datetimes or numbers where the whole block converts at once, else a list."""
    if isinstance(block, np.ndarray):
        if block.dtype.kind in "Miuf":
            return block
        block = block.tolist()
    if isinstance(block, list):
        kinds = set(map(type, block))
        if kinds in ({int}, {float}) and (array := np.array(block)).dtype != object:
            return array
        if len(block) < 50 or kinds not in ({str}, {dt.datetime}):
            return block
        block = pa.array(block)
    if pa.types.is_dictionary(block.type):
        block = block.dictionary_decode()
    if pa.types.is_null(block.type):
        return block.cast(TIMESTAMP)
    if is_text(block) or pa.types.is_decimal(block.type):
        converted = from_text(block.cast(pa.string()))
        return block.to_pylist() if converted is None else converted
    kinds_of_time = (pa.types.is_timestamp, pa.types.is_date, pa.types.is_integer)
    is_time = any(is_kind(block.type) for is_kind in (*kinds_of_time, pa.types.is_floating))
    return block if is_time else block.to_pylist()


def _from_datetimes(block: Array) -> Array:
    unit, _ = np.datetime_data(block.dtype)
    if unit not in _PER_SECOND or unit == "us":
        return block.astype("M8[us]", copy=False).view(np.int64)
    return _from_epoch(block.view(np.int64), unit, _FIRST // SECOND, _LAST // SECOND)


def _from_numbers(block: Array, unit: str | None, tz: Any) -> Array:
    """Microseconds, with NEVER for whatever is out of range or could mean two things."""
    block = block.astype(np.float64 if block.dtype.kind == "f" else np.int64, copy=False)
    if unit == "ymd":
        return localized(_from_digits(block, 1000, 9999), tz)
    if unit == "excel":  # to the millisecond, as Excel keeps it
        clocks = np.round((block - _EXCEL_1970) * float(DAY // 1000))
        return localized(_from_epoch(clocks, "ms", _FIRST // SECOND, _LAST // SECOND), tz)
    if unit is not None:
        return _from_epoch(block, unit, _FIRST // SECOND, _LAST // SECOND)
    low, high = block.min(), block.max()
    for per_second in _PER_SECOND.values():
        is_within = _CENTURY[0] * per_second <= low and high < _CENTURY[1] * per_second
        if is_within and (high < _HOURS_TOO[0] * per_second or low >= _HOURS_TOO[1] * per_second):
            return _scaled(block, per_second)
    epochs = np.max([_from_epoch(block, unit, *_CENTURY) for unit in _PER_SECOND], axis=0)
    dates = localized(_from_digits(block, 2000, 2099), tz)
    return np.where((epochs != NEVER) & (dates != NEVER), NEVER, np.maximum(epochs, dates))


def _from_epoch(block: Array, unit: str, start: int, stop: int) -> Array:
    """Those that are from `start` to `stop` seconds."""
    per_second = _PER_SECOND[unit]
    start, stop = max(start * per_second, NEVER + 1), min(stop * per_second, -NEVER)
    if start <= block.min() and block.max() < stop:
        return _scaled(block, per_second)
    fits = (block >= start) & (block < stop)
    return np.where(fits, _scaled(np.where(fits, block, 0), per_second), NEVER)


def _scaled(block: Array, per_second: int) -> Array:
    scaled = block // 1000 if per_second > SECOND else block * (SECOND // per_second)
    return scaled.astype(np.int64, copy=False)


def _from_digits(block: Array, first_year: int, last_year: int) -> Array:
    """20260302, perhaps followed by the hour, the minute, the second and its fraction."""
    padded = np.zeros(len(block), np.int64)
    for length in (8, 10, 12, 14, 16, 17):
        fits = (block >= 10 ** (length - 1)) & (block < 10**length) & (block == np.floor(block))
        padded[fits] = block[fits].astype(np.int64) * 10 ** (17 - length)
    year, milli = padded // 10**13, padded % 1000
    month, day, hour, minute, second = (padded // 10**at % 100 for at in (11, 9, 7, 5, 3))
    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    dates = months.astype("M8[D]") + (day - 1).astype("m8[D]")
    is_date = (year >= first_year) & (year <= last_year) & (month >= 1) & (month <= 12)
    is_date &= (dates.astype("M8[M]") == months) & (hour < 24) & (minute < 60) & (second < 60)
    within = ((hour * 60 + minute) * 60 + second) * SECOND + milli * 1000
    clocks: Array = np.where(is_date, dates.view(np.int64) * DAY + within, NEVER)
    return clocks


def plausible_units(number: Any) -> dict[str, int]:
    """The units that put a number in the years 1990 to 2099, with the instant that each gives."""
    readings = {unit: int(_from_numbers(np.array([number]), unit, None)[0]) for unit in UNITS}
    start = instant(dt.date(1990, 1, 1), "time")
    return {unit: time for unit, time in readings.items() if start <= time < _CENTURY[1] * SECOND}


def _why_not(number: Any, unit: str | None) -> str:
    choices = [
        f"{argument('time_unit', unit)} reads it as {iso(time)[:16].replace('T', ' ')}"
        for unit, time in plausible_units(number).items()
    ]
    if unit is not None:
        return ": ".join([f"which is no time with {argument('time_unit', unit)}", *choices[:1]])
    if choices:
        return f"whose unit is not plain: {', and '.join(choices)}"
    return "which is neither a whole date nor an epoch time"
