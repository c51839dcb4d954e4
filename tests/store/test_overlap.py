"""Files that share rows, and shards that do not."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import support
from support import counted, payments, snapshot

import streamcm
from streamcm import Monitor, Store

TABLE = payments(6000, days=6).sort_by("ts")
COLUMNS = {"time": "ts", "y_true": "is_fraud", "y_score": "score", "amount": "amount"}
FIRST = COLUMNS | {"by": ["country"], "threshold": 0.5}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(table, name):
    (pq.write_table if name.endswith("parquet") else pyarrow.csv.write_csv)(table, name)
    return name


def between(start, end, table=TABLE):
    return support.between(table, start, end)


def relabelled(table):
    return table.set_column(2, "is_fraud", pc.subtract(1, table["is_fraud"]).cast("int8"))


def refused_then_replaced(store, files, **more):
    before = snapshot(store.url)
    with pytest.raises(ValueError, match="`replace`"):
        streamcm.ingest(store, files, **FIRST | more)
    assert snapshot(store.url) == before
    return streamcm.ingest(store, files, replace=True, **FIRST | more)


@pytest.mark.parametrize("every", ["1h", "1d"])
@pytest.mark.parametrize("name", ["export-{}.csv", "export.parquet"])
@pytest.mark.parametrize("at", ["00:00", "03:17"])
def test_a_rolling_export_counts_each_row_once(store, name, at, every):
    for day in range(1, 5):
        file = save(between(f"0{day}T{at}", f"0{day + 2}T{at}"), name.format(day))
        if day == 1:
            streamcm.ingest(store, file, every=every, **FIRST)
        else:
            refused_then_replaced(store, file)
        before = snapshot(store.url)
        assert streamcm.ingest(store, file, replace=True, **FIRST).new == 0
        assert snapshot(store.url) == before
    assert store.read() == counted(between(f"01T{at}", f"06T{at}"), every=every)


def test_rolling_exports_in_one_command_and_their_folder_again(store):
    files = [
        save(between(f"0{day}T03:17", f"0{day + 2}T03:17"), f"{9 - day}.csv") for day in range(1, 5)
    ]
    with pytest.raises(ValueError, match=r"7\.csv has rows that are also in 8\.csv"):
        streamcm.ingest(store, "*.csv", **FIRST)
    for some in (files[:3], "*.csv", "*.csv"):
        streamcm.ingest(store, some, replace=True, **FIRST)
    assert store.read() == counted(between("01T03:17", "06T03:17"))


def test_new_labels_apply_but_in_the_window_that_the_export_has_a_part_of(store):
    streamcm.ingest(store, between("01", "04"), **FIRST)
    taken = refused_then_replaced(store, relabelled(between("02T03:17", "05")))
    assert store.read() == counted(between("01", "02T04")) + counted(
        relabelled(between("02T04", "05"))
    )
    sizes = [len(between(*span)) for span in (("04", "05"), ("02T03:17", "02T04"), ("02T04", "04"))]
    assert [taken.new, taken.known, taken.changed] == sizes
    assert "only a part of the window from 2026-03-02T03:00:00Z" in str(taken)


@pytest.mark.parametrize(
    "columns", [{}, {"y_score": None, "y_pred": "alert", "amount": None, "threshold": None}]
)
@pytest.mark.parametrize("split", ["by hash", "by time"])
def test_a_job_that_runs_again_into_other_parts(store, split, columns):
    """Without scores, a busy hour's rows equal each other, and only their sums tell."""
    table = payments(20_000, days=1).sort_by("ts")
    table = table.append_column("alert", pc.greater_equal(table["score"], 0.5))
    streamcm.ingest(
        store, [table[::1].take(np.arange(at, len(table), 3)) for at in range(3)], **FIRST | columns
    )
    whole = store.read()
    part = np.arange(len(table)) % 5 if split == "by hash" else np.arange(len(table)) // 4001
    refused_then_replaced(store, [table.filter(part == at) for at in range(5)], **columns)
    assert store.read() == whole


