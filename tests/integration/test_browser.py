"""The report and the live page in headless Chromium."""

import contextlib
import os
import shutil
import sys
import threading
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pytest
lazy from axe_playwright_python.sync_playwright import Axe
lazy from playwright.sync_api import expect, sync_playwright

import streamcm
from streamcm import Monitor, Store, Timeline
from streamcm.report.server import Server

pytestmark = pytest.mark.integration

QUIET = "background-networking", "component-update", "sync", "quic", "gpu"
HOSTILE = ["</script><script>alert(1)</script>", "$x$", "long" * 200, "欺诈", "<img src=x>"]
CLASSES = ["genuine", "account_takeover", "authorised push payment", "misrepresentation"]
PHONE = {"viewport": {"width": 375, "height": 720}, "has_touch": True, "is_mobile": True}
START, SECOND = np.datetime64("2026-01-01", "s"), np.timedelta64(1, "s")


def payments(days=60, models=("v7",), shops=("a", "b"), size=20_000):
    """Simulated predictions, and their labels: those of missed frauds are up to 10 days late."""
    random = np.random.default_rng(0)
    second, score = random.integers(0, int(days * 86_400), size), random.random(size) ** 2
    is_fraud = random.random(size) < score
    score = np.where((second > 50 * 86_400) & (random.random(size) < 0.5), score / 2, score)
    labelled = second + (score < 0.5) * random.integers(0, 10 * 86_400, size)
    is_known = (is_fraud | (score >= 0.5)) & (labelled < days * 86_400)
    predictions = {
        "y_score": score, "time": START + second * SECOND, "amount": random.integers(1, 500, size),
        "model": random.choice(models, size), "segment": {"shop": random.choice(shops, size)},
    }  # fmt: skip
    return predictions, is_known, is_fraud, START + labelled * SECOND


SETTINGS = {"by": ["shop"], "threshold": 0.5, "presume": 0, "matures": "14d"}


def simulated(**options):
    predictions, is_known, is_fraud, label_time = payments(**options)
    timeline = Timeline(**SETTINGS)
    timeline.update_many(
        np.where(is_known, is_fraud, np.nan),
        label_time=np.where(is_known, label_time, np.datetime64("NaT", "us")),
        **predictions,
    )
    return timeline


def log(store):
    predictions, is_known, is_fraud, label_time = payments(shops=list("abcdefghijkl"))
    ids = np.char.add("tx-", np.arange(len(is_known)).astype(str))
    with Monitor(store, **SETTINGS) as monitor:
        monitor.log_predictions(ids, **predictions)
        monitor.log_labels(ids[is_known], is_fraud[is_known], label_time[is_known])
    return store


def classes(labels=CLASSES):
    timeline = Timeline(labels=labels)
    for day, model in np.ndindex(9, 2):
        timeline.update_many(
            labels * 2, labels + labels[::-1], time=f"2026-03-0{day + 1}", model=f"trees-{model}",
            amount=np.arange(2 * len(labels)),
        )  # fmt: skip
    return timeline


TIMELINES = {
    "late labels": simulated,
    "empty": Timeline,
    "a single window": lambda: simulated(days=1 / 24),
    "500 segments": lambda: simulated(shops=range(500)),
    "hostile names": lambda: simulated(models=HOSTILE[:3], shops=HOSTILE),
    "hostile classes": lambda: classes(HOSTILE),
}


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "chromium is not on PATH"
    flags = [*(f"--disable-{name}" for name in QUIET), "--no-first-run"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=flags)


@pytest.fixture
def read(browser, tmp_path):
    """Opens a report file. Any console message, error, dialog or request fails the test."""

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


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    store = log(Store(tmp_path_factory.mktemp("live") / "s.cm"))
    with Server(store, "127.0.0.1", 0, (), {"ids": True}) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.url
        server.shutdown()


