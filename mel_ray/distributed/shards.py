"""Shards that are too large for one node, each served by an actor."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from mel_ray.distributed.resources import GIB, Plan
from mel_ray.distributed.runtime import use_threads
from mel_ray.distributed.stages import RETRIES
from mel_ray.errors import MelRayError
from mel_ray.index.catalog import Ask
from mel_ray.index.folder import IndexVersion
from mel_ray.index.shard import Shard

_SHARE_OF_MEMORY = 0.6


class ShardServer:
    def __init__(self, index: IndexVersion, number: int, threads: int) -> None:
        self._index, self._number, self._threads = index, number, threads

    @cached_property
    def _shard(self) -> Shard:
        use_threads(self._threads)
        return self._index.open_shard(self._number)

    def ask(self, method: str, *arguments: Any) -> Any:
        return getattr(self._shard, method)(*arguments)


def needs_actors(index: IndexVersion, plan: Plan) -> bool:
    room = _SHARE_OF_MEMORY * plan.node_memory
    if (largest := max(index.shard_bytes())) > plan.node_memory:
        raise MelRayError(
            f"A shard of {index.place} takes {largest / GIB:.1f} GiB, and a node has {plan.node_memory / GIB:.1f} GiB. "
            "Index with more --shards."
        )
    return sum(index.shard_bytes()) > room


@contextmanager
def shard_actors(index: IndexVersion, plan: Plan) -> Iterator[Ask]:
    nodes = sorted(node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU"))
    server = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=RETRIES)(ShardServer)
    actors = []
    for number, size in enumerate(index.shard_bytes()):
        # Soft, so that a shard moves when its node is lost. Its memory makes an autoscaler add nodes for it.
        where = (
            NodeAffinitySchedulingStrategy(nodes[number % len(nodes)], soft=True, _spill_on_unavailable=True)
            if nodes
            else "SPREAD"
        )
        actors.append(server.options(scheduling_strategy=where, memory=size).remote(index, number, plan.threads))

    def ask(method: str, each: Sequence[tuple[Any, ...]]) -> list[Any]:
        try:
            return ray.get([actor.ask.remote(method, *own) for actor, own in zip(actors, each, strict=True)])
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None

    try:
        yield ask
    finally:
        for actor in actors:
            ray.kill(actor)
