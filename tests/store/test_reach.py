"""How far back in the logs a new row is looked up."""

import datetime as dt
import itertools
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


@pytest.mark.parametrize(
    ("scorings", "caught"),
    [
        ([("a", 0, False), ("b", 10, True)], {("a", 0), ("b", 10)}),
        ([("a", 0, False), ("b", 40, True), ("a", 45, False)], {("b", 40)}),
        ([("a", 0, True), ("b", 25, False), ("c", 50, False)], {("a", 0), ("b", 25)}),
    ],
    ids=["a later scoring brings it", "the id is reused", "one is too late"],
)
def test_models_share_a_label_only_within_a_payment_in_any_order(tmp_path, scorings, caught):
    for number, order in enumerate(itertools.permutations(scorings)):
        store = Store(tmp_path / f"{number}.cm")
        for model, day, is_labelled in order:
            ingest(store, "tx", day, model, y_true="y" if is_labelled else None)
        rows = store.read().metrics("1h").to_pylist()
        assert {(r["model"], (r["window_start"] - T0).days) for r in rows if r["tp"]} == caught


@pytest.mark.parametrize("seed", range(6))
def test_rows_that_come_one_by_one_count_as_they_do_all_at_once(tmp_path, seed):
    """Repeats of an id that are two days apart chain into one payment, however long they go on."""
    rng, span = random.Random(seed), [25, 120][seed % 2] * DAY
    rows = [
        (rng.choice("ab"), rng.choice(["v1", "v1", "v2", "v3", None]), T0 + rng.random() * span)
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
