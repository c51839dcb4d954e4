"""Files as people save them, streamed as batches of Arrow columns.

`files` finds them and `scanning` drives the rest. A format (`parquet`, `delimited`, `jsonl`,
`xlsx`) cuts a file into pieces; a spelling (`labels`, `numbers`, `times`, `text`) turns one
column of a piece into values.
"""

from streamcm.readers.files import Source, sources
from streamcm.readers.options import Column, Kind, Options
from streamcm.readers.scanning import scan

__all__ = ["Column", "Kind", "Options", "Source", "scan", "sources"]
