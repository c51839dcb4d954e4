import gzip
import io
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamcm.errors import RowError
from streamcm.readers import Options


def parquet(columns, **settings):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file, **settings)
    return file.getvalue()


@pytest.mark.parametrize("group", [1, 3, 100])
def test_rows_keep_their_order_whatever_the_row_groups(read, group):
    columns = {"n": list(range(20)), "c": list("abcde") * 4}
    assert read(parquet(columns, row_group_size=group), n="number", c="text") == columns


@pytest.mark.parametrize("group", [1, 3, 100])
def test_a_row_that_the_work_refuses_is_counted_from_the_top(refusal, group):
    def work(batch):
        if 17 in (values := batch["n"].to_pylist()):
            raise RowError("n", values.index(17), 17, "which is unlucky")

    content = parquet({"n": range(1, 21)}, row_group_size=group)
    message = refusal(content, work=work, n="number")
    assert message == "data, row 17: column 'n' is 17, which is unlucky"


def test_typed_columns_keep_their_types(read):
    table = pa.table({"s": np.float32([0.5]), "y": np.int8([1]), "i": [7]})
    seen = []
    read(parquet(table), work=seen.append, s="number", y="label", i="id")
    assert pa.table(seen[0]) == table


@pytest.mark.parametrize(
    ("kind", "values", "expected"),
    [
        ("label", ["Yes", "NA", None], [1, None, None]),
        ("label", [Decimal(1)], [1]),
        ("label", pa.nulls(1), [None]),
        ("label", pa.DictionaryArray.from_arrays([0], ["ok", "OK"]), ["ok"]),
        ("time", [date(2026, 7, 1)], [datetime(2026, 7, 1)]),
        ("number", pa.array(["12,50"], pa.large_string()), [12.5]),
        ("number", pa.array(["1.5"]).dictionary_encode(), [1.5]),
        ("time", ["1 Jul 2026"], [datetime(2026, 7, 1)]),
        ("text", [7, None], ["7", None]),
        ("text", ["FR", "", "FR "], ["FR", None, "FR"]),
        ("text", pa.array(["FR"], pa.string_view()), ["FR"]),
        ("id", [7.0], ["7"]),
        ("id", [Decimal("12345678901234567890")], ["12345678901234567890"]),
        ("flag", [0, 1], [False, True]),
    ],
)
def test_other_types_are_converted_as_in_csv(read, kind, values, expected):
    assert read(parquet({"x": values}), x=kind) == {"x": expected}


@pytest.mark.parametrize(
    ("values", "cause"),
    [([1.2e18], "lost digits"), ([[1]], "a list or a record"), ([b"\xff"], "not UTF-8")],
)
def test_a_type_that_cannot_be_an_id_is_refused(refusal, values, cause):
    assert cause in refusal(parquet({"x": values}), x="id")


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_text_in_the_encodings_of_version_2_is_read(read, encoding):
    content = parquet({"x": ["FR", "DE"]}, use_dictionary=False, column_encoding=encoding)
    assert read(content, x="text") == {"x": ["FR", "DE"]}


@pytest.mark.parametrize(("is_int96", "hour"), [(True, 12), (False, 3)])
def test_a_zone_moves_local_times_but_not_those_of_spark(read, is_int96, hour):
    content = parquet({"x": [datetime(2026, 7, 1, 12)]}, use_deprecated_int96_timestamps=is_int96)
    assert read(content, Options(tz="Asia/Tokyo"), x="time") == {"x": [datetime(2026, 7, 1, hour)]}


def test_gzipped_and_empty_tables_are_read(read):
    assert read(gzip.compress(parquet({"x": [1]})), x="number") == {"x": [1]}
    assert read(parquet({"x": pa.array([], pa.int8())}), x="number") == {"x": []}


def test_a_flipped_bit_and_a_lost_footer_are_refused(refusal):
    content = parquet({"x": [1234.5]}, write_page_checksum=True, compression="none")
    flipped = content.replace(np.float64(1234.5).tobytes(), np.float64(1234.75).tobytes(), 1)
    assert "checksum" in refusal(flipped, x="number")
    assert refusal(content[:-20], x="number").startswith("data: the file is damaged")


@pytest.mark.parametrize(
    ("type", "kind"),
    [(pa.timestamp("ns"), "number"), (pa.timestamp("ns"), "label"), (pa.duration("ns"), "time")],
)
def test_a_column_of_times_in_the_wrong_place_is_refused_by_its_type(refusal, type, kind):
    message = refusal(parquet({"t": pa.array([1_772_409_600_123_456_789], type)}), t=kind)
    assert message.endswith(f"column 't' has type {type}, which cannot be read as {kind} values")
