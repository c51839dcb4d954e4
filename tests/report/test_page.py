import json
import re

import matplotlib
import numpy as np
import pytest
from sklearn import metrics

import streamcm
from streamcm import InputError, Timeline
from streamcm.report import render, wording


def add(timeline, time, tp=0, fn=0, fp=0, tn=0, **more):
    y_true, y_pred = (np.repeat(side, [tp, fn, fp, tn]) for side in ([1, 1, 0, 0], [1, 0, 1, 0]))
    timeline.update_many(y_true, y_pred, time=time, **more)
    return timeline


def month(days=30, **counts):
    timeline = Timeline()
    for day in range(1, days + 1):
        add(timeline, f"2026-03-{day:02}T23:00", **counts)
    return timeline


def stops(page, number=0):
    return json.loads(page.root.findall(".//script[@type='application/json']")[number].text)


def test_the_first_screen_has_the_period_the_ratios_and_the_money(page):
    amounts = [10] * 80 + [100] * 20 + [7] * 20
    found = page(add(Timeline("1d"), "2026-03-02", 80, 20, 20, amount=amounts), currency="EUR")
    assert "2 March 2026 (UTC) 120 predictions" in found.text(".//header")
    assert found.card("recall") == "Recall 80.0% 71.1–86.7%"  # Wilson's, for 80 of 100
    money = found.text(".//div[@class='card money']")
    assert money == "Money, EUR Caught 800 Missed 2,000 Wrongly blocked 140"


def test_the_change_is_from_the_period_of_equal_length_before(page):
    timeline = add(month(23, tp=80, fn=20, fp=20), "2026-03-30T23:00", tp=300, fn=200, fp=75)
    found = page(timeline, last="7d")
    assert "▼ 20.0 points Against 80.0% in the 7 days before" in found.card("recall")
    assert "No change" in found.card("precision")


def test_a_small_change_is_called_noise(page):
    timeline = add(add(Timeline("1d"), "2026-03-01", tp=8, fn=2), "2026-03-02", tp=7, fn=3)
    assert "▼ 10.0 points , within noise Last day: 70.0%" in page(timeline).card("recall")


def test_a_fall_is_the_verdict_and_is_listed(page):
    timeline = add(month(28, tp=80, fn=20), "2026-03-29T23:00", tp=50, fn=50)
    found = page(timeline)
    assert "from 80% to 50%" in found.text(".//div[@class='verdict alarm']")
    assert "Raised on 30 March 2026" in found.text(".//section[@id='alarms']")


def test_a_period_that_is_over_is_not_blamed_for_a_later_fall(page):
    timeline = add(month(28, tp=80, fn=20), "2026-03-29T23:00", tp=50, fn=50)
    found = page(timeline, end="2026-03-25")
    assert "All right, at the end of the period" in found.text(".//div[@class='verdict ok']")


def test_the_verdict_takes_the_settings_of_check(page):
    assert "under the floor of 90%" in page(month(tp=80, fn=20), min_recall=0.9).text()


def test_a_provisional_recall_comes_with_its_expected_value(page, payments):
    card = page(payments.timeline(), last="10d").card("recall")
    expected, so_far = re.match(r"Recall provisional (.+?)% expected \S+ (.+?)% so", card).groups()
    assert float(expected) / 100 == pytest.approx(payments.recall(80, 90), abs=0.04)
    assert float(so_far) / 100 > payments.recall(80, 90) + 0.2


def test_missing_chargebacks_do_not_pass_for_an_improvement(page, payments):
    card = page(payments.timeline(75), last="25d").card("recall")
    assert "within noise" in card
    assert f"Against {payments.recall(25, 50):.1%}" in card


def test_without_an_expected_value_the_reason_is_given_and_nothing_is_compared(page, payments):
    found = page(payments.timeline(4), last="2d")
    assert "No expected value: too little history" in found.card("recall")
    assert "Not compared" in found.card("recall")
    for section in ("segments", "what-if"):
        text = found.text(f".//section[@class='{section}']").lower()
        assert "provisional" in text and "too little history" in text


def test_a_new_segment_cannot_hide_behind_its_missing_chargebacks(page, payments):
    first = page(payments.timeline()).texts(".//section[@class='segments']/table/tr")[0]
    assert first.startswith("country NEW")
    assert float(re.search(r"([\d.]+)% so far", first)[1]) > 60


