"""The Monitor in a request path, and the store that a long life leaves behind."""

import datetime as dt
import functools
import multiprocessing
import os
import shutil
import tempfile
import time

import numpy as np
import pyarrow as pa
from prometheus_client import CollectorRegistry, Counter

import streamcm
from benchmarks.harness import compare, peak_megabytes, race, report, seconds
from streamcm import Monitor, Store, Timeline
from streamcm.prometheus import StoreCollector

COUNTRIES = [f"C{i}" for i in range(20)]


def requests(size):
    random = np.random.default_rng(0)
    columns = random.random(size) < 0.01, random.beta(0.5, 5, size), random.choice(COUNTRIES, size)
    return list(zip(*(column.tolist() for column in columns), strict=True))


def updates(folder):
    """Our times include the flush: counting the rows and writing them to disk."""
    rows = requests(400_000)
    ids = [f"tx-{i:012d}" for i in range(len(rows))]
    monitor = Monitor(f"{folder}/hot.cm", by=["country"], threshold=0.5, flush_every="1h")

    def update():
        before = monitor.health.unwritten
        for truth, score, country in rows:
            monitor.update(y_true=truth, y_score=score, segment={"country": country})
        counted = monitor.health.unwritten - before
        monitor.flush()
        return counted

    def with_prometheus():
        counter = Counter("rows", "", ["truth", "alert", "country"], registry=CollectorRegistry())
        for truth, score, country in rows:
            counter.labels("1" if truth else "0", "1" if score >= 0.5 else "0", country).inc()
        return sum(s.value for s in counter.collect()[0].samples if s.name == "rows_total")

    peers = {"prometheus_client": with_prometheus}
    compare("`Monitor.update`, a score and a segment", update, peers, 1.2, per=len(rows), rounds=5)

    def log():
        with Monitor(tempfile.mkdtemp(dir=folder), by=["country"], threshold=0.5) as logger:
            for id, (_, score, country) in zip(ids, rows, strict=True):
                logger.log_prediction(id, y_score=score, segment={"country": country})

    best, _ = race({"update": update, "log": log}, 5)
    ratio = best["log"] / best["update"]
    verdict = "at most 2" + ", missed" * (ratio > 2)
    report(
        "`log_prediction`", f"{seconds(best['log'] / len(rows))}, {ratio:.2f} of `update`", verdict
    )
    monitor.close()

    took, clock = [], time.perf_counter
    with Monitor(f"{folder}/busy.cm", by=["country"], threshold=0.5, flush_every=0.01) as monitor:
        for truth, score, country in rows * 3:
            start = clock()
            monitor.update(truth, y_score=score, segment={"country": country})
            took.append(clock() - start)
    tail, worst = map(seconds, np.quantile(took, [0.999, 1]))
    report(
        "`Monitor.update` while flushing every 10 ms", f"99.9th percentile {tail}, worst {worst}"
    )


def long_life(folder, flushes=50_000):
    store, rows, start = Store(f"{folder}/long.cm"), requests(20), dt.datetime(2026, 1, 1)

    def read(store):
        return lambda: store.read().metrics("1d", ["country"])

    with Monitor(store, by=["country"], threshold=0.5, flush_every="1h") as monitor:
        worst = 0
        for flush in range(flushes):
            now = start + dt.timedelta(seconds=10 * flush)
            for truth, score, country in rows:
                monitor.update(
                    truth, y_score=score * (flush % 97) / 97, time=now, segment={"country": country}
                )
            monitor.flush()
            if flush >= flushes - 12:  # at every point of the cycle of compaction
                while monitor._writer._tidying.locked():
                    time.sleep(0.001)
                whole = Store(shutil.copytree(store.url, f"{folder}/whole-{flush}.cm"))
                whole.compact()
                best, results = race({"as it is": read(store), "compacted": read(whole)}, 9)
                assert results["as it is"].equals(results["compacted"])
                worst = max(worst, best["as it is"] / best["compacted"])
    result = f"at worst {worst:.2f} of a compacted store's {seconds(best['compacted'])}"
    report(
        f"daily metrics after {flushes:,} flushes", result, "under 3" + ", missed" * (worst >= 3)
    )


