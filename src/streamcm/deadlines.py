"""Waits a limited time for work that may hang, such as a call to a silent server."""

import queue
import threading
from collections.abc import Callable


def in_background(work: Callable[[], object]) -> threading.Thread:
    """On a thread that does not keep the process alive."""
    thread = threading.Thread(target=work, name="streamcm", daemon=True)
    thread.start()
    return thread


def within[T](seconds: float | None, work: Callable[[], T]) -> T:
    """The result of `work`, or TimeoutError. None is no limit.

    The work runs on a thread of its own, so neither the limit nor a Ctrl-C cuts it short. The
    caller holds no lock while it waits, so a signal handler can call this again.
    """
    outcome = queue.SimpleQueue[T | BaseException]()

    def run() -> None:
        try:
            outcome.put(work())
        except BaseException as error:
            outcome.put(error)

    thread = in_background(run)
    try:
        result = outcome.get(timeout=None if seconds is None else max(seconds, 0))
    except queue.Empty:
        raise TimeoutError(f"no answer within {seconds:.3g} s") from None
    thread.join()  # or a fork that comes next would be warned of it
    if isinstance(result, BaseException):
        raise result
    return result
