"""Running `check-gpu` on a cluster's workers."""

import logging
from collections.abc import Iterator

import ray

from mel_ray.checks.gpus import check_gpus
from mel_ray.distributed.nodes import cluster_nodes, running_nodes
from mel_ray.distributed.runtime import join_cluster
from mel_ray.errors import MelRayError

log = logging.getLogger(__name__)


def _check() -> tuple[list[str], bool]:
    lines = [f"Node {ray.util.get_node_ip_address()}"]
    try:
        lines.extend(check_gpus())
    except MelRayError as error:
        return [*lines, f"Failed: {error}"], False
    return lines, True


def check_workers() -> Iterator[str]:
    """Each running node with GPUs, or if there is none, one of each kind that the autoscaler may start."""
    join_cluster()
    if not (nodes := [node for node in running_nodes() if node.gpus] or [one for one in cluster_nodes() if one.gpus]):
        raise MelRayError("The cluster has no node with GPUs, and can start none. Jobs run on the CPU.")
    log.info("Waiting for all the GPUs of %d node(s).", len(nodes))
    largest_first = sorted((node.gpus for node in nodes), reverse=True)
    results = ray.get([ray.remote(num_cpus=0, num_gpus=gpus, max_retries=0)(_check).remote() for gpus in largest_first])
    yield from (line for lines, _ in results for line in lines)
    if failed := sum(not works for _, works in results):
        raise MelRayError(f"{failed} of {len(results)} node(s) failed the check.")
