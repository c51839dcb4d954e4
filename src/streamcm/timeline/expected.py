"""Where a provisional precision or recall will end up. docs/late-labels.md has the method."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamcm.counts import formulas, kernel
from streamcm.counts.cells import Cells
from streamcm.counts.formulas import ratio, share
from streamcm.counts.kernel import Columns, add_up
from streamcm.counts.schema import HIDDEN, SILENT
from streamcm.timeline.development import ENOUGH, Development
from streamcm.timeline.selection import Selection
from streamcm.timeline.settings import Settings
from streamcm.values.columns import Array
from streamcm.values.times import DAY

# Before its own labels speak, a period's rate is taken to be the baseline give or take this much.
_DRIFT = 0.4
_TAIL = 0.05  # the share of labels that may still arrive in the oldest quarter of the history
_PARTS = ("seen", "due", "noise", "shown", "rest", "churn", "doubt", "error")


class Kind(NamedTuple):
    """A count that grows as labels arrive."""

    name: str
    is_positive: bool
    is_alert: bool


KINDS = (Kind("tp", True, True), Kind("fn", True, False), Kind("fp", False, True))


class History:
    """What one model's windows teach about its labels' delays."""

    def __init__(self, cells: Cells, settings: Settings, now: int) -> None:
        horizon = None if settings.matures is None else -(-settings.matures // settings.step) + 1
        # Signs and sizes are read below, and must not depend on how far the cells were summed.
        cells = cells.summed(["window", "lag", "truth", "pred"])
        labels = cells.where(cells["truth"] >= 0)
        self.curves = {
            k.name: Development.learn(labels.where(of_kind(labels, k, settings)), now, horizon)
            for k in KINDS
        }
        positives = labels.where(labels["truth"] == settings.positive).summed(["window"])
        oldest = np.flatnonzero(np.cumsum(positives["n"]) >= ENOUGH)
        span = int(now - positives["window"][oldest[0]]) if len(oldest) else 0
        curves = [self.curves["tp"], self.curves["fn"]]
        is_whole = horizon is not None and span >= horizon
        # Labels later than the history is long cannot be seen: the last quarter hints at them.
        self.tail = 0.0 if is_whole else max(abs(1 - c.share[c.at(span * 3 // 4)]) for c in curves)
        days, needed = span * settings.step // DAY, (settings.matures or 28 * DAY) // DAY // 2
        self.problem = None
        if settings.presume == settings.pos_label:
            self.problem = "silence is presumed positive"
        elif span <= 0:
            self.problem = f"too little history: fewer than {ENOUGH} positive labels"
        elif days < needed:
            self.problem = f"too little history: {days} days, and {needed} are needed"
        elif self.tail > _TAIL:
            self.problem = (
                f"too little history: labels were still arriving after {days * 3 // 4} days"
            )
        # An alert that is confirmed stops being a presumed false one, unless it was hidden.
        left = cells.where((cells["lag"] > 0) & (cells["pred"] == settings.positive))
        silent, hidden = (-int(left["n"][left["truth"] == code].sum()) for code in (SILENT, HIDDEN))
        self.presumed = 0.0 if settings.presume is None else 1 - hidden / max(silent + hidden, 1)


def of_kind(cells: Cells, kind: Kind, settings: Settings) -> Array:
    truth = settings.positive if kind.is_positive else 1 - settings.positive
    return np.asarray(
        (cells["truth"] == truth) & ((cells["pred"] == settings.positive) == kind.is_alert)
    )


class Outlook:
    """Estimates the labels still to come, from sums that add up over any set of windows."""

    def __init__(self, known: Cells, keys: Sequence[str], selection: Selection) -> None:
        self._settings, self._now = selection.settings, selection.now
        models = kernel.distinct({"model": known["model"]})[0]["model"].tolist()
        self._histories = {
            m: History(known.where(known["model"] == m), self._settings, self._now) for m in models
        }
        self._keys = ["window", *keys]
        self._groups = list(keys)
        self._cells = known.summed([*self._keys, "pred", "truth"])

    def sums(self, shown: Cells, row: Array, size: int) -> Columns:
        """The sums of `size` rows, given the row of each cell that is shown."""
        cells = self._cells
        both = {key: np.concatenate([shown[key], cells[key]]) for key in self._keys}
        places, place = kernel.distinct(both)
        row_at = np.full(len(places["window"]), size)  # what is not shown goes to a spare row
        row_at[place[: len(shown)]] = row
        place, count = place[len(shown) :], len(row_at)
        _, group = kernel.distinct({key: places[key] for key in self._groups})
        sums = {}
        for kind in KINDS:
            exposed = (cells["pred"] == self._settings.positive) == kind.is_alert
            exposure = np.maximum(add_up(place, cells["w"] * exposed, count), 0)
            seen = add_up(place, cells["w"] * of_kind(cells, kind, self._settings), count)
            parts = {name: np.zeros(count) for name in _PARTS}
            for model, history in self._histories.items():
                mine = np.flatnonzero(places["model"] == model)
                age = self._now - places["window"][mine]
                found = _parts(history, kind, age, group[mine], exposure[mine], seen[mine])
                for name, values in zip(_PARTS, found, strict=True):
                    parts[name][mine] = values
            for name, values in (parts | {"known": seen}).items():
                sums[f"{kind.name}:{name}"] = add_up(row_at, values, size + 1)[:size]
        silent = (cells["truth"] == SILENT) & (cells["pred"] == self._settings.positive)
        presumed = cells["w"] * silent * (self._settings.presume is not None)
        return sums | {"fp:presumed": add_up(row_at[place], presumed, size + 1)[:size]}

    def columns(
        self, sums: Columns, model: Array, final: Array, confidence: float
    ) -> dict[str, Any]:
        z = formulas.z_score(confidence)
        more_tp, more_fn, more_fp = (np.where(final, 0, _to_come(sums, k.name, z)) for k in KINDS)
        tp, fn = (
            np.maximum(sums[f"{k}:known"] + more, 0)
            for k, more in (("tp", more_tp), ("fn", more_fn))
        )
        tp = np.minimum(tp, sums["alerts"])
        presumed, problems = np.zeros(len(model)), np.full(len(model), None)
        for code, history in self._histories.items():
            presumed[model == code] = history.presumed
            problems[(model == code) & ~final] = history.problem
        fp = sums["fp:known"] + sums["fp:presumed"] - presumed * (tp - sums["tp:known"])
        fp = np.maximum(fp[:, None] + (1 - presumed) * more_fp, 0)  # by tp's case, then by fp's

        unknown = problems != None  # noqa: E711
        found: dict[str, Any] = {}
        for name, by_tp, by_other in (
            ("recall", share(tp, fn[0]), share(tp[0], fn)),
            ("precision", share(tp, fp[:, 0]), share(tp[0], fp[0])),
        ):
            value = np.where(unknown, np.nan, by_tp[0])
            down = np.hypot(*np.nan_to_num([value - by_tp[1], value - by_other[2]]))
            up = np.hypot(*np.nan_to_num([by_tp[2] - value, by_other[1] - value]))
            found[f"{name}_expected"] = value
            found[f"{name}_expected_low"] = np.maximum(value - down, 0)
            found[f"{name}_expected_high"] = np.minimum(value + up, 1)
        return found | {"expected_note": pa.array(problems, pa.string())}


def _parts(
    history: History, kind: Kind, age: Array, group: Array, exposure: Array, seen: Array
) -> tuple[Array, ...]:
    """Each window's contribution to the sums named in `_PARTS`."""
    curve = history.curves[kind.name]
    at = curve.at(age)
    known, churn = curve.share[at], curve.churn[at]
    # A segment's baseline rate: its labels over its exposure so far, with one label's worth of
    # the model's rate to steady a small one.
    groups = int(group.max(initial=0)) + 1
    labels, developed = (
        add_up(group, x, groups) for x in (seen.astype(np.float64), exposure * known)
    )
    labels = np.maximum(labels, 0)
    overall = max(labels.sum(), curve.unit / 2) / max(developed.sum(), curve.unit)
    baseline = exposure * ((labels + curve.unit) / (developed + curve.unit / overall))[group]
    doubt = _DRIFT**2 + (curve.unit / (labels + curve.unit))[group]
    # A window speaks for the rate of what is to come as far as it has any still to come.
    voice, due = np.minimum(churn, 1), baseline * known
    return (
        voice * seen,
        voice * due,
        voice**2 * due * curve.unit,
        due * (churn > 0),
        baseline * (1 - known),
        baseline * churn * curve.unit,
        baseline * churn * curve.unit * doubt,
        due * np.hypot(curve.error[at], history.tail / 2),
    )


