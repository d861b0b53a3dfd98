"""Candidate generation: each surface's shortlist, and what the document, the priors and the context add to it."""

from collections.abc import Mapping, Sequence

import numpy as np

from mel_ray.candidates.batch import Candidates, name_feature, name_similarity
from mel_ray.candidates.contexts import encode_contexts
from mel_ray.candidates.full_names import find_full_names, inherited_pairs
from mel_ray.candidates.pairs import Pairs
from mel_ray.candidates.priors import Priors
from mel_ray.candidates.shortlists import Shortlist, Shortlists
from mel_ray.candidates.values import mention_values, pairs_by_values
from mel_ray.encoder.encoder import Encoder
from mel_ray.index.shard import VectorQuery
from mel_ray.index.sharded import ShardedIndex
from mel_ray.names.name_model import NameModel
from mel_ray.names.terms import whole_terms
from mel_ray.progress import StageTimer
from mel_ray.records.documents import Document

_ENTITY_COLUMNS = ("id", "id_hash", "name", "fame", "described", "types", "related", "name_words", "text_words")


class CandidateGenerator:
    def __init__(
        self, index: ShardedIndex, name_model: NameModel, encoder: Encoder | None, dense_k: int, timer: StageTimer
    ) -> None:
        self._index, self._encoder, self._dense_k, self._timer = index, encoder, dense_k, timer
        self._shortlists = Shortlists(index, name_model, encoder, dense_k, timer)

    def _shortlists_of(self, documents: Sequence[Document]) -> list[Shortlist]:
        """A defined abbreviation stands for its long form, unless the knowledge base knows it by itself alone."""
        written = [
            (document, document.surface(mention)) for document in documents for mention in document.mentions or ()
        ]
        shortlists = self._shortlists([text for _, text in written])
        defined = {
            n: document.definitions[text] for n, (document, text) in enumerate(written) if text in document.definitions
        }
        for number, long in zip(defined, self._shortlists(list(defined.values())), strict=True):
            if (
                name_feature(long.name_features, "exact").any()
                or not name_feature(shortlists[number].name_features, "exact_primary").any()
            ):
                shortlists[number] = long
        return shortlists

    def __call__(self, documents: Sequence[Document], priors: Priors | None, compared: Mapping[str, str]) -> Candidates:
        """The documents must hold at least one mention."""
        index, encoder = self._index, self._encoder
        mentions = [mention for document in documents for mention in document.mentions or ()]
        document_index = np.repeat(np.arange(len(documents)), [len(document.mentions or ()) for document in documents])
        shortlists = self._shortlists_of(documents)
        surfaces = [shortlist.surface for shortlist in shortlists]
        surface_terms = whole_terms([surface.native for surface in surfaces])
        full_names = find_full_names(surfaces, document_index.tolist())
        by_name = Pairs(
            np.repeat(np.arange(len(mentions)), [len(shortlist.entities) for shortlist in shortlists]),
            np.concatenate([shortlist.entities for shortlist in shortlists]),
            np.concatenate([shortlist.sources for shortlist in shortlists]),
        )
        features = np.concatenate([shortlist.name_features for shortlist in shortlists])

        similarity = name_similarity(features)
        proposals, contexts = [by_name, inherited_pairs(by_name, similarity, full_names)], None
        if values := mention_values(index, documents, compared):
            proposals += pairs_by_values(index, values, compared, by_name, similarity, surface_terms)
        if priors is not None:
            mention_index, id_hashes = priors.usual_entities(surface_terms)
            proposals.append(Pairs.of("prior", mention_index, index.find(id_hashes)))
        if encoder is not None and encoder.config.trained:
            with self._timer("encode contexts"):
                contexts = encode_contexts(encoder, documents, np.ones(len(mentions), bool))
            with self._timer("search"):
                (hits,) = index.search([VectorQuery("entities", contexts.spans, self._dense_k)])
            proposals.append(Pairs.of_hits("context", hits, np.array([bool(surface.roman) for surface in surfaces])))
        if len(index.replacements.entities):
            proposals += [own._replace(entities=index.replacements.of_entities(own.entities)) for own in proposals]

        pairs, feature_rows = Pairs.union(proposals, index.entities)
        if (new := feature_rows >= len(features)).any():
            feature_rows[new] = len(features) + np.arange(new.sum())
            more = self._shortlists.name_features(shortlists, pairs.mention_index[new], pairs.entities[new])
            features = np.concatenate([features, more])
        distinct, rows = np.unique(pairs.entities, return_inverse=True)
        return Candidates(
            documents=documents,
            priors=priors,
            mentions=mentions,
            document_index=document_index,
            surfaces=surfaces,
            surface_terms=surface_terms,
            full_names=full_names,
            contexts=contexts,
            chance_cosines=np.array([shortlist.chance_cosine for shortlist in shortlists], np.float32),
            **pairs._asdict(),
            name_features=features[feature_rows],
            rows=rows,
            table=index.describe(distinct, _ENTITY_COLUMNS + (("further", "text") if values else ())),
            values=values,
        )
