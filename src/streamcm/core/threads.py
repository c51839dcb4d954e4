"""Work on a few threads, with results in order. numpy and Arrow do it without the GIL."""

import collections
import functools
import itertools
import threading
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

import pyarrow as pa

S = TypeVar("S")
T = TypeVar("T")


def count() -> int:
    # Once the main thread has ended, as for a flush at exit, Python starts no pool.
    return min(int(pa.cpu_count()), 4) if threading.main_thread().is_alive() else 1


def in_order(work: Callable[[S], T], items: Iterable[S]) -> Generator[T, None, None]:
    """Like `Executor.map`, but only a little ahead of the consumer, which bounds memory."""
    items, threads = iter(items), count()
    first = list(itertools.islice(items, 2))
    items, is_alone = itertools.chain(iter(first), items), len(first) < 2 or threads == 1
    del first
    if is_alone:
        yield from map(work, items)
        return
    from concurrent.futures import ThreadPoolExecutor

    pending: collections.deque[Callable[[], T]] = collections.deque()
    pool = ThreadPoolExecutor(threads, "streamcm")
    try:
        for item in items:
            try:
                pending.append(pool.submit(work, item).result)
            except RuntimeError:  # the main thread has ended meanwhile
                pending.append(functools.partial(work, item))
            if len(pending) > threads:
                yield pending.popleft()()
        while pending:
            yield pending.popleft()()
    finally:
        pool.shutdown(cancel_futures=True)
