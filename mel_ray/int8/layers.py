"""What the networks in int8 share: rows that are each scaled by themselves, and a linear layer over them."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from mel_ray.compiled import compiled
from mel_ray.int8.products import ZERO, Bytes, Library, avx2, quantise_weights
from mel_ray.ragged import Floats, Ints

ROW_STEP = 16
"""oneDNN compiles a kernel for each number of rows, so that number is rounded up."""
# Fewer are not worth a thread.
_MIN_ROWS = 32

_pool = cache(ThreadPoolExecutor)


@compiled
def quantise_row(row: Floats, out: Bytes) -> np.float32:
    # Non-negative floats order as their bits do, and an integer maximum vectorises.
    bits = row.view(np.int32)
    most = np.int32(0)
    for column in range(len(row)):
        most = max(most, np.int32(bits[column] & np.int32(0x7FFFFFFF)))
    scale = max(np.int32(most).view(np.float32), np.float32(1e-12)) / np.float32(127)
    inverse = np.float32(1) / scale
    for column in range(len(row)):
        out[column] = np.uint8(np.int32(row[column] * inverse + np.float32(ZERO + 0.5)))
    return np.float32(scale)


def floats(tensor: Tensor) -> Floats:
    return tensor.detach().float().numpy().copy()


class Linear:
    """Leaves the rows' scales and the bias to the kernel that follows."""

    def __init__(self, library: Library, weight_OI: Tensor, bias_O: Tensor, norm: nn.LayerNorm | None = None) -> None:
        """It takes over the gain and shift of a `norm` before it."""
        weight_OI, bias_O = weight_OI.detach().float(), bias_O.detach().float()
        if norm is not None:
            weight_OI, bias_O = weight_OI * norm.weight.detach(), bias_O + weight_OI @ norm.bias.detach()
        self.bias = floats(bias_O)
        self.multiply = library(*quantise_weights(library, weight_OI))


def in_slices(work: Callable[[int, int], None], offsets: Ints, library: Library, most_rows: float = np.inf) -> None:
    """Calls `work(first, after)` for runs of the texts whose rows start at `offsets`.

    The other libraries have threads of their own. With ours, threads share the runs, and so all of the work.
    """
    threads = torch.get_num_threads() if library is avx2 else 1
    rows = max(min(-(-offsets[-1] // threads), most_rows), _MIN_ROWS)
    bounds = np.unique([*np.searchsorted(offsets, np.arange(0, offsets[-1], rows)), len(offsets) - 1])
    runs = [(first, after) for first, after in pairwise(bounds) if offsets[first] < offsets[after]]
    list((_pool(threads).map if min(threads, len(runs)) > 1 else map)(lambda run: work(*run), runs))
