"""Compiled loops, for the few steps that array code cannot do quickly."""

from collections.abc import Callable
from typing import TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., object])


_OPTIONS = {"cache": True, "nogil": True, "error_model": "numpy"}
_REORDERED = {"reassoc", "contract", "nsz", "arcp", "nnan"}


def compiled(function: Function) -> Function:
    """Compiled on first use and kept on disk. Sums may be reordered, which lets them use vector instructions."""
    return cast(Function, numba.njit(function, fastmath=_REORDERED, **_OPTIONS))


def compiled_in_place(function: Function) -> Function:
    """For a function that allocates nothing: it then skips reference counting for its many array views."""
    return cast(Function, numba.njit(function, fastmath=_REORDERED, _nrt=False, **_OPTIONS))


def inlined(function: Function) -> Function:
    """For a helper that returns a slice, which `compiled_in_place` does not allow."""
    return cast(Function, numba.njit(inline="always")(function))
