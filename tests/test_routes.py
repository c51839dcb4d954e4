"""A value means the same through a row, a batch, a frame, a file, a query and a cluster."""

import datetime as dt
import json
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamcm import Timeline
from streamcm.partials import Job
from streamcm.readers import Column, Options, scan, sources

NINE, TEN = (dt.datetime(2026, 3, 2, hour, tzinfo=dt.UTC) for hour in (9, 10))
TOKEN = uuid.UUID("9b08923d-10c6-4fd9-94b2-b8fda02f34a6")
PLAIN = {
    "y_true": [1, 0], "y_score": [0.87, 0.25], "time": [NINE, TEN], "amount": [12.5, 3.0],
    "observable": [True, True], "shop": ["a", "b"],
}  # fmt: skip
KINDS = {
    "y_true": "label", "y_score": "number", "time": "time", "amount": "number",
    "observable": "flag", "shop": "text",
}  # fmt: skip


def decimals(*values, scale=9):
    return pa.array(map(Decimal, values), pa.decimal128(38, scale))


# An argument, a column of some type, and the plain values that it stands for.
CASES = {
    "boolean labels": ("y_true", [True, False], [1, 0]),
    "narrow labels": ("y_true", pa.array([1, None], pa.uint8()), [1, None]),
    "float labels": ("y_true", [1.0, float("nan")], [1, None]),
    "decimal labels": ("y_true", decimals(1, 0), [1, 0]),
    "digits as labels": ("y_true", ["1", "0.0"], [1, 0]),
    "words as labels": ("y_true", pa.array(["t", " No"]).dictionary_encode(), [1, 0]),
    "missing labels": ("y_true", ["None", "NA"], [None, None]),
    "no labels": ("y_true", pa.nulls(2), [None, None]),
    "decimal scores": ("y_score", decimals("0.87", "0.25"), [0.87, 0.25]),
    "whole amounts": ("amount", [12, 3], [12.0, 3.0]),
    "decimal amounts": ("amount", decimals("12.50", 0, scale=2), [12.5, 0.0]),
    "numbers as flags": ("observable", [1.0, 0.0], [True, False]),
    "words as flags": ("observable", ["t", "FALSE"], [True, False]),
    "zoned times": ("time", pa.array([NINE, TEN], pa.timestamp("ns", "Asia/Tokyo")), [NINE, TEN]),
    "times with no zone": ("time", pa.array([NINE, TEN], pa.timestamp("ms")), [NINE, TEN]),
    "dates": ("time", [NINE.date()] * 2, [NINE.replace(hour=0)] * 2),
    "ISO times": ("time", ["2026-03-02T10:00:00+01:00", "2026-03-02 10:00"], [NINE, TEN]),
    "epoch seconds": ("time", [1772442000.5, 1772445600.0], [NINE, TEN]),
    "epoch milliseconds": ("time", [1772442000000, 1772445600000], [NINE, TEN]),
    "epoch text": ("time", ["1772442000000", "1772445600"], [NINE, TEN]),
    "epoch decimals": ("time", decimals(1772442000, 1772445600), [NINE, TEN]),
    "digits as times": ("time", [202603020900, 20260302100000], [NINE, TEN]),
    "whole segments": ("shop", [5411, None], ["5411", None]),
    "float segments": ("shop", [400000000012.0, float("nan")], ["400000000012", None]),
    "decimal segments": ("shop", decimals(7, 0), ["7", "0"]),
    "padded segments": ("shop", ["5411.0", "007"], ["5411", "007"]),
    "spaced segments": ("shop", pa.array([" NA ", ""], pa.large_string()), ["NA", None]),
    "accents": ("shop", ["Co\u0302te", "C\u00f4te"], ["C\u00f4te"] * 2),
    "boolean segments": ("shop", [True, False], ["true", "false"]),
    "date segments": ("shop", [NINE.date(), None], ["2026-03-02", None]),
    "UUID segments": ("shop", pa.array([TOKEN.bytes, None], pa.uuid()), [str(TOKEN), None]),
    "capital UUIDs": ("shop", [str(TOKEN).upper(), "B"], [str(TOKEN), "B"]),
}


def empty():
    return Timeline(by="shop", threshold=0.5, presume=0, matures="1d")


def batch(columns):
    timeline, columns = empty(), dict(columns)
    timeline.update_many(segment={"shop": columns.pop("shop")}, **columns)
    return timeline


def rows(table):
    timeline = empty()
    for row in table.to_pylist():
        timeline.update(segment={"shop": row.pop("shop")}, **row)
    return timeline


def scanned(data, sql=None):
    columns = {name: Column(name, kind) for name, kind in KINDS.items()}
    options = Options(labels=(0, 1), sql=sql)
    with sources(data, options) as named:
        return sum(part for _, parts in scan(named, columns, options, batch) for part in parts)


def saved(table, path):
    if path.suffix == ".parquet":
        pq.write_table(table, path)
    elif path.suffix == ".jsonl":
        path.write_text("\n".join(json.dumps(row, default=str) for row in table.to_pylist()))
    else:
        pd.DataFrame(table.to_pylist()).replace({np.nan: None}).to_csv(path, index=False)
    return path


def of_columns(frame):
    return batch({name: frame[name] for name in KINDS})


def on_a_cluster(table):
    return Job.of(empty(), {name: name for name in KINDS if name != "shop"}).count([table])


@pytest.mark.parametrize(("name", "column", "meaning"), CASES.values(), ids=CASES)
def test_every_route_gives_the_timeline_of_the_plain_values(tmp_path, name, column, meaning):
    expected, table = batch(PLAIN | {name: meaning}), pa.table(PLAIN | {name: column})
    routes = {
        "rows": rows(table),
        "lists": batch(table.to_pydict()),
        "Arrow columns": of_columns(table),
        "pandas columns": of_columns(table.to_pandas()),
        "Polars columns": of_columns(pl.from_arrow(table)),
        "cluster": on_a_cluster(table),
        "pandas": scanned(table.to_pandas()),
        "Polars": scanned(pl.from_arrow(table)),
        "stream": scanned(table.to_reader()),
    }
    for suffix in ("parquet", "csv", "jsonl"):
        routes[suffix] = scanned(saved(table, tmp_path / f"data.{suffix}"))
    for suffix in ("parquet", "csv"):
        routes[f"query on {suffix}"] = scanned(
            tmp_path / f"data.{suffix}", f"SELECT {', '.join(KINDS)} FROM input"
        )
    assert [route for route, timeline in routes.items() if timeline != expected] == []


def test_one_and_true_are_two_segments_in_rows_and_in_a_batch():
    by_row = empty()
    for shop in (1, True):
        by_row.update(1, y_score=0.9, time=NINE, segment={"shop": shop})
    by_batch = batch({"y_true": [1, 1], "y_score": [0.9] * 2, "time": NINE, "shop": [1, True]})
    assert by_row == by_batch
    assert by_row.metrics(by="shop")["shop"].to_pylist() == ["1", "true"]


def test_an_option_is_read_as_a_cell_is(run, tmp_path):
    (tmp_path / "a.csv").write_text("ts,y,p,mcc\n2026-03-02,,no,5411.0\n2026-03-02,yes,yes,7\n")
    run("ingest s.cm a.csv --time ts --true y --pred p --by mcc --presume no --matures 9d")
    (row,) = json.loads(run("metrics s.cm --start 20260302 --where mcc=5411 --format json").stdout)
    assert (row["n"], row["tn"]) == (1, 1)
