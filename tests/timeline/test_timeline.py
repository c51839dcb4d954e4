import datetime as dt
import math
import zoneinfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import T0, counted, payments, timeline_of

from streamcm import Monitor, Timeline, limits

SECONDS = int(T0.timestamp())


def by_window(timeline):
    rows = timeline.metrics().to_pylist()
    return {
        r["window_start"].strftime("%H:%M"): [[r["tn"], r["fp"]], [r["fn"], r["tp"]]] for r in rows
    }


def test_events_fall_in_their_own_windows_in_any_order():
    timeline = Timeline()
    timeline.update(1, 1, time="2026-03-02T12:10:00Z")
    timeline.update(0, 1, time="2026-03-02T12:10:00Z")
    timeline.update(0, 1, time="2026-03-02T07:59:59.999999Z")
    assert by_window(timeline) == {"07:00": [[0, 1], [0, 0]], "12:00": [[0, 1], [0, 1]]}


@pytest.mark.parametrize(
    "time",
    [
        T0, T0.replace(tzinfo=None), T0.astimezone(zoneinfo.ZoneInfo("Asia/Kolkata")), pd.Timestamp(T0),
        "2026-03-02 09:00", "2026-03-02T10:00:00+01:00", "2026-03-02T09:59:59.999999999Z",
        SECONDS, SECONDS + 0.5, SECONDS * 10**3, SECONDS * 10**6, SECONDS * 10**9, np.int32(SECONDS),
        np.datetime64("2026-03-02T09", "h"), np.datetime64("2026-03-02T09:30", "ns"),
    ],
)  # fmt: skip
def test_every_spelling_of_a_time_is_the_same_window(time):
    expected = timeline_of([[0, 0], [0, 60]])
    rows = Timeline()
    for _ in range(60):
        rows.update(1, 1, time=time)
    assert rows == expected
    for column in (time, [time] * 60, np.array([time] * 60), pd.Series([time] * 60)):
        assert timeline_of([[0, 0], [0, 60]], column) == expected


def test_zoned_columns_and_dates():
    paris = pd.Series([T0]).dt.tz_convert("Europe/Paris")
    for column in (paris, pl.Series(paris), pa.array(paris)):
        assert timeline_of([[1, 0], [0, 0]], column) == timeline_of([[1, 0], [0, 0]])
    for column in ([T0.date()], pa.array([T0.date()])):
        assert by_window(timeline_of([[1, 0], [0, 0]], column)) == {"00:00": [[1, 0], [0, 0]]}
    assert by_window(timeline_of([[1, 0], [0, 0]], [7200], time_unit="s")) == {
        "02:00": [[1, 0], [0, 0]]
    }


GOOD = {"y_true": 1, "y_score": 0.9, "time": T0, "w": 1, "amount": 5, "observable": True}


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("time", "03-02-2026 10:00", "'03-02-2026 10:00', which is not an ISO 8601 timestamp"),
        ("time", 2026, "2026, which is neither a whole date nor an epoch"),
        ("time", pd.NaT, "missing time"),
        ("time", True, "not a time"),
        ("y_true", 2, "not among the labels"),
        ("y_true", "fraud", "text"),
        ("y_score", math.nan, "NaN"),
        ("y_score", 1.5, "outside"),
        ("y_score", "0.9", "not a number"),
        ("w", -1, "negative"),
        ("w", 1e200, "past the limit"),
        ("amount", math.nan, "not finite"),
        ("observable", "maybe", "neither true nor false"),
    ],
)
def test_a_row_and_a_batch_are_refused_alike(name, value, message):
    timeline = Timeline(threshold=0.5)
    timeline.update(**GOOD)
    before = timeline.copy()
    with pytest.raises(ValueError, match=f"^{name} is .*{message}"):
        timeline.update(**GOOD | {name: value})
    with pytest.raises(ValueError, match=rf"^{name}\[1\] is .*{message}"):
        timeline.update_many(**{k: [v, value if k == name else v] for k, v in GOOD.items()})
    assert timeline == before


