"""How far back in the logs a new row is looked up."""

import datetime as dt
import random

import pyarrow as pa
import pytest
from support import T0

import streamcm
from streamcm import Monitor, Store
from streamcm.store import compaction, logs

DAY = dt.timedelta(days=1)


@pytest.fixture(autouse=True)
def unfolded(monkeypatch):
    """A log of one row is then large, and routine compactions leave it alone."""
    monkeypatch.setattr(logs, "ROWS", 8)


def ingest(store, id, day, model, **more):
    rows = pa.table({"id": [id], "ts": [T0 + day * DAY], "score": [0.9], "y": [1]})
    streamcm.ingest(
        store, rows, id="id", time="ts", y_score="score", threshold=0.5, model=model, **more
    )


def test_a_challengers_prediction_is_looked_for_only_near_its_time(store, monkeypatch):
    for day in range(0, 100, 10):
        ingest(store, f"tx-{day}", day, "champion")
    searched, find = [], logs.Logs._find
    monkeypatch.setattr(logs.Logs, "_find", lambda *of: searched.append(of[1]) or find(*of))
    ingest(store, "tx-90", 90, "challenger")
    assert len(store.viewed(lambda view: view.head.in_folder("ids"))) == 11
    assert len(searched) == 1
    assert store.read().n == 11


def test_a_label_that_comes_with_a_later_scoring_serves_the_first_model_too(store):
    ingest(store, "tx", 0, "champion")
    ingest(store, "tx", 10, "challenger", y_true="y")
    assert store.read().metrics("all")["tp"].to_pylist() == [1, 1]


@pytest.mark.parametrize("seed", range(6))
def test_rows_that_come_one_by_one_count_as_they_do_all_at_once(tmp_path, seed):
    """Repeats of an id that are two days apart chain into one payment, however long they go on."""
    rng = random.Random(seed)
    rows = [
        (rng.choice("ab"), rng.choice(["v1", "v1", "v2", None]), T0 + rng.uniform(0, 25) * DAY)
        for _ in range(30)
    ]
    stores = Store(tmp_path / "apart"), Store(tmp_path / "together")
    for store in stores:
        with Monitor(store, threshold=0.5) as monitor:
            for id, model, time in rows:
                if model is None:
                    monitor.log_label(id, time.microsecond % 2, time + 20 * DAY)
                else:
                    monitor.log_prediction(id, y_score=0.9, time=time, model=model)
                if store is stores[0]:
                    monitor.flush()
                    compaction.compact(store.backend, whole=False)
    assert stores[0].read() == stores[1].read()
