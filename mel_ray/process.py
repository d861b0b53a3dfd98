"""Settings of a process that does nothing but a job's work: the command itself, or a worker."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from mel_ray.errors import MelRayError


def use_threads(threads: int) -> None:
    import faiss
    import torch

    # On macOS their two OpenMP runtimes crash when either starts threads.
    threads = 1 if sys.platform == "darwin" else threads
    torch.set_num_threads(threads)
    faiss.omp_set_num_threads(threads)


def require_gpu() -> None:
    """For a worker that reserved one, and would otherwise run slowly on its few cores."""
    import torch

    if not torch.cuda.is_available():
        raise MelRayError(
            f"A worker was given a GPU that torch {torch.__version__} cannot use. Check the node's driver and "
            "torch's CUDA build, or run on the CPUs with --gpus-per-worker 0."
        )


@contextmanager
def without_gc() -> Iterator[None]:
    """For a short step that makes many small objects. Looking for cycles among them can take half of its time."""
    if was_enabled := gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def loading() -> Iterator[None]:
    """For objects that live until the process ends, which the garbage collector would scan again and again."""
    with without_gc():
        yield
        gc.freeze()
