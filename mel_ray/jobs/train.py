"""The train job: the encoder, an index with it, then the ranker on documents that the encoder did not see."""

import tempfile
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from mel_ray import __version__
from mel_ray.candidates.priors import Priors
from mel_ray.detection.choice import detector_for
from mel_ray.detection.detector import Detector
from mel_ray.detection.weights import DetectorWeights, layers_read_by
from mel_ray.encoder.folders import save_encoder
from mel_ray.errors import MelRayError
from mel_ray.index.build import affordable_rejects
from mel_ray.index.folder import IndexVersion
from mel_ray.index.sharded import ShardedIndex
from mel_ray.io.scans import InputFiles, Scan
from mel_ray.io.writers import write_records
from mel_ray.jobs.executor import ChooseExecutor, Executor, locally, scan, small_job_bytes
from mel_ray.jobs.index import IndexBuild
from mel_ray.jobs.shards import prepare_chunks
from mel_ray.linker import Linker
from mel_ray.model.folder import RUNS, Model
from mel_ray.model.manifest import ModelManifest
from mel_ray.records.columns import ReadOptions
from mel_ray.records.documents import Document, with_mentions
from mel_ray.records.fields import NIL
from mel_ray.settings import NO_ENCODER, LinkOptions, TrainSettings
from mel_ray.storage.location import Location
from mel_ray.storage.locks import only_writer
from mel_ray.storage.manifests import differences, fingerprint, is_finished
from mel_ray.storage.owned import OWNED, Owned
from mel_ray.training.detector.adapt import MAX_CHARACTERS, adapt_detector
from mel_ray.training.dev import DevCheck
from mel_ray.training.encoder.corpus import Detect, prepare
from mel_ray.training.encoder.loop import EncoderTask, batch_rows
from mel_ray.training.encoder.metrics import MetricsLogger, by_language
from mel_ray.training.labels import Tally, sample_documents, tally, usable_labels
from mel_ray.training.name_model.refit import learn_known_names, learn_target_spellings
from mel_ray.training.own_labels import Pair, confident_pairs, pairs_of_the_kb
from mel_ray.training.ranker.checks import are_corrections
from mel_ray.training.ranker.refit import read_labels, refit_ranker, relabelled

