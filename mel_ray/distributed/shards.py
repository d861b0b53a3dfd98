"""Shards that are too large for one node, each served by an actor."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import ray

from mel_ray.distributed import ray_internals
from mel_ray.distributed.resources import GIB, Plan
from mel_ray.distributed.streams import RETRIES
from mel_ray.errors import MelRayError
from mel_ray.index.folder import IndexVersion
from mel_ray.index.shard import Shard
from mel_ray.index.sharded import ShardClient
from mel_ray.process import use_threads

_SHARE_OF_MEMORY = 0.6


class ShardServer:
    def __init__(self, index: IndexVersion, number: int, threads: int) -> None:
        self._index, self._number, self._threads = index, number, threads

    @cached_property
    def _shard(self) -> Shard:
        use_threads(self._threads)
        return self._index.open_shard(self._number)

    def call(self, method: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        return method(self._shard, *arguments, **keywords)


@dataclass(frozen=True)
class ServedShard:
    """A `ShardClient`."""

    actor: Any

    def call(self, method: Callable[..., Any], *arguments: Any, **keywords: Any) -> Callable[[], Any]:
        return partial(answer, self.actor.call.remote(method, *arguments, **keywords))


def answer(pending: Any) -> Any:
    """With the actor's own error in place of Ray's."""
    try:
        return ray.get(pending)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None


def needs_actors(index: IndexVersion, plan: Plan) -> bool:
    room = _SHARE_OF_MEMORY * plan.node_memory
    if (largest := max(index.shard_bytes())) > plan.node_memory:
        raise MelRayError(
            f"A shard of {index.place} takes {largest / GIB:.1f} GiB, and a node has {plan.node_memory / GIB:.1f} GiB. "
            "Index with more --shards."
        )
    return index.total_bytes > room


@contextmanager
def shard_actors(index: IndexVersion, plan: Plan) -> Iterator[list[ShardClient]]:
    nodes = sorted(node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU"))
    server = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=RETRIES)(ShardServer)
    actors = []
    for number, size in enumerate(index.shard_bytes()):
        # Reserving its memory makes an autoscaler add nodes for it.
        where = ray_internals.preferably_on(nodes[number % len(nodes)]) if nodes else "SPREAD"
        actors.append(server.options(scheduling_strategy=where, memory=size).remote(index, number, plan.threads))

    try:
        yield list(map(ServedShard, actors))
    finally:
        for actor in actors:
            ray.kill(actor)
