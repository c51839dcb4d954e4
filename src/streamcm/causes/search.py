"""Finds the few segment values, and pairs of them, that changed unlike the rest of the rows.

Each is tested against the rest on the labels so far, with the share of labels that is due as the
exposure. The likeliest is set aside, and the search goes on among the other rows.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy import special

from streamcm.causes import parts
from streamcm.causes.parts import Metric
from streamcm.counts import kernel
from streamcm.counts.kernel import Columns
from streamcm.outlook.ledger import divided
from streamcm.values.columns import Array

_MOST = 4  # segments to name
_FALSE_NAMES = 0.04  # the most chance of naming a value wrongly, and again that of naming a pair
_NEGLIGIBLE = 0.03  # a difference in log counts that is allowed for as noise, however many show it
_OF_CHANGE, _OF_LEVEL = 0.15, 0.015  # the least that a segment has to account for
_TRUST = 10  # labels' worth of trust in a story of what is still to come


class Tally(NamedTuple):
    """By period, side and cell. A cell is one combination of the values of all segment columns."""

    seen: Array  # the metric's measure
    n: Array  # the rows that `seen` is made of
    rows: Array  # all rows of the cell, the same on both sides
    due: Array  # those rows, each times the share of the side's labels that is due by now

    def summed(self, group: Array, size: int) -> Tally:
        def by_group(values: Array) -> Array:
            sums = [np.bincount(group, each, size) for each in values.reshape(4, -1)]
            return np.reshape(sums, (2, 2, size))

        return Tally(*map(by_group, self))

    @property
    def unit(self) -> Array:
        """By side and cell, the measure of one row."""
        unit = divided(self.seen.sum(0), self.n.sum(0))
        return np.where(unit > 0, unit, unit.max(initial=0) or 1)


class Segment(NamedTuple):
    codes: dict[str, int]  # by segment key
    is_rate_proven: bool  # by the labels so far, and not only expected to have changed


class _Scores(NamedTuple):
    """By candidate."""

    evidence: Array  # the log-likelihood ratio against changing like the rest
    robust: Array  # the same, beyond what is negligible
    matters: Array
    is_rate_proven: Array


def search(
    metric: Metric, cells: Columns, tally: Tally, days: Array, dispersion: Array
) -> tuple[list[Segment], Array]:
    """The segments, and for each cell the first that holds it, or their number if none does.

    `days` are by period, and `dispersion` is by side.
    """
    segments: list[Segment] = []
    group = np.full(tally.seen.shape[-1], _MOST)
    least = _least_part(metric, tally, days)
    levels = [
        [kernel.distinct({key: cells[key] for key in keys}) for keys in itertools.combinations(cells, size)]
        for size in (1, 2)
    ]  # fmt: skip
    while len(segments) < _MOST:
        left = Tally(*(x * (group == _MOST) for x in tally))
        options = list(_options(metric, levels, left, days, dispersion, least))
        if not options:
            break
        _, segment, is_inside = max(options, key=lambda option: option[0])
        group[is_inside & (group == _MOST)] = len(segments)
        segments.append(segment)
    return segments, np.minimum(group, len(segments))


def _options(
    metric: Metric,
    levels: Sequence[Sequence[tuple[Columns, Array]]],
    tally: Tally,
    days: Array,
    dispersion: Array,
    least: float,
) -> Iterator[tuple[float, Segment, Array]]:
    """The best of each column and of each pair of columns, if it passes Bonferroni's limit."""
    for level in levels:
        tallies = [tally.summed(of_cell, of_cell.max() + 1) for _, of_cell in level]
        # One with a row or two can never pass, so it takes nothing from the others' chances.
        candidates = 1 + sum(np.count_nonzero(each.n.sum(0).min(0) >= 2) for each in tallies)
        for (codes, of_cell), inside in zip(level, tallies, strict=True):
            scores = _scores(metric, inside, days, dispersion, least)
            passes = scores.matters & (scores.robust > np.log(candidates / _FALSE_NAMES))
            if passes.any():
                best = int(np.where(passes, scores.evidence, 0).argmax())
                chosen = {key: int(values[best]) for key, values in codes.items()}
                segment = Segment(chosen, bool(scores.is_rate_proven[best]))
                yield scores.evidence[best] - np.log(candidates), segment, of_cell == best


def _scores(metric: Metric, inside: Tally, days: Array, dispersion: Array, least: float) -> _Scores:
    outside = Tally(*((x.sum(-1, keepdims=True) - x).clip(0) for x in inside))
    usual = divided(inside.due.sum(-1), inside.rows.sum(-1), 1)[..., None]
    known = [np.where(t.rows > 0, divided(t.due, t.rows), usual) for t in (inside, outside)]
    rest = _final(outside, known[1], days)
    growth = divided(rest[1].sum(0), rest[0].sum(0), 1)
    stories = [_final(inside, known[0], days), _final(inside, known[0], days, growth)]

    counts = np.array([t.seen / t.unit / dispersion[:, None] for t in (inside, outside)])
    lateness = (known[0][1] * known[1][0] + 1e-9) / (known[0][0] * known[1][1] + 1e-9)
    tests = [_deviance(counts, lateness * ratio) for ratio in _alike(stories[0], rest)]
    evidence = np.min([deviance.sum(0) for deviance, _ in tests], 0) / 2
    robust = np.min([(d / (1 + _NEGLIGIBLE**2 * weight)).sum(0) for d, weight in tests], 0) / 2

    # Wald's test that the two sides moved apart.
    logs = np.log(counts + 0.5)
    moved = logs[0, 1] - logs[0, 0] - logs[1, 1] + logs[1, 0] - np.log(lateness)
    is_rate_proven = np.abs(moved[0] - moved[1]) > 2 * np.sqrt((1 / (counts + 0.5)).sum((0, 1, 2)))
    matters = np.max([_excess(metric, story, rest) for story in stories], 0) >= least
    # Of a column's two values, which have the same evidence, traffic moved to the one that grew.
    has_grown = stories[0][1].sum(0) > stories[0][0].sum(0) * growth
    has_rest = outside.rows.sum((0, 1)) > 0
    return _Scores(evidence * (1 + 0.02 * has_grown), robust, matters & has_rest, is_rate_proven)


