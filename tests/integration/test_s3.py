"""The store on a real MinIO."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import T0, counted, counts, payments, timeline_of

from streamcm import Monitor, StoreError

pytestmark = pytest.mark.integration

A, B = [[2, 0], [0, 1]], [[1, 1], [0, 0]]


def test_keys_compaction_and_merges(minio, store):
    bucket, large = minio.store(), counted(payments(900_000, days=200))
    with pytest.raises(StoreError, match="no streamcm store"):
        bucket.read()
    parts = [counted(payments(100, seed=seed)) for seed in range(12)]
    for part in parts:
        bucket.write(part)
    assert len(bucket.backend.list("counts")) < 12
    bucket.write(parts[0], key="day")
    bucket.compact()
    assert not bucket.write(parts[0], key="day")
    bucket.write(large, key="day", replace=True)
    assert bucket.read() == large + sum(parts)
    store.merge(bucket)
    assert store.read() == large + sum(parts)


def test_racing_writers_of_one_key_count_once(minio):
    def write(index):
        minio.store().write(timeline_of(B))
        return minio.store().write(timeline_of(A), key=str(index // 4))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(24)))
    assert counts(minio.store()) == [[36, 24], [0, 6]]


def test_late_labels_are_found_in_a_large_log(minio):
    with Monitor(minio.store(), threshold=0.5, presume=0, matures="9d") as monitor:
        monitor.log_predictions(np.arange(200_000), y_score=np.full(200_000, 0.1), time=T0)
        monitor.flush()
        monitor.store.compact()
        monitor.log_labels([5, 199_999, "nobody"], [1, 1, 1], T0)
    assert (counts(minio.store()), minio.store().read().unmatched_labels) == (
        [[199_998, 0], [2, 0]],
        1,
    )


def test_a_monitor_outlives_an_outage_and_a_fork(minio):
    monitor = Monitor(minio.store(), threshold=0.5)
    child = multiprocessing.get_context("fork").Process(target=lambda: monitor.update(0, 0))
    child.start()
    child.join(20)
    child.kill()
    minio.process.terminate()
    minio.process.wait()
    monitor.update(1, 1)
    assert not monitor.flush()
    minio.start()
    monitor.close()
    assert (child.exitcode, counts(minio.store())) == (0, [[1, 0], [0, 1]])


def test_a_damaged_object_is_named(minio):
    bucket = minio.store()
    bucket.write(timeline_of(A))
    (name,) = bucket.backend.list("counts")
    cut = bucket.backend.open(name).gather([0], [500])
    bucket.backend.delete(name)
    bucket.backend.create(name, lambda file: file.writelines(cut))
    with pytest.raises(StoreError, match=f"s3://bucket/team/fraud.cm/{name} is damaged"):
        bucket.read()


def test_the_command_line_takes_its_access_from_the_environment(minio):
    minio.store().write(timeline_of(A))
    env = os.environ | {
        "AWS_ACCESS_KEY_ID": minio.key, "AWS_SECRET_ACCESS_KEY": minio.secret, "AWS_REGION": "us-east-1",
        "AWS_ENDPOINT": minio.endpoint, "AWS_ALLOW_HTTP": "true",
    }  # fmt: skip

    def metrics(url):
        command = [sys.executable, "-m", "streamcm", "metrics", url]
        return subprocess.run(command, env=env, capture_output=True, text=True)

    assert "2026-03-02 09:00  3" in metrics("s3://bucket/team/fraud.cm").stdout
    failed = metrics("s3://no-bucket/fraud.cm")
    assert (failed.returncode, len(failed.stderr.splitlines())) == (2, 1)


def test_a_wrong_secret_is_named_as_the_cause(minio):
    with pytest.raises(StoreError, match="403 Forbidden: SignatureDoesNotMatch: The request sig"):
        minio.store(secret="another-dummy").read()
