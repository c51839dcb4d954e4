"""Small JSON documents that `check` keeps in a store, apart from its data."""

import contextlib
import json
from typing import Any

from streamcm.errors import StoreError
from streamcm.store.backend import Backend

NOTES = "notes"


class Note:
    """Each version is a file with a number, so that of two who replace a version, one fails."""

    def __init__(self, backend: Backend, name: str) -> None:
        self._backend, self._prefix = backend, f"{NOTES}/{name}-"
        self._version = 0

    def read(self) -> Any:
        """The latest version, or None."""
        while versions := self._versions():
            self._version = versions[-1]
            with contextlib.suppress(FileNotFoundError):  # it has just been replaced
                blob = self._backend.open(self._name(self._version))
                try:
                    return json.loads(bytes(blob.gather([0], [blob.size])[0]))
                except ValueError:
                    raise StoreError(f"{blob.name} is damaged: delete it") from None
        return None

    def replace(self, content: Any) -> bool:
        """The version that was last read or written here. False if another came first."""
        version, text = self._version + 1, json.dumps(content).encode()
        try:
            self._backend.create(self._name(version), lambda file: file.write(text))
        except FileExistsError:
            return False
        # The number is also free if others have used it, gone further and tidied up.
        *older, latest = self._versions()
        self._backend.delete(*map(self._name, older))
        if latest == version:
            self._version = version
        return latest == version

    def _name(self, version: int) -> str:
        return f"{self._prefix}{version}.json"

    def _versions(self) -> list[int]:
        names = self._backend.list(NOTES)
        numbers = (name.removeprefix(self._prefix).removesuffix(".json") for name in names)
        return sorted(map(int, filter(str.isdecimal, numbers)))
