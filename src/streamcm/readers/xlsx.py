"""Excel workbooks. A sheet has a million rows at most, so it is read in one go."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import python_calamine as calamine

from streamcm.readers.cells import to_array, to_text
from streamcm.readers.header import TITLE_ROWS, Wanted, fold
from streamcm.readers.options import Column
from streamcm.readers.pieces import FileError, Piece, Table

_BATCH_ROWS = 1 << 17
_EXACT_BELOW = 1e15  # Excel keeps 15 digits


def open_xlsx(path: Path, wanted: Wanted, name: str | None) -> Table:
    try:
        with path.open("rb") as file, calamine.load_workbook(file) as book:
            sheet = _choose(book, wanted, name)
    except calamine.CalamineError as error:
        raise FileError(f"not a readable xlsx workbook ({error})") from None
    rows = _rows(sheet)
    top = list(itertools.islice(rows, TITLE_ROWS))
    at, names = _header(top, wanted)
    found = wanted.find(names)
    _refuse_merged(sheet, found, header_row=top[at][0])
    body = (
        (number, [cells[at] for at in found.values()])
        for number, cells in itertools.chain(top[at + 1 :], rows)
    )
    pieces = []
    while run := list(itertools.islice(body, _BATCH_ROWS)):
        pieces.append(_piece(run, list(found)))
    return Table(lambda: iter(pieces), decimal_point=False)


def _choose(
    book: calamine.CalamineWorkbook, wanted: Wanted, name: str | None
) -> calamine.CalamineSheet:
    """The sheet that is named, else the only one with the wanted columns."""
    names = [each for each in book.sheet_names if name is None or fold(each) == fold(name)]
    if not names:
        raise FileError(f"there is no sheet {name!r}; the sheets are {_listed(book.sheet_names)}")
    sheets = [book.get_sheet_by_name(each, load_merged_cells=True) for each in names]
    headers = [_header(list(itertools.islice(_rows(s), TITLE_ROWS)), wanted)[1] for s in sheets]
    complete = [n for n, header in zip(names, headers, strict=True) if not wanted.missing(header)]
    if len(complete) > 1:
        raise FileError(f"sheets {_listed(complete)} have these columns: choose one with --sheet")
    return sheets[headers.index(max(headers, key=wanted.fit))]


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names))


def _rows(sheet: calamine.CalamineSheet) -> Iterator[tuple[int, list[Any]]]:
    """Each row that is not blank, with its number."""
    for number, cells in enumerate(sheet.iter_rows() if sheet.height else (), 1):
        if any(not isinstance(cell, str) or cell.strip() for cell in cells):
            yield number, cells


def _header(top: list[tuple[int, list[Any]]], wanted: Wanted) -> tuple[int, list[str]]:
    rows = [[to_text(cell) for cell in cells] for _, cells in top] or [[]]
    at = wanted.header(rows)
    return at, rows[at]


def _refuse_merged(
    sheet: calamine.CalamineSheet, found: dict[Column, int], header_row: int
) -> None:
    """Cells merged down a column show one value beside many rows, but only the first has it."""
    _, margin = sheet.start or (0, 0)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        for column, at in found.items():
            if header_row <= top < bottom and left <= margin + at <= right:
                raise FileError(
                    f"column {column.name!r} has merged cells: unmerge them and fill each row",
                    f"row {top + 1}",
                )


def _piece(rows: list[tuple[int, list[Any]]], columns: list[Column]) -> Piece:
    numbers = [number for number, _ in rows]
    batch = {}
    for at, column in enumerate(columns):
        cells = [None if row[at] == "" else row[at] for _, row in rows]
        if column.kind in ("id", "text"):
            for number, cell in zip(numbers, cells, strict=True):
                if isinstance(cell, float) and abs(cell) >= _EXACT_BELOW:
                    raise FileError(
                        f"column {column.name!r} is {cell!r}, a number of which Excel keeps only "
                        "15 digits: export the column as text",
                        f"row {number}",
                    )
        batch[column] = to_array(cells, column.kind)
    return Piece(lambda: [batch], lambda row: f"row {numbers[row]}", progress=0.0)
