"""The answer of a comparison: as figures, as JSON and in sentences."""

import dataclasses
import datetime as dt
import enum
import json
from typing import Literal

from streamcm import text

type Outcome = Literal["better", "worse", "undecided"]

_UNNAMED = "(unnamed)"
_ENDS = ("", "_low", "_high")


class Finding(enum.Enum):
    """What a verdict rests on."""

    RECALL = "{winner} catches more than {loser}, at about the same precision or a higher one."
    PRECISION = "{winner} has a higher precision than {loser}, and catches about as much."
    IN_ANY_CASE = "{winner} beats {loser}, whatever labels are still to come."
    TRADE = "{winner} catches more than {loser}, but its precision looks lower."
    ALIKE = "{winner} and {loser} are within one point of recall."
    TOO_FEW = "The labels so far cannot tell which of {champion} and {challenger} catches more."
    UNKNOWN = "{champion} and {challenger} cannot be compared: {note}."


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class Comparison:
    """What `compare` found. docs/reference.md describes each attribute.

    A difference is the challenger's final figure less the champion's, with a 95% interval.
    """

    verdict: Outcome = "undecided"
    message: str = ""
    advice: str | None = None
    method: Literal["paired", "counts"]
    champion: str | None
    challenger: str | None
    start: dt.datetime
    end: dt.datetime
    threshold: float | None
    recall_difference: float | None = None
    recall_difference_low: float | None = None
    recall_difference_high: float | None = None
    precision_difference: float | None = None
    precision_difference_low: float | None = None
    precision_difference_high: float | None = None
    money_caught_difference: float | None = None
    money_caught_difference_low: float | None = None
    money_caught_difference_high: float | None = None
    champion_recall: float | None = None
    challenger_recall: float | None = None
    champion_precision: float | None = None
    challenger_precision: float | None = None
    champion_money_caught: float | None = None
    challenger_money_caught: float | None = None
    champion_alerts: float
    challenger_alerts: float
    unreviewed_alerts: int | None
    difference_to_settle: float | None = None
    days_to_settle: int | None = None
    alerts_to_review: int | None = None
    days_with_reviews: int | None = None
    note: str | None = None

    @property
    def names(self) -> tuple[str, str]:
        """The champion's and the challenger's, as they are shown."""
        return self.champion or _UNNAMED, self.challenger or _UNNAMED

    def to_json(self) -> str:
        """One object with these attributes. Times are ISO 8601."""
        return json.dumps(vars(self), indent=2, default=lambda time: f"{time:%Y-%m-%dT%H:%M:%SZ}")

    def __str__(self) -> str:
        above, *below = map(text.printable, self._sentences())
        rows = [[text.printable(cell) for cell in row] for row in self._rows()]
        return "\n\n".join([above, text.aligned(rows), "\n".join(below)])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        above, *below = self._sentences()
        return text.html_table(self._rows(), above, " ".join(below))

    def _sentences(self) -> list[str]:
        how = "Paired on the payments that both scored"
        if self.method == "counts":
            how = "Compared by each model's own counts, not paired by id"
        lines = [
            f"{self.verdict}: {self.message}",
            f"{how}, from {self.start:%Y-%m-%d %H:%M} to {self.end:%Y-%m-%d %H:%M} UTC.",
        ]
        if self.threshold is not None:
            lines.append(
                f"For the same alerts, {self.names[1]} has the threshold {self.threshold}."
            )
        return [*lines, self.advice] if self.advice else lines

    def _rows(self) -> list[list[str]]:
        rows = [["", *self.names, "difference (95%)"]]
        for name, form in (("recall", ".3f"), ("precision", ".3f"), ("money_caught", ",.0f")):
            value, low, high = (getattr(self, f"{name}_difference{end}") for end in _ENDS)
            if value is not None:
                own = (getattr(self, f"{model}_{name}") for model in ("champion", "challenger"))
                difference = f"{value:+{form}} ({low:+{form}} to {high:+{form}})"
                title = f"final {name.replace('_', ' ')}"
                rows.append([title, *(format(each, form) for each in own), difference])
        rows.append(
            ["alerts", f"{self.champion_alerts:,.0f}", f"{self.challenger_alerts:,.0f}", ""]
        )
        return rows if len(rows) > 2 else [row[:-1] for row in rows]


def worded(comparison: Comparison, finding: Finding) -> Comparison:
    """With its message and its advice."""
    is_ahead = comparison.verdict == "better" or (
        comparison.verdict == "undecided" and (comparison.recall_difference or 0) > 0
    )
    champion, challenger = comparison.names
    winner, loser = (challenger, champion) if is_ahead else (champion, challenger)
    message = finding.value.format(
        champion=champion, challenger=challenger, winner=winner, loser=loser, note=comparison.note
    )
    return dataclasses.replace(comparison, message=message, advice=_advice(comparison, finding))


def _advice(comparison: Comparison, finding: Finding) -> str | None:
    match finding:
        case Finding.TRADE if comparison.threshold is None:
            return "To settle it, compare them at the same number of alerts, with `same_alerts`."
        case Finding.TRADE:
            return "No threshold gives the same alerts, so it depends on what a false alert costs."
        case Finding.ALIKE:
            return "More labels will change little: choose on other grounds."
        case Finding.UNKNOWN if comparison.alerts_to_review:
            return f"A review of {_alerts(comparison)} may settle it."
        case Finding.TOO_FEW if comparison.difference_to_settle is None:
            return "Until some catches are confirmed, there is no telling how long it will take."
        case Finding.TOO_FEW:
            return _ways(comparison)
    return None


def _ways(comparison: Comparison) -> str:
    aim = f"a difference in recall of {comparison.difference_to_settle:.3f}"
    ways = [_days(comparison.days_to_settle)] if comparison.days_to_settle else []
    if comparison.days_with_reviews:
        review = f"you review {_alerts(comparison)}, and those to come"
        ways.append(f"{_days(comparison.days_with_reviews)} if {review}")
    elif comparison.alerts_to_review:
        ways.append(f"a review of {_alerts(comparison)}")
    if not ways:
        return f"Waiting a year would not show {aim}: it takes more payments."
    return f"To show {aim} would take {', or '.join(ways)}."


def _days(days: int) -> str:
    return f"about {days} more day{'s' * (days != 1)}"


def _alerts(comparison: Comparison) -> str:
    some, waiting = comparison.alerts_to_review, comparison.unreviewed_alerts
    part = "" if some == waiting else f"{some:,} of "
    alerts = "alert" if waiting == 1 else f"{waiting:,} alerts"
    return f"{part}the {alerts} that only {comparison.names[1]} raised and nobody has labelled"
