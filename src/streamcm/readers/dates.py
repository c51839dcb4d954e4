"""One calendar date, as people write it."""

import contextlib
import datetime
import functools
import re

_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*")
_WORD = re.compile(r"([0-9]+)(?:st|nd|rd|th)?|([^-\s/.,0-9]+)")
_UNAMBIGUOUS = (
    *("%Y %m %d", "%Y %b %d", "%Y %B %d"),
    *("%d %b %Y", "%d %B %Y", "%d %b %y", "%d %B %y"),
    *("%b %d %Y", "%B %d %Y", "%b %d %y", "%B %d %y"),
)
_ORDERS = {
    "dmy": ("%d %m %Y", "%d %m %y"),
    "mdy": ("%m %d %Y", "%m %d %y"),
    # Never chosen, but it keeps 26/07/01 from passing as proof that the day comes first.
    "ymd": ("%y %m %d",),
}


@functools.lru_cache(1 << 14)
def readings(text: str) -> dict[str, datetime.date]:
    """What a date means in each order in which it is one.

    >>> {order: str(date) for order, date in readings("01/02/2026").items()}
    {'dmy': '2026-02-01', 'mdy': '2026-01-02'}
    >>> list(readings("13/02/2026")), list(readings("30 Feb 2026"))
    (['dmy'], [])
    """
    text = re.sub(r"^([0-9]{4})([0-9]{2})([0-9]{2})$", r"\1-\2-\3", text)
    parts = _WORD.findall(_WEEKDAY.sub("", text.lower()))
    words = " ".join(number or ("sep" if name == "sept" else name) for number, name in parts)
    if date := _parse(words, _UNAMBIGUOUS):
        return {"dmy": date, "mdy": date}
    return {order: date for order, forms in _ORDERS.items() if (date := _parse(words, forms))}


def _parse(words: str, forms: tuple[str, ...]) -> datetime.date | None:
    for form in forms:
        with contextlib.suppress(ValueError):
            return datetime.datetime.strptime(words, form).date()
    return None
