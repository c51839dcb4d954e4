import datetime as dt
import random
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from support import T0, counts, snapshot

from streamcm import Monitor, Store, StoreError, Timeline, disk
from streamcm.store import hashing, log_file, logs

HOUR, DAY = dt.timedelta(hours=1), dt.timedelta(days=1)
SETTINGS = {"by": ["shop"], "threshold": 0.5, "presume": 0, "matures": "10d"}

JOIN = """
WITH first AS (
    SELECT * FROM predictions QUALIFY row_number() OVER (PARTITION BY model, id ORDER BY time) = 1
), joined AS (
    SELECT p.*, l.y_true FROM first p LEFT JOIN labels l
    ON l.id = p.id AND l.time < $as_of AND epoch(l.time) - epoch(p.time) < $age * 86400
    WHERE p.time < $as_of
    QUALIFY row_number() OVER (PARTITION BY model, p.id ORDER BY l.time DESC, l.y_true DESC) = 1
), known AS (
    SELECT *, coalesce(y_true, if(observable, 0, NULL)) AS y, y_score >= $threshold AS alert FROM joined
)
SELECT model, shop, count(*) AS n,
    coalesce(sum(w) FILTER (y = 1 AND alert), 0) AS tp, coalesce(sum(w) FILTER (y = 0 AND alert), 0) AS fp,
    coalesce(sum(w) FILTER (y = 1 AND NOT alert), 0) AS fn, coalesce(sum(w) FILTER (y = 0 AND NOT alert), 0) AS tn,
    count(*) FILTER (y IS NULL) AS unlabelled, count(*) FILTER (y_true IS NULL AND observable) AS presumed,
    coalesce(sum(w * amount) FILTER (y = 1 AND NOT alert), 0) AS money_missed
FROM known GROUP BY floor(epoch(time) / 86400), model, shop
ORDER BY floor(epoch(time) / 86400), model, shop
"""


def simulated(rng):
    """Duplicates, corrections, ties, two models, and labels that are early or match nothing."""
    moments = rng.sample(range(3 * 24 * 60), 400)
    predictions = [
        {
            "id": str(rng.randrange(150)), "model": rng.choice(["v1", "v2"]), "time": T0 + dt.timedelta(minutes=minute),
            "y_score": rng.random(), "shop": rng.choice(["a", "b", None]), "w": rng.choice([1.0, 2.5]),
            "amount": float(rng.randrange(500)), "observable": rng.random() < 0.8,
        }
        for minute in moments
    ]  # fmt: skip
    labels = [
        {
            "id": str(rng.randrange(170)),
            "y_true": rng.randrange(2),
            "time": T0 + 13 * HOUR * rng.randrange(30),
        }
        for _ in range(300)
    ]
    return predictions + rng.sample(predictions, 40), labels + rng.sample(labels, 30)


def feed(store, predictions, labels, rng):
    monitors = [Monitor(store, **SETTINGS) for _ in range(2)]
    for row in rng.sample(predictions + labels, len(predictions + labels)):
        monitor, row = rng.choice(monitors), dict(row)
        row["id"] = rng.choice([str, int])(row["id"])
        if "y_true" in row:
            monitor.log_label(**row)
        else:
            monitor.log_prediction(segment={"shop": row.pop("shop")}, **row)
        if rng.random() < 0.02:
            monitor.flush()
        if rng.random() < 0.003:
            store.compact()
    with monitors[0]:
        monitors[1].close()


@pytest.fixture
def small_files(monkeypatch):
    """So that a few hundred rows fill many blocks, row groups, partitions and tiers."""
    for module, name, value in (
        (log_file, "_BLOCK", 4),
        (log_file, "_GROUP", 32),
        (logs, "ROWS", 160),
        (disk, "SMALL", 100),
    ):
        monkeypatch.setattr(module, name, value)


