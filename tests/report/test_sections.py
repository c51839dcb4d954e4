import re

import numpy as np
import pytest
from report.counted import add, month
from sklearn import metrics

from streamcm import Timeline
from streamcm.report.contents import Contents, Visit


def ranked(shown, order):
    """The segments' names, as the page's script would order them."""
    section = shown.root.find(".//section[@class='segments']")
    at = [option.get("value") for option in section.iter("option")].index(order)
    rows = sorted(
        section.iterfind(".//tbody/tr"), key=lambda row: int(row.get("data-places").split()[at])
    )
    return [row.find(".//bdi").text for row in rows]


def test_a_new_segment_cannot_hide_behind_its_missing_chargebacks(page, payments):
    shown = page(payments.timeline(), last="10d")
    assert ranked(shown, "recall")[0] == ranked(shown, "money_missed")[0] == "NEW"
    ends = re.match(r"NEW \S+ expected ([\d,]+)–([\d,]+)", shown.rows("segments")[0]).groups()
    low, high = (int(end.replace(",", "")) for end in ends)
    missed = payments.is_fraud & (payments.score < 0.5) & (payments.country == "NEW")
    truth = payments.amount[missed & payments.between(80, 90)].sum()
    assert truth / 2 < low < truth < high < 3 * truth


@pytest.mark.parametrize(
    "choices", [{"last": "53h"}, {"start": "2026-02-20T05:00", "end": "2026-03-20T17:00"}]
)
def test_the_segments_have_the_figures_of_metrics(payments, choices):
    timeline = payments.timeline(85.3, every="1h")
    segments = Contents(timeline, Visit(), **choices).segments("country")
    expected = timeline.metrics("all", ["country"], **choices).drop_columns("country").to_pylist()
    for segment, row in zip(segments, expected, strict=True):
        assert segment.row == {
            k: pytest.approx(v) if type(v) is float else v for k, v in row.items()
        }


def test_the_merchant_with_most_of_the_missed_money_leads_and_all_are_there(page):
    timeline = Timeline(by=["merchant"])
    for number in range(30):
        tp, fn, amount = (90, 10, 5220) if number == 17 else (30, 70, 10)
        amounts = np.full(100, amount)
        add(timeline, "2026-03-02", tp, fn, amount=amounts, segment={"merchant": number})
    shown = page(timeline)
    assert shown.rows("segments")[0].startswith("17 52,200 72.0% of all")
    assert ranked(shown, "recall")[-1] == "17"
    assert len(shown.rows("segments")) == 30


def test_tiny_segments_do_not_lead_by_bad_luck(page):
    timeline = Timeline(by=["shop"])
    shops = np.repeat(np.arange(300), 2)
    timeline.update_many(
        np.ones(600, int), shops % 3 > np.tile([0, 1], 300), time="2026-03-02",
        segment={"shop": shops},
    )  # fmt: skip
    add(timeline, "2026-03-02", tp=300, fn=700, segment={"shop": "bad"})
    add(timeline, "2026-03-02", tp=6000, fn=4000, segment={"shop": "good"})
    names = ranked(page(timeline), "recall")
    assert names[0] == "bad" and "good" not in names[:10]


@pytest.mark.parametrize("name", ["status", "label", "money_missed", "time", "segment", "level"])
def test_a_segment_may_have_any_name(page, name):
    timeline = Timeline("1d", [name])
    for value, tp in (("provisional", 1), ("b", 3)):
        add(timeline, "2026-03-02", tp, 4 - tp, segment={name: value})
    assert [row.split()[:2] for row in page(timeline).rows("segments")] == [
        ["provisional", "25.0%"],
        ["b", "75.0%"],
    ]


def test_many_classes_get_their_own_figures_and_the_most_confused_pairs(page):
    y_true, y_pred = list("aaaaabbbcc"), list("aabbbbbbca")
    timeline = Timeline(labels=["a", "b", "c"])
    timeline.update_many(y_true, y_pred, time="2026-03-02", amount=np.arange(1, 11))
    shown = page(timeline)
    assert f"{metrics.accuracy_score(y_true, y_pred):.1%}" in shown.card("accuracy")
    macro = metrics.recall_score(y_true, y_pred, average="macro")
    assert f"{macro:.1%}" in shown.card("macro_recall")
    assert shown.card("money_misclassified") == f"Money misclassified {3 + 4 + 5 + 10}"
    assert shown.rows("classes")[0].startswith(f"a 5 {3 + 4 + 5} 40.0%")
    assert shown.rows("confused")[0] == "a → b 3 60.0%"


def test_each_model_and_class_has_its_own_charts_under_its_whole_name(page):
    labels = ["genuine", "account takeover", "first-party misuse"]
    models = [f"gradient-boosted-trees-2026-{month}-with-device-features" for month in ("01", "03")]
    timeline = Timeline("1d", labels=labels)
    for day in range(1, 6):
        for model in models:
            timeline.update_many(labels, labels, time=f"2026-03-0{day}", model=model)
    section = ".//section[@id='over-time']"
    shown = page(timeline)
    assert shown.texts(f"{section}/h3") == [f"Model {m}, class {c}" for m in models for c in labels]
    assert len(shown.texts(f"{section}//figure")) == 12


def test_a_chart_has_its_values_as_a_table(page):
    timeline = add(month(9, tp=8, fn=2), "2026-03-10", tp=1, fn=1)
    rows = page(timeline).texts(".//details[@id='quality-1-1-table']//tbody/tr")
    assert rows[0] == "1 March 2026 80.0% (49.0–94.3%)"  # Wilson's, for 8 of 10
    assert len(rows) == 10 and rows[-1].startswith("10 March 2026 50.0%")


def test_periods_that_are_too_many_to_draw_give_way_to_longer_ones(page):
    timeline = add(month(timeline=Timeline(), tp=1), "2026-04-12", tp=1)
    text = page(timeline, every="1h").text(".//section[@id='over-time']")
    assert "by day" in text and "too many to draw" in text


def test_models_that_ran_side_by_side_are_compared(page):
    timeline = month(
        timeline=month(model="old", tp=60, fn=40, fp=9), model="new", tp=80, fn=20, fp=12
    )
    text = page(timeline).text(".//section[@class='comparison']")
    assert re.match(r"old against new : worse .* Recall −20.0 points", text)


def test_predictions_with_only_dates_fill_their_days(page):
    shown = page(month(timeline=Timeline("1h"), tp=8, fn=2))
    assert shown.texts(".//details[@id='volume-1-1-table']//tbody/tr")[-1] == "30 March 2026 10"