def test_tiny_segments_do_not_lead_by_bad_luck(page):
    timeline = Timeline(by=["shop"])
    for number in range(500):
        add(timeline, "2026-03-02", tp=number % 3, fn=2 - number % 3, segment={"shop": number})
    add(timeline, "2026-03-02", tp=300, fn=700, segment={"shop": "bad"})
    add(timeline, "2026-03-02", tp=6000, fn=4000, segment={"shop": "good"})
    rows = page(timeline).texts(".//section[@class='segments']/table/tr")
    assert rows[0].startswith("shop bad 1,000 30.0%")
    assert not any("good" in row for row in rows[:10])


def test_models_are_never_pooled(page):
    timeline = add(Timeline(), "2026-03-02", tp=9, fn=1, model="v7")
    add(timeline, "2026-03-02", tp=5, fn=5)
    found = page(timeline)
    assert [text.split()[1] for text in found.texts(".//div[@data-ratio='recall']")] == [
        "90.0%",
        "50.0%",
    ]
    assert len(found.texts(".//section[@id='models']/table/tr")) == 2
    assert "70.0%" not in found.text()
    assert "50.0%" not in page(timeline, model="v7").text()


def test_many_classes_get_their_own_figures_and_the_most_confused_pairs(page):
    y_true, y_pred = list("aaaaabbbcc"), list("aabbbbbbca")
    timeline = Timeline(labels=["a", "b", "c"])
    timeline.update_many(y_true, y_pred, time="2026-03-02")
    found = page(timeline)
    assert f"{metrics.accuracy_score(y_true, y_pred):.1%}" in found.card("accuracy")
    macro = metrics.recall_score(y_true, y_pred, average="macro")
    assert f"{macro:.1%}" in found.card("macro recall")
    assert found.texts(".//section[@class='classes']/table/tr")[0].startswith("a 5 40.0%")
    assert found.texts(".//section[@class='confused']/table/tr")[0] == "a → b 3 60.0%"


@pytest.mark.parametrize("edges", [None, np.linspace(-5, 5, 5001).round(3)])
@pytest.mark.parametrize("labels", [["ok", "fraud"], ["fraud", "ok"]])
def test_the_slider_agrees_with_scikit_learn(page, edges, labels):
    random = np.random.default_rng(0)
    score, w, amount = random.random(400), random.integers(1, 9, 400), random.integers(1, 99, 400)
    truth = np.where(random.random(400) < score, "fraud", "ok").astype(object)
    truth[:50] = None
    timeline = Timeline("1d", labels=labels, pos_label="fraud", threshold=0.5, edges=edges)
    time = np.tile(["2026-03-01", "2026-03-02"], 200)
    timeline.update_many(truth, y_score=score, w=w, amount=amount, time=time)
    found = page(timeline)
    by_edge = {stop[0]: stop for stop in stops(found)}
    assert "sampling weights" in found.text(".//footer")
    for edge in ("0.1", "0.5", "0.87"):
        pair = truth[50:] == "fraud", score[50:] >= float(edge)
        _, fp, fn, tp = metrics.confusion_matrix(*pair, sample_weight=(w * amount)[50:]).ravel()
        _, alerts, recall, _, precision, _, *money = by_edge[edge]
        assert float(alerts) == pytest.approx(w[score >= float(edge)].sum() / 2, abs=0.5)
        assert recall == f"{metrics.recall_score(*pair, sample_weight=w[50:]):.1%}"
        assert precision == f"{metrics.precision_score(*pair, sample_weight=w[50:]):.1%}"
        assert money == [f"{value:,.0f}" for value in (tp, fn, fp)]


def test_rows_without_scores_take_away_the_slider_and_say_so(page):
    timeline = add(Timeline(threshold=0.5), "2026-03-02", tp=3)
    assert "threshold" not in page(timeline).text()
    timeline.update(1, y_score=0.9, time="2026-03-02")
    assert "3 of these 4 predictions came without a score" in page(timeline).text()


def test_stray_times_are_left_out_and_counted(page):
    timeline = month(tp=8, fn=2)
    add(add(timeline, "1970-01-01", fn=1), "2099-01-01", fn=1)
    found = page(timeline)
    assert "1 March 2026, 23:00 to 31 March 2026, 00:00" in found.text(".//header")
    assert "Left out: 2 predictions" in found.text()


def test_unmatched_labels_are_shown(page, tmp_path):
    with streamcm.Monitor(tmp_path / "s.cm", threshold=0.5) as monitor:
        monitor.log_prediction(id="a", y_score=0.9, time="2026-03-02")
        monitor.log_labels(["a", "b", "c"], [1, 1, 1], "2026-03-03")
    assert (
        "2 labelled ids have no prediction" in page(streamcm.Store(tmp_path / "s.cm").read()).text()
    )


