"""What may be said of a row of metrics: each figure with what it rests on, or why it is unknown."""

import dataclasses
import datetime as dt
import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from streamcm.outlook import unknowns

type Row = Mapping[str, Any]
type Basis = Literal["final", "expected", "so far", "unknown"]

MONEY = ("money_missed", "money_caught", "money_wrongly_blocked")
UNREVIEWED, UNSEEN = "no alert has been reviewed yet", "no passed payment has a label"
_LOPSIDED = "alerts and other rows are labelled at very different rates"
_PLAIN = frozendict({"no alert has a label": UNREVIEWED, "only alerts have labels": UNSEEN})
_WHILE_OPEN = (unknowns.UNTIMED, "silence is presumed positive")  # no matter once a row is final
_NEARLY_ALL = 0.9  # of the rows that decide a ratio, for it to be shown before the rest are in


class Figure(NamedTuple):
    basis: Basis
    value: float | None = None
    low: float | None = None
    high: float | None = None
    so_far: float | None = None  # what the labels read now, where that is not the value
    note: str = ""  # why it is unknown
    noise: tuple[float, float] = (0, 0)  # the sampling error that an expected range leaves out

    @property
    def reach(self) -> tuple[float, float]:
        """How far below and above the value the model's true level could be."""
        if self.value is None or self.low is None or self.high is None:
            return math.inf, math.inf
        down, up = self.noise
        return math.hypot(self.value - self.low, down), math.hypot(self.high - self.value, up)

    def with_chance(self) -> Figure:
        """With the sampling error inside its range, as it is for a final figure."""
        if self.value is None or self.so_far is None or not any(self.noise):
            return self
        down, up = self.reach
        return self._replace(low=max(self.value - down, 0), high=min(self.value + up, 1))

    def divided(self, by: float) -> Figure:
        value, low, high, so_far = (
            x and x / by for x in (self.value, self.low, self.high, self.so_far)
        )
        return self._replace(value=value, low=low, high=high, so_far=so_far)

    def differs_from(self, other: Figure) -> bool:
        """Whether the two ranges lie apart."""
        if self.value is None or other.value is None:
            return False
        lower, upper = (self, other) if self.value < other.value else (other, self)
        return abs(self.value - other.value) > lower.reach[1] + upper.reach[0]


@dataclasses.dataclass(frozen=True)
class Reading:
    """One model in one period, and perhaps in one segment, for one class or at one threshold."""

    row: Row  # of `Timeline.metrics`
    figures: Mapping[str, Figure]
    keys: Row  # what it is of, beside the model

    @property
    def model(self) -> str | None:
        return self.row["model"]  # type: ignore[no-any-return]

    @property
    def is_provisional(self) -> bool:
        return self.row.get("status") == "provisional"

    @property
    def is_weighted(self) -> bool:
        counted = sum(self.row[part] for part in ("tp", "fp", "fn", "tn"))
        return bool(abs(counted + self.row["unlabelled"] - self.row["n"]) > 1e-6)

    @property
    def labelled(self) -> int:
        return int(self.row["n"] - self.row["unlabelled"] - self.row["presumed"])

    def record(self) -> dict[str, Any]:
        """As a row of the JSON and the CSV."""
        ends = {end: self.row[end].astimezone(dt.UTC) for end in ("window_start", "window_end")}
        record = {"model": self.model, **ends, **self.keys, "n": self.row["n"]}
        record["labelled"] = self.labelled
        if "accuracy" not in self.figures:
            record |= {name: self.row[name] for name in ("alerts", "alert_rate")}
        for name, figure in self.figures.items():
            record[name] = figure.value
            record |= {
                f"{name}_{k}": getattr(figure, k) for k in ("low", "high", "so_far", "basis")
            }
            record[f"{name}_note"] = figure.note or None
        return record


def plain(reason: str) -> str:
    """Without the advice, which the verdict gives once."""
    return _PLAIN.get(reason, reason.partition(": if ")[0])


