import datetime as dt
import json
import threading

import numpy as np
import pyarrow as pa
import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from receivers import days

from streamcm import InputError, Timeline, prometheus
from streamcm.alarms import rechecking
from streamcm.prometheus import StoreCollector
from streamcm.store.backend import Folder

ODD = 'a"b\\c\n} 1\nfake_metric{'


def scrape(collector):
    registry = CollectorRegistry()
    registry.register(collector)
    families = text_string_to_metric_families(generate_latest(registry).decode())
    samples = [sample for family in families for sample in family.samples]
    assert len({(s.name, *s.labels.values()) for s in samples}) == len(samples)
    return lambda name, **labels: [
        s.value
        for s in samples
        if s.name == f"streamcm_{name}" and labels.items() <= s.labels.items()
    ]


def test_counts_ratios_and_age_come_from_the_store(store):
    timeline, now = Timeline(by=["the shop"]), dt.datetime.now(dt.UTC)
    timeline.update_many(
        [1, 1, 0], [1, 0, 0], time=now - dt.timedelta(hours=5), segment={"the shop": ODD}
    )
    timeline.update(0, 1, time=now - dt.timedelta(days=30), segment={"the shop": ODD})
    timeline.update(0, 0, time="2199-01-01", segment={"the shop": "b"})
    store.write(timeline)
    value = scrape(StoreCollector(store, by=["the shop"]))
    assert value("rows", outcome="fp", the_shop=ODD) == [1]
    assert value("precision", trailing="1d") + value("recall", trailing="1d") == [1, 0.5]
    assert value("recall", trailing="1h") == []
    assert value("data_age_seconds") == [pytest.approx(4.5 * 3600, abs=1900)]


def test_a_store_that_cannot_be_read_is_down_not_zero(store):
    value = scrape(StoreCollector(store))
    assert (value("store_up"), value("rows")) == ([0], [])


def test_a_store_that_hangs_is_down_until_it_answers(store, monkeypatch):
    store.write(Timeline())
    collector, answers, listing = StoreCollector(store), threading.Event(), Folder.list
    monkeypatch.setattr(Folder, "list", lambda *folder: answers.wait(30) and listing(*folder))
    monkeypatch.setattr(prometheus, "SCRAPE_SECONDS", 0.01)
    assert scrape(collector)("store_up") == scrape(collector)("store_up") == [0]
    answers.set()
    monkeypatch.undo()
    assert scrape(collector)("store_up") == [1]


@pytest.mark.parametrize("name", ["shop", "recall", "label", "outcome"])
def test_null_and_empty_text_never_share_a_series(store, name):
    timeline = Timeline(by=[name], labels=[0, 1, 2])
    timeline.update_many([1] * 4, [1] * 4, time="2026-03-02", segment={name: [None, "", '""', "a"]})
    store.write(timeline)
    assert sum(scrape(StoreCollector(store, by=[name]))("rows", outcome="tp", label="1")) == 4


def test_a_misspelt_segment_is_refused_and_never_breaks_the_registry(store, caplog):
    early = StoreCollector(store, by=["contry"])
    store.write(Timeline(by=["country"]))
    with pytest.raises(InputError, match=r"'contry', .* \['country'\]"):
        StoreCollector(store, by=["contry"])
    assert (scrape(early)("store_up"), "'contry'" in caplog.text) == ([0], True)


def test_the_age_of_a_store_that_has_long_been_silent(store):
    timeline, now = Timeline(), dt.datetime.now(dt.UTC)
    for age in (900, 400):
        timeline.update(1, 1, time=now - dt.timedelta(days=age))
    store.write(timeline)
    age = scrape(StoreCollector(store))("data_age_seconds")
    assert age == [pytest.approx(400 * 86_400, abs=3700)]


@pytest.mark.parametrize("by", [[], ["shop"]])
def test_a_scrape_has_the_figures_of_the_whole_history(store, by):
    random, size = np.random.default_rng(0), 60_000
    hour = dt.datetime.now(dt.UTC).replace(minute=0, second=0, microsecond=0, tzinfo=None)
    time = np.datetime64(hour) - random.integers(1, 300 * 86_400, size).astype("m8[s]")
    known = time + (random.gamma(2, 4, size) * 86_400).astype("m8[s]")
    is_fraud = random.random(size) < 0.2
    is_silent = ~is_fraud | (known > np.datetime64(hour))
    timeline = Timeline(by=["shop", "country"], presume=0, matures="60d")
    timeline.update_many(
        pa.array(is_fraud, mask=is_silent), random.random(size) < np.where(is_fraud, 0.7, 0.05),
        time=time, label_time=pa.array(known, mask=is_silent),
        segment={name: random.choice(["a", "b"], size) for name in timeline.by},
    )  # fmt: skip
    store.write(timeline, key="all")
    value = scrape(StoreCollector(store, "7d", by))
    week = timeline.metrics("all", by, start=hour - dt.timedelta(days=7))
    for name in ("precision", "recall", "precision_expected", "recall_expected", "alert_rate"):
        assert value(name) == pytest.approx(week[name].to_pylist())
    for outcome in ("tp", "fp", "fn", "tn", "unlabelled"):
        assert value("rows", outcome=outcome) == timeline.metrics("all", by)[outcome].to_pylist()


def test_a_scrape_has_the_published_verdict_and_runs_no_check(store, run):
    collector = StoreCollector(store)
    store.write(days(0, 43, fallen=range(40, 43), weak=ODD))
    assert scrape(collector)("verdict") == []
    verdict = json.loads(run("check fraud.cm --publish --format json", 1).stdout)
    value = scrape(collector)
    assert value("verdict", status="alarm") == [sum(value("verdict"))] == [1]
    assert [value("alarm", id=row["id"], level="alarm") for row in verdict["alarms"]] == [[1]] * 4
    assert value("alarm", metric="recall", model="v7", segment_by="country", segment=ODD) == [1]
    assert 0 < value("verdict_age_seconds")[0] < 600

    store.write(days(43, 60, weak=ODD))
    assert scrape(collector)("verdict", status="alarm") == [1]
    run("check fraud.cm --publish")
    value = scrape(collector)
    assert (value("verdict", status="ok"), value("alarm")) == ([1], [])
    assert len(store.backend.list("notes")) == 1


def test_a_collector_that_checks_takes_the_rules_and_rests_between_checks(store, monkeypatch):
    monkeypatch.setattr(rechecking, "_PATIENCE", 60)
    store.write(days(0, 40))
    with pytest.raises(TypeError, match="min_recal"):
        StoreCollector(store, check={"min_recal": 0.9})
    collector = StoreCollector(store, check={"min_recall": 0.9})
    assert scrape(collector)("alarm", rule="floor") == [1]
    monkeypatch.setattr(rechecking.deadlines, "in_background", pytest.fail)
    assert collector._rechecker.latest().status == "alarm"
    assert store.backend.list("notes") == []
