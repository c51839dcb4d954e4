import shutil
from pathlib import Path

import deltalake
import pyarrow as pa
import pytest

from streamcm.readers import Options


@pytest.fixture
def delta(read):
    """A table of four rows, in whose folder are the files of ten."""
    rows = pa.table({"n": range(5), "country": ["FR", "FR", "007", "007", None]})
    for mode in ("error", "overwrite"):
        deltalake.write_deltalake("lake/t", rows, partition_by=["country"], mode=mode)
    deltalake.DeltaTable("lake/t").delete("n = 1")


@pytest.mark.parametrize(
    ("pattern", "sql"), [("lake/t", None), ("lake", None), ("lake/*", "FROM input ORDER BY n")]
)
def test_a_delta_table_gives_its_live_rows(read, delta, pattern, sql):
    result = read(None, Options(sql=sql), pattern=pattern, n="number", country="text")
    assert sorted(zip(*result.values(), strict=True)) == [
        (0, "FR"),
        (2, "007"),
        (3, "007"),
        (4, None),
    ]


@pytest.mark.parametrize("batching", ["one batch"], indirect=True)
def test_the_parts_of_a_delta_table_are_refused(refusal, delta):
    Path("link").symlink_to("lake/t/country=FR")
    for pattern in ("lake/t/**/*.parquet", "lake/t/country=FR", "lake/t/*", "link"):
        assert refusal(None, pattern=pattern, n="number").endswith(str(Path("lake/t").resolve()))
    assert "unpack it" in refusal(None, pattern=shutil.make_archive("t", "zip", "lake"), n="id")
    next(Path("lake/t/_delta_log").glob("*2.json")).write_text("{")
    assert "the Delta table cannot be read" in refusal(None, pattern="lake/t", n="number")


@pytest.mark.parametrize(
    ("marker", "name"),
    [
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v2.metadata.json", "Iceberg"),
        ("metadata/00001-9b08923d-10c6-4fd9-94b2-b8fda02f34a6.metadata.json", "Iceberg"),
        ("_spark_metadata/0", "Spark stream"),
    ],
)
def test_other_tables_are_refused_by_a_marker_in_any_folder_above(read, refusal, marker, name):
    for path in map(Path, ("t/data/day=1/a.csv", "t/metadata/notes.json")):
        path.parent.mkdir(parents=True)
        path.write_text("n\n1\n")
    assert read(None, pattern="t/data", n="number") == {"n": [1]}
    Path("t", marker).parent.mkdir(exist_ok=True)
    Path("t", marker).write_text("{}")
    for pattern in ("t", "t/data", "t/**/*.csv", "t/data/day=1/a.csv"):
        assert name in refusal(None, pattern=pattern, n="number")
