"""Where a job's work runs: the protocol that all jobs use, and its implementation in this process."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import psutil
import torch

from mel_ray.hardware import best_device
from mel_ray.index.folder import IndexVersion
from mel_ray.index.sharded import ShardedIndex
from mel_ray.io.raw import Record
from mel_ray.io.scans import InputFiles, scan_here
from mel_ray.jobs.threads import in_threads
from mel_ray.settings import ShardMode
from mel_ray.storage.location import total_size

if TYPE_CHECKING:
    from mel_ray.training.encoder.loop import EncoderTask, TrainedEncoder

Result = TypeVar("Result")
Read = Callable[[Any], Iterable[Any]]

# Starting Ray Data's tasks takes longer than reading this much.
_SMALL_SCAN_BYTES = 1 << 20


class Executor(Protocol):
    """Results come in any order. `read` turns each item into many, before the work is shared out."""

    @property
    def workers(self) -> int: ...

    @property
    def node_memory(self) -> float: ...

    def map(
        self, items: Sequence[Any], work: Callable[[Any], Result], *, read: Read | None = None, memory: float = 1
    ) -> Iterator[Result]:
        """Each call of `work` may take `memory` bytes."""

    def map_with_model(
        self, items: Sequence[Any], load: Callable[[], Callable[[Any], Result]], *, read: Read | None = None, calls: int
    ) -> Iterator[Result]:
        """Each worker calls `load` once for its function. No more start than the expected number of `calls`."""

    def serve(self, index: IndexVersion, mode: ShardMode) -> AbstractContextManager[Callable[[], ShardedIndex]]:
        """Gives the function with which a worker opens the index."""

    def run_once(self, work: Callable[[], Result]) -> Result:
        """Where there is room for a model and an index."""

    def train_encoder(self, task: "EncoderTask") -> "TrainedEncoder": ...


ChooseExecutor = Callable[[bool], AbstractContextManager[Executor]]
"""Told whether the work is too small to gain from workers."""


def small_job_bytes(has_encoder: bool) -> int:
    """Records that take one core about half a minute, which is what starting Ray's workers would save."""
    return 2 << 20 if has_encoder else 8 << 20


def scan(executor: Executor, inputs: InputFiles, work: Callable[[list[Record]], Result]) -> Iterator[Result]:
    if inputs.held is not None or total_size(inputs.files) < _SMALL_SCAN_BYTES:
        return scan_here(inputs, work)
    return executor.map(inputs.files, work, read=inputs.without_files().chunks_of)


def _pieces(items: Sequence[Any], read: Read | None) -> Iterable[Any]:
    return (piece for item in items for piece in read(item)) if read else items


class LocalExecutor:
    workers = 1
    node_memory = psutil.virtual_memory().total

    def map(
        self, items: Sequence[Any], work: Callable[[Any], Result], *, read: Read | None = None, memory: float = 1
    ) -> Iterator[Result]:
        return map(work, _pieces(items, read))

    def map_with_model(
        self, items: Sequence[Any], load: Callable[[], Callable[[Any], Result]], *, read: Read | None = None, calls: int
    ) -> Iterator[Result]:
        # With few calls, the threads do more good within each. FAISS on a GPU takes one thread alone.
        if 1 < (threads := torch.get_num_threads()) <= calls // 2 and best_device().type == "cpu":
            return in_threads(_pieces(items, read), load, threads)
        return self.map(items, load(), read=read)

    def serve(self, index: IndexVersion, mode: ShardMode) -> AbstractContextManager[Callable[[], ShardedIndex]]:
        return nullcontext(partial(ShardedIndex.mapped, index))

    def run_once(self, work: Callable[[], Result]) -> Result:
        return work()

    def train_encoder(self, task: "EncoderTask") -> "TrainedEncoder":
        return task.run_here()


def locally(small: bool) -> AbstractContextManager[Executor]:
    """A `ChooseExecutor` that never starts workers."""
    return nullcontext(LocalExecutor())
