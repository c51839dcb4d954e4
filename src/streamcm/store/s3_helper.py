"""A process that makes the S3 requests of a forked worker.

obstore's runtime does not survive a fork: in the child, every call would hang. A server that
loads its application and then forks workers is the usual home of a Monitor, so each such worker
starts this module as a program, and sends its calls there.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import IO, Any

from streamcm.errors import StoreError
from streamcm.store.s3_client import Client

_PROVIDER = "credential_provider"


def call(url: str, options: dict[str, Any], *request: Any) -> Any:
    """`Client(url, options).call(*request)`, in this process's helper."""
    return _helpers.setdefault(os.getpid(), _Helper()).call(url, options, request)


class _Helper:
    """It starts on first use, and ends when its input does."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: Any = None

    def call(self, url: str, options: dict[str, Any], request: tuple[Any, ...]) -> Any:
        # A provider may not pickle, and may hold state. So it stays here, and the helper asks.
        provider: Any = options.get(_PROVIDER)
        if provider is not None:
            options = options | {
                _PROVIDER: _Provider(id(provider), getattr(provider, "config", {}))
            }
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._start()
            try:
                reply = self._exchange((url, options, request))
                while isinstance(reply, _Provider):
                    reply = self._exchange(_outcome(provider))
            except BaseException as error:
                self._process.kill()  # or its answer would be taken for that of the next call
                self._process.communicate()
                if isinstance(error, OSError | EOFError | pickle.UnpicklingError):
                    raise StoreError(f"{url}: the helper process for S3 has ended") from None
                raise
        return _result(reply)

    def _start(self) -> None:
        # Under uWSGI, sys.executable is the server.
        is_python = Path(sys.executable).name.startswith("python")
        python = sys.executable if is_python else Path(sys.exec_prefix, "bin", "python3")
        # In a session of its own, it outlives the Ctrl-C that starts the last flush.
        self._process = subprocess.Popen(
            [python, "-P", "-c", f"import {__name__} as helper; helper.serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,
        )

    def _exchange(self, message: Any) -> Any:
        _send(message, self._process.stdin)
        return pickle.load(self._process.stdout)


_helpers: dict[int, _Helper] = {}  # by process id, as a fork may skip Python's hooks


class _Provider:
    """In the helper, it stands for the worker's credential provider."""

    _asking = threading.Lock()

    def __init__(self, identity: int, config: dict[str, Any]) -> None:
        self.identity, self.config = identity, config

    def __repr__(self) -> str:
        return f"provider {self.identity}"

    def __call__(self) -> Any:
        with self._asking:
            _send(self, sys.stdout.buffer)
            return _result(pickle.load(sys.stdin.buffer))


def serve() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # systemd sends it to every process of a service
    clients: dict[str, Client] = {}
    try:
        while True:
            url, options, request = pickle.load(sys.stdin.buffer)
            client = clients.setdefault(repr((url, options)), Client(url, options))
            _send(_outcome(client.call, *request), sys.stdout.buffer)
    except EOFError, BrokenPipeError, pickle.UnpicklingError:
        os._exit(0)  # the worker has gone, so there is nobody to flush to


def _send(message: Any, pipe: IO[bytes]) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _outcome(work: Any, *arguments: Any) -> Any:
    """A result, or an error of a kind that is sure to pickle."""
    try:
        return work(*arguments)
    except OSError as error:
        return error
    except Exception as error:
        return StoreError(f"{type(error).__name__}: {error}")


def _result(outcome: Any) -> Any:
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
