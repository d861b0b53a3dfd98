"""Rows of different lengths in two flat arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float32]
Halves = NDArray[np.float16]
Flags = NDArray[np.bool_]
Columns = dict[str, NDArray[Any]]


def offsets_of(lengths: Sequence[int] | NDArray[Any]) -> Ints:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


class Ragged(NamedTuple):
    """Row `n` is `values[offsets[n] : offsets[n + 1]]`."""

    values: NDArray[Any]
    offsets: Ints

    @classmethod
    def of_code_points(cls, texts: Sequence[str]) -> "Ragged":
        return cls(np.frombuffer("".join(texts).encode("utf-32-le"), np.uint32), offsets_of([len(t) for t in texts]))

    @classmethod
    def of_arrow(cls, lists: pa.Array | pa.ChunkedArray) -> "Ragged":
        array = lists.combine_chunks() if isinstance(lists, pa.ChunkedArray) else lists
        offsets = array.offsets.to_numpy().astype(np.int64)
        return cls(array.flatten().to_numpy(), offsets - offsets[0])

    def to_arrow(self) -> pa.Array:
        return pa.LargeListArray.from_arrays(self.offsets, self.values)

    def lengths(self) -> Ints:
        return np.diff(self.offsets)

    def row_index(self) -> Ints:
        """The row of each value."""
        return np.repeat(np.arange(len(self.offsets) - 1), self.lengths())


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """`arange(start, start + length)` for every pair, joined."""
    offsets = offsets_of(lengths)
    joined: Ints = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)
    return joined


def row_maxima(values: NDArray[Any], offsets: Ints, empty: float = 0) -> Floats:
    filled = offsets[1:] > offsets[:-1]
    maxima = np.full(len(filled), empty, np.float32)
    maxima[filled] = np.maximum.reduceat(values, offsets[:-1][filled])
    return maxima


def row_sums(values: NDArray[Any], row_index: Ints, rows: int) -> Floats:
    return np.bincount(row_index, values, rows).astype(np.float32)


def ranks_in_rows(values: NDArray[Any], row_index: Ints, offsets: Ints) -> Ints:
    """0 for the highest value of each row, 1 for the next; ties keep their order."""
    ranks = np.empty(len(values), np.int64)
    ranks[np.lexsort((-values, row_index))] = np.arange(len(values)) - offsets[row_index]
    return ranks
