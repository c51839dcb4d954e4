"""Stores that are merged again and again, while each is corrected and pruned on its own."""

import pytest
from support import between, counted, payments, snapshot

import streamcm
from streamcm import Monitor, Store

TABLE = payments(3000, days=5).sort_by("ts")
FIRST = {"time": "ts", "y_true": "is_fraud", "y_score": "score", "amount": "amount"}
FIRST |= {"by": ["country"], "threshold": 0.5}


@pytest.fixture
def hub(tmp_path):
    return Store(tmp_path / "hub.cm")


def days(first, stop):
    return between(TABLE, f"0{first}", f"0{stop}")


def refused(store, other, cause):
    before = snapshot(store.url)
    with pytest.raises(ValueError, match=cause):
        store.merge(other)
    assert snapshot(store.url) == before


def test_files_that_were_replaced_in_opposite_order_do_not_cancel(store, hub):
    for target, order in ((store, 1), (hub, -1)):
        for table in (days(1, 4), days(2, 5))[::order]:
            streamcm.ingest(target, table, replace=True, **FIRST)
    refused(hub, store, "opposite order")
    streamcm.ingest(hub, days(2, 5), replace=True, **FIRST)
    hub.merge(store)
    store.merge(hub)
    assert hub.read() == store.read() == counted(days(1, 5))


def test_a_file_that_replaced_another_in_one_store_is_the_same_in_the_other(store, hub):
    streamcm.ingest(store, days(2, 5), **FIRST)
    for table in (days(1, 4), days(2, 5)):
        streamcm.ingest(hub, table, replace=True, **FIRST)
    hub.merge(store)
    assert hub.read() == counted(days(1, 5))


def test_the_right_counts_survive_the_deletion_of_the_wrong_ones_on_both_sides(store, hub):
    store.write(counted(days(1, 4)))
    hub.merge(store)
    hub.delete("2026-03-02", "2026-03-03")
    store.delete("2026-03-02", "2026-03-04")
    store.write(counted(days(2, 4)))
    for _ in range(2):
        hub.merge(store)
        store.merge(hub)
    assert hub.read() == store.read() == counted(days(1, 4))


@pytest.mark.parametrize("pruned", ["store", "hub"])
def test_a_deletion_that_cannot_cross_a_prune_is_refused(store, hub, pruned, tmp_path):
    streamcm.ingest(store, TABLE, id="id", **FIRST)
    hub.merge(store)
    (hub if pruned == "hub" else store).prune("2026-03-03")
    store.delete("2026-03-01", "2026-03-02")
    refused(hub, store, "changed on 2026-03-01 .* into a new one")
    anew = Store(tmp_path / "anew.cm")
    anew.merge(store)
    assert anew.read().n == len(days(2, 6))
    assert "2026-03-01 are left out" in str(hub.merge(store, append=True))
    hub.merge(store)
    assert hub.read().n == len(TABLE)


def test_append_adds_no_pruned_day_that_was_merged_before(store, hub):
    streamcm.ingest(store, days(1, 4), id="id", **FIRST)
    hub.merge(store)
    hub.prune("2026-03-02")
    streamcm.ingest(store, days(4, 6), id="id", **FIRST)
    store.compact()
    hub.merge(store, append=True)
    assert hub.read().n == len(TABLE)


@pytest.mark.parametrize("has_head", [True, False])
def test_a_store_that_lost_its_settings_does_not_count_twice(store, hub, tmp_path, has_head):
    with Monitor(store) as monitor:
        monitor.update(1, 1)
    if has_head:
        store.compact()
    hub.merge(store)
    (settings := tmp_path / "fraud.cm/settings.json").unlink()
    settings.write_text("{")
    rescued = Store(tmp_path / "rescued.cm")
    rescued.merge(store, skip_damaged=True)
    if has_head:
        hub.merge(rescued)
    else:
        refused(hub, rescued, "here already")
    assert hub.read().n == rescued.read().n == 1
