"""The int8 product for CPUs with AVX2 alone, where oneDNN packs the weights anew for every call."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mel_ray.compiled import compiled_in_place
from mel_ray.encoder.backends.simd import LANES, add_byte_products, from_integers, full, load, store
from mel_ray.ragged import Floats

# So many rows stay in the cache while all weights pass.
_BLOCK_ROWS = 64


@compiled_in_place
def _multiply(rows: Floats, panels: Floats, scales_and_offsets: Floats, out: Floats) -> None:
    """Four rows by sixteen columns at a time. Each float of `rows` and `panels` is four bytes."""
    for first in range(0, len(rows), _BLOCK_ROWS):
        for number in range(len(panels)):
            panel, column = panels[number], number * LANES
            scales, offsets = load(scales_and_offsets, 0, column), load(scales_and_offsets, 1, column)
            for row in range(first, min(first + _BLOCK_ROWS, len(rows)), 4):
                a, b, c, d = rows[row], rows[row + 1], rows[row + 2], rows[row + 3]
                sa = sb = sc = sd = full(0)
                for k in range(len(panel)):
                    weights = load(panel, k, 0)
                    sa, sb = add_byte_products(sa, full(a[k]), weights), add_byte_products(sb, full(b[k]), weights)
                    sc, sd = add_byte_products(sc, full(c[k]), weights), add_byte_products(sd, full(d[k]), weights)
                for step, sums in ((0, sa), (1, sb), (2, sc), (3, sd)):
                    store(out, row + step, column, from_integers(sums) * scales + offsets)


_threads = cache(ThreadPoolExecutor)


def packed_product(weights_OI: Tensor, scales_O: Tensor, offsets_O: Tensor) -> Callable[[NDArray[np.uint8]], Floats]:
    """For a multiple of four rows and of sixteen outputs."""
    quads = weights_OI.contiguous().numpy().view(np.float32)
    panels = np.ascontiguousarray(quads.reshape(-1, LANES, quads.shape[1]).transpose(0, 2, 1))
    scales_and_offsets = torch.stack([scales_O, offsets_O]).numpy()

    def multiply(rows: NDArray[np.uint8]) -> Floats:
        out, threads = np.empty((len(rows), len(scales_O)), np.float32), torch.get_num_threads()
        step = -(-len(rows) // (4 * threads)) * 4

        def share(start: int) -> None:
            _multiply(
                rows[start : start + step].view(np.float32), panels, scales_and_offsets, out[start : start + step]
            )

        list((_threads(threads).map if threads > 1 else map)(share, range(0, len(rows), step)))
        return out

    return multiply
