"""The example service under gunicorn, scraped by a real Prometheus."""

import json
import os
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import counts

pytestmark = pytest.mark.integration


def fetch(url, body=None):
    data = body and json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=30) as response:
        return response.read()


def test_four_workers_count_each_request_once(store, tmp_path, server, free_port):
    service, prometheus = (f"127.0.0.1:{free_port()}" for _ in range(2))
    gunicorn = server(
        [
            sys.executable, "-m", "gunicorn", "--chdir", Path(__file__).parents[2] / "examples",
            "scoring_service:app", "--preload", "--workers", "4", "--bind", service,
            "--worker-class", "uvicorn_worker.UvicornWorker", "--max-requests", "100",
        ],
        f"http://{service}/metrics",
        env=os.environ | {"STORE": store.url, "HOME": str(tmp_path)},
    )  # fmt: skip
    job = {"job_name": "fraud", "scrape_interval": "1s", "static_configs": [{"targets": [service]}]}
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    options = {
        "config.file": "prometheus.yml",
        "storage.tsdb.path": "tsdb",
        "web.listen-address": prometheus,
    }
    command = ["prometheus", *(f"--{name}={value}" for name, value in options.items())]
    server(command, f"http://{prometheus}/-/ready", cwd=tmp_path)

    def post(path, body):
        for _ in range(5):  # a worker that is being replaced may drop a connection
            try:
                return json.loads(fetch(f"http://{service}/{path}", body))
            except OSError:
                time.sleep(0.1)
        raise TimeoutError(path)

    def pay(index):
        """Every 4th payment is an alert, and every 3rd is a fraud."""
        if index % 3 == 0:
            post("label", {"id": str(index), "is_fraud": True})
        return post(
            "score", {"id": str(index), "amount": 10 if index % 4 else 900, "country": "FR"}
        )["worker"]

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(pay, range(600)))) >= 4

    def query(expression):
        found = json.loads(fetch(f"http://{prometheus}/api/v1/query?query={expression}"))
        return [float(series["value"][1]) for series in found["data"]["result"]]

    def scraped():
        ratios = (query(f'streamcm_{name}{{trailing="1d"}}') for name in ("precision", "recall"))
        return [query("sum(streamcm_rows)"), *ratios]

    for _ in range(120):
        if scraped() == [[600], [1 / 3], [0.25]]:
            break
        time.sleep(0.5)
    assert scraped() == [[600], [1 / 3], [0.25]]
    subprocess.run(
        ["promtool", "check", "metrics"], input=fetch(f"http://{service}/metrics"), check=True
    )

    pay(601)  # only the shutdown can flush this one
    gunicorn.terminate()
    gunicorn.wait(60)
    assert counts(store) == [[301, 100], [150, 50]]
