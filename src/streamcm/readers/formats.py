"""Telling the formats apart, by content."""

import contextlib
import re
from collections.abc import Iterator

from streamcm.readers.delimited import open_delimited
from streamcm.readers.files import Source, spooled
from streamcm.readers.header import Wanted
from streamcm.readers.jsonl import open_jsonl
from streamcm.readers.lines import Text, unzipped
from streamcm.readers.options import Options
from streamcm.readers.parquet import open_parquet
from streamcm.readers.pieces import FileError, Table
from streamcm.readers.xlsx import open_xlsx

_PARQUET, _ZIP, _OLD_EXCEL = b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


@contextlib.contextmanager
def open_table(source: Source, wanted: Wanted, options: Options) -> Iterator[Table]:
    with contextlib.ExitStack() as stack:
        path = source.path
        with unzipped(path) as (stream, _):
            magic = stream.read(4)
        if magic in (_PARQUET, _ZIP, _OLD_EXCEL):
            with unzipped(path) as (stream, file):
                if stream is not file:  # these formats are read from their end
                    path = stack.enter_context(spooled(stream))
        if magic in (_ZIP, _OLD_EXCEL):
            yield open_xlsx(path, wanted, options.sheet)
        elif magic == _PARQUET or (magic and path.suffix.lower() == ".parquet"):
            yield open_parquet(path, wanted)
        else:
            yield _open_text(Text(path, options.encoding), wanted)


def _open_text(text: Text, wanted: Wanted) -> Table:
    head = text.head().lstrip()
    if not head:
        raise FileError("the file is empty")
    if re.match(rb"\[\s*[{\]]", head):
        raise FileError("this is a JSON array: write one object to a line, as `jq -c '.[]'` does")
    return open_jsonl(text, wanted) if head.startswith(b"{") else open_delimited(text, wanted)
