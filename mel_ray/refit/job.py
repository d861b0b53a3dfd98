"""Training on any engine: the encoder, an index with it, then the ranker on documents that the encoder did not see."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from mel_ray.data.documents import Document, with_mentions
from mel_ray.data.manifests import differences, fingerprint, is_finished, read_manifest
from mel_ray.data.readers import find_files
from mel_ray.data.records import NIL, ReadOptions
from mel_ray.data.scans import Source
from mel_ray.data.storage import Location
from mel_ray.dense.folders import save_encoder
from mel_ray.detection.names import NameDetector
from mel_ray.errors import MelRayError
from mel_ray.index.build import Engine, IndexBuild, affordable_rejects, prepare_parts
from mel_ray.index.catalog import Catalog
from mel_ray.index.folder import IndexVersion
from mel_ray.linker import Linker
from mel_ray.model import RUNS, Model
from mel_ray.ranking.priors import Priors
from mel_ray.refit.dev import DevCheck
from mel_ray.refit.ranker import read_labels, refit_ranker, relabelled
from mel_ray.refit.spelling import learn_known_names, learn_target_spellings
from mel_ray.settings import NO_ENCODER, LinkOptions, TrainSettings
from mel_ray.training.checkpoints import Progress
from mel_ray.training.corpus import Detect, Preparation, prepare
from mel_ray.training.curves import Curves, by_language
from mel_ray.training.labels import sample_documents, tally, usable_labels
from mel_ray.training.loop import batch_rows, encoder_to_train

TakeSteps = Callable[[Location, Preparation, Location, Curves], tuple[Progress, dict[str, torch.Tensor]]]
"""Trains the encoder of a stored model, with checkpoints in the second location."""

_CURVES = "tensorboard"
_HELD_OUT = 0.2
# With fewer labelled documents or mentions, a fifth would be too few for the ranker and be missed by the encoder.
_FEWEST_TO_HOLD_OUT = {"documents": 50, "mentions": 500}
_DEV_LABELS = 6000
# Dev may lack the languages that gain from new spellings, and then shows nothing but noise.
_DEV_NOISE = 0.003
_TARGET_CHARACTERS = 10_000_000
_DECISIVE = {
    "ranker_only",
    "ranker_mentions",
    "name_model_steps",
    "learn_spellings",
    "precision",
    "encoding",
    "columns",
    "kb_encoding",
    "kb_columns",
}


class TrainJob:
    def __init__(self, settings: TrainSettings, engine: Engine, workers: int, take_steps: TakeSteps) -> None:
        self.settings, self.engine, self.take_steps = settings, engine, take_steps
        self.out, self.batch_rows = Location.of(settings.out), batch_rows(settings, workers)
        kb_options = ReadOptions(encoding=settings.kb_encoding, columns=settings.kb_columns)
        self.kb = Source(find_files(settings.kb, "entities"), "entities", kb_options)
        self.train, self.dev = (self._documents(one, settings.columns) for one in (settings.documents, settings.dev))
        self.target = self._documents(settings.target, {k: v for k, v in settings.columns.items() if k != "entity"})
        self.base = Model.named(settings.model)
        sources = {"kb": self.kb, "documents": self.train, "target": self.target, "dev": self.dev}
        self.identity = (
            settings.recipe().model_dump()
            | settings.model_dump(include=_DECISIVE)
            | {"batch_size": self.batch_rows, "model": self.base.fingerprint()}
            | {name: fingerprint([file.content_hash() for file in source.files]) for name, source in sources.items()}
        )
        # Other settings or data give another folder, so they never pick up this run.
        self.run = self.out / RUNS / fingerprint(self.identity)
        self.report: list[str] = []

    def _documents(self, inputs: list[str], columns: dict[str, str]) -> Source:
        options = ReadOptions(encoding=self.settings.encoding, columns=columns)
        return Source(find_files(inputs, "documents"), "documents", options)

    def finished_before(self) -> bool:
        if not is_finished(self.out):
            if (names := self.out.names()) and RUNS not in names:
                raise MelRayError(f"{self.out} holds other files, such as {names[0]}. Choose a new or empty --out.")
            return False
        changed = differences(read_manifest(self.out, "model").get("training", {}), self.identity)
        if changed and not self.settings.overwrite:
            raise MelRayError(
                f"{self.out} holds a model that was trained otherwise: {changed}. "
                "Add --overwrite, or choose another --out."
            )
        return not self.settings.overwrite

    def execute(self, scratch: Path) -> None:
        settings, scan = self.settings, self.engine.scan
        counted, in_dev, self.in_target = (
            tally(scan, source, settings.max_rejected) for source in (self.train, self.dev, self.target)
        )
        self.labelled = usable_labels(scan, self.kb, counted, in_dev)
        # A bad knowledge base should not wait to be found until the encoder has been trained.
        self.parts = None if settings.ranker_only else prepare_parts(self.engine, self.kb, self.run)
        affordable_rejects(self.parts or [], settings.max_rejected)
        usable = counted.labels_among(self.labelled)
        share, model = min(1.0, settings.ranker_mentions / (usable + counted.labels[NIL])), self.base
        if not settings.ranker_only:
            enough = usable >= _FEWEST_TO_HOLD_OUT["mentions"] and counted.records >= _FEWEST_TO_HOLD_OUT["documents"]
            share = min(share, _HELD_OUT) if enough else share
            model = self._train_encoder(share if enough else 0, scratch / "encoder")
            if not enough:
                self.report.append(
                    "With too few labels to hold some out, the ranker saw the encoder's and may be overconfident."
                )
        if settings.name_model_steps:
            model = learn_known_names(scan, self.kb, model, frozenset(self.labelled), settings, scratch / "spelling")
        dev = sample_documents(scan, self.dev, _DEV_LABELS / max(in_dev.labels_among({*self.labelled, NIL}), 1))
        self.check = DevCheck([relabelled(one, self.labelled) for one in dev], self._linker, self.report)
        retrained = model != self.base
        model = self._train_ranker(model, share, scratch)
        if self.target.files and settings.learn_spellings:
            model = self._learn_spellings(model, scratch / "adapted")
        if retrained:
            self.check.compare(self.base, model)
        model.save(self.out, training=self.identity, report=self.report)
        (self.out / RUNS).delete()

    def _index(self, model: Model) -> IndexVersion:
        """One for each encoder and name model, which are all that its shards depend on."""
        place = self.run / "indexes" / fingerprint(model.encoder_id, model.spelling_id)
        if is_finished(place):
            return IndexVersion.current(place)
        settings = self.settings.for_index(self.settings.kb, str(place))
        return IndexBuild(settings, model, self.run / "vectors").run(self.engine, self.parts)

    def _linker(self, model: Model) -> Linker:
        return Linker(model, Catalog.mapped(self._index(model)), LinkOptions(precision=self.settings.precision))

    def _target_detector(self) -> Detect | None:
        if not self.in_target.without_mentions:
            return None
        index = self._index(Model.named(NO_ENCODER))

        def detect(documents: list[Document]) -> list[Document]:
            return with_mentions(documents, NameDetector(Catalog.mapped(index)))

        return detect

    def _train_encoder(self, held_out_share: float, folder: Path) -> Model:
        recipe = self.settings.recipe()
        preparation = prepare(
            self.engine.scan,
            kb=self.kb,
            train=self.train,
            target=self.target,
            dev=self.dev,
            labelled=self.labelled,
            held_out_share=held_out_share,
            spelling=self.base.spelling,
            recipe=recipe,
            examples=recipe.steps * recipe.accumulate * self.batch_rows,
            detect=self._target_detector(),
        )
        self.base.save(self.run / "base")
        with Curves(self.out / _CURVES / self.run.name, recipe.steps) as curves:
            progress, weights = self.take_steps(self.run / "base", preparation, self.run, curves)
        if progress.dev:
            start, kept = (next(one for one in progress.dev if one["step"] == step) for step in (0, progress.kept_step))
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
        encoder = encoder_to_train(files, recipe, torch.device("cpu"))
        encoder.load_state_dict(weights, strict=False)
        save_encoder(encoder, files, folder)
        return self.base.with_encoder(folder)

    def _train_ranker(self, model: Model, share: float, scratch: Path) -> Model:
        scan, known = self.engine.scan, frozenset(self.labelled)
        counts, documents = read_labels(scan, self.train, known, share)
        documents = documents or read_labels(scan, self.train, known, 1)[1][:1]
        refit_ranker(model, self._index(model), documents, counts, self.settings).save(scratch / "ranker")
        priors = Priors.of(counts)
        assert priors is not None
        priors.save(scratch / "priors")
        return self.check.better("Ranker", model, replace(model, ranker=scratch / "ranker", priors=scratch / "priors"))

    def _learn_spellings(self, model: Model, file: Path) -> Model:
        documents = sample_documents(
            self.engine.scan, self.target, _TARGET_CHARACTERS / max(self.in_target.characters, 1)
        )
        adapted = learn_target_spellings(self._linker(model), documents, model, self.settings.seed, file)
        if adapted is None:
            self.report.append("Name model: --target has too few confident links to learn spellings from.")
        return self.check.better("Name model", model, adapted, _DEV_NOISE) if adapted else model
