"""A store's files in an S3 bucket."""

import contextlib
import tempfile
from collections.abc import Iterator
from typing import Any

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import S3Store

from streamcm.core.sealed import Blob, Write
from streamcm.errors import StoreError

_WHOLE = 4 << 20  # an object up to this size is fetched at once, and so outlives its deletion


@contextlib.contextmanager
def _as_os_errors(url: str) -> Iterator[None]:
    try:
        yield
    except AlreadyExistsError:
        raise FileExistsError(url) from None
    except FileNotFoundError:
        raise FileNotFoundError(2, "No such object", url) from None
    except BaseError as error:
        raise StoreError(f"{url}: {str(error).splitlines()[0]}") from error


class Bucket:
    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self.url = url.rstrip("/")
        with _as_os_errors(url):
            self._objects = S3Store.from_url(url, **options)

    def list(self, folder: str) -> list[str]:
        with _as_os_errors(self.url):
            found = self._objects.list_with_delimiter(folder or None)
        return sorted([*(item["path"] for item in found["objects"]), *found["common_prefixes"]])

    def open(self, name: str) -> Blob:
        return _Object(self._objects, name, f"{self.url}/{name}")

    def create(self, name: str, fill: Write) -> None:
        # Serialised first, so that a failure halfway cannot publish half an object.
        with tempfile.SpooledTemporaryFile(_WHOLE) as draft, _as_os_errors(f"{self.url}/{name}"):
            fill(draft)
            draft.seek(0)
            self._objects.put(name, draft.read(), mode="create", use_multipart=False)

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError), _as_os_errors(self.url):
            self._objects.delete(name)


class _Object:
    def __init__(self, objects: S3Store, path: str, name: str) -> None:
        self._objects, self._path, self.name = objects, path, name
        with _as_os_errors(name):
            result = objects.get(path)
            self.size = result.meta["size"]
            self._whole = memoryview(result.bytes()) if self.size <= _WHOLE else None

    def read(self, start: int, into: memoryview) -> None:
        into[:] = memoryview(self.gather([start], [start + len(into)])[0])

    def gather(self, starts: list[int], stops: list[int]) -> list[Any]:
        if self._whole is not None:
            return [self._whole[start:stop] for start, stop in zip(starts, stops, strict=True)]
        with _as_os_errors(self.name):
            return list(self._objects.get_ranges(self._path, starts=starts, ends=stops))
