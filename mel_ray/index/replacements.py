"""`same_as`: which entity answers for another. Both stay in the index, so each is still found by its own names."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mel_ray.ragged import Ints


def _looked_up(keys: Ints, values: Ints, wanted: Ints, otherwise: Ints) -> Ints:
    if not len(keys):
        return otherwise
    positions = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return np.where(keys[positions] == wanted, values[positions], otherwise)


class Replacements(NamedTuple):
    entities: Ints
    answering: Ints
    id_hashes: Ints
    """Of all ids in `same_as`, also those of no entity."""
    listing: Ints

    @classmethod
    def of(cls, id_hashes: Ints, listed: Ints, listing: Ints) -> "Replacements":
        """Of entities that are joined in any way, the first that no other lists answers; in a circle, the first."""
        present = listed >= 0
        entities, ends = np.unique([listing[present], listed[present]], return_inverse=True)
        graph = coo_array((np.ones(present.sum()), tuple(ends.reshape(2, -1))), (len(entities),) * 2)
        groups = connected_components(graph, directed=False)[1]
        order = np.lexsort((np.isin(entities, listed), groups))
        heads = entities[order[np.unique(groups[order], return_index=True)[1]]]
        hashes, firsts = np.unique(id_hashes, return_index=True)
        return cls(entities, heads[groups], hashes, listing[firsts])

    def of_entities(self, entities: Ints) -> Ints:
        return _looked_up(self.entities, self.answering, entities, entities)

    def of_ids(self, id_hashes: Ints, found: Ints) -> Ints:
        return self.of_entities(np.where(found < 0, _looked_up(self.id_hashes, self.listing, id_hashes, found), found))
