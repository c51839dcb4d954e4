"""From files to a store and from a store to metrics, beside DuckDB."""

import contextlib
import io
import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa

from benchmarks.harness import (
    compare,
    payments,
    peak_megabytes,
    race,
    report,
    seconds,
    write_parquet,
)
from streamcm import Store
from streamcm.cli import main as cli

DECISIONS = "--time ts --true is_fraud --by segment --pred alert"
SCORES = "--time ts --true is_fraud --by segment --score score --threshold 0.5 --amount amount"
HOUR = "epoch_us(ts) // 3600000000 AS hour"  # faster than date_trunc on a time with a zone

_numbers = itertools.count()


def ingest(folder, source, options):
    store = f"{folder}/{next(_numbers)}.cm"
    with contextlib.redirect_stdout(io.StringIO()):
        cli(["ingest", store, source, *options.split()], standalone_mode=False)
    return store


def group_by(folder, source, with_scores):
    keys = "floor(score * 1000)::SMALLINT AS bin" if with_scores else "alert"
    sums = "count(*) AS n, sum(amount) AS amount" if with_scores else "count(*) AS n"
    query = f"SELECT {HOUR}, segment, is_fraud, {keys}, {sums} FROM '{source}' GROUP BY ALL"
    duckdb.execute(f"COPY ({query}) TO '{folder}/duckdb.parquet'")
    return f"{folder}/duckdb.parquet"


def caught_by_segment(path):
    if path.endswith(".cm"):
        return Store(path).read().metrics("all", "segment")["tp"].to_numpy()
    cells = pl.read_parquet(path)
    alert = pl.col("bin") >= 500 if "bin" in cells.columns else pl.col("alert")
    caught = (pl.col("n") * (alert & (pl.col("is_fraud") == 1))).sum()
    return cells.group_by("segment").agg(caught).sort("segment")["n"].to_numpy()


def with_alerts(tables):
    return (t.append_column("alert", [t["score"].to_numpy() >= 0.5]) for t in tables)


def against_duckdb(folder, workload, source, with_scores, target, rounds=5):
    compare(
        workload,
        lambda: ingest(folder, source, SCORES if with_scores else DECISIONS),
        {"DuckDB": lambda: group_by(folder, source, with_scores)},
        target,
        plain=caught_by_segment,
        rounds=rounds,
    )


def ingests(folder, rows=10_000_000):
    table = pa.concat_tables(with_alerts(payments(rows, days=30)))
    source = write_parquet(f"{folder}/month.parquet", [table])
    against_duckdb(
        folder, "Parquet to store: hour × 20 segments × score bins, with amounts", source, True, 2
    )
    against_duckdb(folder, "the same, decisions only", source, False, 1)
    os.mkdir(f"{folder}/many")
    for index in range(500):
        write_parquet(
            f"{folder}/many/{index:03d}.parquet", [table.slice(index * rows // 500, rows // 500)]
        )
    against_duckdb(folder, "the first, from 500 files", f"{folder}/many/*.parquet", True, 1.2, 3)
    pl.from_arrow(table).write_csv(f"{folder}/month.csv")
    against_duckdb(folder, "the first, from CSV", f"{folder}/month.csv", True, 1.2, 3)
    pl.from_arrow(table[: rows // 5]).write_ndjson(f"{folder}/month.jsonl")
    against_duckdb(
        folder, "the first, 2 million rows of JSON Lines", f"{folder}/month.jsonl", True, 1, 3
    )
    for name, more in (
        ("with shuffled times", {"shuffled": True}),
        ("with 5,000 segments", {"segments": 5000}),
    ):
        source = write_parquet(f"{folder}/other.parquet", payments(rows, days=30, **more))
        against_duckdb(folder, f"the first, {name}", source, True, 1.2, 3)


def a_year(folder, rows=100_000_000):
    for order, shuffled in (("shuffled", True), ("in time order", False)):
        source = write_parquet(f"{folder}/year.parquet", payments(rows, 365, shuffled=shuffled))
        line = ["ingest", f"{folder}/{order}.cm", source, *SCORES.split()]
        code = f"from streamcm.cli import main; main({line}, standalone_mode=False)"
        best, peak = race({"": lambda code=code: peak_megabytes(code)}, 1)
        verdict = "under 500 MB" + ", missed" * (peak[""] >= 500)
        report(f"ingest 100 million rows, {order}", f"{peak['']} MB, {seconds(best[''])}", verdict)

    def ours():
        table = Store(f"{folder}/in time order.cm").read().metrics("1d", ["segment"])
        return [table[name] for name in ("tp", "fp", "fn", "money_caught")]

    Store(f"{folder}/in time order.cm").export(f"{folder}/cells.parquet")
    query = f"""SELECT sum(n * y_true * y_pred), sum(n * (1 - y_true) * y_pred),
        sum(n * y_true * (1 - y_pred)), sum(amount * y_true * y_pred) FROM '{folder}/cells.parquet'
        GROUP BY epoch_us(window_start) // 86400000000, segment
        ORDER BY epoch_us(window_start) // 86400000000, segment"""
    peers = {"DuckDB on the same cells": lambda: list(duckdb.sql(query).fetchnumpy().values())}
    compare("daily metrics by segment, a year of 100 million events", ours, peers, 2)


def starting():
    def python(code):
        return lambda: subprocess.run([sys.executable, "-c", code], check=True)

    script = Path(sys.executable).with_name("streamcm")
    best, _ = race(
        {
            "base": python("import numpy, pyarrow"),
            "`import streamcm`": python("import streamcm"),
            "`from streamcm import ConfusionMatrix, Timeline`": python(
                "from streamcm import ConfusionMatrix, Timeline"
            ),
            "help": lambda: subprocess.run([script, "--help"], check=True, capture_output=True),
        },
        9,
    )
    for name in list(best)[1:3]:
        ratio = best[name] / best["base"]
        verdict = "at most 1.3" + ", missed" * (ratio > 1.3)
        report(name, f"{seconds(best[name])}, {ratio:.2f} of numpy and pyarrow", verdict)
    report(
        "`streamcm --help`",
        seconds(best["help"]),
        "under 0.3 s" + ", missed" * (best["help"] > 0.3),
    )


def main():
    starting()
    for part in (ingests, a_year):
        with tempfile.TemporaryDirectory() as folder:
            part(folder)
