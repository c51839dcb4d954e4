"""A Prometheus collector over a store, so that one scrape speaks for all workers."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from streamcm.counts.formulas import Counts
from streamcm.errors import InputError, needs_extra
from streamcm.store.store import Store
from streamcm.timeline.timeline import Timeline
from streamcm.values import times

with needs_extra("prometheus"):
    from prometheus_client.core import GaugeMetricFamily, Metric
    from prometheus_client.registry import Collector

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
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | Store,
        trailing: str | Sequence[str] = ("1h", "1d", "7d"),
        by: Sequence[str] = (),
    ) -> None:
        self._store = Store(store)
        periods = [trailing] if isinstance(trailing, str) else trailing
        self._trailing = {period: times.duration(period, "trailing") for period in periods}
        self._by = [by] if isinstance(by, str) else list(by)
        self._names = {name: _label_name(name) for name in ("model", *self._by)}
        if len(set(self._names.values())) < len(self._names):
            raise InputError(f"the segments {self._by} have the same name in Prometheus")

    def describe(self) -> list[Metric]:
        """Nothing, so that registering does not read a store that may not exist yet."""
        return []

    def collect(self) -> Iterator[Metric]:
        up = GaugeMetricFamily("streamcm_store_up", "Whether the store could be read.")
        try:
            timeline = self._store.read()
        except OSError:
            up.add_metric([], 0)
        else:
            up.add_metric([], 1)
            yield from self._families(timeline)
        yield up

    def _families(self, timeline: Timeline) -> Iterator[Metric]:
        by = [name for name in self._by if timeline.n]
        columns = self._names | ({"label": "label"} if len(timeline.labels) > 2 else {})

        def family(name: str, help: str, *extra: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"streamcm_{name}", help, labels=[*columns.values(), *extra])

        def values(row: dict[str, Any]) -> list[str]:
            return ["" if row[name] is None else str(row[name]) for name in columns]

        # Gauges, not counters: a late label moves a row out of one outcome and into another.
        rows = family(
            "rows", "Rows in the store by outcome, weighted if they have weights.", "outcome"
        )
        for row in timeline.metrics("all", by).to_pylist():
            for outcome in (*Counts._fields, "unlabelled"):
                rows.add_metric([*values(row), outcome], row[outcome])
        yield rows

        now, step = times.now(), timeline.settings.step
        ratios = {name: family(name, help, "trailing") for name, help in _TRAILING.items()}
        provisional = family(
            "provisional", "1 while the trailing period awaits labels.", "trailing"
        )
        for period, length in self._trailing.items():
            start, end = (
                times.to_datetime(w * step) for w in ((now - length) // step, now // step + 1)
            )
            for row in timeline.metrics("all", by, start=start, end=end).to_pylist():
                provisional.add_metric([*values(row), period], row.get("status") == "provisional")
                for name, ratio in ratios.items():
                    if row.get(name) is not None:
                        ratio.add_metric([*values(row), period], row[name])
        yield from (*ratios.values(), provisional)

        help = "Labelled ids that have no prediction."
        yield GaugeMetricFamily("streamcm_unmatched_labels", help, timeline.unmatched_labels)
        windows = timeline.cells()["window"]
        if len(past := windows[windows <= now // step]):
            age = max(now - (int(past.max()) + 1) * step, 0) / times.SECOND
            help = (
                "Seconds since the end of the newest window with a prediction; 0 while it is open."
            )
            yield GaugeMetricFamily("streamcm_data_age_seconds", help, age)


def _label_name(name: str) -> str:
    safe = re.sub(r"[^a-zA-Z0-9_]", "_", name)
    clashes = safe in ("outcome", "trailing", "job", "instance", "le", "quantile")
    return f"segment_{safe}" if clashes or not safe[0].isalpha() else safe
