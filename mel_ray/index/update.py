"""Changing an index in place: a new shard for what is added, and marks for what is gone."""

import io
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mel_ray.data.hashes import text_hashes
from mel_ray.data.locks import only_writer
from mel_ray.data.manifests import fingerprint, write_manifest
from mel_ray.data.ragged import Ints
from mel_ray.data.readers import find_files
from mel_ray.data.records import ReadOptions
from mel_ray.data.scans import Source
from mel_ray.data.storage import Location
from mel_ray.errors import MelRayError
from mel_ray.index.build import EncoderPlan, ThisProcess, prepare_parts, shard_count, wants_compression, write_shards
from mel_ray.index.catalog import Catalog
from mel_ray.index.folder import REMOVED, WORK, IndexVersion
from mel_ray.index.parts import Part, read_table, vector_count, write_table


@dataclass(frozen=True, kw_only=True)
class Changes:
    added: int
    changed: int
    unchanged: int
    removed: int
    entities: int


def _without(index: IndexVersion, catalog: Catalog, numbers: Ints) -> list[dict[str, Any]]:
    shards = []
    for number, (entry, (_, rows)) in enumerate(zip(index.shards, catalog.split(numbers), strict=True)):
        if len(rows):
            name, content = f"{entry['name']}-{uuid.uuid4().hex[:12]}.npy", io.BytesIO()
            np.save(content, np.union1d(index.removed_rows(number), rows))
            (index.place / REMOVED / name).write_bytes(content.getvalue())
            entry = entry | {"removed": name}
        shards.append(entry)
    return shards


def _is_new(part: Part, catalog: Catalog) -> NDArray[np.bool_]:
    """Which of a part's entities the index does not hold exactly so."""
    numbers = catalog.find(part.ids)
    distinct, places = np.unique(np.maximum(numbers, 0), return_inverse=True)
    held = catalog.describe(distinct, ["content_hash"])["content_hash"].to_numpy()[places]
    new: NDArray[np.bool_] = (numbers < 0) | (held != read_table(part.table)["content_hash"].to_numpy())
    return new


def _only(part: Part, kept: NDArray[np.bool_]) -> Part:
    table = read_table(part.table).filter(kept)
    with part.table.writing() as path:
        write_table(table, str(path))
    return replace(part, ids=part.ids[kept], records=part.records[kept], vectors=vector_count(table))


def _apply(index: IndexVersion, parts: list[Part], remove: Sequence[str], work: Location) -> Changes:
    catalog, manifest = Catalog.mapped(index), index.manifest
    given = np.concatenate([np.empty(0, np.int64), *(part.ids for part in parts)])
    removed = catalog.find(text_hashes(remove))
    if len(both := np.flatnonzero(np.isin(text_hashes(remove), given))):
        raise MelRayError(f"{remove[both[0]]!r} is both added and removed. To change an entity, only add it.")
    if len(unknown := np.flatnonzero(removed < 0)):
        raise MelRayError(
            f"{len(unknown):,} id(s) to remove are not in {index.place}, such as {remove[unknown[0]]!r}. "
            "Nothing was changed. The file must hold one id a line, and no header."
        )
    parts = [_only(part, _is_new(part, catalog)) for part in parts if len(part.ids)]
    older = catalog.find(np.concatenate([given[:0], *(part.ids for part in parts)]))
    added = int((older < 0).sum())
    changes = Changes(
        added=added,
        changed=len(older) - added,
        unchanged=len(given) - len(older),
        removed=len(removed),
        entities=manifest["entities"] + added - len(removed),
    )
    if not len(older) and not len(removed):
        return changes
    shards = _without(index, catalog, np.concatenate([older[older >= 0], removed]))
    if len(older):
        vectors, settings = sum(part.vectors for part in parts if len(part.ids)), manifest["settings"]
        encoder = EncoderPlan(index.model_place, settings["precision"], work / "vectors")
        compressed = wants_compression(settings["search"], vectors)
        shards += write_shards(ThisProcess(), index.place, parts, encoder, shard_count(vectors), compressed)
    if IndexVersion.current(index.place) != index:
        raise MelRayError(f"{index.place} was changed by another command meanwhile. Run this one again.")
    version = fingerprint(manifest["fingerprint"], [(entry["name"], entry["removed"]) for entry in shards])
    news = {"fingerprint": version, "shards": shards, "entities": changes.entities, "updates": manifest["updates"] + 1}
    write_manifest(index.place, "index", manifest | news)
    return changes


def update_index(place: Location, add: Sequence[str], remove: Sequence[str], options: ReadOptions) -> Changes:
    """All of it takes effect when the manifest is swapped, or none."""
    IndexVersion.current(place)
    source = Source(find_files(add, "entities"), "entities", options)
    source.check_first()
    with only_writer(place):
        work = place / WORK / uuid.uuid4().hex
        try:
            parts = prepare_parts(ThisProcess(), source, work)
            if rejects := [reject for part in parts for reject in part.rejects]:
                raise MelRayError(f"{rejects[0]}. Nothing was changed.")
            return _apply(IndexVersion.current(place), parts, list(dict.fromkeys(remove)), work)
        finally:
            work.delete()
