"""What a row and a cell hold. Packing, Parquet columns, digests and roll-ups all follow from here."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from streamcm.values.codebook import MISSING
from streamcm.values.columns import Array
from streamcm.values.times import NEVER

# A `truth` is the position of a label, or one of these.
SILENT = MISSING  # no label so far
HIDDEN = -2  # no label so far, and silence says nothing: the payment was blocked
NO_SCORE = -1  # the `bin` of a row that has none
SEGMENT = "by:"  # the column of the segment "country" is "by:country"


class Field(NamedTuple):
    """A column's type, and the value of every row where the column is left out."""

    dtype: Any
    default: float = 0


class Measure(NamedTuple):
    """A sum over the rows of a cell."""

    needs: str  # the field of a row without which the measure is left out
    of_rows: Callable[[Mapping[str, Array]], Array]
    is_n_if_absent: bool = False  # else it is 0


CODE = Field(np.int32)  # of a model or a segment value; 0 is null

# One prediction or one label, checked and coded. A row also has a code for each segment.
FIELDS = frozendict(
    truth=Field(np.int16, SILENT),
    pred=Field(np.int16),
    hidden=Field(np.int8),
    model=CODE,
    time=Field(np.int64),
    label_time=Field(np.int64, NEVER),
    score=Field(np.float64, math.nan),
    w=Field(np.float64, 1),
    amount=Field(np.float64),
    bin=Field(np.int32, NO_SCORE),
    # Only in the logs of ids: see store/join.py.
    h1=Field(np.int64),
    h2=Field(np.int64),
    logged=Field(np.int64),
    known=Field(np.int64, NEVER),
)

# What tells one cell from another, beside its segments.
KEYS = frozendict(
    window=Field(np.int64),  # of the prediction
    model=CODE,
    truth=Field(np.int16),
    pred=Field(np.int16),
    bin=Field(np.int32),
    lag=Field(np.int32),  # windows from the prediction to the label
    delay=Field(np.int32),  # whole days from the prediction to the label
    owner=CODE,  # in a store, the source that the cell came from
)

# What a cell sums, beside `n`, its number of rows.
MEASURES = frozendict(
    w=Measure("w", lambda rows: rows["w"], is_n_if_absent=True),
    w2=Measure("w", lambda rows: rows["w"] * rows["w"], is_n_if_absent=True),
    amount=Measure(
        "amount", lambda rows: rows["w"] * rows["amount"] if "w" in rows else rows["amount"]
    ),
)
SUMS = ("n", *MEASURES)
