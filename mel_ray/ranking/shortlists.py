"""The candidates that a mention's text alone brings up, worked out once for each distinct text."""

from collections.abc import Sequence
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from mel_ray.data.links import SOURCE_BITS
from mel_ray.data.ragged import Floats, Ints, Ragged, offsets_of
from mel_ray.dense.encoder import Encoder
from mel_ray.dense.quantised import Vectors, as_vectors
from mel_ray.dense.tokens import readable_name
from mel_ray.index.catalog import Catalog
from mel_ray.index.shard import Hits, Surfaces, TermQuery, VectorQuery
from mel_ray.names import terms
from mel_ray.names.keys import native_key, roman_key, script_of, without_prefixes
from mel_ray.names.postings import WeightedTerms
from mel_ray.names.spelling import Spelling, SpellingModel

_CACHED_SURFACES = 20_000
_SURFACE_CHARACTERS = 400
_POSTINGS_A_QUERY = 8000
_TAKEN = {"exact": 32, "variant": 6, "grams": 8, "words": 6, "spelling": 16}

Halves = NDArray[np.float16]


class Surface(NamedTuple):
    text: str
    native: str
    roman: str
    script: int

    @classmethod
    def of(cls, mention: str) -> "Surface":
        native = native_key(mention)
        return cls(readable_name(mention[:_SURFACE_CHARACTERS]), native, roman_key(native), script_of(native))


class Shortlist(NamedTuple):
    surface: Surface
    spelling: Halves
    name: Halves
    entities: Ints
    sources: Ints
    features: Halves


class Proposals(NamedTuple):
    """Pairs of a query and an entity, each with the bits of the sources that proposed it."""

    owners: Ints
    entities: Ints
    sources: Ints

    @classmethod
    def of(cls, source: str, owners: Ints, entities: Ints) -> "Proposals":
        found = entities >= 0
        return cls(owners[found], entities[found], np.full(found.sum(), SOURCE_BITS[source]))

    @classmethod
    def of_hits(cls, source: str, hits: Hits, asked: NDArray[np.bool_]) -> "Proposals":
        owners = np.repeat(np.arange(len(asked)), hits.entities.shape[1])
        return cls.of(source, owners, np.where(asked[:, None], hits.entities, -1).ravel())

    @classmethod
    def union(cls, parts: Sequence["Proposals"], entity_count: int) -> tuple["Proposals", Ints]:
        """Distinct pairs in order, and where each first stood in the parts joined."""
        owners, entities, sources = map(np.concatenate, zip(*parts, strict=True))
        _, firsts, places = np.unique(owners * entity_count + entities, return_index=True, return_inverse=True)
        joined = np.zeros(len(firsts), np.int64)
        np.bitwise_or.at(joined, places, sources)
        return cls(owners[firsts], entities[firsts], joined), firsts


def term_queries(catalog: Catalog, surfaces: Sequence[Surface]) -> dict[str, TermQuery]:
    natives, romans = [one.native for one in surfaces], [one.roman for one in surfaces]
    sizes: Floats = np.array([len(roman) + 1 for roman in romans], np.float32)
    any_size = np.zeros_like(sizes)
    whole = Ragged(terms.whole_terms(natives), np.arange(len(natives) + 1))
    queries = {"exact": TermQuery(WeightedTerms(whole, np.ones_like(sizes)), any_size, _TAKEN["exact"])}
    for source, found, size in (
        ("variant", terms.variants(romans, of_entities=False), any_size),
        ("grams", terms.grams(natives, romans), sizes),
        ("words", terms.name_words(romans), 8 * sizes),
    ):
        counts = catalog.count(found.values)
        queries[source] = TermQuery(
            WeightedTerms.rarest(found, counts, catalog.names, _POSTINGS_A_QUERY), size, _TAKEN[source]
        )
    return queries


