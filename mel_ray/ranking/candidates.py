"""The candidates of every mention in a batch of documents."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from mel_ray.data.documents import Document, Mention
from mel_ray.data.ragged import Floats, Ints, offsets_of, places_in_rows, row_maxima, row_sums
from mel_ray.dense.encoder import Encoder
from mel_ray.dense.quantised import Vectors, as_vectors
from mel_ray.index.shard import NAME_FEATURES, VectorQuery
from mel_ray.names.terms import whole_terms
from mel_ray.ranking.priors import Priors
from mel_ray.ranking.shortlists import Proposals, Shortlist, Shortlister, Surface

_DESCRIBED_BY = ("id", "id_hash", "name", "fame", "described", "types", "related", "name_words", "text_words")
_FROM_A_FULL_NAME = 2


@dataclass(frozen=True, kw_only=True)
class Candidates:
    """A *pair* is a mention and one of its candidates. Pairs are in the order of their mentions."""

    documents: Sequence[Document]
    mentions: list[Mention]
    mention_documents: Ints
    surfaces: list[Surface]
    surface_terms: Ints
    full_names: Ints
    """For each mention, an earlier one that it seems to shorten, or -1."""
    contexts: tuple[Vectors, Vectors] | None
    """Present if they were needed to retrieve."""
    priors: Priors | None = None

    owners: Ints
    entities: Ints
    sources: Ints
    name_features: NDArray[np.float16]
    table: pa.Table
    """The distinct entities."""
    rows: Ints
    """Each pair's row in `table`."""

    @cached_property
    def offsets(self) -> Ints:
        return offsets_of(np.bincount(self.owners, minlength=len(self.mentions)))

    def name_feature(self, name: str) -> Floats:
        return self.name_features[:, NAME_FEATURES.index(name)].astype(np.float32)

    def column(self, name: str) -> NDArray[Any]:
        values: NDArray[Any] = self.table[name].to_numpy()[self.rows]
        return values

    def maxima(self, values: NDArray[Any]) -> Floats:
        return row_maxima(values, self.offsets)

    def sums(self, values: NDArray[Any]) -> Floats:
        return row_sums(values, self.owners, len(self.mentions))

    def places(self, values: NDArray[Any]) -> Ints:
        return places_in_rows(values, self.owners, self.offsets)


def likeness(name_features: NDArray[np.float16]) -> Floats:
    """A rough name match, for choices that come before the ranker."""
    exact, trimmed, ratio, spelling = (
        name_features[:, NAME_FEATURES.index(name)].astype(np.float32)
        for name in ("exact", "exact_trimmed", "ratio", "spelling_cosine")
    )
    rough: Floats = np.maximum(np.maximum(exact, trimmed), (ratio + 2 * spelling) / 3)
    return rough


def find_full_names(surfaces: Sequence[Surface], documents: Sequence[int]) -> Ints:
    """The latest longer name that holds a mention's last word, or has it as its acronym."""
    full_names = np.full(len(surfaces), -1)
    latest: dict[tuple[int, str], int] = {}
    for number, (surface, document) in enumerate(zip(surfaces, documents, strict=True)):
        words = surface.native.split()
        earlier = latest.get((document, words[-1]), -1) if words else -1
        if earlier >= 0 and len(words) <= 2 and len(surfaces[earlier].native) > len(surface.native):
            full_names[number] = earlier
        elif len(words) > 1:
            acronyms = ["".join(word[0] for word in words if len(word) > shortest) for shortest in (0, 3)]
            latest.update({(document, word): number for word in words + acronyms if len(word) > 1})
    return full_names


def read_contexts(
    encoder: Encoder, documents: Sequence[Document], wanted: NDArray[np.bool_]
) -> tuple[Vectors, Vectors]:
    """The two context vectors of each wanted mention."""
    flags = iter(wanted.tolist())
    spans = [[(one.start, one.end) for one in document.mentions or () if next(flags)] for document in documents]
    with torch.no_grad():
        own, around = encoder.mentions([document.text for document in documents], spans)
    return as_vectors(own), as_vectors(around)


def _inherited(found: Proposals, features: NDArray[np.float16], full_names: Ints) -> Proposals:
    offsets = offsets_of(np.bincount(found.owners, minlength=len(full_names)))
    places = places_in_rows(likeness(features), found.owners, offsets)
    best = np.full((len(full_names) + 1, _FROM_A_FULL_NAME), -1)
    top = places < _FROM_A_FULL_NAME
    best[found.owners[top], places[top]] = found.entities[top]
    return Proposals.of("document", np.repeat(np.arange(len(full_names)), _FROM_A_FULL_NAME), best[full_names].ravel())


def _listed(shortlists: list[Shortlist]) -> tuple[Proposals, NDArray[np.float16]]:
    owners = np.repeat(np.arange(len(shortlists)), [len(one.entities) for one in shortlists])
    entities, sources, features = map(np.concatenate, zip(*(one[3:] for one in shortlists), strict=True))
    return Proposals(owners, entities, sources), features


def gather_candidates(documents: Sequence[Document], shortlister: Shortlister, priors: Priors | None) -> Candidates:
    """The documents must hold at least one mention."""
    catalog, encoder = shortlister.catalog, shortlister.encoder
    located = [(number, one) for number, document in enumerate(documents) for one in document.mentions or ()]
    shortlists = shortlister([documents[number].surface(one) for number, one in located])
    surfaces = [one.surface for one in shortlists]
    surface_terms = whole_terms([one.native for one in surfaces])
    full_names = find_full_names(surfaces, [number for number, _ in located])
    by_name, features = _listed(shortlists)
    proposals = [by_name, _inherited(by_name, features, full_names)]
    if priors is not None:
        owners, hashes = priors.usual_entities(surface_terms)
        proposals.append(Proposals.of("prior", owners, catalog.find(hashes)))
    contexts = None
    if encoder is not None and encoder.reading.trained:
        contexts = read_contexts(encoder, documents, np.ones(len(located), bool))
        (hits,) = catalog.search([VectorQuery("entities", contexts[0], shortlister.dense_k)])
        proposals.append(Proposals.of_hits("context", hits, np.array([bool(one.roman) for one in surfaces])))
    pairs, firsts = Proposals.union(proposals, catalog.entities)
    if (new := firsts >= len(features)).any():
        firsts[new] = len(features) + np.arange(new.sum())
        features = np.concatenate([features, shortlister.compare(shortlists, pairs.owners[new], pairs.entities[new])])
    distinct, rows = np.unique(pairs.entities, return_inverse=True)
    return Candidates(
        documents=documents,
        mentions=[one for _, one in located],
        mention_documents=np.array([number for number, _ in located]),
        surfaces=surfaces,
        surface_terms=surface_terms,
        full_names=full_names,
        contexts=contexts,
        priors=priors,
        **pairs._asdict(),
        name_features=features[firsts],
        table=catalog.describe(distinct, _DESCRIBED_BY),
        rows=rows,
    )