_TENSORBOARD = "tensorboard"
_HELD_OUT = 0.2
# With fewer labelled documents or mentions, a fifth would be too few for the ranker and be missed by the encoder.
_MIN_TO_HOLD_OUT = {"documents": 50, "mentions": 500}
_DEV_LABELS, _LABELS_TO_JUDGE = 6000, 2000
# Dev may lack the languages that gain from new spellings, and then shows nothing but noise.
_DEV_NOISE = 0.003
_TARGET_CHARACTERS = 10_000_000
# About a minute of the fast model on one core.
_MAX_LOCAL_EXAMPLES = 600
_DECIDING_SETTINGS = {
    "ranker_only",
    "ranker_mentions",
    "name_model_steps",
    "learn_spellings",
    "learn_detector",
    "labels",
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


class TrainJob:
    def __init__(self, settings: TrainSettings, inputs: TrainInputs, executor: Executor) -> None:
        self.base = Model.named(settings.model)
        if settings.frozen_layers is None:
            frozen = layers_read_by(self.base.detector) if settings.freeze_embeddings else 0
            settings = settings.model_copy(update={"frozen_layers": frozen})
        self.settings, self.executor = settings, executor
        self.scan: Scan = partial(scan, executor)
        self.out, self.batch_rows = Location.of(settings.out), batch_rows(settings, executor.workers)
        self.kb, self.train, self.dev, self.target = inputs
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
        self.run = self.out / RUNS / fingerprint(self.identity, self.base.fingerprint(), __version__)
        self.report: list[str] = []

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

    def execute(self, scratch: Path) -> None:
        settings, scan = self.settings, self.scan
        counted, in_dev, self.in_target = (
            tally(scan, files, settings.max_rejected) for files in (self.train, self.dev, self.target)
        )
        if settings.documents:
            self.labelled = usable_labels(scan, self.kb, counted, in_dev)
        self.owned.claim(self.run)
        # A bad knowledge base should not wait to be found until the encoder has been trained.
        self.chunks = None if settings.ranker_only else prepare_chunks(self.executor, self.kb, self.run)
        affordable_rejects(self.chunks or [], settings.max_rejected)
        if not settings.documents:
            model = self._without_labels(in_dev, scratch)
        elif self._are_corrections(counted.labels_among({*self.labelled, NIL})):
            model = self._with_corrections(scratch / "priors")
        else:
            model = self._trained(counted, in_dev, scratch)
        model.save(self.out, training=self.identity, report=self.report)
        self.owned.sweep({self.owned.path_of(model.vectors_in(self.out))})

    def _own_labels(self, name: str, pairs: Iterable[Pair]) -> InputFiles:
        write_records(file := self.run / f"{name}.jsonl", "documents", map(Pair.record, pairs))
        return InputFiles([file], ReadOptions(labelled=True))

    def _without_labels(self, in_dev: Tally, scratch: Path) -> Model:
        if (of_kb := pairs_of_the_kb(self.scan, self.kb)) is None:
            self.report.append(
                "The knowledge base has too few aliases, names and descriptions to learn from and to check by, so the "
                "model is the one that it started from. Add some, or give labelled documents."
            )
            return self.base
        confident = confident_pairs(self._linker(self.base), self._target_sample()) if self.target.files else []
        self.report.append(
            f"Learned from {len(of_kb[0]):,} of the entities' own texts and {len(confident):,} confident links."
        )
        self.train = self._own_labels("own-labels", [*of_kb[0], *confident])
        if not self.dev.files:
            self.dev = self._own_labels("held-out-names", of_kb[1])
        self.labelled = usable_labels(
            self.scan, self.kb, *(tally(self.scan, each, 1) for each in (self.train, self.dev))
        )
        model = self._train_encoder(0, scratch / "encoder")
        if in_dev.records and model != self.base:
            model = self._dev_check(in_dev).better("Whole model", self.base, model)
        return model

    def _dev_check(self, in_dev: Tally) -> DevCheck:
        dev = sample_documents(self.scan, self.dev, _DEV_LABELS / max(in_dev.labels_among({*self.labelled, NIL}), 1))
        return DevCheck([relabelled(document, self.labelled) for document in dev], self._linker, self.report)

    def _target_sample(self) -> list[Document]:
        return sample_documents(self.scan, self.target, _TARGET_CHARACTERS / max(self.in_target.characters, 1))

    def _trained(self, counted: Tally, in_dev: Tally, scratch: Path) -> Model:
        settings, scan, usable = self.settings, self.scan, counted.labels_among(self.labelled)
        share, model = min(1.0, settings.ranker_mentions / (usable + counted.labels[NIL])), self.base
        if not settings.ranker_only:
            enough = usable >= _MIN_TO_HOLD_OUT["mentions"] and counted.records >= _MIN_TO_HOLD_OUT["documents"]
            share = min(share, _HELD_OUT) if enough else share
            model = self._train_encoder(share if enough else 0, scratch / "encoder")
            if not enough:
                self.report.append(
                    "With too few labels to hold some out, the ranker saw the encoder's and may be overconfident."
                )
        if settings.name_model_steps:
            model = learn_known_names(scan, self.kb, model, frozenset(self.labelled), settings, scratch / "spelling")
        self.check = self._dev_check(in_dev)
        retrained = model != self.base
        model = self._train_ranker(model, share, scratch)
        if self.target.files and settings.learn_spellings:
            model = self._learn_spellings(model, scratch / "adapted")
        if settings.learn_detector:
            model = self._adapt_detector(model, counted.characters, scratch / "detector")
        if retrained:
            self.check.compare(self.base, model)
        return model

    def _index(self, model: Model) -> IndexVersion:
        """One for each encoder and name model, which are all that its shards depend on."""
        place = self.run / "indexes" / fingerprint(model.encoder_id, model.name_model_id)
        if is_finished(place):
            return IndexVersion.current(place)
        settings = self.settings.for_index(self.settings.kb, str(place))
        self.owned.claim(vectors := model.vectors_in(self.out))
        return IndexBuild(settings, model, vectors).run(self.executor, self.chunks)

    def _linker(self, model: Model) -> Linker:
        return Linker(model, ShardedIndex.mapped(self._index(model)), LinkOptions(precision=self.settings.precision))

    def _target_detector(self) -> Detect | None:
        if not self.in_target.without_mentions:
            return None
        # Without an encoder, which would cost more than these few steps of training.
        index, weights = self._index(names_alone := Model.named(NO_ENCODER)), names_alone.detector

        def detect(documents: list[Document]) -> list[Document]:
            return with_mentions(documents, detector_for(LinkOptions(), weights, ShardedIndex.mapped(index), None))

        return detect

    def _train_encoder(self, held_out_share: float, folder: Path) -> Model:
        recipe = self.settings.recipe()
        preparation = prepare(
            self.scan,
            kb=self.kb,
            train=self.train,
            target=self.target,
            dev=self.dev,
            labelled=self.labelled,
            held_out_share=held_out_share,
            name_model=self.base.name_model,
            recipe=recipe,
            examples=recipe.steps * recipe.accumulate * self.batch_rows,
            detect=self._target_detector(),
        )
        self.base.save(self.run / "base")
        with MetricsLogger(self.out / _TENSORBOARD / self.run.name, recipe.steps) as metrics:
            task = EncoderTask(
                settings=self.settings,
                base=self.run / "base",
                preparation=preparation,
                folder=self.run,
                metrics=metrics,
            )
            progress, encoder = self.executor.train_encoder(task)
        if progress.dev:
            start, kept = (
                next(measured for measured in progress.dev if measured["step"] == step)
                for step in (0, progress.kept_step)
            )
            self.report.append(
                f"Encoder: dev recall@1 is {kept['mean']:.3f} at step {kept['step']} ({by_language(kept['recall'])}), "
                f"and was {start['mean']:.3f} at the start."
            )
        else:
            self.report.append("Encoder: with no labels in --dev, nothing checked that it is better than its start.")
        if progress.kept_step == 0:
            self.report.append(
                "Training did not improve the encoder on dev, so the model keeps the one that it started from."
            )
            return self.base
        files = self.base.encoder_files()
        assert files is not None
        save_encoder(encoder, files, folder)
        model = self.base.with_encoder(folder)
        if (recipe.frozen_layers or 0) < layers_read_by(model.detector):
            self.report.append("Detector: the layers that it read have changed, so it now goes by letters alone.")
            return replace(model, detector=Model.named(NO_ENCODER).detector)
        return model

    def _train_ranker(self, model: Model, share: float, scratch: Path) -> Model:
        scan, known = self.scan, frozenset(self.labelled)
        counts, documents = read_labels(scan, self.train, known, share)
        documents = documents or read_labels(scan, self.train, known, 1)[1][:1]
        priors = Priors.of(counts)
        assert priors is not None
        priors.save(scratch / "priors")
        ranker, held_out = refit_ranker(model, self._index(model), documents, counts, self.settings)
        ranker.save(scratch / "ranker")
        refitted = replace(model, ranker=scratch / "ranker", priors=scratch / "priors")
        if held_out is None:
            return self.check.better("Ranker", model, refitted)
        self.report.append(
            f"Ranker: accuracy on {held_out.start.labels:,.0f} held-out labels is {held_out.refitted.accuracy:.3f}, "
            f"and was {held_out.start.accuracy:.3f} before."
            + ("" if held_out.is_better else " The model keeps the ranker that it had.")
        )
        return refitted if held_out.is_better else model

    def _are_corrections(self, labels: int) -> bool:
        if self.settings.labels != "auto" or self.dev.files:
            return self.settings.labels == "corrections"
        _, documents = read_labels(self.scan, self.train, frozenset(self.labelled), _LABELS_TO_JUDGE / labels)
        return bool(documents) and are_corrections(lambda: self._linker(self.base), documents)

    def _with_corrections(self, file: Path) -> Model:
        self.report.append(
            "These labels look picked for being wrong or doubtful, and a ranker that is fitted to such labels learns "
            "to doubt right links. So the model only remembers what each of these texts meant. To make them hold, "
            "use `link --overrides`. If they are a fair sample, add --set labels=sample."
        )
        counts, _ = read_labels(self.scan, self.train, frozenset(self.labelled), 0)
        priors = Priors.of(counts + (Priors.load(self.base.priors).counts() if self.base.priors else Counter()))
        assert priors is not None
        priors.save(file)
        return replace(self.base, priors=file)

    def _adapt_detector(self, model: Model, characters: int, file: Path) -> Model:
        documents = sample_documents(self.scan, self.train, MAX_CHARACTERS / max(characters, 1))
        target_share = min(characters, MAX_CHARACTERS) / 2 / max(self.in_target.characters, 1)
        linker = self._linker(model)
        start = Detector(
            DetectorWeights.load(model.detector), linker.index, linker.encoder, linker.options.mention_threshold
        )
        if (
            adapted := adapt_detector(start, documents, sample_documents(self.scan, self.target, target_share))
        ) is None:
            return model
        self.report.append(
            f"Detector: F1 on held-out documents is {adapted.after:.3f}, and was {adapted.before:.3f} before."
            + ("" if adapted.weights else " The model keeps the detector that it had.")
        )
        if adapted.weights is None:
            return model
        adapted.weights.save(file)
        return replace(model, detector=file)

    def _learn_spellings(self, model: Model, file: Path) -> Model:
        adapted = learn_target_spellings(self._linker(model), self._target_sample(), model, self.settings.seed, file)
        if adapted is None:
            self.report.append("Name model: --target has too few confident links to learn spellings from.")
        return self.check.better("Name model", model, adapted, _DEV_NOISE) if adapted else model


def _is_small(settings: TrainSettings, inputs: TrainInputs) -> bool:
    examples = settings.steps * settings.accumulate * settings.batch_size
    short = settings.ranker_only or (examples <= _MAX_LOCAL_EXAMPLES and settings.steps <= settings.checkpoint_every)
    return short and all(files.holds_less_than(small_job_bytes(settings.model != NO_ENCODER)) for files in inputs)


def run_train(settings: TrainSettings, choose: ChooseExecutor = locally) -> ModelManifest:
    out, inputs = Location.of(settings.out), TrainInputs.of(settings)
    for files in (inputs.kb, inputs.documents):
        files.check_first()
    with only_writer(out), choose(_is_small(settings, inputs)) as executor:
        job = TrainJob(settings, inputs, executor)
        if not job.finished_before():
            with tempfile.TemporaryDirectory() as scratch:
                job.execute(Path(scratch))
    return ModelManifest.read(out)