@pytest.mark.parametrize(
    "options", [{}, {"last": "7d"}, {"end": "2020-01-01"}, {"as_of": "2020-01-01"}]
)
def test_no_data_is_never_all_right(page, options):
    timeline = month(tp=8, fn=2) if "2020-01-01" in options.values() else Timeline()
    found = page(timeline, **options)
    assert "no predictions" in found.text(".//div[@class='verdict insufficient']")
    assert not found.texts(".//section")


def test_predictions_with_no_labels_have_no_ratios(parse):
    timeline = Timeline(threshold=0.5)
    timeline.update_many(None, y_score=[0.9, 0.1], time=["2026-03-01", "2026-03-09"])
    found = parse(render(timeline))
    assert found.card("recall") == "Recall – No positive has a label."
    assert "0 of 2 predictions have a label" in found.text()
    assert not found.texts(".//section[@id='over-time']")


def test_as_of_gives_the_same_bytes_whatever_comes_later(payments):
    first = render(payments.timeline(70), as_of="2026-03-12")
    later = payments.timeline(100)
    later.update(1, y_score=0.9, time="2026-04-01", model="v8", segment={"country": "IT"})
    later.unmatched_labels = 5
    with matplotlib.rc_context({"font.size": 20, "lines.linewidth": 9}):
        assert render(later, as_of="2026-03-12") == first


def test_as_of_does_not_foresee_the_first_late_label():
    timeline = Timeline()
    timeline.update_many([1, None], [1, 0], time="2026-03-01")
    first = render(timeline, as_of="2026-03-03")
    timeline.update(1, 1, time="2026-04-01", label_time="2026-04-05")
    assert render(timeline, as_of="2026-03-03") == first


def test_users_text_stays_text(parse):
    names = ["</script><script>alert(1)</script>", "$\\frac{$", "_x", "欺诈", "\x1b[0m"]
    timeline = Timeline(labels=names, by=["<i>"], model="<u>")
    for number, day in enumerate(("2026-03-01", "2026-03-09")):
        timeline.update_many(names, names[::-1], time=day, segment={"<i>": names[number]})
    found = parse(render(timeline, title="<s>"))
    assert not {"script", "i", "u", "s"} & {element.tag for element in found.root.iter()}
    assert {"$\\frac{$", "_x", "欺诈", "\\x1b[0m"} <= set(found.texts(".//svg//text"))
    assert names[0] in found.texts(".//bdi")


def test_the_largest_report_is_under_a_megabyte():
    random, size = np.random.default_rng(0), 200_000
    long = np.array([f"{number}{'&' * 200}" for number in range(30)], object)
    time = np.datetime64("2024-01-01") + random.integers(0, 400, size)
    timeline = Timeline("1d", ["shop"], threshold=0.5, presume=0, matures="400d")
    timeline.update_many(
        random.integers(0, 2, size), y_score=random.random(size), time=time, w=np.full(size, 1e4),
        label_time=time + random.integers(0, 5, size), amount=random.random(size) * 1e6,
        model=long[random.integers(0, 14, size)], segment={"shop": random.choice(long, size)},
    )  # fmt: skip
    html = render(timeline, every="1d", by=[])
    assert "expected in the end" in html
    assert len(html.encode()) < 1_000_000


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"every": "90m"}, "do not add up"),
        ({"tz": "Mars"}, "tz is"),
        ({"model": "v9"}, "no model"),
    ],
)
def test_a_refused_report_leaves_the_old_file(tmp_path, options, cause):
    path = tmp_path / "report.html"
    path.write_text("old")
    with pytest.raises(InputError, match=cause):
        streamcm.write_report(month(tp=1), path, **options)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_periods_that_are_too_many_to_draw_give_way_to_longer_ones(page, payments):
    text = page(payments.timeline(), every="1h").text(".//section[@id='over-time']")
    assert "by day" in text and "too many to draw" in text


def test_rows_that_weigh_nothing_have_no_ratios(parse):
    timeline = add(add(Timeline(), "2026-03-01", tp=1, w=[0]), "2026-03-09", tp=1, w=[0])
    assert parse(render(timeline)).card("recall").startswith("Recall –")


def test_nearly_all_is_not_rounded_to_all():
    shown = [wording.percent(value) for value in (0, 0.0002, 0.9999, 1, None)]
    assert shown == ["0.0%", "0.020%", ">99.9%", "100.0%", "–"]
