"""Finds the earlier files that new ones are akin to: by their rows, their path or their name."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamcm.store.digest import Digest
from streamcm.store.samples import Sample, is_beyond_chance, matching_pairs, share_rows
from streamcm.store.sources import Origin, Source, Values


@dataclasses.dataclass(eq=False)
class Candidate:
    origin: Origin
    sample: Sample
    values: Values  # the models, and the segment values if they are known
    holds: Callable[[Sequence[int]], set[int]] | None = None  # which of some row hashes it has
    digests: Sequence[Digest] = ()


class Link(NamedTuple):
    offer: Candidate
    source: Source
    left: Sample  # of the source, after its cuts
    shares_rows: bool
    is_weak: bool = False  # they have a row in common, which alone could be chance


def sharing(files: Sequence[Candidate]) -> set[tuple[int, int]]:
    """The positions of those that have rows in common, the earlier first."""
    samples = [file.sample for file in files]
    pairs = {(a, b) for a, b in matching_pairs(samples) if share_rows(samples[a], samples[b])}
    first, last = (
        np.array([getattr(sample, end) for sample in samples]) for end in ("first", "last")
    )
    for b, file in enumerate(files):
        near = np.flatnonzero((first[:b] <= last[b]) & (last[:b] >= first[b])).tolist()
        pairs.update((near[at], b) for at in _at_edges(file, [samples[a] for a in near]))
    return pairs


def families(
    offers: Sequence[Candidate],
    olds: Sequence[Source],
    step: int,
    is_sibling: Callable[[Source], bool],
) -> list[list[Link]]:
    """The links between offers and earlier files, in groups that are connected."""
    groups: list[list[Link]] = []
    every = list(_links(offers, olds, step, is_sibling))
    for link in (link for link in every if not link.is_weak):
        joined = [
            g for g in groups if any(x.offer is link.offer or x.source is link.source for x in g)
        ]
        groups = [group for group in groups if not any(group is each for each in joined)]
        groups.append([*itertools.chain.from_iterable(joined), link])
    # Parts that have been dealt anew are one export, also where the samples link only some.
    dealt = [group for group in groups if _is_dealt_anew(group)]
    if not dealt:
        return groups
    spans = [link.left for group in dealt for link in group]
    akin = [g for g in groups if any(_meet(link.left, span) for link in g for span in spans)]
    links = [*itertools.chain.from_iterable(akin)]
    taken = {link.source for group in groups for link in group}
    links += [link for link in every if link.is_weak and link.source not in taken]
    linked = {link.offer for link in links}
    for offer in (offer for offer in offers if offer not in linked):
        links += [
            link._replace(offer=offer)
            for link in links
            if _meet(offer.sample, link.left) and offer.origin.models == link.offer.origin.models
        ][:1]
    return [links, *(group for group in groups if not any(group is each for each in akin))]


def _meet(a: Sample, b: Sample) -> bool:
    return a.first <= b.last and b.first <= a.last


def _is_dealt_anew(group: Sequence[Link]) -> bool:
    """Whether a file shares rows with two that ran side by side, and so is no shard's next."""
    shared = [link for link in group if link.shares_rows]
    olds, news = collections.defaultdict(list), collections.defaultdict(list)
    for link in shared:
        olds[link.offer].append(link.left)
        news[link.source].append(link.offer.sample)
    return any(map(_run_side_by_side, [*olds.values(), *news.values()]))


def _run_side_by_side(samples: Sequence[Sample]) -> bool:
    ordered = sorted(samples, key=lambda sample: sample.first)
    return any(min(a.last, b.last) - b.first > a.length for a, b in itertools.pairwise(ordered))


