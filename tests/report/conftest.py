import dataclasses
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

from streamcm import Timeline
from streamcm.report import pictures, render

START, DAY = np.datetime64("2026-01-01", "s"), 86_400


class Page(HTMLParser):
    """A report as a tree, to be asked by ElementTree's paths."""

    def __init__(self, html):
        super().__init__()
        self.html, self._tree = html, ElementTree.TreeBuilder()
        self.feed(html)
        self.root = self._tree.close()

    def handle_starttag(self, tag, attributes):
        if tag not in ("meta", "link", "input"):
            self._tree.start(tag, dict(attributes))

    def handle_endtag(self, tag):
        self._tree.end(tag)

    def handle_data(self, data):
        self._tree.data(data)

    def texts(self, path):
        return [" ".join(" ".join(found.itertext()).split()) for found in self.root.iterfind(path)]

    def text(self, path=".//main"):
        return " ".join(self.texts(path))

    def card(self, ratio):
        return self.text(f".//div[@data-ratio='{ratio}']")


@pytest.fixture
def parse():
    return Page


@pytest.fixture
def page(monkeypatch):
    """Renders without the charts, which take most of the time."""
    monkeypatch.setattr(pictures, "_both", lambda name, draw: [])
    return lambda timeline, **options: Page(render(timeline, **options))


@dataclasses.dataclass
class Payments:
    """Simulated. Alerts are reviewed at once, and a missed fraud takes up to 20 days."""

    second: np.ndarray
    is_fraud: np.ndarray
    score: np.ndarray
    amount: np.ndarray
    country: np.ndarray
    labelled: np.ndarray

    def timeline(self, days=90):
        """What is known after this many days."""
        timeline = Timeline(by=["country"], threshold=0.5, presume=0, matures="21d")
        made = self.second < days * DAY
        known = (self.is_fraud | (self.score >= 0.5)) & (self.labelled < days * DAY)
        timeline.update_many(
            np.where(known, self.is_fraud, np.nan)[made],
            y_score=self.score[made],
            time=START + self.second[made],
            label_time=np.where(known, START + self.labelled, np.datetime64("NaT", "us"))[made],
            amount=self.amount[made],
            segment={"country": self.country[made]},
        )
        return timeline

    def recall(self, first, stop):
        """The true recall of these days."""
        chosen = self.is_fraud & (self.second >= first * DAY) & (self.second < stop * DAY)
        return (self.score[chosen] >= 0.5).mean()


@pytest.fixture(scope="session")
def payments():
    """Recall is 60% everywhere but in NEW, which opens on day 80 with 35%."""
    random, size = np.random.default_rng(3), 60_000
    second = random.integers(0, 100 * DAY, size)
    is_fraud = random.random(size) < 0.25
    country = random.choice(["DE", "FR", "NEW"], size)
    country[(country == "NEW") & (second < 80 * DAY)] = "DE"
    chance = np.where(is_fraud, np.where(country == "NEW", 0.35, 0.6), 0.03)
    alert = random.random(size) < chance
    labelled = second + np.where(alert, 0, random.integers(0, 20 * DAY, size))
    score = (alert + random.random(size)) / 2
    return Payments(second, is_fraud, score, random.integers(1, 200, size), country, labelled)
