"""All shards as one knowledge base: fan-out and merge. An entity's number is its position in all of them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Concatenate, NamedTuple, ParamSpec, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from mel_ray.hashes import text_hashes
from mel_ray.index.folder import IndexVersion
from mel_ray.index.replacements import Replacements
from mel_ray.index.shard import Hits, Shard, SurfaceArrays, TermQuery, VectorQuery
from mel_ray.index.vectors.quantised import Vectors, dequantise
from mel_ray.names.tokens import Rarity
from mel_ray.ragged import Flags, Floats, Ints, Ragged, offsets_of

Params = ParamSpec("Params")
Answer = TypeVar("Answer")


_BACKGROUND = 128


class Background(NamedTuple):
    """The vectors of some random entities, which show what cosine means nothing for this encoder and these entities."""

    names: Vectors
    entities: Vectors


class ShardClient(Protocol):
    """One shard, in this process or served by another."""

    def call(
        self, method: Callable[Concatenate[Shard, Params], Answer], *arguments: Params.args, **keywords: Params.kwargs
    ) -> Callable[[], Answer]:
        """Starts a method of `Shard`. Calling the result waits for its answer, so shards can work at once."""


@dataclass(frozen=True)
class MappedShard:
    shard: Shard

    def call(
        self, method: Callable[Concatenate[Shard, Params], Answer], *arguments: Params.args, **keywords: Params.kwargs
    ) -> Callable[[], Answer]:
        return partial(method, self.shard, *arguments, **keywords)


def _answers(calls: Iterable[Callable[[], Answer]]) -> list[Answer]:
    return [answer() for answer in list(calls)]


def merge_hits(shard_hits: Sequence[Hits], firsts: Sequence[int]) -> Hits:
    entities = np.hstack(
        [np.where(hits.entities < 0, -1, hits.entities + first) for hits, first in zip(shard_hits, firsts, strict=True)]
    )
    scores = np.hstack([hits.scores for hits in shard_hits])
    # Stable, so that a tie goes to the earlier entity, as it does within a shard.
    best = np.argsort(-scores, axis=1, kind="stable")[:, : shard_hits[0].scores.shape[1]]
    return Hits(np.take_along_axis(entities, best, 1), np.take_along_axis(scores, best, 1))


class ShardedIndex:
    def __init__(self, version: IndexVersion, shards: Sequence[ShardClient]) -> None:
        self._shards = shards
        self._firsts = offsets_of([entry.entities for entry in version.shards])
        self.entities = int(self._firsts[-1])
        self.names = sum(entry.names for entry in version.shards)
        self.version, self.further = version, version.manifest.further

    @classmethod
    def mapped(cls, version: IndexVersion, hidden: Ints | None = None) -> "ShardedIndex":
        """In this process. The entities whose ids have the `hidden` hashes count as removed."""
        shards = [version.open_shard(number) for number in range(len(version.shards))]
        if hidden is not None:
            for shard in shards:
                shard.hide(hidden)
        return cls(version, list(map(MappedShard, shards)))

    @cached_property
    def rarity(self) -> Rarity:
        frequencies = _answers(shard.call(Shard.document_frequencies) for shard in self._shards)
        return Rarity.of(np.sum(frequencies, axis=0), self.entities)

    @cached_property
    def background(self) -> Background:
        """The same for any number of shards. The index must have an encoder."""
        hashes, names, entities = map(
            np.concatenate, zip(*_answers(shard.call(Shard.sample, _BACKGROUND) for shard in self._shards), strict=True)
        )
        rows = np.argsort(hashes)[:_BACKGROUND]
        return Background(names[rows], entities[rows])

    def split(self, entities: Ints) -> list[tuple[Ints, Ints]]:
        """For each shard, the positions in `entities` that it holds, and its rows for them."""
        shard_index = np.searchsorted(self._firsts, entities, side="right") - 1
        held = (np.flatnonzero(shard_index == number) for number in range(len(self._shards)))
        return [(positions, entities[positions] - first) for positions, first in zip(held, self._firsts, strict=False)]

    def _by_pair(self, method: Callable[..., Floats], entities: Ints, queries: Ints, *shared: object) -> Floats:
        split = self.split(entities)
        calls = (
            shard.call(method, rows, queries[positions], *shared)
            for shard, (positions, rows) in zip(self._shards, split, strict=True)
        )
        answers = np.concatenate(_answers(calls))
        ordered: Floats = np.empty_like(answers)
        ordered[np.concatenate([positions for positions, _ in split])] = answers
        return ordered

    def count(self, terms: Ints) -> Ints:
        """How many names have each term."""
        distinct, inverse = np.unique(terms, return_inverse=True)
        counts: Ints = np.sum(_answers(shard.call(Shard.count, distinct) for shard in self._shards), axis=0)
        return counts[inverse]

    def has_terms_since(self, terms: Ints, update: int) -> Flags:
        return np.logical_or.reduce(
            _answers(shard.call(Shard.has_terms_since, terms, update) for shard in self._shards)
        )

    def name_vectors_since(self, kind: str, update: int) -> Vectors:
        return dequantise(
            np.concatenate(_answers(shard.call(Shard.name_codes_since, kind, update) for shard in self._shards))
        )

    def namesakes_with_values(self, names: Ints, values: Ragged, k: int) -> Hits:
        answers = _answers(shard.call(Shard.namesakes_with_values, names, values, k) for shard in self._shards)
        return merge_hits(answers, self._firsts[:-1].tolist())

    def search(self, queries: Sequence[TermQuery | VectorQuery]) -> list[Hits]:
        answers = _answers(shard.call(Shard.search, queries) for shard in self._shards)
        return [merge_hits(shard_hits, self._firsts[:-1].tolist()) for shard_hits in zip(*answers, strict=True)]

    def compare(self, entities: Ints, queries: Ints, surfaces: SurfaceArrays) -> Floats:
        return self._by_pair(Shard.compare, entities, queries, surfaces)

    def context_cosines(self, entities: Ints, queries: Ints, spans: Vectors, windows: Vectors) -> Floats:
        return self._by_pair(Shard.context_cosines, entities, queries, spans, windows)

    def describe(self, ascending: Ints, columns: Sequence[str]) -> pa.Table:
        split = zip(self._shards, self.split(ascending), strict=True)
        tables = _answers(shard.call(Shard.describe, rows, columns) for shard, (_, rows) in split)
        return pa.concat_tables(tables).combine_chunks()

    def rows_of(self, entities: Ints, columns: Sequence[str]) -> pa.Table:
        """In any order, and with nulls for -1."""
        distinct, inverse = np.unique(np.maximum(entities, 0), return_inverse=True)
        return self.describe(distinct, columns).take(pa.array(inverse, mask=entities < 0))

    @cached_property
    def replacements(self) -> Replacements:
        hashes, rows = zip(*_answers(shard.call(Shard.replacing) for shard in self._shards), strict=True)
        numbers = np.concatenate([own + first for own, first in zip(rows, self._firsts, strict=False)])
        return Replacements.of(np.concatenate(hashes), self.find(np.concatenate(hashes)), numbers)

    def resolve(self, ids: Sequence[str]) -> Ints:
        """The number of the entity that answers for each id, or -1."""
        hashes = text_hashes(ids)
        return self.replacements.of_ids(hashes, self.find(hashes))

    def find(self, id_hashes: Ints) -> Ints:
        """The number of each id, or -1."""
        rows = np.array(_answers(shard.call(Shard.find, id_hashes) for shard in self._shards))
        numbers: Ints = np.where(rows < 0, -1, rows + self._firsts[:-1, None]).max(axis=0)
        return numbers
