"""What routine work costs as a store ages. Linux only; the largest store takes 12 GB."""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

import streamcm
from benchmarks.harness import payments, report, seconds, write_parquet
from streamcm.store import compaction

SETTINGS = {"threshold": 0.5, "presume": 0, "matures": "120d"}
RATE = 100  # predictions a second


def cost(work):
    """CPU seconds, and megabytes read."""

    def read():
        return int(Path("/proc/self/io").read_text().split()[1])

    began, before = time.process_time(), read()
    work()
    return time.process_time() - began, (read() - before) / 1e6


def log_history(store, first, last, now):
    """Id 0 is the newest, so a store grows into the past."""
    random = np.random.default_rng(first)
    for start in range(first, last, 10_000_000):
        ids = np.arange(start, min(start + 10_000_000, last))[::-1]
        ts = pa.array(now - (ids + 1) * (10**6 // RATE), pa.timestamp("us", "UTC"))
        table = pa.table({"id": ids, "ts": ts, "score": random.beta(0.5, 12, len(ids))})
        streamcm.ingest(store, table, id="id", time="ts", y_score="score", **SETTINGS)


def minutes(store, size, labels):
    """The median of five minutes, after one that loads the filters."""
    random, costs = np.random.default_rng([size, labels]), []
    with streamcm.Monitor(store, flush_every="1d") as monitor:

        def minute():
            for _ in range(6):
                ids = random.integers(10**12, 10**18, 10 * RATE)
                monitor.log_predictions(ids, y_score=random.beta(0.5, 12, len(ids)))
                if labels:
                    monitor.log_labels(random.integers(0, size, labels // 6), [1] * (labels // 6))
                monitor.flush()
            compaction.compact(store.backend, whole=False)

        costs = [cost(minute) for _ in range(6)][1:]
    cpu, megabytes = map(statistics.median, zip(*costs, strict=True))
    what = f"a Monitor's minute with {labels} labels, after {size // 10**6} million ids"
    report(
        what, f"{seconds(cpu)} of CPU, {megabytes:.1f} MB read", "within 1.5× for ten times the ids"
    )


def ids(folder, sizes=(2_000_000, 20_000_000, 200_000_000)):
    store, now, held = streamcm.Store(f"{folder}/ids.cm"), time.time_ns() // 1000, 0
    for size in sizes:
        log_history(store, held, held := size, now)
        for labels in (0, 60):
            minutes(store, size, labels)


def files(folder, counts=(876, 8760)):
    """A file an hour, of 200 rows."""
    table = pa.concat_tables(payments((counts[-1] + 24) * 200, (counts[-1] + 24) // 24))
    paths = (
        write_parquet(f"{folder}/{at}.parquet", [table.slice(at, 200)])
        for at in range(0, len(table), 200)
    )
    store, taken = streamcm.Store(f"{folder}/files.cm"), 0

    def ingest(size):
        chosen = [next(paths) for _ in range(size)]
        began = time.perf_counter()
        streamcm.ingest(
            store,
            chosen,
            time="ts",
            y_true="is_fraud",
            y_score="score",
            by=["segment"],
            threshold=0.5,
        )
        return time.perf_counter() - began

    for count in counts:
        while taken < count:
            ingest(12)
            taken += 12
        mean, taken = statistics.mean(ingest(1) for _ in range(12)), taken + 12
        report(
            f"one more `ingest` after {count:,} files, with its share of compaction",
            seconds(mean),
            "within 2×",
        )


def main():
    for part in (files, ids):
        with tempfile.TemporaryDirectory() as folder:
            part(folder)
