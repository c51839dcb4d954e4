"""What it takes to live through a fork that skips Python's hooks, as uWSGI's does."""

import contextlib
import mmap
import socket
import sys
import weakref

_WIPE_ON_FORK = 18  # Linux's MADV_WIPEONFORK


class ForkFlag:
    """`cell[0]` is true from `set` until `clear` or a fork. It reads ten times as fast as getpid.

    Where the system cannot clear it in a child, it is never true.
    """

    def __init__(self) -> None:
        self.cell: mmap.mmap | bytearray = bytearray(1)
        self._true = 0
        if sys.platform == "linux":
            try:
                page = mmap.mmap(-1, 1, mmap.MAP_PRIVATE)
                page.madvise(_WIPE_ON_FORK)
            except OSError:
                return
            self.cell, self._true = page, 1

    def set(self) -> None:
        self.cell[0] = self._true

    def clear(self) -> None:
        self.cell[0] = 0


class Bell:
    """Wakes a thread that waits in the kernel.

    One that waits on a lock or a queue is listed in a table of Python's, by an entry on its stack.
    After such a fork the child's first thread reuses that stack, and a later wait crashes.
    """

    def __init__(self) -> None:
        self._ringer, self._listener = socket.socketpair()
        self._ringer.setblocking(False)
        for end in (self._ringer, self._listener):
            weakref.finalize(self, end.close).atexit = False  # the last flush comes later

    def ring(self) -> None:
        with contextlib.suppress(BlockingIOError):  # it is ringing already
            self._ringer.send(b".")

    def wait(self, seconds: float) -> None:
        self._listener.settimeout(seconds)
        with contextlib.suppress(TimeoutError):
            self._listener.recv(4096)
