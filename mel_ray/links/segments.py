"""Cutting inputs into segments, so that each document is in exactly one and finished ones are kept."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from mel_ray.links.ledger import Input, Segment
from mel_ray.links.listing import ListingStore, digest, identities
from mel_ray.ragged import Flags, Ints, offsets_of

_MIN_RECORD_BYTES = 128
_SAMPLE = 16


def _runs(flags: Flags) -> Iterator[tuple[int, int]]:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return zip(edges[::2], edges[1::2], strict=True)


def in_segments(segments: Sequence[Segment], records: int) -> Flags:
    flags = np.zeros(records, bool)
    for segment in segments:
        flags[segment.start : segment.end] = True
    return flags


def with_segments(known: Input, segments: list[Segment], hashes: Ints) -> Input:
    """The sample is a min-hash sketch, with each segment's lowest added so that a part of a large file is noticed."""
    lowest = np.sort(hashes[in_segments(segments, len(hashes))])[:_SAMPLE].tolist()
    sample = {*lowest, *(int(hashes[segment.start : segment.end].min()) for segment in segments)}
    return replace(known, segments=segments, sample=sorted(sample))


class Segmenter:
    """An input's records go into its own segments, unless an input that came before has them."""

    def __init__(self, store: ListingStore, part_bytes: int) -> None:
        self._store, self._part_bytes = store, part_bytes
        self._added: list[Input] = []
        self._by_sample: defaultdict[int, list[int]] = defaultdict(list)

    def _identities(self, known: Input) -> Ints:
        return identities(self._store.get(known.listing), known.label)

    def add(self, known: Input) -> Input:
        """With the segments that it has."""
        for identity in known.sample:
            self._by_sample[identity].append(len(self._added))
        self._added.append(known)
        return known

    def _held_elsewhere(self, hashes: Ints) -> Flags:
        held = np.zeros(len(hashes), bool)
        suspects = {
            number for identity in self._by_sample.keys() & hashes.tolist() for number in self._by_sample[identity]
        }
        for other in (self._added[number] for number in suspects):
            held |= np.isin(hashes, self._identities(other)[in_segments(other.segments, other.records)])
        return held

    def _surviving(self, earlier: Input, hashes: Ints, free: Flags) -> Iterator[Segment]:
        """The earlier version's segments whose records still stand together."""
        order = np.argsort(hashes)
        firsts = self._identities(earlier)[[segment.start for segment in earlier.segments]]
        starts = order[np.minimum(np.searchsorted(hashes, firsts, sorter=order), len(hashes) - 1)].tolist()
        for segment, start in zip(earlier.segments, starts, strict=True):
            end = start + segment.end - segment.start
            if digest(hashes[start:end]) == segment.hash and free[start:end].all():
                yield segment._replace(start=start, end=end)

    def cut(self, known: Input, earlier: Input | None) -> Input:
        listing = self._store.get(known.listing)
        hashes = identities(listing, known.label)
        free = ~self._held_elsewhere(hashes)
        segments = list(self._surviving(earlier, hashes, free)) if earlier and len(hashes) else []
        offsets = offsets_of(np.maximum(listing["size"], _MIN_RECORD_BYTES))
        for start, last in _runs(free & ~in_segments(segments, len(hashes))):
            while start < last:
                end = min(int(np.searchsorted(offsets, offsets[start] + self._part_bytes)), last)
                segments.append(Segment(digest(hashes[start:end]), start, end, int(offsets[end] - offsets[start])))
                start = end
        return self.add(with_segments(known, sorted(segments, key=lambda segment: segment.start), hashes))
