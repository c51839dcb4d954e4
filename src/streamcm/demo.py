"""A simulated story: a river model's recall falls, and late chargebacks hide the fall."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
lazy from river import linear_model, optim

from streamcm.alarms import check
from streamcm.errors import InputError
from streamcm.monitor import Monitor
from streamcm.store.store import Store
from streamcm.timeline.timeline import Timeline
from streamcm.values import times
from streamcm.values.columns import Array
from streamcm.values.times import DAY

MONEY = ["money_caught", "money_missed", "money_missed_expected", "money_wrongly_blocked"]

_START = np.datetime64("2026-01-05", "us")
_DAYS, _FALL = 182, 168  # the length of the story, and the day that fraudsters change their ways
_PER_DAY, _THRESHOLD = 1500, 0.5
_COUNTRIES = np.array(["DE", "ES", "FR", "GB", "IT"])
_MARK = ".made-by-streamcm-demo"


def _payments(random: np.random.Generator, days: int, per_day: int) -> dict[str, Array]:
    rhythm = 1 + 0.15 * np.sin(np.arange(days) * 2 * np.pi / 7)
    day = np.repeat(np.arange(days), random.poisson(per_day * rhythm))
    size = len(day)
    is_fraud = random.random(size) < 0.057
    # Some frauds look like any other payment, and after the fall many more do.
    stands_out = is_fraud & (random.random(size) < np.where(day < _FALL, 0.85, 0.55))
    return {
        "time": _START + (day * DAY + random.integers(0, DAY, size)).astype("m8[us]"),
        "is_fraud": is_fraud,
        "features": random.normal(stands_out[:, None] * np.array([2.2, 1.8]), 1),
        "amount": np.round(random.lognormal(3.6 + 0.8 * is_fraud, 0.9), 2),
        "country": random.choice(_COUNTRIES, size, p=[0.3, 0.12, 0.25, 0.23, 0.1]),
    }


def _scores(random: np.random.Generator, features: Array) -> Array:

    def rows(features: Array) -> Any:
        return ({"velocity": a, "distance": b} for a, b in features.tolist())

    model: Any = linear_model.LogisticRegression(optim.SGD(0.02))
    past = _payments(random, 20, _PER_DAY)
    for x, y in zip(rows(past["features"]), past["is_fraud"].tolist(), strict=True):
        model.learn_one(x, y)
    return np.array([model.predict_proba_one(x)[True] for x in rows(features)])


def run(folder: Path) -> tuple[Store, list[str]]:
    """Fill `folder` with two shards and their merge. Returns that, and what happened."""
    paths = [folder / name for name in ("shard-0.cm", "shard-1.cm", "fraud.cm")]
    for path in filter(Path.exists, paths):
        if not (path / _MARK).exists():
            raise InputError(f"{path} exists, and the demo did not make it: choose another folder")
    for path in paths:
        shutil.rmtree(path, ignore_errors=True)
        path.mkdir(parents=True)
        (path / _MARK).touch()

    random = np.random.default_rng(7)
    payments = _payments(random, _DAYS, _PER_DAY)
    time, is_fraud = payments["time"], payments["is_fraud"]
    score, ids = _scores(random, payments["features"]), np.arange(len(time))
    for number, path in enumerate(paths[:2]):
        mine = slice(number, None, 2)
        with Monitor(
            path, by=["country"], model="v7", threshold=_THRESHOLD, presume=0, matures="90d"
        ) as monitor:
            monitor.log_predictions(
                ids[mine], y_score=score[mine], time=time[mine], amount=payments["amount"][mine],
                segment={"country": payments["country"][mine]},
            )  # fmt: skip
    store = Store(paths[2])
    store.merge(*paths[:2])

    # Alerts are reviewed within hours. Missed frauds are charged back after a median of 20 days.
    alert = score >= _THRESHOLD
    chargeback = np.minimum(random.lognormal(np.log(20), 0.6, len(ids)), 85)
    delay = np.where(alert, random.exponential(0.15, len(ids)), chargeback)
    label_time = time + (delay * DAY).astype("m8[us]")
    arrived = (alert | is_fraud) & (label_time < _START + np.timedelta64(_DAYS, "D"))
    with Monitor(store) as monitor:
        monitor.log_labels(ids[arrived], is_fraud[arrived], label_time[arrived])
    store.compact()

    fallen = time >= _START + np.timedelta64(_FALL, "D")
    before, after = (alert[is_fraud & part].mean() for part in (~fallen, fallen))
    day = (_START + np.timedelta64(_FALL, "D")).astype("M8[D]")
    return store, [
        f"A river model scored {len(ids):,} simulated payments on two shards, now merged.",
        f"{arrived.sum():,} labels have come in: reviews within hours, chargebacks weeks late.",
        f"On {day} its true recall fell from {before:.2f} to {after:.2f}. Few labels show it yet.",
    ]


def moral(timeline: Timeline) -> str:
    (row,) = timeline.metrics("all", last=f"{_DAYS - _FALL}d").to_pylist()
    return (
        f"Since the fall, recall reads {row['recall']:.2f}, an apparent improvement. "
        f"It is expected to end at {row['recall_expected']:.2f} "
        f"({row['recall_expected_low']:.2f}–{row['recall_expected_high']:.2f}).\n"
        f"The money missed reads {row['money_missed']:,.0f}, "
        f"and is expected to reach {row['money_missed_expected']:,.0f}."
    )


def signals(timeline: Timeline) -> list[str]:
    """What a daily `check` said on each day that its verdict changed after the fall."""
    verdict, fall = check(timeline), times.to_datetime(int(_START.astype(int)) + _FALL * DAY)
    raised = {*verdict.warnings["raised_at"].to_pylist(), *verdict.alarms["raised_at"].to_pylist()}
    verdicts = {day: check(timeline, as_of=day) for day in sorted(raised) if day > fall}
    return [
        f"{(day - fall).days} days after the fall, {then.status}: {then.message}"
        for day, then in verdicts.items()
    ]
