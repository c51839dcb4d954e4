import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamcm.errors import RowError
from streamcm.values.ids import as_id, as_ids, canonical

TOKEN = uuid.UUID("9b08923d-10c6-4fd9-94b2-b8fda02f34a6")


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        ([7, 7.0, "7", " 7 ", "7.0", "7.000000000", Decimal("7.00")], "7"),
        (np.array([7.0]), "7"),
        (pa.array([Decimal("7.000000000"), Decimal(7)]), "7"),
        (pa.array(["0E-9", "0.0", "0"]), "0"),
        (pa.array([Decimal("12345678901234567890")]), "12345678901234567890"),
        (pa.array(["x", "007"])[1:], "007"),
        (["12e45678"], "12e45678"),
        (["ABC.10"], "ABC.10"),
        ([TOKEN, str(TOKEN).upper(), TOKEN.bytes], str(TOKEN)),
        (pa.array([str(TOKEN).upper()], pa.string_view()), str(TOKEN)),
        (pa.array([bytes(16), TOKEN.bytes], pa.uuid())[1:], str(TOKEN)),
        (pa.array([TOKEN.bytes], pa.binary(16)), str(TOKEN)),
        (pa.array([b"ZX100001QK7T2M4B"], pa.binary(16)), "ZX100001QK7T2M4B"),
    ],
)
def test_an_id_is_one_text_however_it_was_stored(block, expected):
    assert as_ids(block).to_pylist() == [expected] * len(block)
    assert {as_id(value) for value in block} == {expected}


@pytest.mark.parametrize(
    "value",
    [
        *("8.81617E+15", "8,81617E+15", "1e+16", "1.2345678E17", "9007199254740992.0", 2.0**53),
        *(r"\N", "NULL", "null", " NA", "nan", "None", "undefined", "", " ", None, float("nan")),
    ],
)
def test_what_many_payments_would_share_is_no_id(value):
    first = "1" if isinstance(value, str) else 1.0
    for block in ([first, value], pa.array([first, value])):
        with pytest.raises(RowError, match=r"^id\[1\] is"):
            as_ids(block)


def test_ids_that_an_older_store_kept_as_written_get_todays_spelling():
    stored = pa.array(["7.0", str(TOKEN).upper(), "True", " a", "007", "NULL", "8.8E+15"])
    assert canonical(stored).to_pylist() == ["7", str(TOKEN), "true", "a", "007", "NULL", "8.8E+15"]


def test_a_narrow_float_is_no_id_once_it_skips_numbers():
    assert as_ids(np.float32([7])).to_pylist() == ["7"]
    for block in (np.float32([2**24]), pa.array([2.0**24], pa.float32())):
        with pytest.raises(RowError, match="lost digits"):
            as_ids(block)


@given(st.lists(st.text("07.,-E+ aA\t\u00a0", max_size=6) | st.uuids().map(str).map(str.upper)))
def test_a_block_and_a_stored_log_give_what_each_id_gives(texts):
    expected = {}
    for text in texts:
        try:
            expected[text] = as_id(text)
        except RowError:
            with pytest.raises(RowError):
                as_ids(pa.array([text]))
    block = pa.array(list(expected), pa.string())
    assert as_ids(block).to_pylist() == canonical(block).to_pylist() == list(expected.values())