def figures_of(row: Row, blind: Mapping[str, str], presumes: bool) -> dict[str, Figure]:
    """`blind` has, by ratio, any reason that this model's labels cannot tell it."""
    figures = {name: _ratio(row, name, blind.get(name, ""), presumes) for name in unknowns.BOTH}
    if "money_missed" in row:
        resting_on = zip(MONEY, ("recall", "precision", "precision"), strict=True)
        figures |= {name: _money(row, name, figures[ratio]) for name, ratio in resting_on}
        caught = figures["money_caught"]
        if presumes and caught.basis == "expected":  # the alerts' money is one or the other
            alerted = row["money_caught"] + row["money_wrongly_blocked"]
            ends = (max(alerted - (x or 0), 0) for x in (caught.value, caught.high, caught.low))
            value, low, high = ends
            figures[MONEY[2]] = Figure("expected", value, low, high, row[MONEY[2]])
    return figures


def _ends(row: Row, name: str) -> tuple[float, float, float]:
    return row[name], row[f"{name}_low"], row[f"{name}_high"]


def _ratio(row: Row, name: str, blind: str, presumes: bool) -> Figure:
    is_open, seen = row.get("status") == "provisional", row[name]
    if is_open and row.get(f"{name}_expected") is not None:
        noise = (1, 1) if seen is None else (seen - row[f"{name}_low"], row[f"{name}_high"] - seen)
        return Figure("expected", *_ends(row, f"{name}_expected"), seen, noise=noise)
    if name == "precision" and not row["alerts"]:
        return Figure("unknown", note="there was no alert")
    if not is_open and blind in _WHILE_OPEN:
        blind = ""
    if reason := blind or _label_gap(row, name, presumes, is_open):
        return Figure("unknown", note=plain(reason))
    if seen is None:
        return Figure("unknown", note="no positive has a label")
    # Labels with no times are not blind if the latest days have their share of them.
    note = (
        "" if row.get("expected_note") in (None, unknowns.UNTIMED) else plain(row["expected_note"])
    )
    if not is_open and note and row[f"{name}_expected"] is None:
        return Figure("unknown", note=note)
    shares = [row["labelled_alerts"], *[row["labelled_others"]] * (name == "recall")]
    if is_open and presumes and note and any(s is not None and s < _NEARLY_ALL for s in shares):
        waiting = "labels are still to come, and there is " * note.startswith("too")
        return Figure("unknown", so_far=seen, note=waiting + note)
    return Figure("so far" if is_open else "final", *_ends(row, name))


def _label_gap(row: Row, name: str, presumes: bool, is_open: bool) -> str:
    """Why this row's own labels cannot give a ratio, if they cannot."""
    alerts, others = row["labelled_alerts"], row["labelled_others"]
    if presumes and not is_open:
        return ""
    if alerts == 0:
        return "no such prediction has a label" if "label" in row else UNREVIEWED
    if name == "precision" or alerts is None or others is None:
        return ""
    if others == 0:
        return "no other prediction has a label" if "label" in row else UNSEEN
    is_lopsided = row["alerts"] >= 100 and min(alerts, others) < 0.75 * max(alerts, others)
    return _LOPSIDED if is_lopsided and not presumes else ""


def _money(row: Row, name: str, ratio: Figure) -> Figure:
    """A sum of money is known as far as the ratio that counts the same rows."""
    if ratio.basis == "expected" and row.get(f"{name}_expected") is not None:
        return Figure("expected", *_ends(row, f"{name}_expected"), row[name])
    is_open = row.get("status") == "provisional"
    is_empty = not (row["alerts"] if name != "money_missed" else row["unlabelled"] or is_open)
    if ratio.basis == "unknown" and not (
        is_empty and row["tp"] + row["fn"] * (name == MONEY[0]) == 0
    ):
        return Figure(
            "unknown", so_far=None if ratio.so_far is None else row[name], note=ratio.note
        )
    return Figure("so far" if is_open else "final", row[name])
