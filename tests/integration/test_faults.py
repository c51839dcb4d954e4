"""Writers and compactors are killed, and the disk fills. Every acknowledged write stays, once.

STREAMCM_KILLS sets the number of kills at random moments.
"""

import contextlib
import datetime as dt
import itertools
import multiprocessing
import os
import random
import shutil
import signal
import time
from pathlib import Path

import duckdb
import polars as pl
import pyarrow.parquet as pq
import pytest
from support import T0, counts, payments, timeline_of

import streamcm
from streamcm import Monitor, Store, StoreError, Timeline, sealed

pytestmark = pytest.mark.integration

A, B = [[2, 0], [0, 1]], [[1, 1], [0, 0]]


def start(work, *arguments):
    process = multiprocessing.get_context("fork").Process(target=work, args=arguments)
    process.start()
    return process


def dying_at(step, work, store):
    """Die just before the given call that touches the disk."""
    calls = itertools.count()

    def mortal(function):
        def call(*arguments, **options):
            if next(calls) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*arguments, **options)

        return call

    os.fsync, os.link, os.unlink, os.mkdir = map(mortal, (os.fsync, os.link, os.unlink, os.mkdir))
    write, first = sealed._Sink.write, mortal(lambda: None)

    def half_written(sink, data):
        if 4 <= sink.position < 60:
            sink.file.flush()
            first()
        return write(sink, data)

    sealed._Sink.write = half_written
    work(store)


def log(store, id, days=0):
    with Monitor(store, threshold=0.5, presume=0, matures="5d") as monitor:
        monitor.log_prediction(id, y_score=0.1, time=T0 + dt.timedelta(days=days))
        monitor.log_label(id, 1, T0 + dt.timedelta(days=days + 1))


def logged_ids(store):
    return set(duckdb.sql(f"SELECT id FROM '{store.url}/ids/*.parquet'").fetchall())


def ingest(store, days, **options):
    rows = payments(100, days=2, start="2026-03-22").sort_by("ts")[: 50 * days]
    streamcm.ingest(store, rows, time="ts", y_true="is_fraud", y_score="score", **options)


@pytest.mark.parametrize(
    "work",
    [
        lambda store: store.write(timeline_of(B), key="new"),
        lambda store: store.write(timeline_of(B), key="old", replace=True),
        lambda store: store.append(timeline_of(B), "stream", 1),
        lambda store: log(store, "c"),
        Store.compact,
        Store.prune,
        lambda store: ingest(store, 2, replace=True),
        lambda store: ingest(store, 1, id="id"),
        lambda store: store.delete("2026-03-02", "2026-03-23"),
        lambda store: store.forget(["a", "b"]),
        lambda store: store.alter(matures="9d"),
        lambda store: store.merge(Path(store.url).with_name("other.cm")),
    ],
    ids=[
        *("write", "replace", "append", "log", "compact", "prune"),
        *("overlap", "ids", "delete", "forget", "alter", "merge"),
    ],
)
def test_a_kill_at_every_step_leaves_the_state_before_or_after(store, tmp_path, work):
    log(store, "a")
    log(Store(tmp_path / "other.cm"), "d", days=21)
    ingest(store, 1)
    store.write(timeline_of(A), key="old")
    store.compact()
    log(store, "b", days=20)
    for number in (0, 2, 3):
        store.append(timeline_of(A), "stream", number)
    whole = Store(shutil.copytree(store.url, tmp_path / "whole"))
    work(whole)
    whole.compact()
    for step in itertools.count():
        copy = Store(shutil.copytree(store.url, tmp_path / str(step)))
        process = start(dying_at, step, work, copy)
        process.join()
        assert copy.read() in (store.read(), whole.read())
        work(copy)
        copy.compact()
        assert (copy.read(), copy.info().settings) == (whole.read(), whole.info().settings)
        assert copy.read().unmatched_labels == whole.read().unmatched_labels
        assert logged_ids(copy) == logged_ids(whole)
        if process.exitcode != -signal.SIGKILL:
            break
    assert (process.exitcode, step > 4) == (0, True)


@pytest.mark.parametrize("step", [0, 9], ids=["half written", "not yet linked"])
def test_other_tools_read_past_a_killed_writers_draft(store, step):
    store.write(timeline_of(A))

    def write(store):
        os.link = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        store.write(timeline_of(B))

    start(dying_at, step, write, store).join()
    assert len(list(Path(store.url, "counts").glob(".*.tmp"))) == 1
    pattern = f"{store.url}/counts/*.parquet"
    assert duckdb.sql(f"SELECT sum(n) FROM '{pattern}'").fetchall() == [(3,)]
    assert (
        pl.read_parquet(pattern)["n"].sum()
        == pq.read_table(f"{store.url}/counts")["n"].to_numpy().sum()
        == 3
    )
    assert counts(store) == A


def write_on(url, name, acknowledged):
    """Each write has a segment value of its own, so that a lost or doubled one shows."""
    store = Store(url)
    with Monitor(store, by=["write"]) as monitor, open(acknowledged, "ab", buffering=0) as out:
        for number in itertools.count():
            segment = {"write": f"{name}-{number}"}
            timeline = Timeline(by=["write"])
            timeline.update(1, 1, time=T0, segment=segment)
            if number % 4 < 2:
                store.write(timeline, key=segment["write"] if number % 4 else None)
            elif number % 4 == 2:
                monitor.update(1, 1, time=T0, segment=segment)
            else:
                monitor.log_prediction(segment["write"], 1, time=T0, segment=segment)
                monitor.log_label(segment["write"], 1, T0)
            assert monitor.flush()
            out.write(f"{segment['write']}\n".encode())


def compact_on(url, *_):
    while True:
        Store(url).compact()


def test_kills_at_random_moments(store, tmp_path):
    rng, acknowledged = random.Random(0), tmp_path / "acknowledged"
    acknowledged.touch()
    store.write(Timeline(by=["write"]))
    names = itertools.count()
    jobs = [write_on, write_on, compact_on, compact_on]
    running = [start(job, store.url, next(names), acknowledged) for job in jobs]
    try:
        for _ in range(int(os.environ.get("STREAMCM_KILLS", "40"))):
            time.sleep(rng.uniform(0, 0.15))
            victim = rng.randrange(len(jobs))
            running[victim].kill()
            running[victim].join()
            assert running[victim].exitcode == -signal.SIGKILL
            running[victim] = start(jobs[victim], store.url, next(names), acknowledged)
            expected = set(acknowledged.read_text().split())
            found = store.read().metrics("all", "write")
            assert expected <= set(found["write"].to_pylist())
            assert {*found["n"].to_pylist(), *found["tp"].to_pylist()} <= {1}
    finally:
        for process in running:
            process.kill()
            process.join()
    assert len(expected) > 20


def test_a_write_that_the_system_cuts_short_changes_nothing(store):
    import resource

    def work():
        monitor = Monitor(store, threshold=0.5)
        monitor.update(1, 1)
        room = resource.getrlimit(resource.RLIMIT_FSIZE)
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (300, room[1]))
        with pytest.raises(OSError, match="too large"):
            store.write(timeline_of(B))
        with contextlib.suppress(StoreError):
            monitor.close()
        assert (counts(store), monitor.health.unwritten) == (A, 1)
        resource.setrlimit(resource.RLIMIT_FSIZE, room)
        monitor.close()

    store.write(timeline_of(A))
    process = start(work)
    process.join()
    assert (process.exitcode, counts(store)) == (0, [[2, 0], [0, 2]])
    assert not list(Path(store.url).rglob("*.tmp"))
