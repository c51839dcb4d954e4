"""Times: ISO 8601 and epoch numbers by a cast, other spellings by their distinct parts."""

import datetime
import functools
import re
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcm.readers.dates import readings
from streamcm.readers.options import Options
from streamcm.readers.text import MISSING, Survey, is_text, present, refuse, try_cast

_MISSING = (*MISSING, "nan", "nat")
_UTC = pa.timestamp("us", "UTC")
_CASTS = (_UTC, pa.timestamp("us"), pa.int64(), pa.float64())
_MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
_EPOCH = datetime.date(1970, 1, 1)
_HOUR = re.compile(r"(.*?)(?:[Tt_]|,? +(?:at )?)([0-9]{1,2})")
_CLOCK = (
    r"(?i)^(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d+))?)?"
    r"[\s\pZ]*(?P<half>[ap]m)?\s*(?:z|utc|gmt)?"
    r"(?:(?P<sign>[+-])(?P<hours>[01]?\d)(?::?(?P<minutes>[0-5]\d))?(?: utc)?)?$"
)
_NOT_A_TIME = "which is not a time: write it like 2026-07-01T09:30:00+02:00"


class Times:
    """One column of times. Its first date that fits only one order sets the order."""

    def __init__(self, options: Options, survey: Survey) -> None:
        self._options, self._survey = options, survey

    def __call__(self, values: pa.Array) -> pa.Array:
        if is_text(values):
            text = values.cast(pa.string())
            values = try_cast(text, *_CASTS)
            if values is None or pa.types.is_floating(values.type):  # which reads NaN as a number
                text = present(text, _MISSING)
                values = try_cast(text, *_CASTS)
            if values is None:
                return self._spelled(text)
        is_number = pa.types.is_integer(values.type) or pa.types.is_floating(values.type)
        unit = self._options.time_unit
        return _from_epoch(values, unit) if unit and is_number else values

    def _spelled(self, text: pa.Array) -> pa.Array:
        rows = text.drop_null()
        heads, tails = _halves(rows)
        parts = [_date_and_hour(head) for head in heads.dictionary.to_pylist()]
        # Stop at the first that is no date: a column of ids has a million of them.
        known = list(takewhile(lambda day: day is not None, (self._day(d) for d, _ in parts)))
        days = pa.array(known + [None] * (len(parts) - len(known)), pa.int64()).take(heads.indices)
        hours = pa.array([hour for _, hour in parts], pa.int64()).take(heads.indices)
        times = pc.add(pc.multiply(days, 86_400_000_000), _clock(hours, tails))
        if text.null_count:
            times = pc.replace_with_mask(pa.nulls(len(text), pa.int64()), text.is_valid(), times)
        if times.null_count > text.null_count:
            bad = pc.and_(times.is_null(), text.is_valid())
            refuse(text, bad, self._why_not(text.filter(bad)))
        return times.cast(_UTC)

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
            heads, _ = _halves(present(text, _MISSING).drop_null())
            for head in heads.dictionary.to_pylist():
                orders = list(readings(_date_and_hour(head)[0]))
                if orders in (["dmy"], ["mdy"]):
                    return orders[0]
        return None

    def _why_not(self, bad: pa.Array) -> str:
        if try_cast(bad[:1], pa.float64()) is not None:
            return "a number in a column that also holds text"
        heads, _ = _halves(bad[:1])
        date, _ = _date_and_hour(heads[0].as_py())
        if not readings(date).keys() - {"ymd"} or self._day(date) is not None:
            return _NOT_A_TIME
        if self._order is None:
            return "and no row tells the day from the month: pass --date-order dmy or mdy"
        who = "--date-order puts" if self._options.date_order else "other rows put"
        return f"but {who} the {'day' if self._order == 'dmy' else 'month'} first"


def _halves(text: pa.Array) -> tuple[pa.DictionaryArray, pa.DictionaryArray]:
    """Cut at the first colon: `1 July 2026 9` and `30:00 PM` each repeat, though times do not."""
    timed = pc.match_substring(text, ":")
    if timed.false_count:
        text = pc.if_else(timed, text, pc.binary_join_element_wise(text, " 0:00", ""))
    halves = pc.split_pattern(text, ":", max_splits=1)
    heads, tails = (pc.list_element(halves, at).dictionary_encode() for at in (0, 1))
    return heads, tails


@functools.lru_cache(1 << 16)
def _date_and_hour(head: str) -> tuple[str, int]:
    match = _HOUR.fullmatch(head)
    return (match[1], int(match[2])) if match else ("", 0)


def _clock(hours: pa.Array, tails: pa.DictionaryArray) -> pa.Array:
    """Microseconds from the date's midnight in UTC, or null for what is no time of day."""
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

    tail, hour = tails.indices.to_numpy(), hours.to_numpy()
    am, pm = has("half", "am")[tail], has("half", "pm")[tail]
    valid = np.asarray(parts.is_valid())[tail] & (hour <= np.where(am | pm, 12, 23))
    hour = np.where(am | pm, hour % 12 + 12 * pm, hour)
    return pa.array(hour * 3_600_000_000 + within[tail], mask=~valid)


def _from_epoch(numbers: pa.Array, unit: str) -> pa.Array:
    micros = pc.multiply(numbers.cast(pa.float64(), safe=False), _MICROSECONDS[unit])
    last = 9.2e15 if unit == "ns" else 2.5e17  # the end of int64, or of the year 9999
    if (bad := pc.greater(pc.abs(micros), last)).true_count:
        refuse(numbers, bad, f"which is too large for --time-unit {unit}")
    if pa.types.is_integer(numbers.type):
        return numbers.cast(pa.int64()).cast(pa.timestamp(unit, "UTC"))
    micros = pc.if_else(pc.is_nan(micros), None, pc.round(micros))
    return micros.cast(pa.int64()).cast(_UTC)
