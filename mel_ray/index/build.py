"""Building an index, on any engine. No process holds more than one shard of the knowledge base."""

import logging
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
import psutil

from mel_ray.data.manifests import fingerprint, is_finished, read_manifest, write_json, write_manifest
from mel_ray.data.ragged import offsets_of
from mel_ray.data.readers import find_files
from mel_ray.data.records import ReadOptions, Reject, check_reject_budget, write_rejects
from mel_ray.data.scans import Scan, Source, scan_here
from mel_ray.data.storage import TEMPORARY_PREFIX, Location
from mel_ray.errors import MelRayError
from mel_ray.index.folder import MODELS, REJECTS, REMOVED, SHARDS, WORK, IndexVersion
from mel_ray.index.part_encoder import PartEncoder
from mel_ray.index.parts import Part, prepare_part, read_table
from mel_ray.index.shard_writer import ShardPlan, Slice, write_shard
from mel_ray.model import Model
from mel_ray.progress import Meter
from mel_ray.settings import IndexSettings, Precision

log = logging.getLogger(__name__)

_VECTORS_A_SHARD = 1_000_000
_MOST_FOR_EXACT = 100_000
_EXACT_BYTES_A_VECTOR = 4 * (768 + 128)


@dataclass(frozen=True)
class EncoderPlan:
    model: Location
    precision: Precision
    cache: Location

    def start(self) -> PartEncoder:
        return PartEncoder(Model.load(self.model), self.precision, self.cache)


class Engine(Protocol):
    """Where the three stages run. Results come in any order."""

    scan: Scan

    def encode(
        self, plan: EncoderPlan, tables: Sequence[Location]
    ) -> Iterator[tuple[Location, dict[str, Location]]]: ...

    def write(self, plans: Sequence[ShardPlan]) -> Iterator[dict[str, Any]]: ...


class ThisProcess:
    scan: Scan = staticmethod(scan_here)

    def encode(self, plan: EncoderPlan, tables: Sequence[Location]) -> Iterator[tuple[Location, dict[str, Location]]]:
        encoder = plan.start()
        return ((table, encoder(table)) for table in tables)

    def write(self, plans: Sequence[ShardPlan]) -> Iterator[dict[str, Any]]:
        return map(write_shard, plans)


def prepare_parts(engine: Engine, source: Source, work: Location) -> list[Part]:
    found = engine.scan(source, partial(prepare_part, options=source.options, work=work))
    parts = sorted(found, key=lambda part: part.order)
    _refuse_repeated_ids(parts)
    return parts


def affordable_rejects(parts: Sequence[Part], budget: float) -> list[Reject]:
    if rejects := [reject for part in parts for reject in part.rejects]:
        read = len(rejects) + sum(len(part.ids) for part in parts)
        check_reject_budget(len(rejects), read, budget, f"One is {rejects[0]}.")
    return rejects


def _refuse_repeated_ids(parts: list[Part]) -> None:
    ids = np.sort(np.concatenate([np.empty(0, np.int64), *(part.ids for part in parts)]))
    if len(repeated := np.unique(ids[1:][ids[1:] == ids[:-1]])):
        places = [(part, row) for part in parts for row in np.flatnonzero(part.ids == repeated[0])][:2]
        name = read_table(places[0][0].table)["id"][places[0][1]].as_py()
        where = " and ".join(f"{part.order[0]}, record {part.records[row]}" for part, row in places)
        others = f" {len(repeated) - 1:,} more ids are repeated." if len(repeated) > 1 else ""
        raise MelRayError(f"The entity id {name!r} is repeated: {where}.{others} Give each entity its own id.")


def write_shards(
    engine: Engine, index: Location, parts: list[Part], encoder: EncoderPlan, shards: int, compressed: bool
) -> list[dict[str, Any]]:
    """Shards take equal runs of the entities, so their numbers do not depend on how many shards there are."""
    parts = [part for part in parts if len(part.ids)]
    sizes = {part.table: len(part.ids) for part in parts}
    firsts = offsets_of(list(sizes.values()))
    if len(parts) == 1:
        engine = ThisProcess()  # Starting workers would take longer than one chunk does.
    vectors, meter = {}, Meter("entities encoded", total=int(firsts[-1]))
    for table, files in engine.encode(encoder, list(sizes)):
        vectors[table] = files
        meter.add(sizes[table])
    searched = ["spellings", "names", *(["entities"] if Model.load(encoder.model).retrieves_by_context() else [])]
    bounds = np.unique(np.linspace(0, firsts[-1], shards + 1).round().astype(int))
    build, plans = uuid.uuid4().hex[:12], []
    for number, (start, end) in enumerate(pairwise(bounds)):
        slices = [
            Slice(table, vectors[table], int(max(start - first, 0)), int(min(end - first, size)))
            for (table, size), first in zip(sizes.items(), firsts, strict=False)
            if first < end and first + size > start
        ]
        folder = index / SHARDS / f"{build}-{number:04d}"
        plans.append(ShardPlan(folder=folder, slices=slices, compressed=compressed, searched=searched))
    log.info("Building %d shard(s).", len(plans))
    return sorted(engine.write(plans), key=lambda entry: entry["name"])


