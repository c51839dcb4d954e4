"""Does some last work before a signal ends the process, and stays out of the host's way.

A signal is taken only while its action is the default one, which ends the process outright.
"""

import contextlib
import ctypes
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NoReturn, Self

_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP", "SIGINT")]
_FREE_TOOLS = (3, 4)  # the ids of sys.monitoring that no debugger or profiler is given

# Unlike signal.getsignal, this also sees a handler that a host such as uWSGI has set in C.
_real_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))


class LastWork(int):
    """A handler that ends the process inside `ending()`, by the signal that it got.

    It is the number of SIG_DFL, so `signal.getsignal` and `signal.signal` still report that. A host
    that chains to the previous handler, or sets its own only over the default, acts as it did.
    """

    def __new__(cls, ending: Callable[[], AbstractContextManager[None]]) -> Self:
        return super().__new__(cls, signal.SIG_DFL)

    def __init__(self, ending: Callable[[], AbstractContextManager[None]]) -> None:
        self._ending = ending
        self._is_ending = self._is_watching = False
        self._take_later = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(self._take)

    def __int__(self) -> NoReturn:
        raise TypeError  # so that signal.signal takes it for a function

    def __call__(self, number: int, _: object) -> None:
        with self._ending():
            self._is_ending = True
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        self._is_ending = False  # a container's first process ignores default signals
        self._take()

    def install(self) -> None:
        """From any thread. The main one, which alone may set handlers, does it at its next step."""
        if threading.current_thread() is threading.main_thread():
            self._take()
        else:
            ctypes.pythonapi.Py_AddPendingCall(self._take_later, None)
        if not self._is_watching:
            self._is_watching = True
            self._watch()

    def _watch(self) -> None:
        """Take a signal whenever a host gives it back.

        uvicorn, among others, ends by putting the default action back and raising SIGTERM again.
        """
        monitoring, returns = sys.monitoring, sys.monitoring.events.PY_RETURN
        for tool in _FREE_TOOLS:
            with contextlib.suppress(ValueError, AttributeError):  # it is in use, or patched
                code = signal.signal.__code__
                monitoring.use_tool_id(tool, "streamcm")
                monitoring.register_callback(tool, returns, self._take)
                monitoring.set_local_events(tool, code, returns)
                return

    def _take(self, *_: object) -> int:
        for number in _SIGNALS:
            if not self._is_ending and _real_handler(number) is None:
                signal.signal(number, self)
        return 0
