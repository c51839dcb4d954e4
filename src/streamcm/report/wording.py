"""Numbers, times and users' text, as the page words them."""

import datetime as dt
from typing import Any

from streamcm.report.estimates import Range
from streamcm.text import printable
from streamcm.values import times

_UNITS = {"d": "day", "h": "hour", "m": "minute", "s": "second", "w": "week"}
_UNITS |= {"mo": "month", "q": "quarter", "y": "year"}


def name(value: Any, longest: int = 60) -> str:
    """Users' text. A long one loses its middle, as names tend to differ at an end."""
    text = "(none)" if value is None else printable(value) or "(empty)"
    tail = longest // 3
    return text if len(text) <= longest else f"{text[: longest - tail - 1]}…{text[-tail:]}"


def percent(value: float | None) -> str:
    """What is nearly none or nearly all is never rounded to none or all."""
    if value is None:
        return "–"
    if 1e-9 < value < 0.0005:
        return f"{value:.3%}" if value >= 0.000005 else "<0.001%"
    return ">99.9%" if 0.9995 <= value < 1 - 1e-9 else f"{value:.1%}"


def interval(found: Range | None) -> str:
    return "" if found is None else f"{found.low * 100:.1f}–{found.high:.1%}"


def number(value: float) -> str:
    """A sum of weights may be a fraction."""
    return f"{value:,.2f}".rstrip("0").rstrip(".") if value < 100 else money(value)


def rate(value: float) -> str:
    return number(round(value, 1) if 1 <= value < 100 else value)


def money(value: float) -> str:
    # The order of a sum can move its last bit, which must not decide how a half is rounded.
    value = round(value, 4) + 0.0
    return f"{value:,.0f}" if value < 1e15 else f"{value:.3g}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def length(spelt: str | int) -> str:
    """
    >>> length("1w"), length(7 * times.DAY)
    ('week', '7 days')
    """
    text = times.spell(spelt) if isinstance(spelt, int) else spelt.lower().replace("min", "m")
    unit = text.lstrip("0123456789. ")
    count = text.removesuffix(unit).strip()
    return _UNITS[unit] if count == "1" else f"{count} {_UNITS[unit]}s"


def day(time: dt.datetime) -> str:
    return f"{time.day} {time:%B %Y}"


def moment(instant: int, zone: dt.tzinfo) -> str:
    time = times.to_datetime(instant).astimezone(zone)
    return f"{day(time)}, {time:%H:%M}"


def period(start: int, end: int, zone: dt.tzinfo) -> str:
    """Whole days are named up to the last one that is included."""
    first, after = (times.to_datetime(instant).astimezone(zone) for instant in (start, end))
    if first.time() != dt.time() or after.time() != dt.time():
        is_one_day = first.date() == after.date()
        return f"{moment(start, zone)} to {f'{after:%H:%M}' if is_one_day else moment(end, zone)}"
    last = max(after - dt.timedelta(days=1), first)
    if first == last:
        return day(first)
    return f"{day(first).removesuffix(f' {last.year}')} to {day(last)}"
