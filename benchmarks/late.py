"""A day's labels for 50 million logged predictions, beside DuckDB joining the raw logs again."""

import contextlib
import io
import os
import shutil
import tempfile

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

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

DAYS, DAY = 120, 86_400 * 10**6
LABEL = "--id id --true label --time label_ts"

# The same rules: the latest label wins and, unless ids are known to be unique, the earliest row.
JOIN = """
SELECT count(*) FILTER (label = 1 AND alert), count(*) FILTER (label = 1 AND NOT alert), count(*)
FROM (SELECT id, epoch_us(ts) // 86400000000 AS day, score >= 0.5 AS alert FROM {predictions})
LEFT JOIN (SELECT id, arg_max(label, label_ts) AS label FROM '{folder}/labels-*.parquet' GROUP BY id)
USING (id) GROUP BY day ORDER BY day
"""


def write_logs(folder, rows):
    """Ids are random text. Alerts are reviewed within hours, and other frauds charged back."""
    random, labels = np.random.default_rng(1), []

    def predictions():
        for table in payments(rows, DAYS):
            ids = pa.array(random.integers(10**17, 10**18, len(table))).cast(pa.string())
            alert, is_fraud = table["score"].to_numpy() >= 0.5, table["is_fraud"].to_numpy()
            days = np.where(alert, 0.2, 20) * random.lognormal(0, 0.6, len(table))
            time = table["ts"].cast(pa.int64()).to_numpy() + (days * DAY).astype(np.int64)
            time = pa.array(time, table["ts"].type)
            labels.append(
                pa.table({"id": ids, "label": is_fraud, "label_ts": time}).filter(
                    alert | (is_fraud == 1)
                )
            )
            yield table.drop_columns("is_fraud").append_column("id", ids)

    write_parquet(f"{folder}/predictions.parquet", predictions())
    feed = pa.concat_tables(labels)
    day = (
        feed["label_ts"].cast(pa.int64()).to_numpy() - pc.min(feed["label_ts"]).value // DAY * DAY
    ) // DAY
    pq.write_table(feed.filter(day < DAYS - 1), f"{folder}/labels-past.parquet")
    pq.write_table(feed.filter(day == DAYS - 1), f"{folder}/labels-today.parquet")


def in_a_process(line, then=""):
    return peak_megabytes(
        f"from streamcm.cli import main; main({line.split()}, standalone_mode=False)\n{then}"
    )


def measure(folder, rows):
    store = f"{folder}/fraud.cm"
    options = "--id id --time ts --score score --threshold 0.5 --by segment --amount amount"
    line = f"ingest {store} {folder}/predictions.parquet {options} --presume 0 --matures 120d"
    best, peak = race({"": lambda: in_a_process(line)}, 1)
    report(
        f"logging {rows // 10**6} million predictions by id", f"{seconds(best[''])}, {peak['']} MB"
    )
    in_a_process(f"label {store} {folder}/labels-past.parquet {LABEL}")
    copies = [shutil.copytree(store, f"{folder}/{i}.cm", copy_function=os.link) for i in range(7)]

    def ours():
        copy = copies.pop()
        with contextlib.redirect_stdout(io.StringIO()):
            cli(
                f"label {copy} {folder}/labels-today.parquet {LABEL}".split(), standalone_mode=False
            )
        table = Store(copy).read().metrics("1d")
        return [table[name] for name in ("tp", "fn", "n")]

    raw = f"'{folder}/predictions.parquet'"
    earliest = f"(SELECT id, min(ts) AS ts, arg_min(score, ts) AS score FROM {raw} GROUP BY id)"
    for rule, source in (("with the same rules", earliest), ("trusting that no id repeats", raw)):
        query = JOIN.format(predictions=source, folder=folder)
        peers = {f"DuckDB {rule}": lambda query=query: np.array(duckdb.sql(query).fetchall()).T}
        compare("a day's labels, then daily metrics", ours, peers, 5, rounds=3)
    then = f"import streamcm; streamcm.Store({copies[0]!r}).read().metrics('1d')"
    peak = in_a_process(f"label {copies[0]} {folder}/labels-today.parquet {LABEL}", then)
    report("the same, peak memory", f"{peak} MB", "under 1 GB" + ", missed" * (peak >= 1000))


def main(rows=50_000_000):
    with tempfile.TemporaryDirectory() as folder:
        write_logs(folder, rows)
        measure(folder, rows)
