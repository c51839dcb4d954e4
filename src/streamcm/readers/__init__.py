"""Files as people save them, and data frames, streamed as batches of Arrow columns.

`finding` finds them, and `scanning` drives a `reading` of each. A format (`parquet`, `delimited`,
`jsonl`, `xlsx`, `frames`, `sql`) cuts a source into pieces, and `selection` takes the named columns
from those. A spelling (`labels`, `numbers`, `times`) settles what only a whole column of text can
tell, such as its decimal mark. What a value then is, `streamcm.values` says.
"""

from streamcm.readers.advice import Advice
from streamcm.readers.finding import sources
from streamcm.readers.options import Column, Kind, Options
from streamcm.readers.pieces import Source
from streamcm.readers.scanning import Together, scan

__all__ = ["Advice", "Column", "Kind", "Options", "Source", "Together", "scan", "sources"]
