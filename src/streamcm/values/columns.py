"""Users' batches as columns that can be cut into blocks, without a copy where the type allows."""

import array
import contextlib
import math
from collections.abc import Mapping, Sequence, Sized
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamcm import limits
from streamcm.errors import InputError, RowError

type Array = NDArray[Any]
type Column = Any  # a numpy vector, an Arrow array or chunked array, or a list

_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.null())
_SPAN = 1 << 14  # integers this close together serve as their own codes


def as_column(values: Any, name: str) -> Column:
    """One value per row, in one of the three forms that `cut` takes."""
    if type(values) is np.ndarray:
        if values.ndim == 2 and values.shape[1] == 1:
            values = values[:, 0]
        if values.ndim != 1:
            raise InputError(f"{name} has shape {values.shape}; expected one value per row")
        return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder())
    if isinstance(values, list):
        if values and isinstance(values[0], list | tuple | np.ndarray):
            return as_column(np.array(values, dtype=object), name)
        return values
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, str | bytes | Mapping | set) or not hasattr(values, "__iter__"):
        raise InputError(f"{name} is {type(values).__name__}; expected one value per row")
    return as_column(_unwrap(values, name), name)


def _unwrap(values: Any, name: str) -> Column:
    if isinstance(values, np.ma.MaskedArray):
        return values.tolist()
    if hasattr(values, "detach"):
        return as_array(values)
    if hasattr(values, "columns"):
        if len(values.columns) != 1:
            raise InputError(f"{name} has {len(values.columns)} columns; expected one")
        return values[0] if isinstance(values, pa.Table) else values[values.columns[0]]
    if isinstance(getattr(values, "dtype", None), np.dtype):
        return np.asarray(values)
    if hasattr(getattr(values, "dtype", None), "tz"):  # pandas keeps zoned times in UTC
        return np.asarray(values, values.dtype.base)
    with contextlib.suppress(pa.ArrowException):  # mixed types: go on to name the odd value
        if hasattr(values, "__arrow_array__"):  # a pandas array, which is no stream
            return pa.array(values)
        if hasattr(values, "__arrow_c_stream__"):
            return pa.chunked_array(values)
    return list(values)


def as_array(values: Any) -> Array:
    """Any shape of numbers, tensors included, as a numpy array."""
    if hasattr(values, "detach"):
        values = values.detach()
        return np.asarray(values.float() if "bfloat" in str(values.dtype) else values)
    return np.asarray(values)


def common_length(columns: Mapping[str, Sized]) -> int:
    lengths = set(map(len, columns.values()))
    if len(lengths) > 1:
        each = ", ".join(f"{name} has {len(column):,}" for name, column in columns.items())
        raise InputError(f"the columns differ in length: {each}")
    return lengths.pop()


def cut(column: Column, start: int, stop: int) -> Column:
    """A block of rows: numpy where that is free, else one Arrow array or a list."""
    block = column[start:stop]
    if isinstance(block, np.ndarray):
        return block.tolist() if block.dtype.kind == "O" else block
    if isinstance(block, list):
        return block
    if isinstance(block, pa.ChunkedArray):
        block = block.chunk(0) if block.num_chunks == 1 else block.combine_chunks()
    if block.null_count or not pa.types.is_primitive(block.type):
        return block
    if pa.types.is_boolean(block.type) and len(block):  # eight times as fast as Arrow's own way
        first, skipped = divmod(block.offset, 8)
        bits = np.frombuffer(block.buffers()[1], np.uint8, offset=first)
        flags = np.unpackbits(bits, count=skipped + len(block), bitorder="little")
        return flags[skipped:].view(bool)
    return block.to_numpy(zero_copy_only=False)


def constant(value: Any, size: int, dtype: Any = np.int64) -> Array:
    """A column with one value in all rows. It takes no memory, and cannot be written to."""
    return np.ndarray((size,), dtype, np.array(value, dtype).tobytes(), strides=(0,))


def is_constant(column: Column) -> bool:
    """Whether it is made by `constant`, and has a row. Tables keep such columns as they are."""
    return getattr(column, "strides", None) == (0,) and len(column) > 0


def looked_up(table: Array, codes: Array) -> Array:
    if is_constant(codes):
        return constant(table[codes[0]], len(codes), table.dtype)
    return table.take(codes)


def is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def is_text(values: pa.Array) -> bool:
    kind = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    return kind in _TEXT_TYPES


def text_bytes(text: pa.Array) -> tuple[Array, Array]:
    """The bytes of all of some strings, and the length of each."""
    _, offsets, data = text.buffers()
    ends = np.frombuffer(offsets, np.int32, len(text) + 1, 4 * text.offset)
    return np.frombuffer(data or b"", np.uint8)[ends[0] : ends[-1]], np.diff(ends)


def try_cast(text: pa.Array, *types: pa.DataType) -> pa.Array | None:
    """The text as the first of the types that fits all of it."""
    # A cast that fails still visits every row, slowly, so a few rows go first.
    probe = text.drop_null()[:16] if text.null_count else text[:16]
    for target in types:
        with contextlib.suppress(pa.ArrowInvalid):
            probe.cast(target)
            return text.cast(target)
    return None


