import json
import shlex

import pytest

import streamcm
from benchmarks import compare as trials
from benchmarks import worlds

START, EARLY, NOW = (f"{worlds.at(trials.HISTORY + days)!s:.10}" for days in (0, 8, 21))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return trials.eager(2001).store(tmp_path_factory.mktemp("shadow") / "fraud.cm").url


def test_the_verdict_comes_first_and_advice_names_flags(run, path):
    lines = run(f"compare {path} old new --as-of {NOW}").stdout.splitlines()
    assert lines[0] == "undecided: new catches more than old, but its precision looks lower."
    assert [line.split()[1] for line in lines[3:6]] == ["recall", "precision", "money"]
    assert lines[-2].startswith(f"Paired on the payments that both scored, from {START}")
    assert lines[-1].endswith("with --same-alerts.")


def test_json_is_what_python_gives(run, path):
    output = run(f"compare {path} old new --last 10d --as-of {NOW} --format json").stdout
    result = streamcm.compare(path, "old", "new", last="10d", as_of=NOW)
    assert json.loads(output) == json.loads(result.to_json())


def test_the_command_that_it_prints_lists_the_alerts_to_review(run, path):
    line = f"compare {path} old new --same-alerts --as-of {EARLY}"
    result = json.loads(run(f"{line} --format json").stdout)
    _, *words = shlex.split(run(line).stdout.splitlines()[-1].split(": ", 1)[1])
    rows = json.loads(run([*words, "--format", "json"]).stdout)
    assert len(rows) == result["alerts_to_review"] > 0
    assert {(row["model"], row["y_true"]) for row in rows} == {("new", None)}
    assert min(row["y_score"] for row in rows) >= result["threshold"]


def test_an_unknown_model_is_bad_input(run, path):
    assert "the models are" in run(f"compare {path} old v9", 2).stderr
