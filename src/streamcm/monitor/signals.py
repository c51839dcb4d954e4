"""Does some last work before a signal ends the process, and stays out of the host's way.

A signal is taken only while its action is the default one, which ends the process outright. A host
may bring that action back at any time: uvicorn does so as it ends, and raises SIGTERM again in the
next line, with no hook between. So the two functions beneath `signal.signal` and
`signal.getsignal` are wrapped, to put our handler in the place of SIG_DFL and report it as SIG_DFL.
"""

import _signal  # type: ignore[import-not-found]
import ctypes
import os
import signal
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager

_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP", "SIGINT")]
_DEFAULT = _signal.SIG_DFL
_set_handler, _get_handler = _signal.signal, _signal.getsignal

# Unlike signal.getsignal, this also sees a handler that a host such as uWSGI has set in C.
_c_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))


class LastWork:
    """A handler that ends the process inside `ending()`, by the signal that it got.

    A host never sees it. One that calls the previous handler, or sets its own only over the
    default, acts as it would without us.
    """

    def __init__(self, ending: Callable[[], AbstractContextManager[None]]) -> None:
        self._ending = ending
        self._take_later = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(self._take)
        self._forking = threading.local()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._block, after_in_parent=self._unblock, after_in_child=self._unblock
            )

    def __call__(self, number: int, _: object) -> None:
        with self._ending():
            _set_handler(number, _DEFAULT)
            signal.raise_signal(number)
        self._take()  # a container's first process ignores default signals, and so lives on

    def install(self) -> None:
        """From any thread. The main one, which alone may set handlers, does it at its next step."""
        _signal.signal, _signal.getsignal = self._set_for_host, self._get_for_host
        if threading.current_thread() is threading.main_thread():
            self._take()
        else:
            ctypes.pythonapi.Py_AddPendingCall(self._take_later, None)

    def _take(self, *_: object) -> int:
        for number in _SIGNALS:
            if _c_handler(number) is None:
                _set_handler(number, self)
        return 0

    def _block(self) -> None:
        """Python forgets a signal that a child handles in its first moments, so it has to wait."""
        ours = {number for number in _SIGNALS if _get_handler(number) is self}
        self._forking.blocked = ours - signal.pthread_sigmask(signal.SIG_BLOCK, ours)

    def _unblock(self) -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, self._forking.blocked)

    def _set_for_host(self, number: int, handler: object) -> object:
        is_ours = number in _SIGNALS and handler == _DEFAULT
        return self._as_host_sees(_set_handler(number, self if is_ours else handler))

    def _get_for_host(self, number: int) -> object:
        return self._as_host_sees(_get_handler(number))

    def _as_host_sees(self, handler: object) -> object:
        return _DEFAULT if handler is self else handler
