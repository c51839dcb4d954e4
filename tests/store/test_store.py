import shutil
import threading
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
from support import T0, counted, counts, payments, snapshot, timeline_of

import streamcm
from streamcm import Store, StoreError, Timeline, disk
from streamcm.store import compaction
from streamcm.store.backend import Folder

A, B, BOTH = [[2, 0], [0, 1]], [[1, 1], [0, 0]], [[3, 1], [0, 1]]


def files(store, pattern="counts/*.parquet"):
    return sorted(Path(store.url).glob(pattern))


def test_what_is_written_is_read(store):
    parts = [
        counted(payments(seed=seed), weighted=seed == 1, model=f"v{seed % 2}") for seed in range(3)
    ]
    for part in parts:
        store.write(part)
    assert store.read() == sum(parts)
    store.compact()
    assert (Store(store.url).read(), len(files(store))) == (sum(parts), 1)
    span = "2026-03-05", "2026-03-09"
    assert store.read(*span).scores(model="v0") == sum(parts).scores(*span, model="v0")


def test_unkeyed_writes_add_and_a_key_counts_once(store):
    assert store.write(timeline_of(A), key="a/1")
    store.write(timeline_of(B), key="b/1")
    for _ in range(2):
        before = snapshot(store.url)
        assert not store.write(timeline_of(A), key="a/1")
        with pytest.raises(ValueError, match="'a/1' is in the store with other counts"):
            store.write(timeline_of(B), key="a/1")
        assert (counts(store), snapshot(store.url)) == (BOTH, before)
        store.compact()
    store.write(timeline_of(B))
    store.write(timeline_of(B))
    assert counts(store) == [[5, 3], [0, 1]]


def test_the_same_means_equal_counts_not_equal_bytes(store):
    table = payments()
    store.write(counted(table, True), key="day")
    assert not store.write(
        counted(table[900:], True, labels=[1, 0]) + counted(table[:900], True), key="day"
    )
    for column in ("amount", "score"):
        values = table[column].to_numpy().copy()
        values[0] += 0.01
        changed = table.set_column(table.column_names.index(column), column, [values])
        with pytest.raises(ValueError, match="other counts"):
            store.write(counted(changed, True), key="day")


def test_replacing_a_key_also_after_compaction(store):
    old, new, other = (counted(payments(seed=seed)) for seed in range(3))
    store.write(old, key="../odd key/\n")
    store.write(other)
    for timeline in (new, old, new.empty()):
        store.compact()
        store.write(timeline, key="../odd key/\n", replace=True)
        assert store.read() == timeline + other


def test_a_numbered_write_counts_once_also_after_compaction(store):
    for number in (0, 2, 0):
        store.append(timeline_of(A), "query", number)
    store.compact()
    for number in (2, 1):
        store.append(timeline_of(A), "query", number)
    assert counts(store) == [[6, 0], [0, 3]]


def test_weights_after_whole_counts_are_not_rounded(store):
    store.write(timeline_of([[0, 0], [0, 1]]))
    weighted = Timeline()
    weighted.update(1, 1, time=T0, w=2.5)
    store.write(weighted)
    assert counts(store) == [[0, 0], [0, 3.5]]


def test_a_store_knows_its_settings(store):
    store.write(counted(payments(), every="1d", model="v7", presume=0, matures="9d"))
    store.write(counted(payments(start="2025-01-01"), every="1d", model="v7", threshold=0.2))
    template = store.template()
    assert (template.every, template.by, template.model, template.threshold) == (
        "1d",
        ("country",),
        "v7",
        0.5,
    )
    assert store.template(model="v8").threshold is None
    before = snapshot(store.url)
    for conflict in (
        {"every": "1h"},
        {"by": ["shop"]},
        {"matures": "3d"},
        {"labels": [0, 1, 2], "pos_label": 1},
    ):
        with pytest.raises(ValueError, match=f"{next(iter(conflict))} differs"):
            store.template(**conflict)
    with pytest.raises(ValueError, match="every differs"):
        store.write(counted(payments()))
    assert snapshot(store.url) == before


def test_a_missing_store_is_an_error_and_is_not_made(tmp_path):
    (tmp_path / "notes.txt").touch()
    for path in (tmp_path / "typo.cm", tmp_path):
        with pytest.raises(StoreError, match="no streamcm store"):
            Store(path).read()
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_compaction_happens_unasked(store):
    for number in range(60):
        store.write(timeline_of(A), key=str(number) if number % 3 == 0 else None)
    assert len(files(store)) <= 2 * compaction.LOOSE
    assert counts(store) == [[120, 0], [0, 60]]


