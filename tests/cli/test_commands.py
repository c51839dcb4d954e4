import csv
import io
import json
import shutil
from pathlib import Path

import duckdb
import polars as pl
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import confusion_matrix
from support import counted, payments, snapshot, timeline_of

import streamcm
from streamcm import Store

COLUMNS = "--time ts --true is_fraud --score score --threshold 0.5 --by country --amount amount"
TABLE = payments()


def save(table, name):
    frame, path = pl.from_arrow(table), Path(name)
    path.parent.mkdir(exist_ok=True)
    {".csv": frame.write_csv, ".jsonl": frame.write_ndjson, ".parquet": frame.write_parquet}[
        path.suffix
    ](path)
    return name


def rows(run, line):
    return json.loads(run(f"metrics {line} --format json").stdout)


@pytest.mark.parametrize("name", ["p.csv", "p.jsonl", "p.parquet"])
def test_ingest_and_metrics_give_what_sql_gives(run, name):
    assert "took 2,000 rows" in run(f"ingest s.cm {save(TABLE, name)} {COLUMNS}").stdout
    assert Store("s.cm").read() == counted(TABLE)
    query = """SELECT strftime(ts AT TIME ZONE 'UTC', '%Y-%m-%dT00:00:00Z'), count(*),
        count(*) FILTER (is_fraud = 1 AND score >= 0.5) FROM payments GROUP BY 1 ORDER BY 1"""
    expected = duckdb.from_arrow(TABLE).query("payments", query).fetchall()
    assert [(r["window_start"], r["n"], r["tp"]) for r in rows(run, "s.cm --every 1d")] == expected


def test_folders_globs_and_standard_input(run):
    for index in range(3):
        save(TABLE[index * 500 : index * 500 + 500], f"logs/{index}.parquet")
    run(f"ingest s.cm logs/[01].parquet {COLUMNS}")
    assert run(f"ingest s.cm logs {COLUMNS}").stdout.count("nothing changed") == 2
    text = pl.from_arrow(TABLE[1500:]).write_csv()
    run("ingest s.cm - --time ts --true is_fraud --score score --amount amount", input=text)
    assert "nothing changed" in run(f"ingest s.cm - {COLUMNS}", input=text).stdout
    assert Store("s.cm").read() == counted(TABLE)


def test_content_counts_once_under_any_name_format_order_or_threshold(run):
    run(f"ingest s.cm {save(TABLE, 'a.csv')} {shutil.copy('a.csv', 'twin.csv')} {COLUMNS}")
    run("compact s.cm")
    before = snapshot("s.cm")
    for name in ("a.csv", "twin.csv", save(TABLE.sort_by("score"), "b.parquet")):
        for more in ("", "--append", "--replace", "--threshold 0.9"):
            assert "already taken" in run(f"ingest s.cm {name} {COLUMNS} {more}").stdout
    assert (Store("s.cm").read(), snapshot("s.cm")) == (counted(TABLE), before)
    run(f"ingest s.cm a.csv {COLUMNS} --threshold 0.9 --replace")
    run(f"ingest s.cm a.csv {COLUMNS} --model v2")
    assert Store("s.cm").read() == counted(TABLE, threshold=0.9) + counted(TABLE, model="v2")


def test_shards_with_equal_counts_and_round_times_both_count(run):
    for name in "ab":
        Path(f"{name}.csv").write_text(f"id,day,y,p\n{name},2026-03-02,0,0\n")
    run("ingest s.cm a.csv b.csv --time day --true y --pred p")
    assert Store("s.cm").read().n == 2


def test_a_known_path_with_new_content(run):
    march, may = TABLE, payments(seed=1, start="2026-05-01")
    redone = payments(seed=2).set_column(1, "ts", TABLE["ts"])
    for table in (march, may):
        run(f"ingest s.cm {save(table, 'today.csv')} {COLUMNS}")
    before = snapshot("s.cm")
    error = run(f"ingest s.cm {save(redone, 'today.csv')} {COLUMNS}", 2).stderr
    assert "--replace" in error
    assert snapshot("s.cm") == before
    run("merge copy.cm s.cm")
    for flag, table, expected in (
        ("--replace", redone, [may, redone]),
        ("--replace", march, [may, march]),
        ("--append", redone, [may, march, redone]),
    ):
        run(f"ingest s.cm {save(table, 'today.csv')} {COLUMNS} {flag}")
        run("compact s.cm")
        run("merge copy.cm s.cm")
        assert Store("s.cm").read() == Store("copy.cm").read() == sum(map(counted, expected))


