"""Notices a file whose rows a store has had in another way: from a Monitor, or in a Timeline.

Those left no sample of their rows. But they left as many in each window as the file has.
"""

import copy
import itertools
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from streamcm.counts.cells import Cells
from streamcm.errors import InputError
from streamcm.store.logs import Logs
from streamcm.store.overlap import Offer
from streamcm.store.samples import Sample, share_rows
from streamcm.store.sources import are_logged
from streamcm.store.transaction import Transaction
from streamcm.timeline.tables import DECISIONS, Windows, within
from streamcm.values import times


def check(
    change: Transaction, offers: Sequence[Offer], windows: Windows, files: Collection[str]
) -> None:
    """Refuse offers that repeat such rows. `files` are the keys of the sources that have samples."""
    if not offers or not change.view.identity:
        return
    step, has_ids = change.settings.step, offers[0].origin.is_logged
    samples = [(offer.origin.name, offer.sample) for offer in offers]
    if len(offers) > 1:
        together = Sample.united([sample for _, sample in samples])
        samples.append((f"{samples[0][0]}, with the other files,", together))
    models = {model for offer in offers for model in offer.origin.models}
    for is_logged, held in _held(change, windows, files, models, not has_ids):
        for name, sample in samples:
            if _vary(sample.by(step)["n"]) and share_rows(held, sample):
                span = f"{times.iso(max(held.first, sample.first))} to {times.iso(min(held.last, sample.last))}"
                how = "logged by id: give `id` here too" if is_logged else "written: delete those"
                raise InputError(
                    f"{name} has as many rows in each window ({span}) as have been {how}, "
                    "or pass `append` if they are different payments"
                )


def _vary(n: np.ndarray) -> bool:
    """As real traffic does. Shards that are fed at one fixed rate have equal counts too."""
    return len(n) > 2 and bool(n[1:-1].var() > n.mean() / 16)


def _held(
    change: Transaction,
    windows: Windows,
    files: Collection[str],
    models: Collection[str | None],
    with_logged: bool,
) -> Iterator[tuple[bool, Sample]]:
    """The rows of some models by window: those that were written, and those that were logged."""
    view, step = change.view, change.settings.step
    codebooks = change.settings.new_codebooks() | {"owner": change.codebooks["owner"]}
    owners, codes = codebooks["owner"], [codebooks["model"].add(model) for model in models]
    parts: dict[bool, list[Cells]] = {False: [], True: []}

    def add(cells: Cells, is_logged: bool) -> None:
        cells = cells.where(np.isin(cells["model"], codes))
        parts[is_logged].append(Cells({"window": cells["window"], "n": cells["n"]}).summed())

    reads = (view.reader(file, codebooks, windows) for file in view.all_counts(windows))
    for cells in itertools.chain.from_iterable(read(DECISIONS) for read in reads):
        keys = owners.values
        logged = are_logged(keys)
        written = ~logged & np.array([key not in files for key in keys])
        add(cells.where(written[cells["owner"]]), False)
        if with_logged:
            add(cells.where(logged[cells["owner"]]), True)
    if with_logged:
        for cells, _ in Logs(view, copy.copy(view.head), change.settings, codebooks).join_loose():
            add(within(cells, windows), True)
    for is_logged, some in parts.items():
        if len(cells := Cells.concat([Cells({}), *some]).summed()):
            window = cells["window"].astype(np.int64)
            yield is_logged, Sample.of_windows(window, cells["n"], step, -(2**62), 2**62)
