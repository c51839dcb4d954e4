"""How long the default report takes on three simulated years of 200 segments, and on a tenth.

python -m benchmarks.report
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import streamcm

_DAY = 86_400
_START, _SECOND = np.datetime64("2023-01-01", "s"), np.timedelta64(1, "s")


def simulate(store: streamcm.Store, days: int, per_day: int) -> None:
    """Payments with scores and amounts. Alerts are reviewed in hours; chargebacks take weeks."""
    random = np.random.default_rng(0)
    timeline = streamcm.Timeline(by=["shop"], threshold=0.5, presume=0, matures="90d")
    for day in range(days):
        seconds = day * _DAY + np.sort(random.integers(0, _DAY, per_day))
        is_fraud = random.random(per_day) < 0.009
        score = 1 / (1 + np.exp(-random.normal(np.where(is_fraud, 0.3, -4.5), 1.5)))
        alert = score >= 0.5
        chargeback = np.minimum(random.lognormal(np.log(20), 0.6, per_day), 85)
        delay = np.where(alert, random.exponential(0.15, per_day), chargeback)
        labelled = seconds + (delay * _DAY).astype(np.int64)
        arrived = (alert | is_fraud) & (labelled < days * _DAY)
        timeline.update_many(
            np.where(arrived, is_fraud, np.nan),
            y_score=score,
            time=_START + seconds * _SECOND,
            label_time=np.where(arrived, _START + labelled * _SECOND, np.datetime64("NaT", "us")),
            amount=random.lognormal(3.6, 0.9, per_day).round(2),
            segment={"shop": random.integers(0, 200, per_day)},
        )
    store.write(timeline)
    store.compact()


def _timed(name: str, run: Callable[[], object], repeats: int = 5) -> float:
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - started)
    median = statistics.median(seconds)
    print(f"  {name:<44}median {median:.2f} s ({min(seconds):.2f} to {max(seconds):.2f})")
    return median


def measure(days: int, per_day: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        store, page = streamcm.Store(Path(folder, "shops.cm")), Path(folder, "report.html")
        simulate(store, days, per_day)
        print(f"{days * per_day:,} simulated payments in {days * 24:,} hours and 200 segments")
        streamcm.write_report(store, page)  # the imports are timed with the command
        median = _timed("write_report(store, path)", lambda: streamcm.write_report(store, page))
        command = [sys.executable, "-m", "streamcm", "report", store.url, "-o", str(page)]
        _timed(
            "streamcm report, with the start of Python",
            lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL),
        )
        print(f"  The report has {page.stat().st_size:,} bytes.")
    return median


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--per-day", type=int, default=10_000, help="payments a day")
    per_day = parser.parse_args().per_day
    tenth, whole = (measure(days, per_day) for days in (110, 1100))
    print(f"Ten times the history takes {whole / tenth:.1f} times as long.")


if __name__ == "__main__":
    main()