@pytest.mark.parametrize("seed", range(8))
def test_the_join_equals_sql(store, seed, request):
    if seed % 2:
        request.getfixturevalue("small_files")
    rng = random.Random(seed)
    predictions, labels = simulated(rng)
    feed(store, predictions, labels, rng)
    db = duckdb.connect()
    db.register("predictions", pa.Table.from_pylist(predictions))
    db.register("labels", pa.Table.from_pylist(labels))

    timeline = store.read()
    for _ in range(6):
        as_of = rng.choice([None, T0 + HOUR * rng.randrange(1, 400)])
        age, threshold = rng.choice([None, rng.randrange(1, 12)]), rng.choice([None, 0.3])
        ours = timeline.metrics(
            "1d", "shop", threshold=threshold, as_of=as_of, age=age and f"{age}d"
        )
        parameters = {
            "as_of": as_of or T0 + 999 * DAY,
            "age": age or 999,
            "threshold": threshold or 0.5,
        }
        expected = db.sql(JOIN, params=parameters).pl().to_dicts()
        assert ours.select(list(expected[0])).to_pylist() == expected

    unmatched = {row["id"] for row in labels} - {row["id"] for row in predictions}
    for _ in range(2):
        assert store.read() == timeline
        assert store.read().unmatched_labels == len(unmatched)
        assert sorted(store.unmatched()["id"].to_pylist()) == sorted(unmatched)
        store.compact()


def test_of_duplicates_at_one_instant_the_first_to_be_logged_stays(tmp_path):
    for name, scores in (("a", [0.2, 0.9]), ("b", [0.9, 0.2])):
        with Monitor(tmp_path / name, threshold=0.5) as monitor:
            for index, score in enumerate(scores):
                monitor.log_prediction("tx", y_score=score, time=T0)
                monitor.log_label("tx", index, T0 + DAY)
                monitor.flush()
        assert monitor.store.read().matrix().recall() == (scores[0] > 0.5)


def test_a_joined_table_equals_the_logs(store, small_files):
    rng = np.random.default_rng(0)
    time = np.datetime64("2026-03-01", "us") + rng.integers(0, 9 * 86_400, 500).astype("m8[s]")
    label_time = time + rng.integers(-100, 9 * 86_400, 500).astype("m8[s]")
    truth, shared = (
        rng.integers(0, 2, 500),
        {"y_score": rng.random(500), "time": time, "segment": {"shop": "a"}},
    )
    with Monitor(store) as monitor:  # before there is a store, so it must fix no settings
        monitor.log_labels(np.arange(300), truth[:300], label_time[:300])
    assert store.read().unmatched_labels == 300
    with Monitor(store, **SETTINGS) as monitor:
        monitor.log_predictions([str(i) for i in range(500)], **shared)
    table = Timeline(**SETTINGS)
    table.update_many([*truth[:300], *[None] * 200], label_time=label_time, **shared)
    assert store.read() == table


def test_windows_are_provisional_until_they_mature(store):
    with Monitor(store, every="1d", threshold=0.5, presume=0, matures="10d") as monitor:
        monitor.log_predictions(
            ["silent", "blocked"], y_score=[0.9, 0.9], time=T0, observable=[True, False]
        )
        monitor.log_prediction("later", y_score=0.1, time=T0 + 11 * DAY)
        monitor.log_prediction("wrong clock", y_score=0.1, time="2199-01-01")

    def first(**choices):
        row = store.read(end="2026-03-03").metrics(**choices).to_pylist()[0]
        return row["status"], row["fp"], row["presumed"], row["unlabelled"]

    assert first(as_of="2026-03-12") == ("provisional", 1, 1, 1)
    assert first(as_of="2026-03-13") == first() == ("final", 1, 1, 1)
    with Monitor(store) as monitor:
        monitor.log_label("silent", 1, T0 + 50 * DAY)
    assert first() == ("final", 0, 0, 1)


