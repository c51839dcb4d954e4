import csv
import datetime as dt
import functools
import io
import json
import re

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import streamcm
from benchmarks import explain as benchmark
from benchmarks.worlds import at
from streamcm import InputError, Timeline, explain

SINCE, DAYS = 70, 84


def payments(*, only=None, weaker=0, fraud=1, threshold=0.5, model="v1", seed=0):
    """Simulated. From SINCE on, `only` one country, or all, has weaker scores or other fraud."""
    random, size = np.random.default_rng(seed), DAYS * 600
    day, country = random.random(size) * DAYS, random.choice(["DE", "ES", "FR"], size)
    is_after = day >= SINCE
    is_hit = is_after & (only is None or country == only)
    is_fraud = random.random(size) < 0.12 * np.where(is_hit, fraud, 1)
    logit = random.normal(0, 1.3, size) + np.where(is_fraud, 1 - weaker * is_hit, -3)
    score = 1 / (1 + np.exp(-logit))
    alert = score >= np.where(is_after, threshold, 0.5)
    dispute = np.where(is_fraud, random.lognormal(np.log(12), 0.6, size).clip(0, 55), np.inf)
    return {
        "day": day,
        "country": country,
        "channel": random.choice(["app", "web"], size),
        "model": np.where(is_after, model, "v1"),
        "is_fraud": is_fraud,
        "score": score,
        "alert": alert,
        "amount": random.lognormal(4, 1, size),
        "labelled": day + np.where(alert, random.exponential(0.2, size), dispute),
    }


@functools.cache
def world(late=True, reviews_until=DAYS, disputes_until=DAYS, **changes):
    rows, parts = payments(**changes), []
    is_known = rows["labelled"] < np.where(rows["alert"], reviews_until, disputes_until)
    rows["truth"] = np.where(is_known | (not late), rows["is_fraud"], np.nan)
    rows["labelled"] = np.where(is_known, rows["labelled"], np.nan) if late else rows["day"]
    for model in np.unique(rows["model"]):
        own = {name: values[rows["model"] == model] for name, values in rows.items()}
        settings = {"matures": "60d", "presume": 0} if late else {}
        parts.append(Timeline("1d", by=["country", "channel"], model=str(model), **settings))
        parts[-1].update_many(
            own["truth"],
            own["alert"],
            y_score=own["score"],
            time=at(own["day"]),
            label_time=at(own["labelled"]),
            segment={name: own[name] for name in ("country", "channel")},
            amount=own["amount"],
        )
    return streamcm.merge(parts)


def explained(timeline, **choices):
    return explain(timeline, at(SINCE), **choices).to_pylist()


def circumstances(timeline):
    return {row["cause"]: row for row in explained(timeline) if row["metric"] is None}


def test_the_parts_add_up_to_the_change_that_sql_finds():
    changes = {"only": "FR", "weaker": 2.5, "fraud": 1.3}
    table = pa.table(payments(**changes))
    periods = duckdb.from_arrow(table).query(
        "payments",
        f"""SELECT avg(alert::INT) FILTER (is_fraud), avg(is_fraud::INT) FILTER (alert),
                   sum(alert::INT) / count(DISTINCT floor(day)),
                   sum(amount) FILTER (is_fraud AND NOT alert) / count(DISTINCT floor(day))
            FROM payments WHERE day >= {SINCE - 56} GROUP BY day >= {SINCE} ORDER BY day >= {SINCE}""",
    )
    rows = explained(world(late=False, **changes))
    names = "recall", "precision", "alerts", "money_missed"
    for name, before, after in zip(names, *periods.fetchall(), strict=True):
        parts = [row for row in rows if row["metric"] == name]
        assert "FR" in {row["country"] for row in parts}
        assert (parts[0]["metric_before"], parts[0]["metric_after"]) == pytest.approx(
            (before, after)
        )
        assert sum(row["change"] for row in parts) == pytest.approx(after - before)
        assert sum(row["share"] for row in parts) == pytest.approx(1)


