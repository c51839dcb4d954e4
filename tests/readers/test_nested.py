import io
import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

RECORDS = [
    {"n": 1, "data": {"scores": [0.25, 0.75], "card": {"id": "007", "a.b": "x"}}},
    {"n": 2, "data": {"scores": [0.5], "card": {"id": "12345678901234567890", "a.b": None}}},
    {"n": 3, "data": {"scores": [], "card": {"id": "7", "a.b": "y"}}},
]
AS_TEXT = [record | {"data": json.dumps(record["data"])} for record in RECORDS]


def parquet(table):
    file = io.BytesIO()
    pq.write_table(table, file)
    return file.getvalue()


SAVED_AS = {
    "JSON Lines": "\n".join(map(json.dumps, RECORDS)),
    "JSON text in JSON Lines": "\n".join(map(json.dumps, AS_TEXT)),
    "Parquet": parquet(pa.Table.from_pylist(RECORDS)),
    "JSON text in Parquet": parquet(pa.Table.from_pylist(AS_TEXT)),
    "JSON text in CSV": pd.DataFrame(AS_TEXT).to_csv(),
}


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
class TestEachFormat:
    def test_a_path_gives_its_field_or_null(self, read, content):
        expected = {
            "data.scores[0]": ("number", [0.25, 0.5, None]),
            "data.scores[-1]": ("number", [0.75, 0.5, None]),
            "Data.card.id": ("id", ["007", "12345678901234567890", "7"]),
            'data.card["a.b"]': ("text", ["x", None, "y"]),
        }
        result = read(content, **{path: kind for path, (kind, _) in expected.items()})
        assert result == {path: values for path, (_, values) in expected.items()}

    @pytest.mark.parametrize(
        ("path", "cause"),
        [
            ("data.score", "no 'score' for 'data.score': the fields there are 'scores', 'card'"),
            ("data.scores[2]", "no row goes that far"),
            ("n.x", "there is no 'x'"),
            ("data.scores", "by adding [0] or .name"),
        ],
    )
    def test_a_path_to_no_value_is_refused(self, refusal, content, path, cause):
        assert cause in refusal(content, **{path: "label"})


def test_a_column_with_a_dot_in_its_name_wins(read):
    record = {"a": {"b": 1}, "a.b": 2}
    for content in (json.dumps(record), parquet(pa.Table.from_pylist([record]))):
        assert read(content, **{"a.b": "number"}) == {"a.b": [2]}


def test_a_map_is_read_by_key(read):
    tags = pa.array([[("country", "FR")], [("shop", "x")], None], pa.map_("string", "string"))
    result = read(parquet(pa.table({"tags": tags})), **{"tags.country": "text"})
    assert result == {"tags.country": ["FR", None, None]}


def test_a_field_that_is_always_null_is_a_column_of_missing_values(read):
    assert read('{"a": {"y": null}}', **{"a.y": "label"}) == {"a.y": [None]}


def test_text_that_is_not_json_is_refused_by_its_line(refusal):
    message = refusal('a\n"{""b"": 1}"\noops\n', **{"a.b": "number"})
    assert message == "data, line 3: in 'a.b', a value is 'oops', which is not JSON"
