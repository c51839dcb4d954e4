"""Excel workbooks. A sheet has a million rows at most, so it is read in one go."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

lazy import python_calamine as calamine

from streamcm.readers.cells import EXCEL_DIGITS, to_array, to_text
from streamcm.readers.header import TITLE_ROWS, fit, fold, header_row, listed, missing
from streamcm.readers.pieces import Batch, FileError, Piece, Positions, Table

_PIECE_ROWS = 1 << 14

type _Row = tuple[int, list[Any]]  # its number, and its cells


def open_xlsx(path: Path, wanted: Sequence[str], name: str | None) -> Table:
    try:
        with path.open("rb") as file, calamine.load_workbook(file) as workbook:
            sheet = _choose(workbook, wanted, name)
    except calamine.CalamineError as error:
        raise FileError(f"not a readable xlsx workbook or zip archive ({error})") from None
    header, names = _header(sheet, wanted)

    def pieces(positions: Positions) -> Iterator[Piece]:
        _refuse_merged(sheet, positions, header)
        body = (row for row in _rows(sheet) if row[0] > header)
        for rows in itertools.batched(body, _PIECE_ROWS, strict=False):
            decode = functools.partial(_decode, rows, positions)
            yield Piece(decode, functools.partial(_place, rows), rows[-1][0] / sheet.height)

    return Table(names, pieces, decimal_point=False)


def _choose(
    workbook: calamine.CalamineWorkbook, wanted: Sequence[str], name: str | None
) -> calamine.CalamineSheet:
    """The sheet that is named, else the only one with the most of the wanted columns."""
    names = [each for each in workbook.sheet_names if name is None or fold(each) == fold(name)]
    if not names:
        raise FileError(
            f"there is no sheet {name!r}; the sheets are {listed(workbook.sheet_names)}"
        )
    sheets = [workbook.get_sheet_by_name(each, load_merged_cells=True) for each in names]
    headers = [_header(sheet, wanted)[1] for sheet in sheets]
    best = max(headers, key=functools.partial(fit, wanted))
    absent = missing(wanted, best)
    alike = [
        n for n, header in zip(names, headers, strict=True) if missing(wanted, header) == absent
    ]
    if len(alike) > 1 and len(absent) < len(wanted):
        raise FileError(f"sheets {listed(alike)} have these columns: choose one with `sheet`")
    return sheets[headers.index(best)]


def _rows(sheet: calamine.CalamineSheet) -> Iterator[_Row]:
    """Each row that is not blank, with its number."""
    for number, cells in enumerate(sheet.iter_rows() if sheet.height else (), 1):
        if any(not isinstance(cell, str) or cell.strip() for cell in cells):
            yield number, cells


def _header(sheet: calamine.CalamineSheet, wanted: Sequence[str]) -> tuple[int, list[str]]:
    """The number of the header's row, and its names."""
    top = list(itertools.islice(_rows(sheet), TITLE_ROWS)) or [(0, [])]
    rows = [[to_text(cell) for cell in cells] for _, cells in top]
    at = header_row(wanted, rows)
    return top[at][0], rows[at]


def _refuse_merged(sheet: calamine.CalamineSheet, positions: Positions, header: int) -> None:
    """Cells merged down a column show one value beside many rows, but only the first has it."""
    _, margin = sheet.start or (0, 0)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        for column, at in positions.items():
            if header <= top < bottom and left <= margin + at <= right:
                raise FileError(
                    f"column {column.name!r} has merged cells: unmerge them and fill each row",
                    f"row {top + 1}",
                )


def _decode(rows: Sequence[_Row], positions: Positions) -> list[Batch]:
    batch = {}
    for column, at in positions.items():
        cells = [None if row[at] == "" else row[at] for _, row in rows]
        for row, cell in enumerate(cells if column.kind in ("id", "text") else ()):
            if isinstance(cell, float) and abs(cell) >= 10**EXCEL_DIGITS:
                raise FileError(
                    f"column {column.name!r} is {cell!r}, a number of which Excel keeps only "
                    f"{EXCEL_DIGITS} digits: export the column as text",
                    _place(rows, row),
                )
        batch[column] = to_array(cells, column.kind)
    return [batch]


def _place(rows: Sequence[_Row], row: int) -> str:
    return f"row {rows[row][0]}"
