"""Searching a FAISS index, and re-scoring its hits from the quantised vectors."""

import math
from functools import cached_property
from pathlib import Path
from typing import Any

import faiss
import numpy as np

from mel_ray.compiled import compiled
from mel_ray.index.manifest import RECALL_AT, SearchParams
from mel_ray.index.vectors import gpu
from mel_ray.index.vectors.quantised import Codes, Vectors
from mel_ray.ragged import Floats, Ints

# Below its default threshold FAISS leaves BLAS out, and small batches run six times slower.
faiss.cvar.distance_compute_blas_threshold = 1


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


def near_rows(index: Any, queries: Vectors, k: int, params: SearchParams | None) -> Ints:
    """Rows among which the k nearest are, in the index's own order and padded with -1."""
    if params is None:
        return index.search(queries, min(k, index.ntotal))[1]
    # The nearer a vector is, the fewer lists must be searched to find it.
    probes = faiss.SearchParametersIVF(nprobe=math.ceil(params.probes * math.sqrt(k / RECALL_AT)))
    return index.search(queries, min(k * params.depth, index.ntotal), params=probes)[1]


class VectorSearch:
    """Asks for a GPU at the first search, so a process that never searches touches none."""

    def __init__(self, file: Path, params: SearchParams | None, codes: tuple[Path, ...]) -> None:
        """`codes` are the files of the indexed vectors, in their order, if this node has them."""
        # IO_FLAG_MMAP would silently copy a flat index into each worker.
        self._on_cpu = faiss.read_index(str(file), faiss.IO_FLAG_MMAP_IFC)
        self._params, self._codes = params, codes

    @cached_property
    def _on_gpu(self) -> Any | None:
        return gpu.index_of(self._codes) if self._codes else None

    def search(self, queries: Vectors, k: int) -> Ints:
        if self._on_gpu is None:
            return near_rows(self._on_cpu, queries, k, self._params)
        return self._on_gpu.search(queries, min(k, gpu.MOST_RESULTS, self._on_cpu.ntotal))[1]
