"""Takes over writers' loose files, and folds small files into larger ones."""

import collections
import functools
import logging
from collections.abc import Callable, Iterator

from streamcm import disk
from streamcm.store import leases, logs, pruning, staging
from streamcm.store.backend import Backend
from streamcm.store.head import COUNTS, IDS, SOURCES, File
from streamcm.store.sweeping import sweep
from streamcm.store.transaction import Transaction, transact
from streamcm.store.view import View, consistently
from streamcm.values import times

logger = logging.getLogger("streamcm")

LOOSE = 6  # files that may wait before a writer compacts
_SOURCES = 2 << 20  # bytes in a full file of sources


def tidy(backend: Backend) -> None:
    """Compact if it is due. A write has succeeded, and an error would make its caller repeat it."""
    try:
        if consistently(backend, lambda view: _is_due(view) and leases.take(view)):
            compact(backend, whole=False)
    except OSError as error:
        logger.warning("%s could not be compacted: %s", backend.url, error)


def _is_due(view: View) -> bool:
    waiting = len(view.loose_counts) + len(view.loose_logs)
    return (
        max(waiting, *map(len, _foldable(view.head.files, False)), 0) >= LOOSE
        or any(map(_is_old, view.head.files))
        or pruning.expired(view) is not None
    )


def compact(backend: Backend, whole: bool) -> None:
    """With `whole`, every file that is not full is folded, and not only those of a like size."""
    passed_over, view = transact(backend, functools.partial(_compact, whole=whole))
    if passed_over:
        logger.warning(
            "%s: %d predictions from before %s are passed over: the ids of that time are "
            "pruned, so they cannot be told from duplicates",
            *(backend.url, passed_over, times.iso(view.head.pruned or 0)),
        )
    if view.head.keep_ids and (before := consistently(backend, pruning.expired)) is not None:
        transact(backend, functools.partial(pruning.prune, before=before))
    if whole:
        consistently(backend, sweep)


def _compact(change: Transaction, whole: bool) -> tuple[int, View]:
    view = change.view
    change.absorb_logs()
    change.absorb_counts()
    gains = {COUNTS: bool(view.loose_counts or view.loose_logs), IDS: bool(view.loose_logs)}
    for files in _foldable([file for file in view.head.files if file in change.head.files], whole):
        folder = COUNTS if files[0].kind == COUNTS else files[0].name.partition("/")[0]
        if len(files) > 1 or gains.get(folder) or _is_old(files[0]):
            rewrite: dict[str, Callable[[list[File]], None]] = {
                COUNTS: change.rewrite,
                IDS: change.rewrite_logs,
                SOURCES: change.rewrite_sources,
            }
            rewrite[folder](files)
    return change.head.passed_over - view.head.passed_over, view


def _is_old(file: File) -> bool:
    """Whether format 1 wrote it, with no bound on its size and no index by time."""
    return "/part_" not in file.name


def _is_full(file: File) -> bool:
    if file.name.startswith(SOURCES):
        return file.size >= _SOURCES
    return file.rows >= (staging.CELLS if file.kind == COUNTS else logs.ROWS) // 2


def _foldable(files: list[File], whole: bool) -> Iterator[list[File]]:
    """Of each kind the smallest files, up to the last that is not much larger than those before it.

    What stays grows threefold from file to file, so there are few, and each is rewritten rarely.
    Logs that came large, as a night's do, cost more to rewrite than to look into.
    """
    kinds = collections.defaultdict(list)
    for file in sorted(files, key=lambda file: (not _is_old(file), file.size)):
        if _is_old(file) or not _is_full(file):
            kinds[file.kind].append(file)
    for small in kinds.values():
        is_log = small[0].name.startswith(IDS) and not _is_old(small[0])
        if is_log and not whole and small[0].rows >= logs.ROWS // 8:
            continue
        total = count = 0
        for index, file in enumerate(small):
            if whole or _is_old(file) or file.size <= max(disk.SMALL, 2 * total):
                count = index + 1
            total += file.size
        if count:
            yield small[:count]
