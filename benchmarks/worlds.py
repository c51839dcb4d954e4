"""Simulated card fraud: one seeded function for each scenario.

    world = SCENARIOS["wander"](seed=1, days=380, fall=None)

Times are days since START. True recall is RECALL unless a scenario says otherwise. `fall=DAY`
leaves the share `keeps` of it from that day on. One-off events start on day EVENT.
"""

import dataclasses

import numpy as np

import streamcm

START = np.datetime64("2022-01-06", "us")
RECALL, EVENT = 0.55, 200
PRESUMED = {"presume": 0, "matures": "120d"}
SCENARIOS = {}


@dataclasses.dataclass
class World:
    """A row for each payment."""

    time: np.ndarray
    fraud: np.ndarray
    alert: np.ndarray
    arrives: np.ndarray  # when its label reaches the store; inf if it never does
    stamp: np.ndarray  # the label time that is passed; nan if none is
    card: np.ndarray  # -1 for a genuine payment
    settings: dict  # of the Timeline
    extra: dict = dataclasses.field(default_factory=dict)  # more arguments of `update_many`

    def timeline(self, now=np.inf, every="1d"):
        """The store as it stood at `now`."""
        kept, is_labelled = self.time < now, self.arrives < now
        extra = {name: values[kept] for name, values in self.extra.items()}
        if "segment" in extra:
            extra["segment"] = {"region": extra["segment"]}
        timeline = streamcm.Timeline(every, **self.settings)
        timeline.update_many(
            np.where(is_labelled, self.fraud, np.nan)[kept],
            self.alert[kept],
            time=at(self.time[kept]),
            label_time=at(np.where(is_labelled, self.stamp, np.nan)[kept]),
            **extra,
        )
        return timeline

    def split(self, segments, seed=0):
        """Into segments at random. Of more than five, each has a share of 1 / its rank."""
        share = np.ones(segments) if segments <= 5 else 1 / np.arange(1, segments + 1)
        random = np.random.default_rng([seed, 5])
        self.extra["segment"] = random.choice(segments, len(self.time), p=share / share.sum())
        self.settings["by"] = ["region"]
        return self

    def lose(self, rows, seed=0):
        """These rows raise no alert after all. Their frauds come back as chargebacks."""
        lost = self.alert & rows
        wait = np.random.default_rng([seed, 4]).lognormal(np.log(20), 0.7, len(lost))
        self.alert = self.alert & ~lost
        self.arrives = np.where(lost, np.where(self.fraud, self.time + wait, np.inf), self.arrives)
        self.stamp = np.where(lost, self.arrives, self.stamp)
        return self


def at(days):
    """As timestamps, with NaT for a day that is not finite."""
    is_finite = np.isfinite(days)
    moments = START + (np.where(is_finite, days, 0) * 86_400e6).astype("m8[us]")
    return np.where(is_finite, moments, np.datetime64("NaT", "us"))[()]


def header(*titles):
    """Start a Markdown table."""
    print(f"\n| {' | '.join(titles)} |\n{'|---' * len(titles)}|")


def day_of(moment):
    return (np.datetime64(moment.replace(tzinfo=None), "us") - START) / np.timedelta64(1, "D")


def build(seed, days=380, fall=None, *, keeps=0.7, frauds=85, genuine=500, false_alerts=20,
          volume=1, traffic=1, recall=RECALL, alerting=1, per_card=1, slowness=1, reviewed=0.95):  # fmt: skip
    """Each keyword from `volume` to `alerting`, and `slowness`, is a number or an array by day.

    Alerts are reviewed within hours. Other frauds are charged back after a median of 20 days.
    """
    random, each_day = np.random.default_rng([seed, 0]), np.arange(days)

    def daily(values):
        return np.broadcast_to(values, days) if np.ndim(values) == 0 else values[:days]

    def times(rate):
        day = np.repeat(each_day, random.poisson(rate))
        return day + random.random(len(day))

    rhythm = 1 + 0.15 * np.sin(each_day * 2 * np.pi / 7)
    start = times(frauds / per_card * rhythm * daily(volume) * random.gamma(150, 1 / 150, days))
    card = np.repeat(np.arange(len(start)), random.geometric(1 / per_card, len(start)))
    time = start[card] + (per_card > 1) * random.exponential(0.5, len(card))
    card, time = card[time < days], time[time < days]
    day = time.astype(int)
    chance = daily(recall) * np.where(each_day >= (days if fall is None else fall), keeps, 1)
    # A card's payments look alike: 70% share its luck, so the correlation within a card is 0.49.
    shares_luck = random.random(len(card)) < 0.7
    luck = np.where(shares_luck, random.random(len(start))[card], random.random(len(card)))
    caught = luck < chance[day]
    wait = np.minimum(
        random.lognormal(np.log(20), 0.7, len(start))[card] * daily(slowness)[day], 115
    )
    disputed = np.maximum(start[card] + wait, time)  # a card's frauds are disputed together
    is_reviewed = caught & (random.random(len(card)) < reviewed)
    known = np.where(is_reviewed, time + random.exponential(0.2, len(card)), disputed)

    wrong = times(false_alerts * rhythm * daily(traffic) * daily(alerting))
    cleared = wrong + random.exponential(0.2, len(wrong))
    cleared[random.random(len(wrong)) >= reviewed] = np.inf
    quiet = times(genuine * rhythm * daily(traffic))
    sizes = len(time), len(wrong), len(quiet)
    arrives = np.concatenate([known, cleared, np.full(len(quiet), np.inf)])
    return World(
        time=np.concatenate([time, wrong, quiet]),
        fraud=np.repeat([True, False, False], sizes),
        alert=np.concatenate([caught, np.repeat([True, False], sizes[1:])]),
        arrives=arrives,
        stamp=arrives.copy(),
        card=np.concatenate([card, np.full(sum(sizes[1:]), -1)]),
        settings=dict(PRESUMED),
    )


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


