"""The stand-in for scikit-learn's function."""

from typing import Any

import numpy as np

from streamcm.errors import InputError
from streamcm.matrix.confusion import ConfusionMatrix
from streamcm.matrix.metrics import normalized
from streamcm.values.columns import Array, as_column


def confusion_matrix(
    y_true: Any,
    y_pred: Any,
    labels: Any = None,
    sample_weight: Any = None,
    normalize: str | None = None,
) -> Array:
    """As `sklearn.metrics.confusion_matrix`, with its conventions.

    Rows with a label outside `labels` are dropped, and an empty row normalises to 0.

    >>> confusion_matrix(["dog", "cat", "cat"], ["dog", "dog", "cat"])
    array([[1, 1],
           [0, 1]])
    """
    cm = ConfusionMatrix(labels, unknown="error" if labels is None else "skip")
    cm.update_many(y_true, y_pred, sample_weight)
    order = cm.occurring() if labels is None else cm.labels
    matrix = cm.to_numpy(None if order == cm.labels else order)
    if labels is not None and cm.skipped and not cm.n:
        truths = ConfusionMatrix(labels, unknown="skip")
        truths.update_many(y_true, y_true)
        if not truths.n:
            raise InputError("at least one of labels must be in y_true")
    if normalize is not None:
        return np.nan_to_num(normalized(matrix, normalize))
    if sample_weight is not None and np.asarray(as_column(sample_weight, "w")).dtype.kind in "iub":
        return matrix.astype(np.int64)
    return matrix
