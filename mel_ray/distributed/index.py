"""The index job on Ray Data."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from mel_ray.data.locks import only_writer
from mel_ray.data.records import Record
from mel_ray.data.scans import Scan, Source, scan_here
from mel_ray.data.storage import Location
from mel_ray.distributed.resources import Plan
from mel_ray.distributed.runtime import plan_for, ray_session, use_threads
from mel_ray.distributed.stages import Stream, scan_stream
from mel_ray.index.build import EncoderPlan, IndexBuild
from mel_ray.index.folder import IndexVersion
from mel_ray.index.shard_writer import ShardPlan, write_shard
from mel_ray.settings import IndexSettings

# Starting Ray Data's tasks takes longer than reading this much.
_SMALL_INPUT_BYTES = 1 << 20


class RayEngine:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.scan: Scan = self._scan

    def _scan(self, source: Source, work: Callable[[list[Record]], Any]) -> Iterator[Any]:
        if sum(file.info().size for file in source.files) < _SMALL_INPUT_BYTES:
            return scan_here(source, work)
        return iter(scan_stream(self._plan, source, work))

    def encode(self, plan: EncoderPlan, tables: Sequence[Location]) -> Iterator[tuple[Location, dict[str, Location]]]:
        def start() -> Callable[[Location], tuple[Location, dict[str, Location]]]:
            encoder = plan.start()
            return lambda table: (table, encoder(table))

        workers = replace(self._plan, workers=min(self._plan.workers, len(tables)))
        return iter(Stream.of(tables, workers).in_actors(start))

    def write(self, plans: Sequence[ShardPlan]) -> Iterator[dict[str, Any]]:
        threads = self._plan.threads

        def write(plan: ShardPlan) -> dict[str, Any]:
            use_threads(threads)
            return write_shard(plan)

        shards = Stream.of(plans, replace(self._plan, cpus=min(self._plan.cpus, 1)))
        return iter(shards.in_tasks(write, max(plan.memory for plan in plans)))


def run_index(settings: IndexSettings) -> IndexVersion:
    plan = plan_for(settings)
    with only_writer(Location.of(settings.out)):
        build = IndexBuild(settings)
        if build.is_done():
            return IndexVersion.current(build.place)
        with ray_session():
            return build.run(RayEngine(plan))
