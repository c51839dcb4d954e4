"""Files that format 1 wrote. They are never written again: a new format gets files of its own."""

import json
import shutil
from pathlib import Path

import pytest
import released
from click.testing import CliRunner

import streamcm
from streamcm import Monitor, Store, Timeline
from streamcm.cli import main

HERE = Path(__file__).parent
SETTINGS = {"by": ["country"], "threshold": 0.5, "model": "v1", "presume": 0, "matures": "30d"}
INGEST = "- --time ts --true y --score score --by country --amount amount"
CSV = "ts,y,score,country,amount\n2026-03-05 10:00:07,1,0.7,NA,64\n2026-03-05 10:20:09,0,0.1,NA,1\n"


def day(number, y_true, y_score, **more):
    timeline = Timeline(**SETTINGS)
    time = f"2026-03-0{number}T10:00Z"
    timeline.update_many(y_true, y_score=y_score, time=time, segment={"country": "FR"}, **more)
    return timeline


def ingest(store):
    return CliRunner().invoke(main, ["ingest", store.url, *INGEST.split()], input=CSV).stdout


def history(store):
    """What was done to format-1/mixed.cm."""
    logged = {"time": "2026-03-03T10:00Z", "segment": {"country": "DE"}}
    store.write(day(1, [1, 1, 0], [0.9, 0.2, 0.1], amount=[10, 20, 5]), key="first")
    store.write(day(2, [0], [0.1]), key="second")
    store.append(day(4, [1], [0.6], w=[2.5], amount=[2]), "stream", 0)
    with Monitor(store) as monitor:
        monitor.log_predictions(["007", "7", "é" * 9], y_score=[0.8, 0.3, 0.4], **logged)
        monitor.log_prediction("blocked", y_score=0.99, observable=False, **logged)
        monitor.log_labels(["007", "lost"], [1, 1], "2026-03-04T10:00Z")
    store.compact()
    store.write(day(2, [0, 0], [0.6, 0.7]), key="second", replace=True)
    store.append(day(4, [0], [0.2]), "stream", 1)
    ingest(store)
    with Monitor(store) as monitor:
        monitor.log_label("7", 1, "2026-03-20T10:00Z")


def snapshots():
    """What is in format-1/snapshots."""
    matrix = streamcm.ConfusionMatrix(["ok", "fraud"], "fraud")
    matrix.update_many(["ok", "fraud"], ["fraud", "fraud"], w=[2.5, 1])
    histogram = streamcm.ScoreHistogram(edges=[0, 500, 900])
    histogram.update_many([0, 1, 1], [10, 500, 950])
    flags = streamcm.MultiLabelConfusionMatrix()
    flags.update_many([[1, 0], [1, 1]], [[1, 1], [0, 1]])
    timeline = day(1, [1, 0], [0.9, 0.6], amount=[10, 5], label_time="2026-03-09")
    return {"matrix": matrix, "histogram": histogram, "flags": flags, "timeline": timeline}


@pytest.fixture(params=["as it was written", "compacted", "merged", "written today"])
def store(request, tmp_path):
    store = Store(shutil.copytree(HERE / "format-1/mixed.cm", tmp_path / "old.cm"))
    if request.param == "compacted":
        store.compact()
    elif request.param == "merged":
        old, store = store, Store(tmp_path / "new.cm")
        store.merge(old)
    elif request.param == "written today":
        history(store := Store(tmp_path / "new.cm"))
    return store


def daily(store, **choices):
    table = store.read().metrics("1d", "country", **choices)
    names = ("country", "tp", "fp", "fn", "tn", "unlabelled", "money_caught")
    return [tuple(row.values()) for row in table.select(names).to_pylist()]


def test_every_count_is_there(store):
    assert daily(store) == [
        ("FR", 1, 0, 1, 1, 0, 10),
        ("FR", 0, 2, 0, 0, 0, 0),
        ("DE", 1, 0, 1, 1, 1, 0),
        ("FR", 2.5, 0, 0, 1, 0, 5),
        ("NA", 1, 0, 0, 1, 0, 64),
    ]
    assert daily(store, as_of="2026-03-10")[2] == ("DE", 1, 0, 0, 2, 1, 0)
    assert daily(store, threshold=0.2)[0] == ("FR", 2, 0, 0, 1, 0, 30)
    assert store.unmatched()["id"].to_pylist() == ["lost"]


def test_a_new_label_finds_its_old_prediction(store):
    with Monitor(store) as monitor:
        monitor.log_labels(["é" * 9, "007"], [1, 0], "2026-04-01")
    assert daily(store)[2] == ("DE", 0, 1, 2, 0, 1, 0)


