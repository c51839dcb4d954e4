"""How the stores in store/format-1 were made, and the figures that are kept beside them.

Run in an empty folder with release 0.1.0 installed, it writes the stores and figures.json.
"""

import json
from pathlib import Path

import numpy as np
from click.testing import CliRunner

from streamcm import Monitor, Store, Timeline
from streamcm.cli import main

SETTINGS = {"by": ["country"], "threshold": 0.5, "presume": 0, "matures": "5d"}
COLUMNS = "--time ts --true y --score score --amount amount"
START = np.datetime64("2026-03-01", "s")
FIGURES = ["model", "country", "n", "tp", "fp", "fn", "tn", "presumed", "money_missed"]


def payments(first_day, days, shard=0):
    """Simulated payments, 96 a day. A day and a shard always have the same ones."""
    rows = []
    for day in range(first_day, first_day + days):
        random = np.random.default_rng([day, shard])
        for row, second in enumerate(np.sort(random.integers(0, 86_400, 96))):
            y = int(random.random() < 0.3)
            rows.append(
                {
                    "tx": f"tx-{shard}-{day}-{row}",
                    "ts": f"{START + np.timedelta64(day * 86_400 + second, 's')}Z",
                    "y": y,
                    "score": round(float(random.beta(1 + 2 * y, 3 - y)), 3),
                    "amount": int(random.integers(1, 500)),
                    "country": ["DE", "FR"][int(random.integers(2))],
                }
            )
    return rows


def export(name, rows):
    lines = [rows[0].keys(), *(row.values() for row in rows)]
    Path(name).write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    return name


def batch(rows):
    column = {name: [row[name] for row in rows] for name in rows[0]}
    return {
        "y_score": column["score"],
        "time": column["ts"],
        "amount": column["amount"],
        "segment": {"country": column["country"]},
    }


def timeline(rows):
    counts = Timeline(**SETTINGS)
    counts.update_many([row["y"] for row in rows], **batch(rows))
    return counts


def figures(store):
    read = store.read()
    questions = [{}, {"as_of": "2026-03-04"}, {"threshold": 0.3}, {"age": "2d"}]
    tables = [read.metrics("1d", "country", **q).select(FIGURES).to_pydict() for q in questions]
    return [*tables, read.unmatched_labels]


def _run(line):
    assert CliRunner().invoke(main, line).exit_code == 0


def _log(store, first_day):
    rows = payments(first_day, 2, shard=4)
    frauds = [row["tx"] for row in rows if row["y"]]
    with Monitor(store, **SETTINGS) as monitor:
        monitor.log_predictions([row["tx"] for row in rows], **batch(rows))
        monitor.log_labels(frauds, [1] * len(frauds), f"2026-03-{first_day + 4:02}")


def _write():
    names = ("files", "keys", "streams", "ids", "merged", "pruned")
    files, keys, streams, ids, merged, pruned = stores = [Store(f"{name}.cm") for name in names]
    settings = "--threshold 0.5 --by country --presume 0 --matures 5d"
    _run(f"ingest files.cm {export('a.csv', payments(0, 3))} {COLUMNS} {settings}")
    _run(f"ingest files.cm {export('b.csv', payments(3, 1, shard=9))} {COLUMNS}")
    files.compact()
    _run(f"ingest files.cm {export('b.csv', payments(3, 1))} {COLUMNS} --replace")
    _run(f"ingest files.cm {export('other.csv', payments(0, 3, shard=1))} {COLUMNS}")

    keys.write(timeline(payments(0, 1, shard=2)), "monday")
    keys.write(timeline(payments(1, 1, shard=9)), "tuesday")
    keys.compact()
    keys.write(timeline(payments(1, 1, shard=2)), "tuesday", replace=True)

    with Monitor(streams, **SETTINGS) as monitor:
        for day in range(8):
            rows = payments(day, 1, shard=3)[:20]
            monitor.update_many([row["y"] for row in rows], **batch(rows))
            monitor.flush()

    for store in (ids, pruned):
        _log(store, 0)
        _run(f"ingest {store.url} {export('c.csv', payments(2, 1, shard=4))} {COLUMNS} --id tx")
        with Monitor(store) as monitor:
            early = {"y_score": 0.9, "segment": {"country": "FR"}, "amount": 5}
            monitor.log_labels(["lost", "early"], [1, 1], "2026-02-01")
            monitor.log_prediction("early", time="2026-03-02T10:00Z", **early)
            monitor.log_prediction("tx-4-0-0", time="2026-03-09T10:00Z", **early)
        store.compact()
        _log(store, 9)
    merged.merge(files, keys, streams, ids)
    pruned.prune()
    kept = {name: figures(store) for name, store in zip(names, stores, strict=True)}
    Path("figures.json").write_text(json.dumps(kept) + "\n")


if __name__ == "__main__":
    _write()