@pytest.mark.parametrize("by_id", ["", "--id id"])
@pytest.mark.parametrize(
    ("column", "value"), [("score", "1.5"), ("is_fraud", "2"), ("ts", "soon"), ("amount", "lots")]
)
def test_a_bad_row_names_its_place_and_nothing_is_written(run, column, value, by_id):
    run(f"ingest s.cm {save(payments(seed=5), 'first.csv')} {COLUMNS}")
    before = snapshot("s.cm")
    lines = list(csv.DictReader(io.StringIO(pl.from_arrow(TABLE).write_csv())))
    lines[-1][column] = value
    pl.DataFrame(lines).write_csv("bad.csv")
    for store in ("s.cm", "new.cm"):
        error = run(
            f"ingest {store} {save(payments(seed=6), 'good.csv')} bad.csv {COLUMNS} {by_id}", 2
        ).stderr
        assert all(part in error for part in ("bad.csv", "2001", column, value)), error
    assert (snapshot("s.cm"), Path("new.cm").exists()) == (before, False)


def test_an_empty_cell_is_called_empty(run):
    Path("gap.csv").write_text("y,score\n1,0.9\n0,\n")
    error = run("matrix gap.csv --true y --score score --threshold 0.5", 2).stderr
    assert "gap.csv, line 3: column 'score' is empty" in error


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("metrics nowhere.cm", "no streamcm store at nowhere.cm"),
        ("metrics s.cm --every fortnight", "every is 'fortnight'"),
        ("metrics s.cm --start 03/02/2026", "ISO 8601"),
        ("metrics s.cm --format xml", "'xml' is not one of"),
        (f"ingest s.cm p.csv {COLUMNS} --every 1d", "every differs"),
        (f"ingest s.cm none.csv {COLUMNS}", "none.csv"),
        (f"ingest p.csv p.csv {COLUMNS}", "p.csv"),
        ("ingest t.cm p.csv --time ts --score score", "--threshold"),
        ("ingest t.cm p.csv --time when --pred is_fraud", "is_fraud"),
        ("ingest t.cm p.csv --true is_fraud", "give --time"),
        ("matrix p.csv --true is_fraud --pred score", "looks like a score"),
        ("matrix p.csv --true is_fraud --pred is_fraud --plot no/such.png", "no/such.png"),
        ("export s.cm -o no/such.parquet", "no/such.parquet"),
        ("merge t.cm p.csv", "p.csv"),
        ("prune s.cm", "matures"),
    ],
)
def test_bad_input_exits_2_with_one_line(run, line, cause):
    run(f"ingest s.cm {save(TABLE[:50], 'p.csv')} {COLUMNS}")
    assert cause in run(line, 2).stderr


def test_matrix_of_a_file_a_store_and_a_snapshot(run):
    (tn, fp), (fn, tp) = confusion_matrix(TABLE["is_fraud"], TABLE["score"].to_numpy() >= 0.5)
    run(f"ingest s.cm {save(TABLE, 'p.csv')} {COLUMNS}")
    Store("s.cm").read().matrix().to_parquet("cm.parquet")
    for source in ("p.csv --true is_fraud --score score --threshold 0.5", "s.cm", "cm.parquet"):
        lines = run(f"matrix {source} --plot out.png").stdout.splitlines()
        assert [line.split()[1:] for line in lines[1:3]] == [
            [f"{tn:,}", str(fp)],
            [str(fn), str(tp)],
        ]
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")


def test_text_labels_and_unlabelled_rows(run):
    Path("t.csv").write_text(
        "ts,y_true,y_pred\n2026-03-02,fraud,ok\n2026-03-02,fraud,fraud\n2026-03-02,,ok\n"
    )
    assert "1 unlabelled" in run("matrix t.csv").stdout
    line = "ingest s.cm t.csv --time ts --true y_true --pred y_pred"
    assert "--labels" in run(line, 2).stderr
    assert "--pos-label" in run(f"{line} --labels ok,fraud", 2).stderr
    run(f"{line} --labels ok,fraud --pos-label fraud")
    assert [(r["recall"], r["unlabelled"]) for r in rows(run, "s.cm")] == [(0.5, 1)]


def test_segment_values_stay_text_in_a_spreadsheet_and_a_terminal(run):
    values = ["=1+1", "-2+3", "@SUM(A1)", "\x1b[31mred", "[bold]x[/bold]"]
    timeline = streamcm.Timeline(by="shop")
    timeline.update_many([0] * 5, [0] * 5, time="2026-03-02", segment={"shop": values})
    Store("s.cm").write(timeline)
    found = list(csv.DictReader(io.StringIO(run("metrics s.cm --by shop --format csv").stdout)))
    assert {row["shop"] for row in found} == {"'=1+1", "'-2+3", "'@SUM(A1)", *values[3:]}
    assert {row["recall"] for row in found} == {""}
    assert sorted(row["shop"] for row in rows(run, "s.cm --by shop")) == sorted(values)
    shown = run("metrics s.cm --by shop", color=True).stdout
    assert ("\x1b" in shown, "\\x1b[31mred" in shown, "[bold]x[/bold]" in shown) == (
        False,
        True,
        True,
    )


