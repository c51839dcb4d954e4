"""What the S3 backend asks of a server, and what it makes of each answer."""

import multiprocessing
import os
import pickle
import threading
import time

import numpy as np
import pytest
from integration.mock_s3 import once

from streamcm import Monitor, Store, StoreError
from streamcm.prometheus import StoreCollector
from streamcm.store.backend import connect

pytestmark = pytest.mark.integration


def bucket_on(s3, **options):
    return connect("s3://bucket/a", s3.options(**options))


def create(bucket, name, data=b"ours"):
    bucket.create(name, lambda file: file.write(data))


def in_child(work):
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    child = context.Process(target=lambda: results.put(work()))
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0
    return results.get()


def test_a_409_is_tried_again(s3):
    s3.before = once("PUT", "ConditionalRequestConflict")
    create(bucket_on(s3), "x")
    assert s3.objects["a/x"][0] == b"ours"


def test_endless_409s_are_an_error_and_not_a_file_that_exists(s3, monkeypatch):
    monkeypatch.setattr("streamcm.store.s3_client._CONFLICT_PAUSES", (0, 0))
    s3.before = lambda method, _: method == "PUT" and "ConditionalRequestConflict"
    with pytest.raises(StoreError, match="409"):
        create(bucket_on(s3), "x")


@pytest.mark.parametrize("keeps_metadata", [True, False])
def test_a_put_whose_first_try_arrived_has_succeeded(s3, keeps_metadata):
    s3.after, s3.keeps_metadata = once("PUT", "InternalError"), keeps_metadata
    create(bucket := bucket_on(s3), "x")
    assert [method for method, _ in s3.requests] == ["PUT", "PUT", "GET"]
    with pytest.raises(FileExistsError):
        create(bucket, "x", b"theirs")


def test_a_name_is_taken_even_by_the_same_bytes(s3):
    create(bucket_on(s3), "x")
    with pytest.raises(FileExistsError):
        create(bucket_on(s3), "x")


@pytest.mark.parametrize("client_options", [None, {"allow_http": True}])
def test_a_large_file_is_given_the_time_that_it_needs(s3, monkeypatch, client_options):
    monkeypatch.setenv("AWS_ALLOW_HTTP", "true")
    monkeypatch.setattr("streamcm.store.s3_client._SECONDS", 1)
    s3.upload_rate = 25e6
    bucket = bucket_on(s3, client_options=client_options, retry_config={"max_retries": 0})
    create(bucket, "x", bytes(38_000_000))
    assert s3.requests == [("PUT", "a/x")]
    s3.upload_rate = 3
    with pytest.raises(StoreError, match="TimedOut"):
        create(bucket, "small")


def test_scattered_ranges_fetch_little_else(s3):
    data = os.urandom(38_000_000)
    create(bucket := bucket_on(s3), "x", data)
    starts = np.sort(np.random.default_rng(0).integers(0, len(data) - 4096, 200)).tolist()
    parts = bucket.open("x").gather(starts, [start + 4096 for start in starts])
    assert parts == [data[start : start + 4096] for start in starts]
    assert s3.bytes_sent < 1.5 * 200 * 4096


def test_errors_keep_their_cause_on_one_line(s3, free_port):
    def cause(**options):
        with pytest.raises(OSError, match=r"^[^\n]+$") as failure:
            bucket_on(s3, retry_config={"max_retries": 0}, **options).open("x")
        return str(failure.value)

    s3.before = lambda *_: "SignatureDoesNotMatch"
    assert cause() == "s3://bucket/a/x: 403 Forbidden: SignatureDoesNotMatch"
    s3.before = lambda *_: "NoSuchBucket"
    assert "No such bucket" in cause()
    assert "AWS_ALLOW_HTTP=true" in cause(client_options={})
    assert "Connection refused" in cause(endpoint=f"http://127.0.0.1:{free_port()}")
    assert "division by zero" in cause(credential_provider=lambda: 1 / 0)
    s3.before = lambda *_: threading.Event().wait(1)
    assert "TimedOut" in cause(client_options={"allow_http": True, "timeout": "50ms"})


@pytest.fixture
def profile(s3, tmp_path, monkeypatch):
    (tmp_path / "aws-credentials").write_text(
        "[team]\naws_access_key_id = dummy-team\naws_secret_access_key = dummy\n"
    )
    (tmp_path / "aws-config").write_text(
        f"[profile team]\nregion = eu-west-3\nendpoint_url = {s3.endpoint}\n"
    )
    monkeypatch.setenv("AWS_PROFILE", "team")
    monkeypatch.setenv("AWS_ALLOW_HTTP", "true")


