"""Searching a FAISS index, and re-scoring its hits from the quantised vectors."""

import logging
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import faiss
import numpy as np
import torch

from mel_ray.compiled import compiled
from mel_ray.index.vectors.quantised import Codes, Vectors, in_blocks
from mel_ray.ragged import Floats, Ints

log = logging.getLogger(__name__)

_GPU_MOST_RESULTS = 2048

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


@cache
def _gpu_resources() -> Any:
    return faiss.StandardGpuResources()


def _on_gpu(codes: Codes) -> Any | None:
    """A GPU searches millions of vectors exactly faster than a CPU searches them compressed."""
    if not (torch.cuda.is_available() and faiss.get_num_gpus()):
        return None
    if 2 * codes.size > torch.cuda.mem_get_info()[0] // 2:
        log.warning("A shard stays on the CPU: it would take over half of the GPU's free memory.")
        return None
    config = faiss.GpuIndexFlatConfig()
    config.useFloat16, config.device = True, torch.cuda.current_device()
    index = faiss.GpuIndexFlatIP(_gpu_resources(), codes.shape[1], config)
    for block in in_blocks(codes):
        index.add(block)
    return index


class VectorSearch:
    def __init__(self, file: Path, codes: Codes, params: SearchParams | None) -> None:
        self._codes = codes
        self._params: SearchParams | None
        self._index, self._params = _on_gpu(codes), None
        self.on_gpu = self._index is not None
        if not self.on_gpu:
            # IO_FLAG_MMAP would silently copy a flat index into each worker.
            self._index, self._params = faiss.read_index(str(file), faiss.IO_FLAG_MMAP_IFC), params

    def search(self, queries: Vectors, k: int) -> tuple[Ints, Floats]:
        """At least the k nearest rows, unordered, with their cosines; -1 pads the rows."""
        k = min(k, _GPU_MOST_RESULTS) if self.on_gpu else k
        return rescored(self._index, self._codes, queries, k, self._params)
