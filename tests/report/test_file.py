import gc
import weakref

import numpy as np
import pytest
from report.counted import month

import streamcm
from streamcm import InputError, Timeline
from streamcm.report import render, wording


def test_as_of_gives_the_same_bytes_whatever_comes_later(payments, store):
    first = render(payments.timeline(70), as_of="2026-03-12")
    later = payments.timeline(100)
    later.update(1, y_score=0.9, time="2026-04-01", model="v8", segment={"country": "IT"})
    later.unmatched_labels = 5
    assert render(later, as_of="2026-03-12") == first
    store.write(later)
    assert render(store, as_of="2026-03-12") == first


def test_as_of_does_not_foresee_the_first_late_label():
    timeline = Timeline()
    timeline.update_many([1, None], [1, 0], time="2026-03-01")
    first = render(timeline, as_of="2026-03-03")
    timeline.update(1, 1, time="2026-04-01", label_time="2026-04-05")
    assert render(timeline, as_of="2026-03-03") == first


def test_the_counts_are_freed_without_the_garbage_collector():
    timeline = month(tp=8, fn=2)
    gc.disable()
    try:
        render(timeline)
        cells = weakref.ref(timeline.cells())
        del timeline
        assert cells() is None
    finally:
        gc.enable()


def test_a_file_has_no_ids(store):
    with streamcm.Monitor(store, threshold=0.5) as monitor:
        monitor.log_prediction(id="tx-secret", y_score=0.1, amount=9, time="2026-03-02")
        monitor.log_labels(["tx-secret", "tx-unmatched"], [1, 1], "2026-03-03")
    assert "tx-" not in render(store)
    with pytest.raises(TypeError, match="ids"):
        render(store, ids=True)


def test_users_text_stays_text(page):
    names = ["</script><script>alert(1)</script>", "{{ 7 * 7 }}", '" onfocus="', "欺诈", "\x1b[0m"]
    timeline = Timeline(labels=names, by=["<u>"], model="<u>")
    for day in ("2026-03-01", "2026-03-09"):
        timeline.update_many(names * 2, names[::-1] * 2, time=day, segment={"<u>": names * 2})
    shown = page(timeline, title="<s>", currency="<s>")
    tags = [element.tag for element in shown.root.iter()]
    assert tags.count("script") == 1 and not {"u", "s"} & set(tags)
    assert not any("onfocus" in element.attrib for element in shown.root.iter())
    assert {*names[:4], "\\x1b[0m"} <= set(shown.texts(".//bdi"))


@pytest.mark.integration
@pytest.mark.parametrize("classes", [2, 8])
def test_the_largest_report_is_under_a_megabyte(classes):
    random, size = np.random.default_rng(0), 40_000
    long = np.array([f"{number}{'&' * 200}" for number in range(400)], object)
    time = np.datetime64("2024-01-01") + random.integers(0, 400, size).astype("m8[D]")
    labels = np.array([0, 1]) if classes == 2 else long[:classes]
    timeline = Timeline("1d", ["shop", "bank"], labels=labels, presume=labels[0], matures="30d")
    timeline.update_many(
        random.choice(labels, size), random.choice(labels, size), time=time, w=np.full(size, 1e4),
        label_time=time + random.integers(0, 5, size).astype("m8[D]"),
        amount=random.random(size) * 1e6, model=long[random.integers(0, 4, size)],
        segment={"shop": random.choice(long[: 800 // classes], size), "bank": random.choice(3, size)},
    )  # fmt: skip
    assert 300_000 < len(render(timeline, every="1d", by=[]).encode()) < 1_000_000


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"every": "6h"}, "do not add up"),
        ({"tz": "Mars"}, "tz is"),
        ({"model": "v9"}, "no model"),
    ],
)
def test_a_refused_report_leaves_the_old_file(tmp_path, options, cause):
    path = tmp_path / "report.html"
    path.write_text("old")
    with pytest.raises(InputError, match=cause):
        streamcm.write_report(month(3, tp=1), path, **options)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_nearly_all_is_not_rounded_to_all():
    shown = [wording.percent(value) for value in (0, 0.0002, 0.9999, 1, None)]
    assert shown == ["0.0%", "0.020%", ">99.9%", "100.0%", "–"]
