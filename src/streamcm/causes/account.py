"""The causes of one metric's change, and those that concern every metric."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamcm.causes import circumstances, parts, wording
from streamcm.causes.change import Change, Finals
from streamcm.causes.parts import ALERT_COUNT, MONEY_MISSED, RECALL, Metric
from streamcm.causes.search import Segment
from streamcm.causes.wording import Cause
from streamcm.counts.schema import SEGMENT
from streamcm.outlook.ledger import CAUGHT, MISSED

_Z = 1.96
_FEWER = 0.9  # of the catches before, under which it matters whether their scores have slid


class Account(NamedTuple):
    """The `change` of the causes adds up to `after` less `before`. The clearest comes first."""

    metric: Metric
    causes: list[Cause]
    before: float | None = None
    after: float | None = None
    beyond_chance: bool | None = None
    provisional: bool | None = None


def account(change: Change, metric: Metric) -> Account:
    if reason := change.why_unknown(metric):
        return _unknown(metric, reason)
    segments, group = change.search(metric)
    if metric == MONEY_MISSED and not segments:  # amounts vary, so counts show a segment sooner
        segments, group = change.search(RECALL)
    finals = change.finals(metric, group)
    daily, variance = (x.sum(-1) for x in finals)
    if daily.sum(1).min() <= 0 and not metric.is_total:
        needed = "positive label" if metric == RECALL else "labelled alert"
        return _unknown(metric, f"one of the periods has no {needed}")
    before, after = parts.value(metric, daily).tolist()
    is_clear = abs(after - before) > _Z * parts.standard_error(metric, daily, variance)
    is_open = change.is_provisional and metric != ALERT_COUNT
    is_estimate = is_open and (MISSED,) in metric.sides
    ranked = sorted(_causes(change, metric, segments, finals, is_estimate), key=lambda x: -x[0])
    return Account(metric, [cause for _, cause in ranked], before, after, is_clear, is_open)


def _unknown(metric: Metric, reason: str) -> Account:
    return Account(metric, [Cause("unknown", wording.unknown(metric, reason))])


def _causes(
    change: Change, metric: Metric, segments: Sequence[Segment], finals: Finals, is_estimate: bool
) -> Iterator[tuple[float, Cause]]:
    """Each with its rank. The rest was not tested, so it counts only as far as it is sure."""
    split, codebooks = parts.split(metric, finals.daily), change.selection.codebooks
    rest_error = parts.standard_error(metric, *(x[..., -1] for x in finals))
    rest_error *= 1 if metric.is_total else split.size[:, -1].mean()
    for at, segment in enumerate([*segments, None]):
        values = frozendict(
            (key.removeprefix(SEGMENT), codebooks[key].values[code])
            for key, code in (segment.codes if segment else {}).items()
        )
        rest = "elsewhere" if segments else "overall"
        place = f"where {wording.segment(values)}" if segment else rest
        rate, size = split.rate[:, at].tolist(), split.size[:, at].tolist()
        message = wording.rate(metric, place, rate[0], rate[1], is_estimate)
        of_rate, of_size = float(split.of_rate[at]), float(split.of_size[at])
        if segment and is_estimate and abs(of_rate) > abs(of_size) and not segment.is_rate_proven:
            message = wording.unproven(message, is_worse=(of_rate > 0) == metric.is_total)
        causes = [Cause("rate", message, rate[0], rate[1], of_rate, values)]
        if metric.is_total:
            message = wording.volume(metric, place, size[0], size[1], is_estimate)
            causes.append(Cause("volume", message, size[0], size[1], of_size, values))
        elif segment:
            own, others = split.rate.mean(0)[[at, -1]].tolist()
            message = wording.mix(metric, place, size[0], size[1], own, others)
            causes.append(Cause("mix", message, size[0], size[1], of_size, values))
        for cause in causes:
            yield abs(cause.change or 0) - (0 if segment else _Z * rest_error), cause


def shared_causes(change: Change, recall: Account | None) -> list[Cause]:
    """A new model, a new threshold, late labels and, given the account of `recall`, the scores."""
    causes, late = list(circumstances.new_model(change)), dict(circumstances.late_feeds(change))
    is_same_model = not causes  # else the scores are on another scale
    if len(change.settings.labels) == 2:
        scores = circumstances.Scores(change)
        causes += scores.new_threshold()
        if is_same_model and recall:
            values = recall.causes[0].values if recall.causes[0].cause == "rate" else frozendict()
            codebooks = change.selection.codebooks
            codes = {SEGMENT + k: codebooks[SEGMENT + k].codes[v] for k, v in values.items()}
            # That they have not slid is news only where a fall in catches is unexplained.
            is_asked = not causes and CAUGHT not in late and _has_fewer_catches(change, codes)
            slide = scores.slide(codes, wording.segment(values))
            causes += (cause for cause in slide if cause.is_named or is_asked)
    return [*causes, *late.values()]


def _has_fewer_catches(change: Change, codes: dict[str, int]) -> bool:
    cells = change.cells
    is_caught = (cells["truth"] == change.label) & (cells["pred"] == change.label)
    for key, code in codes.items():
        is_caught &= cells[key] == code
    before, after = np.bincount(change.period, cells["w"] * is_caught, 3)[:2] / change.days
    return bool(after < _FEWER * before)