def _to_come(sums: Columns, kind: str, z: float) -> Array:
    """The expected, lowest and highest count still to come, by a gamma-Poisson model."""
    seen, due, noise, shown, rest, churn, doubt, error = (sums[f"{kind}:{part}"] for part in _PARTS)
    scale = np.nan_to_num(ratio(due, noise))
    prior = np.nan_to_num(ratio(churn, doubt), nan=1.0)
    shape, evidence = prior + np.maximum(seen, 0) * scale, prior + due * scale
    level = shape / evidence
    mean = level * rest
    curve = level * error * (1 + np.nan_to_num(ratio(rest, shown)) * (1 - prior / evidence))
    variance = np.maximum(level * churn, 0) + mean**2 / shape + curve**2
    # Wilson and Hilferty's gamma quantiles keep the skew. Net corrections get a normal interval.
    spread = np.nan_to_num(ratio(variance, mean**2))
    skewed = (mean > 0) & (spread < 2)
    spread = np.where(skewed, spread, 0)
    ends = (
        np.where(
            skewed,
            mean * np.maximum(1 - spread / 9 + side * np.sqrt(spread) / 3, 0) ** 3,
            mean + side * np.sqrt(variance),
        )
        for side in (-z, z)
    )
    return np.array([mean, *ends])
