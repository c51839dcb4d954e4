from datetime import datetime

import pytest

from streamcm.errors import InputError
from streamcm.limits import CLASSES
from streamcm.readers import Options

JULY = datetime(2026, 7, 1, 21, 30)
AMSTERDAM = {"tz": "Europe/Amsterdam"}


def column(*cells):
    return "x;n\n" + "".join(f"{cell};1\n" for cell in cells)


@pytest.mark.parametrize(
    ("cells", "labels", "expected"),
    [
        (["1", "0", "1.0", "TRUE", "false", "yes", " No"], None, [1, 0, 1, 1, 0, 1, 0]),
        (["", "NA", "NULL", "-1", "2"], None, [None, None, None, -1, 2]),
        (["t", "f", "Y", "N", "0E-9", "1.000", "1E+00"], None, [1, 0, 1, 0, 0, 1, 1]),
        (["F", "F", "M"], None, ["F", "F", "M"]),
        (["None", "NaN", "<NA>", "NA_character_", "none"], None, [None] * 4 + ["none"]),
        (["None", "NA"], ("None", "fraud"), ["None", None]),
        (["1", "0.83"], None, [1, 0.83]),
        (["", "en", "no", "7", "NA"], None, [None, "en", "no", "7", None]),
        (["no", "Yes", "NULL"], ("no", "yes"), ["no", "yes", None]),
        (["Fraud", "fraud", "other"], ("ok", "fraud"), ["fraud", "fraud", "other"]),
        (["a", "A", "NA"], ("a", "A", "NA"), ["a", "A", "NA"]),
        (["no", "yes"], (0, 1), [0, 1]),
    ],
)
def test_labels_are_read_however_they_are_spelled(read, cells, labels, expected):
    assert read(column(*cells), Options(labels=labels), x="label") == {"x": expected}


def test_labels_that_differ_in_case_across_columns_are_refused(refusal):
    message = refusal("a,b\nfraud,Fraud\n", a="label", b="label")
    assert "'Fraud', which differs from 'fraud' only in case" in message


@pytest.mark.parametrize("batching", ["one batch"], indirect=True)
@pytest.mark.parametrize(("kind", "cause"), [("label", "column of ids"), ("time", "not a time")])
def test_a_column_of_ids_in_the_wrong_place_is_refused(refusal, kind, cause):
    assert cause in refusal(column(*(f"tx{n}" for n in range(4 * CLASSES))), x=kind)


def test_flags_become_booleans(read):
    assert read(column("1", "No", "TRUE", "t"), x="flag") == {"x": [True, False, True, True]}


@pytest.mark.parametrize(
    ("cells", "decimal", "expected"),
    [
        (["1", "1e-3", " 2.5 ", "", "NA", "+3", ".5"], None, [1, 0.001, 2.5, None, None, 3, 0.5]),
        (["1,234", "1.234", "12,50"], None, [1.234, 1234, 12.5]),
        (["1,234", "1.234", "12.50"], None, [1234, 1.234, 12.5]),
        (["1.234", "0.123"], None, [1.234, 0.123]),
        (
            ["1.234.567,5 €", "1 234,5", "1\u202f234", "1,5E-2"],
            None,
            [1234567.5, 1234.5, 1234, 0.015],
        ),
        (["$1,234.50", "1'234", "-$5", "$-5", "($5.00)", "5-"], None, [1234.5, 1234, *[-5] * 4]),
        (["EUR 5", "5 EUR", "€5", "-EUR 5"], None, [5, 5, 5, -5]),
        (["R$ 7", "R$ 1E1", "None"], None, [7, 10, None]),
        (["₹12,34,567", "−2"], None, [1234567, -2]),
        (["1,234"], ".", [1234]),
        (["1,234", "1.234"], ",", [1.234, 1234]),
    ],
)
def test_numbers_are_read_however_they_are_spelled(read, cells, decimal, expected):
    assert read(column(*cells), Options(decimal=decimal), x="number") == {"x": expected}


@pytest.mark.parametrize("cells", [("$100", "JPY 15000"), ("5 €", "7", "£5"), ("$5", "$5 CAD")])
def test_two_currencies_in_a_column_are_refused(refusal, cells):
    assert "but other rows are in" in refusal(column(*cells), x="number")


def test_two_currencies_in_two_files_are_refused(refusal, tmp_path):
    (tmp_path / "other").write_text(column("$5"))
    assert "other rows are in" in refusal(column("€5"), pattern=["data", "other"], x="number")


def test_a_point_is_decimal_in_a_comma_separated_file(read):
    assert read("x,n\n1.234,1\n", x="number") == {"x": [1.234]}


