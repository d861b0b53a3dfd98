"""Evidence that no candidate is right."""

import numpy as np

from mel_ray.candidates.batch import Candidates
from mel_ray.ragged import Columns
from mel_ray.ranking.features.columns import Features, named
from mel_ray.ranking.features.open_pairs import OpenPairs


def candidate_set_features(candidates: Candidates) -> Features:
    columns: Columns = {
        "best_match": candidates.maxima(candidates.similarity),
        "any_exact": candidates.maxima(candidates.name_feature("exact")),
        "namesakes": np.log1p(candidates.sums(candidates.namesakes)) / 2,
    }
    return Features(mentions=named("nil", columns))


def unlinked_neighbour_features(pairs: OpenPairs) -> Features:
    neighbours = pairs.neighbours.far
    count = neighbours.sum(axis=1)
    columns = {"neighbours": np.log1p(count) / 4, "neighbours_unlinked": neighbours @ (1 - pairs.linked) / (count + 3)}
    return Features(mentions=named("nil", columns))
