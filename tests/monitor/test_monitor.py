import asyncio
import errno
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from river import drift
from support import T0, counted, counts, payments

from streamcm import Monitor, StoreError, limits
from streamcm.monitor import backlog, writer
from streamcm.monitor import monitor as module
from streamcm.store import appending
from streamcm.store.backend import Folder

forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")


@pytest.fixture
def disk(monkeypatch):
    """`disk.fault` happens before each write, and `disk.late_fault` after it."""

    class Disk:
        fault = late_fault = None

    create = Folder.create

    def faulty(*arguments):
        if Disk.fault:
            Disk.fault()
        create(*arguments)
        if Disk.late_fault:
            Disk.late_fault()

    monkeypatch.setattr(Folder, "create", faulty)
    return Disk


def full():
    raise OSError(errno.ENOSPC, "No space left on device")


def until(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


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


def test_the_request_path_does_not_wait_for_a_flush(store, disk):
    monitor, writing, release = (
        Monitor(store, threshold=0.5, flush_every=0.01),
        threading.Event(),
        threading.Event(),
    )
    disk.fault = lambda: writing.set() or release.wait(30)
    monitor.update(1, 1)
    assert writing.wait(10)

    async def request(index):
        monitor.update(1, y_score=0.9)
        monitor.log_prediction(index, y_score=0.1)

    async def serve():
        await asyncio.gather(*map(request, range(20_000)))

    asyncio.run(serve())
    assert monitor.health.unwritten == 40_001
    release.set()
    monitor.close()
    assert store.read().n == 40_001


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


def test_a_full_disk_keeps_the_counts_and_shows_in_health(store, disk, caplog):
    monitor = Monitor(store, threshold=0.5, flush_every=0.01)
    disk.fault = full
    for index in range(3):
        monitor.update(1, 1)
        monitor.log_prediction(index, y_score=0.1)
        monitor.log_label(index, 1)
        assert not monitor.flush()
    assert (monitor.health.ok, monitor.health.unwritten) == (False, 9)
    assert "No space left" in monitor.health.last_error
    assert "No space left" in caplog.text
    disk.fault = None
    assert until(lambda: monitor.health.ok and not monitor.health.unwritten)
    assert counts(store) == [[0, 0], [3, 3]]

    disk.fault = full
    monitor.update(0, 0)
    with pytest.raises(StoreError, match="1 row is not written"):
        monitor.close()
    disk.fault = None
    monitor.close()
    assert counts(store) == [[1, 0], [3, 3]]


def test_a_flush_that_failed_but_arrived_counts_once(store, disk):
    with Monitor(store, threshold=0.5) as monitor:
        disk.late_fault = full
        monitor.update(1, 1)
        assert not monitor.flush()
        disk.late_fault = None
        store.compact()
        monitor.update(0, 1)
    assert counts(store) == [[0, 1], [0, 1]]


def test_a_service_starts_while_its_store_is_unreachable(store):
    Path(store.url).touch()
    monitor = Monitor(store, threshold=0.5)
    monitor.update(1, y_score=0.9)
    assert not monitor.health.ok
    Path(store.url).unlink()
    monitor.close()
    assert counts(store) == [[0, 0], [0, 1]]


def test_a_long_outage_moves_logs_to_disk_and_only_then_drops_them(store, disk, monkeypatch):
    monkeypatch.setattr(appending, "LOG_ROWS", 100)
    monkeypatch.setattr(backlog, "IN_MEMORY", 100)
    monkeypatch.setattr(backlog, "MOST_IN_MEMORY", 300)
    monkeypatch.setattr(writer, "ROOM", 100)
    monitor = Monitor(store, threshold=0.5)
    disk.fault = full
    for start in range(0, 2000, 100):
        if start == 1000:
            monkeypatch.setattr(backlog._SpillFile, "add", lambda *_: full())
        monitor.log_predictions(range(start, start + 100), y_score=[0.9] * 100)
        held = monitor._backlog
        assert until(lambda held=held: held._spill_failed or not held._in_memory())
        assert not monitor.flush()
        assert until(lambda held=held: not held._spilling.locked())
    assert (monitor.health.unwritten, monitor.health.lost) == (1300, 700)
    disk.fault = None
    with pytest.raises(StoreError, match="700 logged rows were dropped"):
        monitor.close()
    assert store.read().n == 1300


@pytest.fixture
def hang(disk):
    """Writes hang until it is set."""
    release = threading.Event()
    yield lambda: setattr(disk, "fault", lambda: release.wait(30)) or release
    release.set()


def test_a_store_that_hangs_shows_in_health_and_close_gives_up(store, hang, monkeypatch):
    monitor = Monitor(store, threshold=0.5, flush_every=0.01)
    monkeypatch.setattr(writer, "PATIENCE", 0.1)
    release = hang()
    monitor.log_predictions(range(1000), y_score=[0.9] * 1000)
    assert until(lambda: not monitor.health.ok)
    assert "no progress" in monitor.health.last_error
    assert not monitor.flush()
    with pytest.raises(StoreError, match=r"1,000 rows are not written .* no answer"):
        monitor.close()
    monkeypatch.setattr(writer, "PATIENCE", 600)
    with pytest.raises(StoreError, match="1,000 rows are not written"):
        monitor.close(timeout=0.01)
    release.set()
    monitor.close()
    assert (monitor.health.ok, store.read().n) == (True, 1000)


def test_an_interrupt_at_any_moment_drops_no_accepted_row(store, monkeypatch):
    monkeypatch.setattr(writer, "ROOM", 500)
    before, accepted = signal.signal(signal.SIGALRM, signal.default_int_handler), 0
    for trial, seconds in enumerate(np.random.default_rng(0).uniform(0.001, 0.02, 20)):
        with pytest.raises(KeyboardInterrupt), Monitor(store, threshold=0.5) as monitor:
            signal.setitimer(signal.ITIMER_REAL, seconds)
            while True:
                monitor.log_prediction(trial << 32 | accepted, y_score=0.9)
                accepted += 1
                monitor.update(1, 1)
                accepted += 1
    signal.signal(signal.SIGALRM, before)
    assert 0 <= store.read().n - accepted <= 20  # the call that was cut short may count


def test_a_name_that_another_writer_took_is_not_taken_for_a_retry(store, disk):
    with Monitor(store, threshold=0.5) as first, Monitor(store, threshold=0.5) as twin:
        for failed_before in (False, True):
            first.update(1, 1)
            twin.update(1, 1)
            ours, theirs = (monitor._writer._appender for monitor in (first, twin))
            theirs._stream, theirs._number, ours._files = ours._stream, ours._number, 0
            if failed_before:
                disk.fault = full
                assert not twin.flush()
                disk.fault = None
            assert first.flush() and twin.flush()
    assert counts(store) == [[0, 0], [0, 4]]


def test_a_backlog_is_written_in_bounded_files_of_whole_windows(store, monkeypatch):
    monkeypatch.setattr(appending, "_CELLS", 500)
    table, files = payments(), []
    with Monitor(store, by=["country"], threshold=0.5, on_flush=files.append) as monitor:
        monitor.update_many(
            table["is_fraud"], y_score=table["score"], time=table["ts"], amount=table["amount"],
            segment={"country": table["country"]},
        )  # fmt: skip
    assert max(sum(len(pile.total()) for pile in file.piles()) for file in files) < 550
    assert all(file.n == file.scores().n for file in files)
    assert store.read() == counted(table)


def test_predictions_for_a_pruned_time_show_in_health_and_at_close(store):
    monitor = Monitor(store, threshold=0.5)
    monitor.log_prediction("a", 1, time=T0)
    monitor.flush()
    store.prune(before="2026-04-01")
    monitor.log_predictions(["b", "c"], [1, 1], time=[T0, "2026-05-01"])
    monitor.flush()
    assert (monitor.health.ok, monitor.health.lost) == (False, 1)
    with pytest.raises(StoreError, match=r"1 logged predictions are not counted, .* pruned"):
        monitor.close()
    assert store.read().n == 2


def test_keep_ids_becomes_a_setting_of_the_store(store):
    with pytest.raises(ValueError, match="keep_ids"):
        Monitor(store, threshold=0.5, keep_ids="soon")
    Monitor(store, threshold=0.5, keep_ids="150d").close()
    assert store.viewed(lambda view: view.head.keep_ids) == 150 * 86_400 * 10**6


def test_a_store_that_is_deleted_under_a_monitor_is_made_again(store):
    with Monitor(store, threshold=0.5) as monitor:
        for _ in range(2):
            monitor.update(1, 1)
            monitor.flush()
            monitor._writer._appender._files = 0
            assert until(lambda: not monitor._writer._tidying.locked())
        shutil.rmtree(store.url)
        monitor.update(0, 0)
    assert counts(store) == [[1, 0], [0, 0]]


@pytest.fixture
def slow_start(monkeypatch):
    """The store answers only when the returned event is set."""
    answers, listing = threading.Event(), Folder.list

    def slow_start():
        monkeypatch.setattr(module, "START_SECONDS", 0.01)
        monkeypatch.setattr(Folder, "list", lambda *folder: answers.wait(30) and listing(*folder))
        return answers

    return slow_start


def test_rows_from_before_a_slow_store_answered_get_its_model_and_rules(store, slow_start):
    Monitor(store, model="v7", threshold=0.5, presume=0, matures="9d").close()
    answers = slow_start()
    with Monitor(store) as monitor:
        assert not monitor.health.ok
        monitor.update(1, 1, y_score=0.9)
        monitor.log_prediction("a", 1, y_score=0.9)
        answers.set()
        assert monitor.flush()
        monitor.update(1, y_score=0.1)
    timeline = store.read()
    assert (timeline.models, counts(store)) == (["v7"], [[0, 1], [1, 1]])
    assert timeline.scores().n == 3


def test_a_monitor_with_no_rows_yet_takes_all_settings_from_a_slow_store(store, slow_start):
    Monitor(store, every="1d", by=["country"], threshold=0.5).close()
    answers = slow_start()
    with Monitor(store) as monitor:
        answers.set()
        assert monitor.flush()
        monitor.update(1, y_score=0.9, segment={"country": "FR"})
    assert counts(store, where={"country": "FR"}) == [[0, 0], [0, 1]]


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
