"""The report in headless Chromium."""

import contextlib
import shutil

import numpy as np
import pytest

import streamcm
from streamcm import Timeline

pytestmark = pytest.mark.integration

QUIET = "background-networking", "component-update", "sync", "quic"
HOSTILE = ["</script><script>alert(1)</script>", "$x$", "long" * 200, "欺诈", "<img src=x>"]


def simulated(days=60, models=("v7",), shops=("a", "b"), size=30_000):
    """Payments whose missed frauds are labelled up to 10 days late."""
    random = np.random.default_rng(0)
    second, score = random.integers(0, int(days * 86_400), size), random.random(size) ** 2
    is_fraud = random.random(size) < score
    labelled = second + (score < 0.5) * random.integers(0, 10 * 86_400, size)
    known, start = (
        (is_fraud | (score >= 0.5)) & (labelled < days * 86_400),
        np.datetime64("2026", "s"),
    )
    timeline = Timeline(by=["shop"], threshold=0.5, presume=0, matures="14d")
    timeline.update_many(
        np.where(known, is_fraud, np.nan), y_score=score, time=start + second,
        label_time=np.where(known, start + labelled, np.datetime64("NaT", "us")),
        amount=random.integers(1, 500, size), model=random.choice(models, size),
        segment={"shop": random.choice(shops, size)},
    )  # fmt: skip
    return timeline


def many_classes():
    timeline = Timeline(labels=HOSTILE)
    for day in range(1, 10):
        timeline.update_many(HOSTILE * 2, HOSTILE + HOSTILE[::-1], time=f"2026-03-0{day}")
    return timeline


STORES = {
    "late labels": simulated,
    "empty": Timeline,
    "a single window": lambda: simulated(days=1 / 24),
    "500 segments": lambda: simulated(shops=range(500)),
    "hostile names": lambda: simulated(models=HOSTILE[:3], shops=HOSTILE),
    "many classes": many_classes,
}


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "chromium is not on PATH"
    flags = [*(f"--disable-{name}" for name in QUIET), "--no-first-run"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=flags)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report. Any console message, error, dialog or request fails the test."""

    @contextlib.contextmanager
    def opened(timeline, **settings):
        path, events = tmp_path / "report.html", []
        streamcm.write_report(timeline, path)
        with browser.new_context(offline=True, **settings) as context:
            page = context.new_page()
            for kind in ("console", "pageerror", "request", "dialog"):
                page.on(kind, lambda event: events.append(getattr(event, "url", event)))
            page.goto(path.as_uri())
            yield page
        assert events == [path.as_uri()]

    return opened


@pytest.mark.parametrize("name", STORES)
def test_it_is_quiet_and_fits_a_phone_and_a_desktop(visit, name):
    with visit(STORES[name]()) as page:
        for width in (320, 375, 700, 1280):
            page.set_viewport_size({"width": width, "height": 720})
            assert page.evaluate("document.documentElement.scrollWidth") == width
            box = page.locator(".verdict").bounding_box()
            assert box["y"] + box["height"] < 720
            heights = page.locator("svg:visible text").evaluate_all(
                "texts => texts.map(text => text.getBoundingClientRect().height)"
            )
            assert min(heights, default=9) >= 9


def test_the_sliders_figures_equal_those_of_metrics(visit):
    timeline = simulated(models=("v7", "v8"))
    with visit(timeline) as page:
        for model, slider in zip(("v7", "v8"), page.locator(".slider").all(), strict=True):
            assert slider.locator("[name=threshold]").inner_text() == "0.5"
            for stop, threshold in (("109", 0.1), ("509", 0.5), ("882", 0.873)):
                slider.locator("input").fill(stop)
                shown = slider.locator("output").evaluate_all(
                    "all => Object.fromEntries(all.map(output => [output.name, output.value]))"
                )
                (row,) = timeline.metrics("all", threshold=threshold, model=model).to_pylist()
                assert shown["threshold"] == str(threshold)
                assert float(shown["alerts"]) == pytest.approx(row["alerts"] / 60, rel=0.005)
                for name in ("recall", "precision"):
                    assert shown[name] == f"{row[name]:.1%}"
                    assert shown[f"{name}_interval"].endswith(f"{row[f'{name}_high']:.1%}")
                for name in ("money_caught", "money_missed", "money_wrongly_blocked"):
                    assert shown[name] == f"{row[name]:,.0f}"


def test_a_table_stands_in_for_the_slider_in_print(visit):
    with visit(simulated()) as page:
        assert not page.locator(".printed").is_visible()
        page.emulate_media(media="print")
        assert page.locator(".printed").is_visible()
        assert not page.locator(".slider").is_visible()
        assert page.locator("#over-time svg.wide").is_visible()


def test_a_table_stands_in_for_the_slider_where_scripts_do_not_run(visit):
    with visit(simulated(), java_script_enabled=False) as page:
        assert page.locator(".printed").is_visible()
        assert not page.locator(".slider").is_visible()
