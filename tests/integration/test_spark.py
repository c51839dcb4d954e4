import itertools
import os
import signal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from integration.engines import COLUMNS, EngineRules, by_country, run_manual
from support import counted, payments

import streamcm
from benchmarks.engines import spark_cluster
from streamcm import ConfusionMatrix, InputError

pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("ignore::FutureWarning")]


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    with spark_cluster(tmp_path_factory.mktemp("spark")) as spark:
        spark.conf.set("spark.sql.session.timeZone", "Asia/Kolkata")  # half an hour off the windows
        spark.conf.set("spark.sql.files.openCostInBytes", "128m")  # a partition for each file
        yield spark


@pytest.fixture
def accumulate():
    return streamcm.spark.accumulate


@pytest.fixture
def frame(spark, tmp_path):
    folders = (tmp_path / f"frame-{number}" for number in itertools.count())

    def frame(*tables):
        (folder := next(folders)).mkdir()
        for number, table in enumerate(tables):
            pq.write_table(table, folder / f"{number}.parquet")
        return spark.read.schema(schema_of(tables[0])).parquet(str(folder))

    return frame


def schema_of(table):
    from pyspark.sql.pandas.types import from_arrow_schema

    return from_arrow_schema(table.schema, prefer_timestamp_ntz=True)


class TestSpark(EngineRules):
    pass


def test_decisions_that_spark_has_grouped_equal_those_of_one_process(accumulate, frame):
    table = payments(days=2)
    df = frame(table[:900], table[900:]).selectExpr("*", "score >= 0.5 AS alert")
    expected, alerts = by_country(), table["score"].to_numpy() >= 0.5
    expected.update_many(
        table["is_fraud"], alerts, time=table["ts"], segment={"country": table["country"]}
    )
    assert accumulate(df, by_country(), y_true="is_fraud", y_pred="alert", time="ts") == expected


def test_a_collation_does_not_make_two_labels_one(accumulate, frame):
    df = frame(pa.table({"y": ["ok", "OK"]})).selectExpr("y COLLATE UTF8_LCASE AS y")
    assert accumulate(df, ConfusionMatrix(), y_true="y", y_pred="y").labels == ["OK", "ok"]


def test_a_large_partition_counts_every_batch_and_no_other_column(accumulate, spark):
    columns = "id % 2 AS y", "id % 4 / 4 AS score", "raise_error('it was read') AS other"
    df = spark.range(0, 600_000, 1, 1).selectExpr(*columns)
    scores = accumulate(df, streamcm.ScoreHistogram(), y_true="y", y_score="score")
    assert scores.at(0.5).to_numpy().tolist() == [[150_000, 150_000], [150_000, 150_000]]


def test_the_session_keeps_its_settings(accumulate, spark):
    setting, df = "spark.sql.execution.arrow.maxBytesPerBatch", spark.range(0)
    before = spark.conf.getAll
    accumulate(df, ConfusionMatrix(), y_true="id", y_pred="id")
    assert spark.conf.getAll == before
    spark.conf.set(setting, "1m")
    accumulate(df, ConfusionMatrix(), y_true="id", y_pred="id")
    assert spark.conf.get(setting) == "1m"


@pytest.fixture
def stream(spark, tmp_path):
    """Adds a file to a folder, and runs a query until it has had all that is there."""
    (folder := tmp_path / "incoming").mkdir()

    def stream(table, write, checkpoint):
        pq.write_table(table, folder / f"{len(os.listdir(folder))}.parquet")
        rows = spark.readStream.schema(schema_of(table)).parquet(str(folder))
        query = rows.writeStream.foreachBatch(write).trigger(availableNow=True)
        query.start(checkpointLocation=str(tmp_path / checkpoint)).awaitTermination()

    return stream


def test_a_replayed_batch_counts_once_and_a_new_query_counts_anew(stream, store):
    from pyspark.errors import StreamingQueryException

    table, numbers = payments(900), []

    def write(batch, number):
        numbers.append(number)
        streamcm.spark.sink(store, by_country(), **COLUMNS)(batch, number)
        if numbers == [0]:
            raise RuntimeError("stopped before the checkpoint")

    with pytest.raises(StreamingQueryException, match="stopped before the checkpoint"):
        stream(table[:400], write, "first")
    assert store.read() == counted(table[:400])
    store.compact()
    stream(table[400:], write, "first")
    assert numbers == [0, 0, 1]
    assert store.read() == counted(table)

    stream(table[:0], write, "second")
    assert numbers == [0, 0, 1, 0]
    assert store.read() == counted(pa.concat_tables([table, table]))


def test_the_sink_and_accumulate_refuse_each_others_work(accumulate, spark, store):
    with pytest.raises(InputError, match=r"df is a stream: give streamcm\.spark\.sink"):
        accumulate(spark.readStream.format("rate").load(), by_country(), **COLUMNS)
    with pytest.raises(InputError, match="no streaming query is running"):
        streamcm.spark.sink(store, by_country(), **COLUMNS)(spark.range(1), 0)


def test_a_sink_that_does_not_fit_its_store_is_refused_before_the_query_starts(store):
    store.write(counted(payments(5)))
    with pytest.raises(InputError, match="every"):
        streamcm.spark.sink(store, by_country(every="1d"), **COLUMNS)
    with pytest.raises(InputError, match="a store holds Timelines"):
        streamcm.spark.sink(store, ConfusionMatrix(), y_true="y", y_pred="y")


def test_the_manual_runs(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_manual("spark", spark=spark)
    total = streamcm.read_parquet("total.parquet")
    assert streamcm.Store("spark.cm").read() == streamcm.Store("live.cm").read() == total


def test_an_executor_that_dies_mid_job_changes_no_count(accumulate, frame, tmp_path):
    import psutil

    table, died = payments(1000), tmp_path / "died"

    def die_once(batches):
        from pyspark import TaskContext

        yield from batches
        if TaskContext.get().partitionId() == 6 and not died.exists():
            died.touch()
            executor = next(p for p in psutil.Process().parents() if p.name() == "java")
            assert "org.apache.spark.executor.CoarseGrainedExecutorBackend" in executor.cmdline()
            os.kill(executor.pid, signal.SIGKILL)  # and with it the partials that it has made
            os._exit(1)

    df = frame(*(table[i : i + 100] for i in range(0, 1000, 100)))
    assert accumulate(df.mapInArrow(die_once, df.schema), by_country(), **COLUMNS) == counted(table)
    assert died.exists()
