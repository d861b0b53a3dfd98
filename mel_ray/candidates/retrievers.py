"""The searches that find candidates for a surface."""

from collections.abc import Sequence

import numpy as np

from mel_ray.candidates.pairs import Pairs
from mel_ray.candidates.surfaces import Surface
from mel_ray.index.postings import WeightedTerms
from mel_ray.index.shard import SurfaceArrays, TermQuery, VectorQuery
from mel_ray.index.sharded import ShardedIndex
from mel_ray.names import terms
from mel_ray.ragged import Floats, Ragged, offsets_of

_POSTINGS_PER_QUERY = 8000
TOP_K = {"exact": 32, "variant": 6, "grams": 8, "words": 6, "spelling": 16}
_LONG_WORDS, _TOP_K_IF_LONG, _MAX_INNER_NAMESAKES = 5, 14, 50


def term_queries(index: ShardedIndex, surfaces: Sequence[Surface]) -> dict[str, TermQuery]:
    natives, romans = [surface.native for surface in surfaces], [surface.roman for surface in surfaces]
    sizes: Floats = np.array([len(roman) + 1 for roman in romans], np.float32)
    any_size = np.zeros_like(sizes)
    queries = {"exact": TermQuery.of_single_terms(terms.whole_terms(natives), TOP_K["exact"])}
    for source, found, size in (
        ("variant", terms.variants(romans, of_entities=False), any_size),
        ("grams", terms.grams(natives, romans), sizes),
        ("words", terms.name_words(romans), 8 * sizes),
    ):
        rarest = WeightedTerms.rarest(found, index.count(found.values), index.names, _POSTINGS_PER_QUERY)
        queries[source] = TermQuery(rarest, size, TOP_K[source])
    return queries


def _long_mention_queries(index: ShardedIndex, surfaces: Sequence[Surface]) -> list[TermQuery]:
    """An address or a title needs more candidates, from all of its words, and the names that stand inside it."""
    long = [surface.whole_roman.count(" ") + 1 >= _LONG_WORDS for surface in surfaces]
    if not any(long):
        return []
    natives = [surface.whole_native * is_long for surface, is_long in zip(surfaces, long, strict=True)]
    romans = [surface.whole_roman * is_long for surface, is_long in zip(surfaces, long, strict=True)]
    inner, lengths = terms.inner_names(natives)
    counts = index.count(inner.values)
    kept = (counts > 0) & (counts <= _MAX_INNER_NAMESAKES)
    inner = Ragged(inner.values[kept], offsets_of(np.bincount(inner.row_index()[kept], minlength=len(natives))))
    sizes = np.array([len(roman) + 1 for roman in romans], np.float32)
    queries = [TermQuery(WeightedTerms(inner, lengths[kept].astype(np.float32)), 0 * sizes, _TOP_K_IF_LONG)]
    for found in (terms.name_words(romans), terms.grams(natives, romans)):
        rarest = WeightedTerms.rarest(found, index.count(found.values), index.names, _POSTINGS_PER_QUERY)
        queries.append(TermQuery(rarest, sizes, _TOP_K_IF_LONG))
    return queries


def retrieve(index: ShardedIndex, surfaces: Sequence[Surface], arrays: SurfaceArrays, dense_k: int) -> Pairs:
    queries: dict[str, TermQuery | VectorQuery] = dict(term_queries(index, surfaces))
    queries["spelling"] = VectorQuery("spellings", arrays.spellings, TOP_K["spelling"])
    if arrays.names is not None:
        queries["dense"] = VectorQuery("names", arrays.names, dense_k)
    has_key = np.array([bool(surface.native) for surface in surfaces])
    for_long = _long_mention_queries(index, surfaces)
    sources = [*queries, *["words", "words", "grams"][: len(for_long)]]
    found = zip(sources, index.search([*queries.values(), *for_long]), strict=True)
    return Pairs.union([Pairs.of_hits(source, hits, has_key) for source, hits in found], index.entities)[0]
