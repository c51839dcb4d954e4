import io
import json
from datetime import datetime
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamcm.readers import Options

ROWS = [
    ["id", "ref", "version", "amount", "ts"],
    ["007", "12345678901234567890", "1.10", "9", "2026-07-01 10:00"],
    ["7", "12345678901234567891", "1.1", "10.5", "2026-07-02 10:00"],
    ["8", "12345678901234567892", "2", "NA", "2026-07-03 10:00"],
]
CSV = "\n".join(map(",".join, ROWS))


def workbook():
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in [["Payments in July"], *ROWS]:
        book.active.append(row)
    book.save(file)
    return file.getvalue()


SAVED_AS = {
    "CSV": CSV,
    "title and semicolons": "Payments in July\n\n" + CSV.replace(",", " ; "),
    "JSON Lines": "\n".join(json.dumps(dict(zip(ROWS[0], row, strict=True))) for row in ROWS[1:]),
    "xlsx": workbook(),
}


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_numbers_and_times_compute_while_ids_keep_their_digits_and_zeros(read, content):
    sql = """SELECT id, ref AS tx, version AS app, 2 * amount AS twice, ts + INTERVAL 1 DAY AS due
        FROM input WHERE amount > 8 ORDER BY amount DESC; -- as text, 9 would come first"""
    kinds = {"id": "id", "tx": "id", "app": "text", "twice": "number", "due": "time"}
    assert read(content, Options(sql=sql, tz="Asia/Tokyo"), **kinds) == {
        "id": ["7", "007"],
        "tx": ["12345678901234567891", "12345678901234567890"],
        "app": ["1.1", "1.10"],
        "twice": [21, 18],
        "due": [datetime(2026, 7, 3, 1), datetime(2026, 7, 2, 1)],
    }


def test_a_late_row_decides_the_type_of_its_column(read):
    content = "id,n\n" + "1,1\n" * 30 + "007,0.5\n"
    assert read(
        content,
        Options(sql="SELECT max(n * 2) AS n, min(id) AS id FROM input"),
        n="number",
        id="id",
    ) == {"n": [2], "id": ["007"]}


def test_what_the_query_does_not_name_is_read_as_without_it(read, refusal):
    content = "y;amount;day\n1;1.234;13/07/2026\n0;12,50;01/07/2026\n"
    result = read(content, Options(sql="FROM input WHERE y = 1"), day="time")
    assert result == {"day": [datetime(2026, 7, 13)]}
    assert read(content, Options(sql="FROM input"), amount="number") == {"amount": [1234, 12.5]}
    for content, cause in (
        ("x;n\n1.234;1\n", "thousands"),
        ("x,n\n8.81617E+15,1\n", "lost digits"),
    ):
        kind = "number" if ";" in content else "id"
        assert cause in refusal(content, Options(sql="SELECT x FROM input"), x=kind)


def test_the_input_is_all_the_files_and_may_be_joined_to_itself_and_to_others(read):
    for folder in ("d/country=FR", "d/country=JP"):
        Path(folder).mkdir(parents=True)
    Path("d/country=FR/a.csv").write_text("id,amount,note\n1,10,a\n1,10,b\n1,10,b\n")
    pq.write_table(pa.table({"Amount": [1000], "id": [2], "note": ["c"]}), "d/country=JP/b.parquet")
    Path("rates.csv").write_text("country,rate\nFR,1\nJP,0.5\n")
    sql = """SELECT id, amount * rate / (SELECT count(*) FROM input) AS share
        FROM (SELECT DISTINCT * FROM input) JOIN 'rates.csv' USING (country) ORDER BY id"""
    result = read(None, Options(sql=sql), pattern="d", id="id", share="number")
    assert result == {"id": ["1", "1", "2"], "share": [2.5, 2.5, 125]}


def test_nested_values_and_empty_columns_can_be_queried(read):
    content = '{"data": {"p": [0.25], "kind": "card"}, "why": null}'
    sql = "FROM input WHERE (data->>'kind') = 'card' AND (why IS NULL OR why = 'x' OR why > 1)"
    assert read(content, Options(sql=sql), **{"data.p[0]": "number"}) == {"data.p[0]": [0.25]}
    pq.write_table(pa.table({"data": [{"p": [0.25], "kind": "card"}]}), "data")
    sql = "SELECT data.p[1] AS p FROM input"
    assert read(None, Options(sql=sql), p="number") == {"p": [0.25]}


@pytest.mark.parametrize("batching", ["one batch"], indirect=True)
@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("SELEC id", "syntax error"),
        ("SELECT idd AS id FROM input", "the columns of input are 'id', 'ref',"),
        ("SELECT ref FROM input", "the query on data: there is no column 'id'"),
        ("SELECT *, ref AS id FROM input", "2 columns are named 'id'"),
        ("SELECT ts::INT AS id FROM input", "Conversion Error"),
        (
            "SELECT nullif(id, '7') AS id FROM input",
            "the query on data, row 2: column 'id' is empty",
        ),
        ("INSTALL spatial", "one SELECT"),
        ("FROM input; FROM input", "one SELECT"),
        ("", "one SELECT"),
        ("SELECT st_point(1, 2) AS id", "streamcm loads no extensions"),
    ],
)
def test_a_bad_query_is_refused(refusal, sql, cause):
    assert cause in refusal(CSV, Options(sql=sql), id="id")


@pytest.mark.parametrize("sql", ["FROM input", "FROM input WHERE id <> ''"])
def test_a_bad_file_is_refused_by_its_own_line(refusal, sql):
    assert refusal(CSV + "\n9,1", Options(sql=sql), id="id").startswith("data, line 5: the header")
