"""What all stages of one `train` command share: its inputs, its folder, its indexes and its report."""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from mel_ray import __version__
from mel_ray.detection.weights import layers_read_by
from mel_ray.encoder.folders import bert_layers
from mel_ray.errors import MelRayError
from mel_ray.index.chunks import EntityChunk
from mel_ray.index.folder import IndexVersion
from mel_ray.index.sharded import ShardedIndex
from mel_ray.io.scans import InputFiles, Scan
from mel_ray.jobs.executor import Executor, scan
from mel_ray.jobs.index import IndexBuild
from mel_ray.linker import Linker
from mel_ray.model.folder import RUNS, Model
from mel_ray.model.manifest import ModelManifest
from mel_ray.records.columns import ReadOptions
from mel_ray.records.documents import Document
from mel_ray.records.fields import NIL
from mel_ray.settings import LinkOptions, TrainSettings
from mel_ray.storage.location import Location
from mel_ray.storage.manifests import differences, fingerprint, is_finished
from mel_ray.storage.owned import OWNED, Owned
from mel_ray.training.dev import DevCheck
from mel_ray.training.encoder.loop import batch_rows
from mel_ray.training.encoder.pool import PoolEntity
from mel_ray.training.labels import Tally, sample_documents, tally
from mel_ray.training.ranker.refit import relabelled

Result = TypeVar("Result")

_SHORT_RUN_EXAMPLES, _DEEP, _UPPER_LAYERS_RATE = 100_000, 12, 2e-4
_DEV_LABELS = 6000
TARGET_CHARACTERS = 10_000_000
_DECIDING_SETTINGS = {
    "ranker_only",
    "ranker_mentions",
    "name_model_steps",
    "learn_spellings",
    "learn_detector",
    "labels",
    "max_epochs",
    "precision",
    "encoding",
    "columns",
    "kb_encoding",
    "kb_columns",
}


class TrainInputs(NamedTuple):
    kb: InputFiles
    documents: InputFiles
    dev: InputFiles
    target: InputFiles

    @classmethod
    def of(cls, settings: TrainSettings) -> "TrainInputs":
        def documents(inputs: list[str], columns: dict[str, str]) -> InputFiles:
            return InputFiles.find(inputs, ReadOptions(encoding=settings.encoding, columns=columns, labelled=True))

        return cls(
            InputFiles.find(settings.kb, ReadOptions.of_kb(settings)),
            documents(settings.documents, settings.columns),
            documents(settings.dev, settings.columns),
            documents(
                settings.target, {field: column for field, column in settings.columns.items() if field != "entity"}
            ),
        )


class Tallies(NamedTuple):
    train: Tally
    dev: Tally
    target: Tally


def _with_frozen_layers(settings: TrainSettings, model: Model) -> TrainSettings:
    """A short run on contexts learns as much in the upper layers alone, if they take larger steps."""
    if settings.frozen_layers is not None:
        return settings
    if not settings.freeze_embeddings or (files := model.encoder_files()) is None:
        return settings.model_copy(update={"frozen_layers": 0})
    changes: dict[str, float] = {"frozen_layers": layers_read_by(model.detector)}
    is_short = settings.steps * settings.accumulate * settings.batch_size <= _SHORT_RUN_EXAMPLES
    if is_short and not (settings.names_only or settings.markers) and (layers := bert_layers(files)) >= _DEEP:
        changes["frozen_layers"] = max(changes["frozen_layers"], 2 * layers // 3)
        if "learning_rate" not in settings.model_fields_set:
            changes["learning_rate"] = _UPPER_LAYERS_RATE
    return settings.model_copy(update=changes)


class TrainRun:
    def __init__(self, settings: TrainSettings, inputs: TrainInputs, executor: Executor) -> None:
        self.base = Model.named(settings.model)
        self.settings, self.executor = _with_frozen_layers(settings, self.base), executor
        self.scan: Scan = partial(scan, executor)
        self.out, self.batch_rows = Location.of(settings.out), batch_rows(settings, executor.workers)
        self.kb, self.train, self.dev, self.target = (files.read_once() for files in inputs)
        # As they were given, so that a finished model stays finished when a default changes.
        self.identity = (
            settings.recipe().model_dump()
            | settings.model_dump(include=_DECIDING_SETTINGS)
            | {
                "batch_size": self.batch_rows,
                "model": self.base.fingerprint() if self.base.priors else self.base.encoder_id,
            }
            | {
                name: fingerprint([file.content_hash() for file in files.files])
                for name, files in inputs._asdict().items()
            }
        )
        # Other settings, data or code give another folder, so they never pick up this run.
        self.folder = self.out / RUNS / fingerprint(self.identity, self.base.fingerprint(), __version__)
        self.report: list[str] = []
        self.labelled: dict[str, PoolEntity] = {}
        self.chunks: list[EntityChunk] | None = None

    @cached_property
    def owned(self) -> Owned:
        return Owned(self.out)

    def finished_before(self) -> bool:
        if not is_finished(self.out):
            if (names := self.out.names()) and RUNS not in names and OWNED not in names:
                raise MelRayError(f"{self.out} holds other files, such as {names[0]}. Choose a new or empty --out.")
            return False
        changed = differences(ModelManifest.read(self.out).training, self.identity)
        if changed and not self.settings.overwrite:
            raise MelRayError(
                f"{self.out} holds a model that was trained otherwise: {changed}. "
                "Add --overwrite, or choose another --out."
            )
        return not self.settings.overwrite

    @cached_property
    def tallies(self) -> Tallies:
        return Tallies(
            *(tally(self.scan, each, self.settings.max_rejected) for each in (self.train, self.dev, self.target))
        )

    def target_sample(self, characters: float = TARGET_CHARACTERS) -> list[Document]:
        return sample_documents(self.scan, self.target, characters / max(self.tallies.target.characters, 1))

    def index(self, model: Model) -> IndexVersion:
        """One for each encoder and name model, which are all that its shards depend on."""
        place = self.folder / "indexes" / fingerprint(model.encoder_id, model.name_model_id)
        if is_finished(place):
            return IndexVersion.current(place)
        settings = self.settings.for_index(self.settings.kb, str(place))
        self.owned.claim(vectors := model.vectors_in(self.out))
        return IndexBuild(settings, model, vectors).run(self.executor, self.chunks)

    def with_linker(self, model: Model, work: Callable[[Linker], Result]) -> Result:
        """Not on a cluster's head, which has no room for an index. The index brings the encoder."""
        index, options = self.index(model), LinkOptions(precision=self.settings.precision)
        files = {"ranker": model.ranker, "priors": model.priors, "detector": model.detector}
        weights = {name: file.read_bytes() if file else None for name, file in files.items()}
        return self.executor.run_once(partial(_with_linker, index, weights, options, work))

    def dev_check(self) -> DevCheck:
        labels = self.tallies.dev.labels_among({*self.labelled, NIL})
        dev = sample_documents(self.scan, self.dev, _DEV_LABELS / max(labels, 1))
        return DevCheck([relabelled(document, self.labelled) for document in dev], self.with_linker, self.report)


def _with_linker(
    index: IndexVersion, weights: Mapping[str, bytes | None], options: LinkOptions, work: Callable[[Linker], Result]
) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        files: dict[str, Any] = {name: content and Path(folder, name) for name, content in weights.items()}
        for name in filter(weights.get, weights):
            files[name].write_bytes(weights[name])
        return work(Linker(replace(index.model(), **files), ShardedIndex.mapped(index), options))
