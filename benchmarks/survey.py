"""Every public method through every input type, at three sizes, to find slow paths."""

import contextlib
import datetime as dt
import io
import shlex
import tempfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

import streamcm
from benchmarks.harness import payments, race, seconds
from streamcm.cli import main as cli

DAY = dt.timedelta(days=1)
SIZES = (100, 100_000, 1_000_000, 10_000_000)
FORMS = {
    "list": lambda column: column.to_pylist(),
    "numpy": lambda column: column.to_numpy(),
    "pandas object": lambda column: pd.Series(
        column.to_numpy(), dtype=object if column.type == "string" else None
    ),
    "pandas categorical": lambda c: (
        c.to_pandas().astype("category") if c.type == "string" else c.to_pandas()
    ),
    "Polars": pl.from_arrow,
    "Arrow": lambda column: column,
}


def filled(accumulator, *columns, **more):
    accumulator.update_many(*columns, **more)
    return accumulator


def timeline_of(c, **more):
    timeline = streamcm.Timeline(by=["segment"], threshold=0.5)
    columns = {"y_score": c["score"], "time": c["ts"], "segment": {"segment": c["segment"]}}
    return filled(timeline, c["is_fraud"], amount=c["amount"], **columns | more)


def command(line):
    with contextlib.redirect_stdout(io.StringIO()):
        return cli(shlex.split(line), standalone_mode=False)


