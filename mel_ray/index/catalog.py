"""All shards as one knowledge base: fan-out and merge. An entity's number is its place in all of them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mel_ray.data.ragged import Floats, Ints, offsets_of
from mel_ray.dense.quantised import Vectors
from mel_ray.index.folder import IndexVersion
from mel_ray.index.shard import Hits, Surfaces, TermQuery, VectorQuery

Ask = Callable[[str, Sequence[tuple[Any, ...]]], list[Any]]
"""Calls one method of every shard, each with its own arguments."""


def merge_hits(parts: Sequence[Hits], firsts: Sequence[int]) -> Hits:
    entities = np.hstack(
        [np.where(part.entities < 0, -1, part.entities + n) for part, n in zip(parts, firsts, strict=True)]
    )
    scores = np.hstack([part.scores for part in parts])
    # Stable, so that a tie goes to the earlier entity, as it does within a shard.
    best = np.argsort(-scores, axis=1, kind="stable")[:, : parts[0].scores.shape[1]]
    return Hits(np.take_along_axis(entities, best, 1), np.take_along_axis(scores, best, 1))


class Catalog:
    def __init__(self, index: IndexVersion, ask: Ask) -> None:
        self._ask = ask
        self._firsts = offsets_of([entry["entities"] for entry in index.shards])
        self.entities = int(self._firsts[-1])
        self.names: int = sum(entry["names"] for entry in index.shards)

    @classmethod
    def mapped(cls, index: IndexVersion, hidden: Ints | None = None) -> "Catalog":
        """In this process. The entities whose ids have the `hidden` hashes count as removed."""
        shards = [index.open_shard(number) for number in range(len(index.shards))]
        if hidden is not None:
            for shard in shards:
                shard.hide(hidden)
        return cls(index, lambda name, each: [getattr(s, name)(*own) for s, own in zip(shards, each, strict=True)])

    def _all(self, method: str, *arguments: Any) -> list[Any]:
        return self._ask(method, [arguments] * (len(self._firsts) - 1))

    def split(self, entities: Ints) -> list[tuple[Ints, Ints]]:
        """For each shard, the places in `entities` that it holds, and its rows for them."""
        shards = np.searchsorted(self._firsts, entities, side="right") - 1
        places = (np.flatnonzero(shards == shard) for shard in range(len(self._firsts) - 1))
        return [(own, entities[own] - first) for own, first in zip(places, self._firsts, strict=False)]

    def _pairs(self, method: str, entities: Ints, queries: Ints, shared: Any) -> Floats:
        split = self.split(entities)
        answers = np.concatenate(self._ask(method, [(rows, queries[places], shared) for places, rows in split]))
        ordered: Floats = np.empty_like(answers)
        ordered[np.concatenate([places for places, _ in split])] = answers
        return ordered

    def count(self, terms: Ints) -> Ints:
        """How many names have each term."""
        distinct, places = np.unique(terms, return_inverse=True)
        counts: Ints = np.sum(self._all("count", distinct), axis=0)[places]
        return counts

    def search(self, queries: Sequence[TermQuery | VectorQuery]) -> list[Hits]:
        return [
            merge_hits(parts, self._firsts[:-1].tolist()) for parts in zip(*self._all("search", queries), strict=True)
        ]

    def compare(self, entities: Ints, queries: Ints, surfaces: Surfaces) -> Floats:
        return self._pairs("compare", entities, queries, surfaces)

    def context_cosines(self, entities: Ints, queries: Ints, vectors: Sequence[Vectors]) -> Floats:
        return self._pairs("context_cosines", entities, queries, vectors)

    def describe(self, ascending: Ints, columns: Sequence[str]) -> pa.Table:
        parts = self._ask("describe", [(rows, columns) for _, rows in self.split(ascending)])
        return pa.concat_tables(parts).combine_chunks()

    def find(self, id_hashes: Ints) -> Ints:
        """The number of each id, or -1."""
        rows = np.array(self._all("find", id_hashes))
        numbers: Ints = np.where(rows < 0, -1, rows + self._firsts[:-1, None]).max(axis=0)
        return numbers
