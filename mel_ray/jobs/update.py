"""Changing an index in place: a new shard for what is added, and marks for what is gone."""

import io
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from mel_ray.errors import MelRayError
from mel_ray.hashes import text_hashes
from mel_ray.index.build import wants_compression
from mel_ray.index.chunks import EntityChunk, read_table, vector_count, write_table
from mel_ray.index.folder import IndexVersion
from mel_ray.index.manifest import REMOVED, SHARDS, WORK, ShardEntry
from mel_ray.index.merge import merged, shards_to_merge
from mel_ray.index.shard_writer import store_shard
from mel_ray.index.sharded import ShardedIndex
from mel_ray.io.scans import InputFiles
from mel_ray.jobs.executor import LocalExecutor
from mel_ray.jobs.shards import prepare_chunks, write_shards
from mel_ray.ragged import Ints
from mel_ray.records.columns import ColumnUse, ReadOptions
from mel_ray.storage.location import Location
from mel_ray.storage.locks import only_writer
from mel_ray.storage.manifests import fingerprint
from mel_ray.storage.owned import Owned

# How long a running job can still open the version that it started with.
_GRACE_SECONDS = 24 * 3600


@dataclass(frozen=True, kw_only=True)
class Changes:
    added: int
    changed: int
    unchanged: int
    removed: int
    entities: int


def _without(index: IndexVersion, sharded: ShardedIndex, owned: Owned, numbers: Ints) -> list[ShardEntry]:
    shards = []
    for number, (entry, (_, rows)) in enumerate(zip(index.shards, sharded.split(numbers), strict=True)):
        if len(rows):
            name, content = f"{entry.name}-{uuid.uuid4().hex[:12]}.npy", io.BytesIO()
            np.save(content, np.union1d(index.removed_rows(number), rows))
            owned.claim(index.place / REMOVED / name)
            (index.place / REMOVED / name).write_bytes(content.getvalue())
            entry = entry.model_copy(update={"removed": name})
        shards.append(entry)
    return shards


def _is_new(chunk: EntityChunk, sharded: ShardedIndex) -> NDArray[np.bool_]:
    """Which of a chunk's entities the index does not hold exactly so."""
    numbers = sharded.find(chunk.ids)
    held = sharded.rows_of(np.maximum(numbers, 0), ["content_hash"])["content_hash"].to_numpy()
    new: NDArray[np.bool_] = (numbers < 0) | (held != read_table(chunk.table)["content_hash"].to_numpy())
    return new


def _only(chunk: EntityChunk, kept: NDArray[np.bool_]) -> EntityChunk:
    table = read_table(chunk.table).filter(kept)
    with chunk.table.writing() as path:
        write_table(table, path)
    return replace(chunk, ids=chunk.ids[kept], records=chunk.records[kept], vectors=vector_count(table))


def _with_small_shards_merged(index: IndexVersion, owned: Owned) -> list[ShardEntry]:
    """The shards that the user asked for by number stay as they are, and so do those that share a search."""
    settings, shared = index.manifest.settings, index.manifest.shared
    first = min(shared.shards if shared else settings.shards or 0, len(index.shards) - 1)
    numbers = range(first, len(index.shards))
    count = shards_to_merge([index.shards[number].entities - len(index.removed_rows(number)) for number in numbers])
    if count == 1:
        return index.shards
    owned.claim(folder := index.place / SHARDS / f"{uuid.uuid4().hex[:12]}-0000")
    content = merged([index.open_shard(number) for number in numbers[-count:]])
    compressed = wants_compression(settings.search, index.vectors)
    return [*index.shards[:-count], store_shard(content, folder, compressed, index.shards[-1].search)]


def _apply(
    index: IndexVersion, owned: Owned, chunks: list[EntityChunk], remove: Sequence[str], work: Location
) -> Changes:
    sharded, manifest = ShardedIndex.mapped(index), index.manifest
    given = np.concatenate([np.empty(0, np.int64), *(chunk.ids for chunk in chunks)])
    removed = sharded.find(text_hashes(remove))
    if len(both := np.flatnonzero(np.isin(text_hashes(remove), given))):
        raise MelRayError(f"{remove[both[0]]!r} is both added and removed. To change an entity, only add it.")
    if len(unknown := np.flatnonzero(removed < 0)):
        raise MelRayError(
            f"{len(unknown):,} id(s) to remove are not in {index.place}, such as {remove[unknown[0]]!r}. "
            "Nothing was changed. The file must hold one id a line, and no header."
        )
    chunks = [_only(chunk, _is_new(chunk, sharded)) for chunk in chunks if len(chunk.ids)]
    older = sharded.find(np.concatenate([given[:0], *(chunk.ids for chunk in chunks)]))
    added = int((older < 0).sum())
    changes = Changes(
        added=added,
        changed=len(older) - added,
        unchanged=len(given) - len(older),
        removed=len(removed),
        entities=manifest.entities + added - len(removed),
    )
    if not len(older) and not len(removed):
        return changes
    shards = _without(index, sharded, owned, np.concatenate([older[older >= 0], removed]))
    if len(older):
        settings = manifest.settings.model_copy(update={"shards": None})
        shards += write_shards(
            LocalExecutor(), owned, chunks, model=index.model_place, settings=settings, cache=work / "vectors"
        )[0]
        shards = _with_small_shards_merged(
            IndexVersion(index.place, manifest.model_copy(update={"shards": shards})), owned
        )
    if IndexVersion.current(index.place) != index:
        raise MelRayError(f"{index.place} was changed by another command meanwhile. Run this one again.")
    version = fingerprint(manifest.fingerprint, [(entry.name, entry.removed) for entry in shards])
    news = {"fingerprint": version, "shards": shards, "entities": changes.entities, "updates": manifest.updates + 1}
    if further := {column for chunk in chunks for column in chunk.further}:
        news["further"] = sorted(further.union(manifest.further or ()))
    manifest.model_copy(update=news | {"history": [*manifest.history, manifest.fingerprint]}).write(index.place)
    return changes


def update_index(
    place: Location, add: Sequence[str], remove: Sequence[str], options: ReadOptions
) -> tuple[Changes, ColumnUse]:
    """All of it takes effect when the manifest is swapped, or none."""
    options = replace(options, kind="entities", remembered=IndexVersion.current(place).manifest.settings.columns)
    entities = InputFiles.find(add, options)
    entities.check_first()
    with only_writer(place):
        index = IndexVersion.current(place)
        owned = Owned(place, index.manifest.paths())
        owned.claim(work := place / WORK / uuid.uuid4().hex)
        try:
            chunks = prepare_chunks(LocalExecutor(), entities, work, index.manifest.updates + 1)
            if rejects := [reject for chunk in chunks for reject in chunk.rejects]:
                raise MelRayError(f"{rejects[0]}. Nothing was changed.")
            changes = _apply(index, owned, chunks, list(dict.fromkeys(remove)), work)
        finally:
            work.delete()
        owned.sweep({*index.manifest.paths(), *IndexVersion.current(place).manifest.paths()}, _GRACE_SECONDS)
    return changes, options.use_of({column for chunk in chunks for column in chunk.columns})
