"""What several test files need."""

import datetime as dt
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from streamcm import Timeline

T0 = dt.datetime(2026, 3, 2, 9, tzinfo=dt.UTC)


def timeline_of(matrix, time=T0, **settings):
    """A Timeline with these whole counts in one window."""
    cell = np.repeat(np.arange(4), np.ravel(matrix))
    timeline = Timeline(**settings)
    timeline.update_many(cell // 2, cell % 2, time=time)
    return timeline


def counts(store, **choices):
    return store.read().matrix(**choices).to_numpy().tolist()


def snapshot(folder):
    """Every file's bytes, to show that nothing changed."""
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def payments(rows=2000, days=40, seed=0, start="2026-03-01"):
    """Simulated payments, in no order."""
    random = np.random.default_rng(seed)
    is_fraud = random.random(rows) < 0.2
    seconds = random.integers(0, days * 86_400, rows).astype("m8[s]")
    return pa.table(
        {
            "id": np.arange(rows) + seed * 10**6,
            "ts": pa.array(np.datetime64(start, "us") + seconds, pa.timestamp("us", "UTC")),
            "is_fraud": is_fraud.astype(np.int8),
            "score": np.round(random.beta(1 + 2 * is_fraud, 3 - is_fraud), 4),
            "country": random.choice(np.array(["DE", "FR", "NA", None]), rows),
            "amount": np.round(random.lognormal(3, 1, rows), 2),
            "weight": random.choice([1, 2.5, 40], rows),
        }
    )


def counted(table, weighted=False, **settings):
    timeline = Timeline(**{"by": ["country"], "threshold": 0.5} | settings)
    timeline.update_many(
        table["is_fraud"],
        y_score=table["score"],
        time=table["ts"],
        segment={"country": table["country"]},
        amount=table["amount"],
        w=table["weight"] if weighted else None,
    )
    return timeline


def between(table, start, end):
    """The payments from one day and time of March 2026 to another."""
    time = table["ts"].to_numpy()
    return table.filter(
        (time >= np.datetime64(f"2026-03-{start}")) & (time < np.datetime64(f"2026-03-{end}"))
    )


def until(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()
