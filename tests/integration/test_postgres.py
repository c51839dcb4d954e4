"""From a real PostgreSQL into a store, through ADBC."""

import os
import shutil
import subprocess
import tempfile
import time

import pytest
lazy import adbc_driver_postgresql.dbapi as adbc

import streamcm

pytestmark = pytest.mark.integration

ROWS = 200_000
SETUP = f"""
    CREATE TABLE payments AS SELECT
        md5(n::text)::uuid AS id,
        timestamptz '2026-03-02 00:00+01' + n * interval '7 seconds' AS created,
        timestamp '2026-03-02 00:00' + n * interval '7 seconds' AS created_in_paris,
        (n * 37 % 1000 / 1000.0)::numeric(4, 3) AS score,
        CASE WHEN n % 100 > 0 THEN n % 500 - 9.75 END::numeric(12, 2) AS amount,
        (ARRAY['FR', 'NA', NULL])[n % 3 + 1]::char(3) AS country,
        n * 37 % 1000 > n % 9973 AS is_fraud,
        jsonb_build_object('scores', ARRAY[n * 37 % 1000 / 1000.0]) AS response
    FROM generate_series(1, {ROWS}) AS n;
    CREATE TABLE disputes AS
    SELECT upper(id::text) AS charge, created + interval '3 days' AS opened,
        CASE WHEN is_fraud THEN 'fraudulent' ELSE 'duplicate' END AS reason
    FROM payments WHERE is_fraud OR score = 0.1
"""
FIGURES = """
    SELECT trim(country), count(*), count(*) FILTER (WHERE is_fraud AND score >= 0.87),
        count(*) FILTER (WHERE is_fraud AND score < 0.87),
        sum(amount) FILTER (WHERE is_fraud AND score >= 0.87 AND amount > 0)::float8
    FROM payments GROUP BY 1 ORDER BY 1
"""


@pytest.fixture
def cursor(free_port):
    # PostgreSQL does not run as root, and another user cannot enter pytest's folders.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        shutil.chown(folder, user or os.geteuid())
        port, quiet = free_port(), {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        subprocess.run(
            ["initdb", "-D", "db", "-U", "test", "-A", "trust", "-N"], check=True, **quiet
        )
        command = ["postgres", "-D", "db", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        with subprocess.Popen(command, **quiet) as server:
            try:
                for _ in range(300):
                    if not subprocess.call(
                        ["pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
                    ):
                        break
                    time.sleep(0.1)
                address = f"postgresql://test@127.0.0.1:{port}/postgres"
                with (
                    adbc.connect(address, autocommit=True) as database,
                    database.cursor() as cursor,
                ):
                    for statement in SETUP.split(";"):
                        cursor.execute(statement)
                    yield cursor
            finally:
                server.terminate()


def query(cursor, sql):
    cursor.execute(sql)
    return cursor.fetch_record_batch()


def figures(store):
    table = streamcm.Store(store).read().metrics("all", by="country")
    rows = table.select(["country", "n", "tp", "fn", "money_caught"]).to_pylist()
    return [tuple(row.values()) for row in rows]


def test_payments_and_disputes_give_what_postgres_counts(cursor, tmp_path):
    cursor.execute(FIGURES)
    expected = cursor.fetchall()
    common = {"threshold": 0.87, "by": ["country"], "amount": "amount"}

    labelled = tmp_path / "labelled.cm"
    for _ in range(2):
        rows = query(cursor, "SELECT * FROM payments ORDER BY random()")
        streamcm.ingest(
            labelled, rows, time="created", y_score="score", y_true="is_fraud", **common
        )
        assert figures(labelled) == expected

    by_id = tmp_path / "by-id.cm"
    streamcm.ingest(
        by_id, query(cursor, "SELECT * FROM payments"), id="id", y_score="response.scores[0]",
        time="created_in_paris", tz="Europe/Paris", presume=0, matures="30d", **common,
    )  # fmt: skip
    streamcm.label(
        by_id, query(cursor, "SELECT * FROM disputes"), id="charge", value=1, time="opened",
        sql="SELECT * FROM input WHERE reason = 'fraudulent'",
    )  # fmt: skip
    assert figures(by_id) == expected
    by_hour = [streamcm.Store(store).read().metrics()["n"] for store in (labelled, by_id)]
    assert by_hour[0] == by_hour[1]

    # The server fails after many rows have come, and none of them is counted.
    failing = f"SELECT *, 1 / ({ROWS} - row_number() OVER ()) FROM payments"
    with pytest.raises(ValueError, match="division by zero"):
        streamcm.ingest(
            labelled, query(cursor, failing), time="created", y_score="score", threshold=0.5
        )
    assert figures(labelled) == expected
