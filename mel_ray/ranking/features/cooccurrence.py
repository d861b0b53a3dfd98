"""Whether the labelled text named the candidate together with the likely entities of nearby mentions."""

import numpy as np
from scipy import sparse

from mel_ray.ragged import row_maxima, row_sums
from mel_ray.ranking.features.bags import Matrix, bag_matrix
from mel_ray.ranking.features.columns import Features, named
from mel_ray.ranking.features.open_pairs import OpenPairs

_GROUP = "company"


def cooccurrence_features(pairs: OpenPairs) -> Features:
    if (priors := pairs.candidates.priors) is None:
        names = (f"{reach}_{measure}" for reach in ("near", "far") for measure in ("best", "mean", "share"))
        return Features(named(_GROUP, dict.fromkeys(names, np.zeros(len(pairs.rows), np.float32))))
    found = priors.passages_of(pairs.table["id_hash"].to_numpy())
    passages, counts = bag_matrix(found, np.unique(found.values)), np.maximum(found.lengths(), 1)
    # An entity that is named everywhere says little about a passage.
    weighted = sparse.diags_array(counts**-0.5) @ passages
    columns = {}
    for reach, entities in pairs.neighbour_entities._asdict().items():
        overlap = Matrix(entities.minimum(1) @ weighted)
        scores = pairs.products(overlap, passages)
        best = row_maxima(scores.values, scores.offsets)
        columns[f"{reach}_best"] = np.log1p(best)
        columns[f"{reach}_mean"] = np.log1p(row_sums(scores.values, scores.row_index(), len(best)) / counts[pairs.rows])
        columns[f"{reach}_share"] = best / (row_maxima(overlap.data, overlap.indptr)[pairs.mention_index] + 0.2)
    return Features(named(_GROUP, columns))
