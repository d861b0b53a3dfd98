"""Vectors on a GPU, which searches millions of them exactly faster than a CPU searches them compressed."""

import logging
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import torch

from mel_ray.index.vectors.quantised import add_codes

log = logging.getLogger(__name__)

MOST_RESULTS = 2048
# FAISS would take 1.5 GiB.
_SCRATCH_BYTES = 256 << 20
# The rest is for the encoder's batches.
_SHARE_OF_FREE_MEMORY = 0.6


Files = tuple[Path, ...]
"""Of vectors that are searched as one."""


class GpuIndexes:
    """One copy of each, within a budget that is made once."""

    def __init__(self, budget: float, empty: Callable[[int], Any]) -> None:
        self._left, self._empty = budget, empty
        self._held: dict[Files, Any | None] = {}

    def of(self, files: Files) -> Any | None:
        if files not in self._held:
            parts, index = [np.load(file, mmap_mode="r") for file in files], None
            if (size := 2 * sum(codes.size for codes in parts)) <= self._left:
                self._left, index = self._left - size, self._empty(parts[0].shape[1])
                for codes in parts:
                    add_codes(index, codes)
            else:
                log.warning("The GPU has no room for %s, so the CPU searches it.", files[0])
            self._held[files] = index
        return self._held[files]


@cache
def on_this_gpu() -> GpuIndexes | None:
    """First asked for at the first search, when the encoder has taken its memory."""
    if not (torch.cuda.is_available() and faiss.get_num_gpus()):
        return None
    resources, config = faiss.StandardGpuResources(), faiss.GpuIndexFlatConfig()
    resources.setTempMemory(_SCRATCH_BYTES)
    config.useFloat16, config.device = True, torch.cuda.current_device()
    budget = _SHARE_OF_FREE_MEMORY * torch.cuda.mem_get_info()[0]
    return GpuIndexes(budget, lambda dimensions: faiss.GpuIndexFlatIP(resources, dimensions, config))


def _here(files: Files) -> Any | None:
    return indexes.of(files) if (indexes := on_this_gpu()) else None


index_of: Callable[[Files], Any | None] = _here
"""A worker whose GPU is served by another process replaces it."""