def test_late_labels_in_any_order_twice_or_first(run):
    frauds = (
        pl.from_arrow(TABLE).filter(is_fraud=1).with_columns(at=pl.col("ts") + pl.duration(days=3))
    )
    for index, part in enumerate((frauds[100:], frauds[:200])):
        save(part.to_arrow(), f"labels/{index}.csv")
    label = "--id id --true is_fraud --time at"
    assert f"unmatched: {len(frauds) - 100}" in run(f"label s.cm labels/0.csv {label}").stdout
    assert "Unmatched" in run("metrics s.cm").stderr
    ingest = (
        f"ingest s.cm {save(TABLE, 'p.parquet')} --id id --time ts --score score --threshold 0.5"
    )
    run(f"{ingest} --presume 0 --matures 30d")
    assert "unmatched: 0" in run(f"label s.cm labels {label}").stdout
    before = snapshot("s.cm")
    assert "nothing changed" in run(f"label s.cm labels {label}").stdout
    assert "nothing changed" in run(ingest).stdout
    assert snapshot("s.cm") == before
    assert Store("s.cm").read().matrix() == counted(TABLE).matrix()
    assert rows(run, "s.cm --every all --age 3d")[0]["tp"] == 0

    joined = (
        pl.from_arrow(TABLE).drop("is_fraud").join(frauds["id", "is_fraud", "at"], "id", "left")
    )
    run(
        f"ingest j.cm {save(joined.to_arrow(), 'j.csv')} --time ts --true is_fraud --label-time at "
        "--score score --threshold 0.5 --presume 0 --matures 30d"
    )
    assert Store("j.cm").read() == Store("s.cm").read()
    for line in ("metrics s.cm --every 1w", "matrix s.cm"):
        assert all(word in run(line).stdout.lower() for word in ("provisional", "expected recall"))
    assert "too little history" in run("metrics s.cm --every 1w --as-of 2026-03-09").stdout

    assert "dropped 0" not in run("prune s.cm").stdout
    assert Store("j.cm").read() == Store("s.cm").read()
    assert "pruned" in run(ingest, 2).stderr


def test_merge_and_export(run):
    Path("shards").mkdir()
    for index in range(3):
        timeline_of([[index, 0], [0, 1]]).to_parquet(f"shards/{index}.parquet")
    for _ in range(2):
        run("merge s.cm shards")
        run("merge sum.parquet shards/*.parquet")
        assert (
            Store("s.cm").read()
            == streamcm.read_parquet("sum.parquet")
            == timeline_of([[3, 0], [0, 3]])
        )
    run("export s.cm -o out.parquet")
    assert pq.read_table("out.parquet", columns=["y_true", "n"]).to_pydict() == {
        "y_true": [0, 1],
        "n": [3, 3],
    }


def test_the_demo_never_overwrites_a_store_that_it_did_not_make(run):
    Store("mine/fraud.cm").write(timeline_of([[1, 0], [0, 1]]))
    assert "choose another folder" in run("demo mine", 2).stderr
    assert Store("mine/fraud.cm").read().n == 2


@pytest.mark.parametrize("stray", ["0001-01-01 00:00", "1970-01-01 00:00", "9999-12-31 23:59"])
@pytest.mark.parametrize("column", ["ts", "known"])
def test_a_placeholder_date_costs_one_cell_in_every_command(run, stray, column):
    rows = [{"ts": "2026-03-02 09:00", "known": "2026-03-04 09:00", "y": 1}] * 20
    pl.DataFrame([*rows, rows[0] | {column: stray}]).write_csv("p.csv")
    run("ingest s.cm p.csv --time ts --label-time known --true y --pred y --presume 0 --matures 9d")
    for every in ("1h", "1d", "1w", "1mo", "1y", "all"):
        for zone in ("UTC", "Etc/GMT-14", "Etc/GMT+12"):
            table = run(f"metrics s.cm --every {every} --tz {zone} --format json").stdout
            assert sum(row["tp"] for row in json.loads(table)) == 21
    assert "2026-03-02" in run("metrics s.cm --every 1d --rolling 7d").stdout
    assert "21 rows" in repr(Store("s.cm").read())
    run("check s.cm", 3)
    run("report s.cm -o report.html")
    run("export s.cm -o counts.parquet")
    assert sum(pq.read_table("counts.parquet")["n"].to_pylist()) == 21


@pytest.mark.parametrize("column", ["score", "amount", "ts"])
def test_the_same_values_on_other_rows_are_other_content(run, column):
    rows = {"ts": ["2026-03-02 09:14:07", "2026-03-02 09:20:41"], "y": [1, 0], "p": [1, 0]}
    rows |= {"score": [0.25, 0.5], "amount": [2, 8]}
    pl.DataFrame(rows).write_csv("a.csv")
    pl.DataFrame(rows | {column: rows[column][::-1]}).write_csv("b.csv")
    pl.DataFrame(rows).reverse().write_parquet("c.parquet")
    options = "--time ts --true y --pred p --score score --amount amount"
    said = run(f"ingest s.cm a.csv b.csv c.parquet {options}").stdout.splitlines()
    assert said == [
        "a.csv: took 2 rows",
        "b.csv: took 2 rows",
        "c.parquet: already taken as a.csv; nothing changed",
    ]
