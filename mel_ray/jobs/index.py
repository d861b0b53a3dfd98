"""The index job."""

import logging

from mel_ray.errors import MelRayError
from mel_ray.index.build import affordable_rejects
from mel_ray.index.chunks import EntityChunk
from mel_ray.index.folder import IndexVersion
from mel_ray.index.manifest import (
    MODELS,
    REJECTS,
    REMOVED,
    SHARDS,
    WORK,
    BuildSettings,
    BuiltShards,
    CachedShards,
    IndexManifest,
)
from mel_ray.io.raw import ReadOptions, write_rejects
from mel_ray.io.readers import find_files
from mel_ray.io.scans import InputFiles
from mel_ray.jobs.executor import ChooseExecutor, Executor, locally, small_job_bytes
from mel_ray.jobs.shards import prepare_chunks, write_shards
from mel_ray.model.folder import Model
from mel_ray.settings import IndexSettings
from mel_ray.storage.location import TEMPORARY_PREFIX, Location
from mel_ray.storage.locks import only_writer
from mel_ray.storage.manifests import fingerprint, is_finished, write_json

log = logging.getLogger(__name__)


class IndexBuild:
    """Checks all that it can when it is made, before an executor is started."""

    def __init__(self, settings: IndexSettings, model: Model | None = None, scratch: Location | None = None) -> None:
        """Without a `vector_cache`, vectors go to `scratch`, or else are deleted when the index is whole."""
        self.settings, self.place = settings, Location.of(settings.out)
        self._vectors = Location.of(settings.vector_cache) if settings.vector_cache else scratch
        options = ReadOptions(encoding=settings.encoding, columns=settings.columns)
        self.entities = InputFiles(find_files(settings.entities, "entities"), "entities", options)
        self.previous = self._previous()
        self.entities.check_first()
        self.model = model or Model.named(settings.model)
        self.inputs = {str(file): file.content_hash() for file in self.entities.files}
        self.choices = BuildSettings(**settings.model_dump(include=set(BuildSettings.model_fields)))
        self.fingerprint = fingerprint(
            sorted(self.inputs.values()), self.choices.model_dump(), self.model.fingerprint()
        )

    def _previous(self) -> IndexVersion | None:
        if is_finished(self.place):
            previous = IndexVersion.current(self.place)
            if previous.manifest.updates and not self.settings.overwrite:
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
        if self.previous is None or self.previous.manifest.fingerprint != self.fingerprint:
            return False
        try:
            self.previous.check()
        except MelRayError:
            return False
        return True

    def is_small(self) -> bool:
        return self.entities.holds_less_than(small_job_bytes(self.model.encoder is not None))

    def run(self, executor: Executor, chunks: list[EntityChunk] | None = None) -> IndexVersion:
        """`chunks` are its entities, if they have been prepared already."""
        place, cached = self.place, self._cached_shards()
        if cached and is_finished(cached):
            self._begin()
            built = CachedShards.read(cached).content
            for entry in built.shards:
                (cached / entry.name).copy_folder_to(place / SHARDS / entry.name)
        else:
            built = self._build(
                executor, chunks or prepare_chunks(executor, self.entities, place / WORK / self.fingerprint)
            )
            if cached and not built.rejected:
                for entry in built.shards:
                    (place / SHARDS / entry.name).copy_folder_to(cached / entry.name)
                CachedShards(content=built).write(cached)
        manifest = IndexManifest(
            fingerprint=self.fingerprint,
            inputs=self.inputs,
            settings=self.choices,
            model=self.model.fingerprint(),
            encoder=self.model.encoder_id,
            **dict(built),
        )
        manifest.write(place)
        self._sweep(IndexVersion(place, manifest))
        return IndexVersion(place, manifest)

    def _cached_shards(self) -> Location | None:
        """Shards depend on neither ranker nor priors, so a refitted model can take them as they are."""
        if not self.settings.vector_cache:
            return None
        encoders = self.model.encoder_id, self.model.name_model_id
        key = fingerprint(sorted(self.inputs.values()), self.choices.model_dump(), encoders)
        return Location.of(self.settings.vector_cache) / SHARDS / key

    def _begin(self) -> Location:
        write_json(self.place / WORK / "build.json", self.inputs)  # Marks the folder as ours while it is unfinished.
        self.model.save(model := self.place / MODELS / self.model.fingerprint())
        return model

    def _build(self, executor: Executor, chunks: list[EntityChunk]) -> BuiltShards:
        settings, place = self.settings, self.place
        entities = sum(len(chunk.ids) for chunk in chunks)
        if rejects := affordable_rejects(chunks, settings.max_rejected):
            write_rejects(place / REJECTS, rejects)
            log.warning("%d entities were set aside in %s. One is %s.", len(rejects), place / REJECTS, rejects[0])
        if not entities:
            raise MelRayError(f"There is no entity in {', '.join(settings.entities)}.")
        cache = self._vectors or place / WORK / "vectors"
        shards = write_shards(executor, place, chunks, model=self._begin(), settings=self.choices, cache=cache)
        return BuiltShards(entities=entities, rejected=len(rejects), shards=shards)

    def _sweep(self, built: IndexVersion) -> None:
        """The version before stays, for jobs that are still reading it."""
        versions = [version for version in (built, self.previous) if version]
        used = {name for version in versions for entry in version.shards for name in (entry.name, entry.removed)}
        used |= {version.manifest.model for version in versions}
        for folder in (SHARDS, MODELS, REMOVED):
            for name in set((self.place / folder).names()) - used:
                (self.place / folder / name).delete()
        for name in self.place.names():
            if name == WORK or name.startswith(TEMPORARY_PREFIX) or (name == REJECTS and not built.manifest.rejected):
                (self.place / name).delete()


def run_index(settings: IndexSettings, choose: ChooseExecutor = locally) -> IndexVersion:
    with only_writer(Location.of(settings.out)):
        build = IndexBuild(settings)
        if build.is_done():
            return IndexVersion.current(build.place)
        with choose(build.is_small()) as executor:
            return build.run(executor)
