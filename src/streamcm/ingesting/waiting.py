"""Where checked rows wait for the commit: in memory, or in a temporary file if they are many."""

import contextlib
import pickle
import tempfile
import threading
from collections.abc import Callable
from typing import IO

import pyarrow as pa

from streamcm.counts.rows import Rows
from streamcm.values.columns import is_constant

type Kept = Callable[[], Rows]  # gives the rows back, any number of times

_IN_MEMORY = 1 << 19  # rows


class Waiting(contextlib.ExitStack):
    """Several threads may use it at once."""

    def __init__(self) -> None:
        super().__init__()
        self._rows, self._lock = 0, threading.Lock()
        self._file: IO[bytes] | None = None

    def keep(self, rows: Rows) -> Kept:
        with self._lock:
            self._rows += len(rows)
            if self._rows <= _IN_MEMORY:
                return lambda: rows
            file = self._file = self._file or self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            constants = {name: each for name, each in rows.columns.items() if is_constant(each)}
            # A copy of the ids, as a slice of a frame's would be pickled with all the others.
            varying = dict.fromkeys(constants) | {"id": pa.concat_arrays([rows["id"]])}
            place = file.seek(0, 2)
            pickle.dump(rows.replace(varying), file, 5)

        def fetch() -> Rows:
            with self._lock:
                file.seek(place)
                stored: Rows = pickle.load(file)
            return stored.replace(constants)

        return fetch