def test_pruning_drops_old_ids_and_changes_no_count(store, small_files, caplog):
    rng = random.Random(0)
    predictions, labels = simulated(rng)
    feed(store, predictions, labels, rng)
    with Monitor(store) as monitor:
        monitor.log_prediction(
            "young", y_score=0.9, time=T0 + 20 * DAY, segment={"shop": "a"}, model="v1"
        )
    before = store.read()
    assert store.prune() > 0
    kept = {
        id
        for (id,) in duckdb.sql(
            f"SELECT id FROM '{store.url}/ids/*.parquet' WHERE filter IS NULL"
        ).fetchall()
    }
    assert kept == {"young"} | ({row["id"] for row in labels} - {row["id"] for row in predictions})
    assert (store.read(), store.read().unmatched_labels) == (before, before.unmatched_labels)

    with pytest.raises(StoreError, match="logged predictions are not counted"):
        feed(store, predictions, [], rng)  # sent again, they must not count twice
    assert store.read() == before
    store.compact()
    assert store.read() == before
    assert "are passed over" in caplog.text
    with Monitor(store) as monitor:
        monitor.log_label("young", 1, T0 + 21 * DAY)
    assert store.read().matrix(model="v1").tp == before.matrix(model="v1").tp + 1


def test_merged_stores_join_each_others_logs_once(tmp_path):
    rng = random.Random(1)
    predictions, labels = simulated(rng)
    a, b, both, whole = (Store(tmp_path / name) for name in ("a", "b", "both", "whole"))
    feed(a, predictions[:300], labels[:100], rng)
    feed(b, predictions[200:], labels[100:], rng)
    feed(whole, predictions, labels, rng)
    both.merge(a, b)
    before = snapshot(both.url)
    both.merge(b, a)
    assert (both.read(), snapshot(both.url)) == (whole.read(), before)

    whole.prune()
    with pytest.raises(ValueError, match="pruned"):
        both.merge(whole)
    Store(tmp_path / "copy").merge(whole)
    assert Store(tmp_path / "copy").read() == both.read()


@pytest.mark.parametrize("find", [bytearray.index, bytearray.rindex], ids=["record", "index"])
def test_a_flipped_bit_in_a_log_is_found_by_the_lookup(store, find):
    with Monitor(store, threshold=0.5) as monitor:
        monitor.log_prediction("tx", y_score=0.9, time=T0)
    store.compact()
    (path,) = Path(store.url, "ids").iterdir()
    data = bytearray(path.read_bytes())
    data[find(data, hashing.hashed(pa.array(["tx"]))["h1"].tobytes())] ^= 1
    path.write_bytes(data)
    with Monitor(store) as monitor:
        monitor.log_label("tx", 1, T0)
    with pytest.raises(StoreError, match=f"{path.name} is damaged"):
        counts(store)


def test_ids_that_differ_in_any_way_hash_apart():
    names = [
        "7",
        "007",
        "7 ",
        "7\0",
        "é",
        *(f"{'x' * size}{i}" for size in (0, 7, 8, 30) for i in range(10, 9999)),
    ]
    hashes = hashing.hashed(pa.array(["pad", *names])[1:])
    assert len(set(hashes["h1"].tolist())) == len(set(hashes["h2"].tolist())) == len(names)
    assert hashing.hashed(pa.array(["007"]))["h1"][0] == hashes["h1"][1]


@pytest.mark.parametrize("bad", [None, "", float("nan"), 1e19, "x" * 2000])
def test_a_bad_id_is_refused(store, bad):
    with Monitor(store, threshold=0.5) as monitor:
        with pytest.raises(ValueError, match=r"^id is"):
            monitor.log_prediction(bad, y_score=0.9)
        with pytest.raises(ValueError, match=r"^id\[1\] is"):
            monitor.log_labels(["a", bad], [1, 1])
    assert store.read().n == store.read().unmatched_labels == 0


def test_a_prediction_that_gives_way_to_an_earlier_one_leaves_no_empty_row(store):
    for time, shop in ((T0 + 2 * DAY, "b"), (T0, "a")):
        with Monitor(store, **SETTINGS) as monitor:
            monitor.log_prediction("tx", y_score=0.9, time=time, segment={"shop": shop})
        if shop == "b":
            store.compact()
    for threshold in (None, 0.3):
        table = store.read().metrics("1d", "shop", threshold=threshold, rolling="7d")
        assert table.select(["shop", "n"]).to_pylist() == [{"shop": "a", "n": 1}]