def test_large_files_are_kept_not_rewritten(store, monkeypatch):
    monkeypatch.setattr(disk, "SMALL", 9000)
    large = counted(payments(30_000))
    store.write(large, key="large")
    (path,) = files(store)
    small = [counted(payments(5, seed=seed)) for seed in range(14)]
    for part in small:
        store.write(part)
    assert path.exists()
    assert store.read() == large + sum(small)
    store.write(small[0], key="large", replace=True)
    store.compact()
    assert (store.read(), len(files(store))) == (small[0] + sum(small), 1)


def test_scores_still_load_after_their_file_is_compacted_away(store):
    large = counted(payments(60_000))
    store.write(large)
    timeline = store.read()
    store.write(large)
    store.compact()
    assert timeline == large


def test_a_compaction_that_stops_before_deleting_changes_no_total(store, monkeypatch):
    store.write(timeline_of(A))
    store.write(timeline_of(B), key="b")
    with monkeypatch.context() as patch:
        patch.setattr(Folder, "delete", lambda *_: None)
        store.compact()
    assert (len(files(store)), counts(store)) == (3, BOTH)
    store.compact()
    assert (len(files(store)), counts(store)) == (1, BOTH)


def test_a_writer_that_stalls_over_a_compaction_cannot_reuse_a_key(store, monkeypatch):
    store.write(Timeline())
    create = Folder.create

    def stalled(*arguments):
        monkeypatch.setattr(Folder, "create", create)
        store.write(timeline_of(A), key="day")
        store.compact()
        create(*arguments)

    monkeypatch.setattr(Folder, "create", stalled)
    with pytest.raises(ValueError, match="other counts"):
        store.write(timeline_of(B), key="day")
    assert counts(store) == A


@pytest.mark.integration
def test_readers_see_consistent_totals_among_writers_and_compactors(store):
    store.write(timeline_of(A))
    done, seen, errors = threading.Event(), [], []

    def write():
        for number in range(25):
            Store(store.url).write(timeline_of(A))
            store.write(timeline_of(A), key=str(number))

    def guarded(work, repeat):
        try:
            work()
            while repeat and not done.is_set():
                work()
        except Exception as error:
            errors.append(error)

    jobs = (
        [(write, False)] * 3
        + [(store.compact, True)] * 2
        + [(lambda: seen.append(counts(store)), True)]
    )
    threads = [threading.Thread(target=guarded, args=job) for job in jobs]
    for thread in threads:
        thread.start()
    for index, thread in enumerate(threads):
        if index == 3:
            done.set()
        thread.join()
    assert errors == []
    assert all(tn == 2 * tp for (tn, _), (_, tp) in seen)
    assert seen == sorted(seen)
    assert counts(store) == [[202, 0], [0, 101]]


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-20], lambda b: b"", lambda b: b[:30] + bytes([b[30] ^ 4]) + b[31:]]
)
def test_a_damaged_file_is_named_and_the_rest_is_recovered(store, tmp_path, damage):
    store.write(timeline_of(A))
    store.compact()
    store.write(timeline_of(B))
    (path,) = files(store, "counts/s-*")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(StoreError, match=f"{path.name} is damaged"):
        store.read()
    with pytest.raises(StoreError, match="damaged"):
        store.compact()
    rescued = Store(tmp_path / "rescued.cm")
    assert path.name in rescued.merge(store, skip_damaged=True)[-1]
    assert counts(rescued) == A


def test_damaged_or_newer_settings_are_refused(store, tmp_path):
    store.write(timeline_of(A))
    path = Path(store.url, "settings.json")
    intact = path.read_text()
    path.write_text(intact.replace('"format": 2', '"format": 3'))
    with pytest.raises(StoreError, match="format version 3"):
        store.write(timeline_of(A))
    path.write_text(intact.replace("1h", "3h"))
    with pytest.raises(StoreError, match=r"settings\.json is damaged"):
        store.read()
    Store(tmp_path / "new.cm").merge(store, skip_damaged=True)
    assert Store(tmp_path / "new.cm").read() == timeline_of(A)


