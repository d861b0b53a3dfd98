"""Mining hard negatives from the pool with FAISS."""

import faiss
from torch import Tensor

from mel_ray.index.vectors.quantised import as_vectors


class PoolIndex:
    def __init__(self, vectors: Tensor) -> None:
        self.vectors = vectors
        self._index = faiss.IndexFlatIP(vectors.shape[1])
        self._index.add(as_vectors(vectors))

    def nearest(self, queries: Tensor, k: int) -> list[list[int]]:
        rows: list[list[int]] = self._index.search(as_vectors(queries), min(k, self._index.ntotal))[1].tolist()
        return rows
