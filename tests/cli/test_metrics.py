import json

import pytest
from click.testing import CliRunner

from benchmarks.worlds import at, build
from streamcm import Store
from streamcm.cli import main
from streamcm.store import totals
from streamcm.values.export import as_json


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("metrics") / "s.cm")
    store.write(build(0, 700, frauds=20, false_alerts=5, genuine=20).split(2).timeline(700))
    return store


@pytest.mark.parametrize(
    ("choices", "days"),
    [
        ({"last": "1d", "by": "region"}, 213),
        ({"last": "7d", "as_of": str(at(600))}, 319),
        ({"start": str(at(690)), "every": "1mo", "rolling": "9mo"}, 501),
    ],
)
def test_a_recent_period_reads_a_part_of_the_store_and_gives_the_same_rows(
    store, monkeypatch, choices, days
):
    expected, read, spans = store.read().metrics(**choices), totals.timeline, []

    def noting(*arguments):
        windows = (timeline := read(*arguments)).cells()["window"]
        spans.append(windows.max() + 1 - windows.min())
        return timeline

    monkeypatch.setattr(totals, "timeline", noting)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in choices.items()]
    result = CliRunner().invoke(main, ["metrics", store.url, "--format=json", *flags])
    assert len(expected) and json.loads(result.stdout) == json.loads(as_json(expected))
    assert spans == [days]


def test_a_broken_connection_to_the_store_does_not_read_as_ok(store, monkeypatch):
    def fail(*_, **__):
        raise BrokenPipeError(32, "Broken pipe")

    monkeypatch.setattr(totals, "timeline", fail)
    assert CliRunner().invoke(main, ["check", store.url]).exit_code == 2
