"""The last flush of a process: when it exits, or a signal is about to end it."""

import atexit
import contextlib
import dataclasses
import functools
import logging
import os
import queue
from collections.abc import Callable, Iterator
from typing import Protocol

from streamcm import deadlines
from streamcm.monitor.signals import LastWork

logger = logging.getLogger("streamcm")


class Flushable(Protocol):
    def hurry(self, is_ending: bool) -> None: ...

    def flush(self) -> bool: ...

    def close(self) -> bool: ...

    def unwritten(self) -> str: ...


@dataclasses.dataclass
class _Process:
    writers: set[Flushable] = dataclasses.field(default_factory=set)
    is_signalled: bool = False
    is_exiting: bool = False


_processes: dict[int, _Process] = {}  # by id, as a forked child must not flush its parent's rows


def _this_process() -> _Process:
    if os.getpid() not in _processes:
        atexit.register(_at_exit)  # multiprocessing clears the handlers that a child inherits
    return _processes.setdefault(os.getpid(), _Process())


def watch_signals() -> None:
    _handler.install()


def include(writer: Flushable) -> None:
    process = _this_process()
    process.writers.add(writer)
    writer.hurry(process.is_signalled or process.is_exiting)
    watch_signals()


def exclude(writer: Flushable) -> None:
    _this_process().writers.discard(writer)


def is_signalled() -> bool:
    return _this_process().is_signalled


def _flush_all(flush: Callable[[Flushable], bool]) -> None:
    """All at once, so that one store that hangs leaves the others their time."""
    writers, done = _this_process().writers.copy(), queue.SimpleQueue[None]()

    def finish(writer: Flushable) -> None:
        try:
            if not flush(writer):
                # The interrupted thread may hold the logger's lock.
                with contextlib.suppress(TimeoutError):
                    deadlines.within(1, lambda: logger.error("%s", writer.unwritten()))
        finally:
            done.put(None)

    for writer in writers:
        writer.hurry(True)
        deadlines.in_background(functools.partial(finish, writer))
    for _ in writers:
        done.get()


def _at_exit() -> None:
    process = _this_process()
    if not process.is_exiting:
        process.is_exiting = True
        _flush_all(lambda writer: writer.close())


@contextlib.contextmanager
def _around_signal() -> Iterator[None]:
    process = _this_process()
    process.is_signalled = True
    try:
        _flush_all(lambda writer: writer.flush())
        yield
    finally:
        process.is_signalled = False
        for writer in process.writers.copy():
            writer.hurry(process.is_exiting)


_handler = LastWork(_around_signal)
_this_process()