class Shortlister:
    def __init__(self, catalog: Catalog, spelling: SpellingModel, encoder: Encoder | None, dense_k: int) -> None:
        self.catalog, self.encoder, self.dense_k, self.spelling = catalog, encoder, dense_k, spelling
        self._cache: LRUCache[str, Shortlist] = LRUCache(_CACHED_SURFACES)

    def __call__(self, mentions: Sequence[str]) -> list[Shortlist]:
        known = {text: self._cache[text] for text in mentions if text in self._cache}
        if new := [text for text in dict.fromkeys(mentions) if text not in known]:
            made = dict(zip(new, self._look_up(self._detached(list(map(Surface.of, new)))), strict=True))
            self._cache.update(made)
            known |= made
        return [known[text] for text in mentions]

    def compare(self, shortlists: Sequence[Shortlist], owners: Ints, entities: Ints) -> Halves:
        """The name features of candidates that came from elsewhere."""
        needed, queries = np.unique(owners, return_inverse=True)
        surfaces, spellings, names, *_ = zip(*(shortlists[owner] for owner in needed), strict=True)
        described = self._describe(surfaces, np.stack(spellings), np.stack(names))
        return self.catalog.compare(entities, queries, described).astype(np.float16)

    def _detached(self, surfaces: list[Surface]) -> list[Surface]:
        """A prefix is dropped only where the knowledge base has the name without it, and not with it."""
        stems = {one.native: without_prefixes(one.native) for one in surfaces}
        keys = [key for native, own in stems.items() if own for key in (native, *own)]
        known = set(compress(keys, self.catalog.count(terms.whole_terms(keys)))) if keys else set()
        found = (
            next((key for key in (one.native, *stems[one.native]) if key in known), one.native) for one in surfaces
        )
        return [one if key == one.native else Surface.of(key) for one, key in zip(surfaces, found, strict=True)]

    def _describe(self, surfaces: Sequence[Surface], spellings: Halves, names: Halves) -> Surfaces:
        romans = [surface.roman for surface in surfaces]
        words, letters = terms.name_words(romans), Ragged.of_code_points(romans)
        rarity = np.log1p(self.catalog.names / (self.catalog.count(words.values) + 1)) / np.log1p(self.catalog.names)
        return Surfaces(
            letters=Ragged(letters.values.astype(np.uint8), letters.offsets),
            exact=terms.whole_terms([surface.native for surface in surfaces]),
            scripts=np.array([surface.script for surface in surfaces], np.uint8),
            word_rarity=Ragged(rarity.astype(np.float32), words.offsets),
            spellings=spellings.astype(np.float32),
            names=names.astype(np.float32) if self.encoder else None,
        )

    def _name_vectors(self, surfaces: Sequence[Surface]) -> Vectors:
        if self.encoder is None:
            return np.zeros((len(surfaces), 0), np.float32)
        return as_vectors(self.encoder.names([one.text if one.roman else "" for one in surfaces]))

    def _look_up(self, surfaces: list[Surface]) -> list[Shortlist]:
        spellings = as_vectors(self.spelling.encode([Spelling(one.roman, one.script) for one in surfaces]))
        halves = spellings.astype(np.float16), self._name_vectors(surfaces).astype(np.float16)
        described = self._describe(surfaces, *halves)
        queries: dict[str, TermQuery | VectorQuery] = dict(term_queries(self.catalog, surfaces))
        queries["spelling"] = VectorQuery("spellings", described.spellings, _TAKEN["spelling"])
        if described.names is not None:
            queries["dense"] = VectorQuery("names", described.names, self.dense_k)
        readable = np.array([bool(one.native) for one in surfaces])
        hits = zip(queries, self.catalog.search(list(queries.values())), strict=True)
        found, _ = Proposals.union([Proposals.of_hits(*one, readable) for one in hits], self.catalog.entities)
        features = self.catalog.compare(found.entities, found.owners, described).astype(np.float16)
        offsets = offsets_of(np.bincount(found.owners, minlength=len(surfaces)))
        # Copies, so that one cached surface does not keep its whole batch alive.
        rows = (slice(*bounds) for bounds in pairwise(offsets))
        return [
            Shortlist._make(
                (surface, *map(np.copy, (spelling, name, found.entities[own], found.sources[own], features[own])))
            )
            for surface, spelling, name, own in zip(surfaces, *halves, rows, strict=True)
        ]
