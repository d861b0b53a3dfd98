"""Settings of a process that does nothing but a job's work: the command itself, or a worker."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


def use_threads(threads: int) -> None:
    import faiss
    import torch

    torch.set_num_threads(threads)
    faiss.omp_set_num_threads(threads)


@contextmanager
def loading() -> Iterator[None]:
    """For objects that live until the process ends, which the garbage collector would scan again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
