"""`ingest`, `label` and `matrix` on data as fraud teams have it."""

import json
import shlex
import uuid
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import counted, payments, snapshot

import streamcm
from streamcm import Store

TABLE = payments(300)
COLUMNS = {"time": "ts", "y_true": "is_fraud", "y_score": "score", "amount": "amount"}
SETTINGS = {"threshold": 0.5, "by": ["country"]}
LOGGING = "--id id --time ts --score score --threshold 0.5 --presume 0 --matures 30d"


def log(run, ids):
    """Predictions of which the first is an alert."""
    scores = [0.9] + [0.1] * (len(ids) - 1)
    pq.write_table(
        pa.table({"id": ids, "ts": ["2026-03-02"] * len(ids), "score": scores}), "p.parquet"
    )
    run(f"ingest s.cm p.parquet {LOGGING}")


def lines(*rows):
    Path("a.csv").write_text("\n".join(rows) + "\n")


@pytest.mark.parametrize("form", [pa.Table.to_pandas, pl.from_arrow, pa.Table.to_reader])
def test_a_frame_counts_once_and_as_its_file_does(store, tmp_path, form):
    assert streamcm.ingest(store, form(TABLE), **COLUMNS, **SETTINGS).new == 300
    pq.write_table(TABLE, tmp_path / "a.parquet")
    for data in (form(TABLE.sort_by("score")), tmp_path / "a.parquet"):
        assert streamcm.ingest(store, data).known == 300
    assert store.read() == counted(TABLE)


def test_a_bad_row_of_a_frame_is_named_and_nothing_is_written(store, tmp_path):
    streamcm.ingest(store, TABLE, **COLUMNS, **SETTINGS)
    before, frame = snapshot(tmp_path), payments(300, seed=1).to_pandas()
    frame.loc[299, "score"] = None
    with pytest.raises(ValueError, match=r"the data, row 300: column 'score' is empty.*`sql="):
        streamcm.ingest(store, frame)
    with pytest.raises(ValueError, match="y_score is a Series; expected a column's name"):
        streamcm.ingest(store, frame, y_score=frame["score"])
    assert snapshot(tmp_path) == before


def test_a_feed_of_frauds_needs_no_label_column_and_no_time(run):
    log(run, ["007", "7", "8"])
    lines("Charge ID,Reason", "007,fraudulent", "7,fraudulent", "8,duplicate")
    feed = "label s.cm a.csv --id 'Charge ID'"
    assert "either the column --true, or one --value" in run(feed, 2).stderr
    assert "--value is 2, which is not among" in run(f"{feed} --value 2", 2).stderr
    feed += " --value 1 --sql \"SELECT * FROM input WHERE Reason = 'fraudulent'\""
    assert "2 new" in run(feed).stdout
    assert "nothing changed" in run(feed).stdout
    assert Store("s.cm").read().matrix().to_numpy().tolist() == [[1, 0], [1, 1]]
    assert streamcm.label("s.cm", pd.DataFrame({"tx": [7.0]}), id="tx", value=False).changed == 1


def test_a_uuid_column_joins_its_text_in_capitals(run):
    ids = [uuid.uuid5(uuid.NAMESPACE_OID, name) for name in "ab"]
    log(run, pa.array([id.bytes for id in ids], pa.uuid()))
    lines("id", str(ids[0]).upper())
    run("label s.cm a.csv --id id --value yes")
    assert Store("s.cm").read().matrix().to_numpy().tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("logged", "labelled", "cause"),
    [
        ("ch_3Xa{}", "du_9{}", "start with 'du_', and the predictions' start with 'ch_'"),
        ("00012{}", "12{}", "the predictions' ids have zeros in front"),
        ("TX-12{}", "12{}", "are only digits, and the predictions' start with 'TX-'"),
        ("9ab{}f", "9AB{}F", "are in capitals"),
        ("1{}23456789012345678", "1{}23456789012340000", "as Excel leaves them"),
        ("{}" + "a" * 7 + "-aaaa" * 3 + "-" + "a" * 12, "{}" + "a" * 31, "no hyphens"),
        ("123456{}", "12{}", "have 3 characters, and the predictions' have 7"),
        ("12{}", "34{}", "they look alike"),
    ],
)
def test_labels_that_match_nothing_say_how_their_ids_differ(run, logged, labelled, cause):
    log(run, [logged.format(n) for n in range(3)])
    lines("id", *(labelled.format(n) for n in range(3)))
    assert cause in run("label s.cm a.csv --id id --value 1").stdout


def test_a_few_unmatched_labels_are_only_counted_and_early_ones_wait(run):
    lines("id", "1", "2", "x")
    assert "wait for an ingest with --id" in run("label s.cm a.csv --id id --value 1").stdout
    log(run, [1, 2])
    said = run("label s.cm a.csv --id id --value 1").stdout
    assert said.splitlines()[1:] == ["unmatched: 1 have no prediction so far, such as 'x'"]


