"""A Monitor whose store is full, slow, gone or hung."""

import asyncio
import errno
import shutil
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
from support import T0, counted, counts, payments, until

from streamcm import Monitor, StoreError
from streamcm.monitor import backlog, writer
from streamcm.monitor import monitor as module
from streamcm.store import appending
from streamcm.store.backend import Folder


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
