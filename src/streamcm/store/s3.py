"""A store's files in an S3 bucket."""

import contextlib
import io
import os
from typing import Any

from streamcm.disk import Blob, Write
from streamcm.store import s3_helper
from streamcm.store.s3_client import Client

_FIRST_PROCESS = os.getpid()  # obstore works only in the process that loaded it


class Bucket:
    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self.url, self._options = url.rstrip("/"), options
        self._client = Client(self.url, options)

    def __reduce__(self) -> tuple[Any, ...]:
        return Bucket, (self.url, self._options)

    def call(self, action: str, path: str, *arguments: Any) -> Any:
        """A method of Client, here or in a forked worker's helper."""
        if os.getpid() == _FIRST_PROCESS:
            return self._client.call(action, path, *arguments)
        return s3_helper.call(self.url, self._options, action, path, *arguments)

    def list(self, folder: str) -> list[str]:
        return sorted(self.call("list", folder))

    def open(self, name: str) -> Blob:
        return _Object(self, name)

    def create(self, name: str, fill: Write) -> None:
        # Serialised first, so that a failure halfway cannot publish half an object.
        fill(draft := io.BytesIO())
        self.call("create", name, draft.getvalue())

    def delete(self, *names: str) -> None:
        if names:
            with contextlib.suppress(FileNotFoundError):
                self.call("delete", *names)


class _Object:
    def __init__(self, bucket: Bucket, path: str) -> None:
        self._bucket, self._path, self.name = bucket, path, f"{bucket.url}/{path}"
        self.size, self._whole = bucket.call("open", path)

    def read(self, start: int, into: memoryview) -> None:
        if len(into):
            into[:] = self.gather([start], [start + len(into)])[0]

    def gather(self, starts: list[int], stops: list[int]) -> list[Any]:
        if self._whole is None:
            return list(self._bucket.call("ranges", self._path, starts, stops))
        return [self._whole[start:stop] for start, stop in zip(starts, stops, strict=True)]
