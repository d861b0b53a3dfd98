"""Building a FAISS index over quantised vectors: exact, or compressed and tuned to a recall."""

from pathlib import Path
from typing import Any

import faiss
import numpy as np

from mel_ray.index.manifest import CompressedSearch, ExactSearch
from mel_ray.index.vectors.quantised import Codes, Vectors, dequantise, in_blocks
from mel_ray.index.vectors.search import SearchParams, rescored
from mel_ray.ragged import Floats

WANTED_RECALL = 0.97
RECALL_AT = 100
# The re-scoring depth must reach this with all lists probed. Probing fewer may then lose the rest.
_RECALL_OF_ALL_LISTS = 0.99
_DEPTHS = (2, 3, 4, 6, 8, 12, 16, 24)
_MIN_TO_COMPRESS = 2000
_SAMPLE_QUERIES = 200


def _add(index: Any, codes: Codes) -> None:
    for block in in_blocks(codes):
        index.add(block)


def _exact_cut(codes: Codes, queries: Vectors, k: int) -> Floats:
    """The cosine of each query's k-th nearest code."""
    best = np.hstack([faiss.knn(queries, block, k, faiss.METRIC_INNER_PRODUCT)[0] for block in in_blocks(codes)])
    cut: Floats = np.sort(best, axis=1)[:, -k]
    return cut


def _tune(index: Any, codes: Codes, rng: np.random.Generator) -> tuple[SearchParams, float]:
    """The cheapest search that reaches the wanted recall. Crowded vectors need depth, and scattered ones probes."""
    # A zero vector, of a name that the model cannot encode, is never searched for.
    readable = np.flatnonzero(codes.any(axis=1))
    queries = dequantise(codes[rng.choice(readable if len(readable) else 1, _SAMPLE_QUERIES)])
    cut = _exact_cut(codes, queries, RECALL_AT)[:, None] - 1e-5

    def recall(cosines: Floats) -> float:
        return float(np.minimum((cosines >= cut).sum(axis=1), RECALL_AT).mean() / RECALL_AT)

    deepest = rescored(index, codes, queries, RECALL_AT, SearchParams(index.nlist, _DEPTHS[-1]))[1]
    depth = next((n for n in _DEPTHS if recall(deepest[:, : n * RECALL_AT]) >= _RECALL_OF_ALL_LISTS), _DEPTHS[-1])
    # Where even all lists fall short, probing them all would buy next to nothing.
    wanted, probes = min(WANTED_RECALL, recall(deepest) - 0.005), 2
    while True:
        probes = min(index.nlist, probes * 5 // 4 + 1)
        reached = recall(rescored(index, codes, queries, RECALL_AT, SearchParams(probes, depth))[1])
        if reached >= wanted or probes == index.nlist:
            return SearchParams(probes, depth), reached


def write_index(codes: Codes, file: Path, compressed: bool) -> ExactSearch | CompressedSearch:
    count, dimensions = codes.shape
    if not compressed or count < _MIN_TO_COMPRESS:
        index = faiss.IndexFlatIP(dimensions)
        _add(index, codes)
        faiss.write_index(index, str(file))
        return ExactSearch()
    lists = min(int(2 * count**0.5), count // 40)
    width = next(width for width in ((4, 2, 1) if dimensions > 256 else (2, 1)) if dimensions % width == 0)
    kind = f"IVF{lists},PQ{dimensions // width}x4fs"
    # For unit vectors L2 and inner product give one order, but quantisation error hurts L2 far less.
    index, rng = faiss.index_factory(dimensions, kind, faiss.METRIC_L2), np.random.default_rng(0)
    index.cp.niter, index.pq.cp.niter = 8, 10
    index.train(dequantise(codes[np.sort(rng.choice(count, 40 * lists, replace=False))]))
    _add(index, codes)
    params, recall = _tune(index, codes, rng)
    faiss.write_index(index, str(file))
    return CompressedSearch(type=kind, **params._asdict(), recall_at_100=round(recall, 4))
