"""Small files are counted many at a time, and each is still a source of its own."""

import datetime as dt

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from support import payments

import streamcm
from streamcm import InputError, Store

OPTIONS = {
    "time": "ts", "y_true": "is_fraud", "y_score": "score", "amount": "amount",
    "label_time": "known", "by": ["country"], "threshold": 0.5,
}  # fmt: skip


def part(seed, rows=150):
    table = payments(rows, days=3, seed=seed)
    return table.append_column("known", pc.add(table["ts"], dt.timedelta(hours=seed)))


def saved(folder, tables, suffixes):
    paths = [folder / f"{at}.{suffixes[at % len(suffixes)]}" for at in range(len(tables))]
    for table, path in zip(tables, paths, strict=True):
        (pq.write_table if path.suffix == ".parquet" else pa.csv.write_csv)(table, path)
    return paths


@pytest.mark.parametrize("suffixes", [["parquet"], ["csv"], ["parquet", "csv"]])
def test_they_count_as_they_do_one_by_one_and_each_can_be_replaced(tmp_path, suffixes):
    tables = [part(1), part(2, rows=0), part(3, rows=3000), part(1), *map(part, range(4, 9))]
    paths, together, apart = saved(tmp_path, tables, suffixes), tmp_path / "a", tmp_path / "b"
    taken = streamcm.ingest(together, paths, **OPTIONS)
    assert taken.lines == [streamcm.ingest(apart, path, **OPTIONS).lines[0] for path in paths]
    assert (taken.new, taken.known) == (3900, 150)
    assert Store(together).read() == Store(apart).read()

    for store in (together, apart):
        assert streamcm.ingest(
            store, paths[5], **OPTIONS | {"threshold": 0.2}, replace=True
        ).changed
    assert Store(together).read() == Store(apart).read()
    assert Store(together).read().n == 3900


def test_a_bad_value_is_named_by_its_own_file_and_row(tmp_path):
    tables = [part(seed, rows=3) for seed in range(4)]
    tables[2] = tables[2].set_column(3, "score", [[0.1, 7.0, 0.2]])
    with pytest.raises(InputError, match=r"2\.parquet, row 2: column 'score' is 7"):
        streamcm.ingest(tmp_path / "a", saved(tmp_path, tables, ["parquet"]), **OPTIONS)
    assert not (tmp_path / "a").exists()
