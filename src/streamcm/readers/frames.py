"""Data frames and Arrow streams, which all come in through the Arrow stream interface."""

import contextlib
import functools
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from streamcm.errors import InputError
from streamcm.readers.cells import to_array
from streamcm.readers.header import fold, paths
from streamcm.readers.options import Column, Options
from streamcm.readers.pieces import (
    BATCH_ROWS,
    Batch,
    FileError,
    Piece,
    Positions,
    Source,
    Table,
    cause,
    row_after,
    whole,
)


@dataclass(frozen=True, eq=False)
class Frame(Source):
    data: Any
    lasting: contextlib.ExitStack  # keeps the copy of a stream, for as long as it may be opened

    @staticmethod
    def of(data: Any, name: str, lasting: contextlib.ExitStack) -> Frame:
        if not hasattr(data, "__arrow_c_stream__"):
            hint = ": collect() it first" if hasattr(data, "collect") else ""
            raise InputError(
                f"{name} is a {type(data).__name__}; "
                f"expected a path, a data frame or an Arrow stream{hint}"
            )
        return Frame(name, 0, None, data, lasting)

    @contextlib.contextmanager
    def open(self, wanted: Sequence[Column], options: Options) -> Iterator[Table]:
        try:
            if hasattr(self.data, "reset_index"):
                table = _in_memory(_from_pandas(self.data, wanted, options))
            else:
                table = (
                    _in_memory(pa.table(self.data)) if hasattr(self.data, "slice") else self._copy
                )
        except (pa.ArrowException, OSError) as error:
            raise FileError(f"it cannot be read as a table ({cause(error)})") from None
        yield table

    @functools.cached_property
    def _copy(self) -> Table:
        return self.lasting.enter_context(rereadable(pa.RecordBatchReader.from_stream(self.data)))


def _from_pandas(frame: Any, wanted: Sequence[Column], options: Options) -> pa.Table:
    """Each column by itself, since one of mixed types must not stop the others."""
    if frame.ndim != 2:
        raise FileError("it is one column; expected a data frame")
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    names = [str(name) for name in frame.columns]
    tops = {fold(top) for column in wanted for top, _ in paths(column.name)}
    columns = []
    for name, (_, series) in zip(names, frame.items(), strict=True):
        if options.sql is None and fold(name) not in tops:
            columns.append(pa.nulls(len(frame)))
            continue
        try:
            columns.append(pa.chunked_array(series))
        except pa.ArrowException, OverflowError:
            columns.append(to_array(series.tolist(), "raw"))
    return pa.table(columns, names=names)


def _in_memory(table: pa.Table) -> Table:
    def pieces(positions: Positions) -> Iterator[Piece]:
        for start in range(0, len(table), BATCH_ROWS):
            yield _piece(table.slice(start, BATCH_ROWS), positions, start, len(table))

    return Table(table.column_names, pieces, table.schema.types)


@contextlib.contextmanager
def rereadable(stream: pa.RecordBatchReader) -> Iterator[Table]:
    """A stream, which can be read only once, by way of a temporary file."""
    with tempfile.TemporaryDirectory(prefix="streamcm-") as folder:
        path, rows = str(Path(folder, "spool")), 0
        schema = stream.schema
        options = pa.ipc.IpcWriteOptions(compression="lz4")
        with pa.OSFile(path, "w") as file, pa.ipc.new_stream(file, schema, options=options) as out:
            for batch in stream:
                out.write_batch(batch)
                rows += len(batch)

        def pieces(positions: Positions) -> Iterator[Piece]:
            with pa.OSFile(path) as file:
                yield from streamed(pa.ipc.open_stream(file), positions, rows)

        yield Table(schema.names, pieces, schema.types)


def streamed(
    batches: Iterable[pa.RecordBatch], columns: Mapping[Column, int | str], rows: int = 0
) -> Iterator[Piece]:
    """Pieces of a good size, from batches of any size. `rows` is their total, if that is known."""
    held: list[pa.RecordBatch] = []
    done = size = 0
    for batch in batches:
        for start in range(0, len(batch), BATCH_ROWS):
            held.append(batch.slice(start, BATCH_ROWS))
            if (size := size + len(held[-1])) >= BATCH_ROWS // 2:
                yield _piece(pa.Table.from_batches(held), columns, done, rows)
                held, done, size = [], done + size, 0
    if held:
        yield _piece(pa.Table.from_batches(held), columns, done, rows)


def _piece(table: pa.Table, columns: Mapping[Column, int | str], before: int, rows: int) -> Piece:
    def decode() -> list[Batch]:
        return [{column: whole(table.column(key)) for column, key in columns.items()}]

    progress = (before + len(table)) / rows if rows else 0.0
    return Piece(decode, functools.partial(row_after, before), progress)
