"""Predictions by id and their late labels, beside DuckDB with stored state and the same rules."""

import contextlib
import itertools
import os
import shutil
import tempfile

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import streamcm
from benchmarks.harness import (
    compare,
    payments,
    peak_megabytes,
    race,
    report,
    seconds,
    write_parquet,
)

DAY = 86_400 * 10**6
COLUMNS = {"id": "id", "time": "ts", "y_score": "score", "amount": "amount", "by": ["segment"]}
SETTINGS = {"threshold": 0.5, "presume": 0, "matures": "120d"}
_numbers = itertools.count()


class Ours:
    def __init__(self, path):
        self.store = streamcm.Store(path)

    def predictions(self, path):
        streamcm.ingest(self.store, path, **COLUMNS, **SETTINGS)

    def labels(self, path):
        streamcm.label(self.store, path, id="id", y_true="label", time="label_ts")

    def metrics(self):
        table = self.store.read().metrics("1d")
        return [table[name] for name in ("tp", "fn", "n")]


class Warehouse:
    """It keeps the rows on disk, drops duplicates, and updates its daily counts in place."""

    def __init__(self, path):
        self.db = duckdb.connect(path)
        self.db.execute("""SET enable_progress_bar = false;
            CREATE TABLE predictions (id TEXT, ts BIGINT, score DOUBLE, segment TEXT, amount DOUBLE);
            CREATE TABLE labels (id TEXT, label TINYINT, label_ts TIMESTAMPTZ);
            CREATE TABLE daily (day BIGINT, tp BIGINT, fn BIGINT, n BIGINT)""")

    def predictions(self, path):
        ((before,),) = self.db.sql("SELECT count(*) FROM predictions").fetchall()
        self.db.execute(f"""INSERT INTO predictions
            SELECT id, epoch_us(min(ts)), arg_min(score, ts), arg_min(segment, ts), arg_min(amount, ts)
            FROM '{path}' ANTI JOIN (
                SELECT id FROM predictions WHERE ts >= (SELECT epoch_us(min(ts)) FROM '{path}') - {3 * DAY}
            ) USING (id) GROUP BY id;
            INSERT INTO daily SELECT ts // {DAY}, 0, 0, count(*) FROM predictions WHERE rowid >= {before} GROUP BY 1""")

    def labels(self, path):
        latest = f"SELECT id, arg_max(label, label_ts) AS label FROM labels SEMI JOIN '{path}' USING (id) GROUP BY id"
        self.db.execute(f"""CREATE OR REPLACE TEMP TABLE was AS {latest};
            INSERT INTO labels FROM '{path}';
            INSERT INTO daily SELECT ts // {DAY}, sum(change * (score >= 0.5)::INT), sum(change * (score < 0.5)::INT), 0
            FROM (SELECT id, now.label - coalesce(was.label, 0) AS change FROM ({latest}) now LEFT JOIN was USING (id))
            JOIN predictions USING (id) GROUP BY 1""")

    def metrics(self):
        query = "SELECT sum(tp), sum(fn), sum(n) FROM daily GROUP BY day ORDER BY day"
        return np.array(self.db.sql(query).fetchall(), float).T


def simulate(folder, rows, days):
    """A file of predictions and one of labels for each day, and one of all predictions.

    Ids have 19 digits. Alerts are reviewed within hours, and other frauds charged back.
    """
    random, feeds = np.random.default_rng(1), []

    def predictions():
        for table in payments(rows, days):
            ids = pa.array(random.integers(10**18, 9 * 10**18, len(table))).cast(pa.string())
            alert, is_fraud = table["score"].to_numpy() >= 0.5, table["is_fraud"].to_numpy()
            delay = np.where(alert, 0.2, 20) * random.lognormal(0, 0.6, len(table))
            time = pa.array(
                table["ts"].cast(pa.int64()).to_numpy() + (delay * DAY).astype(np.int64),
                table["ts"].type,
            )
            feeds.append(
                pa.table({"id": ids, "label": is_fraud, "label_ts": time}).filter(
                    alert | (is_fraud == 1)
                )
            )
            yield table.drop_columns("is_fraud").append_column("id", ids)

    write_parquet(f"{folder}/all.parquet", predictions())
    feed = pa.concat_tables(feeds)
    day = feed["label_ts"].cast(pa.int64()).to_numpy() // DAY
    for number in range(days):
        pq.write_table(
            feed.filter(day == day.min() + number), f"{folder}/labels-{number:03}.parquet"
        )
    return int(day.min())


def fresh(kind, folder):
    return kind(f"{folder}/{next(_numbers)}.{kind.__name__}")


def a_month(folder, rows=10_000_000, days=30):
    first = simulate(folder, rows, days)
    table = pq.read_table(f"{folder}/all.parquet")
    day = table["ts"].cast(pa.int64()).to_numpy() // DAY - first
    for number in range(days):
        pq.write_table(table.filter(day == number), f"{folder}/day-{number:03}.parquet")
    del table

    def at_once(kind):
        (system := fresh(kind, folder)).predictions(f"{folder}/all.parquet")
        return system.metrics()

    def nightly(kind):
        system = fresh(kind, folder)
        for number in range(days):
            system.predictions(f"{folder}/day-{number:03}.parquet")
            system.labels(f"{folder}/labels-{number:03}.parquet")
            figures = system.metrics()
        return figures

    jobs = {
        "`ingest --id`, 10 million rows": at_once,
        "the same in 30 nights, with labels and metrics": nightly,
    }
    for name, job in jobs.items():
        compare(
            name, lambda job=job: job(Ours), {"DuckDB": lambda job=job: job(Warehouse)}, 2, rounds=2
        )


def one_day(folder, rows=50_000_000, days=120):
    """Both have taken all that came before."""
    simulate(folder, rows, days)
    today = shutil.move(f"{folder}/labels-{days - 1:03}.parquet", f"{folder}/today.parquet")
    path, warehouse = f"{folder}/fraud.cm", fresh(Warehouse, folder)
    code = (
        f"from benchmarks.late import Ours; Ours({path!r}).predictions({folder!r} + '/all.parquet')"
    )
    best, peak = race({"": lambda: peak_megabytes(code)}, 1)
    report(f"`ingest --id`, {rows // 10**6} million rows", f"{seconds(best[''])}, {peak['']} MB")
    warehouse.predictions(f"{folder}/all.parquet")
    for system in (Ours(path), warehouse):
        system.labels(f"{folder}/labels-*.parquet")
    copies = [Ours(shutil.copytree(path, f"{path}{i}", copy_function=os.link)) for i in range(3)]

    def ours():
        (copy := copies.pop()).labels(today)
        return copy.metrics()

    def theirs():
        with contextlib.ExitStack() as stack:
            stack.callback(warehouse.db.begin().rollback)
            warehouse.labels(today)
            return warehouse.metrics()

    compare("then a day's labels, and daily metrics", ours, {"DuckDB": theirs}, 2, rounds=3)


def main():
    for part in (a_month, one_day):
        with tempfile.TemporaryDirectory() as folder:
            part(folder)
