"""Every way to change a store, mixed at random over three stores, against sets of facts.

The oracle knows nothing of files or cells. A store knows some facts and some retractions, a merge
unites both, and the totals are those of the facts that are not retracted.
"""

import collections
import datetime as dt
import itertools
import os
import random
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import duckdb
import pyarrow as pa
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import streamcm
from streamcm import Monitor, Store, Timeline

SETTINGS = {"every": "1d", "by": ["shop"], "threshold": 0.5, "presume": 0, "matures": "2d"}
COLUMNS = {"time": "ts", "y_score": "score", "amount": "amount"}
START, DAYS = dt.datetime(2026, 3, 1, tzinfo=dt.UTC), 6
stores, days, shops = st.integers(0, 2), st.integers(0, DAYS - 1), st.sampled_from([None, "a", "b"])


class Row(NamedTuple):
    id: str
    ts: dt.datetime
    shop: str
    score: float
    amount: float
    y: int | None = None

    @property
    def day(self):
        return (self.ts - START).days


def midnight(day):
    return START + dt.timedelta(day)


def payments(shard, first, length=1):
    """Simulated, and the same whenever they are asked for."""
    rows = []
    for day in range(first, min(first + length, DAYS)):
        rng = random.Random(f"{shard}/{day}")
        for number in range(8):
            time = midnight(day) + dt.timedelta(seconds=rng.randrange(86_400))
            rows.append(
                Row(
                    f"{shard}-{day}-{number}",
                    time,
                    "ab"[number % 2],
                    rng.random(),
                    rng.randrange(1, 99),
                )
            )
    return rows


def table(rows):
    return pa.Table.from_pylist([row._asdict() for row in rows])


def batch(rows):
    _, time, shop, score, amount, _ = zip(*rows, strict=True)
    return {"y_score": score, "time": time, "segment": {"shop": shop}, "amount": amount}


class Oracle:
    def __init__(self):
        self.counted = set()  # (writer, write, row)
        self.retracted = set()
        self.cut_streams = set()  # (writer, day, shop)
        self.logged = set()  # (when, row, is it a correction)
        self.deleted = set()  # (when, id)
        self.labels = set()  # (time, label, id)
        self.forgotten = set()

    def merge(self, other):
        for name, facts in vars(other).items():
            getattr(self, name).update(facts)

    def facts(self):
        kept = self.counted - self.retracted
        return {f for f in kept if (f[0], f[2].day, f[2].shop) not in self.cut_streams}

    def predictions(self):
        """By id: the latest correction, else the first to be logged."""
        gone = {id: when for when, id in sorted(self.deleted)}
        alive = [fact for fact in self.logged if fact[0] > gone.get(fact[1].id, -1)]
        weakest_first = sorted(alive, key=lambda f: (f[2], f[0] if f[2] else -f[0]))
        return {row.id: row for _, row, _ in weakest_first}

    def totals(self):
        label = {id: y for _, y, id in sorted(self.labels)}
        logged = [row._replace(y=label.get(id, 0)) for id, row in self.predictions().items()]
        totals = collections.Counter()
        for row in [*(fact[2] for fact in self.facts()), *logged]:
            outcome = ("tn", "fp", "fn", "tp")[2 * row.y + (row.score >= 0.5)]
            totals[row.day, row.shop, outcome] += 1
            totals[row.day, row.shop, "money_missed"] += row.amount * (outcome == "fn")
        return +totals


