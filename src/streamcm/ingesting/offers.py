"""What a store has to know of a file's rows, to tell whether it holds them already."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamcm.counts.rows import Rows
from streamcm.counts.table import Table
from streamcm.ingesting.input import Input
from streamcm.readers import Source
from streamcm.store import format1, unsampled
from streamcm.store.hashing import fingerprint
from streamcm.store.head import newest
from streamcm.store.overlap import Admission, Offer, Span
from streamcm.store.samples import Hasher, Sample
from streamcm.store.sources import FILES, Origin
from streamcm.store.transaction import Transaction
from streamcm.timeline.encoder import Encoder
from streamcm.values import times
from streamcm.values.columns import Array, is_constant, occurring


class Mode(NamedTuple):
    """What the user said of earlier files."""

    source: str | None = None
    replace: bool = False
    append: bool = False


class Summary(NamedTuple):
    """Of a batch, or of a file."""

    sample: Sample
    labels: int
    codes: dict[str, Array]  # the models and segment values that occur

    @staticmethod
    def of(parts: Iterable[Summary]) -> Summary | None:
        """A few are united at a time, as each batch of a shuffled file has all of its slots."""
        total: list[Summary] = []
        for some in itertools.batched(parts, 8, strict=False):
            if len(total := [*total, *some]) == 1:
                continue
            sample, labels = Sample.united([s.sample for s in total]), sum(s.labels for s in total)
            codes = {
                k: np.unique(np.concatenate([s.codes[k] for s in total])) for k in some[0].codes
            }
            total = [Summary(sample, labels % 2**64, codes)]
        return total[0] if total else None


class Offers:
    """The files of one command. Their rows are in the codes of `codebooks`."""

    def __init__(self, given: Input, encoder: Encoder, mode: Mode) -> None:
        self.given, self.encoder, self.mode = given, encoder, mode
        self.codebooks = encoder.settings.new_codebooks()
        self._has_decisions = "y_pred" in given.names
        self._hasher = Hasher(encoder.settings, self.codebooks, self._has_decisions)
        self._makers: dict[Source, Callable[[], Offer]] = {}

    def rows(self, batch: dict[str, Any]) -> Rows:
        size, encode = self.encoder.batch(
            self.codebooks, **{k: v for k, v in batch.items() if k != "id"}
        )
        return encode(0, size)

    def summary(self, rows: Rows, coded: Table) -> Summary:
        """`coded` has the same models and segments as the rows, and may have fewer lines."""
        hashed = self._hasher(rows)
        codes = {key: _used(coded[key]) for key in self.codebooks}
        return Summary(hashed.sample, hashed.labels % 2**64, codes)

    def without(self, rows: Rows, excluded: Sequence[Span]) -> Rows:
        for first, last, models in excluded:
            codes = [self.codebooks["model"].add(model) for model in models]
            rows = rows.where(
                ~((rows["time"] >= first) & (rows["time"] <= last) & np.isin(rows["model"], codes))
            )
        return rows

    def add(
        self,
        source: Source,
        summary: Summary | None,
        recount: Callable[[Sequence[Span]], Sample | None] | None,
    ) -> None:
        if summary is None:
            return
        sample, books = summary.sample, self.codebooks
        values = {key: [books[key].values[code] for code in summary.codes[key]] for key in books}
        # The same rows are the same content in any order and format, and at any threshold.
        # But a few rows with round times could be another shard's too: then the bytes decide.
        sums = sample.rows, int(sample.slots["sum"].sum()), summary.labels
        content = fingerprint(
            *sums, None if sample.is_telling else source.checksum() or self.mode.source
        )
        threshold = None if self._has_decisions else self.encoder.threshold
        origin = Origin(
            source.name,
            source.origin,
            content,
            values["model"],
            self.mode.source,
            threshold,
            "id" in self.given.names,
        )
        holds = functools.partial(self._holds, source)
        self._makers[source] = lambda: Offer(
            origin, sample, values, holds, recount=recount or (lambda _: sample)
        )

    def _holds(self, source: Source, hashes: Sequence[int]) -> set[int]:
        wanted = np.array(hashes, np.uint64)

        def held(batch: dict[str, Any]) -> list[int]:
            return list(wanted[np.isin(wanted, self._hasher(self.rows(batch)).hashes)].tolist())

        return {each for some in self.given.again(source, held) for each in some}

    def admitted(self, change: Transaction) -> tuple[dict[Source, Offer], Admission]:
        """Settle what becomes of each file, and make way for those that are taken."""
        offers, step = (
            {source: make() for source, make in self._makers.items()},
            change.settings.step,
        )
        ends = [
            end // step
            for offer in offers.values()
            for end in (offer.sample.first, offer.sample.last)
        ]
        windows = min(ends, default=0), max(ends, default=0) + 1
        before = change.view.sources(FILES, windows)
        old = {
            s.origin.content: s
            for s in before.values()
            if s.origin and s.key.endswith(s.origin.content)
        }
        spans = {tuple(source.windows) for source in old.values()}
        for source, offer in offers.items():
            span = offer.sample.first // step, offer.sample.last // step + 1
            if span in spans and (content := self._released(source, offer)) in old:
                offer.origin = offer.origin._replace(content=content)
        admission = Admission(dict(before), step, self.mode.replace, self.mode.append)
        admission.admit(list(offers.values()))
        if not self.mode.append:
            unsampled.check(change, [o for o in offers.values() if o.key], windows, before)
        for key, stored in admission.known.items():
            if key not in before or admission.cuts[key]:
                change.put(stored)
            if key in before:
                change.cut(key, admission.cuts[key])
        return offers, admission

    def _released(self, source: Source, offer: Offer) -> str:
        """The content that format 1 knew a file by."""

        def hashes(batch: dict[str, Any]) -> int:
            return format1.row_hashes(
                self.rows(batch), self.encoder.settings, self.codebooks, self._has_decisions
            )

        return format1.content(self.given.again(source, hashes), offer.sample, source.checksum())

    def remember(self, change: Transaction, taken: Iterable[Offer]) -> None:
        """The threshold and the column names, for the next writer that leaves them out."""
        now, head = times.now(), change.head
        for offer in taken:
            used = [[min(offer.sample.last, now), now], self.encoder.threshold]
            head.thresholds = newest(
                [head.thresholds, {model or "": used for model in offer.origin.models}]
            )
            head.columns = dict(self.given.remembered)


def _used(codes: Array) -> Array:
    return codes[:1] if is_constant(codes) else occurring(codes)
