"""How often `explain` puts a planted cause first, in simulated payments with three segment columns.

The method was tuned on seeds under 1,000. These figures come from the seeds from 3,000 on.
"""

import sys

import numpy as np

import streamcm
from benchmarks import worlds

HISTORY = 120  # days before the change
SHARES = {
    "country": [0.25, 0.2, 0.15, 0.12, 0.1, 0.08, 0.06, 0.04],
    "channel": [0.4, 0.3, 0.2, 0.1],
    "product": [0.5, 0.3, 0.2],
}
CAUSES = ("value", "pair", "mix", "alike", "nothing")


def simulate(seed, cause, metric="recall", *, days=21, frauds=85, per_card=1, late=True, wander=0):
    """A Timeline whose last `days` differ by this cause, and the segment that was planted.

    A value, which holds at least 10% of the payments, loses half of its recall or has three times
    the false alerts. A pair, of at least 6%, loses 80% or has five times. A mix triples the weight
    of a value whose odds of a catch are an eighth, or whose false alerts are four times, the usual.
    Segments differ in recall, false alerts and delays throughout, and fraud drifts by ±10%.
    """
    random = np.random.default_rng([seed, CAUSES.index(cause)])
    shape = [len(shares) for shares in SHARES.values()]
    codes = dict(zip(SHARES, np.indices(shape).reshape(3, -1), strict=True))
    share = np.prod([np.take(SHARES[name], codes[name]) for name in SHARES], 0)

    def by_value(spread):
        return sum(random.normal(0, spread, len(SHARES[name]))[codes[name]] for name in SHARES)

    planted, inside = _plant(random, codes, share, cause)
    is_mix, is_alike = cause == "mix", cause == "alike"
    odds = np.exp(0.4 + by_value(0.3)) / np.where(inside & is_mix, 8, 1)
    false = np.exp(by_value(0.3)) * np.where(inside & is_mix & (metric != "recall"), 4, 1)
    slowness = np.exp(by_value(0.15))

    # From here on, arrays are by day and cell.
    total = HISTORY + days
    hit = (np.arange(total) >= HISTORY)[:, None] & (inside | is_alike)
    share = share * np.where(hit & is_mix, 3, 1)
    share /= share.sum(1, keepdims=True)
    recall, false = np.broadcast_to(odds / (1 + odds), hit.shape), np.broadcast_to(false, hit.shape)
    if metric in ("recall", "money_missed"):
        recall = recall * np.where(hit, {"value": 0.5, "pair": 0.2, "alike": 0.7}.get(cause, 1), 1)
    else:
        false = false * np.where(hit, {"value": 3, "pair": 5, "alike": 2}.get(cause, 1), 1)
    rhythm = 1 + 0.15 * np.sin(np.arange(total) * 2 * np.pi / 7)[:, None]
    volume = worlds.drifting(seed, 0.1)[:total, None] * rhythm
    if wander:
        drifts = [worlds.drifting(random.integers(2**32), wander)[:total] for at in range(shape[0])]
        volume = volume * np.transpose(drifts)[:, codes["country"]]

    def draw(rate):
        return np.divmod(
            np.repeat(np.arange(rate.size), random.poisson(rate).ravel()), rate.shape[1]
        )

    day, cell = draw(frauds / per_card * volume * share)
    card = np.repeat(np.arange(len(day)), random.geometric(1 / per_card, len(day)))
    shares_luck = random.random(len(card)) < 0.7
    luck = np.where(shares_luck, random.random(len(day))[card], random.random(len(card)))
    wait = np.minimum(random.lognormal(np.log(20), 0.7, len(day)) * slowness[cell], 115)[card]
    day, cell = day[card], cell[card]
    caught = luck < recall[day, cell]
    wrong, quiet = (draw(frauds * rhythm * share * x) for x in (0.4 * false, 4))
    sizes = len(day), len(wrong[0]), len(quiet[0])
    day, cell = (np.concatenate(x) for x in zip((day, cell), wrong, quiet, strict=True))
    time = day + random.random(len(day))
    is_fraud = np.repeat([True, False, False], sizes)
    alert = np.concatenate([caught, np.repeat([True, False], sizes[1:])])
    wait = np.concatenate([wait, np.full(sum(sizes[1:]), np.inf)])
    is_reviewed = alert & (random.random(len(day)) < 0.95)
    arrives = (
        time + np.where(is_reviewed, random.exponential(0.2, len(day)), wait) if late else time
    )

    timeline = streamcm.Timeline("1d", by=list(SHARES), **worlds.PRESUMED if late else {})
    timeline.update_many(
        np.where(arrives < total, is_fraud, np.nan),
        alert,
        time=worlds.at(time),
        label_time=worlds.at(np.where(arrives < total, arrives, np.nan)),
        segment={name: codes[name][cell] for name in SHARES},
        amount=random.lognormal(4, 1, len(day)),
    )
    return timeline, planted


def _plant(random, codes, share, cause):
    """The segment's values by column, and which cells it holds."""
    if cause in ("alike", "nothing"):
        return {}, np.zeros(len(share), bool)
    low, high = {"value": (0.1, 0.5), "pair": (0.06, 1), "mix": (0.1, 0.25)}[cause]
    while True:
        names = random.choice(list(SHARES), 1 + (cause == "pair"), replace=False)
        values = {str(name): random.integers(len(SHARES[name])) for name in names}
        inside = np.all([codes[name] == value for name, value in values.items()], 0)
        if low - 1e-9 <= share[inside].sum() <= high + 1e-9:
            return {name: str(value) for name, value in values.items()}, inside


def is_right(seed, cause, metric="recall", **world):
    """Whether the first row has the planted segment and kind or, with none, no row has a segment."""
    timeline, planted = simulate(seed, cause, metric, **world)
    rows = streamcm.explain(timeline, worlds.at(HISTORY), metric=metric).to_pylist()
    if not planted:
        return not any(row["segment"] for row in rows)
    named = {name: rows[0][name] for name in SHARES if rows[0][name] is not None}
    return named == planted and (rows[0]["cause"] != "rate") == (cause == "mix")


SETTINGS = {
    "Recall": {},
    "Precision": {"metric": "precision"},
    "Alerts": {"metric": "alerts"},
    "Money missed": {"metric": "money_missed"},
    "Recall, after 7 days": {"days": 7},
    "Recall, four frauds a card": {"per_card": 4},
    "Recall, each country's fraud drifts by ±15%": {"wander": 0.15},
}


def main(first=3000, runs=40):
    print("| | Runs | One value | One pair | Shift of mix | Alike everywhere | No change |")
    print("|---|---|---|---|---|---|---|")
    for name, options in SETTINGS.items():
        seeds = range(first, first + (runs if options else 100))
        shares = [np.mean([is_right(s, cause, **options) for s in seeds]) for cause in CAUSES]
        print(
            f"| {name} | {len(seeds)} | {' | '.join(f'{share:.0%}' for share in shares)} |",
            flush=True,
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
