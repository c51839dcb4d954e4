"""False signals, and days to a true one, in every simulated scenario.

python -m benchmarks.alarms [--runs N] [--seed FIRST] [stable | changes | gaps | peers | speed | NAME ...]
"""

import argparse
import functools
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from river import drift

import streamcm
from benchmarks.worlds import DAY, EVENT, SCENARIOS, at, build, day_of, header

YEAR, WARM_UP, FOLLOWED = 365, 15, 45  # days
# Here the model does get worse, so they are among the changes.
_WORSE = ("burst_missed", "threshold_down", "threshold_up", "outage", "segment_delays")


def signals(world, now, every="1d"):
    """The verdict, and its rows with their `level` and with times as days."""
    verdict = streamcm.check(world.timeline(now, every), as_of=at(now))
    return verdict, [
        row | {"level": level, "raised": day_of(row["raised_at"])}
        for level, table in (("alarm", verdict.alarms), ("warning", verdict.warnings))
        for row in table.to_pylist()
    ]


def stable(name, seed):
    """The alarms and warnings of a year with 20 segments, and the status at its end.

    Where labels come after their own times, the last store no longer shows what earlier checks
    saw. So those are checked afresh every 38 days, and all their signals are counted.
    """
    world = SCENARIOS[name](seed, days=YEAR + WARM_UP).split(20, seed)
    is_rewritten = (world.stamp < world.arrives).any() or name == "backfill"
    seen = set()
    for now in range(38 if is_rewritten else YEAR + WARM_UP, YEAR + WARM_UP + 1, 38):
        verdict, rows = signals(world, now)
        seen |= {(row["level"], row["id"]) for row in rows}
    levels = [level for level, _ in seen]
    return levels.count("alarm"), levels.count("warning"), verdict.status


def false_gaps(name, seed):
    """Those of a year in hourly windows, which the daily ones of `stable` cannot have."""
    _, rows = signals(SCENARIOS[name](seed, days=YEAR + WARM_UP), YEAR + WARM_UP, "1h")
    return sum(row["alarm_rule"] == "gap" for row in rows)


class Change(NamedTuple):
    world: Callable  # of a seed, the days and the first day of the change
    metrics: tuple[str, ...] = ("recall",)
    segment: str | None = None
    start: int | None = None  # by default, on any day of the week and the month
    every: str = "1d"


def falling(name, keeps=0.7, segments=20):
    def world(seed, days, start):
        more = {"launch": start} if name == "new_model" else {}
        return SCENARIOS[name](seed, days=days, fall=start, keeps=keeps, **more).split(
            segments, seed
        )

    return world


def one_segment(seed, days, start):
    world = build(seed, days).split(5, seed)
    is_lost = np.random.default_rng([seed, 7]).random(len(world.time)) < 0.5
    return world.lose(is_lost & world.fraud & (world.time >= start) & (world.extra["segment"] == 2))


def more_false_alerts(seed, days, start):
    """Precision goes from 0.957 to 0.93, at 80 alerts a day."""
    alerting = np.where(start > DAY, 1, 5.76 / 3.44)
    return build(seed, days, frauds=139, false_alerts=3.44, alerting=alerting).split(20, seed)


def no_predictions(seed, days, start):
    world = build(seed, days)
    world.time = np.where(np.abs(world.time - start - 0.5) < 1 / 24, np.inf, world.time)
    return world


def event(name):
    return lambda seed, days, start: SCENARIOS[name](seed, days=days).split(20, seed)


CHANGES = {
    **{
        f"fall_{name}": Change(falling(name))
        for name in ("instant", "steady", "wander", "new_model", "cards", "few", "many_wander",
                     "monthly_files", "chargebacks_only", "blocked_sample")
    },
    **{f"halves_{name}": Change(falling(name, 0.5)) for name in ("steady", "wander", "new_model")},
    "halves_in_a_segment": Change(one_segment, segment="2"),
    "precision": Change(more_false_alerts, ("precision",)),
    "burst_missed": Change(event("burst_missed"), start=EVENT),
    "threshold_up": Change(event("threshold_up"), start=EVENT),
    "threshold_down": Change(event("threshold_down"), ("precision",), start=EVENT),
    "no_alerts": Change(event("outage"), ("alerts",), start=EVENT, every="1h"),
    "no_predictions": Change(no_predictions, ("predictions",), every="1h"),
}  # fmt: skip


