import io
import sys
from pathlib import Path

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
    with sources(patterns) as found:
        assert [source.path for source in found] == [Path("d/a.csv"), Path("d/e/b.csv")]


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
    with sources(["a.csv"]) as found:
        batches = [b for _, bs in scan(found, columns, Options(), dict, steps.append) for b in bs]
    pairs = [pair for b in batches for pair in zip(*(b[k].to_pylist() for k in "ab"), strict=True)]
    assert pairs == [(10, "10")] * 20
    assert sum(steps) == 62
    assert min(steps) >= 0
