import datetime as dt

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from streamcm import Timeline
from streamcm.prometheus import StoreCollector

ODD = 'a"b\\c\n} 1\nfake_metric{'


def scrape(collector):
    registry = CollectorRegistry()
    registry.register(collector)
    families = text_string_to_metric_families(generate_latest(registry).decode())
    samples = [sample for family in families for sample in family.samples]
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
