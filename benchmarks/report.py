"""How long the report takes for a simulated year of hourly data with 20 segments.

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
_START = np.datetime64("2025-01-01", "s")


def simulate(store: streamcm.Store, per_day: int) -> None:
    """Payments with scores and amounts. Alerts are reviewed in hours; chargebacks take weeks."""
    random = np.random.default_rng(0)
    timeline = streamcm.Timeline(by=["country"], threshold=0.5, presume=0, matures="90d")
    countries = np.array([f"C{number:02}" for number in range(20)])
    for day in range(365):
        seconds = day * _DAY + np.sort(random.integers(0, _DAY, per_day))
        is_fraud = random.random(per_day) < 0.009
        score = 1 / (1 + np.exp(-random.normal(np.where(is_fraud, 0.3, -4.5), 1.5)))
        alert = score >= 0.5
        chargeback = np.minimum(random.lognormal(np.log(20), 0.6, per_day), 85)
        delay = np.where(alert, random.exponential(0.15, per_day), chargeback)
        labelled = seconds + (delay * _DAY).astype(np.int64)
        arrived = (alert | is_fraud) & (labelled < 365 * _DAY)
        timeline.update_many(
            np.where(arrived, is_fraud, np.nan),
            y_score=score,
            time=_START + seconds,
            label_time=np.where(arrived, _START + labelled, np.datetime64("NaT", "us")),
            amount=random.lognormal(3.6, 0.9, per_day).round(2),
            segment={"country": random.choice(countries, per_day)},
        )
    store.write(timeline)


def _timed(name: str, run: Callable[[], object], repeats: int = 5) -> None:
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - started)
    median = statistics.median(seconds)
    print(f"{name:<48}median {median:.2f} s ({min(seconds):.2f} to {max(seconds):.2f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--per-day", type=int, default=10_000, help="payments a day")
    per_day = parser.parse_args().per_day
    with tempfile.TemporaryDirectory() as folder:
        store, page = streamcm.Store(Path(folder, "year.cm")), Path(folder, "report.html")
        simulate(store, per_day)
        print(f"{365 * per_day:,} simulated payments in 8,760 hours and 20 segments")
        write = streamcm.write_report  # the imports are timed with the command
        _timed("write_report(store.read(), path)", lambda: write(store.read(), page))
        command = [sys.executable, "-m", "streamcm", "report", store.url, "-o", str(page)]
        _timed(
            "streamcm report, with the start of Python",
            lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL),
        )
        print(f"The report has {page.stat().st_size:,} bytes.")


if __name__ == "__main__":
    main()
