"""A Timeline under a key that its writer chose: it counts once, and can be replaced."""

from streamcm.errors import InputError
from streamcm.store.digest import Digest, same
from streamcm.store.head import newest, thresholds_of
from streamcm.store.sources import KEYS, Cut, Source
from streamcm.store.transaction import Transaction
from streamcm.timeline.settings import recoding
from streamcm.timeline.tables import SECTIONS
from streamcm.timeline.timeline import Timeline

_REMEMBERED = 20  # earlier contents of a key, by which a merge tells the newer side


def write(
    change: Transaction, timeline: Timeline, content: Digest, key: str, replace: bool
) -> bool:
    old = change.view.sources(KEYS, key=key).get(key)
    # A small correction beside a huge sum looks like rounding, and must still replace.
    for held in old.digests[-1:] if old else ():
        if (held == content and old and not old.cuts) if replace else same(held, content):
            return False
    if old is not None and not replace:
        raise InputError(
            f"the key {key!r} is in the store with other counts: "
            "pass replace=True to put these in their place"
        )
    if old is not None:
        change.cut(key, [Cut.of(old.windows, {})])
    window = timeline.cells()["window"]
    windows = (int(window.min()), int(window.max()) + 1) if len(window) else (0, 0)
    digests, revision = (
        ([*old.digests[-_REMEMBERED:], content], old.revision + 1) if old else ([content], 1)
    )
    change.put(Source(key, windows, revision=revision, digests=digests))
    add_timeline(change, timeline, key)
    return True


def add_timeline(
    change: Transaction, timeline: Timeline, key: str, cuts: list[Cut] | None = None
) -> None:
    recode = recoding(
        timeline.settings.labels, timeline.codebooks, change.settings.labels, change.codebooks
    )
    for section, pile in zip(SECTIONS, timeline.piles(), strict=True):
        chunks = (change.owned(recode(cells), key) for cells in pile.sums())
        change.add_summed(section, chunks, {key: cuts or []})
    change.head.thresholds = newest([change.head.thresholds, thresholds_of(timeline)])
