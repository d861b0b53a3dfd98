"""What a user could write in ten lines: for each text, an entity and a score."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.feature_extraction.text import TfidfVectorizer

from mel_ray.index.shard import VectorQuery
from mel_ray.index.vectors.quantised import as_vectors
from mel_ray.linker import Linker
from mel_ray.records.entities import Entity

_TEXTS_AT_ONCE = 128


class Guesses(NamedTuple):
    entities: list[str | None]
    scores: np.ndarray


def _names(entities: Sequence[Entity], langs: set[str]) -> list[tuple[str, str]]:
    """Among namesakes, the most popular comes first, and then the one with the most names."""
    ranked = sorted(entities, key=lambda entity: (-(entity.popularity or 0), -len(entity.all_names())))
    return [
        (name, entity.id)
        for entity in ranked
        for name in dict.fromkeys(
            [entity.name, *entity.aliases, *(n for at in langs for n in entity.names.get(at, ()))]
        )
    ]


def exact_name(entities: Sequence[Entity], texts: Sequence[str], langs: set[str]) -> Guesses:
    by_name = {name.casefold(): entity for name, entity in reversed(_names(entities, langs))}
    found = [by_name.get(text.casefold()) for text in texts]
    return Guesses(found, np.array([entity is not None for entity in found], float))


def fitted_tf_idf(entities: Sequence[Entity], langs: set[str]) -> tuple[TfidfVectorizer, csr_matrix, tuple[str, ...]]:
    """The vectoriser, a matrix of grams by names, and each name's entity."""
    names, ids = zip(*_names(entities, langs), strict=True)
    vectoriser = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3), dtype=np.float32)
    return vectoriser, vectoriser.fit_transform(names).T.tocsr(), ids


def character_tf_idf(entities: Sequence[Entity], texts: Sequence[str], langs: set[str]) -> Guesses:
    vectoriser, by_gram, ids = fitted_tf_idf(entities, langs)
    queries = vectoriser.transform(texts)
    best, scores = [], []
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        cosines = (queries[start : start + _TEXTS_AT_ONCE] @ by_gram).toarray()
        best += cosines.argmax(1).tolist()
        scores += cosines.max(1).tolist()
    return Guesses([ids[number] for number in best], np.array(scores))


def nearest_name(linker: Linker, texts: Sequence[str]) -> Guesses:
    """With the linker's own encoder and the vectors in its index."""
    (hits,) = linker.index.search([VectorQuery("names", as_vectors(linker.encoder.names(texts)), 1)])
    distinct, rows = np.unique(hits.entities[:, 0], return_inverse=True)
    return Guesses(linker.index.describe(distinct, ["id"])["id"].take(rows).to_pylist(), hits.scores[:, 0])