def shard_count(vectors: int) -> int:
    return -(-vectors // _VECTORS_A_SHARD)


def wants_compression(search: str, vectors: int) -> bool:
    fits = vectors * _EXACT_BYTES_A_VECTOR < psutil.virtual_memory().total / 4
    return search == "compressed" or (search == "auto" and (vectors > _MOST_FOR_EXACT or not fits))


class IndexBuild:
    """Checks all that it can when it is made, before an engine is started."""

    def __init__(self, settings: IndexSettings, model: Model | None = None, scratch: Location | None = None) -> None:
        """Without a `vector_cache`, vectors go to `scratch`, or else are deleted when the index is whole."""
        self.settings, self.place = settings, Location.of(settings.out)
        self._vectors = Location.of(settings.vector_cache) if settings.vector_cache else scratch
        options = ReadOptions(encoding=settings.encoding, columns=settings.columns)
        self.source = Source(find_files(settings.entities, "entities"), "entities", options)
        self.previous = self._previous()
        self.source.check_first()
        self.model = model or Model.named(settings.model)
        self.inputs = {str(file): file.content_hash() for file in self.source.files}
        self.choices = settings.model_dump(include={"shards", "search", "precision", "encoding", "columns"})
        self.fingerprint = fingerprint(sorted(self.inputs.values()), self.choices, self.model.fingerprint())

    def _previous(self) -> IndexVersion | None:
        if is_finished(self.place):
            previous = IndexVersion.current(self.place)
            if previous.manifest["updates"] and not self.settings.overwrite:
                raise MelRayError(
                    f"{self.place} has changes from `mel-ray update`, which a rebuild would drop. "
                    "Add --overwrite if the entities that you name include them, or choose another --out."
                )
            return previous
        names = set(self.place.names()) if self.place.is_folder() else set()
        if self.place.exists() and WORK not in names and (names or not self.place.is_folder()):
            raise MelRayError(f"{self.place} exists and is not an index. Choose a new or empty folder for --out.")
        return None

    def is_done(self) -> bool:
        if self.previous is None or self.previous.manifest["fingerprint"] != self.fingerprint:
            return False
        try:
            self.previous.check()
        except MelRayError:
            return False
        return True

    def run(self, engine: Engine, parts: list[Part] | None = None) -> IndexVersion:
        """`parts` are its entities, if they have been prepared already."""
        place, model = self.place, self.model.fingerprint()
        cached = self._cached_shards()
        if cached and is_finished(cached):
            self._begin()
            content = read_manifest(cached, "shards")["content"]
            for name in (entry["name"] for entry in content["shards"]):
                (cached / name).copy_folder_to(place / SHARDS / name)
        else:
            content = self._build(engine, parts or prepare_parts(engine, self.source, place / WORK / self.fingerprint))
            if cached and not content["rejected"]:
                for name in (entry["name"] for entry in content["shards"]):
                    (place / SHARDS / name).copy_folder_to(cached / name)
                write_manifest(cached, "shards", {"content": content})
        manifest = {
            "fingerprint": self.fingerprint,
            "inputs": self.inputs,
            "settings": self.choices,
            "model": model,
            "encoder": self.model.encoder_id,
            "updates": 0,
            **content,
        }
        write_manifest(place, "index", manifest)
        self._sweep(IndexVersion(place, manifest))
        return IndexVersion.current(place)

    def _cached_shards(self) -> Location | None:
        """Shards depend on neither ranker nor priors, so a refitted model can take them as they are."""
        if not self.settings.vector_cache:
            return None
        encoders = self.model.encoder_id, self.model.spelling_id
        key = fingerprint(sorted(self.inputs.values()), self.choices, encoders)
        return Location.of(self.settings.vector_cache) / SHARDS / key

    def _begin(self) -> Location:
        write_json(self.place / WORK / "build.json", self.inputs)  # Marks the folder as ours while it is unfinished.
        self.model.save(model := self.place / MODELS / self.model.fingerprint())
        return model

    def _build(self, engine: Engine, parts: list[Part]) -> dict[str, Any]:
        settings, place = self.settings, self.place
        entities, vectors = sum(len(part.ids) for part in parts), sum(part.vectors for part in parts)
        if rejects := affordable_rejects(parts, settings.max_rejected):
            write_rejects(place / REJECTS, rejects)
            log.warning("%d entities were set aside in %s. One is %s.", len(rejects), place / REJECTS, rejects[0])
        if not entities:
            raise MelRayError(f"There is no entity in {', '.join(settings.entities)}.")
        cache = self._vectors or place / WORK / "vectors"
        encoder, count = EncoderPlan(self._begin(), settings.precision, cache), settings.shards or shard_count(vectors)
        shards = write_shards(engine, place, parts, encoder, count, wants_compression(settings.search, vectors))
        return {"entities": entities, "rejected": len(rejects), "shards": shards}

    def _sweep(self, built: IndexVersion) -> None:
        """The version before stays, for jobs that are still reading it."""
        versions = [version for version in (built, self.previous) if version]
        used = {entry[key] for version in versions for entry in version.shards for key in ("name", "removed")}
        used |= {version.manifest["model"] for version in versions}
        for folder in (SHARDS, MODELS, REMOVED):
            for name in set((self.place / folder).names()) - used:
                (self.place / folder / name).delete()
        for name in self.place.names():
            if (
                name == WORK
                or name.startswith(TEMPORARY_PREFIX)
                or (name == REJECTS and not built.manifest["rejected"])
            ):
                (self.place / name).delete()
