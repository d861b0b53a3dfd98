"""Compiled loops, for the few steps that array code cannot do quickly."""

from collections.abc import Callable
from typing import TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., object])


def compiled(function: Function) -> Function:
    """Compiled on first use and kept on disk. Sums may be reordered, which lets them use vector instructions."""
    jit = numba.njit(
        cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz", "arcp", "nnan"}
    )
    return cast(Function, jit(function))