def test_under_late_labels_the_parts_add_up_to_the_change_in_expected_recall():
    timeline = world(only="FR", weaker=1.5)
    parts = [row for row in explained(timeline) if row["metric"] == "recall"]
    before, after = (
        timeline.metrics("all", start=at(start), end=at(end))["recall_expected"][0].as_py()
        for start, end in ((SINCE - 56, SINCE), (SINCE, DAYS))
    )
    assert sum(row["change"] for row in parts) == pytest.approx(after - before, abs=1e-4)
    rows = payments(only="FR", weaker=1.5)
    final = rows["alert"][rows["is_fraud"] & (rows["day"] >= SINCE) & (rows["country"] == "FR")]
    assert (parts[0]["segment"], parts[0]["provisional"]) == ("country is FR", True)
    assert parts[0]["after"] == pytest.approx(final.mean(), abs=0.08)


def by_country(before, after):
    """Ten days of each period, from {country: (positives, caught)} a day."""
    timeline = Timeline("1d", by="country")
    for day in range(20):
        for country, (positives, caught) in (before if day < 10 else after).items():
            y_pred = np.arange(positives) < caught
            timeline.update_many(
                [1] * positives, y_pred, time=at(day), segment={"country": country}
            )
    return timeline


def test_traffic_that_moves_to_a_weak_segment_is_told_from_getting_worse_there():
    before = {"DE": (100, 80), "ES": (100, 80), "FR": (50, 10)}
    moved, worse = (
        explain(by_country(before, before | {"FR": fr}), at(10), metric="recall").to_pylist()[0]
        for fr in ((200, 40), (50, 0))
    )
    assert (moved["cause"], moved["country"], moved["share"]) == ("mix", "FR", pytest.approx(1))
    assert moved["change"] == pytest.approx(200 / 400 - 170 / 250)
    assert (worse["cause"], worse["country"], worse["share"]) == ("rate", "FR", pytest.approx(1))
    assert worse["message"] == "Recall fell from 20% to 0% where country is FR."


def test_a_segment_that_is_new_or_has_no_value_is_named():
    before = {"DE": (100, 80), "ES": (100, 80)}
    first = explain(by_country(before, before | {None: (50, 5)}), at(10)).to_pylist()[0]
    assert (first["cause"], first["segment"], first["before"]) == ("mix", "country is missing", 0)


@pytest.mark.parametrize("cause", benchmark.CAUSES)
def test_a_planted_cause_comes_first_and_an_even_change_names_no_segment(cause):
    assert sum(benchmark.is_right(seed, cause) for seed in range(500, 505)) >= 4


def test_a_steady_model_has_nothing_to_explain():
    rows = explained(world())
    assert not any(row["segment"] or row["metric"] is None for row in rows)


def test_a_new_threshold_is_named_and_is_no_slide_of_the_scores():
    (cause, row), *others = circumstances(world(threshold=0.7)).items()
    assert (cause, row["before"], row["after"], others) == ("threshold", 0.5, 0.7, [])


def test_a_new_model_is_set_against_the_one_that_it_replaced():
    causes = circumstances(world(model="v2", weaker=1))
    assert list(causes) == ["model"]
    assert causes["model"]["message"].startswith("Model v2 took over from model v1")


def test_the_scores_of_catches_tell_a_weaker_model_from_less_fraud():
    weaker, less = (circumstances(w)["scores"] for w in (world(weaker=1), world(fraud=0.5)))
    assert "points to a weaker model" in weaker["message"]
    assert "points to less fraud" in less["message"]
    assert weaker["after"] < weaker["before"] - 0.05 < less["after"]


@pytest.mark.parametrize(
    ("stopped", "feed"), [("reviews_until", "alerts"), ("disputes_until", "unalerted rows")]
)
def test_a_late_feed_is_named_and_not_taken_for_less_fraud(stopped, feed):
    causes = circumstances(world(**{stopped: DAYS - 8}))
    assert list(causes) == ["labels"]
    assert causes["labels"]["message"].startswith(f"No labels on {feed} have come since")


def test_any_two_periods_can_be_compared_in_either_order():
    timeline = world(late=False, only="FR", weaker=2.5, fraud=1.3)
    early, late = (at(20), at(40)), (at(SINCE), at(DAYS))
    forth, back = (
        explain(timeline, baseline=first, start=second[0], end=second[1], metric="recall")
        for first, second in ((early, late), (late, early))
    )
    assert forth["segment"][0].as_py() == back["segment"][0].as_py() == "country is FR"
    assert forth["change"][0].as_py() == pytest.approx(-back["change"][0].as_py())


