"""All shards as one knowledge base: fan-out and merge. An entity's number is its position in all of them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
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
    return Hits.best_of(entities, np.hstack([hits.scores for hits in shard_hits]), shard_hits[0].scores.shape[1])


def _split(numbers: Ints, firsts: Ints) -> list[tuple[Ints, Ints]]:
    """For each run between two of `firsts`, the positions in `numbers` that it holds, and its rows for them."""
    runs = np.searchsorted(firsts, numbers, side="right").astype(np.int16)
    order = np.argsort(runs, kind="stable")
    held = np.split(order, np.bincount(runs, minlength=len(firsts)).cumsum())[1 : len(firsts)]
    return [(positions, numbers[positions] - first) for positions, first in zip(held, firsts, strict=False)]


class ShardedIndex:
    def __init__(self, version: IndexVersion, shards: Sequence[ShardClient], folders: Sequence[Path] = ()) -> None:
        """`folders` are the shards', if this node has them."""
        self._shared = version.open_shared(folders)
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
        return cls(version, list(map(MappedShard, shards)), [shard.folder for shard in shards])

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
        return _split(entities, self._firsts)

    def _by_row(self, method: Callable[..., Floats], entities: Ints, *alike: Ints, **shared: object) -> Floats:
        """Each shard is asked for its own entities, and given its share of the arrays that are `alike`."""
        split = self.split(entities)
        calls = (
            shard.call(method, rows, *(values[positions] for values in alike), **shared)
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
        pending, firsts = [shard.call(Shard.search, queries) for shard in self._shards], self._firsts[:-1].tolist()
        shared = [
            [self._search_shared(one)] if self._shared and isinstance(one, VectorQuery) else [] for one in queries
        ]
        by_query = zip(shared, zip(*_answers(pending), strict=True), strict=True)
        return [merge_hits([*common, *own], [0] * len(common) + firsts) for common, own in by_query]

    @cached_property
    def _removed(self) -> int:
        return sum(_answers(shard.call(Shard.removed) for shard in self._shards))

    def _search_shared(self, query: VectorQuery) -> Hits:
        """One search for all shards. Each then scores just the rows that it holds."""
        assert self.version.manifest.shared is not None
        rows = self._shared[query.kind].search(query.vectors, query.rows_wanted(self._removed))
        split = _split(rows.ravel(), offsets_of(self.version.manifest.shared.vectors[query.kind]))
        calls = (
            shard.call(Shard.rescore, own, positions // rows.shape[1], query)
            for shard, (positions, own) in zip(self._shards, split, strict=False)
        )
        entities, scores = np.full(rows.size, -1), np.zeros(rows.size, np.float32)
        for (positions, _), (own, scored), first in zip(split, _answers(calls), self._firsts, strict=False):
            entities[positions], scores[positions] = np.where(own < 0, -1, own + first), scored
        return Hits.best_of(entities.reshape(rows.shape), scores.reshape(rows.shape), query.k)

    def compare(self, entities: Ints, queries: Ints, surfaces: SurfaceArrays) -> Floats:
        return self._by_row(Shard.compare, entities, queries, surfaces=surfaces)

    def context_cosines(self, entities: Ints, queries: Ints, spans: Vectors, windows: Vectors) -> Floats:
        return self._by_row(Shard.context_cosines, entities, queries, spans=spans, windows=windows)

    def name_vectors(self, entities: Ints) -> Vectors:
        return self._by_row(Shard.name_vectors, entities)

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
