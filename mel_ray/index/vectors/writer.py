"""Building a FAISS index over quantised vectors: exact, or compressed and tuned to a recall."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import faiss
import numpy as np

from mel_ray.index.manifest import RECALL_AT, CompressedSearch, ExactSearch, SearchParams
from mel_ray.index.vectors.quantised import Codes, Vectors, add_codes, dequantise, in_blocks
from mel_ray.index.vectors.search import near_rows
from mel_ray.ragged import Floats, Ints, offsets_of

WANTED_RECALL = 0.97
MIN_TO_COMPRESS = 2000
SAMPLE_PER_LIST = 40
# The re-scoring depth must reach this with all lists probed. Probing fewer may then lose the rest.
_RECALL_OF_ALL_LISTS = 0.99
_DEPTHS = (2, 3, 4, 6, 8, 12, 16, 24)
# More would take hours to train.
_MAX_LISTS = 16384
_SAMPLE_QUERIES = 200
# Namesakes tie, and any of those that tie with the last one wanted will do.
_WITH_TIES = 4 * RECALL_AT

Nearest = tuple[Floats, Ints]
"""The cosines and rows of each query's nearest vectors, by exact search."""


def list_count(vectors: int) -> int:
    return min(int(2 * vectors**0.5), vectors // SAMPLE_PER_LIST, _MAX_LISTS)


def trained_index(sample: Codes, lists: int) -> tuple[Any, Vectors]:
    """An empty, compressed index, and queries to tune it with."""
    rng, dimensions = np.random.default_rng(0), sample.shape[1]
    width = next(width for width in ((4, 2, 1) if dimensions > 256 else (2, 1)) if dimensions % width == 0)
    # For unit vectors L2 and inner product give one order, but quantisation error hurts L2 far less.
    index = faiss.index_factory(dimensions, f"IVF{lists},PQ{dimensions // width}x4np", faiss.METRIC_L2)
    index.by_residual, index.cp.niter, index.pq.cp.niter = False, 8, 10
    index.train(dequantise(sample[np.sort(rng.permutation(len(sample))[: SAMPLE_PER_LIST * lists])]))
    # A zero vector, of a name that the model cannot encode, is never searched for.
    readable = np.flatnonzero(sample.any(axis=1))
    return index, dequantise(sample[rng.choice(readable if len(readable) else 1, _SAMPLE_QUERIES)])


def nearest_of(parts: Sequence[Nearest], sizes: Sequence[int]) -> Nearest:
    """From those of consecutive parts with so many vectors."""
    firsts = offsets_of(sizes)
    cosines = np.hstack([cosines for cosines, _ in parts])
    rows = np.hstack([rows + first for (_, rows), first in zip(parts, firsts, strict=False)])
    best = np.argsort(-cosines, axis=1)[:, :_WITH_TIES]
    return np.take_along_axis(cosines, best, 1), np.take_along_axis(rows, best, 1)


def exact_nearest(codes: Codes, queries: Vectors) -> Nearest:
    found = [
        (faiss.knn(queries, block, min(_WITH_TIES, len(block)), faiss.METRIC_INNER_PRODUCT), len(block))
        for block in in_blocks(codes)
    ]
    return nearest_of(*zip(*found, strict=True))


def recall_of(found: Ints, nearest: Nearest) -> float:
    """Leaves out a query with more ties than are known."""
    cosines, rows = nearest
    right = cosines >= cosines[:, RECALL_AT - 1, None] - 1e-5
    counts = [np.isin(rows[n, right[n]], found[n]).sum() for n in np.flatnonzero(~right[:, -1])]
    return float(np.minimum(counts or RECALL_AT, RECALL_AT).mean() / RECALL_AT)


def _tune(index: Any, queries: Vectors, nearest: Nearest) -> CompressedSearch:
    """The cheapest search that reaches the wanted recall. Crowded vectors need depth, and scattered ones probes."""
    deepest = near_rows(index, queries, RECALL_AT, SearchParams(index.nlist, _DEPTHS[-1]))
    enough = (n for n in _DEPTHS if recall_of(deepest[:, : n * RECALL_AT], nearest) >= _RECALL_OF_ALL_LISTS)
    # Where even all lists fall short, probing them all would buy next to nothing.
    wanted, depth, probes = min(WANTED_RECALL, recall_of(deepest, nearest) - 0.005), next(enough, _DEPTHS[-1]), 2
    while True:
        probes = min(index.nlist, probes * 5 // 4 + 1)
        reached = recall_of(near_rows(index, queries, RECALL_AT, SearchParams(probes, depth)), nearest)
        if reached >= wanted or probes == index.nlist:
            kind = f"IVF{index.nlist},PQ{index.M}x4fs"
            return CompressedSearch(type=kind, probes=probes, depth=depth, recall_at_100=round(reached, 4))


def write_compressed(filled: Any, file: Path, queries: Vectors, nearest: Nearest) -> CompressedSearch:
    # Only now packed for fast scanning, since FAISS overruns a buffer when it merges packed lists.
    faiss.write_index(index := faiss.IndexIVFPQFastScan(filled), str(file))
    return _tune(index, queries, nearest)


def write_index(codes: Codes, file: Path, compressed: bool) -> ExactSearch | CompressedSearch:
    if compressed and len(codes) >= MIN_TO_COMPRESS:
        index, queries = trained_index(codes, list_count(len(codes)))
        add_codes(index, codes)
        return write_compressed(index, file, queries, exact_nearest(codes, queries))
    add_codes(index := faiss.IndexFlatIP(codes.shape[1]), codes)
    faiss.write_index(index, str(file))
    return ExactSearch()
