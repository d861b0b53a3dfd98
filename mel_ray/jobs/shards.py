"""The three stages that `index` and `update` share: parse entities, encode them, and write shards."""

import logging
from collections.abc import Callable, Sequence
from functools import partial

from mel_ray.index.build import plan_shards, refuse_repeated_ids
from mel_ray.index.chunk_encoder import ChunkEncoder
from mel_ray.index.chunks import EntityChunk, prepare_chunk
from mel_ray.index.manifest import BuildSettings, ShardEntry
from mel_ray.index.shard_writer import write_shard
from mel_ray.io.scans import InputFiles
from mel_ray.jobs.executor import Executor, LocalExecutor, scan
from mel_ray.model.folder import Model
from mel_ray.progress import Meter
from mel_ray.storage.location import Location
from mel_ray.storage.owned import Owned

log = logging.getLogger(__name__)


def prepare_chunks(executor: Executor, entities: InputFiles, work: Location, update: int = 0) -> list[EntityChunk]:
    found = scan(executor, entities, partial(prepare_chunk, options=entities.options, work=work, update=update))
    chunks = sorted(found, key=lambda chunk: chunk.order)
    refuse_repeated_ids(chunks)
    return chunks


def write_shards(
    executor: Executor,
    owned: Owned,
    chunks: Sequence[EntityChunk],
    *,
    model: Location,
    settings: BuildSettings,
    cache: Location,
    stored: Location | None = None,
) -> list[ShardEntry]:
    chunks = [chunk for chunk in chunks if len(chunk.ids)]
    if len(chunks) == 1:
        executor = LocalExecutor()  # Starting workers would take longer than one chunk does.

    def load() -> Callable[[Location], tuple[Location, dict[str, Location]]]:
        encode = ChunkEncoder(Model.load(model), settings.precision, cache, stored)
        return lambda table: (table, encode(table))

    sizes = {chunk.table: len(chunk.ids) for chunk in chunks}
    vector_files, meter = {}, Meter("entities encoded", total=sum(sizes.values()))
    for table, files in executor.map_with_model(list(sizes), load, calls=len(sizes)):
        vector_files[table] = files
        meter.add(sizes[table])
    by_context = Model.load(model).retrieves_by_context()
    plans = plan_shards(
        owned.folder,
        chunks,
        vector_files,
        shards=settings.shards,
        node_memory=executor.node_memory,
        search=settings.search,
        by_context=by_context,
    )
    owned.claim(*(plan.folder for plan in plans))
    log.info("Building %d shard(s).", len(plans))
    entries = executor.map(plans, write_shard, memory=max(plan.memory for plan in plans))
    return sorted(entries, key=lambda entry: entry.name)
