"""CSV and its kin. Arrow parses regular blocks; the csv module takes and explains the rest."""

import contextlib
import csv
import functools
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from streamcm.limits import LINE_BYTES
from streamcm.readers.advice import RAGGED, Advice
from streamcm.readers.header import TITLE_ROWS, fit, header_row
from streamcm.readers.lines import Block, Text, after_last_line
from streamcm.readers.pieces import Batch, FileError, Piece, Positions, Table, whole

_DELIMITERS = ",;\t|"
_LAST_ODD_QUOTES = re.compile(rb'.*(")(?<!"")(?:"")*+(?!")', re.DOTALL)
_DICTIONARY = pa.dictionary(pa.int32(), pa.string())
# What is between a field's quotes: by RFC 4180, and as Spark writes it.
_DOUBLING, _ESCAPING = rb'(?:[^"]++|"")*+', rb'(?:[^"\\]++|\\.)*+'


def open_delimited(text: Text, wanted: Sequence[str], sql: str | None) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), LINE_BYTES))  # its default is 128 KB
    top = _top(text)
    used = [mark for mark in _DELIMITERS if mark == "," or mark.encode() in b"".join(top)]
    headers = (_header(top, delimiter, wanted) for delimiter in used)
    delimiter, names, lines = max(headers, key=lambda header: fit(wanted, header[1]))
    mark = delimiter.encode()
    padded = any(line.count(mark) == line.count(mark + b" ") > 0 for line in top[lines - 1 :])
    start = sum(map(len, top[:lines]))

    def pieces(positions: Positions) -> Iterator[Piece]:
        layout = _Layout(delimiter, padded, names, positions, sql)
        for block in text.blocks(start, layout.after_last_row):
            decode = functools.partial(layout.decode, block)
            yield Piece(decode, functools.partial(layout.place, block), block.progress, block.rows)

    more = [RAGGED] if sql and RAGGED in wanted and RAGGED not in names else []
    return Table([*names, *more], pieces, decimal_point=delimiter == ",")


def _top(text: Text) -> list[bytearray]:
    """The lines among which the header is."""
    top: list[bytearray] = []
    for block in text.blocks():
        block.checked()
        top += block.data.splitlines(keepends=True)[: TITLE_ROWS - len(top)]
        if len(top) == TITLE_ROWS or block.start > LINE_BYTES:
            break
    return top


