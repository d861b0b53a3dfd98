"""A distributed, multilingual batch entity linker."""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from mel_ray.errors import MelRayError

if TYPE_CHECKING:
    from mel_ray.jobs.index import build_index
    from mel_ray.linker import Linker

__version__ = "0.2.0"
__all__ = ["Linker", "MelRayError", "build_index"]
_MODULES = {"Linker": "mel_ray.linker", "build_index": "mel_ray.jobs.index"}

if sys.platform == "darwin":
    # There torch and FAISS each bring an OpenMP runtime, and the two get along only without threads.
    os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "TRUE")
    os.environ.setdefault("OMP_NUM_THREADS", "1")


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `mel-ray --help` does not load torch.
    if name in _MODULES:
        return getattr(import_module(_MODULES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
