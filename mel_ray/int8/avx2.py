"""The int8 product for CPUs with AVX2 alone, where oneDNN packs the weights anew for every call.

Widening to 32 bits takes as long as multiplying, so a *run* of products is summed in 16 bits first.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mel_ray.compiled import compiled_in_place
from mel_ray.int8.simd import LANES, add_byte_products, add_shorts, from_integers, full, load, store
from mel_ray.ragged import Floats

# So many rows stay in the cache while all weights pass.
_BLOCK_ROWS = 64
_RUN = 8
# Times a byte of up to 127, this fits 16 bits, even if rounding raises every weight of a run.
_LARGEST_RUN = (1 << 15) // 127 - _RUN


@compiled_in_place
def _multiply(rows: Floats, panels: Floats, offsets: Floats, scales: Floats, out: Floats) -> None:
    """Four rows by sixteen columns at a time. Each float of `rows` and `panels` is four bytes."""
    steps = panels.shape[1] // offsets.shape[1]
    for first in range(0, len(rows), _BLOCK_ROWS):
        for number in range(len(panels)):
            panel, starts, column = panels[number], offsets[number], number * LANES
            for row in range(first, min(first + _BLOCK_ROWS, len(rows)), 4):
                a, b, c, d = rows[row], rows[row + 1], rows[row + 2], rows[row + 3]
                ta = tb = tc = td = full(0)
                for run in range(len(starts)):
                    sa = sb = sc = sd = load(starts, run, 0)
                    for step in range(steps):
                        k = np.uint64(run * steps + step)  # Unsigned, so that no code checks for a negative index.
                        by = load(panel, k, 0)
                        sa, sb = add_byte_products(sa, full(a[k]), by), add_byte_products(sb, full(b[k]), by)
                        sc, sd = add_byte_products(sc, full(c[k]), by), add_byte_products(sd, full(d[k]), by)
                    ta, tb, tc, td = add_shorts(ta, sa), add_shorts(tb, sb), add_shorts(tc, sc), add_shorts(td, sd)
                for step, totals in ((0, ta), (1, tb), (2, tc), (3, td)):
                    store(out, row + step, column, from_integers(totals) * load(scales, 0, column))


def _run_sums(weights_OI: Tensor) -> Tensor:
    """Of the weights that share a 16-bit sum: two for each output and run."""
    steps = math.gcd(_RUN, weights_OI.shape[1] // 4)
    return weights_OI.reshape(len(weights_OI), -1, steps, 4).sum(2).unflatten(2, (2, 2)).sum(3).flatten(1)


def smallest_scales(weights_OI: Tensor) -> Tensor:
    """With which no run can overflow."""
    return _run_sums(weights_OI.abs()).amax(1) / _LARGEST_RUN


def _panels(values_OI: Tensor) -> Floats:
    quads_OK = values_OI.contiguous().view(torch.float32)
    return quads_OK.unflatten(0, (-1, LANES)).transpose(1, 2).contiguous().numpy()


def packed_product(weights_OI: Tensor, scales_O: Tensor, zero: int) -> Callable[[NDArray[np.uint8]], Floats]:
    """For a multiple of four rows and of sixteen outputs. It runs on one thread."""
    panels, offsets = _panels(weights_OI), _panels((-zero * _run_sums(weights_OI.float())).short())
    scales = scales_O[None].numpy()

    def multiply(rows: NDArray[np.uint8]) -> Floats:
        out = np.empty((len(rows), len(scales_O)), np.float32)
        _multiply(rows.view(np.float32), panels, offsets, scales, out)
        return out

    return multiply
