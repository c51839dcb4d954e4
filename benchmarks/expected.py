"""How close expected values come to the final ones, in every simulated scenario.

python -m benchmarks.expected [--runs N] [--seed FIRST] [SCENARIO ...]
"""

import argparse
from typing import NamedTuple

import numpy as np

from benchmarks.worlds import EVENT, SCENARIOS, at, header

FIGURES = ("recall", "precision", "money_missed")
_EVENTS = ("less_fraud", "burst", "black", "threshold", "backfill", "outage", "shadow")


class Case(NamedTuple):
    """The last days before each of the `readings`, in a scenario with these options."""

    scenario: str
    readings: tuple[int, ...] = (212, 251, 283, 319, 357)  # all phases of the week and the month
    last: int = 21
    options: frozendict = frozendict()


_AFTER = (EVENT + 7, EVENT + 14, EVENT + 21)
_FALL = frozendict(fall=EVENT)
CASES = {name: Case(name, _AFTER) if name.startswith(_EVENTS) else Case(name) for name in SCENARIOS}
CASES |= {
    "fall": Case("steady", _AFTER, options=_FALL),
    "fall_wander": Case("wander", _AFTER, options=_FALL),
    "new_model": Case("new_model", (EVENT + 14,), 14),
    "new_model_worse": Case("new_model", (EVENT + 14,), 14, _FALL),
    "first_months": Case("steady", (65, 80, 95)),
}


def readings(case, seed):
    """For each reading and segment: the row of `metrics`, with the final figures as `true_...`."""
    world = SCENARIOS[case.scenario](seed, days=case.readings[-1], **case.options)
    amount = np.random.default_rng([seed, 6]).lognormal(4.4, 0.9, len(world.time))
    world.extra["amount"] = amount
    is_rewritten = (world.stamp < world.arrives).any() or np.isnan(world.stamp).any()
    timeline, by = world.timeline(), world.settings.get("by", ())
    for now in case.readings:
        known = world.timeline(now) if is_rewritten else timeline
        for row in known.metrics("all", by, as_of=at(now), last=f"{case.last}d").to_pylist():
            rows = (world.time >= now - case.last) & (world.time < now)
            if by:
                rows &= world.extra["segment"] == int(row["region"])
            yield row | {
                "true_recall": world.alert[rows & world.fraud].mean(),
                "true_precision": world.fraud[rows & world.alert].mean(),
                "true_money_missed": amount[rows & world.fraud & ~world.alert].sum(),
            }


class Score(NamedTuple):
    error: float  # mean absolute; for money, as a share of the truth
    cover: float
    half_width: float


def score(rows, figure):
    """None if any value is null."""
    names = [f"{figure}_expected{end}" for end in ("", "_low", "_high")] + [f"true_{figure}"]
    value, low, high, true = np.array([[row[name] for name in names] for row in rows], float).T
    if np.isnan(value).any():
        return None
    scale = true if figure == "money_missed" else 1
    is_covered = (low - 1e-9 <= true) & (true <= high + 1e-9)
    return Score(
        *(x.mean() for x in (abs(value - true) / scale, is_covered, (high - low) / 2 / scale))
    )


def measured(name, seeds):
    return [row for seed in seeds for row in readings(CASES[name], seed)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", choices=CASES, metavar="SCENARIO")
    parser.add_argument("--runs", type=int, default=25)
    parser.add_argument("--seed", type=int, default=20_000, help="the first seed")
    arguments = parser.parse_args()
    header("Scenario", "Recall so far", "Expected recall", "Precision", "Money missed")
    for name in arguments.scenarios or CASES:
        rows = measured(name, range(arguments.seed, arguments.seed + arguments.runs))
        so_far = np.mean([abs((row["recall"] or 0) - row["true_recall"]) for row in rows])
        recall, precision, money = (score(rows, figure) for figure in FIGURES)
        note = next((row["expected_note"] for row in rows if row["expected_note"]), "")
        cells = (
            f"{recall.error:.3f}, {recall.cover:.0%}, ±{recall.half_width:.3f}"
            if recall
            else f"null: {note.split(':')[0]}",
            f"{precision.error:.3f}, {precision.cover:.0%}" if precision else "null",
            f"{money.error:.0%}, {money.cover:.0%}" if money else "null",
        )
        print(f"| `{name}` | {so_far:.2f} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
