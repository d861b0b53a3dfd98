"""Bags of hashed terms as sparse matrices."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from mel_ray.ragged import Floats, Ints, Ragged

Matrix: TypeAlias = sparse.csr_array


def sparse_matrix(values: NDArray[np.generic] | float, rows: Ints, columns: Ints, shape: tuple[int, int]) -> Matrix:
    return Matrix((np.broadcast_to(values, rows.shape).astype(np.float32), (rows, columns)), shape=shape)


def bag_matrix(bags: Ragged, vocabulary: Ints, weights: Floats | None = None) -> Matrix:
    """A row for each bag, with those of its terms that are in the sorted `vocabulary`."""
    columns = np.searchsorted(vocabulary, bags.values)
    known = np.append(vocabulary, 0)[columns] == bags.values
    values = 1.0 if weights is None else weights[columns[known]]
    return sparse_matrix(values, bags.row_index()[known], columns[known], (len(bags.offsets) - 1, len(vocabulary)))


def unit_rows(matrix: Matrix) -> Matrix:
    return Matrix(sparse.diags_array(1 / np.maximum(np.sqrt(matrix.power(2).sum(axis=1)), 1)) @ matrix)