@pytest.mark.parametrize(
    "text",
    [
        "2026-07-01T21:30:00Z",
        "2026-07-01 21:30",
        "2026-07-01T23:30:00+02:00",
        "2026-07-02 03:00:00+0530",
        "2026-07-01 16:30:00.000 -0500",
        "2026-07-01 22:30:00+01",
        "2026-07-01 21:30:00.000000001 UTC",
        "2026/7/1 21:30",
        "1 July 2026 21:30",
        "01-JUL-26 9:30 pm",
        "July 1st, 2026 at 9:30:00 PM",
        "Wed, 01 Jul 2026 21:30:00 GMT",
    ],
)
def test_times_are_read_alone_and_beside_other_spellings(read, text):
    assert read(column(text), x="time") == {"x": [JULY]}
    assert read(column("", text, "2 Sept 2026"), x="time") == {
        "x": [None, JULY, datetime(2026, 9, 2)]
    }


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["01/02/2026", "13/02/2026"], {}, [datetime(2026, 2, 1), datetime(2026, 2, 13)]),
        (["1/2/26", "2/13/26"], {}, [datetime(2026, 1, 2), datetime(2026, 2, 13)]),
        (["01.02.2026"], {"date_order": "dmy"}, [datetime(2026, 2, 1)]),
        (["7/7/2026 12:05:01.25 AM"], {}, [datetime(2026, 7, 7, 0, 5, 1, 250_000)]),
        (["1782941400", "NA", "NaN"], {}, [JULY, None, None]),
        (["20260701", "202607012130", "20260701213000"], {}, [datetime(2026, 7, 1), JULY, JULY]),
        (["20260701213000000000"], {}, [JULY]),
        (["9999-12-31 23:00"], {"tz": "America/Lima"}, [datetime.max]),
        (["2026070121"], {"time_unit": "ymd"}, [datetime(2026, 7, 1, 21)]),
        (["46204.8958333333"], {"time_unit": "excel"}, [JULY]),
        (
            ["20260701T233000", "20260701_2330", "20260701 23:30", "20260701T213000Z"],
            AMSTERDAM,
            [JULY] * 4,
        ),
        (
            ["2026-07-01 23:30", "1 July 2026 11:30 PM", "2026-07-01 21:30 UTC"],
            AMSTERDAM,
            [JULY] * 3,
        ),
        (["202607012330", "1782941400"], AMSTERDAM, [JULY] * 2),
        (["86400000"], {"time_unit": "ms"}, [datetime(1970, 1, 2)]),
        (["1.5"], {"time_unit": "s"}, [datetime(1970, 1, 1, 0, 0, 1, 500_000)]),
    ],
)
def test_the_column_or_an_option_settles_a_time(read, cells, options, expected):
    assert read(column(*cells), Options(**options), x="time") == {"x": expected}


@pytest.mark.parametrize(
    ("kind", "cells", "cause"),
    [
        ("label", ["1", "0", "maybe"], "text among numbers"),
        ("label", ["1", "1,000"], "text among numbers"),
        ("flag", ["1", "2"], "neither true nor false"),
        ("number", ["5", "1,234"], "`decimal="),
        ("number", ["5", "1.234"], "`decimal="),
        ("number", ["12,50", "3.75"], "earlier rows have a decimal comma"),
        ("number", ["3.75", "12,50"], "earlier rows have a decimal point"),
        *(("number", ["1", bad], "not a number") for bad in ("5K", "50%", "1,2,3", "1 2", "$")),
        ("time", ["2026-01-01", "01/02/2026"], "`date_order="),
        ("time", ["26/07/01"], "`date_order="),
        ("time", ["13/02/2026", "02/13/2026"], "other rows put the day first"),
        ("time", ["2026-02-30"], "not a time"),
        ("time", ["2026-02-01 25:00"], "not a time"),
        ("time", ["2026-02-01 13:00 PM"], "not a time"),
        ("time", ["2026-02-01 10:00 CST"], "not a time"),
        ("time", ["10:30"], "not a time"),
    ],
)
def test_an_unreadable_value_is_refused_with_its_line_and_cause(refusal, kind, cells, cause):
    message = refusal(column(*cells), x=kind)
    assert message.startswith(f"data, line {len(cells) + 1}: column 'x' is {cells[-1]!r}, ")
    assert cause in message


def test_labels_that_differ_in_case_name_the_option(refusal):
    assert "`labels`" in refusal(column("fraud", "ok", "ok", "Fraud"), x="label")


def test_an_epoch_too_large_for_its_unit_is_refused(refusal):
    assert "2026-07-01 21:30" in refusal(column(1782941400000000), Options(time_unit="s"), x="time")


def test_an_unknown_encoding_is_refused():
    with pytest.raises(InputError, match="encoding is"):
        Options(encoding="klingon")
