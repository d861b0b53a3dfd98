"""Whether the knowledge base relates the candidate to the likely entities of nearby mentions."""

import numpy as np

from mel_ray.ragged import Ragged
from mel_ray.ranking.features.bags import Matrix, bag_matrix, unit_rows
from mel_ray.ranking.features.columns import Features, named
from mel_ray.ranking.features.open_pairs import OpenPairs


def relation_features(pairs: OpenPairs) -> Features:
    near, far = pairs.neighbour_entities
    related, ids = Ragged.of_arrow(pairs.table["related"]), pairs.table["id_hash"].to_numpy()
    vocabulary = np.union1d(ids, related.values)
    lists = bag_matrix(related, vocabulary)
    points_to = lists @ bag_matrix(Ragged(ids, np.arange(len(ids) + 1)), vocabulary).T
    adjacent = Matrix(points_to + points_to.T).sign()
    columns = {
        "near": np.log1p(pairs.dot(near, adjacent)),
        "far": np.log1p(pairs.dot(far, adjacent)) / 2,
        "far_share": np.log1p(pairs.dot(far.minimum(1), adjacent)) / np.log(related.lengths()[pairs.rows] + 2),
        "in_common": np.log1p(pairs.dot(far @ unit_rows(lists), unit_rows(lists))),
    }
    return Features(named("relations", columns))
