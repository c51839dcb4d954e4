"""The query that gets past a refused value, for the message that refuses it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from streamcm.errors import RowError, argument
from streamcm.readers.duck import identifier, keywords, literal, one_line
from streamcm.readers.options import Column, Options
from streamcm.readers.times import NOT_A_TIME
from streamcm.values import times
from streamcm.values.bins import scale
from streamcm.values.columns import is_text
from streamcm.values.ids import NO_IDS
from streamcm.values.labels import Label, from_text
from streamcm.values.text import MISSING_MARKERS

RAGGED = "is_ragged"  # in a query: whether a row of a CSV file has too few or too many fields
_LISTED = 12


@dataclass(frozen=True)
class Advice:
    """Queries on one column, which build on the user's own query if there is one."""

    name: str
    sql: str | None

    @property
    def column(self) -> str:
        is_word = re.fullmatch(r"[A-Za-z_][A-Za-z_0-9]*", self.name)
        return (
            self.name if is_word and self.name.lower() not in keywords() else identifier(self.name)
        )

    def keeping(self, condition: str) -> str:
        return argument("sql", f"SELECT * FROM {self._rows} WHERE {condition}")

    def replacing(self, value: str) -> str:
        return argument("sql", f"SELECT * REPLACE ({value} AS {self.column}) FROM {self._rows}")

    def mapping(self, values: Sequence[Label]) -> str:
        """With a ? for what each value is to become."""
        text = f"{self.column}::VARCHAR"
        cases = (f"WHEN {literal(v) if isinstance(v, str) else v} THEN '?'" for v in values)
        subject = text if isinstance(values[0], str) else f"{self.column}::DOUBLE"
        return self.replacing(f"CASE {subject} {' '.join(cases)} ELSE {text} END")

    def without_ragged(self) -> str:
        complete = f"SELECT * FROM input WHERE NOT {RAGGED}"
        if self.sql is None:
            return argument("sql", complete)
        return argument("sql", f"WITH input AS ({complete}) SELECT * FROM {self._rows}")

    @property
    def _rows(self) -> str:
        return "input" if self.sql is None else f"({one_line(self.sql)})"


def way_out(column: Column, given: pa.Array, error: RowError, options: Options) -> str:
    """What to add to the refusal of a row of `given`, the column as the file has it."""
    if error.row is None:
        return ""
    advice, cell = Advice(column.name.strip(), options.sql), given[error.row]
    name, spelled = advice.column, str(cell.as_py()).strip() if cell.is_valid else ""
    other = f"{name}::VARCHAR IS DISTINCT FROM {literal(spelled)}"
    if not spelled:
        is_blank_text = cell.is_valid  # as a query may give it
        return _leaving_out(
            advice, f"trim({name}::VARCHAR) <> ''" if is_blank_text else f"{name} IS NOT NULL"
        )
    if pa.types.is_floating(given.type) and spelled == "nan":
        return _leaving_out(advice, f"NOT isnan({name})")
    if spelled in (NO_IDS if column.kind == "id" else MISSING_MARKERS):
        return _leaving_out(advice, f"{name}::VARCHAR <> {literal(spelled)}")
    has_digits = re.search(r"\d", spelled) and not spelled.startswith("#")  # unlike #DIV/0!
    if error.name == "amount" and is_text(given) and not has_digits:
        query = advice.replacing(f"nullif({name}::VARCHAR, {literal(spelled)})")
        return f": to count such rows with no money, give {query}"
    if column.kind in ("number", "time") and is_text(given) and not has_digits:
        return _leaving_out(advice, other)
    if error.name == "y_score" and isinstance(error.value, float) and error.value > 1:
        query = advice.replacing(f"{name} / {scale([error.value])}")
        return f", or scale the scores to a store that has the default edges, as in {query}"
    if column.kind == "time" and isinstance(error.value, int | float):
        if times.plausible_units(error.value):
            return ""
        # After good times it is a placeholder, such as 0.
        return _leaving_out(advice, other) if error.row else _building_time(advice, error.value)
    if column.kind == "time" and error.reason == NOT_A_TIME:
        return _parsing_time(advice)
    if column.kind in ("label", "flag") and not isinstance(error.value, float):
        return _mapping(advice, given, column, options)
    return ""


def _leaving_out(advice: Advice, condition: str) -> str:
    return f": to leave such rows out, give {advice.keeping(condition)}"


def _parsing_time(advice: Advice) -> str:
    query = advice.replacing(f"strptime({advice.column}::VARCHAR, 'FORMAT')")
    return f": put how it is written, such as %d%m%Y %H%M, for FORMAT in {query}"


def _building_time(advice: Advice, number: float) -> str:
    if number >= 200_001:  # more than twenty years of hours, or a year with its month
        return _parsing_time(advice)
    if 1990 <= number < 2100:
        query = advice.replacing(f"make_date({advice.column}, month, day)")
        return f": if it is a year, join it to the columns of the month and day, as in {query}"
    query = advice.replacing(f"TIMESTAMP 'START' + INTERVAL 1 HOUR * {advice.column}")
    return f": if it counts hours or the like from a START, give {query}"


def _mapping(advice: Advice, given: pa.Array, column: Column, options: Options) -> str:
    known: Any = (0, 1) if column.kind == "flag" else options.labels
    values = [str(value).strip() for value in given.unique().drop_null().to_pylist()[:1000]]
    values = [text for text in values if from_text(text, known or ()) is not None]
    if pa.types.is_boolean(given.type):
        values = [text.lower() for text in values]
    if known:
        strangers = [text for text in values if from_text(text, known) not in known]
    else:
        strangers = [text for text in values if isinstance(from_text(text), str)]
    if not strangers or len(values) > _LISTED or (not known and strangers == values):
        return ""
    # Where a label is absent, the others may mean something else too: 1 beside -1 may be a 0.
    has_all = {from_text(text, known or ()) for text in values} >= set(known or ())
    query = advice.mapping(strangers if has_all else values)
    if column.kind == "flag":
        return f": put true or false for each ? in {query}"
    mapping = f": put a label, or nothing for none, for each ? in {query}"
    if strangers != values:
        return mapping
    return f"{mapping}, or, unless a store has others, give these as `labels` and `pos_label`"
