"""Settles a key that two stores both have: the newer content counts, without what either has cut."""

import collections
import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streamcm.errors import InputError
from streamcm.store.digest import same
from streamcm.store.head import includes
from streamcm.store.sources import Cut, Source, lacking
from streamcm.values import times
from streamcm.values.columns import Array


class Settled(NamedTuple):
    source: Source
    is_theirs: bool  # whose cells count
    cuts: Sequence[Cut]  # that those cells have not had yet


def settle(ours: Source, theirs: Source, url: str, replace: bool) -> Settled:
    """`url` is that of the store with `theirs`."""
    if not _is_newer(ours, theirs, url, replace):
        # The cuts of a key's earlier content say nothing of its present one.
        is_alike = theirs.streams is not None or theirs.origin or theirs.revision == ours.revision
        cuts = lacking(theirs.cuts, ours.cuts) if is_alike else []
        return Settled(ours.with_cuts(cuts) if cuts else ours, False, cuts)
    if theirs.streams is not None:
        cuts = lacking(ours.cuts, theirs.cuts)
        return Settled(
            dataclasses.replace(theirs.with_cuts(cuts), days=ours.days, logs=ours.logs), True, cuts
        )
    digests = [*theirs.digests[:-1], *ours.digests[-1:], *theirs.digests[-1:]]
    revision = max(theirs.revision, ours.revision)
    return Settled(dataclasses.replace(theirs, digests=digests, revision=revision), True, [])


def _is_newer(ours: Source, theirs: Source, url: str, replace: bool) -> bool:
    if theirs.streams is not None and ours.streams is not None:
        if includes(ours.streams, theirs.streams):
            return False
        if not includes(theirs.streams, ours.streams):
            raise InputError(
                f"{url} is a copy of a store merged here, and both were written to since"
            )
        return True
    if not theirs.digests or not ours.digests:  # one of them may be incomplete, after a rescue
        return bool(theirs.digests) and not theirs.origin
    if theirs.origin or same(theirs.digests[-1], ours.digests[-1]):
        return theirs.revision > ours.revision
    if theirs.revision >= ours.revision and any(same(ours.digests[-1], d) for d in theirs.digests):
        return True
    if any(same(theirs.digests[-1], each) for each in ours.digests):
        return False
    if not replace:
        raise InputError(
            f"{url} has the key {theirs.key!r} with other counts than are known under it: "
            "pass `replace` to take them in their place"
        )
    return True


def check_writers(new: Source, known: Iterable[Source], url: str) -> None:
    """A store that was rescued without its id must not pass for another."""
    for old in known if new.streams else ():
        for writer in (new.streams or {}).keys() & (old.streams or {}).keys():
            raise InputError(
                f"{url} has counts of the writer {writer} that are here already, from a store "
                "with another id: merge the stores into a new one, without that store"
            )


def check_replacements(
    known: Mapping[str, Source], new: Mapping[str, Sequence[Cut]], step: int, url: str
) -> None:
    """Two stores may each have replaced the file that the other kept. Then neither would count."""
    files = collections.defaultdict(list)
    for source in known.values():
        if source.origin:
            files[source.origin.content].append(source)

    def lost(cut: Cut, windows: Array, seen: Collection[str]) -> Array:
        """Those whose rows it has handed on to a file that, in the end, hands them back."""
        windows = windows[(windows >= cut.start) & (windows < cut.end)]
        if cut.by is None or cut.by not in files or not len(windows):
            return windows[:0]
        for file in () if cut.by in seen else files[cut.by]:
            handed = [lost(each, windows, {*seen, cut.by}) for each in file.cuts]
            windows = np.unique(np.concatenate([windows[:0], *handed]))
        return windows

    for key, cuts in new.items():
        if cuts and (source := known[key]).origin and source.sample:
            for cut in cuts:
                if len(gone := lost(cut, source.sample.by(step)["first"] // step, ())):
                    raise InputError(
                        f"{url} and the destination took {source.origin.name} and another file in "
                        f"opposite order, so each has replaced what the other kept (from "
                        f"{times.iso(int(gone[0]) * step)}): ingest the newer file again in one "
                        "of them, with `replace`"
                    )
