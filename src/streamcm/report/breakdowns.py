"""One model's period by segment and by class."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamcm.counts.formulas import z_score
from streamcm.report.figures import Reading
from streamcm.report.scope import Name, Period, Scope

_MATRIX_CLASSES = 10  # the most that are shown


class Ranking(NamedTuple):
    """`places` has, for each thing to rank by, the place of each reading. The first orders them."""

    readings: list[Reading]
    places: dict[str, list[int]]
    total: int  # with those that there was no room for
    missed: float  # the money, in all of them


def ranking(segments: Sequence[Reading], wholes: Sequence[Reading], most: int) -> Ranking:
    """Up to `most` segments, which include the first by every order.

    `wholes` has the model's own reading for each class.
    """
    whole = {each.keys.get("label"): each for each in wholes}
    # Of 500 segments, a dozen fall under a 95% interval by chance. So the intervals are widened
    # to hold for all of them at once (Bonferroni).
    widening = z_score(1 - 0.05 / len(segments)) / z_score(0.95) if len(segments) > 10 else 1

    def by_ratio(each: Reading, name: str) -> tuple[Any, ...]:
        """By the best that it could plausibly be, so that noise puts nothing on top. That favours
        large segments, so any that do better than the whole model come last."""
        figure, usual = each.figures[name], whole[each.keys.get("label")].figures[name].value
        if figure.value is None:
            return (2,)
        value, best = round(figure.value, 9), figure.value + widening * figure.reach[1]
        return value >= round(usual or 0, 9), round(best, 9), value

    def by_size(each: Reading, name: str) -> tuple[Any, ...]:
        return (-round((each.row["n"] if name == "n" else each.figures[name].value) or 0, 4),)

    orders = {"money_missed": by_size, "recall": by_ratio, "precision": by_ratio}
    orders |= {"money_wrongly_blocked": by_size}
    known = {
        k for each in segments for k, figure in each.figures.items() if figure.value is not None
    }
    places = {}
    for name, key in ({k: orders[k] for k in orders if k in known} | {"n": by_size}).items():
        order = sorted(range(len(segments)), key=lambda at: key(segments[at], name))
        places[name] = np.argsort(order)
    kept = np.argsort(np.min(list(places.values()), 0), kind="stable")[:most]
    kept = kept[np.argsort(next(iter(places.values()))[kept])]
    shown = {name: each[kept].tolist() for name, each in places.items()}
    missed = [
        each.figures["money_missed"].value or 0 for each in segments if "money_missed" in known
    ]
    return Ranking([segments[at] for at in kept], shown, len(segments), sum(missed))


class Matrix(NamedTuple):
    labels: list[Any]
    counts: list[list[float]]
    shares: list[list[float]]  # of the true class
    confused: list[dict[str, Any]]


def matrix(scope: Scope, model: Name, period: Period) -> Matrix | None:
    counted = scope.matrix(model, period)
    if not counted.n:
        return None
    labels = counted.labels
    if len(labels) == 2:
        labels.sort(key=lambda label: label != counted.pos_label)
    largest = np.argsort(-counted.to_numpy(labels).sum(1), kind="stable")[:_MATRIX_CLASSES]
    labels = [labels[at] for at in sorted(largest)]
    return Matrix(
        labels,
        counted.to_numpy(labels).tolist(),
        np.nan_to_num(counted.to_numpy(labels, normalize="true")).tolist(),
        counted.most_confused(8).to_pylist(),
    )
