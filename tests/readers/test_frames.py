from datetime import datetime

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from streamcm.readers import Column, Options, scan, sources

TABLE = pa.table({"id": ["007", "7", "8"], "amount": ["1,234", "5", "12,50"], "y": [1, None, 0]})
KINDS = {"id": "id", "amount": "number", "y": "label"}
FORMS = {
    "table": lambda: TABLE,
    "batch": lambda: TABLE.to_batches()[0],
    "stream": lambda: TABLE.to_reader(1),
    "pandas": TABLE.to_pandas,
    "pandas index": lambda: TABLE.to_pandas().set_index("id"),
    "Polars": lambda: pl.from_arrow(TABLE).with_columns(pl.col("id").cast(pl.Categorical)),
    "DuckDB": lambda: duckdb.from_arrow(TABLE),
    "several": lambda: [TABLE[:0], TABLE.to_pandas()],
}


@pytest.mark.parametrize("sql", [None, "FROM input"])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_frame_is_read_as_a_file_is(read, form, sql):
    assert read(None, Options(sql=sql), pattern=form(), **KINDS) == {
        "id": ["007", "7", "8"],
        "amount": [1.234, 5, 12.5],
        "y": [1, None, 0],
    }


def test_pandas_columns_of_mixed_types_and_zones(read):
    times = pd.to_datetime(["2026-07-01 12:00"] * 2)
    frame = pd.DataFrame(
        {"id": [7, "a"], "junk": [object(), 1], "local": times, "utc": times.tz_localize("UTC")}
    )
    result = read(None, Options(tz="Asia/Tokyo"), pattern=frame, id="id", local="time", utc="time")
    assert result == {
        "id": ["7", "a"],
        "local": [datetime(2026, 7, 1, 3)] * 2,
        "utc": [datetime(2026, 7, 1, 12)] * 2,
    }


@pytest.mark.parametrize("sql", [None, "FROM input"])
def test_a_stream_can_be_scanned_twice(sql):
    options = Options(sql=sql)
    with sources(TABLE.to_reader(), options) as named:
        for name in ("id", "y"):
            counts = scan(named, {name: Column(name, "text")}, options, lambda b: len(b[name]))  # noqa: B023
            assert [sum(sizes) for _, sizes in counts] == [3]


def test_a_stream_that_breaks_off_is_refused(refusal):
    def batches():
        yield from TABLE.to_batches()
        raise OSError("the connection was lost")

    stream = pa.RecordBatchReader.from_batches(TABLE.schema, batches())
    assert "the connection was lost" in refusal(None, pattern=stream, id="id")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"id": [1]}, "the data is a dict; expected a path, a data frame or an Arrow stream"),
        (pl.LazyFrame({"id": [1]}), "collect() it first"),
        (pd.Series([1]), "one column"),
        ([], "data is empty"),
        (pa.table({"id": ["a", None]}), "the data, row 2: column 'id' is empty"),
    ],
)
def test_what_is_no_good_frame_is_refused(refusal, data, cause):
    assert cause in refusal(None, pattern=data, id="id")
