"""The pairs that the first pass left open, with what the features of reranking share."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mel_ray.candidates.batch import Candidates
from mel_ray.candidates.contexts import ContextVectors
from mel_ray.index.sharded import ShardedIndex
from mel_ray.ragged import Floats, Ints, Ragged, ranges, row_sums
from mel_ray.ranking.features.bags import Matrix, sparse_matrix

# A fixed reach keeps the work linear in a document's length.
_NEIGHBOURS = 40
_NEAR_CHARACTERS = 80
_MIN_PROBABILITY = 0.05


class Reaches(NamedTuple):
    """A row for each mention."""

    near: Matrix
    """Weighted by distance."""
    far: Matrix
    """All alike."""


class OpenPairs:
    def __init__(
        self,
        candidates: Candidates,
        index: ShardedIndex,
        chosen: Ints,
        probability: Floats,
        contexts: ContextVectors | None,
    ) -> None:
        """`chosen` are positions among all pairs, and `probability` is what the first pass gave each of them."""
        self.candidates, self.index, self.chosen = candidates, index, chosen
        self.probability, self.contexts = probability, contexts
        distinct, self.rows = np.unique(candidates.rows[chosen], return_inverse=True)
        self.mention_index, self.table = candidates.mention_index[chosen], candidates.table.take(distinct)

    @cached_property
    def linked(self) -> Floats:
        """Each mention's probability of having an entity among its candidates."""
        return row_sums(self.probability, self.mention_index, len(self.candidates.mentions))

    @cached_property
    def resolved(self) -> Matrix:
        """Mentions by entities: the first pass's probabilities, without the small ones."""
        likely, shape = self.probability >= _MIN_PROBABILITY, (len(self.candidates.mentions), len(self.table))
        return sparse_matrix(self.probability[likely], self.mention_index[likely], self.rows[likely], shape)

    @cached_property
    def neighbours(self) -> Reaches:
        """Mentions by mentions: those around each one that are written differently."""
        candidates = self.candidates
        count, documents, terms = len(candidates.mentions), candidates.document_index, candidates.surface_terms
        numbers = np.arange(count)
        first = np.maximum(np.searchsorted(documents, documents), numbers - _NEIGHBOURS)
        lengths = np.minimum(np.searchsorted(documents, documents, side="right"), numbers + _NEIGHBOURS + 1) - first
        rows, columns = np.repeat(numbers, lengths), ranges(first, lengths)
        other = terms[rows] != terms[columns]
        rows, columns = rows[other], columns[other]
        starts = np.array([mention.start for mention in candidates.mentions])
        closeness = 1 / (1 + (np.abs(starts[rows] - starts[columns]) / _NEAR_CHARACTERS) ** 2)
        return Reaches(*(sparse_matrix(weights, rows, columns, (count, count)) for weights in (closeness, 1.0)))

    @cached_property
    def neighbour_entities(self) -> Reaches:
        """Mentions by entities: the expected count of each entity among the neighbours."""
        return Reaches(*(neighbours @ self.resolved for neighbours in self.neighbours))

    def pick(self, by_mention: Matrix, mention_index: Ints | None = None) -> Floats:
        """Each pair's entry in a matrix of mentions by entities."""
        return self.dot(by_mention, sparse.eye_array(len(self.table), format="csr"), mention_index)

    def products(self, by_mention: Matrix, by_entity: Matrix, mention_index: Ints | None = None) -> Ragged:
        """For each pair, the elementwise product of its mention's row with its entity's."""
        by_pair = by_entity[self.rows]
        entries = by_pair.tocoo()
        by_mention.sort_indices()
        rows = (self.mention_index if mention_index is None else mention_index)[entries.row]
        return Ragged(by_mention[rows, entries.col] * entries.data if entries.nnz else entries.data, by_pair.indptr)

    def dot(self, by_mention: Matrix, by_entity: Matrix, mention_index: Ints | None = None) -> Floats:
        if not by_mention.nnz:  # As for the cells of a table, which have neither context nor neighbours.
            return np.zeros(len(self.rows), np.float32)
        products = self.products(by_mention, by_entity, mention_index)
        return row_sums(products.values, products.row_index(), len(self.rows))
