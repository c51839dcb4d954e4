import datetime as dt
import random
import shutil
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest
from support import T0, payments, timeline_of

import streamcm
from streamcm import InputError, Monitor, Store
from streamcm.store import log_file, logs
from streamcm.store import payments as logged_payments

HOUR, DAY = dt.timedelta(hours=1), dt.timedelta(days=1)
SETTINGS = {"by": ["shop"], "threshold": 0.5, "presume": 0, "matures": "10d"}
OUTCOMES = ("tp", "fp", "fn", "tn", "unlabelled")

LIST = """
WITH first AS (
    SELECT * FROM predictions QUALIFY row_number() OVER (PARTITION BY model, id ORDER BY time) = 1
), joined AS (
    SELECT p.*, l.y_true, l.time AS label_time
    FROM first p LEFT JOIN labels l ON l.id = p.id AND l.time < $as_of
    QUALIFY row_number() OVER (PARTITION BY model, p.id ORDER BY l.time DESC, l.y_true DESC) = 1
), judged AS (
    SELECT *, y_score >= $threshold AS alert, coalesce(y_true, if(observable, 0, NULL)) AS y
    FROM joined
)
SELECT id, time, model, shop,
    CASE WHEN y IS NULL THEN 'unlabelled' WHEN alert THEN if(y = 1, 'tp', 'fp')
        ELSE if(y = 1, 'fn', 'tn') END AS outcome,
    alert::INT AS y_pred, y_score, amount, w, y_true, label_time,
    y_true IS NULL AND observable AS presumed
FROM judged
WHERE time < $as_of AND time >= $start AND model = coalesce($model, model)
    AND ($shop IS NULL OR shop = $shop) AND NOT list_contains($forgotten, id)
    AND if($outcome = 'unreviewed', alert AND y_true IS NULL, outcome = coalesce($outcome, outcome))
    AND ($passed_by IS NULL OR model != $passed_by
        AND id IN (SELECT id FROM first WHERE model = $passed_by AND y_score < 0.5))
ORDER BY amount DESC, time DESC LIMIT $top
"""


def logged(store, rng):
    """Two models, duplicates and corrected labels, in many files of which some are loose."""
    predictions = [
        {
            "id": str(rng.randrange(150)), "model": rng.choice(["v1", "v2"]),
            "time": T0 + dt.timedelta(minutes=minute), "y_score": rng.random(),
            "shop": rng.choice(["a", "b", None]), "w": rng.choice([1.0, 2.5]),
            "amount": float(rng.randrange(40)), "observable": rng.random() < 0.8,
        }
        for minute in rng.sample(range(3 * 24 * 60), 400)
    ]  # fmt: skip
    labels = [
        {"id": str(rng.randrange(170)), "y_true": rng.randrange(2), "time": T0 + 13 * HOUR * at}
        for at in rng.choices(range(30), k=150)
    ]
    with Monitor(store, **SETTINGS) as monitor:
        for at, row in enumerate(map(dict, rng.sample(predictions + labels, 550))):
            if "y_true" in row:
                monitor.log_label(**row)
            else:
                monitor.log_prediction(segment={"shop": row.pop("shop")}, **row)
            if at % 100 == 0:
                monitor.flush()
            if at == 350:
                store.forget(["3", "4", "5", "6"])
    return predictions, labels


@pytest.mark.parametrize("seed", range(2))
def test_the_list_equals_sql(store, seed, monkeypatch):
    monkeypatch.setattr(log_file, "_GROUP", 128)
    for module in (logs, logged_payments):
        monkeypatch.setattr(module, "ROWS", 160)
    rng, db = random.Random(seed), duckdb.connect()
    for name, rows in zip(("predictions", "labels"), logged(store, rng), strict=True):
        db.register(name, pa.Table.from_pylist(rows))
    listed = 0
    for outcome in 2 * [None, *OUTCOMES, "unreviewed"]:
        choices = {
            "as_of": T0 + HOUR * rng.randrange(30, 400), "start": T0 + HOUR * rng.randrange(20),
            "model": rng.choice([None, "v2"]), "passed_by": rng.choice([None, None, "v1"]),
            "top": rng.choice([3, 1000]), "outcome": outcome,
        }  # fmt: skip
        shop, threshold = rng.choice([None, "a"]), rng.choice([None, 0.3])
        ours = store.rows(**choices, where=shop and {"shop": shop}, threshold=threshold)
        more = {"shop": shop, "threshold": threshold or 0.5, "forgotten": ["3", "4", "5", "6"]}
        assert ours.to_pylist() == db.sql(LIST, params=choices | more).pl().to_dicts()
        listed += len(ours)
    assert listed > 50


def assert_adds_up_to_metrics(store, **choices):
    rows = store.read().metrics("all", **choices).to_pylist()
    for outcome in OUTCOMES:
        listed = store.rows(outcome, top=None, **choices)
        total = len(listed) if outcome == "unlabelled" else sum(listed["w"].to_pylist())
        assert total == pytest.approx(sum(row[outcome] for row in rows))


