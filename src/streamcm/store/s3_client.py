"""The calls made to obstore, directly or, after a fork, through a helper process.

obstore's runtime does not survive a fork: in the child, every call would hang. A server that
loads its application and then forks workers is the usual home of a Monitor, so each such worker
starts this module as a program, and sends its calls there.
"""

import os
import pickle
import subprocess
import sys
import threading
from typing import Any

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import S3Store

from streamcm.errors import StoreError

_WHOLE = 4 << 20  # an object up to this size is fetched at once, and so outlives its deletion


class Client:
    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self._url, self._options = url, options
        self._objects: S3Store | None = None

    def call(self, action: str, path: str, *arguments: Any) -> Any:
        """One of the methods below, with obstore's errors as OSErrors."""
        if _helper is not None:
            return _helper.call(self._url, self._options, action, path, *arguments)
        name = f"{self._url}/{path}"
        try:
            self._objects = self._objects or S3Store.from_url(self._url, **self._options)
            return getattr(self, f"_{action}")(self._objects, path, *arguments)
        except AlreadyExistsError:
            raise FileExistsError(name) from None
        except FileNotFoundError:
            raise FileNotFoundError(2, "No such object or bucket", name) from None
        except BaseError as error:
            raise StoreError(f"{name}: {str(error).splitlines()[0]}") from None

    def _list(self, objects: S3Store, folder: str) -> list[str]:
        found = objects.list_with_delimiter(folder or None)
        return [*(item["path"] for item in found["objects"]), *found["common_prefixes"]]

    def _open(self, objects: S3Store, path: str) -> tuple[int, bytes | None]:
        result = objects.get(path)
        size = result.meta["size"]
        return size, bytes(result.bytes()) if size <= _WHOLE else None

    def _ranges(self, objects: S3Store, path: str, starts: list[int], stops: list[int]) -> Any:
        return list(map(bytes, objects.get_ranges(path, starts=starts, ends=stops)))

    def _create(self, objects: S3Store, path: str, data: bytes) -> None:
        objects.put(path, data, mode="create", use_multipart=False)

    def _delete(self, objects: S3Store, path: str) -> None:
        objects.delete(path)


class _Helper:
    """It starts on first use, and ends when its input does."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: Any = None

    def call(self, *request: Any) -> Any:
        message = pickle.dumps(request)
        with self._lock:
            # In a session of its own, it outlives the signal that starts the last flush.
            self._process = self._process or subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,
            )
            process, self._process = self._process, None  # an interrupted one is not used again
            try:
                process.stdin.write(message)
                process.stdin.flush()
                result = pickle.load(process.stdout)
            except OSError, EOFError, pickle.UnpicklingError:
                raise StoreError("the helper process for S3 has ended") from None
            self._process = process
        if isinstance(result, Exception):
            raise result
        return result


_helper: _Helper | None = None


def _use_a_helper() -> None:
    global _helper
    _helper = _Helper()


def _serve() -> None:
    clients: dict[str, Client] = {}
    while True:
        try:
            url, options, *call = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            result = clients.setdefault(repr((url, options)), Client(url, options)).call(*call)
        except OSError as error:
            result = error
        pickle.dump(result, sys.stdout.buffer)
        sys.stdout.flush()


if __name__ == "__main__":
    _serve()
elif hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_use_a_helper)