@pytest.mark.parametrize("start", ["14:21:00", "14:20:58", "14:19:30"])
def test_exports_that_overlap_by_a_moment(store, start):
    table = payments(200_000, days=1)
    streamcm.ingest(store, between("01", "01T14:21:01", table), **FIRST)
    refused_then_replaced(store, between(f"01T{start}", "02", table))
    assert store.read() == counted(table)


def test_the_same_rows_with_other_columns_are_noticed(store):
    streamcm.ingest(store, between("01", "04"), **FIRST | {"amount": None})
    store.alter(add_by="weight")
    refused_then_replaced(store, between("02", "05"), by=None)
    assert store.read().n == len(between("01", "05"))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("rows", [30, 20_000])
@pytest.mark.parametrize("digits", [0, 2])
@pytest.mark.parametrize("tick", ["second", "minute", "day", "one schedule"])
def test_shards_add_with_no_flag_however_alike_their_rows(store, tick, digits, rows, seed):
    shards = []
    for shard in range(3):
        table = payments(rows, days=1, seed=3 * seed + shard)
        time = (
            payments(rows, days=1)["ts"]
            if tick == "one schedule"
            else pc.floor_temporal(table["ts"], unit=tick)
        )
        shards.append(pa.table({"ts": time, "score": pc.round(table["score"], digits)}))
    options = {"time": "ts", "y_score": "score", "threshold": 0.5}
    if tick == "one schedule" and (digits, rows) == (0, 30):
        return  # most of their rows are equal, which is what a repeat looks like
    streamcm.ingest(
        store, [save(shard, f"{at}.parquet") for at, shard in enumerate(shards[:2])], **options
    )
    streamcm.ingest(store, save(shards[2], "2.parquet"), replace=True, **options)
    assert store.read().n == 3 * rows


def dealt(table, parts, seed):
    part = np.random.default_rng(seed).integers(0, parts, len(table))
    return [save(table.filter(part == at), f"{seed}-{at}.parquet") for at in range(parts)]


@pytest.mark.parametrize("minute", ["57", "40", "00"])
def test_a_short_overlap_is_found_in_parts_that_are_dealt_anew(store, minute):
    table = payments(10_000, days=1)
    streamcm.ingest(store, dealt(between("01T08", "01T10", table), 8, 0), **FIRST)
    refused_then_replaced(store, dealt(between(f"01T09:{minute}", "01T12", table), 8, 1))
    assert store.read() == counted(between("01T08", "01T12", table))


@pytest.mark.parametrize("in_one_command", [True, False])
def test_parts_are_noticed_although_they_have_one_more_column(store, in_one_command):
    streamcm.ingest(store, between("01", "04"), **FIRST | {"amount": None})
    parts = dealt(between("02", "05"), 3, 0)
    with pytest.raises(ValueError, match="has rows that are also in"):
        streamcm.ingest(store, parts if in_one_command else parts[0], **FIRST)
    streamcm.ingest(store, parts, replace=True, **FIRST)
    assert store.read().n == len(between("01", "05"))


@pytest.mark.parametrize("digits", [None, 6])
def test_the_same_rows_with_fewer_digits_are_noticed(store, digits):
    score = pa.array(np.random.default_rng(0).random(len(TABLE)), pa.float32())
    streamcm.ingest(store, save(TABLE.set_column(3, "score", score), "a.parquet"), **FIRST)
    score = pc.round(score.cast("float64"), digits) if digits else score
    refused_then_replaced(store, save(TABLE.set_column(3, "score", score), "a.csv"))
    assert store.read().n == len(TABLE)


def test_exports_that_meet_within_one_second_lose_no_row(store):
    at = len(between("01", "02T10:20"))
    time = TABLE["ts"].to_numpy().copy()
    time[at] = time[at - 1]
    table = TABLE.set_column(1, "ts", pa.array(time, TABLE["ts"].type))
    for part in (table[:at], table[at:]):
        streamcm.ingest(store, save(part, "export.parquet"), replace=True, **FIRST)
    assert store.read() == counted(table)


