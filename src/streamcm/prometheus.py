"""A Prometheus collector over a store, so that one scrape speaks for all workers."""

import contextlib
import dataclasses
import logging
import os
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamcm import deadlines
from streamcm.alarms.bulletin import Bulletin, inert
from streamcm.alarms.rechecking import Rechecker
from streamcm.counts.cells import Cells
from streamcm.counts.formulas import Counts
from streamcm.counts.schema import SEGMENT
from streamcm.errors import InputError, needs_extra
from streamcm.store import totals
from streamcm.store.store import Store
from streamcm.store.view import View
from streamcm.timeline import rollup
from streamcm.timeline.encoder import Encoder
from streamcm.timeline.expected import Expectation
from streamcm.timeline.history import history_needed
from streamcm.timeline.query import Query
from streamcm.timeline.settings import segment_names
from streamcm.timeline.tables import ALL
from streamcm.timeline.timeline import Timeline
from streamcm.values import times
from streamcm.values.columns import Array

with needs_extra("prometheus"):
    from prometheus_client.core import GaugeMetricFamily, Metric
    from prometheus_client.registry import Collector

logger = logging.getLogger("streamcm")

SCRAPE_SECONDS = 4.5  # for the store to answer; Prometheus itself gives up after 10
_CHECK_SECONDS = 1.5

_TRAILING = {
    "precision": "Precision over the trailing period, from the labels so far.",
    "recall": "Recall over the trailing period, from the labels so far.",
    "precision_expected": "Where the trailing precision is expected to end when all labels are in.",
    "recall_expected": "Where the trailing recall is expected to end when all labels are in.",
    "alert_rate": "The share of rows that were alerts, over the trailing period.",
}


