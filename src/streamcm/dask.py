"""Counts a Dask DataFrame where its partitions are."""

import contextlib
import ctypes
import os
import platform
from collections.abc import Iterator
from typing import Any

lazy import dask.dataframe as dd
lazy import pandas as pd  # type: ignore[import-untyped]
lazy from dask.base import compute
lazy from dask.delayed import delayed

from streamcm.errors import InputError, needs_extra
from streamcm.matrix.confusion import ConfusionMatrix
from streamcm.partials import FAN_IN, Job, pack
from streamcm.scores import ScoreHistogram
from streamcm.timeline.timeline import Timeline

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's numbers for these settings of malloc


def accumulate[A: (ConfusionMatrix, ScoreHistogram, Timeline)](
    ddf: dd.DataFrame, template: A, **columns: Any
) -> A:
    """What `template.update_many` would make of all the rows, as a new accumulator.

    Parameters
    ----------
    template
        An empty ConfusionMatrix, ScoreHistogram or Timeline.
    **columns
        The name of a column, or of the index, for each argument of `update_many`. A segment is
        in the column of its own name, unless `segment={"country": "card_country"}` says otherwise.
    """
    with needs_extra("dask"):
        is_dask = isinstance(ddf, dd.DataFrame)
    if not is_dask:
        kind = f"{type(ddf).__module__.partition('.')[0]}.{type(ddf).__name__}"
        raise InputError(f"ddf is a {kind}; expected a Dask DataFrame")
    job = Job.of(template, columns)
    if ddf.index.name in job.columns and ddf.index.name not in ddf.columns:
        ddf = ddf.reset_index()
    job.check_columns(list(ddf.columns))

    def count(partition: pd.DataFrame) -> pd.Series:
        with _reusing_memory():
            return pd.Series([pack(job.count([partition]))], dtype=object)

    def add(*partials: pd.Series) -> pd.Series:
        with _reusing_memory():
            return pd.Series([pack(job.total(p.item() for p in partials))], dtype=object)

    # Unlike a delayed call, map_partitions is fused with the read, so rows never change workers.
    level = ddf[job.columns].map_partitions(count, meta=(None, object)).to_delayed()
    while len(level) > FAN_IN:
        level = [delayed(add)(*level[i : i + FAN_IN]) for i in range(0, len(level), FAN_IN)]
    partials = compute(*level)  # type: ignore[no-untyped-call]
    return job.total(partial.item() for partial in partials)


@contextlib.contextmanager
def _reusing_memory() -> Iterator[None]:
    """Dask starts its workers with a malloc that hands every freed array back to the system.

    Each block of the kernel would then fault its pages in anew, which doubles the time. So the
    memory is kept during a task, and handed back at its end.
    """
    settings = {name: value for name, value in os.environ.items() if name.startswith("MALLOC_")}
    if settings != {"MALLOC_TRIM_THRESHOLD_": "65536"} or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_TRIM_THRESHOLD, 128 << 20)
    libc.mallopt(_MMAP_THRESHOLD, 32 << 20)
    try:
        yield
    finally:
        libc.mallopt(_TRIM_THRESHOLD, 65536)
        libc.mallopt(_MMAP_THRESHOLD, 128 << 10)  # glibc's default
        libc.malloc_trim(0)
