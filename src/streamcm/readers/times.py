"""Times: ISO 8601 and epoch numbers as `values.times` reads them, other spellings by their distinct parts."""

import datetime
import functools
import re
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcm.errors import RowError, argument
from streamcm.readers.dates import readings
from streamcm.readers.options import Options
from streamcm.readers.text import Survey, present
from streamcm.values import times
from streamcm.values.columns import Array, is_text

_EPOCH = datetime.date(1970, 1, 1)
_HOUR = re.compile(r"(.*?)(?:[Tt_]|,? +(?:at )?)([0-9]{1,2})")
_CLOCK = (
    r"(?i)^(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d+))?)?"
    r"[\s\pZ]*(?P<half>[ap]m)?\s*(?P<utc>z|utc|gmt)?"
    r"(?:(?P<sign>[+-])(?P<hours>[01]?\d)(?::?(?P<minutes>[0-5]\d))?(?: utc)?)?$"
)
_BASIC = r"^(\d{8})[Tt_ -](\d\d)(\d\d)(\d\d)?"  # 20260701T093000
NOT_A_TIME = "which is not a time like 2026-07-01T09:30:00+02:00"


class Times:
    """One column of times. Its first date that fits only one order sets the order."""

    def __init__(self, options: Options, survey: Survey) -> None:
        self._options, self._survey = options, survey

    def __call__(self, values: pa.Array) -> pa.Array:
        """Timestamps in UTC."""
        if is_text(values):
            text = values.cast(pa.string())
            values = times.from_text(text)
            if values is None:
                text = present(text)
                values = times.from_text(text)
            if values is None:
                return self._spelled(text)
        if values.type == times.TIMESTAMP:
            return values
        instants = times.instants(values, "", self._options.time_unit, True, self._options.tz)
        return _timestamps(instants)

    def _spelled(self, text: pa.Array) -> pa.Array:
        heads, tails = _halves(text.drop_null())
        parts = [_date_and_hour(head) for head in heads.dictionary.to_pylist()]
        # Stop at the first that is no date: a column of ids has a million of them.
        known = list(takewhile(lambda day: day is not None, (self._day(d) for d, _ in parts)))
        head = heads.indices.to_numpy()
        days = np.array(known + [0] * (len(parts) - len(known)))[head]
        clock, has_zone, is_clock = _clock(np.array([hour for _, hour in parts])[head], tails)
        rows = np.flatnonzero(text.is_valid())
        if len(bad := rows[(head >= len(known)) | ~is_clock]):
            raise RowError("", int(bad[0]), text[bad[0]].as_py(), self._why_not(text.take(bad[:1])))
        clock += days * times.DAY
        instants = np.full(len(text), times.NEVER)
        instants[rows] = np.where(has_zone, clock, times.localized(clock, self._options.tz))
        return _timestamps(instants)

    def _day(self, text: str) -> int | None:
        """Days since 1970, or None if the text is no date or may be two."""
        dates = readings(text)
        same = dates.keys() == {"dmy", "mdy"} and dates["dmy"] == dates["mdy"]
        date = dates and dates.get("dmy" if same else self._order or "")
        return (date - _EPOCH).days if date else None

    @functools.cached_property
    def _order(self) -> str | None:
        if self._options.date_order:
            return self._options.date_order
        for text in self._survey():
            heads, _ = _halves(present(text).drop_null())
            for head in heads.dictionary.to_pylist():
                orders = list(readings(_date_and_hour(head)[0]))
                if orders in (["dmy"], ["mdy"]):
                    return orders[0]
        return None

    def _why_not(self, bad: pa.Array) -> str:
        if re.fullmatch(r"[0-9]+(\.[0-9]*)?", bad[0].as_py()):
            return "a number in a column that also holds text"
        heads, _ = _halves(bad)
        date, _ = _date_and_hour(heads[0].as_py())
        if not readings(date).keys() - {"ymd"} or self._day(date) is not None:
            return NOT_A_TIME
        if self._order is None:
            choices = " or ".join(argument("date_order", order) for order in ("dmy", "mdy"))
            return f"and no row tells the day from the month: give {choices}"
        who = "`date_order` puts" if self._options.date_order else "other rows put"
        return f"but {who} the {'day' if self._order == 'dmy' else 'month'} first"


def _halves(text: pa.Array) -> tuple[pa.DictionaryArray, pa.DictionaryArray]:
    """Cut at the first colon: `1 July 2026 9` and `30:00 PM` each repeat, though times do not."""
    if pc.match_substring(text, ":").false_count:
        text = pc.replace_substring_regex(text, _BASIC + r"(\D|$)", r"\1 \2:\3:\4\5")
        text = pc.replace_substring_regex(text, r"^(\d{8} \d\d:\d\d):(\D|$)", r"\1\2")
        timed = pc.match_substring(text, ":")
        text = pc.if_else(timed, text, pc.binary_join_element_wise(text, " 0:00", ""))
    halves = pc.split_pattern(text, ":", max_splits=1)
    heads, tails = (pc.list_element(halves, at).dictionary_encode() for at in (0, 1))
    return heads, tails


@functools.lru_cache(1 << 16)
def _date_and_hour(head: str) -> tuple[str, int]:
    match = _HOUR.fullmatch(head)
    return (match[1], int(match[2])) if match else ("", 0)


def _clock(hour: Array, tails: pa.DictionaryArray) -> tuple[Array, Array, Array]:
    """Microseconds from the date's midnight, less any offset; which have a zone; which are valid."""
    parts = pc.extract_regex(tails.dictionary, _CLOCK)
    field = functools.partial(pc.struct_field, parts)

    def number(text: pa.Array) -> np.ndarray:
        return np.asarray(pc.ascii_lpad(text.fill_null(""), 1, "0").cast(pa.int64()))

    def has(name: str, value: str) -> np.ndarray:
        return np.asarray(pc.equal(pc.ascii_lower(field(name)), value).fill_null(False))

    offset = number(field("hours")) * 60 + number(field("minutes"))
    minutes = number(field("minute")) - np.where(has("sign", "-"), -offset, offset)
    fraction = number(pc.utf8_slice_codeunits(pc.ascii_rpad(field("fraction"), 6, "0"), 0, 6))
    within = (minutes * 60 + number(field("second"))) * 1_000_000 + fraction

    tail = tails.indices.to_numpy()
    am, pm = has("half", "am")[tail], has("half", "pm")[tail]
    valid = np.asarray(parts.is_valid())[tail] & (hour <= np.where(am | pm, 12, 23))
    hour = np.where(am | pm, hour % 12 + 12 * pm, hour)
    has_zone = ~(has("utc", "") & has("sign", ""))
    return hour * 3_600_000_000 + within[tail], has_zone[tail], valid


def _timestamps(instants: Array) -> pa.Array:
    missing = instants == times.NEVER
    return pa.array(instants, times.TIMESTAMP, mask=missing if missing.any() else None)