class StoreCollector(Collector):
    """Reads the store at each scrape. An undefined ratio has no sample.

    `trailing` periods end at the clock, and take in each window that they overlap. `by` names the
    segments to keep apart: each value is a time series, so choose ones with few values.

    The verdict is the one that `streamcm check --publish` last left in the store. Given `check`,
    a mapping of arguments for `streamcm.check`, the collector checks the store itself in the
    background, which is too much work for a process that also serves a model.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | Store,
        trailing: str | Sequence[str] = ("1h", "1d", "7d"),
        by: Sequence[str] = (),
        check: Mapping[str, Any] | None = None,
    ) -> None:
        self._store = Store(store)
        self._rechecker = None if check is None else Rechecker(self._store, check)
        periods = [trailing] if isinstance(trailing, str) else trailing
        self._trailing = {period: times.duration(period, "trailing") for period in periods}
        self._by = list(segment_names(by))
        self._labels = ["model", *map(_label_name, self._by)]
        if len(set(self._labels)) < len(self._labels):
            raise InputError(f"the segments {self._by} have the same name in Prometheus")
        self._reading: dict[int, threading.Lock] = {}  # by process id
        if self._by:
            with contextlib.suppress(OSError):  # a store that comes later is checked at a scrape
                deadlines.within(_CHECK_SECONDS, lambda: self._store.viewed(self._check_segments))

    def _check_segments(self, view: View) -> None:
        known = list(view.settings.by)
        if view.identity is not None and (unknown := [n for n in self._by if n not in known]):
            raise InputError(f"by has {unknown[0]!r}, which is not a segment: there are {known}")

    def describe(self) -> list[Metric]:
        """Nothing, so that registering does not read a store that may not exist yet."""
        return []

    def collect(self) -> list[Metric]:
        """It never raises, which would take the application's other metrics down with it."""
        try:
            families = deadlines.within(SCRAPE_SECONDS, self._read)
        except Exception as error:
            logger.warning("%s cannot be scraped: %s", self._store.url, error)
            families = []
        up = GaugeMetricFamily(
            "streamcm_store_up", "Whether the store could be read.", bool(families)
        )
        return [*families, *_verdict(self._rechecker.latest() if self._rechecker else None), up]

    def _read(self) -> list[Metric]:
        """One at a time, so that scrapes of a store that hangs do not pile up."""
        lock = self._reading.setdefault(os.getpid(), threading.Lock())
        if not lock.acquire(timeout=SCRAPE_SECONDS):
            raise TimeoutError("an earlier scrape still waits for it")
        try:
            return self._store.viewed(lambda view: list(self._families(view)))
        finally:
            lock.release()

    def _families(self, view: View) -> Iterator[Metric]:
        self._check_segments(view)
        settings, now = view.settings, times.now()
        by, step = self._by if view.identity else [], settings.step
        labels = self._labels[: len(by) + 1]
        if has_classes := len(settings.labels) > 2:
            labels = [*("segment_label" if name == "label" else name for name in labels), "label"]

        def family(name: str, help: str, extra: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"streamcm_{name}", help, labels=[*labels, extra])

        starts = {period: (now - length) // step for period, length in self._trailing.items()}
        first, sums = (
            min(starts.values(), default=now // step),
            totals.timeline(view, only_sums=True),
        )
        recent = _recent(view, by, first, sums.select(Query()).now)
        whole, expectation = recent.select(Query()), None
        if whole.has_late_labels and not has_classes:
            expectation = Expectation(whole, [*map(whole.key, by)])

        def series(table: pa.Table) -> Iterator[tuple[list[str], dict[str, Any]]]:
            # By position, as a segment's column gives way to a figure of the same name.
            keys = [*table.column_names[2 : len(by) + 3], *["label"] * has_classes]
            return (([_label_value(row[key]) for key in keys], row) for row in table.to_pylist())

        # Gauges, not counters: a late label moves a row out of one outcome and into another.
        rows = family(
            "rows", "Rows in the store by outcome, weighted if they have weights.", "outcome"
        )
        for values, row in series(_plain(sums).metrics("all", by)):
            for outcome in (*Counts._fields, "unlabelled"):
                rows.add_metric([*values, outcome], row[outcome])
        yield rows

        ratios = {name: family(name, help, "trailing") for name, help in _TRAILING.items()}
        help = "1 while the trailing period awaits labels."
        provisional = family("provisional", help, "trailing")
        for period, window in starts.items():
            start, end = (times.to_datetime(w * step) for w in (window, now // step + 1))
            selection = recent.select(Query(start, end))
            table = rollup.metrics(selection, "all", by, "UTC", None, None, 0.95, expectation)
            for values, row in series(table):
                provisional.add_metric([*values, period], row.get("status") == "provisional")
                for name, ratio in ratios.items():
                    if row.get(name) is not None:
                        ratio.add_metric([*values, period], row[name])
        yield from (*ratios.values(), provisional)

        help = "Labelled ids that have no prediction."
        yield GaugeMetricFamily("streamcm_unmatched_labels", help, recent.unmatched_labels)
        if (newest := _newest_window(view, recent, first, now // step)) is not None:
            help = (
                "Seconds since the end of the newest window with a prediction; 0 while it is open."
            )
            age = max(now - (newest + 1) * step, 0) / times.SECOND
            yield GaugeMetricFamily("streamcm_data_age_seconds", help, age)
        if self._rechecker is None:
            yield from _verdict(Bulletin.published(view.backend))


def _verdict(bulletin: Bulletin | None) -> Iterator[Metric]:
    if bulletin is None:
        return
    help = "1 for the status of the latest check."
    verdict = GaugeMetricFamily("streamcm_verdict", help, labels=["status"])
    for status in ("ok", "warning", "alarm", "insufficient"):
        verdict.add_metric([status], status == bulletin.status)
    yield verdict
    age = max(times.now() - bulletin.read_at, 0) / times.SECOND
    yield GaugeMetricFamily("streamcm_verdict_age_seconds", "Seconds since that check.", age)
    names = "id", "level", "metric", "rule", "model", "segment_by", "segment", "label"
    help = "1 for each warning or alarm that is going on."
    alarms = GaugeMetricFamily("streamcm_alarm", help, labels=[*names, "message"])
    for entry in bulletin.entries:
        if entry.is_ongoing:
            values = (_label_value(getattr(entry, name)) for name in names)
            alarms.add_metric([*values, inert(entry.message)], 1)
    yield alarms


def _plain(sums: Timeline) -> Timeline:
    """The same counts with no labels to come, so that no expected values are worked out."""
    settings = dataclasses.replace(sums.settings, matures=None)
    plain = Timeline.of(Encoder(settings), sums.codebooks)
    plain.piles()[0].add(sums.cells().net(["model", *settings.segments, "window", "truth", "pred"]))
    return plain


def _recent(view: View, by: Sequence[str], first: int, known_until: int) -> Timeline:
    """The windows from `first` on, and the history that their expected values need.

    Those learn from whole days that end at the window `known_until`, so the history is summed
    into such days as it is read, and over the segments that are not in `by`.
    """
    step, per_day = view.settings.step, times.DAY // view.settings.step
    keys = ["window", "model", *(SEGMENT + name for name in by), "truth", "pred", "lag"]

    def day_start(window: Array) -> Array:
        return np.asarray((window - known_until) // per_day * per_day + known_until)

    def coarsen(cells: Cells) -> Cells:
        old = cells.where(is_old := cells["window"] < first)
        late = old.where(is_late := old["lag"] > 0)
        lag = day_start(late["window"] + late["lag"]) - day_start(late["window"])
        # Most cells have no lag, and without that key they are dense enough to sum unsorted.
        parts = old.where(~is_late), late.replace({"lag": lag} if len(late) else {})
        days = [part.replace({"window": day_start(part["window"])}) for part in parts if len(part)]
        return Cells.concat([part.summed(keys) for part in (*days, cells.where(~is_old))])

    start = min(first, known_until) - history_needed(view.settings) // step
    return totals.timeline(view, (start, ALL[1]), coarsen=coarsen)


def _newest_window(view: View, recent: Timeline, first: int, now: int) -> int | None:
    """Up to now. If it is before `first`, it is still no earlier than the last start of a file."""
    windows = recent.cells()["window"]
    if not ((windows >= first) & (windows <= now)).any():
        starts = (file.span[0] for file in view.all_counts((ALL[0], first)) if file.span)
        windows = totals.timeline(view, (max(starts, default=ALL[0]), first)).cells()["window"]
    return int(past.max()) if len(past := windows[windows <= now]) else None


def _label_name(name: str) -> str:
    safe = re.sub(r"[^a-zA-Z0-9_]", "_", name)
    clashes = safe in ("model", "outcome", "trailing", "job", "instance", "le", "quantile")
    return f"segment_{safe}" if clashes or not safe[0].isalpha() else safe


def _label_value(value: Any) -> str:
    """To Prometheus an empty value is no value, so that stands for null. Empty text is put in
    quotes, and so is text that has only quotes, to keep those apart."""
    text = "" if value is None else str(value)
    return f'"{text}"' if value is not None and not text.strip('"') else text
