"""The `Executor` on Ray. It starts Ray only when it is first given work."""

import gc
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import ray

from mel_ray.distributed import ON_CLUSTER
from mel_ray.distributed.encoders import start_owner, with_served_encoder
from mel_ray.distributed.nodes import room_now, wait_for_a_node
from mel_ray.distributed.resources import Plan
from mel_ray.distributed.runtime import ray_session
from mel_ray.distributed.shards import needs_actors, shard_actors
from mel_ray.distributed.streams import Stream
from mel_ray.index.folder import IndexVersion
from mel_ray.index.sharded import ShardedIndex
from mel_ray.jobs.executor import Read, Result
from mel_ray.settings import ShardMode

if TYPE_CHECKING:
    from mel_ray.training.encoder.loop import EncoderTask, TrainedEncoder

log = logging.getLogger(__name__)


class RayExecutor:
    def __init__(self, plan: Plan, cleanup: ExitStack) -> None:
        """Ray stops when `cleanup` closes."""
        self._plan, self._cleanup, self._started = plan, cleanup, False
        self.workers, self.has_gpus = plan.workers, bool(plan.gpus or plan.shares_gpus)
        self.node_memory = plan.node_memory

    def _start(self, plan: Plan) -> None:
        """Returns when a worker of `plan` can run."""
        if not self._started:
            log.info("Starting %s.", self._plan)
            self._cleanup.enter_context(ray_session())
            self._started = True
        # Ray Data's actors keep their CPUs while anything refers to them, as the cycles of a failed stream do.
        gc.collect()
        wait_for_a_node(plan)

    def _stream(self, items: Sequence[Any], read: Read | None, plan: Plan) -> Stream:
        self._start(plan)
        return Stream.of(items, plan).read(read) if read else Stream.of(items, plan)

    def map(
        self, items: Sequence[Any], work: Callable[[Any], Result], *, read: Read | None = None, memory: float = 1
    ) -> Iterator[Result]:
        return iter(self._stream(items, read, self._plan).in_tasks(work, memory))

    def map_with_model(
        self, items: Sequence[Any], load: Callable[[], Callable[[Any], Result]], *, read: Read | None = None, calls: int
    ) -> Iterator[Result]:
        stream = self._stream(items, read, replace(self._plan, workers=min(self.workers, calls)))
        return iter(
            stream.in_actors(partial(with_served_encoder, self._owner, load) if self._plan.shares_gpus else load)
        )

    @cached_property
    def _owner(self) -> Any:
        self._cleanup.callback(ray.kill, owner := start_owner())
        return owner

    @contextmanager
    def serve(self, index: IndexVersion, mode: ShardMode) -> Iterator[Callable[[], ShardedIndex]]:
        if mode == "actors" or (mode == "auto" and needs_actors(index, self._plan)):
            self._start(self._plan)
            log.info("The shards are served by actors.")
            with shard_actors(index, self._plan) as shards:
                yield partial(ShardedIndex, index, shards)
        else:
            yield partial(ShardedIndex.mapped, index)

    def run_once(self, work: Callable[[], Result]) -> Result:
        """Without a cluster or a GPU to reserve, this process does as well as a worker, and has started already."""
        if not (os.environ.get(ON_CLUSTER) or self.has_gpus):
            return work()
        (result,) = self.map_with_model([None], lambda: lambda _: work(), calls=1)
        return result

    def train_encoder(self, task: "EncoderTask") -> "TrainedEncoder":
        from mel_ray.distributed.train_encoder import train_encoder

        self._start(self._plan)
        if room_now(self._plan) < self.workers:
            log.info("Training starts when the cluster has room for all %d workers.", self.workers)
        return train_encoder(task, self._plan)
