"""The columns that a user named, as batches of arguments for an Encoder."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamcm import readers
from streamcm.errors import InputError
from streamcm.ingesting import remembered
from streamcm.readers import Advice, Column, Kind, Options, Source
from streamcm.values.columns import Array, cut, numbers
from streamcm.values.labels import Label

# Given the bytes to read, it yields what is told of each advance.
type Progress = Callable[[int], contextlib.AbstractContextManager[Callable[[int], None]]]

SPELLING = [field.name for field in dataclasses.fields(Options) if field.name != "labels"]
_KINDS: Mapping[str, Kind] = frozendict(
    y_true="label", y_pred="label", y_score="number", w="number", amount="number", time="time",
    label_time="time", id="id", observable="flag", model="text",
)  # fmt: skip


def stated(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are not left out. A script may leave out a column by an empty name."""
    return {
        name: value
        for name, value in arguments.items()
        if value is not None and not (isinstance(value, str) and not value and name != "sql")
    }


@contextlib.contextmanager
def opened(
    data: Any, arguments: Mapping[str, Any], labels: Sequence[Label] | None,
    by: Sequence[str] = (), progress: Progress | None = None,
) -> Iterator[Input]:  # fmt: skip
    """`arguments` name columns and say how to read them, by the keywords of `ingest`."""
    spelling = {name: arguments[name] for name in SPELLING if name in arguments}
    names = {
        name.removesuffix("_column"): column
        for name, column in arguments.items()
        if name not in SPELLING
    }
    for name, column in names.items():
        if not isinstance(column, str):
            raise InputError(f"{name} is a {type(column).__name__}; expected a column's name")
    options = Options(**spelling, labels=tuple(labels) if labels else None)
    with readers.sources(data, options) as sources:
        size = sum(source.size for source in sources)
        with progress(size) if progress else contextlib.nullcontext() as advance:
            yield Input(sources, names, options, by, advance, remembered.to_store(arguments))


@dataclasses.dataclass(frozen=True)
class Input:
    sources: Sequence[Source]
    names: Mapping[str, str]  # the column of each argument
    options: Options
    by: Sequence[str]
    advance: Callable[[int], None] | None
    remembered: Mapping[str, Any]  # for the next ingest
    # For each batch with amounts: its rows, and how many have none or a negative one.
    amounts: list[tuple[int, int, int]] = dataclasses.field(default_factory=list)

    def scan[T](
        self, work: Callable[[dict[str, Any]], T], together: readers.Together[T] | None = None
    ) -> Iterator[tuple[Source, Iterator[T]]]:
        """Each source, with `work` of each batch of it, as `readers.scan` gives them."""
        columns = {key: Column(name, _KINDS[key]) for key, name in self.names.items()}
        columns |= {f"segment[{name!r}]": Column(name, "text") for name in self.by}
        return readers.scan(
            self.sources,
            columns,
            self.options,
            lambda batch: work(self._arguments(batch)),
            self.advance,
            together and (lambda batch, parts: together(self._arguments(batch), parts)),
        )

    def _arguments(self, batch: dict[str, pa.Array]) -> dict[str, Any]:
        arguments = {key: batch[key] for key in self.names}
        if self.by:
            arguments["segment"] = {name: batch[f"segment[{name!r}]"] for name in self.by}
        if "amount" in batch:
            arguments["amount"] = self._money(batch["amount"])
        return arguments

    def again[T](self, source: Source, work: Callable[[dict[str, Any]], T]) -> Iterator[T]:
        """One more pass over one of them."""
        quiet = dataclasses.replace(self, sources=[source], advance=None, amounts=[])
        for _, results in quiet.scan(work):
            yield from results

    def _money(self, column: pa.Array) -> Array:
        """A missing amount and a refund are no money at stake."""
        filled = column.fill_null(0) if column.null_count else column
        amounts = numbers(cut(filled, 0, len(column)), "amount")
        missing, negative = column.null_count, 0
        if not amounts.min() >= 0:
            missing, negative = missing + int(np.isnan(amounts).sum()), int((amounts < 0).sum())
            amounts = np.where(amounts > 0, amounts, 0)
        self.amounts.append((len(column), missing, negative))
        return amounts

    def without_money(self) -> tuple[int, list[str]]:
        """How many of the rows that were scanned had no money at stake, also in words."""
        rows, missing, negative = map(sum, zip((0, 0, 0), *self.amounts, strict=True))
        if not missing + negative:
            return 0, []
        lines = [
            f"Rows that count, but with no money: {missing:,} have no amount, and {negative:,} a negative one."
        ]
        if negative > rows / 2:
            advice = Advice(self.names["amount"], self.options.sql)
            query = advice.replacing(f"-{advice.column}")
            lines.append(f"If payments are negative here, ingest them again with `replace` {query}")
        return missing + negative, lines
