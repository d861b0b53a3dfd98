"""The three stages that `index` and `update` share: parse entities, encode them, and write shards."""

import logging
from collections.abc import Callable, Sequence
from functools import partial

from mel_ray.index.build import plan_shards, refuse_repeated_ids
from mel_ray.index.chunk_encoder import ChunkEncoder
from mel_ray.index.chunks import EntityChunk, prepare_chunk
from mel_ray.index.manifest import BuildSettings, ShardEntry, SharedSearch
from mel_ray.index.shard_writer import ShardPlan, write_shard
from mel_ray.index.shared_writer import SharedBuild
from mel_ray.index.vectors.writer import list_count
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


def _share(executor: Executor, owned: Owned, plans: Sequence[ShardPlan]) -> SharedSearch:
    log.info("Building their shared search.")
    owned.claim(folder := plans[0].folder.parent / f"{plans[0].folder.name}-shared")
    build, memory = SharedBuild(folder, list_count(sum(plan.entities for plan in plans))), plans[0].memory
    sample = build.sample_of(plans)
    queries = dict(executor.map(sample.searched, partial(build.train, sample), memory=sample.memory))
    by_shard = dict(executor.map(plans, partial(build.compress, queries), memory=memory))
    parts = {kind: [by_shard[plan.folder.name][kind] for plan in plans] for kind in sample.searched}
    search = dict(executor.map([(kind, queries[kind], own) for kind, own in parts.items()], build.join, memory=memory))
    build.work.delete()
    vectors = {kind: [part.vectors for part in own] for kind, own in parts.items()}
    return SharedSearch(name=folder.name, vectors=vectors, search=search, files=folder.file_sizes())


def write_shards(
    executor: Executor,
    owned: Owned,
    chunks: Sequence[EntityChunk],
    *,
    model: Location,
    settings: BuildSettings,
    cache: Location,
    stored: Location | None = None,
    may_share: bool = False,
) -> tuple[list[ShardEntry], SharedSearch | None]:
    """Only the first shards of an index may share a search."""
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
        may_share=may_share,
    )
    owned.claim(*(plan.folder for plan in plans))
    log.info("Building %d shard(s).", len(plans))
    entries = executor.map(plans, write_shard, memory=max(plan.memory for plan in plans))
    return sorted(entries, key=lambda entry: entry.name), _share(executor, owned, plans) if plans[0].shared else None
