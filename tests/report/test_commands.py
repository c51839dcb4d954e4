import socket
import subprocess
import sys

import pytest
from click.testing import CliRunner

from streamcm import Timeline
from streamcm.cli import main


def write(store, caught, day="2026-03-02"):
    timeline = Timeline("1d")
    timeline.update_many([1] * 4, [1] * caught + [0] * (4 - caught), time=day)
    store.write(timeline)


@pytest.fixture
def get(store, serve):
    return serve(store).fetch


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


def test_the_server_changes_nothing_and_serves_no_files(store, get, tmp_path):
    write(store, 3)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    statuses = [get("/")[0], get("/", "HEAD")[0], get("/", "POST")[0], get("/counts")[0]]
    assert statuses == [200, 200, 501, 404]
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_a_local_server_answers_only_to_local_names(store, get):
    write(store, 3)
    assert [get("/", Host=name)[0] for name in ("localhost:80", "site.invalid")] == [200, 403]


@pytest.mark.integration
def test_metrics_says_how_to_install_its_extra(store):
    script = """
import sys
sys.modules["prometheus_client"] = None
from streamcm import Store
from streamcm.report.server import Server
with Server(Store(sys.argv[1]), "127.0.0.1", 0, (), {}) as server:
    print(*server.reply("/metrics", "")[:2])
"""
    reply = subprocess.check_output([sys.executable, "-c", script, store.url], text=True)
    assert reply.startswith("501") and "[prometheus]" in reply


@pytest.mark.integration
def test_serve_listens_on_this_machine_only(store, visitor):
    write(store, 3)
    command = [sys.executable, "-m", "streamcm", "serve", store.url, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            _, host, rest = process.stdout.readline().partition("http://127.0.0.1:")
            assert host and "75.0%" in visitor(int(rest.split("/")[0])).fetch("/")[1]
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