DAY = np.arange(1200)
MANY = {"frauds": 2000, "genuine": 2000, "false_alerts": 200}


def during(length, inside, outside=1, start=EVENT):
    return np.where((start <= DAY) & (start + length > DAY), inside, outside)


def drifting(seed, spread=0.25, memory=0.95):
    """A lognormal AR(1) factor by day."""
    x = np.random.default_rng([seed, 1]).normal(0, spread, len(DAY))
    for day in DAY[1:]:
        x[day] = memory * x[day - 1] + np.sqrt(1 - memory**2) * x[day]
    return np.exp(x)


def delayed(world, rows, until, restamp):
    """Labels reach the store later. They carry that time if `restamp`, or else their own."""
    world.arrives = np.where(rows, until, world.arrives)
    if restamp:
        world.stamp = world.arrives.copy()
    return world


def filed(world, every, restamp):
    return delayed(world, ~world.alert, np.ceil(world.arrives / every) * every + 0.3, restamp)


# The amount of fraud and of traffic


@scenario
def steady(seed, **options):
    return build(seed, **options)


@scenario
def wander_mild(seed, **options):
    """The amount of fraud drifts by ±10% (one standard deviation), over about three weeks."""
    return build(seed, volume=drifting(seed, 0.1), **options)


@scenario
def wander(seed, **options):
    """The same, by ±25%."""
    return build(seed, volume=drifting(seed), **options)


@scenario
def less_fraud(seed, **options):
    """A ring is arrested: 30% less fraud for good."""
    return build(seed, volume=during(1200, 0.7), **options)


@scenario
def burst_caught(seed, **options):
    """Three times the fraud for a week, caught at the usual rate."""
    return build(seed, volume=during(7, 3), **options)


@scenario
def burst_missed(seed, **options):
    """The same, but 10% of the extra fraud is caught: that week's recall is truly 0.25."""
    return build(seed, volume=during(7, 3), recall=during(7, 0.25, RECALL), **options)


@scenario
def black_friday(seed, **options):
    """Four days of three times the traffic, and 1.3 times the fraud."""
    return build(seed, traffic=during(4, 3), volume=during(4, 1.3), **options)


@scenario
def growth(seed, **options):
    """Traffic and fraud both double in a year."""
    return build(seed, traffic=2 ** (DAY / 365), volume=2 ** (DAY / 365), **options)


@scenario
def growth_genuine(seed, **options):
    """Traffic doubles in a year, and fraud stays as it is."""
    return build(seed, traffic=2 ** (DAY / 365), **options)


@scenario
def cards(seed, **options):
    """Four frauds a card on average."""
    return build(seed, per_card=4, **options)


@scenario
def few(seed, **options):
    return build(seed, frauds=5, false_alerts=2, genuine=200, **options)


@scenario
def many(seed, **options):
    return build(seed, **MANY, **options)


@scenario
def many_wander(seed, **options):
    return build(seed, volume=drifting(seed), **MANY, **options)


# How labels come


@scenario
def instant(seed, **options):
    world = build(seed, **options)
    return delayed(world, np.isfinite(world.arrives), world.time, restamp=True)


@scenario
def weekly_files(seed, **options):
    """Labels on unalerted rows come every 7 days, stamped with the file's time."""
    return filed(build(seed, **options), 7, restamp=True)


@scenario
def monthly_files(seed, **options):
    return filed(build(seed, **options), 30, restamp=True)


@scenario
def weekly_own_times(seed, **options):
    """The same files, with each label's own time."""
    return filed(build(seed, **options), 7, restamp=False)


@scenario
def monthly_own_times(seed, **options):
    return filed(build(seed, **options), 30, restamp=False)


@scenario
def feed_behind(seed, **options):
    """All labels reach the store 2 days after their own time."""
    world = build(seed, **options)
    return delayed(world, True, world.arrives + 2, restamp=False)


@scenario
def chargebacks_behind(seed, **options):
    """Only the labels on unalerted rows do."""
    world = build(seed, **options)
    return delayed(world, ~world.alert, world.arrives + 2, restamp=False)