class Stores(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.mkdtemp()
        self.stores = [Store(Path(self.folder, f"{number}.cm")) for number in range(3)]
        self.oracles = [Oracle() for _ in self.stores]
        self.clock, self.pruned, self.deleted_days, self.touched = (
            itertools.count(1),
            0,
            set(),
            set(),
        )
        for store in self.stores:
            store.write(Timeline(**SETTINGS))

    def teardown(self):
        shutil.rmtree(self.folder)

    def at(self, number):
        self.touched.add(number)
        return self.stores[number], self.oracles[number]

    def labelled(self, rows):
        """With labels that no other write has, and the number of this write."""
        write = next(self.clock)
        return [row._replace(y=write >> bit % 8 & 1) for bit, row in enumerate(rows)], write

    @rule(at=stores, first=days, length=st.integers(1, 3), parts=st.integers(1, 2))
    def export(self, at, first, length, parts):
        (store, oracle), writer = self.at(at), f"file{at}"
        rows, write = self.labelled(payments(writer, first, length))
        frames = [table(rows[part::parts]) for part in range(parts)]
        ids = {row.id for row in rows}
        if ids <= {fact[2].id for fact in oracle.facts()}:
            with pytest.raises(ValueError, match="also in"):
                streamcm.ingest(store, frames, y_true="y", **COLUMNS)
        streamcm.ingest(store, frames, y_true="y", source=writer, replace=True, **COLUMNS)
        oracle.retracted |= {fact for fact in oracle.counted if fact[2].id in ids}
        oracle.counted |= {(writer, write, row) for row in rows}

    @rule(at=stores, day=days, is_keyed=st.booleans())
    def count(self, at, day, is_keyed):
        (store, oracle), writer = self.at(at), f"{'key' if is_keyed else 'stream'}{at}"
        rows, write = self.labelled(payments(writer, day))
        if is_keyed:
            timeline = Timeline(**SETTINGS)
            timeline.update_many([row.y for row in rows], **batch(rows))
            store.write(timeline, writer, replace=True)
            oracle.retracted |= {fact for fact in oracle.counted if fact[0] == writer}
        elif day in self.deleted_days:
            return
        else:
            with Monitor(store) as monitor:
                monitor.update_many([row.y for row in rows], **batch(rows))
        oracle.counted |= {(writer, write, row) for row in rows}

    @rule(
        at=stores,
        day=days,
        way=st.sampled_from(["monitor", "ingest", "replace"]),
        size=st.integers(1, 8),
    )
    def log(self, at, day, way, size):
        if day < self.pruned:
            return
        (store, oracle), when = self.at(at), next(self.clock)
        rows = [
            row._replace(score=(row.score + when / 7) % 1) for row in payments("id", day)[:size]
        ]
        known = oracle.predictions()
        if way == "monitor":
            with Monitor(store) as monitor:
                monitor.log_predictions([row.id for row in rows], **batch(rows))
            store.compact()  # until then, a forgotten id may be in a loose log
        else:
            taken = streamcm.ingest(
                store, table(rows), id="id", replace=way == "replace", **COLUMNS
            )
            assert taken.new == sum(row.id not in known for row in rows)
            rows = [row for row in rows if way == "replace" or row.id not in known]
        oracle.logged |= {(when, row, way == "replace" and row.id in known) for row in rows}

    @rule(
        at=stores, day=days, delay=st.integers(1, 4), y=st.integers(0, 1), by_monitor=st.booleans()
    )
    def label(self, at, day, delay, y, by_monitor):
        store, oracle = self.at(at)
        ids = [row.id for row in payments("id", day)[delay::2] if row.id not in oracle.forgotten]
        if day < self.pruned or not ids:
            return
        time = midnight(day + delay)
        if by_monitor:
            with Monitor(store) as monitor:
                monitor.log_labels(ids, [y] * len(ids), time)
        else:
            feed = pa.table({"id": ids, "y": [y] * len(ids), "at": [time] * len(ids)})
            streamcm.label(store, feed, id="id", y_true="y", time="at")
        oracle.labels |= {(time, y, id) for id in ids}

    @rule(at=stores, day=days, shop=shops)
    def delete(self, at, day, shop):
        if day < self.pruned:
            return
        (store, oracle), when = self.at(at), next(self.clock)
        chosen = [shop] if shop else ["a", "b"]
        facts = {f for f in oracle.facts() if f[2].day == day and f[2].shop in chosen}
        ids = [
            id for id, row in oracle.predictions().items() if row.day == day and row.shop in chosen
        ]
        where = {"shop": shop} if shop else None
        assert store.delete(midnight(day), midnight(day + 1), where) == len(facts) + len(ids)
        oracle.retracted |= facts
        oracle.cut_streams |= {(f[0], day, s) for f in facts if "stream" in f[0] for s in chosen}
        oracle.deleted |= {(when, id) for id in ids}
        self.deleted_days.add(day)

    @rule(at=stores, day=days)
    def forget(self, at, day):
        (store, oracle), ids = self.at(at), [row.id for row in payments("id", day)[:2]]
        store.forget(ids)
        oracle.forgotten.update(ids)

    @rule(into=stores, other=stores)
    def merge(self, into, other):
        store, oracle = self.at(into)
        store.merge(self.stores[other])
        oracle.merge(self.oracles[other])

    @rule(at=stores)
    def compact(self, at):
        self.at(at)[0].compact()

    @rule(at=stores, days=st.integers(2, 3))
    def alter(self, at, days):
        self.at(at)[0].alter(keep_ids=f"{days * 1000}d")

    @precondition(lambda self: any(oracle.logged for oracle in self.oracles))
    @rule(at=stores, day=st.integers(1, 3))
    def prune(self, at, day):
        """Once the stores agree: what they have not shared by then cannot be told from duplicates."""
        for into, other in [*itertools.permutations(range(3), 2), (0, 1), (0, 2), (1, 2)]:
            self.merge(into, other)
        self.at(at)[0].prune(midnight(day))
        self.pruned = max(self.pruned, day)

    @invariant()
    def the_totals_are_those_of_the_facts(self):
        while self.touched:
            number = self.touched.pop()
            store, oracle = self.stores[number], self.oracles[number]
            timeline = store.read()
            for threshold in (None, 0.5):
                totals = collections.Counter()
                for row in timeline.metrics("1d", "shop", threshold=threshold).to_pylist():
                    for name in ("tp", "fp", "fn", "tn", "money_missed"):
                        totals[(row["window_start"] - START).days, row["shop"], name] = row.get(
                            name, 0
                        )
                assert {key: value for key, value in totals.items() if value} == oracle.totals()
            if not self.pruned:
                lonely = (
                    {id for *_, id in oracle.labels}
                    - oracle.predictions().keys()
                    - oracle.forgotten
                )
                assert timeline.unmatched_labels == len(lonely)
            if oracle.forgotten:
                ids = duckdb.sql(f"SELECT id FROM '{store.url}/ids/*.parquet'").fetchall()
                assert oracle.forgotten.isdisjoint(id for (id,) in ids)


TestStores = Stores.TestCase
TestStores.settings = settings(
    max_examples=int(os.environ.get("STREAMCM_HISTORIES", "6")),
    stateful_step_count=25,
    phases=[Phase.generate],
)