def crowd(folder):
    """Workers that a server has forked, each with a Monitor that flushes to the same store."""

    def serve(url):
        with Monitor(url, by=["country"], threshold=0.5, model="v7") as monitor:
            for truth, score, country in requests(10):
                monitor.update(truth, y_score=score, segment={"country": country})
                monitor.flush()
                time.sleep(0.5)

    def cpu_seconds(count):
        start, store = sum(os.times()[2:4]), Store(f"{folder}/{count}.cm")
        fork = multiprocessing.get_context("fork")
        workers = [fork.Process(target=serve, args=[store.url]) for _ in range(count)]
        for step in (fork.Process.start, fork.Process.join):
            list(map(step, workers))
        assert store.read().n == 10 * count
        return sum(os.times()[2:4]) - start

    serve(f"{folder}/first.cm")  # it loads the modules
    few, many = map(cpu_seconds, (20, 200))
    report("200 Monitors at once", f"{seconds(many)} of CPU, {many / few:.1f} times 20", "linear")


def history(path, days, is_late):
    """Simulated payments up to now: four an hour in each of 200 shops, 2% of them frauds."""
    random, store, now = np.random.default_rng(0), Store(path), np.datetime64("now", "h")
    for first in range(0, days * 24, 55 * 24):
        hours = np.repeat(np.arange(first, first + 55 * 24), 800) + 1 - days * 24
        size, at = len(hours), now + hours.astype("m8[h]")
        is_fraud = random.random(size) < 0.02
        alert = random.random(size) < np.where(is_fraud, 0.7, 0.03)
        known = at + (random.gamma(2, 12, size) * 86_400).astype("m8[s]")
        silent = ~is_fraud | (known > now)
        timeline = Timeline(by=["shop"], **{"presume": 0, "matures": "120d"} if is_late else {})
        timeline.update_many(
            pa.array(is_fraud, mask=silent & is_late), alert, time=at.astype("M8[s]"),
            label_time=pa.array(known, mask=silent) if is_late else None,
            segment={"shop": np.arange(size) % 200},
        )  # fmt: skip
        store.write(timeline)
    return store.url


def scrape(url, by):
    *_, up = StoreCollector(url, by=by).collect()
    assert up.samples[0].value, "a scrape that gives up says nothing of its cost"


def scrapes(folder):
    def growth(best):
        ratio = best[old] / best[young]
        return ratio, f"{seconds(best[old])}, {ratio:.1f} times a tenth of the history"

    for is_late, labels in ((False, "labels at once"), (True, "late labels")):
        young, old = (history(f"{folder}/{days}-{is_late}", days, is_late) for days in (110, 1100))
        with Monitor(young) as first, Monitor(old) as second:
            ratio, result = growth(race({young: first.live, old: second.live}, 5)[0])
        report(f"`live` on 3 years, {labels}", result, "within 1.5" + ", missed" * (ratio > 1.5))
        for by in ([], ["shop"]):
            best, _ = race({url: functools.partial(scrape, url, by) for url in (young, old)}, 3)
            ratio, result = growth(best)
            peak = peak_megabytes(f"from {__name__} import scrape; scrape({old!r}, {by})")
            is_missed = ratio > 1.5 or best[old] > 0.5 or peak > 250
            report(
                f"a scrape of 3 years, {labels}{', by 200 shops' * len(by)}",
                f"{result}, {peak} MB",
                "0.5 s, within 1.5, 250 MB" + ", missed" * is_missed,
            )


def shards(folder):
    random, times = np.random.default_rng(0), {}
    for count in (100, 1000):
        parts = []
        for index in range(count):
            parts.append(Timeline(by=["country"], threshold=0.5))
            parts[-1].update_many(
                random.random(2000) < 0.01,
                y_score=random.random(2000),
                time=random.integers(1_767_225_600, 1_769_225_600, 2000),
                segment={"country": random.choice(COUNTRIES, 2000)},
            )
            parts[-1].to_parquet(f"{folder}/{index}.parquet")
        paths = [f"{folder}/{index}.parquet" for index in range(count)]
        ways = {
            "in memory": lambda parts=parts: streamcm.merge(parts).scores(),
            "from files into a store": lambda paths=paths: Store(
                tempfile.mkdtemp(dir=folder)
            ).merge(*paths),
        }
        times[count], _ = race(ways, 3)
    for way, took in times[1000].items():
        report(
            f"merging 1,000 shards {way}",
            f"{seconds(took)}, {took / times[100][way]:.1f} times 100 shards",
            "linear",
        )


def main():
    for part in (updates, crowd, scrapes, shards, long_life):
        with tempfile.TemporaryDirectory() as folder:
            part(folder)
