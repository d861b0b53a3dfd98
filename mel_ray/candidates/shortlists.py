"""The candidates that a mention's text alone retrieves, cached for each distinct text."""

from collections.abc import Sequence
from itertools import pairwise
from threading import Lock
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from mel_ray.candidates.retrievers import retrieve
from mel_ray.candidates.surfaces import Surface, surfaces_of
from mel_ray.encoder.encoder import Encoder
from mel_ray.encoder.tokens import readable_name
from mel_ray.index.shard import SurfaceArrays, TermQuery
from mel_ray.index.sharded import ShardedIndex
from mel_ray.index.vectors.quantised import Vectors, as_vectors
from mel_ray.names import terms
from mel_ray.names.name_model import NameModel, Spelling
from mel_ray.progress import StageTimer
from mel_ray.ragged import Halves, Ints, Ragged, offsets_of
from mel_ray.records.entities import unqualified

_CACHED_SURFACES = 20_000
# A shorter name may match by chance.
_TELLING_LETTERS = 6


class Shortlist(NamedTuple):
    surface: Surface
    spelling_vector: Halves
    name_vector: Halves
    entities: Ints
    sources: Ints
    name_features: Halves
    chance_cosine: float
    """Of `name_vector` with a random entity's name."""


class Shortlists:
    def __init__(
        self, index: ShardedIndex, name_model: NameModel, encoder: Encoder | None, dense_k: int, timer: StageTimer
    ) -> None:
        self._index, self._name_model, self._encoder = index, name_model, encoder
        self._dense_k, self._timer = dense_k, timer
        self._cache: LRUCache[str, Shortlist] = LRUCache(_CACHED_SURFACES)
        self._lock = Lock()

    def __call__(self, texts: Sequence[str]) -> list[Shortlist]:
        with self._lock:
            known = {text: self._cache[text] for text in texts if text in self._cache}
        if new := [text for text in dict.fromkeys(texts) if text not in known]:
            surfaces = surfaces_of(self._index, new)
            made = dict(zip(new, self._look_up(surfaces), strict=True))
            with self._lock:
                self._cache.update(made)
            known |= made
        return [known[text] for text in texts]

    def name_features(self, shortlists: Sequence[Shortlist], mention_index: Ints, entities: Ints) -> Halves:
        """For pairs that are on no shortlist."""
        mentions, queries = np.unique(mention_index, return_inverse=True)
        needed = [shortlists[mention] for mention in mentions]
        arrays = self._arrays(
            [shortlist.surface for shortlist in needed],
            np.stack([shortlist.spelling_vector for shortlist in needed]),
            np.stack([shortlist.name_vector for shortlist in needed]),
        )
        return self._compare(entities, queries, arrays)

    def _compare(self, entities: Ints, queries: Ints, arrays: SurfaceArrays) -> Halves:
        with self._timer("compare names"):
            return self._index.compare(entities, queries, arrays).astype(np.float16)

    def _arrays(self, surfaces: Sequence[Surface], spellings: Halves, names: Halves) -> SurfaceArrays:
        romans, index = [surface.roman for surface in surfaces], self._index
        words, letters = terms.name_words(romans), Ragged.of_code_points(romans)
        whole = Ragged.of_code_points([surface.whole_roman for surface in surfaces])
        idf = np.log1p(index.names / (index.count(words.values) + 1)) / np.log1p(index.names)
        return SurfaceArrays(
            letters=Ragged(letters.values.astype(np.uint8), letters.offsets),
            exact=terms.whole_terms([surface.native for surface in surfaces]),
            scripts=np.array([surface.script for surface in surfaces], np.uint8),
            word_rarity=Ragged(idf.astype(np.float32), words.offsets),
            whole_letters=Ragged(whole.values.astype(np.uint8), whole.offsets),
            han=terms.han_characters([surface.native for surface in surfaces]),
            rarity=index.rarity,
            spellings=spellings.astype(np.float32),
            names=names.astype(np.float32) if self._encoder else None,
        )

    def _named_entities(self, surfaces: Sequence[Surface]) -> Ints:
        """For each surface, an entity whose name's vector can stand for its own, or -1.

        That is one with this very name, or the only one that is known by it.
        """
        (hits,) = self._index.search(
            [TermQuery.of_single_terms(terms.whole_terms([one.native for one in surfaces]), 2)]
        )
        first, second = hits.entities.T
        names = self._index.rows_of(first, ["name"])["name"].fill_null("").to_pylist()
        same = [readable_name(unqualified(name)) == one.text for name, one in zip(names, surfaces, strict=True)]
        # "Austin" matches "Austin, Texas", whose vector is not that of "Austin".
        telling = [
            len(one.roman) >= _TELLING_LETTERS and ", " not in name for name, one in zip(names, surfaces, strict=True)
        ]
        return np.where((second < 0) & telling | same, first, -1)

    def _name_vectors(self, surfaces: Sequence[Surface]) -> Vectors:
        if self._encoder is None:
            return np.zeros((len(surfaces), 0), np.float32)
        entities = self._named_entities(surfaces)
        stored = (entities >= 0) & [bool(surface.roman) for surface in surfaces]
        texts = [one.text if one.roman and not own else "" for one, own in zip(surfaces, stored, strict=True)]
        vectors = as_vectors(self._encoder.names(texts))
        vectors[stored] = self._index.name_vectors(entities[stored])
        return vectors

    def _look_up(self, surfaces: list[Surface]) -> list[Shortlist]:
        with self._timer("name model"):
            written = [Spelling(surface.roman, surface.script) for surface in surfaces]
            spellings = as_vectors(self._name_model.encode(written)).astype(np.float16)
        with self._timer("encode names"):
            names = self._name_vectors(surfaces).astype(np.float16)
        arrays = self._arrays(surfaces, spellings, names)
        with self._timer("search"):
            pairs = retrieve(self._index, surfaces, arrays, self._dense_k)
        features = self._compare(pairs.entities, pairs.mention_index, arrays)
        offsets = offsets_of(np.bincount(pairs.mention_index, minlength=len(surfaces)))
        slices = (slice(*bounds) for bounds in pairwise(offsets))
        background = self._index.background.names if self._encoder else names[:0]
        chances = (
            arrays.names @ background.sum(0) / (len(background) + 1)
            if arrays.names is not None
            else np.zeros(len(names))
        )
        # Copies, so that one cached surface does not keep its whole batch alive.
        return [
            Shortlist(
                surface,
                spelling.copy(),
                name.copy(),
                pairs.entities[rows].copy(),
                pairs.sources[rows].copy(),
                features[rows].copy(),
                chance,
            )
            for surface, spelling, name, rows, chance in zip(
                surfaces, spellings, names, slices, chances.tolist(), strict=True
            )
        ]