def test_files_and_exports_sum_to_the_totals_in_other_tools(store, tmp_path):
    tables = [payments(seed=seed) for seed in range(2)]
    store.write(counted(tables[0]))
    store.write(counted(tables[1], weighted=True), key="k")
    store.export(tmp_path / "out.parquet")
    expected = sum(counts(store), [])  # noqa: RUF017
    for source in (f"{store.url}/counts/*.parquet", str(tmp_path / "out.parquet")):
        query = f"SELECT sum(w) FROM '{source}' WHERE n IS NOT NULL GROUP BY y_true, y_pred ORDER BY y_true, y_pred"
        assert [w for (w,) in duckdb.sql(query).fetchall()] == pytest.approx(expected)
        assert pl.read_parquet(source)["n"].sum() == 4000
    assert sum(filter(None, pq.read_table(f"{store.url}/counts")["n"].to_pylist())) == 4000
    assert (
        str(pq.read_schema(tmp_path / "out.parquet").field("window_start").type)
        == "timestamp[us, tz=UTC]"
    )


def test_merging_stores_again_takes_only_what_is_new(tmp_path):
    eu, us, world, total = (Store(tmp_path / name) for name in ("eu", "us", "world", "total"))
    parts = [counted(payments(200, seed=seed)) for seed in range(5)]
    eu.write(parts[0])
    us.write(parts[1])
    us.write(parts[2], key="backfill")
    world.merge(eu, us)
    for each in (eu, us, world):
        each.compact()
    before = snapshot(world.url)
    assert "nothing changed" in world.merge(us, eu, world)[0]
    assert (world.read(), snapshot(world.url)) == (sum(parts[:3]), before)

    eu.write(parts[3])
    us.write(parts[4], key="backfill", replace=True)
    total.merge(eu, world, us)
    world.merge(total)
    eu.merge(total)
    assert total.read() == world.read() == eu.read() == parts[0] + parts[1] + parts[3] + parts[4]


def test_a_merge_that_would_lose_or_double_counts_is_refused(tmp_path):
    a, b, c = (Store(tmp_path / name) for name in "abc")
    a.write(timeline_of(A), key="day")
    b.write(timeline_of(B), key="day")
    with pytest.raises(ValueError, match="key 'day'"):
        c.merge(a, b)
    assert not Path(c.url).exists()
    shutil.copytree(a.url, c.url)
    a.write(timeline_of(A))
    Store(c.url).write(timeline_of(B))
    with pytest.raises(ValueError, match="copy"):
        a.merge(c)
    a.merge(b, replace=True)
    assert counts(a) == BOTH


def test_snapshots_count_once_though_their_counts_may_be_equal(store, tmp_path):
    paths = [tmp_path / f"{name}.parquet" for name in "abc"]
    for path in paths[:2]:
        timeline_of(A).to_parquet(path)
    store.merge(*paths[:2])
    shutil.copy(paths[0], paths[2])
    timeline_of(A).to_parquet(paths[1])  # the shard ran again
    store.merge(*paths)
    assert counts(store) == [[4, 0], [0, 2]]
    timeline_of(B).to_parquet(paths[1])
    with pytest.raises(ValueError, match="`replace`"):
        store.merge(paths[1])
    store.merge(paths[1], replace=True)
    assert counts(store) == BOTH


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"w": [1, 3, 1]}, {"w": [2, 2, 1]}),
        ({"amount": [5e12, 0, 100]}, {"amount": [5e12, 0, 120]}),
    ],
)
def test_replace_takes_the_smallest_correction(old, new, tmp_path):
    store, timelines = Store(tmp_path), [Timeline(), Timeline()]
    for timeline, numbers in zip(timelines, (old, new), strict=True):
        timeline.update_many([1, 1, 1], [1, 1, 0], time=T0, **numbers)
        assert store.write(timeline, "key", replace=True)
    assert store.read().metrics().equals(timelines[1].metrics())
    assert not store.write(timelines[1], "key", replace=True)


def test_a_snapshot_with_other_scores_and_the_same_decisions_is_other_content(tmp_path):
    store, path = Store(tmp_path / "s.cm"), tmp_path / "shard.parquet"
    for scores in ([0.9, 0.1], [0.6, 0.4]):
        timeline = Timeline()
        timeline.update_many([1, 0], [1, 0], scores, T0)
        timeline.to_parquet(path)
        store.merge(path, replace=True)
    assert counts(store, threshold=0.7) == [[1, 0], [1, 0]]


def test_parts_that_ran_side_by_side_are_read_as_one(store):
    rows = payments(60_000, days=20)
    parts = [rows.take(np.arange(part, len(rows), 30)) for part in range(30)]
    columns = {"time": "ts", "y_true": "is_fraud", "y_score": "score", "amount": "amount"}
    streamcm.ingest(store, parts, **columns, by=["country"], threshold=0.5)
    whole, read = counted(rows), store.read()
    assert len(read.cells()) == len(whole.piles()[0].total())
    assert read == whole
