"""Pairs of a mention and an entity that some retriever proposed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mel_ray.index.shard import Hits
from mel_ray.ragged import Flags, Ints
from mel_ray.records.links import SOURCE_BITS


class Pairs(NamedTuple):
    mention_index: Ints
    entities: Ints
    sources: Ints
    """A bit for each retriever that proposed the pair."""

    @classmethod
    def of(cls, source: str, mention_index: Ints, entities: Ints) -> "Pairs":
        found = entities >= 0
        return cls(mention_index[found], entities[found], np.full(found.sum(), SOURCE_BITS[source]))

    @classmethod
    def of_hits(cls, source: str, hits: Hits, searched: Flags) -> "Pairs":
        mention_index = np.repeat(np.arange(len(searched)), hits.entities.shape[1])
        return cls.of(source, mention_index, np.where(searched[:, None], hits.entities, -1).ravel())

    @classmethod
    def union(cls, proposals: Sequence["Pairs"], entity_count: int) -> tuple["Pairs", Ints]:
        """The distinct pairs, sorted, and the first position of each in the concatenated `proposals`."""
        mention_index, entities, sources = map(np.concatenate, zip(*proposals, strict=True))
        _, firsts, inverse = np.unique(mention_index * entity_count + entities, return_index=True, return_inverse=True)
        joined = np.zeros(len(firsts), np.int64)
        np.bitwise_or.at(joined, inverse, sources)
        return cls(mention_index[firsts], entities[firsts], joined), firsts
