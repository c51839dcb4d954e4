"""How long `rows` takes to answer from 50 million logged payments. It needs 5 GB of disk."""

import functools
import subprocess
import sys
import tempfile

import numpy as np
import pyarrow as pa

import streamcm
from benchmarks import harness

DAYS = 100
ONE_DAY = {"start": "2026-02-20", "end": "2026-02-21"}
QUESTIONS = {
    "One id": {"id": "1234567"},
    "A day's top 50": ONE_DAY,
    "A day's top 50 missed frauds": ONE_DAY | {"outcome": "fn"},
    "A day's top 50 false alerts": ONE_DAY | {"outcome": "fp"},
}


def fill(store, rows):
    """A million payments at a time. Their frauds are labelled after a median of 20 days."""
    random, first = np.random.default_rng(0), 0
    for table in harness.payments(rows, DAYS):
        ids, first = np.arange(first, first + len(table)), first + len(table)
        streamcm.ingest(
            store, table.append_column("id", pa.array(ids)), id="id", time="ts", y_score="score",
            amount="amount", by=["segment"], threshold=0.5, presume=0, matures="120d",
        )  # fmt: skip
        is_fraud = table["is_fraud"].to_numpy() == 1
        delay = random.lognormal(np.log(20 * 86_400), 0.7, is_fraud.sum()).astype("m8[s]")
        labels = pa.table({"id": ids[is_fraud], "time": table["ts"].to_numpy()[is_fraud] + delay})
        streamcm.label(store, labels, id="id", value=1, time="time")


def measure(store):
    for name, choices in QUESTIONS.items():
        flags = [f"--{flag}={value}" for flag, value in choices.items()]
        command = [sys.executable, "-m", "streamcm", "rows", store.url, *flags]
        ways = {
            "in Python": functools.partial(store.rows, **choices),
            "as a command": functools.partial(
                subprocess.run, command, check=True, capture_output=True
            ),
        }
        best, results = harness.race(ways, 3)
        assert len(results["in Python"])
        times = ", ".join(f"{harness.seconds(best[way])} {way}" for way in ways)
        harness.report(name, times, "1 s" + ", missed" * (max(best.values()) > 1))


def main(rows=50_000_000):
    with tempfile.TemporaryDirectory() as folder:
        fill(store := streamcm.Store(f"{folder}/rows.cm"), rows)
        measure(store)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
