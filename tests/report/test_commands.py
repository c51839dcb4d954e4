import http.client
import socket
import subprocess
import sys
import threading

import pytest
from click.testing import CliRunner

from streamcm import Timeline
from streamcm.cli import main
from streamcm.report.server import Server


def write(store, caught, day="2026-03-02"):
    timeline = Timeline("1d")
    timeline.update_many([1] * 4, [1] * caught + [0] * (4 - caught), time=day)
    store.write(timeline)


def fetch(port, target, method="GET", **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request(method, target, headers=headers)
    with connection.getresponse() as response:
        return response.status, response.read().decode()


@pytest.fixture
def get(store):
    with Server(store, "127.0.0.1", 0, (), {}) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield lambda *request, **headers: fetch(server.server_port, *request, **headers)
        server.shutdown()


def test_report_writes_the_file_or_standard_output(store, tmp_path):
    write(store, 3)
    path = tmp_path / "new" / "report.html"
    command = ["report", store.url, "--title", "Cards", "--min-recall", "0.5", "-o"]
    assert CliRunner().invoke(main, [*command, str(path)]).exit_code == 0
    assert "<h1>Cards</h1>" in path.read_text("utf-8")
    assert CliRunner().invoke(main, [*command, "-"]).stdout_bytes == path.read_bytes()


def test_report_refuses_a_missing_store_in_one_line(store, tmp_path):
    result = CliRunner().invoke(main, ["report", store.url, "-o", str(tmp_path / "report.html")])
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert not list(tmp_path.iterdir())


def test_the_served_report_is_live_and_outlasts_an_unreadable_store(store, get, parse):
    status, text = get("/")
    assert status == 503 and "there is no streamcm store" in text
    assert "streamcm_store_up 0" in get("/metrics")[1]
    write(store, 3)
    assert "75.0%" in parse(get("/")[1]).card("recall")
    write(store, 1)
    assert "50.0%" in parse(get("/")[1]).card("recall")
    assert 'streamcm_rows{model="",outcome="tp"} 4.0' in get("/metrics")[1]


def test_the_address_chooses_the_period(store, get, parse):
    write(store, 3, "2026-03-01")
    write(store, 1)
    assert parse(get("/?last=1d")[1]).card("recall").startswith("Recall 25.0%")
    status, text = get("/?last=<b>")
    assert status == 400 and "last is '<b>'" in parse(text).text()
    assert get("/?title=x")[0] == 400


def test_the_server_changes_nothing_and_serves_no_files(store, get, tmp_path):
    write(store, 3)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    statuses = [get("/")[0], get("/", "HEAD")[0], get("/", "POST")[0], get("/counts")[0]]
    assert statuses == [200, 200, 501, 404]
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_a_local_server_answers_only_to_local_names(store, get):
    write(store, 3)
    assert [get("/", Host=name)[0] for name in ("localhost:80", "site.invalid")] == [200, 403]


def test_metrics_says_how_to_install_its_extra(get, monkeypatch):
    monkeypatch.delitem(sys.modules, "streamcm.prometheus", raising=False)
    monkeypatch.setitem(sys.modules, "prometheus_client.core", None)
    status, text = get("/metrics")
    assert status == 501 and "[prometheus]" in text


def test_serve_listens_on_this_machine_only(store):
    write(store, 3)
    command = [sys.executable, "-m", "streamcm", "serve", store.url, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            _, found, rest = process.stdout.readline().partition("http://127.0.0.1:")
            assert found and "75.0%" in fetch(int(rest.split("/")[0]), "/")[1]
        finally:
            process.terminate()


def test_serve_refuses_a_port_that_is_taken_and_a_bad_option(store):
    write(store, 3)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = ["serve", store.url, "--port", str(taken.getsockname()[1])]
        causes = {"cannot listen": [], "tz is": ["--tz", "Mars"], "not a segment": ["--by", "x"]}
        for cause, more in causes.items():
            result = CliRunner().invoke(main, command + more)
            assert result.exit_code == 2 and cause in result.stderr
