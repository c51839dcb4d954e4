"""Limits, each far above real use, so that an id in the wrong column is refused at once."""

CLASSES = 5_000
EDGES = 100_000
SEGMENT_VALUES = 100_000  # in one column
TEXT_BYTES = 1_024  # of one label, segment value or id
LARGEST_NUMBER = 1e18  # of one weight or amount, so that sums of their squares cannot overflow
LINE_BYTES = 8 << 20  # of one CSV or JSON line
