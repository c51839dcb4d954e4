"""Times our way and the peers' ways in turn, and prints a row of the results table."""

import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

HEADER = "| Workload | streamcm | Best peer | Ratio | Target |\n|---|---|---|---|---|"


def seconds(value):
    unit, scale = next(
        (unit, scale)
        for unit, scale in (("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 0))
        if value >= scale
    )
    return f"{value / (scale or 1e-9):.3g} {unit}".replace("1e+03", "1000")


def race(ways, rounds):
    """Each way's best time and last result. They take turns, so noise falls on all alike."""
    best, results = dict.fromkeys(ways, np.inf), {}
    for _ in range(rounds):
        for name, way in ways.items():
            start = time.perf_counter()
            results[name] = way()
            best[name] = min(best[name], time.perf_counter() - start)
    return best, results


def compare(workload, ours, peers, target=None, *, rounds=7, per=1, plain=np.asarray, close=1e-9):
    """`plain` turns a result into numbers, which have to be equal for all."""
    best, results = race({"streamcm": ours, **peers}, rounds)
    expected = plain(results["streamcm"])
    for name in peers:
        np.testing.assert_allclose(plain(results[name]), expected, close, err_msg=name)
    peer = min(peers, key=best.get)
    ratio = best[peer] / best["streamcm"]
    verdict = "" if target is None else f"{target:g}×{'' if ratio >= target else ', missed'}"
    ours, theirs = (seconds(best[name] / per) for name in ("streamcm", peer))
    print(f"| {workload} | {ours} | {peer}, {theirs} | {ratio:.2f}× | {verdict} |", flush=True)


def report(workload, result, target=""):
    print(f"| {workload} | {result} | | | {target} |", flush=True)


def peak_megabytes(code):
    """Of a fresh Python process that runs `code`. Linux only."""
    peak = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    done = subprocess.run([sys.executable, "-c", f"{code}\n{peak}"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return int(done.stdout.split()[-1]) * 1024 // 10**6


def payments(rows, days, segments=20, shuffled=False, seed=0):
    """Simulated payments, a million at a time: 1% fraud, and scores that are mostly low."""
    random = np.random.default_rng(seed)
    start, span = np.datetime64("2026-01-01", "us").astype(np.int64), days * 86_400 * 10**6
    names = pa.array([f"segment-{i:04d}" for i in range(segments)])
    for first in range(0, rows, 10**6):
        size = min(10**6, rows - first)
        low, high = (0, span) if shuffled else (span * first // rows, span * (first + size) // rows)
        time = start + random.integers(low, high, size)
        is_fraud = random.random(size) < 0.01
        yield pa.table(
            {
                "ts": pa.array(time if shuffled else np.sort(time), pa.timestamp("us", "UTC")),
                "is_fraud": is_fraud.astype(np.int8),
                "score": random.beta(np.where(is_fraud, 2, 0.5), np.where(is_fraud, 2, 12)),
                "segment": names.take(random.integers(0, segments, size)),
                "amount": np.round(random.lognormal(3.5, 1, size), 2),
            }
        )


def write_parquet(path, tables):
    tables = iter(tables)
    first = next(tables)
    with pq.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)
    return str(path)
