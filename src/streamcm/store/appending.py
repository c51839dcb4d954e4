"""A writer's loose files: each is one put under a name of its own, and contends with nobody."""

import contextlib
import functools
import os
from collections.abc import Sequence

from streamcm.counts.rows import Rows
from streamcm.store import identity, log_file
from streamcm.store.backend import Backend
from streamcm.store.hashing import fingerprint
from streamcm.store.head import thresholds_of
from streamcm.store.log_rows import constant, in_order
from streamcm.store.view import LOOSE_COUNTS, LOOSE_LOG, View, consistently
from streamcm.timeline import tables
from streamcm.timeline.settings import Codebooks, Settings
from streamcm.timeline.timeline import Timeline
from streamcm.values import times

_ROWS = 1 << 16  # in a loose log, or up to three times as many


def prepare(backend: Backend, settings: Settings, has_predictions: bool = True) -> View:
    """Refuse what does not fit the store, and make the store if it is new. Labels alone make none."""
    view = consistently(backend, lambda view: view)
    view.check_fit(settings, has_predictions)
    if view.identity is None and has_predictions:
        identity.check_fit([identity.create(backend, settings).settings], settings, backend.url)
    return view


def write_counts(backend: Backend, timeline: Timeline, stream: str, number: int) -> None:
    """A number that its stream has had before changes nothing."""
    decisions, scores = timeline.piles()
    sections = {tables.DECISIONS: decisions.sums(), tables.SCORES: scores.chunks()}
    footer = {"thresholds": thresholds_of(timeline)}
    with contextlib.suppress(FileExistsError):
        backend.create(
            f"{LOOSE_COUNTS}{fingerprint(stream)[:20]}-{number}.parquet",
            lambda file: tables.write(
                file, timeline.settings, timeline.codebooks, sections, footer
            ),
        )


def write_log(
    backend: Backend, parts: Sequence[Rows], settings: Settings, codebooks: Codebooks
) -> None:
    """Writing the same rows twice does no harm, as the join drops duplicates."""
    for rows in Rows.regrouped(parts, _ROWS):
        rows = in_order(rows).replace({"logged": constant(times.now(), len(rows))})
        data, _ = log_file.encoded(rows, settings, codebooks)
        backend.create(
            f"{LOOSE_LOG}{os.urandom(12).hex()}.parquet", functools.partial(log_file.copy, data)
        )


def too_old(view: View, parts: Sequence[Rows]) -> int:
    """How many of the predictions will not count, as the ids of their time are pruned."""
    if (pruned := view.head.pruned) is None:
        return 0
    return sum(int(((rows["pred"] >= 0) & (rows["time"] < pruned)).sum()) for rows in parts)