def test_old_keys_and_content_still_count_once(store):
    assert not store.write(day(1, [1, 1, 0], [0.9, 0.2, 0.1], amount=[10, 20, 5]), key="first")
    assert "already taken; nothing changed" in ingest(store)


def test_an_old_stream_still_counts_once(tmp_path):
    store = Store(shutil.copytree(HERE / "format-1/mixed.cm", tmp_path / "old.cm"))
    for number in (0, 1):
        store.append(day(4, [1], [0.9]), "stream", number)
    assert daily(store)[3] == ("FR", 2.5, 0, 0, 1, 0, 5)


@pytest.mark.parametrize("name", ["matrix", "histogram", "flags", "timeline"])
def test_snapshots_open(name):
    assert streamcm.read_parquet(HERE / f"format-1/snapshots/{name}.parquet") == snapshots()[name]


KINDS = ["files", "keys", "streams", "ids", "merged", "pruned"]
FIGURES = json.loads((HERE / "format-1/figures.json").read_text())


@pytest.fixture(params=["as it was written", "compacted", "merged"])
def old(request, tmp_path, monkeypatch):
    """Opens a store of one kind."""
    monkeypatch.chdir(tmp_path)

    def old(kind):
        store = Store(shutil.copytree(HERE / f"format-1/{kind}.cm", f"{kind}.cm"))
        if request.param == "compacted":
            store.compact()
        elif request.param == "merged":
            Store(f"new-{kind}.cm").merge(store)
            return Store(f"new-{kind}.cm")
        return store

    return old


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_store_has_its_figures_and_takes_new_writes(old, kind):
    store = old(kind)
    assert released.figures(store) == FIGURES[kind]
    before, more = store.read(), released.timeline(released.payments(20, 1))
    store.write(more, "new")
    store.append(more, "new", 0)
    assert store.read() == before + more + more


def test_an_old_store_knows_the_files_that_it_took(old, run):
    store = old("files")
    line = f"ingest {store.url} {{}} {released.COLUMNS}"
    assert (
        "already taken as a.csv"
        in run(line.format(released.export("x.csv", released.payments(0, 3)))).stdout
    )
    assert (
        "replaced since"
        in run(line.format(released.export("y.csv", released.payments(3, 1, 9)))).stdout
    )
    rolling = line.format(released.export("z.csv", released.payments(1, 4)))
    assert "also in a.csv" in run(rolling, 2).stderr
    run(f"{rolling} --replace")
    run(line.format(released.export("shard.csv", released.payments(0, 3, 5))))
    parts = [released.payments(0, 5), released.payments(0, 3, 1), released.payments(0, 3, 5)]
    assert store.read() == sum(map(released.timeline, parts))


def test_old_stores_that_were_merged_stay_merged(old):
    merged = old("merged")
    merged.merge(*map(old, ("files", "keys", "streams", "ids")))
    assert released.figures(merged) == FIGURES["merged"]
    with pytest.raises(ValueError, match="pruned"):
        merged.merge(old("pruned"))


def test_old_logs_take_exports_and_can_be_corrected(old, run):
    store, rows = old("ids"), released.payments(2, 1, shard=4)
    line = f"ingest {store.url} c.csv --id tx {released.COLUMNS}"
    for flipped, said in ((0, "0 new, 96 known, 0 changed"), (1, "0 new, 0 known, 96 changed")):
        released.export("c.csv", now := [row | {"y": row["y"] ^ flipped} for row in rows])
        assert said in run(line).stdout
        assert store.read().matrix("2026-03-03", "2026-03-04") == released.timeline(now).matrix()
    assert store.forget(["lost", "tx-4-0-0"]).ids == 2
    assert store.delete("2026-03-01", "2026-03-02") == 96
    waiting = sum(row["y"] for row in released.payments(0, 1, shard=4)[1:])  # for the right data
    store.prune()
    assert (store.read().n, store.read().unmatched_labels) == (4 * 96 + 1, waiting)


def test_an_old_store_whose_head_is_damaged_gives_up_its_logs(tmp_path):
    store = Store(shutil.copytree(HERE / "format-1/ids.cm", tmp_path / "ids.cm"))
    (head,) = Path(store.url, "compacted").iterdir()
    head.write_bytes(head.read_bytes()[:-9])
    Store(tmp_path / "new.cm").merge(store, skip_damaged=True)
    assert released.figures(Store(tmp_path / "new.cm")) == FIGURES["ids"]
