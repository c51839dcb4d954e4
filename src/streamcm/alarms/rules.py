"""The settings of `check`, and how its budget of false signals is shared out."""

import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

lazy from scipy import special

from streamcm.alarms.watch import WARM_UP
from streamcm.errors import InputError
from streamcm.values import times
from streamcm.values.columns import Array
from streamcm.values.times import DAY

_METRICS = ("recall", "precision", "alert_rate")
# How often in a year one window of each test may pass its limit by chance, for a budget of 1:
# among whole models, and among segments. A test has several windows, so simulation set these.
_SHARES = {
    "recall": (0.12, 0.06),
    "precision": (0.2, 0.08),
    "catches": (0.9, 0.03),
    "alert_rate": (0.003, 0.01),
}


class Rules(NamedTuple):
    """`start` and `end` are the baseline's days, counted from the epoch."""

    start: int | None
    end: int | None
    levels: Mapping[str, float]
    budget: float
    floors: Mapping[str, float]
    max_lag: int | None

    @staticmethod
    def of(baseline: Any, budget: Any, floors: Mapping[str, Any], max_lag: Any) -> Rules:
        return Rules(
            *_baseline(baseline),
            _between(budget, "false_alarms_per_year", 365),
            {
                k: _between(v, f"min_{k}", 1, closed=True)
                for k, v in floors.items()
                if v is not None
            },
            None if max_lag is None else times.duration(max_lag, "max_lag"),
        )

    def limits(self, series: Array, are_parts: bool) -> dict[str, Array]:
        """The z score that each test has to pass, by day, when so many series share the budget."""
        chances = {test: self.budget * x[are_parts] / 365 / series for test, x in _SHARES.items()}
        return {test: -special.ndtri(x.clip(0, 0.2))[:, None, None] for test, x in chances.items()}


def _between(value: Any, name: str, top: float, closed: bool = False) -> float:
    number = float(value) if isinstance(value, numbers.Real) else math.nan
    if not (0 < number < top or (closed and number == top)):
        raise InputError(f"{name} is {value!r}; expected a number between 0 and {top}")
    return number


def _baseline(baseline: Any) -> tuple[int | None, int | None, dict[str, float]]:
    """The first day to learn from, the day after the last, and the levels that are given."""
    if isinstance(baseline, Mapping):
        if unknown := baseline.keys() - _METRICS:
            raise InputError(f"baseline has {unknown.pop()!r}; expected any of {list(_METRICS)}")
        return None, None, {k: _between(v, f"baseline[{k!r}]", 1) for k, v in baseline.items()}
    ends = baseline if isinstance(baseline, tuple | list) else (baseline, None)
    if len(ends) != 2 or isinstance(baseline, float):
        raise InputError(
            f"baseline is {baseline!r}; expected a time, (start, end) or such as {{'recall': 0.8}}"
        )
    start = None if ends[0] is None else -(-times.instant(ends[0], "baseline") // DAY)
    end = None if ends[1] is None else times.instant(ends[1], "baseline") // DAY
    if start is not None and end is not None and end - start < WARM_UP:
        raise InputError(f"baseline is {baseline!r}; expected at least {WARM_UP} whole UTC days")
    return start, end, {}
