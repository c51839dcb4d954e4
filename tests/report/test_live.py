import csv
import io
import json
import re

import numpy as np
import pytest
from report.counted import add, month

from streamcm import Monitor, Store, Timeline
from streamcm.report.data import TABLES

HOSTILE = "=1+1 & <b>"


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    """Each day, each shop has 100 frauds, whose amounts are their numbers. Recall is 80%, but it
    is 30% in the last shop from 28 March."""
    store, shops = Store(tmp_path_factory.mktemp("live") / "s.cm"), np.array(["a", None, HOSTILE])
    day, shop, number = (each.ravel() for each in np.indices((30, 3, 100)))
    is_caught = number < np.where((shop == 2) & (day >= 27), 30, 80)
    ids = [f"tx-{d}-{s}-{n}" for d, s, n in zip(day, shop, number, strict=True)]
    time = np.datetime64("2026-03-01") + day.astype("m8[D]")
    with Monitor(store, every="1d", by=["shop"], threshold=0.5, model="v7") as monitor:
        monitor.log_predictions(
            ids, y_score=is_caught * 0.8 + 0.1, time=time, amount=number,
            segment={"shop": shops[shop]},
        )  # fmt: skip
        monitor.log_labels(ids, np.ones(len(ids), int), time)
    return store


def table(visitor, target):
    return list(csv.DictReader(io.StringIO(visitor.fetch(target)[1])))


def test_the_page_says_when_it_was_read_and_how_old_the_data_is(store, serve):
    today = np.datetime64("now", "D")
    timeline = Timeline("1d")
    for age in range(27, 57):
        add(timeline, today - np.timedelta64(age, "D"), tp=80, fn=20)
    store.write(timeline)
    shown = serve(store).page()
    assert shown.verdict == "Out of date No prediction has come for 26 days."
    ages = r"Read on .+ UTC Newest prediction: 26 days old Newest label: 26 days old"
    assert re.fullmatch(ages, shown.text(".//p[@id='freshness']"))
    assert serve(store, max_lag="30d").page().verdict.startswith("All right")


def test_the_address_chooses_the_view_and_the_form_shows_it(logged, serve):
    shown = serve(logged, last="28d").page("/?last=7d&every=1w&where.shop=a&utm_source=mail")
    assert "24 to 30 March 2026 CSV 700 predictions" in shown.text()
    chosen = [each.get("value") for each in shown.root.iter("option") if "selected" in each.attrib]
    assert chosen == ["7d", "1w", "a"]
    assert "utm_source" not in shown.html


def test_a_segment_leads_to_its_explanation_and_its_payments(logged, serve):
    visitor = serve(logged, ids=True)
    shown = visitor.page(visitor.page("/?last=3d").link(HOSTILE))
    assert f"Only shop {HOSTILE}" in shown.text()
    assert "Recall fell from 80% to 30%" in shown.text(".//section[@id='causes']")
    payments = shown.texts(".//section[@id='payments']//tbody/tr")
    assert {row.split()[0] for row in payments[:3]} == {f"tx-{day}-2-99" for day in (27, 28, 29)}


def test_an_alarm_leads_to_its_explanation_and_ids_need_the_option(logged, serve):
    visitor = serve(logged)
    shown = visitor.page(visitor.page().link("Recall of model v7 has fallen"))
    causes = shown.text(".//section[@id='causes']")
    assert f"from 80% to 30% where shop is {HOSTILE}" in causes
    assert len(shown.texts(".//section[@id='payments']//tbody/tr")) == 50
    for path in ("", "data.json", "payments.csv"):
        text = visitor.fetch(f"/{path}?outcome=fn&ids=1")[1]
        assert "99.0" in text and "tx-" not in text


def test_the_missing_value_of_a_segment_can_be_chosen(logged, serve):
    (row,) = table(serve(logged), "/now.csv?last=2d&where.shop=(none)")
    assert (row["n"], row["recall"]) == ("200", "0.8")


def test_the_segment_that_the_server_was_given_cannot_be_left(logged, serve):
    visitor = serve(logged, where={"shop": "a"}, ids=True)
    for target in ("/?where.shop=(none)&outcome=fn", "/data.json?where.shop=", "/?last=x"):
        assert not re.search(r"=1\+1|tx-\d+-[12]-", visitor.fetch(target)[1])


def test_json_and_csv_have_the_figures_of_the_page(logged, serve):
    visitor = serve(logged)
    document = json.loads(visitor.fetch("/data.json?last=3d")[1])
    assert set(TABLES) < set(document) and document["status"] == "alarm"
    assert document["now"][0]["recall"] == pytest.approx((80 + 80 + 30) / 300)
    assert document["now"][0]["window_start"] == "2026-03-28T00:00:00Z"
    missed = {row["segment"]: row["money_missed"] for row in document["segments"]}
    assert missed[HOSTILE] == 3 * sum(range(30, 100)) and missed[None] == 3 * sum(range(80, 100))
    rows = table(visitor, "/segments.csv?last=3d")
    assert {row["segment"]: float(row["recall"]) for row in rows}[f"'{HOSTILE}"] == 0.3


def test_what_the_page_calls_unknown_is_null_in_the_data(store, serve):
    timeline = Timeline()
    timeline.update_many([1, None], [1, 0], time="2026-03-02")
    store.write(timeline)
    visitor = serve(store)
    (now,) = json.loads(visitor.fetch("/data.json")[1])["now"]
    assert (now["recall"], now["recall_note"]) == (None, "no passed payment has a label")
    assert {visitor.fetch(f"/{name}.csv")[0] for name in TABLES} == {200}


def test_a_typed_threshold_becomes_a_stop(logged, serve):
    rows = table(serve(logged), "/thresholds.csv?threshold=0.237")
    assert "0.237" in [row["threshold"] for row in rows]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("model=v9", "there is no model 'v9'"),
        ("last=<b>", "last is '<b>'"),
        ("where.town=x", "'town' is not a segment"),
        ("where.shop=z", "there is no shop 'z'"),
        ("explain=x", "expected one of recall"),
        ("since=x", "since is 'x'"),
    ],
)
def test_an_error_page_has_a_way_back_and_the_known_values(logged, serve, query, cause):
    shown = serve(logged).page(f"/?{query}", 400)
    assert cause in shown.text() and shown.link("Back to the report") == "/"
    assert {"v7", HOSTILE} <= set(shown.texts(".//code"))


def test_it_is_read_afresh_and_outlasts_an_unreadable_store(store, serve):
    visitor = serve(store)
    assert "there is no streamcm store" in visitor.page(status=503).text()
    assert "streamcm_store_up 0" in visitor.fetch("/metrics")[1]
    store.write(month(1, tp=3, fn=1))
    assert "75.0%" in visitor.page().card("recall")
    store.write(month(1, tp=1, fn=3))
    assert "50.0%" in visitor.page().card("recall")
    assert 'streamcm_rows{model="",outcome="tp"} 4.0' in visitor.fetch("/metrics")[1]


def test_a_store_with_no_ids_says_why_it_lists_no_payments(store, serve):
    store.write(month(1, tp=3, fn=1))
    assert "only for a store that has ids" in serve(store).page("/?outcome=fn").text()
