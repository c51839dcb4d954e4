"""Exports with ids that come again: with other options, other labels or other payments."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import counts, snapshot

import streamcm
from streamcm import Monitor

OPTIONS = {"id": "id", "time": "ts", "y_score": "score", "threshold": 0.5}
LABELLED = OPTIONS | {"y_true": "y"}


def export(labels, scores=(0.9, 0.6, 0.2), day="03-02", **more):
    times = [f"2026-{day}T09:1{row}:07Z" for row in range(len(labels))]
    ids = [f"tx{row}" for row in range(len(labels))]
    return pa.table(
        {
            "id": ids,
            "ts": times,
            "score": scores[: len(labels)],
            "y": pa.array(labels, pa.int8()),
            **more,
        }
    )


def feed(store, id, y, **more):
    table = pa.table({"id": [id], "y": [y], "at": [more.pop("at", None)]})
    return streamcm.label(
        store,
        table,
        id="id",
        y_true="y",
        time="at" if table["at"].null_count == 0 else None,
        **more,
    )


def tally(taken):
    return taken.new, taken.known, taken.changed


def test_running_again_changes_nothing_unless_it_replaces(store):
    table = export([1, 1, 0], amount=[100, 50, 1])
    assert tally(streamcm.ingest(store, table, amount="amount", **LABELLED)) == (3, 0, 0)
    first = store.read()
    for changes in (
        {"threshold": 0.7, "amount": "amount"},
        {"threshold": 0.1, "amount": "amount"},
        {},
    ):
        taken = streamcm.ingest(store, table, **LABELLED | changes)
        assert (tally(taken), store.read(), store.template().threshold) == ((0, 3, 0), first, 0.5)
        assert "differ from what is logged" in str(taken)
    for threshold, changed, expected in (
        (0.7, 1, [[1, 0], [1, 1]]),
        (0.7, 0, [[1, 0], [1, 1]]),
        (0.5, 1, [[1, 0], [0, 2]]),
    ):
        taken = streamcm.ingest(
            store, table, amount="amount", replace=True, **LABELLED | {"threshold": threshold}
        )
        assert (taken.changed, counts(store)) == (changed, expected)
    assert store.read() == first


def test_a_table_that_is_updated_in_place_gives_its_latest_labels(store):
    march, april = export([1, 0, 0]), export([0, 1, None])
    streamcm.ingest(store, march, **LABELLED)
    assert tally(streamcm.ingest(store, april, **LABELLED)) == (0, 0, 3)
    before = snapshot(store.url)
    for again in (march, april):
        assert tally(streamcm.ingest(store, again, **LABELLED)) == (0, 3, 0)
    assert (counts(store), snapshot(store.url)) == ([[0, 1], [0, 1]], before)
    streamcm.ingest(store, march, known_at="2026-05-01", **LABELLED)
    assert (counts(store), counts(store, as_of="2026-05-01")) == (
        [[1, 1], [0, 1]],
        [[0, 1], [0, 1]],
    )


def test_a_change_is_dated_by_the_exports_newest_prediction(store):
    streamcm.ingest(store, export([0]), **LABELLED)
    later = pa.table(
        {
            "id": ["new"],
            "ts": ["2026-03-20T10:00:07Z"],
            "score": [0.1],
            "y": pa.array([0], pa.int8()),
        }
    )
    streamcm.ingest(store, [export([1]), later], **LABELLED)
    assert [store.read().matrix(as_of=f"2026-03-20T{hour}:00Z").tp for hour in (10, 11)] == [0, 1]


@pytest.mark.parametrize("in_one_command", [False, True])
def test_an_older_export_does_not_undo_a_newer_one(store, in_one_command):
    exports = [export([1, 1][:size] + [0] * (size - 2)) for size in (2, 3)]
    stale = export([0])
    if in_one_command:
        streamcm.ingest(store, [exports[1], stale, exports[0]], **LABELLED)
    else:
        for table in exports:
            streamcm.ingest(store, table, **LABELLED)
        assert "later export" in str(streamcm.ingest(store, export([0, 1]), **LABELLED))
    assert counts(store) == [[1, 0], [0, 2]]


def test_a_label_with_its_own_time_beats_one_without(store):
    streamcm.ingest(store, export([0]), **LABELLED)
    assert tally(feed(store, "tx0", 1, at="2026-03-02")) == (0, 0, 1)
    streamcm.ingest(store, export([None]), known_at="2026-04-01", **LABELLED)
    feed(store, "tx0", 0)
    assert counts(store) == [[0, 0], [0, 1]]


def test_a_feed_without_times_can_be_sent_again_and_corrected(store):
    streamcm.ingest(store, export([None]), **OPTIONS)
    said = [tally(feed(store, "tx0", y)) for y in (1, 1, 0, 0, 1)]
    assert said == [(1, 0, 0), (0, 1, 0), (0, 0, 1), (0, 1, 0), (0, 0, 1)]
    assert (counts(store), feed(store, "other", 1).unmatched) == ([[0, 0], [0, 1]], 1)


@pytest.mark.parametrize("model", ["v1", "v2"])
@pytest.mark.parametrize("label_first", [False, True])
def test_an_id_that_comes_again_months_later_is_another_payment(store, label_first, model):
    streamcm.ingest(
        store, export([None], [0.1], "01-05"), presume=0, matures="120d", model="v1", **OPTIONS
    )
    feed(store, "tx0", 0, at="2026-01-20")
    if label_first:
        feed(store, "tx0", 1, at="2026-07-05")
    assert streamcm.ingest(store, export([None], [0.9], "07-05"), model=model, **OPTIONS).new == 1
    feed(store, "tx0", 1, at="2026-07-05")
    rows = store.read().metrics("1mo").select(["tn", "tp", "presumed"]).to_pylist()
    assert rows == [{"tn": 1, "tp": 0, "presumed": 0}, {"tn": 0, "tp": 1, "presumed": 0}]


def test_a_model_that_scores_a_payment_weeks_later_shares_its_labels(store):
    with Monitor(store, threshold=0.5, model="v1") as monitor:
        monitor.log_prediction("tx", y_score=0.1, time="2026-03-02")
        monitor.log_label("tx", 1, "2026-03-03")
    store.compact()
    with Monitor(store, threshold=0.5, model="v2") as monitor:
        monitor.log_prediction("tx", y_score=0.9, time="2026-03-22")
    assert store.read().metrics("all").select(["fn", "tp"]).to_pydict() == {
        "fn": [1, 0],
        "tp": [0, 1],
    }


def test_duplicates_in_one_file_count_once_with_their_label(store):
    table = pa.concat_tables([export([None]), export([1], day="03-03"), export([None])])
    assert tally(streamcm.ingest(store, table, **LABELLED)) == (1, 2, 0)
    assert store.read().metrics("1d").select(["n", "tp"]).to_pylist() == [{"n": 1, "tp": 1}]


def test_a_joined_table_gains_labels_with_their_own_times(store):
    options = LABELLED | {"label_time": "at"}
    streamcm.ingest(store, export([1, None], at=["2026-03-03", None]), **options)
    assert tally(
        streamcm.ingest(store, export([1, 1], at=["2026-03-03", "2026-03-09"]), **options)
    ) == (0, 1, 1)
    assert [store.read().matrix(as_of=f"2026-03-{day}").tp for day in ("03", "09", "10")] == [
        0,
        1,
        2,
    ]


def test_one_file_of_an_export_is_saved_again_with_other_labels(store, tmp_path):
    def save(day, label):
        table = pa.table({"id": [day], "ts": [f"2026-03-0{day}T09:14:07Z"], "y": [label], "p": [0]})
        pq.write_table(table, path := tmp_path / f"{day}.parquet")
        return path

    columns = {"id": "id", "time": "ts", "y_true": "y", "y_pred": "p"}
    streamcm.ingest(store, [save(1, 0), save(2, 0)], **columns)
    for label in (1, 0, 1):
        assert streamcm.ingest(store, save(1, label), **columns).changed == 1
        assert streamcm.ingest(store, save(1, label), **columns).changed == 0
        assert counts(store) == [[2 - label, 0], [label, 0]]