def test_what_a_row_lacks_is_named():
    timeline = Timeline(by=["country"])
    row = {"time": T0, "segment": {"country": "FR"}}
    timeline.update(1, 1, **row)
    for arguments, message in (
        ({"y_score": 0.9, **row}, "threshold"),
        (row, "needs `y_pred`"),
        ({"y_pred": 1, "segment": row["segment"]}, "time is missing"),
        ({"y_pred": 1, "time": T0}, "segment has the keys"),
        (
            {"y_pred": 1, "time": T0, "segment": {"country": "FR", "shop": 1}},
            "segment has the keys",
        ),
    ):
        with pytest.raises(ValueError, match=message):
            timeline.update(1, **arguments)
    assert timeline.n == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"every": "7h"}, "divide a day"), ({"every": "soon"}, "length such as"),
        ({"presume": 0}, "matures"), ({"presume": 2, "matures": "1d"}, "presume is 2"), ({"threshold": 700}, "edges"),
        ({"pos_label": "fraud"}, "list the classes"), ({"labels": [0, 1, 2], "threshold": 0.5}, "two labels"),
    ],
)  # fmt: skip
def test_settings_are_checked(settings, message):
    with pytest.raises(ValueError, match=message):
        Timeline(**settings)


def test_a_missing_truth_is_counted_but_in_no_ratio():
    timeline = Timeline()
    timeline.update_many([1, None, math.nan, 0], [1, 1, 1, 0], time=T0)
    timeline.update_many(None, [1], time=T0)
    (row,) = timeline.metrics().to_pylist()
    assert (row["n"], row["unlabelled"], row["precision"], row["alert_rate"]) == (5, 3, 1.0, 0.8)


def test_segments_are_text_and_null_is_a_value():
    timeline = Timeline(by="shop")
    timeline.update_many(
        [1] * 7, [1] * 7, time=T0, segment={"shop": [7, 7.0, "7", "007", None, math.nan, ""]}
    )
    table = timeline.metrics(by="shop")
    assert table.select(["shop", "n"]).to_pydict() == {
        "shop": ["007", "7", None],
        "n": [1, 3, 3],
    }
    assert timeline.matrix(where={"shop": [7, None]}).tp == 6


def test_a_user_id_as_a_segment_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "SEGMENT_VALUES", 50)
    timeline = Timeline(by="user")
    timeline.update_many([1] * 50, [1] * 50, time=T0, segment={"user": range(50)})
    with pytest.raises(ValueError, match="50 distinct values"):
        timeline.update_many([1], [1], time=T0, segment={"user": [50]})
    with pytest.raises(ValueError, match="50 distinct values"):
        timeline.update(1, 1, time=T0, segment={"user": 50})
    assert timeline.n == 50


def test_models_are_never_pooled_unasked():
    both = timeline_of([[0, 0], [1, 1]], model="v1") + timeline_of([[0, 0], [0, 2]], model="v2")
    assert both.metrics("all").select(["model", "recall"]).to_pydict() == {
        "model": ["v1", "v2"],
        "recall": [0.5, 1],
    }
    with pytest.raises(ValueError, match="several models"):
        both.matrix()
    with pytest.raises(ValueError, match="no model 'v3'"):
        both.matrix(model="v3")
    assert (both.matrix(model="v1").tp, both.matrix(model=["v1", "v2"]).tp) == (1, 3)


def test_a_moved_threshold_keeps_history_and_a_what_if_uses_the_scores():
    shards = [Timeline(threshold=threshold) for threshold in (0.5, 0.8)]
    for shard in shards:
        shard.update(1, y_score=0.6, time=T0)
    timeline = sum(shards)
    assert (timeline.matrix().tp, timeline.metrics(threshold=0.6)["tp"][0].as_py()) == (1, 2)
    timeline.update(1, 1, time=T0 + dt.timedelta(hours=1))
    with pytest.raises(ValueError, match="1 of these 3 rows have no score"):
        timeline.metrics(threshold=0.6)
    assert timeline.scores(end=T0 + dt.timedelta(hours=1)).n == 2


def test_a_model_whose_cells_all_cancel_is_not_listed():
    gone, timeline = timeline_of([[1, 0], [1, 1]], model="v1"), timeline_of([[0, 0], [0, 2]])
    timeline = gone + timeline
    assert timeline.models == ["v1", None]
    timeline.piles()[0].add(gone.cells().replace({"n": -gone.cells()["n"]}))
    assert timeline.models == [None]


def test_a_wrong_timestamp_costs_one_cell():
    timeline = Timeline("30m")
    times = ["2099-03-02T12:00Z", "1970-01-01", "2026-03-02T09:00Z", "2026-03-02T12:10Z"]
    timeline.update_many([0, 0, 0, 1], [0, 0, 1, 1], time=times)
    assert timeline.to_arrow().num_rows == timeline.metrics(rolling="1h").num_rows == 4
    for now in ({"as_of": "2026-03-02T12:30Z"}, {}):
        assert timeline.matrix(last="1h", **now).to_numpy().tolist() == [[0, 0], [0, 1]]


