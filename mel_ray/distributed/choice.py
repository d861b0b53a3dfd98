"""Choosing between Ray and this process. A job that stays here never imports Ray."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from mel_ray.distributed import ON_CLUSTER
from mel_ray.distributed.resources import Plan, hidden_gpus
from mel_ray.jobs.executor import ChooseExecutor, Executor, LocalExecutor
from mel_ray.process import use_threads
from mel_ray.settings import JobSettings

# The small batches of one process gain nothing from more.
_MAX_LOCAL_THREADS = 8


def _plan(settings: JobSettings | None) -> Plan:
    from mel_ray.distributed.nodes import this_machine
    from mel_ray.distributed.runtime import plan_for

    if settings is not None:
        return plan_for(settings)
    machine = this_machine()
    return Plan(workers=int(machine.cpus), cpus=1, gpus=0, node_memory=machine.memory)


def executors_for(settings: JobSettings | None) -> ChooseExecutor:
    """Workers that were asked for are checked at once. Without settings, each core is a worker."""
    asked = None
    if settings is not None:
        os.environ.update(hidden_gpus(settings))
        if settings.asks_for_workers or os.environ.get(ON_CLUSTER):
            asked = _plan(settings)

    @contextmanager
    def choose(small: bool) -> Iterator[Executor]:
        if settings is not None:
            import torch

            use_threads(min(torch.get_num_threads(), _MAX_LOCAL_THREADS))
        if small and asked is None:
            yield LocalExecutor()
        else:
            from mel_ray.distributed.executor import RayExecutor

            with ExitStack() as cleanup:
                yield RayExecutor(asked or _plan(settings), cleanup)

    return choose
