"""Causes, and the sentence for each."""

import datetime as dt
import math
from typing import NamedTuple

from streamcm.causes.parts import Metric
from streamcm.values import times


class Cause(NamedTuple):
    """docs/explain.md describes the fields, which are columns of the table."""

    cause: str
    message: str
    before: float | None = None
    after: float | None = None
    change: float | None = None
    values: frozendict[str, str | None] = frozendict()  # by segment column
    is_named: bool = False  # more than a remainder that is there to make the parts add up


class _Words(NamedTuple):
    name: str
    rate: str  # what the share of hits is called
    size: str  # what the two sides are together


_WORDS = {
    "recall": _Words("recall", "recall", "positives"),
    "precision": _Words("precision", "precision", "alerts"),
    "alerts": _Words("alerts a day", "the alert rate", "traffic"),
    "money_missed": _Words("money missed a day", "the missed share of money", "money at stake"),
}


def segment(values: frozendict[str, str | None]) -> str | None:
    """
    >>> segment(frozendict(country="FR", channel=None))
    'country is FR and channel is missing'
    """
    named = (f"{name} is {'missing' if value is None else value}" for name, value in values.items())
    return " and ".join(named) or None


def rate(metric: Metric, place: str, before: float, after: float, is_estimate: bool) -> str:
    return _sentence(
        f"{_WORDS[metric.name].rate} {_moved(before, after, True, is_estimate)} {place}"
    )


def unproven(message: str, is_worse: bool) -> str:
    other = "fewer" if is_worse else "more"
    return f"{message[:-1]}, unless there are {other} to catch: too few labels are in to be sure."


def mix(metric: Metric, place: str, before: float, after: float, own: float, rest: float) -> str:
    words, (own_rate, other_rate) = _WORDS[metric.name], _percentages(own, rest)
    return _sentence(
        f"the share of {words.size} {place} {_moved(before, after, True)}; "
        f"{words.rate} averages {own_rate} there and {other_rate} elsewhere"
    )


def volume(metric: Metric, place: str, before: float, after: float, is_estimate: bool) -> str:
    moved = _moved(before, after, False, is_estimate)
    return _sentence(f"{_WORDS[metric.name].size} {moved} a day {place}")


def whole(metric: Metric, before: float, after: float, is_estimate: bool, is_clear: bool) -> str:
    moved = _moved(before, after, not metric.is_total, is_estimate)
    chance = "" if is_clear or moved.startswith("stayed") else ", which may be chance"
    return _sentence(f"{_WORDS[metric.name].name} {moved}{chance}")


def part(metric: Metric, change: float) -> str:
    """
    >>> from streamcm.causes.parts import RECALL
    >>> part(RECALL, -0.0712)
    '-7.1 points'
    """
    if metric.is_total:
        return f"{change:+z,.{int(abs(change) < 100)}f} a day"
    return f"{100 * change:+z.1f} points"


def period(start: dt.datetime, end: dt.datetime) -> str:
    """Whole days are named by the first and the last."""
    if start.time() == end.time() == dt.time():
        first, last = (date(times.instant(time, "")) for time in (start, end - dt.timedelta(1)))
        return first if first == last else f"{first} to {last}"
    return f"{start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M} UTC"


def unknown(metric: Metric, reason: str) -> str:
    return _sentence(f"{_WORDS[metric.name].name} cannot be compared: {reason}")


def new_model(old: str | None, new: str | None, first: int) -> Cause:
    old, new = ("the unnamed model" if name is None else f"model {name}" for name in (old, new))
    return Cause("model", _sentence(f"{new} took over from {old} on {date(first)}"))


def new_threshold(old: float, new: float, first: int) -> Cause:
    message = f"The threshold went from {old:g} to {new:g} by {date(first)}."
    return Cause("threshold", message, old, new)


def late_feed(feed: str, last: int, habit: int) -> Cause:
    usual = "every day" if habit == 1 else f"at least every {habit} days"
    return Cause("labels", f"No labels on {feed} have come since {date(last)}; they came {usual}.")


def scores(segment: str | None, before: float, after: float, has_slid: bool) -> Cause:
    subject = "The scores of confirmed catches" + f" where {segment}" * bool(segment)
    meaning = (
        f"have slid toward the threshold, from a median of {before:g} to {after:g}: that points "
        "to a weaker model, not to less fraud"
        if has_slid
        else f"have not slid, with a median of {after:g} against {before:g}: that points to less "
        "fraud, or to a kind that the model does not see at all"
    )
    return Cause("scores", f"{subject} {meaning}.", before, after, is_named=has_slid)


def date(instant: int) -> str:
    time = times.to_datetime(instant)
    return f"{time.day} {time:%B %Y}"


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def _moved(before: float, after: float, is_share: bool, is_estimate: bool = False) -> str:
    was, now = _percentages(before, after) if is_share else (number(before), number(after))
    about = "about " * is_estimate
    if was == now:
        return f"stayed at {about}{now}"
    return f"{'rose' if after > before else 'fell'} from {was} to {about}{now}"


def number(value: float) -> str:
    return f"{value:,.{int(abs(value) < 100)}f}"


def _percentages(first: float, second: float) -> tuple[str, str]:
    """With two digits for the larger, and one more if they are close."""
    top = max(first, second, 1e-6)
    decimals = max(-1 - math.floor(math.log10(top)), 0) + (abs(first - second) < top / 20)
    return f"{first:.{decimals}%}", f"{second:.{decimals}%}"
