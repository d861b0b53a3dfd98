"""FAISS indexes over quantised vectors: exact, or IVF with compression and re-scoring."""

import logging
from functools import cache
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import torch

from mel_ray.compiled import compiled
from mel_ray.data.ragged import Floats, Ints
from mel_ray.dense.quantised import Codes, Vectors, dequantise

log = logging.getLogger(__name__)

WANTED_RECALL = 0.97
RECALL_AT = 100
_RESCORED = 3
_FEWEST_TO_COMPRESS = 2000
_SAMPLE_QUERIES = 200
_BLOCK = 1 << 15
_GPU_MOST_RESULTS = 2048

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


def _rescored(index: Any, codes: Codes, queries: Vectors, k: int, probes: int) -> tuple[Ints, Floats]:
    """Unordered rows and their exact cosines; -1 pads the rows."""
    fetched = min(k * _RESCORED if probes else k, len(codes))
    rows = index.search(queries, fetched, params=faiss.SearchParametersIVF(nprobe=probes) if probes else None)[1]
    flat = rows.ravel()
    cosines = best_cosines(queries, np.repeat(np.arange(len(queries)), fetched), codes, flat, flat + (flat >= 0))
    return rows, cosines.reshape(rows.shape)


def _add(index: Any, codes: Codes) -> None:
    for start in range(0, len(codes), _BLOCK):
        index.add(dequantise(codes[start : start + _BLOCK]))


def _exact_cut(codes: Codes, queries: Vectors, k: int) -> Floats:
    """The cosine of each query's k-th nearest code."""
    blocks = (dequantise(codes[start : start + _BLOCK]) for start in range(0, len(codes), _BLOCK))
    best = np.hstack([faiss.knn(queries, block, k, faiss.METRIC_INNER_PRODUCT)[0] for block in blocks])
    cut: Floats = np.sort(best, axis=1)[:, -k]
    return cut


def _tune(index: Any, codes: Codes, rng: np.random.Generator) -> tuple[int, float]:
    """The fewest probes that reach the wanted recall."""
    queries = dequantise(codes[rng.choice(len(codes), _SAMPLE_QUERIES, replace=False)])
    queries = queries[queries.any(axis=1)]
    cut = _exact_cut(codes, queries, RECALL_AT)[:, None] - 1e-5
    probes = 2
    while True:
        probes = min(index.nlist, probes * 5 // 4 + 1)
        found = (_rescored(index, codes, queries, RECALL_AT, probes)[1] >= cut).sum(axis=1)
        recall = float(np.minimum(found, RECALL_AT).mean() / RECALL_AT)
        if recall >= WANTED_RECALL or probes == index.nlist:
            return probes, recall


def write_index(codes: Codes, file: Path, compressed: bool) -> dict[str, Any]:
    """Returns what the manifest keeps: the type, the probes, and recall@100 against exact search."""
    count, dimensions = codes.shape
    if not compressed or count < _FEWEST_TO_COMPRESS:
        index = faiss.IndexFlatIP(dimensions)
        _add(index, codes)
        faiss.write_index(index, str(file))
        return {"type": "Flat", "probes": 0, "recall_at_100": 1.0}
    lists = min(int(2 * count**0.5), count // 40)
    width = next(width for width in ((4, 2, 1) if dimensions > 256 else (2, 1)) if dimensions % width == 0)
    kind = f"IVF{lists},PQ{dimensions // width}x4fs"
    # Unit vectors rank alike by distance and by product, but compression disturbs short distances far less.
    index, rng = faiss.index_factory(dimensions, kind, faiss.METRIC_L2), np.random.default_rng(0)
    index.cp.niter, index.pq.cp.niter = 8, 10
    index.train(dequantise(codes[np.sort(rng.choice(count, 40 * lists, replace=False))]))
    _add(index, codes)
    probes, recall = _tune(index, codes, rng)
    faiss.write_index(index, str(file))
    return {"type": kind, "probes": probes, "recall_at_100": round(recall, 4)}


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
    _add(index, codes)
    return index


class VectorSearch:
    def __init__(self, file: Path, codes: Codes, probes: int) -> None:
        self._codes = codes
        self._index, self._probes = _on_gpu(codes), 0
        self.on_gpu = self._index is not None
        if not self.on_gpu:
            # IO_FLAG_MMAP would silently copy a flat index into each worker.
            self._index, self._probes = faiss.read_index(str(file), faiss.IO_FLAG_MMAP_IFC), probes

    def search(self, queries: Vectors, k: int) -> tuple[Ints, Floats]:
        """At least the k nearest rows, unordered, with their cosines; -1 pads the rows."""
        k = min(k, _GPU_MOST_RESULTS) if self.on_gpu else k
        return _rescored(self._index, self._codes, queries, k, self._probes)