@pytest.mark.parametrize("way", ["logged", "written"])
def test_a_file_of_what_a_monitor_has_counted_is_refused(store, way):
    with Monitor(store, by=["country"], threshold=0.5) as monitor:
        rows = {"y_score": TABLE["score"], "time": TABLE["ts"]}
        rows["segment"] = {"country": TABLE["country"]}
        if way == "logged":
            monitor.log_predictions(TABLE["id"], **rows)
        else:
            monitor.update_many(TABLE["is_fraud"], **rows)
    for data in (between("02", "04"), dealt(TABLE, 3, 0)):
        with pytest.raises(ValueError, match=f"as many rows in each window .* been {way}"):
            streamcm.ingest(store, data, replace=True, **FIRST)
    if way == "written":
        store.delete("2026-03-01", "2026-03-07")
    streamcm.ingest(store, TABLE, id="id" if way == "logged" else None, **FIRST)
    streamcm.ingest(store, payments(6000, days=6, seed=1), **FIRST)  # another server's
    assert store.read().n == 2 * len(TABLE)


def test_a_replacement_leaves_other_shards_and_models(store):
    other = payments(3000, days=6, seed=1)
    streamcm.ingest(store, other, model="v1", **FIRST)
    both = pa.concat_tables(
        TABLE.append_column("model", pa.repeat(name, len(TABLE))) for name in ("v1", "v2")
    )
    streamcm.ingest(store, both, model_column="model", **FIRST)
    refused_then_replaced(store, relabelled(TABLE), model="v2")
    expected = (
        counted(other, model="v1")
        + counted(TABLE, model="v1")
        + counted(relabelled(TABLE), model="v2")
    )
    assert store.read() == expected


def test_a_source_ties_files_that_share_no_row(store):
    rescored = TABLE.set_column(3, "score", pc.divide(TABLE["score"], 2))
    streamcm.ingest(store, save(TABLE, "monday.csv"), source="warehouse", **FIRST)
    refused_then_replaced(
        store, save(between("03", "07", rescored), "tuesday.csv"), source="warehouse"
    )
    assert store.read() == counted(between("01", "03")) + counted(between("03", "07", rescored))


def test_a_part_that_is_as_it_was_is_not_replaced_by_its_siblings(store):
    even, odd = (TABLE.take(np.arange(at, len(TABLE), 2)) for at in (0, 1))
    streamcm.ingest(store, [even, odd], source="job", **FIRST)
    streamcm.ingest(store, [even, relabelled(odd)], source="job", replace=True, **FIRST)
    assert store.read() == counted(even) + counted(relabelled(odd))


def test_a_file_counts_once_without_ids_and_then_with_them(store):
    file = save(TABLE, "a.csv")
    streamcm.ingest(store, file, **FIRST)
    streamcm.ingest(store, file, id="id", **FIRST)
    assert "already taken" in str(streamcm.ingest(store, file, **FIRST))
    with pytest.raises(ValueError, match="logged by id"):
        streamcm.ingest(store, between("02", "04"), replace=True, **FIRST)
    assert store.read() == counted(TABLE)
    assert streamcm.label(
        store, relabelled(TABLE), id="id", y_true="is_fraud", time="ts"
    ).changed == len(TABLE)
    assert store.read() == counted(relabelled(TABLE))


def test_stores_that_took_two_versions_of_a_file_merge_only_by_replacing(tmp_path):
    a, b = Store("a.cm"), Store("b.cm")
    streamcm.ingest(a, between("01", "04"), **FIRST)
    streamcm.ingest(b, between("02T03:17", "07"), **FIRST)
    with pytest.raises(ValueError, match="also in"):
        a.merge(b)
    a.merge(b, replace=True)
    for into, other in ((a, b), (b, a), (a, b)):
        into.merge(other)
        assert into.read() == counted(TABLE)
