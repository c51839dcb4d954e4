import dataclasses
import http.client
import threading
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

from streamcm import Timeline
from streamcm.report import render
from streamcm.report.server import Server

START, DAY = np.datetime64("2026-01-01", "s"), 86_400


class Page(HTMLParser):
    """A report as a tree, to be asked by ElementTree's paths."""

    def __init__(self, html):
        super().__init__()
        self.html, self._tree = html, ElementTree.TreeBuilder()
        self.feed(html)
        self.root = self._tree.close()

    def handle_starttag(self, tag, attributes):
        self._tree.start(tag, dict(attributes))
        if tag in ("meta", "link", "input"):
            self._tree.end(tag)

    def handle_endtag(self, tag):
        self._tree.end(tag)

    def handle_data(self, data):
        self._tree.data(data)

    def texts(self, path):
        return [" ".join(" ".join(each.itertext()).split()) for each in self.root.iterfind(path)]

    def text(self, path=".//main"):
        return " ".join(self.texts(path))

    def card(self, figure):
        return self.text(f".//div[@data-figure='{figure}']")

    def rows(self, section):
        return self.texts(f".//section[@class='{section}']//tbody/tr")

    def link(self, words):
        """Where the first link that starts with these words leads."""
        links = (a for a in self.root.iter("a") if "".join(a.itertext()).startswith(words))
        return "/" + next(links).get("href").removeprefix("./").partition("#")[0]

    @property
    def verdict(self):
        return self.text(".//div[@id='verdict']")


@pytest.fixture
def parse():
    return Page


@pytest.fixture
def page():
    return lambda source, **options: Page(render(source, **options))


@dataclasses.dataclass
class Visitor:
    port: int

    def fetch(self, target, method="GET", **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request(method, target, headers=headers)
        with connection.getresponse() as response:
            return response.status, response.read().decode()

    def page(self, target="/", status=200):
        reply = self.fetch(target)
        assert reply[0] == status, reply[1].partition("<main")[2][:500]
        return Page(reply[1])


@pytest.fixture
def visitor():
    return Visitor


@pytest.fixture
def serve():
    """Serves a store with these options, and gives a Visitor."""
    servers = []

    def serve(store, **options):
        servers.append(Server(store, "127.0.0.1", 0, (), options))
        threading.Thread(target=servers[-1].serve_forever, args=(0.01,), daemon=True).start()
        return Visitor(servers[-1].server_port)

    yield serve
    for server in servers:
        server.shutdown()
        server.server_close()


@dataclasses.dataclass
class Payments:
    """Simulated. Alerts are reviewed at once, and a missed fraud takes up to 20 days."""

    second: np.ndarray
    is_fraud: np.ndarray
    score: np.ndarray
    amount: np.ndarray
    country: np.ndarray
    labelled: np.ndarray

    def timeline(self, days=90, every="1d"):
        """What is known after this many days."""
        timeline = Timeline(every, ["country"], threshold=0.5, presume=0, matures="21d")
        made = self.second < days * DAY
        known = (self.is_fraud | (self.score >= 0.5)) & (self.labelled < days * DAY)
        labelled = START + self.labelled.astype("m8[s]")
        timeline.update_many(
            np.where(known, self.is_fraud, np.nan)[made],
            y_score=self.score[made],
            time=START + self.second[made].astype("m8[s]"),
            label_time=np.where(known, labelled, np.datetime64("NaT", "us"))[made],
            amount=self.amount[made],
            segment={"country": self.country[made]},
        )
        return timeline

    def between(self, first, stop):
        return (self.second >= first * DAY) & (self.second < stop * DAY)

    def recall(self, first, stop):
        """The true recall of these days."""
        return (self.score[self.is_fraud & self.between(first, stop)] >= 0.5).mean()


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
    score = (alert + random.random(size)).round(2).clip(alert, alert + 0.99) / 2
    return Payments(second, is_fraud, score, random.integers(1, 200, size), country, labelled)
