"""Parquet: only the wanted columns, a few row groups to a piece."""

import functools
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from streamcm.readers.header import Wanted
from streamcm.readers.pieces import Batch, FileError, Piece, Table, reading_bytes, whole

BATCH_ROWS = 1 << 17
# A piece's results wait for its last batch, so a larger row group is cut into several pieces.
PIECE_ROWS = 1 << 21


def open_parquet(path: Path, wanted: Wanted) -> Table:
    with reading_bytes(), pq.ParquetFile(path) as file:
        metadata, schema = file.metadata, file.schema_arrow
    names = {column: schema.names[at] for column, at in wanted.find(schema.names).items()}
    selected = list(dict.fromkeys(names.values()))
    for name in selected:
        if pa.types.is_nested(schema.field(name).type):
            raise FileError(f"column {name!r} holds lists or records, not single values")
    sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]

    def decode(groups: list[int], threads: bool = False) -> Iterator[Batch]:
        with (
            reading_bytes(),
            pq.ParquetFile(
                path,
                metadata=metadata,
                read_dictionary=[name for column, name in names.items() if column.repeats],
                buffer_size=1 << 16,  # else each column of a row group is loaded whole
                pre_buffer=False,
                coerce_int96_timestamp_unit="us",  # nanoseconds would wrap at the year 2262
                page_checksum_verification=True,
            ) as file,
        ):
            if len(groups) > 1:
                table = file.read_row_groups(groups, selected, use_threads=False)
                yield {column: whole(table[name]) for column, name in names.items()}
            else:
                for batch in file.iter_batches(BATCH_ROWS, groups, selected, use_threads=threads):
                    yield {column: batch[name] for column, name in names.items()}

    def pieces() -> Iterator[Piece]:
        done = 0
        for groups, rows in _runs(sizes):
            if rows <= PIECE_ROWS:
                parts = iter([(functools.partial(decode, groups), rows)])
            else:
                # A row group decodes only from its start: do that here, a thread to a column.
                parts = (
                    (functools.partial(iter, [batch]), len(batch[next(iter(names))]))
                    for batch in decode(groups, threads=True)
                )
            for part, length in parts:
                yield Piece(part, functools.partial(_place, done), (done + length) / sum(sizes))
                done += length

    return Table(pieces)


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


def _place(before: int, row: int) -> str:
    return f"row {before + row + 1}"
