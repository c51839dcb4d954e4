"""Table formats, whose folders also hold files that are no longer, or not yet, in the table."""

import contextlib
import glob
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import pyarrow as pa
lazy import deltalake

from streamcm.errors import InputError, needs_extra
from streamcm.readers.frames import streamed
from streamcm.readers.options import Column, Options
from streamcm.readers.pieces import FileError, Piece, Positions, Source, Table, cause

_EXPORT = "export the table, or read it in Python and pass that to streamcm.ingest"
# What marks a table's folder, what it is, and the way out.
_MARKERS = {
    "_delta_log": ("a Delta table, which also holds deleted rows", "name the table itself, {}"),
    ".hoodie": ("a Hudi table, which also holds old rows", _EXPORT),
    "metadata/[v0-9]*[0-9a-fz].metadata.json*": (
        "an Iceberg table, which also holds deleted rows",
        _EXPORT,
    ),
    "_spark_metadata": (
        "the output of a Spark stream, which also holds uncommitted files",
        "read the folder with Spark and write it out again",
    ),
}


def is_delta(folder: str) -> bool:
    return os.path.isdir(os.path.join(folder, "_delta_log"))


def refuse_table_files(name: str, origin: str, checked: set[str]) -> None:
    """Refuse a file with a table's marker in any folder above it. `checked` have none."""
    folder = os.path.dirname(origin)
    while folder and folder not in checked:
        checked.add(folder)
        for marker, (what, way_out) in _MARKERS.items():
            if glob.glob(marker, root_dir=folder):
                raise InputError(f"{name} is part of {what}: {way_out.format(folder)}")
        folder = os.path.dirname(folder)


def refuse_table_archive(name: str, members: Sequence[str]) -> None:
    for path in map(PurePosixPath, members):
        for marker, (what, _) in _MARKERS.items():
            if path.match(marker) or marker in path.parts:
                raise InputError(f"{name} holds {what}: unpack it first")


@dataclass(frozen=True, eq=False)
class DeltaTable(Source):
    """The latest version of a Delta table."""

    @contextlib.contextmanager
    def open(self, wanted: Sequence[Column], options: Options) -> Iterator[Table]:
        with needs_extra("delta"):
            failure = deltalake.exceptions.DeltaError

        @contextlib.contextmanager
        def reading() -> Iterator[None]:
            try:
                yield
            except (failure, pa.ArrowException, OSError) as error:
                raise FileError(f"the Delta table cannot be read ({cause(error)})") from None

        with reading():
            table = deltalake.DeltaTable(Path(self.origin or self.name))
            schema = pa.schema(table.schema().to_arrow())

        def pieces(positions: Positions) -> Iterator[Piece]:
            names = {column: schema.names[at] for column, at in positions.items()}
            with reading():
                stream = table.scan(columns=list(dict.fromkeys(names.values())))
                yield from streamed(pa.RecordBatchReader.from_stream(stream), names)

        yield Table(schema.names, pieces, schema.types)
