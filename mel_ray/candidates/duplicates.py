"""Entities of one source that another source seems to have too."""

from collections.abc import Iterator

import numpy as np

from mel_ray.candidates.surfaces import Surface, other_writings
from mel_ray.index.shard import TermQuery
from mel_ray.index.sharded import ShardedIndex
from mel_ray.names.keys import native_key
from mel_ray.names.terms import whole_terms
from mel_ray.ragged import Ints
from mel_ray.records.entities import unqualified

HEADER = ("id", "name", "text", "other_id", "other_name", "other_text")
_NAMESAKES, _AT_ONCE = 6, 10_000


def likely_duplicates(index: ShardedIndex, sources: Ints) -> Iterator[tuple[str, ...]]:
    """Pairs in which one's name is a name of the other, unless `same_as` joins them. `sources` is by entity."""
    seen, same = set(), index.replacements.of_entities
    # Every pair has one that is not of the largest source.
    asked = np.flatnonzero(sources != np.bincount(sources).argmax())
    for entities in np.split(asked, range(_AT_ONCE, len(asked), _AT_ONCE)):
        names = index.describe(entities, ["name"])["name"].to_pylist()
        writings = [[name, *other_writings(name, Surface.of(name))] for name in map(unqualified, names)]
        terms = whole_terms([native_key(writing) for own in writings for writing in own])
        (hits,) = index.search([TermQuery.of_single_terms(terms, _NAMESAKES)])
        ours = np.repeat(np.repeat(entities, list(map(len, writings))), _NAMESAKES)
        others = hits.entities.ravel()
        kept = (others >= 0) & (sources[others] != sources[ours]) & (same(others) != same(ours))
        described = (index.rows_of(side[kept], ("id", "name", "text")).to_pylist() for side in (ours, others))
        for first, second in zip(*described, strict=True):
            if (pair := frozenset((first["id"], second["id"]))) not in seen:
                seen.add(pair)
                yield *first.values(), *second.values()
