"""False alarms and days to detection, by simulation, beside river's drift detectors.

python -m benchmarks.alarms
"""

import argparse
import dataclasses
import statistics
import time
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from river import drift

import streamcm
from streamcm.text import aligned

START = np.datetime64("2023-01-02", "us")  # a Monday
DAY = np.timedelta64(86_400_000_000, "us")
FRAUDS, FALSE_ALERTS, OTHERS, RECALL = 85, 9, 1000, 0.53  # a day
CHANGE, HORIZON = 90, 45  # the day on which recall falls, and the days given to notice

# From Monday to Sunday. Fraud does not follow the volume, so the alert rate has a rhythm too.
VOLUME = np.array([1.1, 1.1, 1.1, 1.1, 1.2, 0.8, 0.6])
FRAUD_VOLUME = np.array([0.95, 0.95, 0.95, 0.95, 1.0, 1.1, 1.1])
RECALL_SHIFT = np.array([0.01, 0.01, 0.01, 0.01, 0.01, -0.025, -0.025])


@dataclasses.dataclass(frozen=True)
class Payments:
    time: np.ndarray
    label_time: np.ndarray
    fraud: np.ndarray
    alert: np.ndarray
    segment: np.ndarray
    late: bool

    def timeline(self, every: str = "1d") -> streamcm.Timeline:
        by = ["segment"] if self.segment.any() else []
        presumption = {"presume": 0, "matures": "120d"} if self.late else {}
        timeline = streamcm.Timeline(every, by, **presumption)
        timeline.update_many(
            pa.array(self.fraud, mask=self.late & ~self.fraud & ~self.alert),
            self.alert,
            time=self.time,
            label_time=self.label_time if self.late else None,
            segment=dict.fromkeys(by, self.segment) or None,
        )
        return timeline


def simulate(
    seed: int, days: int, segments: int, late: bool, keeps: ArrayLike = 1, swing: float = 0
) -> Payments:
    """From day CHANGE on, each segment `keeps` this share of its recall.

    The amount of fraud goes up and down by `swing` every three months.
    """
    rng = np.random.default_rng(seed)
    day = np.arange(days)[:, None]
    share = np.ones(segments) if segments <= 5 else 1 / np.arange(1, segments + 1)
    share /= share.sum()
    recall = (RECALL + RECALL_SHIFT[day % 7]) * np.where(day >= CHANGE, keeps, 1)
    frauds = FRAUDS * FRAUD_VOLUME[day % 7] * share * (1 + swing * np.sin(2 * np.pi * day / 91))
    genuine = VOLUME[day % 7] * share
    means = np.array(
        [frauds * recall, frauds * (1 - recall), genuine * FALSE_ALERTS, genuine * OTHERS]
    )
    # Negative binomial counts, whose variance is 1.2 to 2.2 times their mean.
    excess = rng.uniform(0.2, 1.2)
    counts = rng.poisson(rng.gamma(means / excess, excess))
    kind, day, segment = (
        index.ravel().repeat(counts.ravel()) for index in np.indices(counts.shape)
    )
    fraud, alert = kind < 2, kind % 2 == 0
    when = day + rng.random(len(day))
    # Alerts are reviewed in hours, and missed frauds are charged back after a median of 20 days.
    delay = np.zeros(len(day))
    if late:
        delay[alert] = rng.lognormal(np.log(4 / 24), 0.7, alert.sum())
        delay[kind == 1] = np.minimum(rng.lognormal(np.log(20), 0.7, (kind == 1).sum()), 90)
    return Payments(START + when * DAY, START + (when + delay) * DAY, fraud, alert, segment, late)


# A detector gives its alarms as (days from the start, metric, segment or None).
Alarms = list[tuple[float, str, int | None]]


def ours(payments: Payments, days: int) -> Alarms:
    rows = streamcm.check(payments.timeline(), as_of=START + days * DAY).alarms.to_pylist()
    return [
        (
            (np.datetime64(row["raised_at"].replace(tzinfo=None)) - START) / DAY,
            row["metric"],
            row["segment_by"] and int(row["segment"]),
        )
        for row in rows
    ]


