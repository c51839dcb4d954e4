"""Seeded streams of about 85 frauds a day, whose true rates are known."""

import datetime as dt

import numpy as np
import pyarrow as pa
import pytest

from streamcm import Timeline

START = dt.datetime(2023, 1, 2, tzinfo=dt.UTC)
DAY, HOUR = dt.timedelta(days=1), dt.timedelta(hours=1)
PRESUMING = {"presume": 0, "matures": "120d"}


def day(number):
    return START + number * DAY


def instants(days):
    return np.datetime64("2023-01-02", "us") + days * np.timedelta64(86_400_000_000, "us")


def stream(days=90, recall=lambda day, place: 0.53, places=1, frauds=85, false=9, seed=0):
    """Columns with a row for each payment. `frauds` and `false` may have a value for each day."""
    rng = np.random.default_rng(seed)
    when, place = np.indices((days, places))
    frauds, false = (np.reshape(x, (-1, 1)) + 0 * when for x in (frauds, false))
    caught = recall(when, place)
    means = np.array([frauds * caught, frauds * (1 - caught), false, 300 + 0 * when]) / places
    counts = rng.poisson(rng.gamma(means / 0.5, 0.5))
    kind, when, place = (i.ravel().repeat(counts.ravel()) for i in np.indices(counts.shape))
    when, alert = when + rng.random(len(when)), kind % 2 == 0
    delay = np.where(alert, rng.exponential(0.2, len(when)), rng.lognormal(3, 0.7, len(when)))
    return {"fraud": kind < 2, "alert": alert, "day": when, "known": when + delay, "place": place}


def falling(start, stop=10_000, to=0.37):
    return lambda day, place: np.where((day >= start) & (day < stop), to, 0.53)


def counted(rows, late=False, names=None, lost=False, w=None, model=None, **settings):
    """With `late`, only frauds and alerts get a label, and none after the last prediction."""
    timeline = Timeline(by=["country"] if names else [], **settings)
    unlabelled = np.zeros(len(rows["day"]), bool) | lost
    if late:
        unlabelled |= ~(rows["fraud"] | rows["alert"]) | (rows["known"] > rows["day"].max())
    timeline.update_many(
        pa.array(rows["fraud"], mask=unlabelled),
        rows["alert"],
        time=instants(rows["day"]),
        label_time=instants(rows["known"]) if late else None,
        segment={"country": pa.array(names, pa.string()).take(rows["place"])} if names else None,
        w=w,
        model=model,
    )
    return timeline


def only(rows, kept):
    return {name: column[kept] for name, column in rows.items()}


def alarms(verdict, metric="recall", rule="baseline"):
    rows = verdict.alarms.to_pylist()
    return [row for row in rows if (row["metric"], row["alarm_rule"]) == (metric, rule)]


def warnings(verdict, metric="recall"):
    return [row for row in verdict.warnings.to_pylist() if row["metric"] == metric]


LABELLING = pytest.mark.parametrize(
    "labelling",
    [{}, PRESUMING, {"late": True, **PRESUMING}],
    ids=["instant", "instant and presumed", "late"],
)
