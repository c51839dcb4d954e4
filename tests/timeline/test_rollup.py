import datetime as dt

import duckdb
import numpy as np
import pytest
from sklearn import metrics as sk
from support import T0, counted, payments

from streamcm import Timeline

PAYMENTS = payments(6000, days=260)  # across both changes of the clocks in Europe and in Chile

SUMS = """count(*) AS n,
    sum(w * (is_fraud = 1 AND alert)::INT) AS tp, sum(w * (is_fraud = 0 AND alert)::INT) AS fp,
    sum(w * (is_fraud = 1 AND NOT alert)::INT) AS fn, sum(w * (is_fraud = 0 AND NOT alert)::INT) AS tn,
    tp / nullif(tp + fp, 0) AS precision, tp / nullif(tp + fn, 0) AS recall,
    2 * tp / nullif(2 * tp + fp + fn, 0) AS f1, (tp + fp) / sum(w) AS alert_rate,
    sum(w * amount * (is_fraud = 1 AND alert)::INT) AS money_caught,
    sum(w * amount * (is_fraud = 1 AND NOT alert)::INT) AS money_missed,
    sum(w * amount * (is_fraud = 0 AND alert)::INT) AS money_wrongly_blocked"""


def sql(query, tz="UTC", weighted=False, threshold=0.5):
    db = duckdb.connect()
    db.register("payments", PAYMENTS)
    db.sql(f"SET TimeZone = '{tz}'")
    db.sql(
        f"CREATE VIEW p AS SELECT *, score >= {threshold} AS alert, {'weight' if weighted else 1} AS w FROM payments"
    )
    return db.sql(query).pl()


def assert_same(ours, theirs):
    assert ours["window_start"].cast("int64").to_pylist() == theirs["start"].to_list()
    assert ours["country"].to_pylist() == theirs["country"].to_list()
    for name in theirs.columns[2:]:
        np.testing.assert_allclose(
            ours[name].to_numpy(), theirs[name].cast(float), 1e-9, err_msg=name
        )


@pytest.mark.parametrize("tz", ["UTC", "Europe/Paris", "America/Santiago"])
@pytest.mark.parametrize(
    ("every", "part"), [("1d", "day"), ("1w", "week"), ("1mo", "month"), ("1q", "quarter")]
)
@pytest.mark.parametrize(("weighted", "threshold"), [(False, None), (True, 0.31)])
def test_periods_equal_sql(every, part, tz, weighted, threshold):
    ours = counted(PAYMENTS, weighted).metrics(every, ["country"], tz, threshold=threshold)
    query = f"""SELECT epoch_us(date_trunc('{part}', ts::TIMESTAMP)::TIMESTAMPTZ) AS start, country, {SUMS}
        FROM p GROUP BY 1, 2 ORDER BY 1, 2"""
    assert_same(ours, sql(query, tz, weighted, threshold or 0.5))


@pytest.mark.parametrize("tz", ["UTC", "Europe/Paris"])
def test_rolling_windows_equal_sql(tz):
    timeline = counted(PAYMENTS, weighted=True)
    query = f"""SELECT epoch_us(day::TIMESTAMPTZ) AS start, country, {SUMS}
        FROM (SELECT DISTINCT ts::DATE AS day FROM p) JOIN p ON ts::DATE BETWEEN day - 6 AND day
        GROUP BY 1, 2 ORDER BY 1, 2"""
    assert_same(timeline.metrics("1d", "country", tz, rolling="7d"), sql(query, tz, weighted=True))


def test_a_rolling_sum_looks_back_past_the_start():
    timeline = counted(PAYMENTS)
    (row,) = timeline.metrics("1d", rolling="7d", start="2026-04-10", end="2026-04-11").to_pylist()
    assert row["tp"] == timeline.matrix("2026-04-04", "2026-04-11").tp


def test_an_hour_that_comes_twice_is_two_periods():
    timeline = Timeline("30m")
    timeline.update_many(
        [1] * 4, [1] * 4, time=[f"2026-10-25T{t}Z" for t in ("00:10", "00:40", "01:10", "02:10")]
    )
    assert timeline.metrics("1h", tz="Europe/Paris")["n"].to_pylist() == [2, 1, 1]


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"every": "1d", "tz": "Asia/Kolkata"}, "cannot be summed exactly"),
        ({"every": "30m"}, "do not add up"),
        ({"every": "1d", "tz": "Paris"}, "tz is 'Paris'"),
        ({"every": "1w", "rolling": "10d"}, "whole number"),
        ({"as_of": "2026-03-02T09:30Z"}, "use 2026-03-02T09:00:00Z or 2026-03-02T10:00:00Z"),
        ({"age": "36h"}, "whole days"),
        ({"by": ["shop"]}, "'shop' is not a segment"),
        ({"threshold": 0.12345}, "not an edge"),
    ],
)
def test_what_cannot_be_exact_is_refused(choices, message):
    with pytest.raises(ValueError, match=message):
        counted(PAYMENTS[:50]).metrics(**choices)


def test_finer_windows_give_kolkata_days():
    table = counted(PAYMENTS, every="30m").metrics("1d", "country", "Asia/Kolkata")
    query = f"SELECT epoch_us(ts::DATE::TIMESTAMPTZ) AS start, country, {SUMS} FROM p GROUP BY 1, 2 ORDER BY 1, 2"
    assert_same(table, sql(query, "Asia/Kolkata"))


def test_intervals_are_those_of_the_matrix():
    timeline = counted(PAYMENTS, weighted=True)
    (row,) = timeline.metrics("all").to_pylist()
    assert (row["recall_low"], row["recall_high"]) == pytest.approx(
        timeline.matrix().interval("recall")
    )


def test_many_classes_have_a_row_each():
    labels = ["ok", "fraud", "abuse"]
    truth, prediction = np.random.default_rng(0).choice(labels, (2, 400))
    timeline = Timeline(labels=labels)
    timeline.update_many(
        truth, prediction, time=[T0 + dt.timedelta(days=i % 2) for i in range(400)]
    )
    table = timeline.metrics("1d", rolling="2d")[3:]
    expected = sk.multilabel_confusion_matrix(truth, prediction, labels=labels).reshape(3, 4)
    assert table["label"].to_pylist() == labels
    assert np.array_equal(np.transpose([table[k] for k in ("tn", "fp", "fn", "tp")]), expected)
    with pytest.raises(ValueError, match="two classes"):
        timeline.update("ok", y_score=0.3, time=T0)
