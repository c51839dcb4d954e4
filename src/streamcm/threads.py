"""Work on a few threads, with results in order. numpy and Arrow do it without the GIL."""

import itertools
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import pyarrow as pa


def count() -> int:
    """As many as Arrow uses, which `pyarrow.set_cpu_count` or OMP_NUM_THREADS can lower."""
    # Once the main thread has ended, as for a flush at exit, Python starts no pool.
    return int(pa.cpu_count()) if threading.main_thread().is_alive() else 1


class _Pool(ThreadPoolExecutor):
    """It goes on, in the caller's thread, if the main thread ends while it works."""

    def submit[T](self, work: Callable[..., T], /, *items: Any, **_: Any) -> Future[T]:
        try:
            return super().submit(work, *items)
        except RuntimeError:
            done = Future[T]()
            done.set_result(work(*items))
            return done


def in_order[S, T](work: Callable[[S], T], items: Iterable[S]) -> Generator[T]:
    """`map` on threads, only a little ahead of the consumer, which bounds memory."""
    items, threads = iter(items), count()
    first = list(itertools.islice(items, 2))
    items, is_alone = itertools.chain(iter(first), items), len(first) < 2 or threads == 1
    del first
    if is_alone:
        yield from map(work, items)
        return
    with _Pool(threads, "streamcm") as pool:
        yield from pool.map(work, items, buffersize=threads)