@pytest.fixture
def visit(browser):
    """Opens a live page, with a clock that the test can move. An error in it fails the test."""
    errors = []
    with contextlib.ExitStack() as contexts:

        def opened(url, **settings):
            page = contexts.enter_context(browser.new_context(**settings)).new_page()
            page.on("pageerror", lambda error: errors.append(error))
            page.clock.install()
            page.goto(url)
            return page

        yield opened
    assert not errors


def parameters(page):
    return dict(parse_qsl(urlsplit(page.url).query))


def violations(page):
    return [
        (each["id"], each["nodes"][0]["html"]) for each in Axe().run(page).response["violations"]
    ]


@pytest.mark.parametrize("name", TIMELINES)
def test_it_is_quiet_and_fits_a_phone_and_a_desktop(read, name):
    with read(TIMELINES[name]()) as page:
        for width in (320, 375, 700, 1280):
            page.set_viewport_size({"width": width, "height": 720})
            assert page.evaluate("document.documentElement.scrollWidth") == width
            assert page.locator("#verdict").bounding_box()["y"] < 300


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_follows_the_colour_scheme_and_passes_axe(read, visit, live, scheme):
    page = visit(f"{live}?outcome=fn&quality-1-1-table=open", color_scheme=scheme)
    paper = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (paper == "rgb(255, 255, 255)") == (scheme == "light")
    assert not violations(page)
    page.goto(f"{live}?model=v9")
    assert not violations(page)
    with read(classes(), color_scheme=scheme, **PHONE) as page:
        assert not violations(page)


@pytest.mark.parametrize(("media", "width"), [("screen", 320), ("print", 690)])
def test_class_names_do_not_break_inside_a_word(read, media, width):
    with read(classes(), viewport={"width": width, "height": 720}) as page:
        page.emulate_media(media=media)
        lines = page.locator("bdi").evaluate_all(
            r"""names => names.flatMap(name => [...name.textContent.matchAll(/[^\s-]+/g)].map(word => {
                const range = new Range();
                range.setStart(name.firstChild, word.index);
                range.setEnd(name.firstChild, word.index + word[0].length);
                return range.getClientRects().length;
            }))"""
        )
        assert len(lines) > 50 and set(lines) == {1}
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_a_chart_gives_its_values_on_hover_on_focus_and_on_touch(read):
    timeline = simulated()
    first, second, *_, last = timeline.metrics("1d").to_pylist()
    with read(timeline) as page:
        plot, readout = page.locator(".plot").first, page.locator("output").first
        expect(readout).to_be_hidden()
        plot.hover(position={"x": 1, "y": 50})
        expect(readout).to_contain_text(f"1 January 2026{first['recall']:.1%}")
        page.mouse.move(0, 0)
        plot.focus()
        plot.press("ArrowRight")
        expect(readout).to_be_visible()
        expect(readout).to_contain_text(f"2 January 2026{second['recall']:.1%}")
    with read(timeline, **PHONE) as page:
        plot, readout = page.locator(".plot").first, page.locator("output").first
        plot.tap(position={"x": plot.bounding_box()["width"] - 1, "y": 50})
        expect(readout).to_be_visible()
        expect(readout).to_contain_text(f"{last['recall_expected']:.1%} expected")
        page.get_by_text("Values").first.tap()
        expect(page.locator("details[open] tbody tr")).to_have_count(60)


def test_the_threshold_can_be_typed_slid_and_reset(visit, live):
    page = visit(f"{live}?last=7d")
    typed, recall = page.locator("#threshold"), page.locator(".slider dd b").nth(1)
    at_first = recall.inner_text()
    assert at_first == page.locator("[data-figure=recall] .big").inner_text()
    for threshold in (0.1, 0.237):  # the page comes without the second, and fetches it
        typed.fill(str(threshold))
        typed.press("Enter")
        (row,) = simulated(shops=list("abcdefghijkl")).metrics(
            "all", last="7d", threshold=threshold
        ).to_pylist()  # fmt: skip
        expect(recall).to_have_text(f"{row['recall_expected']:.1%}", timeout=30_000)
        expect(page.locator(".slider [role=status]")).to_have_text("", timeout=30_000)
        assert parameters(page)["threshold"] == str(threshold)
    page.locator("[type=range]").press("ArrowRight")
    expect(typed).to_have_value("0.24")
    page.get_by_role("button", name="Reset").click()
    expect(recall).to_have_text(at_first)
    assert typed.input_value() == "0.5" and "threshold" not in parameters(page)


