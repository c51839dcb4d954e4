"""What an id is."""

import contextlib
from typing import Any

import numpy as np
import pyarrow as pa

from streamcm import limits
from streamcm.errors import RowError
from streamcm.values.codebook import as_text
from streamcm.values.columns import Array, Column


def as_id(value: Any) -> str:
    """7 is "7"."""
    text = as_text(value, "id")
    if not text:
        raise RowError("id", None, value, "but each logged row needs an id")
    return text


def as_ids(block: Column) -> pa.Array:
    with contextlib.suppress(pa.ArrowException, UnicodeError, OverflowError):
        ids = block if isinstance(block, pa.Array) else pa.array(block)
        if pa.types.is_dictionary(ids.type):
            ids = ids.dictionary_decode()
        if pa.types.is_integer(ids.type) or "string" in str(ids.type):
            ids = ids.cast(pa.string())
            lengths = np.diff(offsets(ids))
            if not ids.null_count and lengths.min() > 0 and lengths.max() <= limits.TEXT_BYTES:
                return ids
    found = []
    for row, value in enumerate(block.to_pylist() if isinstance(block, pa.Array) else block):
        try:
            found.append(as_id(value))
        except RowError as error:
            raise RowError("id", row, error.value, error.reason) from None
    return pa.array(found, pa.string())


def offsets(ids: pa.Array) -> Array:
    return np.frombuffer(ids.buffers()[1], np.int32, len(ids) + 1, 4 * ids.offset)