def factorize(block: Column) -> tuple[Array, Sequence[Any]]:
    """Codes into a short sequence of values, some of which may not occur."""
    if isinstance(block, np.ndarray):
        return _factorize_numpy(block)
    if isinstance(block, list):
        return _factorize_list(block)
    if isinstance(block.type, pa.UuidType):
        block = block.storage
    if not pa.types.is_dictionary(block.type):
        try:
            block = block.dictionary_encode(null_encoding="encode")
        except pa.ArrowNotImplementedError:
            return _factorize_list(block.to_pylist())
    if block.indices.null_count:
        codes = block.indices.cast(pa.int32()).fill_null(len(block.dictionary))
        return codes.to_numpy(), [*block.dictionary.to_pylist(), None]
    return _signed(block.indices.to_numpy()), block.dictionary


def occurring(codes: Array) -> Array:
    """The distinct codes, in order."""
    return np.flatnonzero(np.bincount(codes))


def _signed(codes: Array) -> Array:
    return codes.view(np.int64) if codes.dtype == _UNSIGNED[8] else codes


def _factorize_numpy(block: Array) -> tuple[Array, Sequence[Any]]:
    kind = block.dtype.kind
    if kind == "b":
        return block.view(np.uint8), (False, True)
    if kind == "f":
        with np.errstate(invalid="ignore"):
            whole = block.astype(np.int32)
        if (whole == block).all():
            return _factorize_numpy(whole)
        block = block.astype(np.float64, copy=False)
    elif kind in "iu":
        # Seen as unsigned, a negative number is huge, so one pass checks both ends.
        unsigned = block.view(_UNSIGNED[block.itemsize])
        top = unsigned.item(unsigned.argmax())  # max() takes longer to start
        if top < (_SPAN if block.itemsize > 1 else 128):
            return _signed(block), range(top + 1)
        low, high = int(block.min()), int(block.max())
        if high - low < _SPAN and high < 2**63:
            return block.astype(np.int64) - low, range(low, high + 1)
    elif kind not in "UM" or len(block) < 500:
        return _factorize_list(block.tolist())
    return factorize(pa.array(block, pa.large_string() if kind == "U" else None))


def _factorize_list(block: list[Any]) -> tuple[Array, Sequence[Any]]:
    if type(block[0]) is int:
        with contextlib.suppress(TypeError, ValueError):  # the quickest way in for small integers
            return _factorize_numpy(np.frombuffer(bytearray(block), np.uint8))
    try:
        codes = {value: code for code, value in enumerate(dict.fromkeys(block))}
    except TypeError:  # an unhashable value, which the caller will refuse by its row
        return np.arange(len(block)), block
    return np.fromiter(map(codes.__getitem__, block), np.intp, len(block)), list(codes)


def numbers(block: Column, name: str) -> Array:
    """A block as float64. Text and missing values are refused; NaN is left to the caller."""
    if isinstance(block, np.ndarray) and block.dtype.kind in "fiub":
        return block.astype(np.float64, copy=False)
    if isinstance(block, pa.Array) and pa.types.is_decimal(block.type) and not block.null_count:
        # Arrow's direct cast is off in the last digit, which moves a score across an edge.
        return np.asarray(block.cast(pa.string()).cast(pa.float64()))
    values = block.to_pylist() if isinstance(block, pa.Array) else block
    floats = array.array("d")
    try:
        floats.extend(iter(values.tolist() if isinstance(values, np.ndarray) else values))
    except TypeError, ValueError, OverflowError:
        value = values[len(floats)]
        raise RowError(name, len(floats), value, "which is not a number") from None
    return np.frombuffer(floats)


def non_negative(block: Column, name: str) -> Array:
    """A block of weights or amounts."""
    values = numbers(block, name)
    if not (values.min() >= 0 and values.max() <= limits.LARGEST_NUMBER):
        row = int(np.argmin((values >= 0) & (values <= limits.LARGEST_NUMBER)))
        if limits.LARGEST_NUMBER < values[row] < math.inf:
            reason = f"which is past the limit of {limits.LARGEST_NUMBER:g}"
            raise RowError(name, row, float(values[row]), reason)
        problem = "negative" if values[row] < 0 else "not finite"
        what = "an amount" if name == "amount" else "a weight"
        raise RowError(name, row, float(values[row]), f"which is {problem}: {what} is 0 or more")
    return values


def one_non_negative(value: Any, name: str) -> float:
    """One weight or amount."""
    if type(value) in (float, int) and 0 <= value <= limits.LARGEST_NUMBER:
        return float(value)
    return float(one(non_negative, value, name))


def one(check: Any, value: Any, name: str) -> Any:
    """Put one value through a block's check, so that a row and a batch obey the same rule."""
    try:
        return check([value], name)[0]
    except RowError as error:
        raise RowError(name, None, error.value, error.reason) from None
