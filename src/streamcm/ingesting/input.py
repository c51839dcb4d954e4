"""The columns that a user named, as batches of arguments for an Encoder."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from streamcm import readers
from streamcm.readers import Column, Kind, Options, Source

_KINDS: Mapping[str, Kind] = frozendict(
    y_true="label", y_pred="label", y_score="number", w="number", amount="number", time="time",
    label_time="time", id="id", observable="flag", model="text",
)  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Input:
    sources: Sequence[Source]
    names: Mapping[str, str]  # the column of each argument
    options: Options
    by: Sequence[str] = ()
    advance: Callable[[int], None] | None = None

    def scan[T](self, work: Callable[[dict[str, Any]], T]) -> Iterator[tuple[Source, Iterator[T]]]:
        """Each source, with `work` of each batch of it. That runs on several threads."""
        columns = {
            argument: Column(name, _KINDS[argument]) for argument, name in self.names.items()
        }
        columns |= {f"segment[{name!r}]": Column(name, "text") for name in self.by}

        def named(batch: dict[str, pa.Array]) -> T:
            segment = (
                {"segment": {name: batch[f"segment[{name!r}]"] for name in self.by}}
                if self.by
                else {}
            )
            return work({argument: batch[argument] for argument in self.names} | segment)

        return readers.scan(self.sources, columns, self.options, named, self.advance)

    def again[T](self, source: Source, work: Callable[[dict[str, Any]], T]) -> Iterator[T]:
        """One more pass over one of them."""
        for _, results in dataclasses.replace(self, sources=[source], advance=None).scan(work):
            yield from results
