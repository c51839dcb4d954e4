"""Python values of mixed types, from a sheet or from pandas, as one Arrow column."""

import datetime
import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from streamcm.readers.numbers import AMBIGUOUS
from streamcm.readers.options import Kind
from streamcm.values.columns import is_missing

EXCEL_DIGITS = 15


def to_array(cells: Sequence[Any], kind: Kind) -> pa.Array:
    """Numbers where all are numbers, else the text that a CSV file would hold."""
    if kind != "number":
        return pa.array(map(_unambiguous if kind == "raw" else to_text, cells), pa.string())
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
        case _ if is_missing(cell):
            return ""
        case bool():
            return str(cell).lower()
        case float() if cell.is_integer():
            return str(int(cell)) if abs(cell) < 10**EXCEL_DIGITS else f"{cell:.16e}"
        case datetime.date():
            return cell.isoformat()
    return str(cell)


def _unambiguous(cell: object) -> str:
    """The number 1.234 gets another digit, so that it cannot be taken for thousands."""
    text = to_text(cell)
    return text + "0" if type(cell) is float and re.fullmatch(AMBIGUOUS, text) else text
