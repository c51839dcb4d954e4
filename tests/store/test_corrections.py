"""info, delete, forget and alter; recovery; and pruning beside merges."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from support import counted, payments, snapshot

import streamcm
from streamcm import Monitor, Store

OPTIONS = {"time": "ts", "y_true": "is_fraud", "y_score": "score", "amount": "amount"}
SETTINGS = {"by": ["country"], "threshold": 0.5, "presume": 0, "matures": "5d"}
TABLES = [payments(300, days=20, seed=seed) for seed in range(4)]
PERIOD = "2026-03-03", "2026-03-06"


def total(tables):
    return sum(counted(table, presume=0, matures="5d") for table in tables)


def in_period(table, country=None):
    day = pc.day(table["ts"]).to_numpy()
    return (
        (day >= 3)
        & (day < 6)
        & (True if country is None else table["country"].to_numpy() == country)
    )


@pytest.fixture
def full(store):
    """Written in each of the four ways."""
    streamcm.ingest(store, TABLES[0], **OPTIONS, **SETTINGS)
    streamcm.ingest(store, TABLES[1], id="id", **OPTIONS)
    store.write(total(TABLES[2:3]), "key")
    store.write(total(TABLES[3:]))
    return store


@pytest.mark.parametrize("country", [None, "FR"])
def test_a_period_is_deleted_for_good_and_can_be_ingested_anew(full, tmp_path, country):
    world, where = Store(tmp_path / "world.cm"), country and {"country": country}
    world.merge(full)
    gone = [table.filter(in_period(table, country)) for table in TABLES]
    left = [table.filter(~in_period(table, country)) for table in TABLES]
    assert world.delete(*PERIOD, where) == sum(map(len, gone))
    full.write(total(more := [payments(50, days=2, seed=9)]))
    world.merge(full)
    world.compact()
    assert world.read() == total(left + more)
    for at, table in enumerate(gone):
        streamcm.ingest(world, table, id="id" if at == 1 else None, **OPTIONS)
    for into, other in ((world, full), (full, world)):
        into.merge(other)
        assert into.read() == total(TABLES + more)


def test_a_model_that_is_deleted_whole_leaves_no_trace(store):
    streamcm.ingest(store, TABLES[0], model="v1", **OPTIONS, **SETTINGS)
    streamcm.ingest(
        store,
        payments(50, start="2026-06-01"),
        id="id",
        model="typo",
        **OPTIONS | {"threshold": 0.9},
    )
    store.delete("2026-01-01", "2027-01-01", model="typo")
    template, timeline = store.template(), store.read()
    assert (timeline.models, template.model, template.threshold) == (["v1"], "v1", 0.5)
    assert timeline.metrics("all", last="1d")["n"][0].as_py() > 0


def test_delete_and_forget_ask_first(full, run):
    Path("ids.csv").write_text("tx\n1000001\nunknown\n")
    before, rows = snapshot(full.url), sum(in_period(table).sum() for table in TABLES)
    delete = f"delete {full.url} --start {PERIOD[0]} --end {PERIOD[1]}"
    assert f"would delete {rows} predictions" in run(delete, 2).stderr
    assert (
        "erase 2 ids, of which the store has 1"
        in run(f"forget {full.url} ids.csv --id tx", 2).stderr
    )
    for answer, code in ((b"n\n", 2), (b"y\n", 0)):
        assert snapshot(full.url) == before
        keyboard, terminal = pty.openpty()
        os.write(keyboard, answer)
        done = subprocess.run(
            [sys.executable, "-m", "streamcm", *delete.split()], stdin=terminal, capture_output=True
        )
        os.close(keyboard), os.close(terminal)
        assert done.returncode == code
    assert full.read().n == 1200 - rows
    assert "erased 1 of 2 ids" in run(f"forget {full.url} ids.csv --id tx --yes").stdout


def test_a_forgotten_id_is_in_no_file_and_does_not_come_back(store, tmp_path):
    ids, backup = ["kept", "Q7zXw-matched", "J3vYk-unmatched"], Store(tmp_path / "backup.cm")
    with Monitor(store, threshold=0.5) as monitor:
        monitor.log_predictions(ids[:2], y_score=[0.9, 0.9], time="2026-03-02")
        monitor.flush()
        store.compact()
        monitor.log_labels(ids, [1, 1, 1], "2026-03-03")
    backup.merge(store)
    Path(store.url, "ids", ".new-0.parquet.0.tmp").write_text(ids[1])  # of a writer that was killed
    before, gone = store.read(), store.forget(ids[1:])
    assert (gone.ids, gone.rows) == (2, 3)
    for into, other in ((store, store), (store, backup), (backup, store)):
        into.merge(other)
        assert (into.read(), into.read().unmatched_labels, len(into.unmatched())) == (before, 0, 0)
        assert set(pq.read_table(f"{into.url}/ids", columns=["id"])["id"].to_pylist()) == {
            "kept",
            "",
        }
        assert not [
            path
            for path, data in snapshot(into.url).items()
            if b"Q7zXw" in data or b"J3vYk" in data
        ]


def test_an_altered_store_takes_old_writers_and_old_stores(full, tmp_path):
    old, monitor = Store(tmp_path / "old.cm"), Monitor(full, **SETTINGS)
    old.write(total([more := payments(50, seed=7)]))
    assert full.alter(add_by="weight", matures="30d")
    assert not full.alter(add_by="weight")
    row = {"y_score": 0.9, "time": "2026-03-02", "segment": {"country": "FR"}}
    for writer in (monitor, Monitor(full, **SETTINGS)):
        with writer:
            writer.update(1, **row)
    full.merge(old)
    streamcm.ingest(full, wide := payments(60, seed=8), **OPTIONS)
    table = full.read().metrics("all", "weight")
    assert table["weight"].to_pylist() == ["1", "2.5", "40", None]
    assert (sum(table["n"].to_pylist()), table["n"][3].as_py()) == (
        1202 + len(more) + len(wide),
        1202 + len(more),
    )
    assert full.info().settings["matures"] == "30d"
    with pytest.raises(ValueError, match="--add-by"):
        old.merge(full)
    old.alter(add_by="weight", matures="30d")
    old.merge(full)
    assert old.read() == full.read()


def test_info(full, run):
    streamcm.label(
        full, payments(1, seed=5, start="2026-05-01"), id="id", y_true="is_fraud", time="ts"
    )
    info = json.loads(run(f"info {full.url} --format json").stdout)
    newest = max(pc.max(table["ts"]).as_py() for table in TABLES)
    assert (info["rows"], info["keys"], len(info["files"]), info["logged_rows"]) == (
        1200,
        ["key"],
        2,
        301,
    )
    assert (info["latest_prediction"], info["unmatched_labels"]) == (
        f"{newest:%Y-%m-%dT%H}:00:00Z",
        1,
    )
    on_disk = sum(
        len(data)
        for path, data in snapshot(full.url).items()
        if path.parent.name in ("counts", "ids", "sources")
    )
    assert info["bytes"] == on_disk
    assert "newest label on alerts" in run(f"info {full.url}").stdout


@pytest.mark.parametrize(
    "pattern", ["compacted/*[0-9].parquet", "compacted/*", "sources/*", "settings.json"]
)
def test_every_count_is_recovered_if_only_the_bookkeeping_is_damaged(full, tmp_path, pattern):
    for path in Path(full.url).glob(pattern):
        path.write_bytes(path.read_bytes()[:-9])
    rescued = Store(tmp_path / "rescued.cm")
    assert "left out the damaged" in rescued.merge(full, skip_damaged=True)[-1]
    assert rescued.read() == total(TABLES)
    streamcm.ingest(rescued, TABLES[0], replace=True, **OPTIONS)
    rescued.write(total(TABLES[2:3]), "key", replace=True)
    assert rescued.read() == total(TABLES)


def test_what_a_damaged_file_held_can_be_sent_again(full, tmp_path):
    full.compact()
    (path,) = Path(full.url).glob("counts/*")
    path.unlink()
    rescued = Store(tmp_path / "rescued.cm")
    rescued.merge(full, skip_damaged=True)
    assert rescued.read() == total(TABLES[1:2])
    streamcm.ingest(rescued, TABLES[0], replace=True, **OPTIONS)
    rescued.write(total(TABLES[2:3]), "key", replace=True)
    assert rescued.read() == total(TABLES[:3])


def test_pruned_stores_merge_without_losing_or_doubling(tmp_path):
    eu, us, world, copy = (Store(tmp_path / name) for name in ("eu", "us", "world", "copy"))
    for store, table in ((eu, TABLES[0]), (us, TABLES[1])):
        streamcm.ingest(store, table, id="id", **OPTIONS, **SETTINGS)
    world.merge(eu)
    eu.prune()
    copy.merge(eu)
    world.merge(eu, copy)
    with pytest.raises(ValueError, match="pruned"):
        streamcm.ingest(copy, TABLES[0], id="id", **OPTIONS)
    with pytest.raises(ValueError, match="`append`"):
        world.merge(us)
    assert world.read() == copy.read() == total(TABLES[:1])
    world.merge(us, append=True)
    world.prune()
    world.merge(us, eu)
    assert (world.read(), world.read().unmatched_labels) == (total(TABLES[:2]), 0)


def test_ids_expire_unasked_only_if_that_is_set(store):
    streamcm.ingest(store, TABLES[0], id="id", **OPTIONS, **SETTINGS)
    streamcm.ingest(
        store, more := payments(50, days=1, seed=5, start="2026-06-01"), id="id", **OPTIONS
    )
    with pytest.raises(ValueError, match="at least that long"):
        store.alter(keep_ids="2d")
    store.compact()
    assert store.info().logged_rows == 350
    store.alter(keep_ids="30d")
    store.write(store.template())
    assert (store.info().logged_rows, store.read()) == (50, total([TABLES[0], more]))


def test_prune_and_export_refuse_what_would_do_harm(full):
    with pytest.raises(ValueError, match="yet to come"):
        full.prune("2999-01-01")
    with pytest.raises(ValueError, match="inside the store"):
        full.export(Path(full.url, "counts", "s-0-0.parquet"))


def test_many_score_cells_of_an_unnamed_model_can_be_rewritten(store):
    table = payments(150_000, days=30)
    streamcm.ingest(store, table, time="ts", y_score="score", y_true="is_fraud", threshold=0.5)
    gone = store.delete("2026-03-02", "2026-03-03")
    assert store.read().scores().n == len(table) - gone < len(table)
