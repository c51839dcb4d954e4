import io
import lzma
import shutil
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.feather
import pyarrow.orc
import pytest

from streamcm.errors import InputError
from streamcm.readers import Column, Options, scan, sources


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(*names, content="n\n1\n"):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)


@pytest.mark.parametrize("patterns", [["d"], ["d/*"], ["d/**/*.csv"], ["d/a.csv", "d", "./d/"]])
def test_each_data_file_is_found_once(patterns):
    write("d/a.csv", "d/e/b.csv", "d/_SUCCESS", "d/.a.csv.crc", "d/_temporary/c.csv")
    with sources(patterns) as named:
        assert [source.path for source in named] == [Path("d/a.csv"), Path("d/e/b.csv")]


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [("x.csv", "no such file"), ("*.csv", "no such file"), ("d", "no data")],
)
def test_a_pattern_without_data_is_refused(pattern, cause):
    write("d/_SUCCESS")
    with pytest.raises(InputError, match=cause), sources([pattern]):
        pass


def test_stdin_is_a_file_until_the_block_ends(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"n\n1\n")))
    with sources(["-", "-"]) as (source,):
        assert (source.name, source.size, source.origin) == ("stdin", 4, None)
        assert source.path.read_bytes() == b"n\n1\n"
    assert not source.path.exists()


def test_folder_names_give_the_columns_that_a_file_lacks(read):
    write("d/n=5/c=A%2FB/0.csv", "d/n=5/c=__HIVE_DEFAULT_PARTITION__/0.csv")
    assert read(None, pattern="d", n="number", c="text") == {"n": [1, 1], "c": ["A/B", None]}


def test_progress_sums_to_the_size_and_two_keys_may_share_a_column(batching):
    write("a.csv", content="n\n" + "10\n" * 20)
    columns, steps = {"a": Column("n", "number"), "b": Column("n", "text")}, []
    with sources(["a.csv"]) as named:
        batches = [b for _, bs in scan(named, columns, Options(), dict, steps.append) for b in bs]
    pairs = [pair for b in batches for pair in zip(*(b[k].to_pylist() for k in "ab"), strict=True)]
    assert pairs == [(10, "10")] * 20
    assert sum(steps) == 62
    assert min(steps) >= 0


def test_a_format_that_is_not_read_is_named_and_not_taken_for_text(read, refusal):
    write("d/a.csv")
    Path("a.xz").write_bytes(lzma.compress(b"n\n1\n"))
    for archive in ("a.xz", *(shutil.make_archive("a", kind, "d") for kind in ("tar", "gztar"))):
        assert "unpack it first" in refusal(None, pattern=archive, n="number")
    pyarrow.feather.write_feather(pa.table({"n": [1]}), "a.feather")
    pyarrow.orc.write_table(pa.table({"n": [1]}), "a.orc")
    for table in ("a.feather", "a.orc"):
        assert "save it as Parquet" in refusal(None, pattern=table, n="number")
    assert read("ORC\tn\na\t1\n", n="number") == {"n": [1]}
