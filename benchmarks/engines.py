"""Spark and Dask beside their own group-by for the same cells, and what partials cost.

python -m benchmarks.engines [--rows N] [--only partials|dask|spark]
"""

import argparse
import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
lazy import dask.dataframe as dd
lazy import psutil
lazy from distributed import Client, LocalCluster
lazy from pyspark.sql import SparkSession

import streamcm
from streamcm import partials
from streamcm.text import aligned

START = 1_767_225_600 * 10**6  # 2026-01-01, in microseconds
HOUR = 3600 * 10**6
ROWS_AN_HOUR = 140_000  # 100 million rows are a month
ROWS_A_FILE = 2_500_000
COUNTRIES = pa.array([f"C{number:02}" for number in range(20)])
COLUMNS = {"y_true": "is_fraud", "y_score": "score", "time": "ts"}

# With even edges, one multiplication gives the peers their bin. They check no value.
TEMPLATE = streamcm.Timeline(by=["country"], threshold=0.5, edges=np.arange(1001) / 1000)


@contextlib.contextmanager
def spark_cluster(folder, more_settings=frozendict()):
    """Two executors of one core each, which listen only on this machine."""
    environment = {
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_DIRS": str(folder),
        "PYSPARK_PYTHON": sys.executable,
    }
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "2g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
        "spark.sql.shuffle.partitions": "8",
        "spark.sql.warehouse.dir": str(Path(folder, "warehouse")),
        **more_settings,
    }
    with mock.patch.dict(os.environ, environment):
        builder = SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings)
        with builder.getOrCreate() as spark:
            yield spark


@contextlib.contextmanager
def dask_cluster(folder):
    """Two worker processes of one thread each, which listen only on this machine."""
    local = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        mock.patch.dict(os.environ),  # Dask leaves its workers' variables behind
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            protocol="tcp://",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs=local,
            local_directory=str(folder),
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def payments(rows, start, hours, seed):
    """Simulated payments in time order: 1% fraud, 20 countries."""
    random = np.random.default_rng(seed)
    is_fraud = random.random(rows) < 0.01
    countries = random.integers(0, len(COUNTRIES), rows, np.int8)
    times = start + np.sort(random.integers(0, int(hours * HOUR), rows))
    return pa.table(
        {
            "ts": pa.array(times, pa.timestamp("us", "UTC")),
            "country": pa.DictionaryArray.from_arrays(countries, COUNTRIES),
            "is_fraud": is_fraud.astype(np.int8),
            "score": 1 / (1 + np.exp(-random.normal(np.where(is_fraud, 1, -3), 1.5))),
        }
    )


def write_files(folder, rows):
    for first in range(0, rows, ROWS_A_FILE):
        size, start = min(ROWS_A_FILE, rows - first), START + first * HOUR // ROWS_AN_HOUR
        table = payments(size, start, size / ROWS_AN_HOUR, seed=first)
        pq.write_table(table, folder / f"{first:012}.parquet")


def summed(timeline):
    """A Timeline puts off its last sum until it is used. The peers have done theirs."""
    [pile.sums() for pile in timeline.piles()]
    return timeline


def on_dask(folder):
    ddf = dd.read_parquet(folder)  # the countries come as categories, which pandas groups fastest

    def keys(part):
        hour = part["ts"].astype("int64") // HOUR
        bins = (part["score"] * 1000).astype("int16")
        return part[["country", "is_fraud"]].assign(hour=hour, bin=bins)

    def peer():
        groups = ddf.map_partitions(keys).groupby(
            ["hour", "country", "is_fraud", "bin"], observed=True, sort=True
        )
        return groups.size(split_out=1, split_every=64).compute()

    def cells(sizes):
        return pa.Table.from_pandas(sizes.rename("count").reset_index())

    return lambda: streamcm.dask.accumulate(ddf, TEMPLATE, **COLUMNS), peer, cells


def on_spark(spark, folder):
    df = spark.read.parquet(str(folder))
    keys = f"unix_micros(ts) div {HOUR} AS hour", "country", "is_fraud", "int(score * 1000) AS bin"

    def peer():
        rows = df.selectExpr(*keys)
        return rows.groupBy(rows.columns).count().toArrow()

    return lambda: streamcm.spark.accumulate(df, TEMPLATE, **COLUMNS), peer, lambda table: table


