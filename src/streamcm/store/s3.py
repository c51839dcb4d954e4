"""A store's files in an S3 bucket."""

import contextlib
import io
from typing import Any

from streamcm.disk import Blob, Write
from streamcm.store.s3_client import Client


class Bucket:
    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self.url = url.rstrip("/")
        self._client = Client(self.url, options)

    def list(self, folder: str) -> list[str]:
        return sorted(self._client.call("list", folder))

    def open(self, name: str) -> Blob:
        return _Object(self._client, name, f"{self.url}/{name}")

    def create(self, name: str, fill: Write) -> None:
        # Serialised first, so that a failure halfway cannot publish half an object.
        fill(draft := io.BytesIO())
        self._client.call("create", name, draft.getvalue())

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._client.call("delete", name)


class _Object:
    def __init__(self, client: Client, path: str, name: str) -> None:
        self._client, self._path, self.name = client, path, name
        self.size, self._whole = client.call("open", path)

    def read(self, start: int, into: memoryview) -> None:
        into[:] = self.gather([start], [start + len(into)])[0]

    def gather(self, starts: list[int], stops: list[int]) -> list[Any]:
        if self._whole is None:
            return list(self._client.call("ranges", self._path, starts, stops))
        return [self._whole[start:stop] for start, stop in zip(starts, stops, strict=True)]
