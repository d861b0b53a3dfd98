"""What a job asks for, checked against the machines before anything can hang."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from mel_ray.distributed import PATIENCE_HOURS
from mel_ray.errors import MelRayError
from mel_ray.settings import JobSettings

GIB = 1 << 30
_MEMORY_PER_WORKER = {"index": 2 * GIB, "link": 2 * GIB, "train": 5 * GIB}
_CPUS_PER_GPU_WORKER = 4
_MEMORY_FOR_TASKS = 0.8


@dataclass(frozen=True, kw_only=True)
class Node:
    cpus: float
    gpus: float = 0
    memory: float
    count: int = 1
    """For an autoscaling cluster, how many of this type it may start."""

    def fits(self, cpus: float, gpus: float) -> int:
        return math.floor(min(self.cpus / cpus, self.gpus / gpus if gpus else math.inf) + 1e-6)


@dataclass(frozen=True, kw_only=True)
class Plan:
    workers: int
    cpus: float
    gpus: float
    """Of each worker. Readers and shard actors reserve none, so a full cluster cannot starve them."""
    node_memory: float
    """Of the smallest node that can hold a worker."""
    nodes: int = 1
    shares_gpus: bool = False
    """Whether the workers of a node with GPUs, which reserve none, have their texts encoded there."""

    @property
    def threads(self) -> int:
        return max(1, math.floor(self.cpus))

    def tasks(self, memory: float = 1) -> int:
        """How many tasks of one thread, and of this much memory, can run at once."""
        cores = self.workers * self.threads
        return min(cores, self.nodes * max(1, int(min(cores, _MEMORY_FOR_TASKS * self.node_memory / memory))))

    def __str__(self) -> str:
        gpus = "a share of its node's GPUs" if self.shares_gpus else f"{self.gpus:g} GPU(s)"
        return f"{self.workers} worker(s), each with {self.cpus:g} CPU(s) and {gpus}"


def no_room(plan: Plan) -> MelRayError:
    return MelRayError(
        f"Nothing finished for {PATIENCE_HOURS} hours: the cluster has no room for {plan}. "
        "Finished work is kept; run the same command when it has."
    )


def plan_resources(settings: JobSettings, nodes: Sequence[Node]) -> Plan:
    gpus, shares_gpus = settings.gpus_per_worker or 0, False
    if settings.gpus_per_worker is None and any(node.gpus for node in nodes):
        # Much of linking and indexing is not the encoder, so a worker for each GPU would leave it and most cores idle.
        gpus, shares_gpus = (1, False) if settings.job == "train" else (0, True)
    if settings.job == "train" and gpus not in (0, 1):
        raise MelRayError(f"--gpus-per-worker is {gpus:g}. A training worker uses one whole GPU or none: give 1 or 0.")
    usable = [node for node in nodes if node.cpus and node.gpus >= gpus]
    cpus = settings.cpus_per_worker or 1.0
    if gpus and not settings.cpus_per_worker:
        cpus = min([_CPUS_PER_GPU_WORKER, *(max(node.cpus * gpus // node.gpus, 0.5) for node in usable)])
    room = sum(node.fits(cpus, gpus) * node.count for node in usable)
    memory = _MEMORY_PER_WORKER[settings.job]
    by_memory = sum(int(min(node.fits(cpus, gpus), max(1, node.memory / memory))) * node.count for node in usable)
    workers = settings.workers or max(1, min(by_memory, getattr(settings, "batch_size", by_memory)))
    if workers > room:
        have = " + ".join(f"{node.count} x ({node.cpus:g} CPUs, {node.gpus:g} GPUs)" for node in nodes)
        raise MelRayError(
            f"{workers} worker(s) x ({cpus:g} CPUs, {gpus:g} GPUs) = {workers * cpus:g} CPUs and {workers * gpus:g} "
            f"GPUs are needed, but the machines have {have}, which holds {room} such worker(s). "
            "Lower --workers, --cpus-per-worker or --gpus-per-worker, or add machines."
        )
    if not (gpus or settings.cpus_per_worker):
        # Fewer workers than cores share the spare ones as threads.
        while sum(node.fits(cpus + 1, 0) * node.count for node in usable) >= workers:
            cpus += 1
    hosts = [node for node in usable if node.fits(cpus, gpus)]
    smallest, count = min(node.memory for node in hosts), sum(node.count for node in hosts)
    return Plan(workers=workers, cpus=cpus, gpus=gpus, node_memory=smallest, nodes=count, shares_gpus=shares_gpus)


def hidden_gpus(settings: JobSettings) -> dict[str, str]:
    """From the driver too, which reserves nothing."""
    return {"CUDA_VISIBLE_DEVICES": ""} if settings.gpus_per_worker == 0 else {}


def needs(settings: JobSettings) -> str:
    """What can be said of a job before the cluster has been asked."""
    cpus = settings.cpus_per_worker or 1
    by_default = "1 GPU if the cluster has any" if settings.job == "train" else "a share of its node's GPUs"
    gpus = by_default if settings.gpus_per_worker is None else f"{settings.gpus_per_worker:g} GPU(s)"
    each = f"each with {cpus:g} CPU(s), {gpus} and about {_MEMORY_PER_WORKER[settings.job] // GIB} GiB"
    if settings.workers is None:
        return f"as many workers as the cluster holds, {each}"
    total = f"{settings.workers * cpus:g} CPUs and {settings.workers * (settings.gpus_per_worker or 0):g} GPUs"
    return f"{settings.workers} worker(s), {each}: at least {total}"
