"""The named columns of a table: its own, fields nested in those, and its folders' names."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping

import pyarrow as pa

from streamcm.errors import RowError
from streamcm.readers import nested
from streamcm.readers.header import Steps, fold, listed, locate
from streamcm.readers.options import Column
from streamcm.readers.pieces import RECORD, Batch, FileError, Piece, Table, length


class Selection:
    def __init__(self, table: Table, columns: Iterable[Column], folders: Mapping[str, str]) -> None:
        own = set(map(fold, table.names))
        folders = {name: value for name, value in folders.items() if fold(name) not in own}
        names = [*table.names, *folders]
        self._table = table
        self._positions: dict[Column, int] = {}
        self._constants: dict[Column, str] = {}
        self._nested: dict[Column, dict[Column, Steps]] = {}  # by the column that holds them
        for column in columns:
            at, steps = locate(column.name, names)
            top = Column(names[at], "raw") if steps else column
            if steps and table.has_records and at < len(table.names):
                top, steps = RECORD, (names[at], *steps)  # then a line is parsed only once
            if steps:
                self._nested.setdefault(top, {})[column] = steps
            if at < len(table.names):
                self._positions[top] = at
            else:
                self._constants[top] = folders[names[at]]
        if not self._positions:  # some column has to tell how many rows there are
            self._positions[Column("", "raw")] = 0
        for top, paths in self._nested.items():
            for column, steps in paths.items():
                self._check_path(column, top, steps)

    def pieces(self) -> Iterator[Piece]:
        for piece in self._table.pieces(self._positions):
            yield dataclasses.replace(piece, decode=functools.partial(self._decode, piece))

    def batches(self) -> Iterator[Batch]:
        for piece in self.pieces():
            yield from piece.decode()

    def _decode(self, piece: Piece, follow: bool = True) -> Iterator[Batch]:
        before = 0
        for given in filter(length, piece.decode()):
            batch = {column: _plain(values) for column, values in given.items()}
            batch |= {key: pa.repeat(text, length(given)) for key, text in self._constants.items()}
            for top, paths in self._nested.items() if follow else ():
                column = next(iter(paths))
                try:
                    fields = nested.fields(batch[top], list(paths.values()))
                    for (column, steps), values in zip(paths.items(), fields, strict=True):
                        batch[column] = _plain(
                            nested.checked(batch[top], steps, values, column.kind)
                        )
                except RowError as error:
                    place = piece.place(before + (error.row or 0))
                    raise FileError(f"in {column.name!r}, a value {error.problem}", place) from None
            yield batch
            before += length(given)

    def _check_path(self, column: Column, top: Column, steps: Steps) -> None:
        """A path that no row has is a mistake, and not a column of missing values."""
        deepest: tuple[int, list[str]] | None = None
        for piece in self._table.pieces(self._positions):
            for batch in self._decode(piece, follow=False):
                reached = nested.reach(batch[top], steps)
                if reached[0] == len(steps):
                    return
                deepest = max(deepest or reached, reached)
        if deepest:
            depth, keys = deepest
            there = f"the fields there are {listed(keys)}" if keys else "no row goes that far"
            raise FileError(f"there is no {steps[depth]!r} for {column.name!r}: {there}")


def _plain(values: pa.Array) -> pa.Array:
    """Rarer Arrow types as the common ones."""
    if isinstance(values.type, pa.BaseExtensionType) and not isinstance(values.type, pa.UuidType):
        values = values.storage
    if pa.types.is_dictionary(values.type) and values.type.value_type != pa.string():
        if pa.types.is_string_view(values.type.value_type):
            values = pa.DictionaryArray.from_arrays(values.indices, _plain(values.dictionary))
        else:
            values = values.dictionary_decode()
    if pa.types.is_null(values.type) or pa.types.is_string_view(values.type):
        return values.cast(pa.string())
    return values.cast(pa.binary()) if pa.types.is_binary_view(values.type) else values