def _header(
    top: list[bytearray], delimiter: str, wanted: Sequence[str]
) -> tuple[str, list[str], int]:
    """The best header with this delimiter, and the number of lines up to its end."""
    lines = (line.decode().removeprefix("\N{BYTE ORDER MARK}") for line in top)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = [(names, reader.line_num) for names in reader]
    return delimiter, *rows[header_row(wanted, [names for names, _ in rows])]


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    padded: bool  # a space follows each delimiter, and Arrow takes a quote after it for text
    names: list[str]
    positions: Positions  # the one after the last name is that of RAGGED
    sql: str | None

    def after_last_row(self, data: bytearray, end: int) -> int:
        """Where the last row before `end` stops: a line break inside quotes ends no row."""
        if b'"' not in data:
            return after_last_line(data, end)
        if stop := self._spark_rows(data, end):
            return stop
        while (end := after_last_line(data, end)) and (quote := self._open_quote(data, end)) >= 0:
            end = quote
        return end

    def _spark_rows(self, data: bytearray, end: int) -> int:
        """Where the rows before `end` stop if `\\"` is a quote, or 0 unless that explains more."""
        if b"\\" not in data or b'\\"' not in data:
            return 0
        mark = re.escape(self.delimiter).encode()
        stops = []
        for quoted in (_DOUBLING, _ESCAPING):
            field = rb'(?:"%s"|[^"\r\n%s]*+)' % (quoted, mark)
            rows = re.compile(rb"(?s)(?:%s(?:%s%s)*+\r?\n)*+" % (field, mark, field))
            stops.append(match.end() if (match := rows.match(data, 0, end)) else 0)
        return stops[1] if stops[1] > stops[0] else 0

    def _standard(self, block: Block) -> bytearray:
        """The block's text, with any quote inside a field doubled."""
        data = block.checked()
        if b"\\" in data and self._spark_rows(data + b"\n", len(data) + 1) > len(data):
            return bytearray(re.sub(rb'\\[\\"]', lambda pair: pair[0].replace(b'\\"', b'""'), data))
        return data

    def _open_quote(self, data: bytearray, end: int) -> int:
        """The position of the quote that is still open at `end`, or -1.

        Counting quotes would trip on `5" disk`. Looking back, an even run of quotes changes
        nothing, an odd run at the start of a field opens or closes, and after any other odd run
        no quote is open.
        """
        toggles = []
        while run := _LAST_ODD_QUOTES.match(data, 0, data.rfind(b'"', 0, end) + 1):
            end = run.start(1)
            before = data[max(end - 80, 0) : end].rstrip(b" " if self.padded else b"")
            if before[-1:] not in (b"", b"\n", b"\r", self.delimiter.encode()):
                break
            toggles.append(end)
        return toggles[0] if len(toggles) % 2 else -1

    def decode(self, block: Block) -> list[Batch]:
        has_quotes = b'"' in block.data
        data = self._standard(block) if has_quotes else block.checked()
        if not (self.padded and has_quotes) and not self._marks_ragged:
            with contextlib.suppress(pa.ArrowInvalid):
                table = self._parse(data, has_quotes)
                batch = {column: whole(table[str(at)]) for column, at in self.positions.items()}
                is_whole = not has_quotes or self._quotes_hold(data, table.num_rows)
                if is_whole and not _has_blank_row(batch):
                    return [batch]
        rows = [cells for _, cells in self._rows(block)]
        columns = self.positions.items()
        return [
            {column: pa.array([row[at] for row in rows], pa.string()) for column, at in columns}
        ]

    @property
    def _marks_ragged(self) -> bool:
        return len(self.names) in self.positions.values()

    def place(self, block: Block, row: int) -> str:
        line, _ = next(itertools.islice(self._rows(block), row, None))
        return block.place(line)

    def _parse(self, data: bytearray, has_quotes: bool) -> pa.Table:
        # Everything is read as text: a guessed type would lose the zeros of `007`.
        types = {
            str(at): _DICTIONARY if column.repeats else pa.string()
            for column, at in self.positions.items()
        }
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=[str(at) for at in range(len(self.names))],
                block_size=len(data) + 1,
                use_threads=False,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter, quote_char='"' if has_quotes else False
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )

    def _quotes_hold(self, data: bytearray, rows: int) -> bool:
        """False if a stray quote may have swallowed rows, which Arrow lets pass."""
        breaks = np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        lines = int(breaks) + (not data.endswith(b"\n"))
        return rows == lines and self._open_quote(data, len(data)) < 0

    def _rows(self, block: Block) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not blank, with the line of the block on which it starts."""
        lines = io.StringIO(self._standard(block).decode(), newline="")
        reader = csv.reader(
            # Spaces after a line's closing quote are harmless, but not to a strict reader.
            (
                line.rstrip(" \r\n") + "\n" if line.rstrip().endswith('"') else line
                for line in lines
            ),
            delimiter=self.delimiter,
            skipinitialspace=self.padded,
            strict=True,
        )
        # A delimiter at the end of the header or of a row adds no column.
        width = max((at + 1 for at, name in enumerate(self.names) if name.strip()), default=0)
        line, size = 0, len(self.names)
        try:
            for cells in reader:
                if "".join(cells).strip():
                    is_ragged = len(cells) < width or any(map(str.strip, cells[size:]))
                    if is_ragged and not self._marks_ragged:
                        raise FileError(
                            f"the header has {width} fields and this row has {len(cells)}: to leave "
                            f"such rows out, give {Advice(RAGGED, self.sql).without_ragged()}",
                            block.place(line),
                        )
                    yield line, [*(cells + [""] * size)[:size], str(is_ragged).lower()]
                line = reader.line_num
        except csv.Error:
            raise FileError(
                "a quote is not closed, or text follows the closing quote", block.place(line)
            ) from None


def _has_blank_row(batch: Batch) -> bool:
    """Whether a row has none of the wanted values. Only its other cells tell if it is empty."""
    blank = True
    for text in batch.values():
        if pa.types.is_dictionary(text.type):
            spaces = pc.utf8_is_space(text.dictionary).take(text.indices)
        else:
            spaces = pc.utf8_is_space(text)
        blank = pc.and_(blank, spaces.fill_null(True))
        if not pc.any(blank).as_py():
            return False
    return True
