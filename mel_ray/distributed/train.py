"""The train job: the encoder, then an index with it, then the ranker on documents that the encoder did not see."""

import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from mel_ray.data.documents import Document, with_mentions
from mel_ray.data.locks import only_writer
from mel_ray.data.manifests import differences, fingerprint, is_finished, read_manifest
from mel_ray.data.readers import Kind, find_files
from mel_ray.data.records import ReadOptions
from mel_ray.data.scans import Source
from mel_ray.data.storage import Location
from mel_ray.dense.folders import save_encoder
from mel_ray.detection.names import NameDetector
from mel_ray.distributed.index import RayEngine
from mel_ray.distributed.resources import Plan
from mel_ray.distributed.runtime import plan_for, ray_session
from mel_ray.distributed.train_encoder import train_encoder
from mel_ray.errors import MelRayError
from mel_ray.index.build import IndexBuild, prepare_parts
from mel_ray.index.catalog import Catalog
from mel_ray.index.folder import IndexVersion
from mel_ray.linker import Linker
from mel_ray.model import RUNS, Model
from mel_ray.ranking.priors import Priors
from mel_ray.refit import dev_accuracies, read_labels, refit_ranker, refit_spelling
from mel_ray.settings import NO_ENCODER, LinkOptions, TrainSettings
from mel_ray.training.corpus import Detect, Tally, prepare, tally, usable_labels
from mel_ray.training.curves import Curves, by_language
from mel_ray.training.loop import batch_rows, encoder_to_train

CURVES = "tensorboard"
_HELD_OUT = 0.2
# With fewer labelled documents or mentions, a fifth would be too few for the ranker and be missed by the encoder.
_FEWEST_TO_HOLD_OUT = {"documents": 50, "mentions": 500}
_DEV_LABELS = 6000
_DECISIVE = {"ranker_only", "ranker_mentions", "name_model_steps", "precision", "encoding", "columns", "kb_columns"}


