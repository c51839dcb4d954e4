import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from streamcm import Store, Timeline
from streamcm.cli import main


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A store in which recall is 80% until 28 June 2024, and then 50%."""
    timeline, folder = Timeline("1d"), tmp_path_factory.mktemp("check") / "fraud.cm"
    for day in range(1, 31):
        caught = 80 if day < 29 else 50
        y_pred = [1] * caught + [0] * (100 - caught) + [1] * 5 + [0] * 895
        timeline.update_many([1] * 100 + [0] * 900, y_pred, time=f"2024-06-{day:02}")
    Store(folder).write(timeline)
    return folder


@pytest.fixture
def run(folder):
    return lambda *arguments: CliRunner().invoke(main, ["check", str(folder), *arguments])


@pytest.mark.parametrize(
    ("arguments", "code", "start"),
    [
        ("", 1, "alarm: Recall has fallen from 80% to 50% since 29 June 2024"),
        ("--as-of 2024-06-29", 0, "ok: "),
        ("--as-of 2024-06-10", 3, "insufficient: It is too early"),
        ("--as-of 2024-06-29 --min-recall 0.9", 1, "alarm: Recall has been under the floor of 90%"),
        ("--as-of 2024-06-29 --min-precision 0.99", 1, "alarm: Precision has been under"),
        (
            "--as-of 2024-06-29 --baseline recall=0.95",
            1,
            "alarm: Recall has fallen from 95% to 80%",
        ),
        ("--baseline 2024-06-01/2024-06-20", 1, "alarm: Recall has fallen from 80%"),
        ("--baseline 2024-06-29", 0, "ok: "),
        ("--baseline 2024-06-30", 3, "insufficient: It is too early"),
        ("--baseline 2024-06-29 --max-lag 1d", 3, "insufficient: No prediction has come"),
        ("--false-alarms-per-year 1e-30", 0, "ok: "),
    ],
)
def test_the_exit_code_follows_the_verdict(run, arguments, code, start):
    result = run(*arguments.split())
    assert result.exit_code == code
    assert result.stdout.startswith(start)


def test_a_warning_exits_with_4(tmp_path):
    timeline = Timeline("1d")
    for day in range(1, 31):
        alerts = 50 if day < 29 else 200
        timeline.update_many(
            [None] * 1000, [1] * alerts + [0] * (1000 - alerts), time=f"2024-06-{day:02}"
        )
    Store(tmp_path / "s.cm").write(timeline)
    result = CliRunner().invoke(main, ["check", str(tmp_path / "s.cm")])
    assert result.exit_code == 4 and result.stdout.startswith("warning: Alert rate has risen")


@pytest.mark.parametrize(("arguments", "code"), [([], 1), (["--min-recall", "80"], 2)])
def test_closed_pipes_do_not_change_the_exit_code(folder, arguments, code):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "streamcm", "check", folder, *arguments]
    assert subprocess.run(command, stdout=writer, stderr=writer).returncode == code
    os.close(writer)


@pytest.mark.parametrize(
    ("error", "code"), [(KeyboardInterrupt, 130), (MemoryError, 70), (KeyError, 70)]
)
def test_an_interruption_or_a_crash_is_no_verdict(run, monkeypatch, error, code):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(Store, "viewed", fail)
    result = run()
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (code, "", 1)


def test_json_has_the_status_and_a_row_for_each_alarm(run):
    found = json.loads(run("--format", "json").stdout)
    (alarm,) = [row for row in found["alarms"] if row["metric"] == "recall"]
    assert (found["status"], alarm["raised_at"]) == ("alarm", "2024-06-30T00:00:00Z")
    assert (alarm["baseline_value"], alarm["current_value"]) == pytest.approx((0.8, 0.5), abs=0.005)


@pytest.mark.parametrize("arguments", ["--min-recall 80", "--baseline recall=high", "--by city"])
def test_bad_input_exits_with_2_and_one_line(run, arguments):
    result = run(*arguments.split())
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
