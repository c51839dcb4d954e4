"""How often `compare` is right, on simulated payments: python -m benchmarks.compare [FIRST RUNS].

The method was tuned on seeds under 1,000. These figures come from the seeds from 1,000 on.
"""

import dataclasses
import sys
import tempfile

import numpy as np
import pyarrow as pa

import streamcm
from benchmarks import worlds

HISTORY = 120  # days before the challenger starts
GAIN = 0.05
FRAUDS = 85  # a day
FALSE_ALERTS, QUIET = 20, 60  # genuine payments a day, with and without the champion's alert


@dataclasses.dataclass
class Trial:
    """The champion's world and, by payment, whether each model scored it and with what score."""

    world: worlds.World
    is_scored: dict
    scores: dict
    amount: np.ndarray
    thresholds: dict = dataclasses.field(default_factory=dict)  # those that are not 0.5
    spared: float = 0  # how many fewer false alerts a day the challenger raises

    def rows(self, model):
        """A model's predictions, with every label that will ever come: `as_of` goes back in time."""
        world, scores = self.world, self.scores[model]
        columns = {
            "id": np.arange(len(scores)),
            "time": worlds.at(world.time),
            "y_score": scores,
            "y_pred": (scores >= self.thresholds.get(model, 0.5)) * 1,
            "amount": self.amount,
            "y_true": pa.array(world.fraud * 1, mask=~np.isfinite(world.arrives)),
            "label_time": worlds.at(world.stamp),
        }
        columns |= {name: world.extra[name] for name in world.extra.keys() & {"w", "observable"}}
        return pa.table(columns).filter(self.is_scored[model])

    def store(self, location):
        tables = [(self.rows(model), model) for model in self.scores]
        rows = pa.concat_tables(t.append_column("model", pa.repeat(m, len(t))) for t, m in tables)
        columns = {name: name for name in tables[0][0].column_names}
        streamcm.ingest(
            location, rows, model_column="model", every="1d", **columns, **self.world.settings
        )
        return streamcm.Store(location)

    def review(self, store, ids, day):
        """Label these payments, just before that day."""
        ids = np.array(ids, int)
        labels = {"id": ids, "fraud": self.world.fraud[ids] * 1}
        labels["time"] = worlds.at(np.full(len(ids), day - 1e-4))
        streamcm.label(store, pa.table(labels), id="id", y_true="fraud", time="time")

    def timeline(self):
        """The same counts, without ids."""
        parts = [streamcm.Timeline("1d", model=each, **self.world.settings) for each in self.scores]
        for part, rows in zip(parts, map(self.rows, self.scores), strict=True):
            part.update_many(**{name: rows[name] for name in rows.column_names if name != "id"})
        return streamcm.merge(parts)

    def true_differences(self, gain):
        """Those of the process that made the payments, which the intervals should cover."""
        world, is_shared = self.world, self.is_scored["old"] & (self.world.time >= HISTORY)
        caught = FRAUDS * (worlds.RECALL + np.array([0, gain]))
        precision = caught / (caught + FALSE_ALERTS - np.array([0, self.spared]))
        money = self.amount[is_shared & world.fraud].sum()
        return {"recall": gain, "precision": np.diff(precision)[0], "money_caught": gain * money}


def _world(seed, days, scenario, frauds, **options):
    size = frauds / FRAUDS
    return worlds.SCENARIOS[scenario](
        seed, days=HISTORY + days, frauds=frauds, false_alerts=FALSE_ALERTS * size,
        genuine=QUIET * size, **options,
    )  # fmt: skip


def _scores(random, is_alert):
    return (is_alert + random.random(len(is_alert))) / 2


def _luck(random, card):
    """Uniform numbers. As in the champion's world, 70% of a card's frauds share theirs."""
    is_shared = (card >= 0) & (random.random(len(card)) < 0.7)
    return np.where(is_shared, random.random(card.max() + 1)[card], random.random(len(card)))


def shadow(
    seed,
    gain=0,
    *,
    days=21,
    lost=0.1,
    spared=0,
    reviewed=0,
    scenario="steady",
    frauds=FRAUDS,
    **options,
):
    """The model "new" scores the same payments as "old", whose alerts are the ones reviewed.

    It misses the share `lost` of all frauds that "old" catches, and catches `lost + gain` that
    "old" misses. Half of its false alerts are its own. The share `reviewed` of its own alerts get
    a label within hours.
    """
    world, random = (
        _world(seed, days, scenario, frauds, **options),
        np.random.default_rng([seed, 9]),
    )
    differs = np.select(
        [world.fraud & world.alert, world.fraud, world.alert],
        [lost / worlds.RECALL, (lost + gain) / (1 - worlds.RECALL), 0.5 + spared / FALSE_ALERTS],
        0.5 * FALSE_ALERTS / QUIET,
    )
    is_alert, is_scored = world.alert ^ (_luck(random, world.card) < differs), world.time >= HISTORY
    is_reviewed = is_scored & is_alert & ~world.alert & (random.random(len(is_alert)) < reviewed)
    review = world.time + random.exponential(0.2, len(is_alert))
    world.stamp = world.arrives = np.where(is_reviewed, review, world.stamp)
    return Trial(
        world,
        {"old": np.ones_like(is_scored), "new": is_scored},
        {"old": _scores(random, world.alert), "new": _scores(random, is_alert)},
        random.lognormal(4, 1, len(is_alert)),
        spared=spared,
    )


