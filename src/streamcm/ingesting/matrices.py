"""Counts files into one matrix."""

import numpy as np
import pyarrow as pa

from streamcm.errors import InputError, RowError
from streamcm.ingesting.input import Input
from streamcm.matrix.confusion import ConfusionMatrix
from streamcm.values.bins import Bins, as_threshold
from streamcm.values.columns import cut


def count_matrix(cm: ConfusionMatrix, given: Input, threshold: float | None) -> ConfusionMatrix:
    """The files' matrix, with the settings of the empty `cm`. Unlabelled rows are `skipped`."""

    if "y_score" in given.names:
        cm = cm if cm.labels else ConfusionMatrix([0, 1], cm.pos_label, missing="skip")
        if len(cm.labels) != 2:
            raise InputError(f"scores tell two classes apart, not {cm.labels}")
        decisions = pa.array(sorted(cm.labels, key=lambda label: label == cm.positive_label()))

    def count(batch: dict[str, pa.Array]) -> ConfusionMatrix:
        if "y_score" in batch:
            scores = Bins.of([0]).check(cut(batch["y_score"], 0, len(batch["y_score"])), "y_score")
            alerts = (scores >= as_threshold(threshold)).view(np.int8)
            batch["y_pred"] = pa.DictionaryArray.from_arrays(alerts, decisions)
        elif batch["y_pred"].null_count:
            row = batch["y_pred"].is_null().index(True).as_py()
            raise RowError("y_pred", row, None, "a missing prediction")
        part = cm.copy()
        part.update_many(batch["y_true"], batch["y_pred"], batch.get("w"))
        return part

    total = cm.copy()
    for _, parts in given.scan(count):
        for part in parts:
            total += part
    return total
