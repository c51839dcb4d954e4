"""Python values of mixed types, from a sheet or from JSON, as one Arrow column."""

import datetime
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from streamcm.readers.options import Kind


def to_array(cells: Sequence[Any], kind: Kind) -> pa.Array:
    """Numbers where all are numbers, else the text that a CSV file would hold."""
    if kind != "number":
        return pa.array(map(to_text, cells), pa.string())
    if all(cell is None or type(cell) is float for cell in cells):
        return pa.array(cells, pa.float64())
    # With an exponent, the number 1.234 cannot be taken for thousands beside the text "12,50".
    spelled = (f"{cell:.17e}" if type(cell) is float else to_text(cell) for cell in cells)
    return pa.array(spelled, pa.string())


def to_text(cell: object) -> str:
    """
    >>> [to_text(cell) for cell in (7.0, True, None, datetime.date(2026, 7, 1))]
    ['7', 'true', '', '2026-07-01']
    """
    match cell:
        case None:
            return ""
        case bool():
            return str(cell).lower()
        case float() if cell.is_integer() and abs(cell) < 2**53:
            return str(int(cell))
        case datetime.date():
            return cell.isoformat()
    return str(cell)
