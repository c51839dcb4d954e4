"""Instants and lengths of time, as microseconds since the epoch in UTC."""

import contextlib
import datetime as dt
import re
import time
from typing import Any

import numpy as np
import pyarrow as pa

from streamcm.errors import InputError, RowError
from streamcm.values.columns import Array, Column, is_missing, one

SECOND = 1_000_000
DAY = 86_400 * SECOND
NEVER = -(2**63)  # a missing time; numpy's NaT
TIMESTAMP = pa.timestamp("us", "UTC")

_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_NAIVE_EPOCH = dt.datetime(1970, 1, 1)
_MICROSECOND = dt.timedelta(microseconds=1)
_FIRST, _LAST = -719_162 * DAY, 2_932_897 * DAY  # years 1 to 9999
_SHOWN = (_FIRST + DAY, _LAST - DAY)  # what a datetime can hold in any zone
_CENTURY = (946_684_800, 4_102_444_800)  # 2000 to 2099, in seconds
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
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


def checked_unit(unit: str | None) -> str | None:
    if unit is not None and unit not in _PER_SECOND:
        raise InputError(f"time_unit is {unit!r}; expected 's', 'ms', 'us' or 'ns'")
    return unit


def instant(value: Any, name: str, unit: str | None = None) -> int:
    """One time: a datetime, a date, ISO 8601 text or an epoch number. No zone means UTC."""
    if isinstance(value, str):
        try:
            value = dt.datetime.fromisoformat(value.strip())
        except ValueError:
            reason = "which is not an ISO 8601 timestamp such as 2026-03-02T09:00:00Z"
            raise RowError(name, None, value, reason) from None
    if isinstance(value, dt.datetime) and value == value:
        return (value - (_NAIVE_EPOCH if value.tzinfo is None else _EPOCH)) // _MICROSECOND
    if unit in (None, "s") and type(value) in (int, float) and _CENTURY[0] <= value < _CENTURY[1]:
        return int(value * SECOND)
    if is_missing(value):
        raise RowError(name, None, value, "a missing time")
    if isinstance(value, dt.date):
        return (value - _EPOCH.date()).days * DAY
    if isinstance(value, pa.Scalar):
        return instant(value.as_py(), name, unit)
    if np.ndim(value) or np.asarray(value).dtype.kind not in "Miuf":
        raise RowError(name, None, value, "which is not a time")
    return int(one(lambda values, name: instants(np.array(values), name, unit), value, name))


def instants(block: Column, name: str, unit: str | None = None, optional: bool = False) -> Array:
    """A block of times. With `optional`, missing ones come back as NEVER."""
    block = _as_numpy(block)
    if isinstance(block, list):
        found = np.empty(len(block), np.int64)
        for row, value in enumerate(block):
            try:
                found[row] = NEVER if optional and is_missing(value) else instant(value, name, unit)
            except RowError as error:
                raise RowError(name, row, value, error.reason) from None
        return found
    is_time = block.dtype.kind == "M"
    found = _from_datetimes(block) if is_time else _from_numbers(block, unit)
    if found.min() < _FIRST or found.max() >= _LAST:
        missing = np.isnan(block)
        bad = ((found < _FIRST) | (found >= _LAST)) & ~(missing & optional)
        if bad.any():
            row = int(np.argmax(bad))
            if missing[row]:
                raise RowError(name, row, None, "a missing time")
            reason = "which is outside the years 1 to 9999"
            if not is_time and unit is None:
                reason = "which no unit puts in this century: give time_unit (--time-unit)"
            raise RowError(name, row, str(block[row]) if is_time else block[row].item(), reason)
    return found


def _as_numpy(block: Column) -> Any:
    """Datetimes or numbers where the whole block converts at once, else a list."""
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
    if pa.types.is_primitive(block.type) and not pa.types.is_boolean(block.type):
        return _as_numpy(block.to_numpy(zero_copy_only=False))
    if "string" in str(block.type):
        for kind in (TIMESTAMP, pa.timestamp("us")):
            with contextlib.suppress(pa.ArrowException):
                block[:1].cast(kind)  # a failing cast is slow, so try one row first
                return block.cast(kind).to_numpy(zero_copy_only=False)
    return block.to_pylist()


def _from_datetimes(block: Array) -> Array:
    unit, _ = np.datetime_data(block.dtype)
    if unit not in _PER_SECOND or unit == "us":
        return block.astype("M8[us]", copy=False).view(np.int64)
    return _from_numbers(block.view(np.int64), unit)


def _from_numbers(block: Array, unit: str | None) -> Array:
    """Microseconds, with NEVER for whatever is out of range."""
    if block.dtype != np.int64:
        block = block.astype(np.float64 if block.dtype.kind == "f" else np.int64, copy=False)
    low, high = block.min(), block.max()
    found = None
    for per_second in [_PER_SECOND[unit]] if unit else _PER_SECOND.values():
        start, stop = (_FIRST // SECOND, _LAST // SECOND) if unit else _CENTURY
        start, stop = max(start * per_second, NEVER + 1), stop * per_second
        if start <= low and high < stop:
            return _scaled(block, per_second)
        if found is None:
            found = np.full(len(block), NEVER)
        fits = (block >= start) & (block < stop)
        found[fits] = _scaled(block[fits], per_second)
    assert found is not None
    return found


def _scaled(block: Array, per_second: int) -> Array:
    scaled = block // 1000 if per_second > SECOND else block * (SECOND // per_second)
    return scaled.astype(np.int64, copy=False)
