"""Counts a Spark DataFrame where its partitions are, at once or as a stream."""

import contextlib
import functools
import math
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa
lazy from pyspark import RDD
lazy from pyspark.sql import DataFrame, SparkSession

from streamcm.counts.accumulator import Accumulator
from streamcm.errors import InputError, needs_extra
from streamcm.matrix.confusion import ConfusionMatrix
from streamcm.partials import FAN_IN, Job, pack
from streamcm.scores import ScoreHistogram
from streamcm.store.store import Store
from streamcm.timeline.timeline import Timeline

_ROWS_AT_ONCE = 1 << 19  # Spark's batches of 10,000 rows are too small to share many cells
_CONTINUOUS = {"y_score", "w", "amount", "time", "label_time"}
_PLAIN_TYPES = {"boolean", "tinyint", "smallint", "int", "bigint", "float", "double", "string"}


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
        from pyspark.sql import DataFrame

    if not isinstance(df, DataFrame):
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
    keys = _group_keys(df, job)
    selected = keys or map(_quoted, job.columns)
    rows = df.selectExpr(*(f"{column} AS c{i}" for i, column in enumerate(selected)))
    if keys:  # Spark adds up equal rows faster than it hands them to Python
        rows = rows.groupBy(*rows.columns).count()

    def count(tables: Iterable[pa.Table]) -> A:
        if keys:
            return job.count_groups(tables)
        return job.count(table.rename_columns(job.columns) for table in tables)

    def task(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        yield pa.record_batch({"partial": [_outcome(count, _gathered(batches))]})

    with _without_batch_measuring(df.sparkSession):
        level = rows.mapInArrow(task, "partial binary").rdd.map(lambda row: row.partial)
        while level.getNumPartitions() > FAN_IN:
            level = _narrowed(level, functools.partial(_outcome, job.total))
        return job.total(level.collect())


def _quoted(name: str) -> str:
    return f"`{name.replace('`', '``')}`"


def _group_keys[A: (ConfusionMatrix, ScoreHistogram, Timeline)](
    df: DataFrame, job: Job[A]
) -> list[str] | None:
    """In SQL, what each column can be rounded to while its row stays in the same cell.

    None where few rows would become equal: with sums, late labels or a Timeline's scores.
    """
    template, types, keys = job.template, dict(df.dtypes), dict[str, str]()
    default_histogram = isinstance(template, ScoreHistogram) and template.bins.is_default
    for argument, name in job.sources.items():
        column, kind = _quoted(name), types[name]
        if argument not in _CONTINUOUS and kind in _PLAIN_TYPES:
            key = column
        elif argument == "time" and kind == "timestamp" and isinstance(template, Timeline):
            time = f"unix_micros({column})"
            key = f"timestamp_micros({time} - pmod({time}, {template.settings.step}))"
        elif argument == "y_score" and kind in ("float", "double") and default_histogram:
            # Every default edge is some k / 10000. A bad score stays as it is, to be refused.
            score, k = f"double({column})", f"rint(double({column}) * 1e4)"
            key = f"if({score} BETWEEN 0 AND 1, ({k} - int({score} < {k} / 1e4)) / 1e4, {score})"
        else:
            return None
        if keys.setdefault(name, key) != key:
            return None
    return list(keys.values())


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


def _outcome(work: Callable[[Any], Accumulator], given: Any) -> bytes:
    """A refusal travels as a value. Raised, it would be retried and end up in a JVM trace."""
    try:
        return pack(work(given))
    except InputError as error:
        return pack(error)


def _narrowed(level: RDD[bytes], add: Callable[[Iterable[bytes]], bytes]) -> RDD[bytes]:
    """The next level of the tree, in which neighbouring partitions have become one."""
    keyed = level.mapPartitionsWithIndex(lambda i, partials: ((i // FAN_IN, p) for p in partials))
    moved = keyed.partitionBy(math.ceil(level.getNumPartitions() / FAN_IN), int).values()
    return moved.mapPartitions(lambda partials: [add(partials)])


@contextlib.contextmanager
def _without_batch_measuring(session: SparkSession) -> Iterator[None]:
    """Spark measures an Arrow batch after every row, unless its limit is exactly this number.

    That takes half of the time, and our few columns are bounded by the limit on rows anyway.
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
