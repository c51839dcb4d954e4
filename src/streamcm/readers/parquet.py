"""Parquet: only the wanted columns, a few row groups to a piece."""

import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from streamcm.readers.pieces import (
    BATCH_ROWS,
    Batch,
    Piece,
    Positions,
    Table,
    length,
    reading_bytes,
    row_after,
    whole,
)
from streamcm.values.times import TIMESTAMP

# A piece's results wait for its last batch, so a larger row group is cut into several pieces.
PIECE_ROWS = 1 << 21


def open_parquet(path: Path) -> Table:
    with reading_bytes(), pa.OSFile(os.fsencode(path)) as content:
        file = pq.ParquetFile(content)
        metadata, schema = file.metadata, file.schema_arrow
    groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
    leaves = {leaf.path: (at, leaf.physical_type) for at, leaf in enumerate(metadata.schema)}
    # INT96, which Spark writes, is an instant, though it names no zone.
    instants = {name for name, (_, physical) in leaves.items() if physical == "INT96"}

    def is_dictionary(name: str) -> bool:
        """Whether Arrow can read it as one, which it cannot from the delta encodings."""
        at, physical = leaves.get(name, (0, None))
        encodings = (encoding for group in groups for encoding in group.column(at).encodings)
        return physical == "BYTE_ARRAY" and not any("DELTA" in encoding for encoding in encodings)

    def pieces(positions: Positions) -> Iterator[Piece]:
        names = {column: schema.names[at] for column, at in positions.items()}
        selected = list(dict.fromkeys(names.values()))
        repeating = [name for column, name in names.items() if column.repeats]
        dictionaries = list(filter(is_dictionary, repeating))

        def batch_of(arrays: Callable[[str], pa.Array]) -> Batch:
            return {
                column: arrays(name).cast(TIMESTAMP) if name in instants else arrays(name)
                for column, name in names.items()
            }

        def decode(run: list[int], threads: bool = False) -> Iterator[Batch]:
            with (
                reading_bytes(),
                pa.OSFile(os.fsencode(path)) as content,
                pq.ParquetFile(
                    content,
                    metadata=metadata,
                    read_dictionary=dictionaries,
                    buffer_size=1 << 16,  # else each column of a row group is loaded whole
                    pre_buffer=False,
                    coerce_int96_timestamp_unit="us",  # nanoseconds would wrap at the year 2262
                    page_checksum_verification=True,
                ) as file,
            ):
                if len(run) > 1:
                    table = file.read_row_groups(run, selected, use_threads=False)
                    yield batch_of(lambda name: whole(table[name]))
                else:
                    for batch in file.iter_batches(BATCH_ROWS, run, selected, use_threads=threads):
                        yield batch_of(batch.column)

        done = 0
        for run, rows in _runs([group.num_rows for group in groups]):
            if rows <= PIECE_ROWS:
                parts = iter([(functools.partial(decode, run), rows)])
            else:
                # A row group decodes only from its start: do that here, a thread to a column.
                batches = decode(run, threads=True)
                parts = ((functools.partial(iter, [batch]), length(batch)) for batch in batches)
            for part, size in parts:
                progress = (done + size) / metadata.num_rows
                yield Piece(part, functools.partial(row_after, done), progress, size)
                done += size

    types = [TIMESTAMP if field.name in instants else field.type for field in schema]
    return Table(schema.names, pieces, types)


def _runs(sizes: list[int]) -> Iterator[tuple[list[int], int]]:
    """Row groups with their total rows, small ones together.

    >>> list(_runs([10, 20, 1_000_000, 5]))
    [([0, 1], 30), ([2], 1000000), ([3], 5)]
    """
    groups: list[int] = []
    rows = 0
    for group, size in enumerate(sizes):
        if rows and rows + size > BATCH_ROWS:
            yield groups, rows
            groups, rows = [], 0
        groups.append(group)
        rows += size
    if rows:
        yield groups, rows