def test_each_outcome_adds_up_to_metrics_after_corrections(store):
    table = payments(600, 20)
    names = {"time": "ts", "y_score": "score", "id": "id", "w": "weight", "amount": "amount"}
    streamcm.ingest(store, table, **names, by=["country"], threshold=0.5)
    streamcm.ingest(store, table[:300], **names, y_true="is_fraud")
    streamcm.label(store, table[250:500], id="id", y_true="is_fraud", known_at="2026-03-25")
    rescored = table[:100].set_column(3, "score", pa.array([0.9] * 100))
    streamcm.ingest(store, rescored, **names, replace=True)
    store.delete("2026-03-05", "2026-03-07")
    assert_adds_up_to_metrics(store)
    assert_adds_up_to_metrics(store, last="15d", where={"country": ["FR", None]}, threshold=0.2)
    assert_adds_up_to_metrics(store, as_of="2026-03-22", end="2026-03-12")


def test_logs_of_format_1_are_listed(tmp_path):
    store = Store(shutil.copytree(Path(__file__).parent / "format-1/ids.cm", tmp_path / "old.cm"))
    assert_adds_up_to_metrics(store)
    assert_adds_up_to_metrics(store, threshold=0.3)
    (row,) = store.rows("fn", top=1).to_pylist()
    assert row["y_score"] is None
    history = store.rows(id=row["id"], model=row["model"]).to_pylist()
    assert row | {"event": "prediction", "status": "counts"} in history


def test_a_random_sample_is_stable_and_ignores_amounts(store):
    names = {"time": "ts", "y_score": "score", "id": "id", "amount": "amount"}
    streamcm.ingest(store, table := payments(), **names, threshold=0.5)
    sample = store.rows(random=True, top=400)
    assert sample[:50] == store.rows(random=True)
    median = sorted(table["amount"].to_pylist())[1000]
    assert 160 < sum(amount > median for amount in sample["amount"].to_pylist()) < 240


def test_without_amounts_the_latest_come_first(store):
    streamcm.ingest(store, table := payments(), time="ts", y_score="score", id="id", threshold=0.5)
    listed = store.rows(top=5)
    assert listed["time"].to_pylist() == sorted(table["ts"].to_pylist())[:-6:-1]
    assert listed["amount"].null_count == 5


def history(store, **choices):
    columns = store.rows(id=7, **choices).select(["event", "status", "model", "outcome", "y_true"])
    return [tuple(row.values()) for row in columns.to_pylist()]


def test_an_id_gives_its_whole_history(store):
    with Monitor(store, threshold=0.5, presume=0, matures="10d") as monitor:
        monitor.log_label(7, 1, T0 - 9 * DAY)
        monitor.log_prediction(7, y_score=0.9, time=T0, model="v1")
        monitor.log_prediction(7, y_score=0.8, time=T0 + HOUR, model="v1")
        monitor.log_prediction(7, y_score=0.1, time=T0 + 2 * HOUR, model="v2")
        monitor.log_label(7, 0, T0 + 3 * HOUR)
        monitor.log_label(7, 1, T0 + 5 * DAY)
        monitor.log_prediction(8, y_score=0.1, time=T0, model="v2")
    assert history(store) == [
        ("label", "unmatched", None, None, 1),
        ("prediction", "counts", "v1", "tp", 1),
        ("prediction", "duplicate", "v1", None, None),
        ("prediction", "counts", "v2", "fn", 1),
        ("label", "superseded", None, None, 0),
        ("label", "counts", None, None, 1),
    ]
    assert history(store, as_of=T0 + DAY, model="v2")[1:] == [
        ("prediction", "counts", "v2", "tn", 0),
        ("label", "counts", None, None, 0),
    ]
    store.delete(T0, T0 + DAY, model="v2")
    assert ("prediction", "deleted", "v2", None, None) in history(store)
    assert store.rows(id="never logged").schema == store.rows(id=7).schema


def test_a_forgotten_id_stays_unlisted_when_it_is_logged_again(store):
    def log():
        with Monitor(store, threshold=0.5) as monitor:
            monitor.log_predictions([7, 8], y_score=[0.9, 0.9], time=T0)
            monitor.log_label(7, 1, T0)

    log()
    store.forget([7])
    for _ in range(2):
        assert store.rows()["id"].to_pylist() == ["8"]
        assert history(store) == []
        log()


def test_a_segment_gives_way_to_a_column_of_its_name(store):
    with Monitor(store, threshold=0.5, by=["outcome"]) as monitor:
        monitor.log_prediction(7, y_score=0.9, time=T0, segment={"outcome": "paid"})
    (row,) = store.rows().to_pylist()
    assert (row["segment_outcome"], row["outcome"]) == ("paid", "unlabelled")


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"outcome": "missed"}, "expected tp, fp"),
        ({"top": 0}, "whole number from 1"),
        ({"model": "v9"}, "no model 'v9'"),
        ({"passed_by": "v9"}, "no model 'v9'"),
        ({"where": {"shop": "a"}}, "not a segment"),
        ({"id": 7, "outcome": "fn"}, "does not go with"),
        ({"threshold": 0.3}, "have no score"),
    ],
)
def test_bad_choices_are_refused(store, choices, message):
    with Monitor(store, model="v1") as monitor:
        monitor.log_prediction(7, y_pred=1, time=T0)
    with pytest.raises(InputError, match=message):
        store.rows(**choices)


def test_a_store_of_counts_says_how_to_get_ids(store):
    store.write(timeline_of([[1, 2], [3, 4]]))
    with pytest.raises(InputError, match="ingest with `id`"):
        store.rows()