def _links(
    offers: Sequence[Candidate],
    olds: Sequence[Source],
    step: int,
    is_sibling: Callable[[Source], bool],
) -> Iterator[Link]:
    samples = [source.sample for source in olds if source.sample]
    if not samples or not offers:
        return
    first, last = np.array([(sample.first, sample.last) for sample in samples]).T
    suspects = collections.defaultdict(set)
    for a, b in matching_pairs([*samples, *(offer.sample for offer in offers)]):
        suspects[b - len(samples)].add(a)
    reshuffled = _reshuffled(offers, olds, step) | _recut(offers, olds, step)
    for at, offer in enumerate(offers):
        new, near = (
            offer.origin,
            np.flatnonzero((first <= offer.sample.last) & (last >= offer.sample.first)),
        )
        lefts = {
            old: left
            for old in near.tolist()
            if (origin := olds[old].origin)
            and not (origin.is_logged and new.is_logged)
            and set(origin.models) & set(new.models)
            and (left := olds[old].left(step, offer.values))
            and left.first <= offer.sample.last
            and left.last >= offer.sample.first
        }
        edges = {list(lefts)[each] for each in _at_edges(offer, list(lefts.values()))}
        for old, left in lefts.items():
            origin = olds[old].origin
            assert origin is not None
            is_suspect = (
                old in suspects[at]
                or list(left.columns) != list(offer.sample.columns)
                or not left.columns
            )
            shares = origin.content == new.content or old in edges or (at, old) in reshuffled
            if is_suspect and not (origin.is_snapshot or new.is_snapshot):
                shares = shares or share_rows(left, offer.sample)
            is_named = (new.path and new.path == origin.path) or (
                new.group and new.group == origin.group
            )
            if shares or (is_named and not is_sibling(olds[old]) and not _follows(offer, left)):
                yield Link(offer, olds[old], left, shares)
            elif old in suspects[at] and left.chance(left.rows // len(left.slots)) < 1e-3:
                yield Link(offer, olds[old], left, shares_rows=True, is_weak=True)


def _follows(offer: Candidate, earlier: Sample) -> bool:
    """Whether it starts at the instant at which an earlier file ends, and with other rows."""
    sample = offer.sample
    return (
        earlier.first < earlier.last == sample.first < sample.last
        and sample.tick < sample.length
        and list(sample.columns) == list(earlier.columns)
        and offer.holds is not None
        and len(earlier.edges) == 2
        and not offer.holds(earlier.edges[1:])
    )


def _at_edges(offer: Candidate, others: Sequence[Sample]) -> list[int]:
    """Those that overlap it too briefly for the samples to tell, and whose edge row it holds."""
    sample, asked = offer.sample, {}
    for at, other in enumerate(others):
        if 0 <= min(other.last, sample.last) - max(other.first, sample.first) < 2 * sample.length:
            ends = zip((other.first, other.last), other.edges, strict=False)
            asked[at] = {edge: time for time, edge in ends if sample.first <= time <= sample.last}
    if offer.holds is None or not any(asked.values()):
        return []
    held, slots = offer.holds([edge for edges in asked.values() for edge in edges]), sample.slots

    def is_shared(edges: dict[int, int]) -> bool:
        rows = slots["n"][
            np.searchsorted(slots["last"], [edges[edge] for edge in held & edges.keys()])
        ]
        return is_beyond_chance(sample.chance(rows), len(edges))

    return [at for at, edges in asked.items() if is_shared(edges)]


def _reshuffled(
    offers: Sequence[Candidate], olds: Sequence[Source], step: int
) -> set[tuple[int, int]]:
    """Rows that often equal each other tell nothing one by one. Their sums over all parts still do."""
    like = offers[0].sample
    if not like.columns or like.chance(like.rows // len(like.slots)) < 1e-4:
        return set()
    news = {
        at: o.sample for at, o in enumerate(offers) if list(o.sample.columns) == list(like.columns)
    }
    lefts = {at: source.left(step, offers[0].values) for at, source in enumerate(olds)}
    known = {
        at: left for at, left in lefts.items() if left and list(left.columns) == list(like.columns)
    }

    def parts(samples: dict[int, Sample]) -> list[tuple[list[int], Sample]]:
        """All together, and then each alone."""
        together = (
            [(list(samples), Sample.united(list(samples.values())))] if len(samples) > 1 else []
        )
        return together + [([at], sample) for at, sample in samples.items()]

    pairs: set[tuple[int, int]] = set()
    for (ours, a), (theirs, b) in itertools.product(parts(news), parts(known)):
        if len(ours) + len(theirs) > 2 and a.have_equal_sums(b):
            # Another shard may be among the parts: the sums differ wherever that has rows.
            equal = a.slots["first"][np.isin(a.slots["sum"], b.slots["sum"])] // a.length
            span = max(a.first, b.first), min(a.last, b.last)
            pairs.update(
                itertools.product(
                    [at for at in ours if news[at].lies_in(equal, *span)],
                    [at for at in theirs if known[at].lies_in(equal, *span)],
                )
            )
    return pairs


def _recut(offers: Sequence[Candidate], olds: Sequence[Source], step: int) -> set[tuple[int, int]]:
    """Files that had other columns hashed, or none, and whose counts are those of all the parts."""
    columns = list(offers[0].sample.columns)
    lefts = {
        at: left
        for at, source in enumerate(olds)
        if source.origin and not source.origin.is_snapshot
        and (left := source.left(step, offers[0].values)) and list(left.columns) != columns
    }  # fmt: skip
    if not lefts or not columns or len(lefts) + len(offers) < 3:
        return set()
    samples = [offer.sample for offer in offers]
    whole = Sample.united(samples)
    alone = [at for at, left in lefts.items() if share_rows(left, whole)]
    is_all = not alone and share_rows(Sample.united(list(lefts.values())), whole)
    return set(itertools.product(range(len(offers)), lefts if is_all else alone))