def as_timeline(cells):
    """A peer's cells, counted as rows at the start of their hour and in the middle of their bin."""
    rows = {
        "is_fraud": cells["is_fraud"],
        "score": (cells["bin"].to_numpy() + 0.5) / 1000,
        "ts": (cells["hour"].to_numpy() * HOUR).astype("M8[us]"),
        "country": cells["country"],
    }
    each = np.repeat(np.arange(len(cells)), cells["count"].to_numpy())
    blocks = np.array_split(each, len(each) // ROWS_A_FILE + 1)
    return partials.Job.of(TEMPLATE, COLUMNS).count(map(pa.table(rows).take, blocks))


def cpu_seconds():
    """Of this process and its cluster."""
    total = 0
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def timed(work):
    cpu, wall = cpu_seconds(), time.perf_counter()
    result = work()
    return (time.perf_counter() - wall, cpu_seconds() - cpu), result


def compare(engine, ours, peer, cells):
    """The best of three turns each: the first also warms up the workers."""
    our_times, peer_times = [], []
    for _ in range(3):
        took, timeline = timed(lambda: summed(ours()))
        our_times.append(took)
        took, groups = timed(peer)
        peer_times.append(took)
    if timeline != as_timeline(cells(groups)):
        raise SystemExit(f"{engine}: the counts differ from the group-by's")
    (wall, cpu), (peer_wall, peer_cpu) = np.min(our_times, 0), np.min(peer_times, 0)
    print(
        f"{engine}, {timeline.n:,} rows in {len(groups):,} equal cells: streamcm {wall:.1f} s, "
        f"group-by {peer_wall:.1f} s, ratio {peer_wall / wall:.2f} "
        f"(CPU {cpu:.1f} s and {peer_cpu:.1f} s, ratio {peer_cpu / cpu:.2f})",
        flush=True,
    )


def best_ms(work, *arguments):
    def once():
        start = time.process_time()
        work(*arguments)
        return time.process_time() - start

    return f"{1000 * min(once() for _ in range(3)):,.1f}"


def partial_costs():
    """One task's partial on one core, with the default edges, and the sum of eight such."""
    timeline = streamcm.Timeline(by=["country"], threshold=0.5)
    decided = {"y_true": "is_fraud", "y_pred": "alert"}
    cases = [
        ("ConfusionMatrix", streamcm.ConfusionMatrix(), decided, 1),
        ("ScoreHistogram", streamcm.ScoreHistogram(), {"y_true": "is_fraud", "y_score": "score"}, 1),
        ("Timeline, decisions, 24 hours", timeline, decided | {"time": "ts"}, 24),
        ("Timeline, scores, 1 hour", timeline, COLUMNS, 1),
        ("Timeline, scores, 24 hours", timeline, COLUMNS, 24),
    ]  # fmt: skip
    lines = [[f"{ROWS_A_FILE:,} rows", "partial, kB", "count, ms", "merge 8, ms"]]
    threads = pa.cpu_count()
    pa.set_cpu_count(1)
    for name, template, columns, hours in cases:
        job, table = partials.Job.of(template, columns), payments(ROWS_A_FILE, START, hours, 0)
        table = table.append_column("alert", [table["score"].to_numpy() >= 0.5])
        packed = partials.pack(job.count([table]))
        count = best_ms(lambda job, table: partials.pack(job.count([table])), job, table)
        merge = best_ms(lambda job, eight: partials.pack(job.total(eight)), job, [packed] * 8)
        lines.append([name, f"{len(packed) / 1000:,.1f}", count, merge])
    pa.set_cpu_count(threads)
    print(aligned(lines), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=100_000_000)
    parser.add_argument("--only", choices=["partials", "dask", "spark"])
    options = parser.parse_args()
    if options.only in (None, "partials"):
        partial_costs()
    if options.only == "partials":
        return
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "payments")).mkdir()
        write_files(folder, options.rows)
        if options.only in (None, "dask"):
            with dask_cluster(scratch):
                compare("Dask", *on_dask(folder))
        if options.only in (None, "spark"):
            with spark_cluster(scratch) as spark:
                compare("Spark", *on_spark(spark, folder))


if __name__ == "__main__":
    main()
