"""What Spark and Dask share: which columns to count, and partial counts that travel as bytes."""

import dataclasses
import pickle
from collections.abc import Iterable, Mapping, Sequence
from compression import zstd
from typing import Any, Self

from streamcm.counts.accumulator import Accumulator
from streamcm.errors import InputError, RowError
from streamcm.matrix.confusion import ConfusionMatrix
from streamcm.scores import ScoreHistogram
from streamcm.timeline.timeline import Timeline

FAN_IN = 8  # the most partials that one task, or the driver, adds up


@dataclasses.dataclass(frozen=True)
class Job[A: (ConfusionMatrix, ScoreHistogram, Timeline)]:
    """An empty accumulator, and the name of the column for each argument of its `update_many`."""

    template: A
    arguments: dict[str, str | None]
    segment: dict[str, str]

    @classmethod
    def of(cls, template: A, keywords: Mapping[str, Any]) -> Self:
        """Refuse here, on the driver, whatever can be told without a row."""
        if not isinstance(template, ConfusionMatrix | ScoreHistogram | Timeline):
            raise InputError(
                f"template is a {type(template).__name__}; "
                "expected an empty ConfusionMatrix, ScoreHistogram or Timeline"
            )
        if template + template != template:
            raise InputError(
                "template has counts, which every partition would repeat: "
                f"pass an empty {type(template).__name__}, and add the two afterwards"
            )
        arguments, segment = dict(keywords), dict[str, str]()
        if isinstance(template, Timeline):
            renamed = arguments.pop("segment", None)
            if not isinstance(renamed, Mapping | None):
                raise InputError(
                    f"segment is {renamed!r}; expected a dict from names in "
                    f"by={list(template.by)} to columns"
                )
            segment = {name: name for name in template.by} | dict(renamed or {})
        job = cls(template.copy(), arguments, segment)
        for argument, column in job.sources.items():
            if not isinstance(column, str):
                raise InputError(f"{argument} is a {type(column).__name__}; expected a column name")
        job.count([{column: [] for column in job.columns}])
        return job

    @property
    def sources(self) -> dict[str, str]:
        """Each column, by the name that errors give its argument."""
        given = {name: column for name, column in self.arguments.items() if column is not None}
        return given | {f"segment[{name!r}]": column for name, column in self.segment.items()}

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(self.sources.values()))

    def check_columns(self, present: Sequence[Any]) -> None:
        for argument, column in self.sources.items():
            if column not in present:
                hint = ". A constant model goes in the template" if argument == "model" else ""
                raise InputError(
                    f"there is no column {column!r} for {argument}: "
                    f"the columns are {', '.join(map(repr, present))}{hint}"
                )

    def count(self, tables: Iterable[Any]) -> A:
        """The counts of some tables, each of which gives a column by its name."""
        partial = self.template.copy()
        for table in tables:
            self._update(partial, table)
        return partial

    def _update(self, partial: A, table: Any) -> None:
        batch: dict[str, Any] = {
            name: None if column is None else table[column]
            for name, column in self.arguments.items()
        }
        if self.segment:
            batch["segment"] = {name: table[column] for name, column in self.segment.items()}
        try:
            partial.update_many(**batch)
        except RowError as error:
            # A row's number in a partition would lead nobody to it. Its value does.
            column = self.sources.get(error.name, error.name)
            raise RowError(f"column {column!r}", None, error.value, error.reason) from None

    def total(self, packed: Iterable[bytes]) -> A:
        """The sum of packed partials, of which one at a time is unpacked."""
        total = self.template.copy()
        for partial in packed:
            total += unpack(partial)
        return total


def pack(partial: Accumulator | InputError) -> bytes:
    """Cells are sorted and their counts are small, so they shrink a lot for little work."""
    return zstd.compress(pickle.dumps(partial), level=1)


def unpack(packed: bytes) -> Any:
    """A partial. An error that was packed in its place is raised."""
    partial = pickle.loads(zstd.decompress(packed))
    if isinstance(partial, InputError):
        raise partial
    return partial