@scenario
def segment_delays(seed, **options):
    """Half the payments are in a segment with a median delay of 40 days, and half with 10."""
    world = build(seed, **options)
    is_slow = np.random.default_rng([seed, 2]).random(len(world.time)) < 0.5
    wait = np.minimum((world.arrives - world.time) * np.where(is_slow, 2, 0.5), 115)
    world.settings["by"] = ["region"]
    world.extra["segment"] = is_slow.astype(int)
    return delayed(world, world.fraud & ~world.alert, world.time + wait, restamp=True)


@scenario
def delays_lengthen(seed, **options):
    """The median delay goes from 20 to 30 days over a year."""
    return build(seed, slowness=1 + 0.5 * DAY / 365, **options)


@scenario
def frauds_only(seed, **options):
    """Default settings (no `presume`, no `matures`), and only frauds are ever labelled."""
    world = build(seed, **options)
    world.settings = {}
    return delayed(world, ~world.fraud, np.inf, restamp=True)


@scenario
def chargebacks_only(seed, **options):
    """Nothing is reviewed: caught frauds take as long as missed ones."""
    return build(seed, reviewed=0, **options)


@scenario
def backfill(seed, **options):
    """Labels known before EVENT were loaded without times. Later ones have theirs."""
    world = build(seed, **options)
    world.stamp[world.arrives < EVENT] = np.nan
    return world


@scenario
def untimed(seed, **options):
    """A joined table with no label times."""
    world = build(seed, **options)
    world.stamp[:] = np.nan
    return world


@scenario
def alerts_only(seed, **options):
    """No chargeback is ever loaded."""
    world = build(seed, **options)
    return delayed(world, ~world.alert, np.inf, restamp=True)


# What the team does


@scenario
def threshold_down(seed, **options):
    """Recall truly rises to 0.70, with three times the false alerts."""
    return build(seed, recall=during(1200, 0.7, RECALL), alerting=during(1200, 3), **options)


@scenario
def threshold_up(seed, **options):
    """Recall truly falls to 0.45, with half the false alerts."""
    return build(seed, recall=during(1200, 0.45, RECALL), alerting=during(1200, 0.5), **options)


@scenario
def new_model(seed, launch=EVENT, **options):
    """Version 2 replaces version 1. With `fall=launch` it is 30% worse from the start."""
    world = build(seed, **options)
    world.extra["model"] = 1 + (world.time >= launch)
    return world


@scenario
def blocked(seed, **options):
    """Every alert is blocked, marked unobservable, and never labelled."""
    world = build(seed, **options)
    world.extra["observable"] = ~world.alert
    return delayed(world, world.alert, np.inf, restamp=True)


@scenario
def blocked_sample(seed, share=0.05, **options):
    """5% of alerts go through with a weight of 20, and wait for chargebacks."""
    world = build(seed, reviewed=0, **options)
    stopped = world.alert & (np.random.default_rng([seed, 3]).random(len(world.time)) >= share)
    world.extra["observable"] = ~stopped
    world.extra["w"] = np.where(stopped, 0, np.where(world.alert, 1 / share, 1))
    return delayed(world, stopped, np.inf, restamp=True)


@scenario
def part_reviewed(seed, **options):
    """30% of alerts are reviewed. The others go through, and their frauds are charged back."""
    return build(seed, reviewed=0.3, **options)


@scenario
def part_reviewed_blocked(seed, **options):
    """All alerts are blocked, and a random 30% reviewed. The rest are unobservable; no weights."""
    world = build(seed, reviewed=1, **options)
    unseen = world.alert & (np.random.default_rng([seed, 3]).random(len(world.time)) >= 0.3)
    world.extra["observable"] = ~unseen
    return delayed(world, unseen, np.inf, restamp=True)


@scenario
def shadow_reviewed(seed, **options):
    """For 30 days a shadow model's alerts are reviewed: 15% of the misses, and 2% of other rows."""
    world = build(seed, **options)
    luck = np.random.default_rng([seed, 8]).random(len(world.time))
    is_chosen = ~world.alert & (luck < np.where(world.fraud, 0.15, 0.02))
    is_chosen &= (world.time >= EVENT) & (world.time < EVENT + 30)
    return delayed(world, is_chosen, np.minimum(world.time + 0.2, world.arrives), restamp=True)


@scenario
def shadow_backlog(seed, **options):
    """Three weeks of the same alerts are reviewed in one go, on day EVENT + 6."""
    world = build(seed, **options)
    luck = np.random.default_rng([seed, 8]).random(len(world.time))
    is_chosen = ~world.alert & (luck < np.where(world.fraud, 0.15, 0.02))
    is_chosen &= (world.time >= EVENT - 15) & (world.time < EVENT + 6)
    return delayed(world, is_chosen, np.minimum(EVENT + 6.5, world.arrives), restamp=True)


@scenario
def outage(seed, **options):
    """No alerts from 09:00 to 15:00 on day EVENT. Those frauds come back as chargebacks."""
    world = build(seed, **options)
    return world.lose(np.abs(world.time - EVENT - 0.5) < 0.125, seed)
