"""Searching a FAISS index, and re-scoring its hits from the quantised vectors."""

from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import faiss
import numpy as np

from mel_ray.compiled import compiled
from mel_ray.index.vectors import gpu
from mel_ray.index.vectors.quantised import Codes, Vectors
from mel_ray.ragged import Floats, Ints

# Below its default threshold FAISS leaves BLAS out, and small batches run six times slower.
faiss.cvar.distance_compute_blas_threshold = 1


class SearchParams(NamedTuple):
    """Of a compressed index."""

    probes: int
    """Inverted lists searched."""
    depth: int
    """Hits that are re-scored for each one wanted."""


@compiled
def cosine(vector: Floats, code: Codes) -> np.float32:
    dot = square = np.float32(0)
    for dimension in range(len(code)):
        value = np.float32(code[dimension])
        dot += vector[dimension] * value
        square += value * value
    return np.float32(dot / np.sqrt(max(square, np.float32(1))))


@compiled
def best_cosines(vectors: Vectors, queries: Ints, codes: Codes, starts: Ints, ends: Ints) -> Floats:
    """For each of `queries`, the highest cosine with the codes from its start to its end."""
    best = np.full(len(queries), -1, np.float32)
    for pair in range(len(queries)):
        for row in range(starts[pair], ends[pair]):
            best[pair] = max(best[pair], cosine(vectors[queries[pair]], codes[row]))
    return best


def rescored(index: Any, codes: Codes, queries: Vectors, k: int, params: SearchParams | None) -> tuple[Ints, Floats]:
    """Rows, in the index's own order, and their exact cosines; -1 pads the rows."""
    fetched = min(k * params.depth if params else k, len(codes))
    rows = index.search(queries, fetched, params=faiss.SearchParametersIVF(nprobe=params.probes) if params else None)[1]
    flat = rows.ravel()
    cosines = best_cosines(queries, np.repeat(np.arange(len(queries)), fetched), codes, flat, flat + (flat >= 0))
    return rows, cosines.reshape(rows.shape)


class VectorSearch:
    """Opens its index at the first search, so a process that never searches touches no GPU."""

    def __init__(self, file: Path, codes: Codes, params: SearchParams | None) -> None:
        self._file, self._codes, self._params = file, codes, params

    @cached_property
    def _on_gpu(self) -> Any | None:
        return gpu.index_of(self._file.with_suffix(".npy"))

    @cached_property
    def _on_cpu(self) -> Any:
        # IO_FLAG_MMAP would silently copy a flat index into each worker.
        return faiss.read_index(str(self._file), faiss.IO_FLAG_MMAP_IFC)

    def search(self, queries: Vectors, k: int) -> tuple[Ints, Floats]:
        """At least the k nearest rows, unordered, with their cosines; -1 pads the rows."""
        if self._on_gpu is None:
            return rescored(self._on_cpu, self._codes, queries, k, self._params)
        return rescored(self._on_gpu, self._codes, queries, min(k, gpu.MOST_RESULTS), None)
