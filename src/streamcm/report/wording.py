"""Numbers, times and users' text, as the page words them."""

import datetime as dt
from typing import Any

from streamcm.report.figures import Figure
from streamcm.text import printable
from streamcm.values import times

_UNITS = {"d": "day", "h": "hour", "m": "minute", "s": "second", "w": "week"}
_UNITS |= {"mo": "month", "q": "quarter", "y": "year"}
_HEADINGS = frozendict(n="Predictions", money_wrongly_blocked="Wrongly blocked")


def name(value: Any, longest: int = 120) -> str:
    """Users' text. A very long one loses its middle, as names tend to differ at an end."""
    text = "(none)" if value is None else printable(value) or "(empty)"
    tail = longest // 3
    return text if len(text) <= longest else f"{text[: longest - tail - 1]}…{text[-tail:]}"


def heading(column: str) -> str:
    return _HEADINGS.get(column) or column.replace("_", " ").capitalize()


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."


def percent(value: float | None) -> str:
    """What is nearly none or nearly all is never rounded to none or all."""
    if value is None:
        return "–"
    if 1e-9 < value < 0.0005:
        return f"{value:.3%}" if value >= 0.000005 else "<0.001%"
    return ">99.9%" if 0.9995 <= value < 1 - 1e-9 else f"{value:.1%}"


def number(value: float) -> str:
    """A sum of weights may be a fraction."""
    return f"{value:,.2f}".rstrip("0").rstrip(".") if value < 100 else money(value)


def rate(value: float) -> str:
    return number(round(value, 1) if 1 <= value < 100 else value)


def money(value: float | None) -> str:
    if value is None:
        return "–"
    # The order of a sum can move its last bit, which must not decide how a half is rounded.
    value = round(value, 4) + 0.0
    return f"{value:,.0f}" if value < 1e15 else f"{value:.3g}"


def brief(value: float) -> str:
    """For an axis.

    >>> brief(0.5), brief(15_000), brief(2e6)
    ('0.5', '15k', '2M')
    """
    size, suffix = next(
        each for each in ((1e9, "G"), (1e6, "M"), (1e3, "k"), (1, "")) if max(value, 1) >= each[0]
    )
    return f"{value / size:.4g}{suffix}"


def threshold(edge: float) -> str:
    return repr(float(edge)).removesuffix(".0")


def amount(column: str, value: float | None) -> str:
    """A ratio or money, as the column's name says."""
    if value is None:
        return "not known"
    return money(value) if column.startswith("money") else percent(value)


def interval(column: str, figure: Figure) -> str:
    """Nothing where it has no width, as for an expected figure whose labels are all in."""
    if figure.low is None or figure.high is None:
        return ""
    if column.startswith("money"):
        low, high = money(figure.low), money(figure.high)
    else:
        low, high = f"{figure.low * 100:.1f}", f"{figure.high:.1%}"
    return "" if low == high.removesuffix("%") else f"{low}–{high}"


def difference(column: str, value: float | None, base: float | None) -> str:
    """
    >>> difference("recall", 0.5, 0.62), difference("money_caught", 2500, 1000)
    ('12.0 points less', '1,500 more')
    """
    if value is None or base is None or abs(value - base) < 1e-9:
        return ""
    gap, word = abs(value - base), money if column.startswith("money") else rate
    size = f"{gap * 100:.1f} points" if column in ("recall", "precision") else word(gap)
    return f"{size} {'more' if value > base else 'fewer' if column == 'alerts' else 'less'}"


def signed(column: str, value: float) -> str:
    """A difference of money, or of ratios in points."""
    return (f"{value:+,.0f}" if column.startswith("money") else f"{value * 100:+.1f}").replace(
        "-", "−"
    )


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


def age(length: int) -> str:
    """
    >>> age(26 * times.DAY + 5), age(times.DAY), age(0)
    ('26 days', '24 hours', '0 minutes')
    """
    for unit, size in (("day", times.DAY), ("hour", times.DAY // 24)):
        if length >= 2 * size:
            return plural(length // size, unit)
    return plural(max(length, 0) // (60 * times.SECOND), "minute")


def day(time: dt.datetime) -> str:
    return f"{time.day} {time:%B %Y}"


def moment(instant: int, zone: dt.tzinfo) -> str:
    time = times.to_datetime(instant).astimezone(zone)
    return f"{day(time)}, {time:%H:%M}"


def period(span: tuple[int, int], zone: dt.tzinfo) -> str:
    """Whole days are named up to the last one that is included, as are periods of a week or more."""
    start, end = span
    first, after = (times.to_datetime(instant).astimezone(zone) for instant in span)
    if end - start < 7 * times.DAY and (first.time() != dt.time() or after.time() != dt.time()):
        is_one_day = first.date() == after.date()
        return f"{moment(start, zone)} to {f'{after:%H:%M}' if is_one_day else moment(end, zone)}"
    last = max(after - dt.timedelta(microseconds=1), first)
    if first.date() == last.date():
        return day(first)
    shared = (
        f" {last:%B %Y}"
        if (first.year, first.month) == (last.year, last.month)
        else f" {last.year}"
    )
    return f"{day(first).removesuffix(shared)} to {day(last)}"
