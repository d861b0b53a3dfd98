"""The index job."""

import logging
import os
import tempfile
from itertools import groupby, islice
from typing import Any

import numpy as np

from mel_ray.candidates.duplicates import HEADER, likely_duplicates
from mel_ray.errors import MelRayError, TransportError
from mel_ray.index.build import affordable_rejects
from mel_ray.index.chunks import EntityChunk
from mel_ray.index.folder import IndexVersion
from mel_ray.index.manifest import (
    DUPLICATES,
    MODELS,
    REJECTS,
    SHARDS,
    WORK,
    BuildSettings,
    BuiltShards,
    CachedShards,
    IndexManifest,
)
from mel_ray.index.sharded import ShardedIndex
from mel_ray.io.files import find_files
from mel_ray.io.frames import rows_of
from mel_ray.io.raw import Origin, Record, write_rejects
from mel_ray.io.scans import InputFiles
from mel_ray.io.sheets import write_sheet
from mel_ray.jobs.executor import ChooseExecutor, Executor, locally, small_job_bytes
from mel_ray.jobs.shards import prepare_chunks, write_shards
from mel_ray.model.folder import Model
from mel_ray.records.columns import ReadOptions
from mel_ray.settings import IndexSettings, checked
from mel_ray.storage.location import Location, fixed_folder, is_temporary, printable
from mel_ray.storage.locks import only_writer
from mel_ray.storage.manifests import fingerprint, is_finished
from mel_ray.storage.owned import OWNED, Owned

log = logging.getLogger(__name__)

_MAX_DUPLICATES = 100_000
_BEGUN_BY_VERSION_1 = f"{WORK}/build.json"