def test_a_profile_gives_the_keys_the_region_and_the_endpoint(s3, profile):
    from streamcm.store.s3_client import _with_profile

    assert _with_profile("s3://bucket/a", {})["endpoint"] == s3.endpoint
    bucket = connect("s3://bucket/a", {})
    create(bucket, "x")
    assert in_child(lambda: bucket.list("")) == pickle.loads(pickle.dumps(bucket)).list("") == ["x"]
    assert s3.signatures == {("dummy-team", "eu-west-3")}


def test_variables_and_options_come_before_the_profile(s3, profile, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "us-west-2")
    connect("s3://bucket/a", {"endpoint": s3.endpoint}).list("")
    bucket_on(s3).list("")
    assert s3.signatures == {("dummy-team", "us-west-2"), ("dummy", "us-east-1")}


def test_a_profile_may_get_its_keys_from_a_program(s3, profile, tmp_path):
    """SSO and assumed roles come through the same chain of boto3."""
    keys = '{"Version": 1, "AccessKeyId": "dummy-made", "SecretAccessKey": "dummy"}'
    (tmp_path / "aws-credentials").write_text(f"[team]\ncredential_process = echo '{keys}'\n")
    connect("s3://bucket/a", {"endpoint": s3.endpoint}).list("")
    assert s3.signatures == {("dummy-made", "eu-west-3")}


def test_a_misspelt_profile_is_named(s3, profile, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "taem")
    with pytest.raises(StoreError, match=r"profile \(taem\) could not be found"):
        connect("s3://bucket/a", {"endpoint": s3.endpoint, "region": "us-east-1"}).list("")


def test_a_forked_worker_keeps_one_client_and_asks_its_own_provider(s3):
    asked = []

    def provider():  # a closure, which does not pickle
        asked.append(os.getpid())
        return {"access_key_id": "dummy-own", "secret_access_key": "dummy", "expires_at": None}

    def work():
        for _ in range(20):
            bucket.list("")
        return asked.count(os.getpid())

    bucket = bucket_on(s3, credential_provider=provider)
    bucket.list("")
    assert in_child(work) == 1
    assert s3.signatures == {("dummy-own", "us-east-1")}


def test_a_forked_worker_gets_the_same_errors_and_outlives_its_helper(s3):
    from streamcm.store import s3_helper

    def work():
        with pytest.raises(FileExistsError):
            create(bucket, "x")
        helper = s3_helper._helpers[os.getpid()]._process
        helper.kill()
        helper.wait()
        with pytest.raises(FileNotFoundError):
            bucket.open("y")
        return bucket.list("")

    create(bucket := bucket_on(s3), "x")
    assert in_child(work) == ["x"]


def test_a_monitor_loses_nothing_to_409s(s3):
    store = Store("s3://bucket/a", **s3.options())
    s3.before = once("PUT", "ConditionalRequestConflict", "settings")
    with Monitor(store, threshold=0.5) as monitor:
        s3.before = once("PUT", "ConditionalRequestConflict")
        monitor.update(1, 1)
    assert store.read().n == 1


@pytest.mark.parametrize("part", ["settings", "ids/", "compacted/"])
def test_an_ingest_whose_put_is_repeated_succeeds(s3, run, monkeypatch, tmp_path, part):
    for name, value in s3.options(client_options=None, allow_http="true").items():
        monkeypatch.setenv(f"AWS_{name.upper()}", value or "")
    (tmp_path / "a.csv").write_text("id,ts,alert\nx,2026-03-02,1\n")
    s3.after = once("PUT", "InternalError", part)
    run("ingest s3://bucket/a a.csv --time ts --pred alert --id id")
    assert Store("s3://bucket/a").read().n == 1


@pytest.mark.parametrize("has_ids", [False, True])
def test_a_flush_takes_three_requests_with_its_share_of_compaction(s3, has_ids):
    store, flushes = Store("s3://bucket/a", **s3.options()), 192
    with Monitor(store, threshold=0.5) as monitor:
        s3.requests.clear()
        for number in range(flushes):
            monitor.log_prediction(number, 1) if has_ids else monitor.update(1, 1)
            assert monitor.flush()
            while monitor._writer._tidying.locked():
                time.sleep(0.005)
    assert len(s3.requests) <= 3 * flushes
    assert (store.read().n, len(s3.objects) < 60) == (flushes, True)


def test_a_silent_endpoint_blocks_neither_a_start_nor_a_scrape(s3):
    store, answers = Store("s3://bucket/a", **s3.options()), threading.Event()
    s3.before = lambda *_: answers.wait(25) and None
    with Monitor(store, threshold=0.5) as monitor:
        monitor.update(1, 1)
        (up,) = StoreCollector(store).collect()
        assert (up.samples[0].value, monitor.health.ok, s3.objects) == (0, False, {})
        answers.set()
    assert store.read().n == 1