def workloads(rows, folder):
    table = pa.concat_tables(payments(rows, days=90, seed=3))
    for form, convert in FORMS.items():
        c = {name: convert(table[name]) for name in table.column_names}
        yield (
            f"ConfusionMatrix, 0/1, {form}",
            lambda c=c: filled(streamcm.ConfusionMatrix(), c["is_fraud"], c["is_fraud"]),
        )
        yield (
            f"ConfusionMatrix, text, {form}",
            lambda c=c: filled(streamcm.ConfusionMatrix(), c["segment"], c["segment"]),
        )
        yield (
            f"ScoreHistogram, {form}",
            lambda c=c: filled(streamcm.ScoreHistogram(), c["is_fraud"], c["score"]),
        )
        yield f"Timeline, {form}", lambda c=c: timeline_of(c).n

    random = np.random.default_rng(0)
    huge = random.integers(0, 2**62, 50)[random.integers(0, 50, (2, rows))]
    flags, w = random.integers(0, 2, (2, rows // 10, 10)), random.random(rows)
    proba, single = random.random((rows, 2)), table["score"].to_numpy().astype(np.float32)
    late = table["ts"].to_numpy() + (random.exponential(20, rows) * 86_400).astype("m8[s]")
    yield "ConfusionMatrix, sparse huge labels", lambda: filled(streamcm.ConfusionMatrix(), *huge)
    yield (
        "ConfusionMatrix, weights",
        lambda: filled(streamcm.ConfusionMatrix(), table["is_fraud"], table["is_fraud"], w),
    )
    yield "update_proba", lambda: streamcm.ConfusionMatrix().update_proba(table["is_fraud"], proba)
    yield (
        "confusion_matrix",
        lambda: streamcm.confusion_matrix(table["is_fraud"], table["is_fraud"]),
    )
    yield (
        "MultiLabelConfusionMatrix, as many flags",
        lambda: filled(streamcm.MultiLabelConfusionMatrix(), *flags),
    )
    yield (
        "ScoreHistogram, float32",
        lambda: filled(streamcm.ScoreHistogram(), table["is_fraud"], single),
    )
    yield "Timeline, weights", lambda: timeline_of(table, w=w).n
    yield "Timeline, every label late", lambda: timeline_of(table, label_time=late).n
    for name, more in (("shuffled", {"shuffled": True}), ("5,000 segments", {"segments": 5000})):
        other = pa.concat_tables(payments(rows, days=90, **more))
        yield f"Timeline, {name}", lambda other=other: timeline_of(other).n

    def in_batches():
        timeline = streamcm.Timeline(by=["segment"], threshold=0.5)
        for b in table.to_batches(1000):
            timeline.update_many(
                b["is_fraud"], y_score=b["score"], time=b["ts"], segment={"segment": b["segment"]}
            )
        return timeline.n

    yield "Timeline, in batches of 1,000", in_batches
    timeline, path = timeline_of(table), f"{folder}/snapshot.parquet"
    yield "metrics, daily by segment", lambda: timeline.metrics("1d", "segment", "Europe/Paris")
    yield "metrics, hourly and rolling", lambda: timeline.metrics(by="segment", rolling="7d")
    yield "metrics, another threshold", lambda: timeline.metrics("1d", "segment", threshold=0.3)
    yield "matrix", timeline.matrix
    yield "scores, then a curve", lambda: timeline.scores().curve()
    yield "+", lambda: (timeline + timeline).n
    yield "==", lambda: timeline == timeline.copy()
    yield "to_arrow", timeline.to_arrow
    yield "to_parquet", lambda: timeline.to_parquet(path)
    yield "read_parquet", lambda: streamcm.read_parquet(path)
    yield (
        "Store.write, keyed",
        lambda: streamcm.Store(tempfile.mkdtemp(dir=folder)).write(timeline, "k"),
    )
    yield "check", lambda: streamcm.check(timeline)

    frame = pl.from_arrow(table).with_row_index("id")
    for kind, write in (
        ("csv", frame.write_csv),
        ("jsonl", frame.write_ndjson),
        ("parquet", frame.write_parquet),
    ):
        write(source := f"{folder}/rows.{kind}")
        rest = f"{source} --true is_fraud --score score --threshold 0.5"
        yield f"streamcm matrix, {kind}", lambda rest=rest: command(f"matrix {rest}")
        rest += " --time ts --by segment --amount amount"
        yield (
            f"streamcm ingest, {kind}",
            lambda rest=rest: command(f"ingest {tempfile.mkdtemp(dir=folder)} {rest}"),
        )
    store, unlabelled = f"{folder}/ids.cm", rest.replace("--true is_fraud", "--id id")
    frame.filter(is_fraud=1).write_parquet(f"{folder}/labels.parquet")
    frame.head(100).write_parquet(f"{folder}/erased.parquet")
    frame.tail(rows // 2).write_parquet(half := f"{folder}/half.parquet")
    day = frame["ts"][rows // 2].date()
    columns = {"time": "ts", "y_true": "is_fraud", "y_score": "score", "threshold": 0.5}
    yield (
        "streamcm.ingest, Polars frame",
        lambda: streamcm.ingest(tempfile.mkdtemp(dir=folder), frame, by=["segment"], **columns),
    )
    plain, merged = f"{folder}/plain.cm", f"{folder}/merged.cm"
    challenger = unlabelled.replace(source, half)
    for name, line in {
        "ingest --sql": f"ingest {plain} {rest} --sql 'FROM input'",
        "ingest --replace, half again": f"ingest {plain} {rest.replace(source, half)} --replace",
        "ingest --id": f"ingest {store} {unlabelled} --presume 0 --matures 30d",
        "label": f"label {store} {folder}/labels.parquet --id id --true is_fraud --time ts",
        "metrics, daily by segment": f"metrics {store} --every 1d --by segment",
        "metrics, hourly by segment as CSV": f"metrics {store} --by segment --format csv",
        "report": f"report {store} -o {folder}/report.html",
        "info": f"info {store}",
        "rows, a day's missed": f"rows {store} --outcome fn --start {day} --end {day + DAY}",
        "explain": f"explain {store} --since {day}",
        "export": f"export {store} -o {folder}/export.parquet",
        "merge": f"merge {merged} {store}",
        "compact": f"compact {store}",
        "prune": f"prune {store}",
        "ingest --id, a challenger's half": f"ingest {merged} {challenger} --model new",
        "compare": f"compare {merged} '' new",
        "forget, 100 ids": f"forget {merged} {folder}/erased.parquet --id id --yes",
        "delete, a day": f"delete {merged} --start {day} --end {day + DAY} --yes",
        "alter": f"alter {merged} --add-by channel",
    }.items():
        yield f"streamcm {name} (once)", lambda line=line: command(line)


def main(sizes=SIZES):
    found = {}
    for rows in (sizes[0], *sizes):  # the first pass pays for the imports
        with tempfile.TemporaryDirectory() as folder:
            for name, work in workloads(rows, folder):
                best, _ = race({name: work}, 1 if "(once)" in name or rows > 10**6 else 3)
                found.setdefault(name.removesuffix(" (once)"), {})[rows] = best[name]
    print(f"| Rows | {' | '.join(f'{rows:,}' for rows in sizes)} |\n{'|---' * (len(sizes) + 1)}|")
    for name, times in found.items():
        print(f"| {name} | {' | '.join(map(seconds, times.values()))} |")