def eager(seed, gain=0, **options):
    """A shadow that was logged with too low a threshold. At 0.5 it has the champion's alerts."""
    trial = shadow(seed, gain, spared=gain * FRAUDS, **options)
    return dataclasses.replace(trial, thresholds={"new": 0.4})


def split(seed, gain=0, *, days=21, share=0.5, scenario="steady", frauds=FRAUDS, **options):
    """The model "new" takes over this share of the cards, and its alerts are reviewed too."""
    random = np.random.default_rng([seed, 9])
    arms = [
        _world(2 * seed + arm, days, scenario, frauds, recall=worlds.RECALL + arm * gain, **options)
        for arm in (0, 1)
    ]
    moved = [
        (arm.time >= HISTORY)
        & (
            np.where(arm.fraud, random.random(len(arm.card))[arm.card], _luck(random, arm.card))
            < share
        )
        for arm in arms
    ]
    columns = {
        name: np.append(getattr(arms[0], name)[~moved[0]], getattr(arms[1], name)[moved[1]])
        for name in ("time", "fraud", "alert", "arrives", "stamp", "card")
    }
    world = dataclasses.replace(arms[0], **columns)
    is_new, scores = np.arange(len(world.time)) >= (~moved[0]).sum(), _scores(random, world.alert)
    amount = random.lognormal(4, 1, len(is_new))
    return Trial(world, {"old": ~is_new, "new": is_new}, {"old": scores, "new": scores}, amount)


def run(seed, gain, design=shadow, *, days=21, wait=0, same_alerts=False, **options):
    """The comparison `wait` days after the last payment, and the true differences."""
    trial = design(seed, gain, days=days, **options)
    with tempfile.TemporaryDirectory() as folder:
        counts = trial.timeline() if design is split else trial.store(f"{folder}/trial.cm")
        as_of = worlds.at(HISTORY + days + wait)
        result = streamcm.compare(counts, "old", "new", as_of=as_of, same_alerts=same_alerts)
    return result, trial.true_differences(gain)


def follow_advice(seed, days=14):
    """For a better shadow that is undecided: whether each way that was advised then settles it."""
    trial, day, settled = shadow(seed, GAIN, days=90), HISTORY + days, {}
    with tempfile.TemporaryDirectory() as folder:
        store = trial.store(f"{folder}/trial.cm")

        def compared(wait=0):
            return streamcm.compare(store, "old", "new", as_of=worlds.at(day + wait))

        advice = compared()
        if advice.days_to_settle:
            settled["Waiting"] = compared(advice.days_to_settle).verdict == "better"
        if advice.days_with_reviews == 0:
            alerts = store.rows(
                "unreviewed", model="new", passed_by="old", as_of=worlds.at(day), random=True,
                top=advice.alerts_to_review,
            )  # fmt: skip
            trial.review(store, alerts["id"].to_pylist(), day)
            settled["Reviewing"] = compared().verdict == "better"
    return settled


def share_with(runs, *verdicts):
    return np.mean([result.verdict in verdicts for result, _ in runs])


def cover(runs, name):
    """How many of the intervals that were given hold the true difference."""
    ends = [
        (
            getattr(result, f"{name}_difference_low"),
            truth[name],
            getattr(result, f"{name}_difference_high"),
        )
        for result, truth in runs
        if getattr(result, f"{name}_difference") is not None
    ]
    return np.mean([low <= true <= high for low, true, high in ends]) if ends else np.nan


SETTINGS = {
    "Shadow": {},
    "Four frauds a card": {"per_card": 4},
    "Half of its own alerts reviewed": {"reviewed": 0.5},
    "After 7 days": {"days": 7},
    "All labels in": {"wait": 121},
    "Models that differ twice as often": {"lost": 0.2},
    "Chargebacks in weekly files": {"scenario": "weekly_files"},
    "Fraud drifts by ±25%": {"scenario": "wander"},
    "Too low a threshold, `same_alerts`": {"design": eager, "same_alerts": True},
    "A/B split": {"design": split},
    "A/B split, four frauds a card": {"design": split, "per_card": 4},
}
MORE_RUNS = {"Shadow": 8, "Four frauds a card": 4}  # times as many, as these have targets


def main(first=1000, runs=50):
    print(
        "| | Runs | Equal: wrong | +5 points: better | +5: worse | Cover: recall | precision | money |"
    )
    print("|---|---|---|---|---|---|---|---|")
    for name, options in SETTINGS.items():
        seeds = range(first, first + runs * MORE_RUNS.get(name, 1))
        equal, ahead = ([run(seed, gain, **options) for seed in seeds] for gain in (0, GAIN))
        shares = [
            share_with(equal, "better", "worse"),
            share_with(ahead, "better"),
            share_with(ahead, "worse"),
            *(cover(equal + ahead, each) for each in ("recall", "precision", "money_caught")),
        ]
        print(f"| {name} | {len(seeds)} | {' | '.join(f'{x:.1%}' for x in shares)} |", flush=True)
    followed = [follow_advice(seed) for seed in range(first, first + runs)]
    for way in ("Waiting", "Reviewing"):
        settled = [each[way] for each in followed if way in each]
        print(f"\n{way} as advised on day 14 settled {sum(settled)} of {len(settled)} runs.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
