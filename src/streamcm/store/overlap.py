"""Decides whether a file's rows are new to a store, a repeat, or a new version of earlier ones."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from streamcm.counts.kernel import run_starts
from streamcm.errors import InputError
from streamcm.store import kinship
from streamcm.store.hashing import fingerprint
from streamcm.store.join import last_of
from streamcm.store.kinship import Candidate
from streamcm.store.samples import Sample
from streamcm.store.sources import OURS, Cut, Origin, Source
from streamcm.text import several
from streamcm.values import times
from streamcm.values.columns import Array


class Span(NamedTuple):
    """The time, ends included, in which an earlier file keeps its rows of some models."""

    first: int
    last: int
    models: Sequence[str | None]


@dataclasses.dataclass(eq=False)
class Offer(Candidate):
    """A file on its way in. `admit` fills in the fields that have a default."""

    # Counts it again without some rows. A source of another store has no rows to count.
    recount: Callable[[Sequence[Span]], Sample | None] | None = None
    key: str | None = None  # None if it is not taken
    excluded: Sequence[Span] = ()
    cuts: Sequence[Cut] = ()  # in place of `excluded`, where it cannot be counted again
    wave: int = 0  # those of a later one overlap those of an earlier one
    rows: int = 0  # that are taken
    replaced: int = 0  # earlier rows
    outcome: str = ""


class Admission:
    """`known` has the store's files that touch the offers' time, and gains those that are taken."""

    def __init__(self, known: dict[str, Source], step: int, replace: bool, append: bool) -> None:
        self.known, self._step, self._replace, self._append = known, step, replace, append
        self.cuts: dict[str, list[Cut]] = collections.defaultdict(list)  # the new ones, by key

    def admit(self, offers: Sequence[Offer]) -> None:
        """Files of one command. Where they overlap each other, the one that ends later is newer."""
        contents = {offer.origin.content for offer in offers}
        twins, fresh = collections.defaultdict(list), dict[str, Offer]()
        for source in self.known.values():
            if source.origin:
                twins[source.origin.content].append(source)
        for offer in offers:
            if (first := fresh.get(offer.origin.content)) is not None:
                offer.outcome = _taken(offer, first.origin, "; nothing changed")
            elif not self._is_repeat(offer, twins[offer.origin.content], contents):
                fresh[offer.origin.content] = offer
        ordered = sorted(fresh.values(), key=lambda offer: offer.sample.last)
        for earlier, later in (
            [] if self._append else sorted(kinship.sharing(ordered), key=lambda p: p[1])
        ):
            ordered[later].wave = max(ordered[later].wave, ordered[earlier].wave + 1)
        for wave in sorted({offer.wave for offer in ordered}):
            chosen = [offer for offer in ordered if offer.wave == wave]
            self.settle(
                chosen, lambda source: bool(source.origin and source.origin.content in contents)
            )
            for offer in chosen:
                self._enter(offer)

    def _is_repeat(self, offer: Offer, twins: Sequence[Source], contents: set[str]) -> bool:
        """Whether the store has had its content. If so, its `outcome` says that."""
        afresh = " (`replace` counts it afresh)"
        for twin in twins:
            old, new = twin.origin, offer.origin
            assert old is not None
            if new.is_logged and not old.is_logged:
                continue
            cuts = [cut for cut in twin.cuts if cut.by not in contents]
            is_format_1 = not (twin.sample and twin.sample.columns)  # which kept no threshold
            counts_alike = old.options == new.options or (is_format_1 and not self._replace)
            was_replaced = bool(cuts) and all(cut.by for cut in cuts)
            if not cuts and counts_alike:
                offer.outcome = _taken(offer, old, "; nothing changed")
            elif not cuts and (old.is_logged or not self._replace):
                offer.outcome = _taken(offer, old, ", with other options; nothing changed")
                offer.outcome += "" if old.is_logged else afresh
            elif was_replaced and not (self._replace or self._append):
                offer.outcome = _taken(offer, old, f", and replaced since; nothing changed{afresh}")
        return bool(offer.outcome)

    def settle(self, offers: Sequence[Offer], is_sibling: Callable[[Source], bool]) -> None:
        """Refuse offers that overlap what is known, or make way for them.

        A sibling came with the offers, so having their path or their name says nothing of it.
        """
        if self._append:
            return
        olds = [source for source in self.known.values() if source.sample is not None]
        for family in kinship.families(offers, olds, self._step, is_sibling):
            for link in family:
                self._check(link.offer, link.source, link.left, link.shares_rows)
            self._make_way(family)

    def _check(self, offer: Candidate, source: Source, left: Sample, shares_rows: bool) -> None:
        assert source.origin is not None
        new, old = offer.origin, source.origin
        span = f"{times.iso(max(left.first, offer.sample.first))} to {times.iso(min(left.last, offer.sample.last))}"
        if shares_rows:
            earlier = "its earlier content" if new.name == old.name else old.name
            problem = f"{new.name} has rows that are also in {earlier} ({span})"
        else:
            link = "path" if new.path and new.path == old.path else "source"
            problem = f"{new.name} has the {link} and the times ({span}) of an earlier file with other rows"
        if old.is_logged:
            is_file = isinstance(offer, Offer) and offer.recount is not None
            way_out = "give `id` here too" if is_file else "delete that period in one of the stores"
            raise InputError(
                f"{problem}, which was logged by id: {way_out}, or pass `append` to count both"
            )
        gains_ids = new.is_logged and (new.content, new.threshold) == (old.content, old.threshold)
        if not self._replace and not gains_ids:
            raise InputError(
                f"{problem}: pass `replace` to let it take their place over the time that it "
                "spans, or `append` if they are different payments"
            )

    def _make_way(self, family: Sequence[kinship.Link]) -> None:
        """Counts go by whole windows. Where the offers start or end inside one in which an earlier
        file has rows on both sides, that file keeps its rows, and the offers give only the others.
        """
        step = self._step
        offers = [
            offer
            for offer in dict.fromkeys(link.offer for link in family)
            if isinstance(offer, Offer)
        ]
        starts, ends = _spanned([offer.sample for offer in offers], step)
        olds, kept = {}, set[int]()
        for source, left in {link.source: link.left for link in family}.items():
            parts = left.by(step)
            window, at = (
                parts["first"] // step,
                np.searchsorted(ends, parts["first"]).clip(max=len(ends) - 1),
            )
            touched = (starts[at] <= parts["last"]) & (ends[at] >= parts["first"])
            is_early, is_late = parts["first"] < starts[at], parts["last"] > ends[at]
            if not any(link.shares_rows for link in family if link.source is source):
                # Other rows for the very same windows are a new edition of the whole.
                is_early[0] = is_late[-1] = False
            kept.update(window[touched & (is_early | is_late)].tolist())
            olds[source] = parts, window, touched
        models, excluded = {model for offer in offers for model in offer.origin.models}, []
        for source, (parts, window, touched) in olds.items():
            assert source.origin is not None
            stays, theirs = touched & np.isin(window, list(kept)), source.origin.models
            excluded += [Span(int(p["first"]), int(p["last"]), theirs) for p in parts[stays]]
            only = {} if models.issuperset(theirs) else {"model": models}
            cuts = [
                Cut.of(span, only, offers[0].origin.content)
                for span in _runs(window, touched & ~stays)
            ]
            self.known[source.key] = self.known[source.key].with_cuts(cuts)
            self.cuts[source.key] += cuts
            offers[0].replaced += int(parts["n"][touched & ~stays].sum())
        for offer in offers:
            self._exclude(
                offer,
                [
                    s
                    for s in excluded
                    if s.first <= offer.sample.last and s.last >= offer.sample.first
                ],
            )

    def _exclude(self, offer: Offer, excluded: Sequence[Span]) -> None:
        offer.excluded = excluded
        if offer.recount is not None:
            return
        parts = offer.sample.by(self._step)
        for span in excluded:
            window = span.first // self._step
            own = parts[parts["first"] // self._step == window]
            if ((own["first"] < span.first) | (own["last"] > span.last)).any():
                raise InputError(
                    f"{offer.origin.name} and an earlier file each have a part of the window from "
                    f"{times.iso(window * self._step)}: delete that window in one of the stores"
                )
            offer.cuts = [
                *offer.cuts,
                Cut.of((window, window + 1), {"model": span.models}, "an earlier file"),
            ]

    def _enter(self, offer: Offer) -> None:
        sample = offer.recount(offer.excluded) if offer.excluded and offer.recount else offer.sample
        rows, left_out = (
            (sample.rows, offer.sample.rows - sample.rows) if sample else (0, offer.sample.rows)
        )
        offer.rows = rows
        offer.outcome = (
            f"took {several(rows, 'row')}"
            + f" in place of {offer.replaced:,} earlier ones" * bool(offer.replaced)
        )
        if left_out:
            first, last = min(s.first for s in offer.excluded), max(s.last for s in offer.excluded)
            windows = sorted({times.iso(end // self._step * self._step) for end in (first, last)})
            offer.outcome += (
                f"; left out {left_out:,}, as it has only a part of the window from "
                f"{' and of that from '.join(windows)}, where the earlier rows stay"
            )
        if sample is not None:
            mark = offer.origin.content, offer.origin.options, [*offer.excluded]
            keys = (f"{OURS}file/{fingerprint(*mark, attempt)}" for attempt in itertools.count())
            offer.key = next(key for key in keys if key not in self.known)
            windows_held = sample.first // self._step, sample.last // self._step + 1
            self.known[offer.key] = Source(
                offer.key,
                windows_held,
                offer.cuts,
                digests=offer.digests,
                origin=offer.origin,
                sample=sample,
            )
            self.cuts[offer.key] += offer.cuts


def _taken(offer: Offer, earlier: Origin, rest: str) -> str:
    return (
        "already taken"
        + ("" if earlier.name == offer.origin.name else f" as {earlier.name}")
        + rest
    )


def _spanned(samples: Sequence[Sample], step: int) -> tuple[Array, Array]:
    """The starts and ends of the stretches that some files span. A gap inside a window is closed."""
    starts, ends = np.array(sorted((sample.first, sample.last) for sample in samples)).T
    ends = np.maximum.accumulate(ends)
    is_apart = starts[1:] // step > ends[:-1] // step
    return starts[np.append(True, is_apart)], ends[np.append(is_apart, True)]


def _runs(window: Array, chosen: Array) -> list[tuple[int, int]]:
    """The unbroken runs of chosen windows, each as its first and the one after its last."""
    firsts, lasts = window[chosen & run_starts(chosen)], window[chosen & last_of(chosen)]
    return list(zip(firsts.tolist(), (lasts + 1).tolist(), strict=True))
