import os

import pyarrow.parquet as pq
import pytest
from integration.engines import COLUMNS, EngineRules, by_country, run_manual
from support import counted, payments

import streamcm
from benchmarks.engines import dask_cluster

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module", autouse=True)
def client(tmp_path_factory):
    with dask_cluster(tmp_path_factory.mktemp("dask")) as client:
        yield client


@pytest.fixture
def accumulate():
    return streamcm.dask.accumulate


@pytest.fixture(params=["numpy", "pyarrow"])
def frame(request):
    import dask
    import dask.dataframe as dd
    import pandas as pd

    types = pd.ArrowDtype if request.param == "pyarrow" else None
    with dask.config.set({"dataframe.convert-string": False}):  # or decimals would become text
        yield lambda *tables: dd.from_map(lambda t: t.to_pandas(types_mapper=types), tables)


class TestDask(EngineRules):
    pass


def test_the_index_and_categories_serve_as_columns(accumulate):
    import dask.dataframe as dd

    table = payments()
    rows = table.to_pandas().astype({"country": "category", "is_fraud": "Int8"}).set_index("ts")
    assert accumulate(dd.from_pandas(rows, 3), by_country(), **COLUMNS) == counted(table)


def test_a_tree_of_three_levels_loses_nothing(accumulate):
    import dask.dataframe as dd

    table = payments()
    ddf = dd.from_pandas(table.to_pandas(), 70)
    assert accumulate(ddf, by_country(), **COLUMNS) == counted(table)


def test_only_the_named_columns_are_read(accumulate, tmp_path):
    import dask.dataframe as dd

    table, path = payments(), tmp_path / "payments.parquet"
    pq.write_table(table, path, use_dictionary=False)
    with path.open("r+b") as file:  # whoever reads the ids will fail
        file.seek(pq.read_metadata(path).row_group(0).column(0).data_page_offset)
        file.write(b"\xff" * 64)
    assert accumulate(dd.read_parquet(path), by_country(), **COLUMNS) == counted(table)
    with pytest.raises(OSError, match="thrift"):
        pq.read_table(path)


def test_a_worker_that_dies_mid_job_changes_no_count(accumulate, tmp_path):
    import dask.dataframe as dd

    table, died = payments(2400), tmp_path / "died"

    def read(start):
        if start == 1200 and not died.exists():
            died.touch()
            os._exit(1)
        return table[start : start + 100].to_pandas()

    ddf = dd.from_map(read, range(0, 2400, 100), meta=read(0))
    assert accumulate(ddf, by_country(), **COLUMNS) == counted(table)
    assert died.exists()


def test_the_manual_runs(tmp_path, monkeypatch, client):
    monkeypatch.chdir(tmp_path)
    client.wait_for_workers(2)
    client.run(os.chdir, tmp_path)
    run_manual("dask")
    assert streamcm.Store("dask.cm").read() == streamcm.read_parquet("total.parquet")