def days_to_signal(name, seed, followed=FOLLOWED):
    """The days to the first signal, to the first alarm, and the alarm rows raised in all."""
    change = CHANGES[name]
    start = change.start or EVENT + seed % 30
    _, rows = signals(change.world(seed, start + followed, start), start + followed, change.every)
    rows = [row for row in rows if row["raised"] > start]
    right = [r for r in rows if r["metric"] in change.metrics and r.get("region") == change.segment]
    first, alarm = (
        min((row["raised"] - start for row in right if row["level"] in levels), default=np.inf)
        for levels in (("warning", "alarm"), ("alarm",))
    )
    return first, alarm, sum(row["level"] == "alarm" for row in rows)


def drifts(detector, world):
    """The days on which a river detector fires. It gets 1 or 0 for each fraud as its label comes,
    from day 60, when the mix of old and new labels has settled."""
    order = np.argsort(np.where(world.fraud & (world.arrives > 60), world.arrives, np.inf))
    order = order[: np.sum(world.fraud & (world.arrives > 60) & (world.arrives < world.time.max()))]
    for caught, day in zip(world.alert[order].tolist(), world.arrives[order].tolist(), strict=True):
        detector.update(float(caught))
        if detector.drift_detected:
            yield day


def peers(seeds):
    header("Recall alone, no segments", "Scenario", "False alarms a year", "Days to a 30% fall")
    for title, new in (
        ("ADWIN", drift.ADWIN),
        ("PageHinkley", lambda: drift.PageHinkley(mode="down")),
    ):
        for name in ("instant", "steady", "wander"):
            false = [
                len(list(drifts(new(), SCENARIOS[name](seed, days=YEAR + 60)))) for seed in seeds
            ]
            fallen = (SCENARIOS[name](seed, days=EVENT + FOLLOWED, fall=EVENT) for seed in seeds)
            days = [
                next((d - EVENT for d in drifts(new(), w) if d > EVENT), np.inf) for w in fallen
            ]
            print(f"| {title} | `{name}` | {np.mean(false):.2f} | {np.median(days):.1f} |")


def speed(days):
    """Wall seconds of both commands, on 200 segments in hourly windows with late labels."""
    world = build(0, days, frauds=400, false_alerts=100, genuine=12_000)
    world.extra["segment"] = np.arange(len(world.time)) % 200
    world.settings["by"] = ["region"]
    with tempfile.TemporaryDirectory() as folder:
        store = streamcm.Store(folder)
        store.write(world.timeline(days, "1h"))
        store.compact()

        def seconds(*arguments):
            command = [sys.executable, "-m", "streamcm", *arguments, folder]
            run = functools.partial(subprocess.run, command, stdout=subprocess.DEVNULL)
            return min(timeit.repeat(run, number=1, repeat=3))

        return seconds("check"), seconds("metrics", "--last", "1d")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["stable", "changes", "gaps", "peers", "speed"])
    parser.add_argument("--runs", type=int, default=40)
    parser.add_argument("--seed", type=int, default=20_000, help="the first seed")
    arguments = parser.parse_args()
    seeds, names = range(arguments.seed, arguments.seed + arguments.runs), arguments.names
    header("Stable model", "Alarms a year", "Warnings a year", "Insufficient at the end")
    for name in SCENARIOS:
        if name not in _WORSE and {name, "stable"} & {*names}:
            alarms, warnings, statuses = zip(*(stable(name, seed) for seed in seeds), strict=True)
            unjudged = statuses.count("insufficient") / len(seeds)
            print(
                f"| `{name}` | {np.mean(alarms):.2f} | {np.mean(warnings):.2f} | {unjudged:.0%} |",
                flush=True,
            )
    within = f"Alarm within {FOLLOWED} days"
    header("Change", "Median days to a signal", "To an alarm", within, "Alarm rows")
    for name in CHANGES:
        if {name, "changes"} & {*names}:
            first, alarm, rows = np.transpose([days_to_signal(name, seed) for seed in seeds])
            medians = f"{np.median(first):.1f} | {np.median(alarm):.1f}"
            print(
                f"| `{name}` | {medians} | {np.isfinite(alarm).mean():.0%} | {rows.mean():.1f} |",
                flush=True,
            )
    if "gaps" in names:
        header("Stable model, hourly windows", "Gap alarms a year")
        for name in ("steady", "wander", "black_friday", "cards"):
            print(f"| `{name}` | {np.mean([false_gaps(name, seed) for seed in seeds]):.2f} |")
    if "peers" in names:
        peers(seeds)
    if "speed" in names:
        header("Days of history", "`check`, s", "`metrics --last 1d`, s")
        for days in (110, 1100):
            print(f"| {days:,} | {' | '.join(f'{s:.2f}' for s in speed(days))} |")


if __name__ == "__main__":
    main()
