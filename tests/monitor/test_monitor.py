import multiprocessing
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from river import drift
from support import T0, counted, counts, payments, until

from streamcm import Monitor, limits

forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")


def test_a_monitor_counts_as_a_timeline_does(store):
    table, flushed = payments(), []
    with Monitor(store, by=["country"], threshold=0.5, on_flush=flushed.append) as monitor:
        for row in table[:1000].to_pylist():
            monitor.update(
                row["is_fraud"], y_score=row["score"], time=row["ts"], amount=row["amount"],
                segment={"country": row["country"]},
            )  # fmt: skip
        monitor.flush()
        rest = table[1000:]
        monitor.update_many(
            rest["is_fraud"], y_score=rest["score"], time=rest["ts"], amount=rest["amount"],
            segment={"country": rest["country"]},
        )  # fmt: skip
    assert store.read() == sum(flushed) == counted(table)
    with pytest.raises(ValueError, match="closed"):
        monitor.update(1, 1, segment={"country": "FR"})


def test_settings_come_from_the_store(store):
    Monitor(store, every="1d", model="v7", threshold=0.8).close()
    with Monitor(store.url) as monitor:
        monitor.update(1, y_score=0.7)
    assert (store.read().models, counts(store)) == (["v7"], [[0, 0], [1, 0]])
    with pytest.raises(ValueError, match="every differs"):
        Monitor(store, every="1h")


def test_threads_and_a_flusher_lose_and_repeat_nothing(store):
    def work():
        for _ in range(5000):
            monitor.update(1, 1)
            monitor.update(0, 1)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with Monitor(store, flush_every=0.002) as monitor:
            threads = [threading.Thread(target=work) for _ in range(4)]
            for thread in threads:
                thread.start()
            while any(thread.is_alive() for thread in threads):
                monitor.flush()
    finally:
        sys.setswitchinterval(interval)
    assert counts(store) == [[0, 20000], [0, 20000]]


def in_child(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(20)
    child.kill()
    assert child.exitcode == 0


@forks
def test_forked_workers_start_empty_and_flush_when_they_end(store):
    with Monitor(store, threshold=0.5) as monitor:
        monitor.update(0, 0)
        monitor.flush()
        for _ in range(3):
            monitor.update(1, 1)
        for _ in range(2):
            in_child(lambda: monitor.update(1, 1))
    assert counts(store) == [[1, 0], [0, 5]]


@forks
def test_a_child_forked_under_held_locks_can_count(store):
    with Monitor(store, threshold=0.5) as monitor:
        monitor.update(0, 0)
        with monitor._backlog._counting:
            in_child(lambda: monitor.update(1, 1) or monitor.close())
    assert counts(store) == [[1, 0], [0, 1]]


def test_the_end_of_a_process_flushes(store):
    code = "import streamcm, sys; streamcm.Monitor(sys.argv[1]).log_prediction('a', 1)"
    done = subprocess.run([sys.executable, "-c", code, store.url], capture_output=True, check=True)
    assert (store.read().n, done.stderr) == (1, b"")


def test_a_callback_may_flush_and_read(store):
    seen = []
    with Monitor(store, on_flush=lambda _: seen.append(monitor.live("1h").tp)) as monitor:
        monitor.update(1, 1)
    assert seen == [1]


def test_many_writers_leave_few_loose_files(store):
    monitors = [Monitor(store, threshold=0.5) for _ in range(10)]
    for monitor in monitors * 8:
        monitor.update(1, 1)
        monitor.flush()
        assert until(lambda monitor=monitor: not monitor._writer._tidying.locked())
    for monitor in monitors:
        monitor.close()
    assert store.viewed(lambda view: len(view.loose_counts)) < 70
    assert store.read().n == 80


def test_a_user_id_as_a_segment_is_a_clear_error(store):
    with Monitor(store, by=["user"]) as monitor:
        for user in range(limits.SEGMENT_VALUES):
            monitor.update(1, 1, segment={"user": user})
        with pytest.raises(ValueError, match=r"segment\['user'\].*100,000 distinct values"):
            monitor.update(1, 1, segment={"user": "one more"})
    assert store.read().n == limits.SEGMENT_VALUES


def test_live_figures_cover_all_workers_and_the_trailing_period(store):
    with Monitor(store, every="30m") as other:
        other.update(1, 0)
        other.update(0, 1, time=T0)
    with Monitor(store) as monitor:
        monitor.update(1, 1)
        monitor.update(0, 1, time="2099-01-01")
        assert monitor.live("1h").to_numpy().tolist() == [[0, 0], [1, 1]]
        assert monitor.live("1h", as_of="2026-03-02T09:30Z").fp == 1


def test_a_failing_callback_loses_nothing(store, caplog):
    with Monitor(store, on_flush=lambda _: 1 / 0) as monitor:
        monitor.update(1, 1)
    assert (counts(store), "ZeroDivisionError" in caplog.text) == ([[0, 0], [0, 1]], True)


@pytest.mark.parametrize("detector", [drift.ADWIN, drift.PageHinkley, drift.binary.HDDMA])
def test_a_drift_detector_fires_when_recall_falls(store, detector):
    random, fired = np.random.default_rng(0), []
    with Monitor(store) as monitor:
        monitor.watch(detector(), lambda _: fired.append(flush))
        for flush in range(12):
            monitor.update(0, 0)
            monitor.flush()  # with no positive, recall is undefined
            monitor.update_many([1] * 200, random.random(200) < (0.9 if flush < 8 else 0.3))
            monitor.flush()
    assert fired[0] in (8, 9)
