"""Streaming Python objects through Ray Data, one to a block."""

import logging
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa
import ray
from ray import cloudpickle
from ray.data import ActorPoolStrategy, DataContext, Dataset, TaskPoolStrategy
from ray.data.exceptions import ExecutionTimeoutError

from mel_ray.distributed import PATIENCE_HOURS, ray_internals
from mel_ray.distributed.resources import Plan, no_room
from mel_ray.errors import MelRayError
from mel_ray.process import loading, require_gpu, use_threads

RETRIES = 4
"""Ray would retry for ever, and a batch that kills its worker would hang the job."""
_WORKERS_PER_READER = 16
_ONE_AT_A_TIME: dict[str, Any] = {"batch_size": None, "batch_format": "pyarrow", "udf_modifying_row_count": True}


def configure_ray_data(block_bytes: int = 1) -> None:
    """With the smallest block size, each item moves on as soon as it is made."""
    context = DataContext.get_current()
    context.target_max_block_size, context.target_min_block_size = block_bytes, 1
    context.enable_progress_bars = context.print_on_execution_start = False
    context.execution_no_progress_timeout_s = PATIENCE_HOURS * 3600
    context.raise_original_map_exception = True
    # The limits on retries have no named parameter yet.
    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)


def _pack(item: Any) -> pa.Table:
    return pa.table({"item": pa.array([cloudpickle.dumps(item)], pa.large_binary())})


def _unpack(block: pa.Table) -> Iterator[Any]:
    return map(cloudpickle.loads, block["item"].to_pylist())


def _apply(block: pa.Table, expand: Callable[[Any], Iterable[Any]]) -> Iterator[pa.Table]:
    """A user's error travels on as an item, so that it reaches the driver as it was worded."""
    for item in _unpack(block):
        try:
            yield from map(_pack, [item] if isinstance(item, MelRayError) else expand(item))
        except MelRayError as error:
            yield _pack(MelRayError(str(error)))


class _Worker:
    def __init__(self, start: Callable[[], Callable[[Any], Any]], plan: Plan) -> None:
        self._start, self._plan = start, plan

    @cached_property
    def _work(self) -> Callable[[Any], Any]:
        # Not in the constructor, where a failure would restart the actor without limit.
        with loading():
            use_threads(self._plan.threads)
            if self._plan.gpus:
                require_gpu()
            return self._start()

    def __call__(self, block: pa.Table) -> Iterator[pa.Table]:
        yield from _apply(block, lambda item: [self._work(item)])


class Stream:
    def __init__(self, dataset: Dataset, plan: Plan) -> None:
        self.dataset, self._plan = dataset, plan

    @classmethod
    def of(cls, items: Sequence[Any], plan: Plan) -> "Stream":
        configure_ray_data()
        return cls(ray.data.from_blocks(list(map(_pack, items))), plan)

    def _in_tasks(self, expand: Callable[[Any], Iterable[Any]], tasks: int, cpus: float) -> "Stream":
        def apply(block: pa.Table) -> Iterator[pa.Table]:
            yield from _apply(block, expand)

        compute = TaskPoolStrategy(size=tasks)
        mapped = self.dataset.map_batches(apply, compute=compute, num_cpus=cpus, max_retries=RETRIES, **_ONE_AT_A_TIME)
        return Stream(mapped, self._plan)

    def read(self, expand: Callable[[Any], Iterable[Any]]) -> "Stream":
        """From each item to many. Readers mostly wait for the workers, so they reserve no CPU."""
        return self._in_tasks(expand, 1 + self._plan.workers // _WORKERS_PER_READER, cpus=0)

    def in_tasks(self, work: Callable[[Any], Any], memory: float = 1) -> "Stream":
        return self._in_tasks(lambda item: [work(item)], self._plan.tasks(memory), min(self._plan.cpus, 1))

    def in_actors(self, start: Callable[[], Callable[[Any], Any]]) -> "Stream":
        """Each actor calls `start` once, and gives every item to what it returns."""
        plan = self._plan
        mapped = self.dataset.map_batches(
            _Worker,
            fn_constructor_args=(start, plan),
            compute=ActorPoolStrategy(size=plan.workers, max_tasks_in_flight_per_actor=2),
            num_cpus=plan.cpus,
            num_gpus=plan.gpus,
            max_restarts=-1,
            max_task_retries=RETRIES,
            **_ONE_AT_A_TIME,
        )
        return Stream(mapped, plan)

    def tables(self, block_bytes: int) -> Dataset:
        """The rows of items that are Arrow tables."""
        # The items first, since at their block size each row would be a block of its own.
        items = self.dataset.materialize()
        items.context.target_max_block_size = block_bytes

        def unwrap(block: pa.Table) -> Iterator[pa.Table]:
            yield from map(_raised, _unpack(block))

        return items.map_batches(unwrap, num_cpus=min(self._plan.cpus, 1), **_ONE_AT_A_TIME).materialize()

    def __iter__(self) -> Iterator[Any]:
        try:
            for block in ray_internals.blocks_of(self.dataset):
                yield from map(_raised, _unpack(block) if len(block) else ())
        except ExecutionTimeoutError:
            raise no_room(self._plan) from None


def _raised(item: Any) -> Any:
    if isinstance(item, MelRayError):
        raise item
    return item
