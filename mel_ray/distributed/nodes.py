"""The machines that a job can have: this one, a cluster's, or those that its autoscaler may start."""

import logging
import math
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ray
import yaml
from ray.util import placement_group, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from mel_ray.distributed import ON_CLUSTER, PATIENCE_HOURS, ray_internals
from mel_ray.distributed.resources import Node, Plan, no_room
from mel_ray.errors import MelRayError

NODE_TYPES = "MEL_RAY_NODE_TYPES"
# `ray up` leaves the cluster's file on the head. Ray itself tells a job nothing of its autoscaler.
_LAUNCHER_FILE = "~/ray_bootstrap_config.yaml"
_REMINDER_SECONDS = 60

log = logging.getLogger(__name__)


def this_machine() -> Node:
    import torch

    cpus, gpus = ray_internals.machine_cpus(), torch.cuda.device_count()
    if hasattr(os, "sched_getaffinity"):
        cpus = min(cpus, len(os.sched_getaffinity(0)))
    if gpus and not torch.cuda.is_available():
        log.warning("torch %s cannot use this machine's GPUs, so the job runs on the CPU.", torch.__version__)
        gpus = 0
    return Node(cpus=cpus, gpus=gpus, memory=ray_internals.machine_memory())


def _node(resources: Mapping[str, float], count: int = 1) -> Node:
    cpus, gpus, memory = (float(resources.get(name, 0)) for name in ("CPU", "GPU", "memory"))
    return Node(cpus=cpus, gpus=gpus, memory=memory or math.inf, count=count)


def running_nodes() -> list[Node]:
    return [_node(node["Resources"]) for node in ray.nodes() if node["Alive"]]


def startable_nodes(config: Mapping[str, Any]) -> list[Node]:
    """The worker nodes of a cluster launcher's file. Its overall limit goes to the largest first."""
    types, left = config.get("available_node_types", {}), config.get("max_workers", math.inf)
    nodes = []
    for kind in sorted(types.values(), key=lambda kind: [-kind["resources"].get(name, 0) for name in ("GPU", "CPU")]):
        if count := int(min(kind.get("max_workers", left), left)):
            nodes.append(_node(kind["resources"], count))
            left -= count
    return nodes


def _autoscaler_nodes() -> list[Node]:
    if declared := os.environ.get(NODE_TYPES):
        try:
            return startable_nodes({"available_node_types": yaml.safe_load(declared)})
        except (yaml.YAMLError, AttributeError, KeyError, OverflowError, TypeError, ValueError):
            raise MelRayError(
                f"{NODE_TYPES} on the cluster's head is {declared!r}. "
                "Write it like {workers: {resources: {CPU: 16, GPU: 1}, max_workers: 4}}."
            ) from None
    file = Path(_LAUNCHER_FILE).expanduser()
    return startable_nodes(yaml.safe_load(file.read_bytes())) if file.exists() else []


def cluster_nodes() -> list[Node]:
    """With an autoscaler, the head and the workers that it may start. Otherwise the nodes that are there."""
    if os.environ.get(ON_CLUSTER) and (startable := _autoscaler_nodes()):
        return [_node(ray_internals.head_resources()), *startable]
    running = running_nodes()
    if not any(node.cpus for node in running):
        raise MelRayError(
            "The cluster has no node with CPUs, and does not say which it can start. "
            f"Add a worker node, or for an autoscaler set {NODE_TYPES} on the head: see docs/cluster.md."
        )
    return running


def here() -> NodeAffinitySchedulingStrategy:
    """For an actor that must live as long as this process does."""
    return NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)


def room_now(plan: Plan) -> int:
    return sum(node.fits(plan.cpus, plan.gpus) for node in running_nodes())


def wait_for_a_node(plan: Plan) -> None:
    """Asks for all the workers, and returns when one can run. Readers that started sooner would fill the head."""
    if room_now(plan):
        return
    # Placement groups are a demand that ends with the job. `request_resources` would keep nodes after a killed one.
    wanted = [placement_group([{"CPU": plan.cpus, "GPU": plan.gpus}]) for _ in range(plan.workers)]
    try:
        for second in range(PATIENCE_HOURS * 3600):
            if second % _REMINDER_SECONDS == 0:
                log.info("Waiting for the cluster to start nodes for %s.", plan)
            time.sleep(1)
            if room_now(plan):
                return
        raise no_room(plan)
    finally:
        for group in wanted:
            remove_placement_group(group)
