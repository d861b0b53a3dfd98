"""From chunks of entities to the plans of shards. No process holds more than one shard of the knowledge base."""

import math
import uuid
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import psutil

from mel_ray.errors import MelRayError
from mel_ray.index.chunks import EntityChunk, read_table
from mel_ray.index.manifest import SHARDS
from mel_ray.index.shard_writer import BYTES_PER_ENTITY, ShardPlan, Slice
from mel_ray.index.vectors.writer import MIN_TO_COMPRESS
from mel_ray.io.raw import Reject, check_reject_budget
from mel_ray.ragged import offsets_of
from mel_ray.settings import Search
from mel_ray.storage.location import Location

_VECTORS_IN_ONE_SHARD = 1_000_000
_MEMORY_TO_BUILD = 0.6
# An autoscaler may not say how much its nodes have.
_MAX_ASSUMED_MEMORY = 64 << 30
_MAX_FOR_EXACT = 100_000
_EXACT_BYTES_PER_VECTOR = 4 * (768 + 128)


def affordable_rejects(chunks: Sequence[EntityChunk], budget: float) -> list[Reject]:
    if rejects := [reject for chunk in chunks for reject in chunk.rejects]:
        read = len(rejects) + sum(len(chunk.ids) for chunk in chunks)
        check_reject_budget(len(rejects), read, budget, f"One is {rejects[0]}.")
    return rejects


def refuse_repeated_ids(chunks: list[EntityChunk]) -> None:
    ids = np.sort(np.concatenate([np.empty(0, np.int64), *(chunk.ids for chunk in chunks)]))
    if len(repeated := np.unique(ids[1:][ids[1:] == ids[:-1]])):
        found = [(chunk, row) for chunk in chunks for row in np.flatnonzero(chunk.ids == repeated[0])][:2]
        chunk, row = found[0]
        name = read_table(chunk.table)["id"][row].as_py()
        where = " and ".join(f"{chunk.order[0]}, record {chunk.records[row]}" for chunk, row in found)
        others = f" {len(repeated) - 1:,} more ids are repeated." if len(repeated) > 1 else ""
        raise MelRayError(f"The entity id {name!r} is repeated: {where}.{others} Give each entity its own id.")


def wants_compression(search: Search, vectors: int) -> bool:
    fits = vectors * _EXACT_BYTES_PER_VECTOR < psutil.virtual_memory().total / 4
    return search == "compressed" or (search == "auto" and (vectors > _MAX_FOR_EXACT or not fits))


def default_shards(entities: int, vectors: int, node_memory: float) -> int:
    """Terms are looked up in every shard, so their number grows slowly, as long as a node can build one."""
    by_memory = entities * BYTES_PER_ENTITY / (_MEMORY_TO_BUILD * min(node_memory, _MAX_ASSUMED_MEMORY))
    return math.ceil(max(math.sqrt(vectors / _VECTORS_IN_ONE_SHARD), by_memory))


def plan_shards(
    index: Location,
    chunks: Sequence[EntityChunk],
    vector_files: Mapping[Location, dict[str, Location]],
    *,
    shards: int | None,
    node_memory: float,
    search: Search,
    by_context: bool,
    may_share: bool,
) -> list[ShardPlan]:
    """Shards take equal runs of the entities, so their numbers do not depend on how many shards there are."""
    firsts, vectors = offsets_of([len(chunk.ids) for chunk in chunks]), sum(chunk.vectors for chunk in chunks)
    count = shards or default_shards(int(firsts[-1]), vectors, node_memory)
    compressed = wants_compression(search, vectors)
    shared = may_share and compressed and count > 1 and firsts[-1] >= MIN_TO_COMPRESS
    searched = [kind for kind in vector_files[chunks[0].table] if by_context or kind != "entities"]
    build, plans = uuid.uuid4().hex[:12], []
    for number, (start, end) in enumerate(
        pairwise(np.unique(np.linspace(0, firsts[-1], count + 1).round().astype(int)))
    ):
        slices = [
            Slice(
                table=chunk.table,
                vectors=vector_files[chunk.table],
                start=int(max(start, first) - first),
                end=int(min(end, after) - first),
                is_whole=bool(start <= first and after <= end),
            )
            for chunk, (first, after) in zip(chunks, pairwise(firsts), strict=True)
            if first < end and after > start
        ]
        folder = index / SHARDS / f"{build}-{number:04d}"
        plans.append(
            ShardPlan(folder=folder, slices=slices, compressed=compressed, searched=searched, shared=bool(shared))
        )
    return plans
