"""Settles a key that two stores both have: the newer content counts, without what either has cut."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from streamcm.errors import InputError
from streamcm.store.digest import same
from streamcm.store.head import includes
from streamcm.store.sources import Cut, Source, lacking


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
