import json

import pytest
from support import T0

from streamcm import Monitor


@pytest.fixture(autouse=True)
def logged(store):
    with Monitor(store, threshold=0.5, presume=0, matures="10d") as monitor:
        monitor.log_predictions(
            ["small", "=large\x1b[2J", "quiet"],
            y_score=[0.1, 0.2, 0.3],
            amount=[5, 1980, 7],
            time=T0,
        )
        monitor.log_labels(["small", "=large\x1b[2J"], [1, 1], "2026-03-20T08:00Z")


def test_the_table_shows_what_is_there(run):
    result = run("rows fraud.cm --top 2")
    assert [line.split() for line in result.stdout.splitlines()] == [
        ["id", "time", "outcome", "y_pred", "y_score", "amount", "y_true", "label_time"],
        [r"=large\x1b[2J", "2026-03-02T09:00:00Z", "fn", "0", "0.2", "1,980.00", "1", "2026-03-20T08:00:00Z"],
        ["quiet", "2026-03-02T09:00:00Z", "tn", "0", "0.3", "7.00", "presumed", "-"],
    ]  # fmt: skip
    assert "--top lists more" in result.stderr


def test_json_and_csv(run):
    rows = json.loads(run("rows fraud.cm --outcome fn --format json").stdout)
    assert [(row["amount"], row["label_time"]) for row in rows] == [
        (1980, "2026-03-20T08:00:00Z"),
        (5, "2026-03-20T08:00:00Z"),
    ]
    assert run("rows fraud.cm --format csv").stdout.splitlines()[1].startswith("'=large")
    assert run("rows fraud.cm --outcome fn --as-of 2026-03-10 --format json").stdout == "[]\n"


def test_one_payment(run):
    assert len(run("rows fraud.cm --id small").stdout.splitlines()) == 3
    assert run("rows fraud.cm --id other").stdout == "No rows.\n"
    assert "--id does not go with --outcome" in run("rows fraud.cm --id 1 --outcome fn", 2).stderr


def test_pruned_payments_are_said_to_be_missing(run):
    run("prune fraud.cm")
    assert "their ids are pruned" in run("rows fraud.cm").stderr
