"""Counts files into one matrix."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from streamcm.errors import InputError, RowError
from streamcm.ingesting.input import Input
from streamcm.matrix.confusion import ConfusionMatrix
from streamcm.readers import Advice
from streamcm.values.bins import Bins, as_threshold
from streamcm.values.codebook import brief
from streamcm.values.columns import cut, is_text
from streamcm.values.labels import Label


def count_matrix(cm: ConfusionMatrix, given: Input, threshold: float | None) -> ConfusionMatrix:
    """The files' matrix, with the settings of the empty `cm`. Unlabelled rows are `skipped`."""
    if "y_score" in given.names:
        if len(cm.labels) != 2:
            raise InputError(f"scores tell two classes apart, not {cm.labels}")
        decisions = pa.array(sorted(cm.labels, key=lambda label: label == cm.positive_label()))

    def count(batch: dict[str, pa.Array]) -> ConfusionMatrix:
        truth = batch["y_true"]
        if "y_score" in batch:
            scores = Bins.of([0]).check(cut(batch["y_score"], 0, len(truth)), "y_score")
            alerts = (scores >= as_threshold(threshold)).view(np.int8)
            batch["y_pred"] = pa.DictionaryArray.from_arrays(alerts, decisions)
        elif batch["y_pred"].null_count:
            row = batch["y_pred"].is_null().index(True).as_py()
            raise RowError("y_pred", row, None, "a missing prediction")
        elif (
            not cm.labels
            and is_text(truth) != is_text(batch["y_pred"])
            and truth.null_count < len(truth)
        ):
            raise _mismatch(
                given, *(c.unique().drop_null().to_pylist() for c in (truth, batch["y_pred"]))
            )
        part = cm.copy()
        part.update_many(truth, batch["y_pred"], batch.get("w"))
        return part

    total = cm.copy()
    for _, parts in given.scan(count):
        for part in parts:
            total += part
    if not cm.labels:
        _check_same_labels(total, given)
    return total


def _check_same_labels(cm: ConfusionMatrix, given: Input) -> None:
    """Two columns with no label in common, or two-class ones that have three between them."""
    counts = cm.to_numpy()
    truths, predictions = (
        {label for label, used in zip(cm.labels, counts.any(axis), strict=True) if used}
        for axis in (1, 0)
    )
    are_binary = len(truths) == len(predictions) == 2
    if len(truths | predictions) > 2 and (are_binary or truths.isdisjoint(predictions)):
        raise _mismatch(given, truths, predictions)


def _mismatch(given: Input, truths: Iterable[Label], predictions: Iterable[Label]) -> InputError:
    labels = {"y_true": sorted(truths), "y_pred": sorted(predictions)}
    said = (f"{given.names[side]!r} has {brief(labels[side])}" for side in labels)
    # Text is mapped to numbers, which a file may have spelled in many ways.
    is_truth_text, is_pred_text = (isinstance(labels[side][0], str) for side in labels)
    odd, other = (
        ("y_true", "y_pred") if is_truth_text and not is_pred_text else ("y_pred", "y_true")
    )
    query = Advice(given.names[odd], given.options.sql).mapping(labels[odd][:10])
    keeping = ", or list them all with `labels`" if is_truth_text == is_pred_text else ""
    return InputError(
        f"the two columns use different labels: {', and '.join(said)}. "
        f"Put one of {brief(labels[other])} for each ? in {query}{keeping}"
    )