def _final(tally: Tally, known: Array, days: Array, growth: Array | None = None) -> Array:
    """Rough final counts a day. Where labels are few, the rate is taken to be as before or, given
    the `growth` of both sides together, the sides are taken to make up for each other."""
    per_day = days[:, None, None]
    plain = tally.seen / known.clip(0.02) / per_day
    prior = plain[0] * divided(plain[1], plain[0], 1)[::-1]
    if growth is not None:
        prior = np.maximum(plain[0].sum(0) * growth - plain[1, ::-1], 0.1 * plain[0])
    trust = _TRUST * tally.unit
    expected = (tally.seen[1] + trust) / (known[1] + trust / (prior * days[1] + 0.5 * tally.unit))
    return np.array([plain[0], (tally.seen[1] + (1 - known[1]).clip(0) * expected) / days[1]])


def _alike(inside: Array, rest: Array) -> Iterator[Array]:
    """By side, how a segment's counts may grow against the rest's if all rows changed alike.

    Alike may mean by one factor on the counts, on the rate, on its complement or on its odds.
    """
    own, before, after = (
        divided(x, x.sum(0), 0.5).clip(1e-6, 1) for x in (inside[0], rest[0], rest[1])
    )
    factor = after / before
    scaled = (own * factor).clip(1e-6, 1 - 1e-6)
    by_odds = own * factor / (own * factor).sum(0)
    yield np.ones_like(own)
    for shares in ([scaled[0], 1 - scaled[0]], [1 - scaled[1], scaled[1]], by_odds):
        yield np.asarray(shares) / own / factor


def _deviance(counts: Array, odds_ratio: Array) -> tuple[Array, Array]:
    """The G statistic of 2×2 tables, by segment or rest and by period, against an odds ratio, and
    the information on its logarithm. The fitted table is Cornfield's."""
    inside, after, total = counts[0].sum(0), counts[:, 1].sum(0), counts.sum((0, 1))
    b, c = total + (odds_ratio - 1) * (inside + after), odds_ratio * inside * after
    corner = divided(2 * c, b + np.sqrt((b**2 - 4 * (odds_ratio - 1) * c).clip(0)))
    fitted = np.array(
        [[inside - corner, corner], [total - inside - after + corner, after - corner]]
    ).clip(1e-9)
    return 2 * special.kl_div(counts.clip(0), fitted).sum((0, 1)), 1 / (1 / fitted).sum((0, 1))


def _excess(metric: Metric, inside: Array, rest: Array) -> Array:
    """The larger part of each segment, as far as it goes beyond the change in the rest."""
    split = parts.split(metric, np.stack([inside, rest], 2))

    def beyond(own: Array, others: Array) -> Array:
        return np.asarray((np.abs(own) - (np.sign(own) * others).clip(0)).clip(0))

    size, rate = split.size.mean(0), split.rate.mean(0)
    of_rate = beyond(split.of_rate[0], split.of_rate[1] * divided(size[0], size[1]))
    growth = divided(split.size[1, 1] - split.size[0, 1], size[1]) * metric.is_total
    return np.asarray(np.maximum(of_rate, beyond(split.of_size[0], growth * size[0] * rate[0])))


def _least_part(metric: Metric, tally: Tally, days: Array) -> float:
    whole = tally.summed(np.zeros(tally.seen.shape[-1], np.intp), 1)
    before, after = parts.value(metric, _final(whole, divided(whole.due, whole.rows), days)[..., 0])
    level = before if metric.is_total else 2 * before * (1 - before)
    return float(max(_OF_CHANGE * abs(after - before), _OF_LEVEL * level, 1e-12))


def dispersion_of(columns: Sequence[Array], block: Array, values: Array, n: Array) -> float | None:
    """How many times Poisson's variance a segment's counts have, as frauds come in groups and
    amounts differ: Pearson's χ² of each column's values by blocks of time. None with too few."""
    squares = [np.zeros(0)]
    for column in columns if len(block) else ():
        shape = block.max() + 1, column.max() + 1
        index = np.ravel_multi_index((block, column), shape)
        table, rows = (np.bincount(index, x, np.prod(shape)).reshape(shape) for x in (values, n))
        of_block, of_value = (table.sum(a, keepdims=True) / max(table.sum(), 1e-12) for a in (1, 0))
        expected = of_block * of_value * table.sum()
        unit = divided(table.sum(0), rows.sum(0))
        variance = unit * expected * (1 - of_block) * (1 - of_value)
        is_telling = (expected >= unit) & (variance > 1e-9 * unit**2)
        squares.append(((table - expected) ** 2)[is_telling] / variance[is_telling])
    pooled = np.concatenate(squares)
    if len(pooled) < 8:
        return None
    # What comes in groups has a longer tail than its variance says, so the excess counts more.
    return 1 + 1.3 * max(float(pooled.mean()) - 1, 0)
