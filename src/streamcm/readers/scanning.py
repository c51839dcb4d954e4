"""Streaming sources through a function, on threads."""

import collections
import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import pyarrow as pa

from streamcm import threads
from streamcm.errors import InputError
from streamcm.readers.options import Column, Options
from streamcm.readers.pieces import BATCH_ROWS, Piece, Source, length, naming
from streamcm.readers.reading import Reading, Request

type Together[T] = Callable[[dict[str, pa.Array], Sequence[tuple[Source, int]]], Iterable[T]]
type _Task = tuple[Source, Reading, Piece]
type _Ran[T] = tuple[Source, float, list[T]]  # with the progress at the piece's end

_BUNDLED = 64  # pieces at most


def scan[T](
    sources: Iterable[Source],
    columns: Mapping[str, Column],
    options: Options,
    work: Callable[[dict[str, pa.Array]], T],
    advance: Callable[[int], object] | None = None,
    together: Together[T] | None = None,
) -> Iterator[tuple[Source, Iterator[T]]]:
    """Yield each source with `work(batch)` of its batches, all in order.

    Parameters
    ----------
    columns
        The source's column for each key of a batch. Times come as UTC timestamps, and labels and
        numbers are never spelled out. The rest is for `streamcm.values` to read.
    work
        Runs on several threads at once, and ahead into the next sources. A `RowError` that names a
        key of the batch becomes an `InputError` that names the file, the line and the column.
    advance
        Is told of progress, in bytes that sum to the sizes of the sources.
    together
        May do `work` for many small batches at once. It gets them joined, with the source and the
        length of each, and gives a result for each.
    """
    opened: dict[Source, contextlib.ExitStack] = collections.defaultdict(contextlib.ExitStack)
    request = Request(columns, options)
    wanted = list(dict.fromkeys(columns.values()))

    def tasks() -> Iterator[_Task]:
        for source in sources:
            with naming(source):
                table = opened[source].enter_context(source.open(wanted, options))
                reading = Reading(table, source, request)
                for piece in reading.pieces():
                    yield source, reading, piece

    def run(bundle: list[_Task]) -> list[_Ran[T]]:
        if together and len(bundle) > 1:
            # One by one, they may differ in type, and an error has its place.
            with contextlib.suppress(InputError, pa.ArrowException):
                return _run_together(bundle, together)
        return [_run(task, work) for task in bundle]

    def results(source: Source, ran: Iterable[_Ran[T]]) -> Iterator[T]:
        done = 0
        for _, progress, outcomes in itertools.chain(ran, [(source, 1.0, [])]):
            yield from outcomes
            position = min(int(progress * source.size), source.size)
            if advance:
                advance(position - done)
            done = position
        opened.pop(source).close()

    threads.keep_freed_memory()
    ran = threads.in_order(run, _bundles(tasks(), _BUNDLED if together else 1))
    try:
        pieces = itertools.chain.from_iterable(ran)
        for source, group in itertools.groupby(pieces, lambda result: result[0]):
            yield source, results(source, group)
    finally:
        ran.close()
        for stack in opened.values():
            stack.close()
        pa.default_memory_pool().release_unused()  # what follows is numpy's work


def _bundles(tasks: Iterable[_Task], most: int) -> Iterator[list[_Task]]:
    """Small pieces up to a batch's worth: each step of the work holds the GIL, however short."""
    bundle, rows = list[_Task](), 0
    for task in tasks:
        if bundle and rows + task[2].rows > BATCH_ROWS:
            yield bundle
            bundle, rows = [], 0
        bundle.append(task)
        rows += task[2].rows
        if rows > BATCH_ROWS // 2 or len(bundle) == most:
            yield bundle
            bundle, rows = [], 0
    if bundle:
        yield bundle


def _run[T](task: _Task, work: Callable[[dict[str, pa.Array]], T]) -> _Ran[T]:
    source, reading, piece = task
    with naming(source):
        return source, piece.progress, reading.run(piece, work)


def _run_together[T](bundle: Sequence[_Task], together: Together[T]) -> list[_Ran[T]]:
    read = [_run(task, dict) for task in bundle]
    batches = [batch for _, _, some in read for batch in some]
    if not batches:
        return [(source, progress, []) for source, progress, _ in read]
    joined = {key: pa.concat_arrays([batch[key] for batch in batches]) for key in batches[0]}
    parts = [(source, length(batch)) for source, _, some in read for batch in some]
    results = iter(together(joined, parts))
    return [(source, progress, [next(results) for _ in some]) for source, progress, some in read]
