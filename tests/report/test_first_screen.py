import re

import numpy as np
import pytest
from report.counted import add, month

import streamcm
from streamcm import Timeline


def headline(card):
    return float(re.search(r"([\d.]+)%", card)[1]) / 100


def test_it_has_the_period_the_ratios_and_the_money(page):
    amounts = [10] * 80 + [100] * 20 + [7] * 20
    shown = page(add(Timeline("1d"), "2026-03-02", 80, 20, 20, amount=amounts), currency="EUR")
    assert shown.text(".//section[@class='headline']/h2") == "2 March 2026 120 predictions"
    assert shown.card("recall") == "Recall 80.0% 71.1–86.7%"  # Wilson's, for 80 of 100
    money = "Money missed, EUR 2,000 Money caught 800 Wrongly blocked 140"
    assert shown.card("money_missed") == money


def test_the_headline_is_since_the_fall_and_the_long_average_comes_last(page):
    timeline = month(26, tp=80, fn=20)
    for day in range(27, 31):
        add(timeline, f"2026-03-{day}", tp=50, fn=50)
    shown = page(timeline)
    assert shown.verdict == "Alarm Recall has fallen from 80% to 50% since 27 March 2026."
    assert shown.text(".//section[@class='headline']/h2").startswith("27 to 30 March 2026")
    assert "“Usual” is 1 to 26 March 2026." in shown.text()
    assert re.fullmatch(r"Recall 50.0% \S+ 30.0 points below the usual 80.0%", shown.card("recall"))
    assert "Recall fell from 80% to 50% overall." in shown.text(".//section[@id='causes']")
    assert "Alarm raised on 28 March 2026." in shown.text(".//section[@id='alarms']")
    before, _, after = shown.text().partition("The whole period")
    assert "76.0%" in after and "76.0%" not in before


def test_a_small_change_is_called_noise(page):
    timeline = add(add(Timeline("1d"), "2026-03-01", tp=8, fn=2), "2026-03-02", tp=7, fn=3)
    assert page(timeline).card("recall").endswith("Within noise of the usual 80.0%")


def test_a_period_that_is_over_is_not_blamed_for_a_later_fall(page):
    timeline = add(month(28, tp=80, fn=20), "2026-03-29", tp=50, fn=50)
    assert page(timeline, end="2026-03-25").verdict.startswith("All right, at the end of the")


def test_the_verdict_takes_the_settings_of_check(page):
    assert "under the floor of 90%" in page(month(tp=80, fn=20), min_recall=0.9).verdict


def test_a_provisional_recall_is_given_as_expected(page, payments):
    shown = page(payments.timeline(), last="10d")
    assert "% expected" in shown.card("recall")
    assert headline(shown.card("recall")) == pytest.approx(payments.recall(80, 90), abs=0.04)
    missed = payments.between(80, 90) & payments.is_fraud & (payments.score < 0.5)
    money = re.match(r"Money missed ([\d,]+) expected", shown.card("money_missed"))[1]
    assert int(money.replace(",", "")) == pytest.approx(payments.amount[missed].sum(), rel=0.15)


def test_missing_chargebacks_do_not_pass_for_an_improvement(page, payments):
    assert "Within noise" in page(payments.timeline(75), last="25d").card("recall")


def test_too_little_history_gives_no_recall(page, payments):
    card = page(payments.timeline(4), last="2d").card("recall")
    assert card.startswith("Recall Not known Labels are still to come, and there is too little")


@pytest.mark.parametrize("settings", [{}, {"presume": 0, "matures": "5d"}])
def test_labels_on_alerts_alone_give_no_recall_anywhere(page, settings):
    timeline = Timeline("1d", ["shop"], threshold=0.5, **settings)
    for day in range(1, 31):
        timeline.update_many(
            [1] * 40 + [0] * 10 + [None] * 500, y_score=[0.9] * 50 + [0.1] * 500,
            amount=np.full(550, 3), time=f"2026-03-{day:02}", segment={"shop": ["a", "b"] * 275},
        )  # fmt: skip
    shown = page(timeline)
    assert shown.verdict.startswith("Cannot be judged")
    assert shown.card("recall") == "Recall Not known No passed payment has a label."
    assert shown.card("precision").startswith("Precision 80.0%")
    assert shown.card("money_missed").startswith("Money missed Not known")
    assert "not known missed" in shown.text(".//section[@class='matrix']")
    assert not re.search(r"100\.0% (?!of the alerts)|\b0 missed", shown.text())