def test_a_table_stands_in_for_the_slider_in_print_and_without_scripts(read):
    with read(simulated()) as page:
        expect(page.locator(".unscripted")).to_be_hidden()
        page.emulate_media(media="print")
        expect(page.locator(".unscripted")).to_be_visible()
        expect(page.locator(".slider")).to_be_hidden()
    with read(simulated(shops=range(30)), java_script_enabled=False) as page:
        expect(page.locator(".unscripted")).to_be_visible()
        expect(page.locator(".plot svg").first).to_be_visible()
        page.get_by_label("Show all 30").check()
        expect(page.locator(".segments tbody tr:visible")).to_have_count(30)


def test_the_choices_go_into_the_address_and_a_tap_leads_to_payments(visit, live):
    page = visit(live, **PHONE)
    page.get_by_label("Period").select_option("28d")
    page.get_by_label("Charts by").select_option("1w")
    page.get_by_role("button", name="Show").tap()
    expect(page.locator("#over-time h2")).to_contain_text("by week", timeout=30_000)
    assert parameters(page) == {"last": "28d", "every": "1w"}
    shop = page.locator(".segments tbody a").first
    name = shop.inner_text()
    shop.tap()
    expect(page.locator("[name='where.shop']")).to_have_value(name, timeout=30_000)
    expect(page.locator("#causes li").first).to_be_visible()
    expect(page.locator("#payments tbody th").first).to_contain_text("tx-")


def test_a_refresh_keeps_what_the_reader_was_doing(visit, live):
    page = visit(live)
    page.get_by_label("Period").select_option("7d")  # chosen, but not yet shown
    page.get_by_text("Values").first.click()
    page.get_by_label("Rank by").select_option("precision")
    page.get_by_label("Show all 12").check()
    page.locator("#threshold").fill("0.2")

    def state():
        return (
            page.get_by_label("Period").input_value(),
            page.locator("details[open]").count(),
            page.locator(".segments tbody th:visible").all_inner_texts(),
            page.locator(".slider").inner_text(),
            page.locator("#threshold").input_value(),
        )

    before, scrolled = state(), page.evaluate("scrollY")
    page.evaluate("document.querySelector('main').id = 'old'")
    page.clock.fast_forward("05:01")
    expect(page.locator("#old")).to_have_count(0, timeout=30_000)
    assert (state(), page.evaluate("scrollY")) == (before, scrolled) and scrolled > 0
    expect(page.locator("#threshold")).to_be_focused()
    page.locator("#threshold").press("Enter")
    page.reload()
    assert state()[1:] == before[1:]

    page.context.set_offline(True)
    page.clock.fast_forward("05:01")
    expect(page.get_by_text("could not be refreshed")).to_be_visible()


def test_serve_over_a_store_on_minio(minio, server, free_port, visit):
    store, port = log(minio.store()), free_port()
    command = [sys.executable, "-m", "streamcm", "serve", store.url, "--port", str(port), "--ids"]
    access = {
        "AWS_ACCESS_KEY_ID": minio.key, "AWS_SECRET_ACCESS_KEY": minio.secret, "AWS_REGION": "us-east-1",
        "AWS_ENDPOINT": minio.endpoint, "AWS_ALLOW_HTTP": "true",
    }  # fmt: skip
    server(command, f"http://127.0.0.1:{port}/metrics", env=os.environ | access)
    page = visit(f"http://127.0.0.1:{port}/")
    page.locator("#alarms li a").first.click()
    expect(page.locator("#causes li").first).to_be_visible(timeout=30_000)
    expect(page.locator("#payments tbody tr")).to_have_count(50)