class IndexBuild:
    """Checks all that it can when it is made, before an executor is started."""

    def __init__(self, settings: IndexSettings, model: Model | None = None, scratch: Location | None = None) -> None:
        """Without a `vector_cache`, vectors go to `scratch`, or else are deleted when the index is whole."""
        self.settings, self.place = settings, Location.of(settings.out)
        self._vectors = Location.of(settings.vector_cache) if settings.vector_cache else scratch
        options = ReadOptions(kind="entities", encoding=settings.encoding, columns=settings.columns)
        self.entities = InputFiles.find(settings.entities, options)
        self.previous = self._previous()
        self.entities.check_first()
        self.model = model or Model.named(settings.model)
        self.inputs = {printable(file): file.content_hash() for file in self.entities.files}
        self.choices = BuildSettings(**settings.model_dump(include=set(BuildSettings.model_fields)))
        self.fingerprint = fingerprint(
            sorted(self.inputs.values()), self.choices.model_dump(), self.model.fingerprint()
        )
        if self.previous and not settings.overwrite:
            self._check_replaceable(self.previous.manifest)

    def _previous(self) -> IndexVersion | None:
        place = self.place
        if is_finished(place):
            return IndexVersion.current(place)
        is_empty = not place.exists() or (place.is_folder() and all(map(is_temporary, place.names())))
        if not (is_empty or (place / OWNED).exists() or (place / _BEGUN_BY_VERSION_1).exists()):
            raise MelRayError(f"{place} exists and is not an index. Choose a new or empty folder for --out.")
        return None

    def _check_replaceable(self, previous: IndexManifest) -> None:
        """The same inputs, edited or moved, rebuild an index. Others need `overwrite`."""
        if previous.updates and not self._has_same_inputs():
            raise MelRayError(
                f"{self.place} has changes from `mel-ray update`, which a rebuild would drop. "
                "Add --overwrite if the entities that you name include them, or choose another --out."
            )
        named = [Location.of(name) for name in self.settings.entities]
        # A folder of inputs may hold all new names after it was written again.
        folders = [place if place.exists() else fixed_folder(place) for place in named]
        for uri, content in previous.inputs.items():
            file = Location.of(uri)
            replaced = any(map(file.is_within, folders)) and not file.exists()
            if uri in self.inputs or content in self.inputs.values() or replaced:
                return
        raise MelRayError(
            f"{self.place} is the index of other entities, from {next(iter(previous.inputs))}. "
            "Add --overwrite to replace it, or choose another --out."
        )

    def _has_same_inputs(self) -> bool:
        """With the same settings and encoders too, so that its shards are those that a rebuild would give."""
        if (previous := self.previous) is None:
            return False
        try:
            previous.check()
        except TransportError:
            raise
        except MelRayError:
            return False
        manifest, model = previous.manifest, self.model
        return (
            sorted(manifest.inputs.values()) == sorted(self.inputs.values())
            and manifest.settings == self.choices
            and (manifest.encoder, previous.model().name_model_id) == (model.encoder_id, model.name_model_id)
            and not (self.settings.overwrite and (manifest.updates or manifest.further is None))
        )

    def is_done(self) -> bool:
        return bool(
            self.previous and self.previous.manifest.model == self.model.fingerprint() and self._has_same_inputs()
        )

    def differs_only_in_shipped_weights(self) -> bool:
        return bool(
            self.previous and self._has_same_inputs() and not (self.model.priors or self.previous.model().priors)
        )

    def is_small(self) -> bool:
        return self._has_same_inputs() or self.entities.holds_less_than(small_job_bytes(self.model.encoder is not None))

    def run(self, executor: Executor, chunks: list[EntityChunk] | None = None) -> IndexVersion:
        """`chunks` are its entities, if they have been prepared already."""
        place, before = self.place, self.previous.manifest.paths() if self.previous else []
        owned = Owned(place, before)
        if (place / _BEGUN_BY_VERSION_1).exists():
            owned.claim(place / _BEGUN_BY_VERSION_1)
        if self.previous and self._has_same_inputs():
            # Only the ranker, the priors or the detector are new, so the shards and their updates stay.
            previous, model = self.previous.manifest, self._save_model(owned).name
            version = fingerprint(previous.fingerprint, model) if previous.updates else self.fingerprint
            manifest = previous.model_copy(update={"fingerprint": version, "model": model, "history": []})
        else:
            manifest = IndexManifest(
                fingerprint=self.fingerprint,
                inputs=self.inputs,
                settings=self.choices,
                model=self.model.fingerprint(),
                encoder=self.model.encoder_id,
                **dict(self._shards(executor, owned, chunks)),
            )
            manifest = manifest.model_copy(update={"duplicates": self._report_duplicates(owned, manifest)})
        manifest.write(place)
        # The version before stays, for jobs that are still reading it.
        owned.sweep({*manifest.paths(), *(path for path in before if path not in (REJECTS, DUPLICATES))})
        return IndexVersion(place, manifest)

    def _report_duplicates(self, owned: Owned, manifest: IndexManifest) -> int:
        """Each file, folder or pattern that was named is a source."""
        if len(named := self.settings.entities) == 1:
            return 0
        source_of = {printable(file): n for n, name in enumerate(named) for file in find_files([name], "entities")}
        sources = np.concatenate([np.full(size, source_of.get(file, 0)) for file, size in manifest.sizes])
        index = ShardedIndex.mapped(IndexVersion(self.place, manifest))
        if not (pairs := list(islice(likely_duplicates(index, sources), _MAX_DUPLICATES)) if np.ptp(sources) else []):
            return 0
        owned.claim(self.place / DUPLICATES)
        return write_sheet(self.place / DUPLICATES, HEADER, pairs)

    def _shards(self, executor: Executor, owned: Owned, chunks: list[EntityChunk] | None) -> BuiltShards:
        shards, cached = self.place / SHARDS, self._cached_shards()
        if cached and is_finished(cached) and (built := CachedShards.read(cached).content).further is not None:
            self._save_model(owned)
            owned.claim(*(shards / entry.name for entry in built.folders()))
            for entry in built.folders():
                (cached / entry.name).copy_folder_to(shards / entry.name)
            return built
        owned.claim(work := self.place / WORK / self.fingerprint, self.place / WORK / "vectors")
        built = self._build(executor, owned, chunks or prepare_chunks(executor, self.entities, work))
        if cached and not built.rejected:
            for entry in built.folders():
                (shards / entry.name).copy_folder_to(cached / entry.name)
            CachedShards(content=built).write(cached)
        return built

    def _cached_shards(self) -> Location | None:
        """Shards depend on neither ranker nor priors, so a refitted model can take them as they are."""
        if not self.settings.vector_cache:
            return None
        encoders = self.model.encoder_id, self.model.name_model_id
        key = fingerprint(sorted(self.inputs.values()), self.choices.model_dump(), encoders)
        return Location.of(self.settings.vector_cache) / SHARDS / key

    def _save_model(self, owned: Owned) -> Location:
        owned.claim(folder := self.place / MODELS / self.model.fingerprint())
        self.model.save(folder)
        return folder

    def _build(self, executor: Executor, owned: Owned, chunks: list[EntityChunk]) -> BuiltShards:
        settings, place = self.settings, self.place
        rejects = affordable_rejects(chunks, settings.max_rejected)
        if not (entities := sum(len(chunk.ids) for chunk in chunks)):
            raise MelRayError(f"There is no entity in {', '.join(settings.entities)}.")
        if rejects:
            owned.claim(place / REJECTS)
            write_rejects(place / REJECTS, rejects)
            log.warning("%d entities were set aside in %s. One is %s.", len(rejects), place / REJECTS, rejects[0])
        cache = self._vectors or place / WORK / "vectors"
        trained = self.model.vectors_in(Location.of(settings.model))
        shards, shared = write_shards(
            executor,
            owned,
            chunks,
            model=self._save_model(owned),
            settings=self.choices,
            cache=cache,
            stored=trained if trained.exists() else None,
            may_share=True,
        )
        return BuiltShards(
            entities=entities,
            rejected=len(rejects),
            shards=shards,
            shared=shared,
            columns=sorted({column for chunk in chunks for column in chunk.columns}),
            further=sorted({column for chunk in chunks for column in chunk.further}),
            sizes=[(file, sum(len(chunk.ids) for chunk in own)) for file, own in groupby(chunks, lambda c: c.order[0])],
            unreadable_popularities=sum(chunk.unreadable_popularities for chunk in chunks),
        )


def run_index(settings: IndexSettings, choose: ChooseExecutor = locally) -> IndexVersion:
    with only_writer(Location.of(settings.out)):
        build = IndexBuild(settings)
        if build.is_done():
            return IndexVersion.current(build.place)
        with choose(build.is_small()) as executor:
            return build.run(executor)


def build_index(entities: Any, out: str | os.PathLike[str], **settings: Any) -> str:
    """From a table in memory, in this process. `settings` are those of `mel-ray index`. Returns `out`."""
    # Beside the index and always under one name, so that an edited table counts as the same input.
    place = Location.of(out)
    file = (place.parent if place.is_local else Location.of(tempfile.gettempdir())) / f".{place.name}.table.jsonl"
    try:
        with file.writing() as path, path.open("wb") as lines:
            lines.writelines(Record.of(Origin.of(file, "table"), 0, row).content + b"\n" for row in rows_of(entities))
        run_index(checked(IndexSettings, settings | {"entities": [str(file)], "out": str(place)}))
    finally:
        file.delete()
    return str(place)