def test_a_first_day_with_no_labels_blames_no_alert(page):
    timeline = Timeline(threshold=0.5, presume=0, matures="90d")
    timeline.update_many(None, y_score=[0.9, 0.1] * 50, amount=[112] * 100, time="2026-03-02")
    shown = page(timeline)
    assert shown.card("precision") == "Precision Not known No alert has been reviewed yet."
    assert "Wrongly blocked not known" in shown.card("money_missed")
    assert "not known wrongly blocked" in shown.text(".//section[@class='matrix']")
    assert not re.search(r"\b0\.0%|5,600", shown.text())


def test_lopsided_labels_give_no_recall(page):
    timeline = Timeline("1d")
    for day in range(1, 31):
        y_true = [1] * 40 + [0] * 10 + [1] * 2 + [0] * 48 + [None] * 450
        timeline.update_many(y_true, [1] * 50 + [0] * 500, time=f"2026-03-{day:02}")
    card = page(timeline).card("recall")
    assert card.startswith("Recall Not known Alerts and other rows are labelled at very different")


def test_a_segment_is_not_all_right_while_its_whole_model_is_in_alarm(page):
    timeline = Timeline("1d", ["country"])
    for day in range(1, 31):
        time, caught = f"2026-03-{day:02}", 800 if day < 28 else 500
        add(timeline, time, tp=caught, fn=1000 - caught, segment={"country": "DE"})
        add(timeline, time, tp=4 if day < 28 else 3, fn=1 + (day >= 28), segment={"country": "LU"})
    shown = page(timeline, where={"country": "LU"})
    assert shown.verdict.startswith("Warning The whole model is in alarm.")
    assert "Only country LU" in shown.text()
    assert shown.text(".//section[@class='headline']/h2").startswith("28 to 30 March 2026")


def test_a_silent_store_is_out_of_date(page):
    shown = page(month(tp=80, fn=20), as_of="2026-04-26")
    assert shown.verdict == "Out of date No prediction has come for 26 days."
    ages = "Newest prediction: 26 days old Newest label: 26 days old"
    assert shown.text(".//p[@id='freshness']") == ages


def test_a_new_model_stands_against_the_one_that_it_replaced(page):
    timeline = month(20, model="v1", tp=80, fn=20)
    for day in range(21, 31):
        add(timeline, f"2026-03-{day}", tp=50, fn=50, model="v2")
    shown = page(timeline, last="7d")
    assert "“Usual” is the model before, v1 , from 1 to 20 March 2026." in shown.text()
    assert "30.0 points below the usual 80.0%" in shown.card("recall")


def test_models_are_never_pooled(page):
    timeline = add(Timeline(), "2026-03-02", tp=9, fn=1, model="v7")
    add(timeline, "2026-03-02", tp=5, fn=5)
    shown = page(timeline)
    assert list(map(headline, shown.texts(".//div[@data-figure='recall']"))) == [0.9, 0.5]
    assert "70.0%" not in shown.text()
    assert "50.0%" not in page(timeline, model="v7").text()


def test_stray_times_are_left_out_and_counted(page):
    shown = page(add(add(month(tp=8, fn=2), "1970-01-01", fn=1), "2099-01-01", fn=1))
    assert shown.texts(".//p[@class='about']")[0] == "1 to 30 March 2026"
    assert "Left out: 2 predictions" in shown.text()


def test_unmatched_labels_are_shown(page, store):
    with streamcm.Monitor(store, threshold=0.5) as monitor:
        monitor.log_prediction(id="a", y_score=0.9, time="2026-03-02")
        monitor.log_labels(["a", "b", "c"], [1, 1, 1], "2026-03-03")
    assert "2 labelled ids have no prediction" in page(store).text()


@pytest.mark.parametrize(
    "options", [{}, {"last": "7d"}, {"end": "2020-01-01"}, {"as_of": "2020-01-01"}]
)
def test_no_data_is_never_all_right(page, options):
    timeline = month(tp=8, fn=2) if "2020-01-01" in options.values() else Timeline()
    shown = page(timeline, **options)
    assert shown.verdict == "Cannot be judged There are no predictions to report."
    assert not shown.texts(".//section")


@pytest.mark.parametrize(("labels", "figure"), [([0, 1], "recall"), ([0, 1, 2], "accuracy")])
def test_rows_that_weigh_nothing_have_no_ratios(page, labels, figure):
    timeline = add(Timeline(labels=labels), "2026-03-01", tp=1, w=[0])
    assert "Not known" in page(timeline).card(figure)