@pytest.mark.parametrize("by_id", ["", "--id id"])
def test_a_refund_or_a_missing_amount_counts_without_its_money(run, by_id):
    amounts = ["$10.50", "-$5", "($5.00)", "", "NaN", "$2"]
    lines("id,ts,y,amount", *(f"{n},2026-03-02,1,{amount}" for n, amount in enumerate(amounts)))
    said = run(f"ingest s.cm a.csv --time ts --true y --pred y --amount amount {by_id}").stdout
    assert "2 have no amount, and 2 a negative one" in said
    (row,) = Store("s.cm").read().metrics().to_pylist()
    assert (row["tp"], row["money_caught"]) == (6, 12.5)


@pytest.mark.parametrize("by_id", ["", "--id id"])
def test_amounts_that_are_mostly_negative_can_be_turned_round(run, by_id):
    lines("id,ts,y,amount", "1,2026-03-02 09:14:07,1,-10.5", "2,2026-03-02 09:20:41,1,-2")
    line = f"ingest s.cm a.csv --time ts --true y --pred y --amount amount {by_id}"
    run(line + run(line).stdout.split("again with")[1])
    (row,) = Store("s.cm").read().metrics().to_pylist()
    assert (row["tp"], row["money_caught"]) == (2, 12.5)


def test_decimal_amounts_may_be_missing(store):
    amounts = pa.array([None, "0.87", "-1"]).cast(pa.decimal128(9, 2))
    rows = pa.table({"ts": ["2026-03-02"] * 3, "y": [1] * 3, "amount": amounts})
    taken = streamcm.ingest(store, rows, time="ts", y_true="y", y_pred="y", amount="amount")
    assert (taken.without_money, store.read().metrics()["money_caught"].to_pylist()) == (2, [0.87])


class TestTheNextIngest:
    FIRST = "ingest s.cm a.csv --time at --true y --score s --threshold 0.5 --tz Asia/Tokyo"

    @pytest.fixture(autouse=True)
    def first(self, run):
        lines("at,y,s", "2026-03-02 09:00,1,0.9")
        assert "give --time" in run("ingest s.cm a.csv", 2).stderr
        run(self.FIRST)
        lines("at,y,s,p", "2026-03-03 09:00,1,0.9,0")

    def last(self, run):
        row = json.loads(run("metrics s.cm --format json").stdout)[-1]
        return row["window_start"][8:13], row["tp"], row["fn"]

    def test_it_reads_as_the_last_one_did_and_says_so(self, run):
        assert "--time at --true y --score s --tz Asia/Tokyo" in run("ingest s.cm a.csv").stdout
        assert self.last(run) == ("03T00", 1, 0)

    def test_it_may_change_a_column(self, run):
        run("ingest s.cm a.csv --pred p")
        assert self.last(run) == ("03T00", 0, 1)

    def test_a_whole_command_takes_nothing_over(self, run):
        run("ingest s.cm a.csv --time at --score s")
        assert self.last(run) == ("03T09", 0, 0)

    def test_a_query_is_neither_kept_nor_dropped_in_silence(self, run):
        query = "--sql \"FROM input WHERE y::VARCHAR <> 'a-secret-id'\""
        run(f"ingest s.cm a.csv {query}")
        assert not any(b"a-secret-id" in content for content in snapshot("s.cm").values())
        lines("at,y,s", "2026-03-04 09:00,1,0.1")
        assert "give --sql again" in run("ingest s.cm a.csv", 2).stderr
        run(f"ingest s.cm a.csv {query}")
        assert self.last(run) == ("04T00", 0, 1)


@pytest.mark.parametrize(
    ("truth", "pred", "meanings"),
    [
        (["1", "0", "0"], ["-1.0", "1.0", "-1.0"], ["1", "0"]),
        (["fraud", "ok", "ok"], ["true", "false", "true"], ["1", "0"]),
        (["1", "0", "0"], ["block", "allow", "block"], ["0", "1"]),
        (["1x", "0x", "0x"], ["block", "allow", "block"], ["0x", "1x"]),
    ],
)
def test_columns_with_different_labels_are_refused_until_they_are_mapped(
    run, truth, pred, meanings
):
    lines("y_true,y_pred", *map(",".join, zip(truth, pred, strict=True)))
    message = run("matrix a.csv", 2).stderr
    assert "the two columns use different labels" in message
    query = message.split('--sql "')[1].split('"')[0]
    for meaning in meanings:
        query = query.replace("?", meaning, 1)
    shown = run(f"matrix a.csv --sql {shlex.quote(query)}").stdout.splitlines()
    assert [line.split()[1:] for line in shown[1:3]] == [["1", "1"], ["0", "1"]]


def test_three_classes_are_no_mismatch_if_they_are_listed_or_one_column_has_them_all(run):
    lines("y_true,y_pred", "a,b", "b,c")
    run("matrix a.csv", 2)
    run("matrix a.csv --labels a,b,c")
    lines("y_true,y_pred", "a,b", "b,c", "c,c")
    assert "accuracy 0.333" in run("matrix a.csv").stdout


@pytest.mark.parametrize("more", ["--weight w", "--true y", "--sql 'FROM input'", "--labels 0,1"])
def test_matrix_of_a_store_refuses_what_is_for_rows(run, more):
    log(run, [1])
    assert f"{more.split()[0]} is for rows" in run(f"matrix s.cm {more}", 2).stderr
