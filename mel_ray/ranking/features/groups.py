"""Which function computes which groups of features. It runs only if the ranker names one of them."""

from collections.abc import Callable, Container, Mapping
from typing import TypeVar

from mel_ray.candidates.batch import Candidates
from mel_ray.ranking.features.columns import Features
from mel_ray.ranking.features.context import context_features
from mel_ray.ranking.features.cooccurrence import cooccurrence_features
from mel_ray.ranking.features.dense import dense_features
from mel_ray.ranking.features.full_names import full_name_features, inherited_features
from mel_ray.ranking.features.names import name_features
from mel_ray.ranking.features.nil import candidate_set_features, unlinked_neighbour_features
from mel_ray.ranking.features.open_pairs import OpenPairs
from mel_ray.ranking.features.popularity import popularity_features
from mel_ray.ranking.features.priors import prior_features
from mel_ray.ranking.features.relations import relation_features
from mel_ray.ranking.features.relative import meaning_features, overlap_features
from mel_ray.ranking.features.types import type_features
from mel_ray.ranking.features.words import word_features

Input = TypeVar("Input")
Stage = Mapping[Callable[[Input], Features], tuple[str, ...]]

CONTEXT_GROUPS = ("context_cosine", "context_dense", "context_fit")
FIRST_PASS: Stage[Candidates] = {
    name_features: ("name",),
    dense_features: ("dense", "cosine"),
    overlap_features: ("overlap",),
    meaning_features: ("meaning",),
    popularity_features: ("popularity",),
    type_features: ("type",),
    inherited_features: ("full_name",),
    candidate_set_features: ("nil",),
    prior_features: ("prior",),
}
RERANK: Stage[OpenPairs] = {
    relation_features: ("relations",),
    cooccurrence_features: ("company",),
    word_features: ("other_names", "context", "qualifier"),
    full_name_features: ("full_name",),
    unlinked_neighbour_features: ("nil",),
    context_features: CONTEXT_GROUPS,
}
ALL_GROUPS = frozenset(group for groups in (*FIRST_PASS.values(), *RERANK.values()) for group in groups)


def compute(stage: Stage[Input], given: Input, wanted: Container[str]) -> Features:
    features = Features()
    for function, groups in stage.items():
        if any(group in wanted for group in groups):
            features |= function(given)
    return features
