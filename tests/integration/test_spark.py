import itertools
import os
import signal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from integration.engines import COLUMNS, EngineRules, by_country, run_manual
from support import counted, payments
lazy import psutil
lazy from pyspark.errors import StreamingQueryException
lazy from pyspark.sql import SparkSession
lazy from pyspark.sql.pandas.types import from_arrow_schema

import streamcm
from benchmarks.engines import spark_cluster
from streamcm import ConfusionMatrix, InputError

pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("ignore::FutureWarning")]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, free_port):
    settings = {
        "spark.sql.session.timeZone": "Asia/Kolkata",  # half an hour off the windows
        "spark.sql.files.openCostInBytes": "128m",  # a partition for each file
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": str(free_port()),
    }
    with spark_cluster(tmp_path_factory.mktemp("spark"), settings) as spark:
        yield spark


@pytest.fixture
def spark(cluster):
    return cluster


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
    return from_arrow_schema(table.schema, prefer_timestamp_ntz=True)


class TestSpark(EngineRules):
    pass


class TestSparkConnect:
    test_counts = EngineRules.test_a_tree_of_partitions_some_empty_gives_the_counts_of_one_process
    test_no_rows = EngineRules.test_empty_input_gives_an_empty_accumulator
    test_bad_row = (
        EngineRules.test_a_bad_row_deep_in_the_tree_is_our_error_with_its_column_and_value
    )

    @pytest.fixture
    def spark(self, cluster):
        port = cluster.conf.get("spark.connect.grpc.binding.port")
        session = SparkSession.builder.remote(f"sc://127.0.0.1:{port}").create()
        yield session
        session.stop()
        os.environ.pop("SPARK_CONNECT_MODE_ENABLED", None)

    def test_a_sink_is_refused_at_once_with_a_way_that_works(self, accumulate, stream, store):
        with pytest.raises(InputError, match=r"Spark Connect .* store\.append"):
            streamcm.spark.sink(store, by_country(), **COLUMNS)
        assert not os.path.exists(store.url)
        url, template, table = store.url, by_country(), payments(300)

        def write(batch, number):
            counts = accumulate(batch, template, **COLUMNS)
            streamcm.Store(url).append(counts, "payments-checkpoint-1", number)

        stream(table, write, "checkpoint")
        assert store.read() == counted(table)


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
    table, died, process = payments(1000), tmp_path / "died", psutil.Process

    def die_once(batches):
        from pyspark import TaskContext

        yield from batches
        if TaskContext.get().partitionId() == 6 and not died.exists():
            died.touch()
            executor = next(p for p in process().parents() if p.name() == "java")
            assert "org.apache.spark.executor.CoarseGrainedExecutorBackend" in executor.cmdline()
            os.kill(executor.pid, signal.SIGKILL)  # and with it the partials that it has made
            os._exit(1)

    df = frame(*(table[i : i + 100] for i in range(0, 1000, 100)))
    assert accumulate(df.mapInArrow(die_once, df.schema), by_country(), **COLUMNS) == counted(table)
    assert died.exists()