@pytest.mark.parametrize(
    ("other", "name"),
    [
        ({"every": "1d"}, "every"),
        ({"edges": [0.5]}, "edges"),
        ({"pos_label": 0}, "pos_label"),
        ({"by": "a"}, "by"),
    ],
)
def test_a_merge_names_what_differs(other, name):
    with pytest.raises(ValueError, match=f"{name} differs"):
        Timeline() + Timeline(**other)


def test_label_lists_unite_and_their_order_does_not_matter():
    a, b = Timeline(labels=["c", "a", "b"]), Timeline(labels=["d", "a"])
    a.update("c", "a", time=T0)
    b.update("d", "a", time=T0)
    assert (a + b).labels == ["a", "b", "c", "d"]
    assert (a + b).matrix().to_numpy()[:, 0].tolist() == [0, 0, 1, 1]
    table = payments()
    assert counted(table, labels=[1, 0]) == counted(table)
    assert counted(table, labels=[1, 0]).metrics("1w").equals(counted(table).metrics("1w"))


def test_a_large_batch_equals_its_parts():
    table = payments(1_100_000, days=3)
    assert counted(table) == counted(table[:400_000]) + counted(table[400_000:])
    assert counted(table).n == 1_100_000


@pytest.mark.parametrize("amounts", [[1.0, 2.0], [1.5]])
def test_the_callers_arrays_are_not_kept(amounts):
    time, amount = np.array([0, 10**9]).astype("M8[s]"), np.array(amounts)
    timeline = Timeline()
    timeline.update_many([1, 1], [1, 1], time=time, amount=np.broadcast_to(amount, 2))
    amount[:] = 99
    assert timeline.metrics("all")["money_caught"].to_pylist() == [3]


def test_the_table_has_no_rounding_residue_but_keeps_money_that_moved(tmp_path):
    time = np.array(["2026-03-02T09:10"] * 2 + ["2024-01-01"], "M8[s]")
    timeline = Timeline()
    timeline.update_many(
        [1, 1, 0], [1, 1, 0], w=[0.1, 0.2, 1], time=time, label_time=time + np.timedelta64(60, "s")
    )
    assert timeline.to_arrow()["n"].to_pylist() == [1, 2]

    with Monitor(tmp_path, threshold=0.5) as monitor:
        monitor.log_predictions(["a", "b"], y_score=[0.9, 0.9], amount=[10, 30], time="2026-03-02")
        monitor.log_labels(["a", "b"], [1, 0], "2026-03-03")
        monitor.log_labels(["a", "b"], [0, 1], "2026-03-04")
    rows = monitor.store.read().to_arrow().to_pylist()
    assert sum(row["amount"] for row in rows if row["y_true"] == 1) == 30


@pytest.mark.parametrize("name", ["n", "Recall", "model", "score_n", "write_key"])
def test_a_segment_may_have_the_name_of_a_column(name, store):
    timeline = Timeline(by=[name], threshold=0.5)
    timeline.update_many([1, 1], y_score=[0.9, 0.1], time="2026-03-02", segment={name: ["a", "b"]})
    store.write(timeline)
    assert store.read() == timeline
    table = store.read().metrics(by=name)
    column = name if name in ("score_n", "write_key") else f"segment_{name}"
    assert (table[column].to_pylist(), table["recall"].to_pylist()) == (["a", "b"], [1, 0])


def test_true_and_one_stay_different_segments_row_by_row():
    timeline = Timeline(by=["shop"])
    for value in (1, True, 1, True, True):
        timeline.update(1, 1, time="2026-03-02", segment={"shop": value})
    assert timeline.metrics(by="shop").select(["shop", "n"]).to_pydict() == {
        "shop": ["1", "true"],
        "n": [2, 3],
    }


def test_a_notebook_shows_the_figures_of_a_few_periods_and_values_as_text():
    timeline = Timeline(model="<b>$v1")
    assert "0 rows" in timeline._repr_html_()
    days = np.datetime64("2026-03-02") + np.arange(28).astype("m8[D]")
    timeline.update_many([1] * 28, [1, 0, 0, 0, 0, 0, 0] * 4, time=days)
    page = timeline._repr_html_()
    row = "<td>&lt;b&gt;$v1</td><td>7</td><td>1</td><td>1.000</td><td>0.143</td>"
    assert (page.count(row), "<td>2026-03-23</td>" in page, "<b>" in page) == (4, True, False)