class _TrainJob:
    def __init__(self, settings: TrainSettings, plan: Plan) -> None:
        self.settings, self.plan, self.out, self.engine = settings, plan, Location.of(settings.out), RayEngine(plan)
        self.kb = self._source(settings.kb, "entities")
        self.train, self.target, self.dev = (
            self._source(one, "documents") for one in (settings.documents, settings.target, settings.dev)
        )
        self.base = Model.named(settings.model)
        sources = {"kb": self.kb, "documents": self.train, "target": self.target, "dev": self.dev}
        self.identity = (
            settings.recipe().model_dump()
            | settings.model_dump(include=_DECISIVE)
            | {"batch_size": batch_rows(settings, plan.workers), "model": self.base.fingerprint()}
            | {name: fingerprint([file.content_hash() for file in source.files]) for name, source in sources.items()}
        )
        # Other settings or data give another folder, so they never pick up this run.
        self.run = self.out / RUNS / fingerprint(self.identity)
        self.report: list[str] = []

    def _source(self, inputs: list[str], kind: Kind) -> Source:
        columns = self.settings.kb_columns if kind == "entities" else self.settings.columns
        return Source(find_files(inputs, kind), kind, ReadOptions(encoding=self.settings.encoding, columns=columns))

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
        counted = tally(scan, self.train, settings.max_rejected)
        self.labelled = usable_labels(scan, self.kb, counted, tally(scan, self.dev, settings.max_rejected))
        # A repeated id should not wait to be found until the encoder has been trained.
        self.parts = None if settings.ranker_only else prepare_parts(self.engine, self.kb, self.run)
        usable = sum(count for entity, count in counted.labels.items() if entity in self.labelled)
        share, model = min(1.0, settings.ranker_mentions / counted.labels.total()), self.base
        if not settings.ranker_only:
            enough = usable >= _FEWEST_TO_HOLD_OUT["mentions"] and counted.records >= _FEWEST_TO_HOLD_OUT["documents"]
            share = min(share, _HELD_OUT) if enough else share
            model = self._train_encoder(share if enough else 0, scratch / "encoder")
            if not enough:
                self.report.append(
                    "With too few labels to hold some out, the ranker saw the encoder's and may be overconfident."
                )
        if settings.name_model_steps:
            model = refit_spelling(scan, self.kb, model, frozenset(self.labelled), settings, scratch / "spelling")
        model = self._train_ranker(model, share, scratch)
        model.save(self.out, training=self.identity, report=self.report)
        (self.out / RUNS).delete()

    def _index(self, model: Model, name: str) -> IndexVersion:
        build = IndexBuild(self.settings.for_index(self.settings.kb, str(self.run / name)), model)
        return IndexVersion.current(build.place) if build.is_done() else build.run(self.engine, self.parts)

    def _target_detector(self, target: Tally) -> Detect | None:
        if not target.without_mentions:
            return None
        index = self._index(Model.named(NO_ENCODER), "names")

        def detect(documents: list[Document]) -> list[Document]:
            return with_mentions(documents, NameDetector(Catalog.mapped(index)))

        return detect

    def _train_encoder(self, held_out_share: float, folder: Path) -> Model:
        settings, recipe, scan = self.settings, self.settings.recipe(), self.engine.scan
        preparation = prepare(
            scan,
            kb=self.kb,
            train=self.train,
            target=self.target,
            dev=self.dev,
            labelled=self.labelled,
            held_out_share=held_out_share,
            recipe=recipe,
            examples=recipe.steps * recipe.accumulate * batch_rows(recipe, self.plan.workers),
            detect=self._target_detector(tally(scan, self.target, settings.max_rejected)),
        )
        self.base.save(self.run / "base")
        with Curves(self.out / CURVES / self.run.name, recipe.steps) as curves:
            progress, weights = train_encoder(settings, self.plan, self.run / "base", preparation, self.run, curves)
        if progress.dev:
            start, kept = (next(one for one in progress.dev if one["step"] == step) for step in (0, progress.kept_step))
            self.report.append(
                f"Encoder: dev recall@1 is {kept['mean']:.3f} at step {kept['step']} ({by_language(kept['recall'])}), "
                f"and was {start['mean']:.3f} at the start."
            )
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
        index = self._index(model, "index")
        ranker, priors = refit_ranker(index, documents, counts, self.settings), Priors.of(counts)
        assert priors is not None
        if self.dev.files:
            labels = tally(scan, self.dev, 1).labels.total()
            dev = read_labels(scan, self.dev, known, _DEV_LABELS / max(labels, 1))[1]
            linker = Linker(model, Catalog.mapped(index), LinkOptions(precision=self.settings.precision))
            before, after = dev_accuracies(linker, dev, [(linker.ranker, linker.priors), (ranker, priors)])
            if after:
                old, new = fmean(before.values()), fmean(after.values())
                self.report.append(
                    f"Ranker: dev accuracy is {new:.3f} ({by_language(after)}), and was {old:.3f} before its refit."
                )
                if new < old:
                    self.report.append(
                        "The refit made the ranker worse on dev, so the model keeps the one that it started from."
                    )
                    return model
        else:
            self.report.append("There was no --dev, so nothing checked that this model is better than its start.")
        ranker.save(scratch / "ranker")
        priors.save(scratch / "priors")
        return replace(model, ranker=scratch / "ranker", priors=scratch / "priors")


def run_train(settings: TrainSettings) -> dict[str, Any]:
    """Returns the model's manifest."""
    plan, out = plan_for(settings), Location.of(settings.out)
    with only_writer(out):
        job = _TrainJob(settings, plan)
        if not job.finished_before():
            for source in (job.kb, job.train):
                source.check_first()
            with ray_session(), tempfile.TemporaryDirectory() as scratch:
                job.execute(Path(scratch))
    return read_manifest(out, "model")
