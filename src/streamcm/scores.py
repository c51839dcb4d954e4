"""ScoreHistogram: true label × score bin."""

import bisect
import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa

from streamcm.counts.accumulator import Accumulator
from streamcm.counts.formulas import Counts, ratio, share
from streamcm.counts.grid import Block, Grid, positions
from streamcm.errors import InputError, RowError
from streamcm.matrix.confusion import ConfusionMatrix
from streamcm.matrix.per_class import to_table
from streamcm.values import columns
from streamcm.values.bins import Bins
from streamcm.values.codebook import LabelBook, brief, label_array, merged_positive
from streamcm.values.columns import Array, as_column, cut, one_non_negative
from streamcm.values.labels import Label


class ScoreHistogram(Accumulator):
    """Counts of two classes by score, from which the matrix at any edge is exact.

    Parameters
    ----------
    edges
        Sorted thresholds. The default is every 0.001 from 0 to 1, and every 0.0001 below 0.001
        and above 0.999; with it, a score outside [0, 1] is an error.
    labels, pos_label
        As for a ConfusionMatrix. A high score speaks for the positive label.

    Examples
    --------
    >>> scores = ScoreHistogram()
    >>> scores.update_many([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
    >>> scores.at(0.35).precision(), scores.roc_auc()
    (0.6666666666666666, 0.75)
    >>> scores.threshold_for(recall=1)
    0.35
    """

    requires_labels = False  # river then passes probabilities as y_pred

    def __init__(self, edges: Any = None, labels: Any = None, pos_label: Any = None) -> None:
        self.bins = Bins.of(edges)
        self._edges: list[float] = self.bins.edges.tolist()
        self._codebook = LabelBook(labels)
        self._pos_label = self._codebook.checked_positive(pos_label)
        if len(self._codebook) > 2:
            raise InputError(f"scores tell two classes apart, not {brief(self.labels)}")
        self._grid = Grid.zeros((2, self.bins.size))  # rows in the codebook's order

    @property
    def edges(self) -> Array:
        return self.bins.edges

    @property
    def labels(self) -> list[Label]:
        seen, positive = self._codebook.values, self._pos_label
        if len(seen) == 1 and type(positive) is type(seen[0]) and positive not in seen:
            return sorted([*seen, positive])  # type: ignore[list-item]
        return self._codebook.ordered()

    @property
    def pos_label(self) -> Label | None:
        return self._codebook.positive(self._pos_label)

    @property
    def n(self) -> int:
        return int(self._grid.n.sum())

    def update(self, y_true: Any, y_score: Any = None, w: Any = None, y_pred: Any = None) -> None:
        """Count one row. `y_pred` is river's name for the score or its {label: probability}."""
        weight = None if w is None else one_non_negative(w, "w")
        at = self._cell(y_true, y_pred if y_score is None else y_score)
        if weight is None and not self._grid.weights:
            self._grid.n[at] += 1
        else:
            each = np.float64(1 if weight is None else weight)
            self._grid.add(Grid(np.int64(1), (each, each * each)), at)  # type: ignore[arg-type]

    def revert(self, y_true: Any, y_score: Any = None, w: Any = None, y_pred: Any = None) -> None:
        """Take back one row that was counted."""
        weight, known = None if w is None else one_non_negative(w, "w"), len(self._codebook)
        try:
            self._grid.remove(self._cell(y_true, y_pred if y_score is None else y_score), weight)
        finally:
            self._codebook.forget(known)

    def _cell(self, y_true: Any, score: Any) -> tuple[int, int]:
        if type(score) is not float and isinstance(score, Mapping):
            score = score.get(self._positive(), 0.0)
        if type(score) is not float or not self.bins.low <= score <= self.bins.high:
            score = columns.one(self.bins.check, score, "y_score")
        code = self._codebook.codes.get(y_true) if isinstance(y_true, int | str) else None
        if code is None:
            code = self._codebook.code(y_true, "y_true")
        if code > 1:
            self._codebook.forget(2)
            raise self._third_class(y_true, None)
        return code, bisect.bisect(self._edges, score)

    def _third_class(self, label: Any, row: int | None) -> RowError:
        return RowError("y_true", row, label, f"a third class beside {self._codebook.values[:2]}")

    def update_many(self, y_true: Any, y_score: Any, w: Any = None) -> None:
        """Count a batch: lists, numpy, pandas, Polars, Arrow or CPU tensors."""
        given = {"y_true": y_true, "y_score": y_score} | ({} if w is None else {"w": w})
        given = {name: as_column(values, name) for name, values in given.items()}
        rows, codebook, known = columns.common_length(given), self._codebook, len(self._codebook)

        def encode(start: int, stop: int) -> Block:
            block = {name: cut(column, start, stop) for name, column in given.items()}
            truth = codebook.encode(block["y_true"], "y_true")
            if len(codebook) > 2 and (third := truth > 1).any():
                row = int(third.argmax())
                raise self._third_class(codebook.values[truth[row]], row)
            bins = self.bins.index(self.bins.check(block["y_score"], "y_score"))
            return truth, bins, None if w is None else columns.non_negative(block["w"], "w")

        try:
            self._grid.add(Grid.count(rows, encode, lambda: self._grid.n.shape))
        except BaseException:
            codebook.forget(known)
            raise

    def _positive(self) -> Label:
        positive = self.pos_label
        if positive is None or (len(self._codebook) == 2 and positive not in self._codebook.codes):
            raise InputError(f"give a pos_label that is one of the labels {brief(self.labels)}")
        return positive

    def _rows(self, labels: list[Any]) -> Grid:
        at = [self._codebook.codes.get(label, 2) for label in labels]
        return self._grid.grown((3, self.bins.size)).map(lambda sums: sums[at])

    def _classes(self) -> tuple[list[Label], Grid]:
        """The negative and the positive label, and their counts."""
        positive = self._positive()
        others = [label for label in self.labels or [0] if label != positive]
        negative = others[0] if others else "other" if isinstance(positive, str) else 0
        return [negative, positive], self._rows([negative, positive])

    def at(self, threshold: float) -> ConfusionMatrix:
        """The exact matrix for alerts at `score >= threshold`, which has to be an edge."""
        first = self.bins.first_alert(threshold)
        labels, grid = self._classes()
        grid = grid.map(lambda s: np.stack([s[:, :first].sum(1), s[:, first:].sum(1)], 1))
        if self.labels == labels[::-1]:
            labels, grid = self.labels, grid.map(np.flip)
        return ConfusionMatrix.from_grid(grid, labels, self._positive())

    def _at_edges(self) -> Counts:
        w = self._classes()[1].w
        tn, fn = np.cumsum(w, 1)[:, :-1]
        fp, tp = np.cumsum(w[:, ::-1], 1)[:, -2::-1]
        return Counts(tp, fp, fn, tn)

    def curve(self) -> pa.Table:
        """A row for each edge: the points of the precision-recall and ROC curves."""
        c = self._at_edges()
        ratios = {
            "precision": share(c.tp, c.fp),
            "recall": share(c.tp, c.fn),
            "false_positive_rate": share(c.fp, c.tn),
        }
        return to_table({"threshold": self.edges, **c._asdict(), "alerts": c.tp + c.fp, **ratios})

    def _by_falling_score(self) -> tuple[Array, Array]:
        negatives, positives = self._classes()[1].w[:, ::-1].astype(np.float64)
        return negatives, positives

    def roc_auc(self) -> float:
        """The area under the ROC curve, with the scores in a bin taken as tied."""
        return sum(self.roc_auc_bounds()) / 2

    def roc_auc_bounds(self) -> tuple[float, float]:
        """The least and the most that the area could be for the unbinned scores."""
        negatives, positives = self._by_falling_score()
        pairs, above = positives.sum() * negatives.sum(), np.cumsum(positives)
        return float(ratio(negatives @ (above - positives), pairs)), float(
            ratio(negatives @ above, pairs)
        )

    def average_precision(self) -> float:
        """The area under the precision-recall curve, with the scores in a bin taken as tied."""
        negatives, positives = self._by_falling_score()
        precision = np.nan_to_num(share(np.cumsum(positives), np.cumsum(negatives)))
        return float(ratio(positives @ precision, positives.sum()))

    def average_precision_bounds(self) -> tuple[float, float]:
        """Limits on the area for the unbinned scores, whatever their order inside each bin."""
        negatives, positives = self._by_falling_score()
        held = positives > 0
        tp, fp, added = np.cumsum(positives)[held], np.cumsum(negatives)[held], positives[held]
        # At best a bin's positives come first, all tied. At worst they come last, one by one,
        # and precision integrates to a logarithm.
        best = added @ share(tp, np.maximum(fp - negatives[held], 0))
        worst = (added - fp * np.nan_to_num(np.log1p(ratio(added, tp - added + fp)))).sum()
        return float(ratio(worst, added.sum())), float(ratio(best, added.sum()))

    def threshold_for(
        self,
        *,
        precision: float | None = None,
        recall: float | None = None,
        alerts: float | None = None,
        fp_cost: float | None = None,
        fn_cost: float | None = None,
    ) -> float:
        """The edge that best meets one goal.

        `precision`: the most recall with at least that precision. `recall`: the fewest alerts
        with at least that recall. `alerts`: the most recall with at most that many alerts.
        `fp_cost` and `fn_cost`: the least total cost. Of equally good edges it is the highest.
        """
        goals = {"precision": precision, "recall": recall, "alerts": alerts}
        goals |= {"fp_cost": fp_cost, "fn_cost": fn_cost}
        given = {k: one_non_negative(goal, k) for k, goal in goals.items() if goal is not None}
        c = self._at_edges()
        match list(given):
            case ["precision"]:
                meets, loss = share(c.tp, c.fp) >= given["precision"], c.fn
            case ["recall"]:
                meets, loss = share(c.tp, c.fn) >= given["recall"], c.tp + c.fp
            case ["alerts"]:
                meets, loss = c.tp + c.fp <= given["alerts"], c.fn
            case ["fp_cost", "fn_cost"]:
                meets, loss = np.True_, given["fp_cost"] * c.fp + given["fn_cost"] * c.fn
            case _:
                raise InputError("give precision, recall, alerts, or both fp_cost and fn_cost")
        if not self.n or not meets.any():
            wanted = ", ".join(f"{name}={goal:g}" for name, goal in given.items())
            raise InputError(f"no threshold gives {wanted} on these {self.n:,} rows")
        return float(self.edges[::-1][np.argmin(np.where(meets, loss, math.inf)[::-1])])

    def __repr__(self) -> str:
        return f"ScoreHistogram({self.n:,} rows, labels {self.labels}, {self.bins})"

    def add_grid(self, grid: Grid) -> None:
        """Add counts whose rows are the declared labels, and whose columns are the bins."""
        self._grid.add(grid)

    @property
    def _implied_positive(self) -> Label | None:
        return self.pos_label if len(self._codebook) == 2 else None

    def _absorb(self, other: Self) -> None:
        if self.bins != other.bins:
            raise InputError(f"cannot merge: the edges differ, {self.bins} and {other.bins}")
        implied = [self._implied_positive, other._implied_positive]
        pos_label = merged_positive(self._pos_label, other._pos_label, implied)
        codebook = self._codebook.united(other._codebook)
        if len(codebook) > 2:
            raise InputError(f"cannot merge: the labels differ, {self.labels} and {other.labels}")
        labels = [*codebook.values, None, None][:2]
        grid = self._rows(labels)
        grid.add(other._rows(labels))
        self._codebook, self._pos_label, self._grid = codebook, pos_label, grid

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ScoreHistogram):
            return NotImplemented
        labels = list({*self.labels, *other.labels})
        return (
            self.bins == other.bins
            and len({self.pos_label, other.pos_label} - {None}) < 2
            and self._rows(labels).equals(other._rows(labels))
        )

    def works_with(self, model: Any) -> bool:
        """Whether river can use this as the metric of `model`."""
        return hasattr(model, "predict_proba_one") or hasattr(model, "score_one")

    def to_arrow(self) -> pa.Table:
        lows = pa.array([-math.inf, *self._edges])
        return self._rows(self.labels).to_arrow(
            ("y_true", label_array(self.labels)), ("score_from", lows)
        )

    def _footer(self) -> dict[str, Any]:
        extras = {"pos_label": self._pos_label, "edges": self.bins.to_json()}
        return self._codebook.to_json() | extras | {"weighted": self._grid.weights is not None}

    @classmethod
    def restore(cls, table: pa.Table, settings: dict[str, Any]) -> Self:
        scores = cls(settings["edges"], None, settings["pos_label"])
        scores._codebook = LabelBook.from_json(settings)
        rows = positions(table["y_true"].to_pylist(), scores._codebook.codes)
        bins = np.searchsorted(scores.edges, table["score_from"].to_numpy(), "right")
        scores._grid.add(Grid.from_arrow(table, settings["weighted"]), (rows, bins))
        return scores
