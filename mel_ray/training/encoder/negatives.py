"""Mining hard negatives from the pool, on the device that holds its vectors."""

import torch
from torch import Tensor


class PoolIndex:
    def __init__(self, vectors: Tensor) -> None:
        self.vectors = vectors

    @torch.no_grad()
    def nearest(self, queries: Tensor, k: int) -> list[list[int]]:
        with torch.autocast(self.vectors.device.type, enabled=False):
            return (queries @ self.vectors.T).topk(min(k, len(self.vectors))).indices.tolist()