def test_by_and_where_narrow_the_search():
    timeline = world(only="FR", weaker=1.5)
    assert not any(row["segment"] for row in explained(timeline, by="channel", metric="recall"))
    first = explained(timeline, where={"country": "FR"})[0]
    own = timeline.metrics("all", start=at(SINCE), where={"country": "FR"})["recall_expected"]
    assert (first["segment"], first["metric_after"]) == (None, pytest.approx(own[0].as_py()))


def test_one_class_of_many_is_explained():
    timeline = Timeline("1d", labels=["a", "b", "c"], by="shop")
    for day, shop in np.ndindex(20, 3):
        right = 20 if day >= 10 and shop == 2 else 80
        y_pred = ["b"] * right + ["c"] * (100 - right)
        timeline.update_many(["b"] * 100, y_pred, time=at(day), segment={"shop": shop})
    with pytest.raises(InputError, match="Give `label`"):
        explain(timeline, at(10))
    first = explain(timeline, at(10), label="b")["message"][0].as_py()
    assert first == "Recall fell from 80% to 20% where shop is 2."


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"metric": "f1"}, "metric is 'f1'"),
        ({"by": "city"}, "'city' is not a segment"),
        ({"since": at(500)}, "no model has rows both"),
        ({"since": at(SINCE), "end": at(10)}, "not between the start and the end"),
        ({"since": at(SINCE), "baseline": (at(60), at(75))}, "a period outside the one"),
        ({"since": at(SINCE), "baseline": at(10), "start": at(5)}, "not both"),
    ],
)
def test_bad_choices_are_refused(choices, message):
    with pytest.raises(InputError, match=message):
        explain(world(), **choices)


def test_the_command_explains_the_ongoing_alarm_in_words_and_as_data(store, run):
    store.write(world(only="FR", weaker=1.5))
    text = run("explain fraud.cm").stdout
    assert "points  Recall fell from" in text
    rows = json.loads(run("explain fraud.cm --format json").stdout)
    start = dt.datetime.fromisoformat(rows[0]["start"]).replace(tzinfo=None)
    assert abs(np.datetime64(start) - at(SINCE)) <= np.timedelta64(2, "D")
    assert rows[0]["country"] == "FR"
    lines = csv.DictReader(io.StringIO(run("explain fraud.cm --format csv").stdout))
    assert [line["message"] for line in lines] == [row["message"] for row in rows]
    assert "--since" in run("explain fraud.cm --since 2099-01-01", 2).stderr


def test_a_store_gives_what_its_whole_history_gives(store):
    old = Timeline("1d", by=["country", "channel"], model="v1", matures="60d", presume=0)
    old.update(1, 1, time=at(-400), segment={"country": "DE", "channel": "web"})
    store.write(old + world(only="FR", weaker=1.5))
    for choices in ({"last": "14d"}, {"since": at(SINCE), "baseline": at(-400)}):
        assert explain(store, **choices) == explain(store.read(), **choices)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"only": "FR", "weaker": 2.5}, r"recall fell from 7\d% to about \d+% where country is FR"),
        ({"threshold": 0.8}, "the threshold went from 0.5 to 0.8"),
        ({"model": "v2", "weaker": 1.5}, "model v2 took over from model v1"),
        ({"weaker": 1.5}, "the scores of confirmed catches have slid"),
    ],
)
def test_the_message_of_a_check_carries_the_leading_cause(changes, cause):
    assert re.search(f"Leading cause: {cause}", streamcm.check(world(**changes)).message)


def test_a_fall_in_one_country_is_traced_to_one_of_its_channels():
    timeline = Timeline("1d", by=["country", "channel"])
    for day, country, channel in np.ndindex(33, 3, 2):
        caught = 20 if day >= 30 and (country, channel) == (2, 1) else 80
        segment = {"country": country, "channel": channel}
        timeline.update_many([1] * 100, np.arange(100) < caught, time=at(day), segment=segment)
    alarms = streamcm.check(timeline).alarms.to_pylist()
    causes = {
        row["segment_by"]: row["message"].partition("Leading cause: ")[2]
        for row in alarms
        if row["metric"] == "recall"
    }
    assert causes[None] == "recall fell from 80% to 20% where country is 2 and channel is 1."
    assert causes["country"] == "recall fell from 80% to 20% where channel is 1."