def theirs(detector: Callable[[], object]) -> Callable[[Payments, int], Alarms]:
    """One detector for the whole and one for each segment, which watch recall alone.

    They get 1 or 0 for each fraud that was caught or missed, in the order of the labels. Late
    labels are fed from day 60, when the mix of old and new ones has settled.
    """

    def alarms(payments: Payments, days: int) -> Alarms:
        known = (payments.label_time[payments.fraud] - START) / DAY
        order = np.argsort(known)
        order = order[(known[order] < days) & (known[order] >= 60 * payments.late)]
        caught, segment = (x[payments.fraud][order] for x in (payments.alert, payments.segment))
        found: Alarms = []
        for place in [None, *np.unique(segment).tolist()] if segment.any() else [None]:
            mine, watcher = slice(None) if place is None else segment == place, detector()
            for value, day in zip(caught[mine].tolist(), known[order][mine].tolist(), strict=True):
                watcher.update(float(value))
                if watcher.drift_detected:
                    found.append((day, "recall", place))
        return found

    return alarms


DETECTORS = {
    "streamcm": ours,
    "ADWIN": theirs(drift.ADWIN),
    "PageHinkley": theirs(lambda: drift.PageHinkley(mode="down")),
}


def trials(seeds: range, days: int, *world: object) -> dict[str, list[Alarms]]:
    found: dict[str, list[Alarms]] = {name: [] for name in DETECTORS}
    for seed in seeds:
        payments = simulate(seed, days, *world)
        for name, detector in DETECTORS.items():
            found[name].append(detector(payments, days))
    return found


def waits(runs: list[Alarms], segment: int | None) -> list[float]:
    """The days from the fall to the first recall alarm for that segment."""
    return [
        min(
            (day - CHANGE for day, *what in alarms if day > CHANGE and what == ["recall", segment]),
            default=np.inf,
        )
        for alarms in runs
    ]


def rows(first_seed: int, runs: int) -> Iterator[list[str]]:
    seeds = (range(first_seed + i * runs, first_seed + (i + 1) * runs) for i in range(99))
    labels = {False: "instant labels", True: "late labels"}
    for segments in (1, 20):
        for late, kind in labels.items():
            found = trials(next(seeds), 365, segments, late).values()
            rates = (f"{sum(map(len, each)) / runs:.2f}" for each in found)
            yield [f"false alarms a year, {segments} segment{'s' * (segments > 1)}, {kind}", *rates]
    for segments in (1, 20):
        for late, kind in labels.items():
            found = trials(next(seeds), CHANGE + HORIZON, segments, late, 0.7).values()
            medians = (f"{statistics.median(waits(each, None)):.1f}" for each in found)
            yield [
                f"median days to a 30% fall, {segments} segment{'s' * (segments > 1)}, {kind}",
                *medians,
            ]
    for late, kind in labels.items():
        found = trials(next(seeds), CHANGE + HORIZON, 5, late, [1, 1, 0.5, 1, 1]).values()
        named = [waits(each, 2) for each in found]
        yield [
            f"recall halves in one segment of five, {kind}: named",
            *(f"{np.isfinite(each).mean():.0%}" for each in named),
        ]
        yield ["  after a median of days", *(f"{statistics.median(each):.1f}" for each in named)]
    for late, kind in labels.items():
        found = trials(next(seeds), 365, 1, late, 1, 0.2).values()
        rates = (sum(a[1] == "recall" for run in each for a in run) / runs for each in found)
        yield [
            f"recall alarms a year while fraud swings by 20%, {kind}",
            *map("{:.2f}".format, rates),
        ]


def speed(days: int, segments: int, every: str) -> float:
    timeline = simulate(0, days, segments, late=True).timeline(every)
    seconds = []
    for _ in range(3):
        started = time.perf_counter()
        streamcm.check(timeline, as_of=START + days * DAY)
        seconds.append(time.perf_counter() - started)
    return min(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50, help="simulations for each row")
    parser.add_argument("--seed", type=int, default=1_000_000, help="the first seed")
    arguments = parser.parse_args()
    print(aligned([["simulated", *DETECTORS], *rows(arguments.seed, arguments.runs)]))
    for days, segments in ((365, 20), (90, 500), (365, 500)):
        seconds = speed(days, segments, "1h")
        print(f"{days} days by the hour, {segments} segments, late labels: {seconds:.2f} s")


if __name__ == "__main__":
    main()
