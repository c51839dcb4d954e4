import gzip
import json

import pytest


def jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize("save", [str, "\ufeff{}".format, lambda s: gzip.compress(s.encode())])
def test_records_are_read_by_key(read, save):
    content = jsonl({"Y": 1, "s": 0.5, "c": "NA", "more": [1]}, {"s": 1, "c": "007", "Y": None})
    assert read(save(content), y="label", s="number", c="text") == {
        "y": [1, None],
        "s": [0.5, 1],
        "c": ["NA", "007"],
    }


def test_a_key_may_change_its_type(read):
    content = jsonl({"y": True, "a": 1.234, "c": 7}, {"y": "no", "a": "12,50", "c": "7"})
    assert read(content, y="label", a="number", c="text") == {
        "y": [1, 0],
        "a": [1.234, 12.5],
        "c": ["7", "7"],
    }


def test_a_key_may_appear_late_and_change_its_case(read):
    content = jsonl(*[{"n": 1}] * 60, {"y": 1}, {"Y": 0})
    assert read(content, y="label") == {"y": [None] * 60 + [1, 0]}


def test_long_ids_keep_every_digit(read):
    ids = [1234567890123456789, 98765432109876543210]
    read_ids = read(jsonl(*({"id": n} for n in ids)), id="id")["id"]
    assert list(map(str, read_ids)) == list(map(str, ids))


@pytest.mark.parametrize(
    ("tail", "message"),
    [
        ('{"a": 2', "data, line 62: not a whole JSON object"),
        ("null\n", "data, line 62: not a whole JSON object"),
        ('{"a": [2]}', "data, line 62: column 'a' is '[2]', a list or a record"),
        ('{"a": "x"}', "data, line 62: column 'a' is 'x', which is not a number"),
        ('{"a": "\\ud800"}', "data, line 62: not a whole JSON object"),
    ],
)
def test_a_broken_record_is_refused(refusal, tail, message):
    assert refusal('{"a": 1}\n' * 60 + "\n" + tail, a="number").startswith(message)


@pytest.mark.parametrize("comment", ["# exported today", "// a\n\n// b"])
def test_a_comment_above_the_records_is_named_by_its_line(refusal, comment):
    message = refusal(f'{comment}\n{{"a": 1}}\n', a="number")
    assert "line 1: not a whole JSON object" in message


def test_a_table_whose_rows_start_with_a_brace_is_no_json(read):
    assert read("#,a\n{9B08},1\n", a="number") == {"a": [1]}


def test_a_misspelt_key_lists_the_keys(refusal):
    assert refusal(jsonl({"a": 1, "b": 2}), c="id").endswith("the columns are 'a', 'b'")


def test_a_json_array_is_refused(refusal):
    assert "JSON array" in refusal('[{"a": 1}]', a="id")
