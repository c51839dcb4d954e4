"""Work on a few threads, with results in order. numpy and Arrow do it without the GIL."""

import itertools
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa

_NAME = "streamcm-worker"


def count() -> int:
    """As many as Arrow uses, which `pyarrow.set_cpu_count` or OMP_NUM_THREADS can lower."""
    # Once the main thread has ended, as for a flush at exit, Python starts no pool.
    is_worker = threading.current_thread().name.startswith(_NAME)  # its pool has the cores
    return int(pa.cpu_count()) if threading.main_thread().is_alive() and not is_worker else 1


class _Pool(ThreadPoolExecutor):
    """It goes on, in the caller's thread, if the main thread ends while it works."""

    def submit[T](self, work: Callable[..., T], /, *items: Any, **_: Any) -> Future[T]:
        try:
            return super().submit(work, *items)
        except RuntimeError:
            done = Future[T]()
            done.set_result(work(*items))
            return done


def keep_freed_memory() -> None:
    """Call it before a long run of batches.

    glibc gives freed memory back to the system, unless it has seen a larger block freed. Each
    batch would then fault its pages in anew, which can double the time.
    """
    np.empty(30 << 20, np.uint8)


def in_order[S, T](work: Callable[[S], T], items: Iterable[S], share: int = 1) -> Generator[T]:
    """`map` on threads, only a little ahead of the consumer, which bounds memory.

    One of several stages that run at once takes its `share` of the threads: 2 is half.
    """
    items, threads = iter(items), count()
    first = list(itertools.islice(items, 2))
    items, is_alone = itertools.chain(iter(first), items), len(first) < 2 or threads == 1
    del first
    if is_alone:
        yield from map(work, items)
        return
    with _Pool(threads := max(threads // share, 1), _NAME) as pool:
        yield from pool.map(work, items, buffersize=threads)
