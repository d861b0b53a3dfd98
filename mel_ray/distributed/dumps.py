"""Converting a dump on Ray Data: one reader streams it, and a task on each core converts its chunks."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from mel_ray.distributed.resources import Plan
from mel_ray.distributed.runtime import ray_session, this_machine
from mel_ray.distributed.stages import Stream
from mel_ray.importers.dumps import Chunk

Result = TypeVar("Result")


def convert_on_ray(read: Callable[[], Iterator[Chunk]], work: Callable[[Chunk], Result]) -> Iterator[Result]:
    machine = this_machine()
    plan = Plan(workers=int(machine.cpus), cpus=1, gpus=0, node_memory=machine.memory)
    with ray_session():
        yield from Stream.of([None], plan).read(lambda _: read()).in_tasks(work)
