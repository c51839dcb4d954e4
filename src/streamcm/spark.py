"""Counts a Spark DataFrame where its partitions are, at once or as a stream."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa
lazy from pyspark import TaskContext
lazy from pyspark.sql import DataFrame, SparkSession
lazy from pyspark.sql.utils import is_remote

from streamcm.counts.accumulator import Accumulator
from streamcm.errors import InputError, needs_extra
from streamcm.matrix.confusion import ConfusionMatrix
from streamcm.partials import FAN_IN, Job, pack
from streamcm.scores import ScoreHistogram
from streamcm.store.store import Store
from streamcm.timeline.timeline import Timeline

_ROWS_AT_ONCE = 1 << 19  # Spark's batches of 10,000 rows are too small to share many cells
_PARTIAL = "task long, partial binary"


def accumulate[A: (ConfusionMatrix, ScoreHistogram, Timeline)](
    df: DataFrame, template: A, **columns: Any
) -> A:
    """What `template.update_many` would make of all the rows, as a new accumulator.

    Parameters
    ----------
    template
        An empty ConfusionMatrix, ScoreHistogram or Timeline.
    **columns
        The name of a column for each argument of `update_many`. A segment is in the column of
        its own name, unless `segment={"country": "card_country"}` says otherwise.
    """
    with needs_extra("spark"):
        is_spark = isinstance(df, DataFrame)
    if not is_spark:
        kind = f"{type(df).__module__.partition('.')[0]}.{type(df).__name__}"
        raise InputError(f"df is a {kind}; expected a Spark DataFrame")
    if df.isStreaming:
        raise InputError("df is a stream: give streamcm.spark.sink(...) to its foreachBatch")
    return _run(df, Job.of(template, columns))


def sink(
    store: Store | str | os.PathLike[str], template: Timeline, **columns: Any
) -> Callable[[DataFrame, int], None]:
    """A function for `writeStream.foreachBatch` that adds each batch to a store, once.

    A batch is known by its number and its query's id, which lasts as long as the checkpoint.
    The other arguments are those of `accumulate`.
    """
    with needs_extra("spark"):
        is_connect = is_remote()
    if is_connect:
        raise InputError(
            "Spark Connect does not tell a sink which query it serves, so a replayed batch would "
            "count twice: in foreachBatch, call store.append(accumulate(batch, ...), name, number) "
            "with a name that changes when the checkpoint does"
        )
    if not isinstance(template, Timeline):
        raise InputError(f"template is a {type(template).__name__}, but a store holds Timelines")
    job, target = Job.of(template, columns), Store(store)
    target.register(template)  # settings that conflict fail here, not inside a running query

    def write(batch: DataFrame, number: int) -> None:
        query = batch.sparkSession.sparkContext.getLocalProperty("sql.streaming.queryId")
        if query is None:
            raise InputError("no streaming query is running: give the sink to foreachBatch")
        counts = _run(batch, job)
        if counts.n:
            target.append(counts, f"spark/{query}", number)

    return write


def _run[A: (ConfusionMatrix, ScoreHistogram, Timeline)](df: DataFrame, job: Job[A]) -> A:
    job.check_columns(df.columns)
    rows = df.selectExpr(*(f"{_quoted(name)} AS c{i}" for i, name in enumerate(job.columns)))

    def count(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        tables = (table.rename_columns(job.columns) for table in _gathered(batches))
        yield _partial(job.count, tables)

    def add(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        yield _partial(job.total, (p.as_py() for batch in batches for p in batch["partial"]))

    # By hash and not in turn, so that a task which runs again sends its partial the same way.
    partials = rows.mapInArrow(count, _PARTIAL).repartition(FAN_IN, "task")
    # A shared cluster behind Spark Connect may forbid a change of settings.
    with contextlib.nullcontext() if is_remote() else _without_batch_measuring(df.sparkSession):
        return job.total(row.partial for row in partials.mapInArrow(add, _PARTIAL).collect())


def _quoted(name: str) -> str:
    return f"`{name.replace('`', '``')}`"


def _gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    held, rows = [], 0
    for batch in batches:
        held.append(batch)
        rows += len(batch)
        if rows >= _ROWS_AT_ONCE:
            yield pa.Table.from_batches(held)
            held, rows = [], 0
    if held:
        yield pa.Table.from_batches(held)


def _partial(work: Callable[[Any], Accumulator], given: Any) -> pa.RecordBatch:
    """A refusal travels as a value. Raised, it would be retried and end up in a JVM trace."""
    try:
        packed = pack(work(given))
    except InputError as error:
        packed = pack(error)
    task = TaskContext.get()
    return pa.record_batch({"task": [task.partitionId() if task else 0], "partial": [packed]})


@contextlib.contextmanager
def _without_batch_measuring(session: SparkSession) -> Iterator[None]:
    """Spark measures an Arrow batch after every row, unless its limit is exactly this number.

    That takes a third of the time, and our few columns are bounded by the limit on rows anyway.
    """
    setting, unlimited = "spark.sql.execution.arrow.maxBytesPerBatch", str(2**31 - 1)
    before = session.conf.get(setting, None)
    session.conf.set(setting, unlimited)
    try:
        yield
    finally:
        if before is None:
            session.conf.unset(setting)
        elif before != unlimited:  # else it may be another thread's to put back
            session.conf.set(setting, before)
