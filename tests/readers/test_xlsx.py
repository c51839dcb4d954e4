import io
from datetime import date, datetime

import openpyxl

from streamcm.readers import Options


def workbook(**sheets):
    book = openpyxl.Workbook()  # with an empty first sheet
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


def test_typed_and_text_cells_are_read_from_the_sheet_that_has_the_columns(read):
    rows = [
        ["Payments"],
        [],
        ["T", "y", "a", "id"],
        [datetime(2026, 7, 1, 9, 30), True, 1.234, 7],
        [],
        [date(2026, 7, 2), None, "12,50 €", "007"],
    ]
    assert read(
        workbook(notes=[["hello"]], data=rows), t="time", y="label", a="number", id="id"
    ) == {
        "t": [datetime(2026, 7, 1, 9, 30), datetime(2026, 7, 2)],
        "y": [1, None],
        "a": [1.234, 12.5],
        "id": ["7", "007"],
    }


def test_two_sheets_with_the_columns_need_the_option(read, refusal):
    content = workbook(june=[["a"], [6]], july=[["a"], [7]])
    assert "`sheet`" in refusal(content, a="number")
    assert read(content, Options(sheet="July"), a="number") == {"a": [7]}
    assert "'june', 'july'" in refusal(content, Options(sheet="may"), a="number")


def test_a_bad_cell_is_named_by_its_row_in_the_sheet(refusal):
    content = workbook(data=[[], [], [None, "a"], [None, 1], [], [None, "x"]])
    assert refusal(content, a="number").startswith("data, row 6: column 'a' is 'x', which is not a")


def test_an_id_that_excel_has_rounded_is_refused(refusal):
    assert "only 15 digits" in refusal(workbook(data=[["id"], [1234567890123456789]]), id="id")


def test_a_cut_workbook_is_refused(refusal):
    assert "not a readable xlsx" in refusal(workbook(data=[["a"]])[:-99], a="id")


def test_merged_cells_are_refused_only_in_a_wanted_column(read, refusal):
    content = workbook(data=[[None, "n", "c"], [None, 1, "FR"], [None, 2]])
    book = openpyxl.load_workbook(io.BytesIO(content))
    book["data"].merge_cells("C2:C3")
    book.save("data")
    assert read(None, n="number") == {"n": [1, 2]}
    assert refusal(None, c="text").startswith("data, row 2: column 'c' has merged cells")
