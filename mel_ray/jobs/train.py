"""The train job: the encoder, an index with it, then the ranker on documents that the encoder did not see."""

import tempfile
from pathlib import Path

from mel_ray.index.build import affordable_rejects
from mel_ray.jobs.executor import ChooseExecutor, locally, small_job_bytes
from mel_ray.jobs.shards import prepare_chunks
from mel_ray.jobs.training.encoder import train_encoder, train_without_labels
from mel_ray.jobs.training.refits import (
    has_only_corrections,
    train_detector,
    train_ranker,
    train_spellings,
    with_corrections,
)
from mel_ray.jobs.training.run import TrainInputs, TrainRun
from mel_ray.model.folder import Model
from mel_ray.model.manifest import ModelManifest
from mel_ray.records.fields import NIL
from mel_ray.settings import NO_ENCODER, TrainSettings
from mel_ray.storage.location import Location
from mel_ray.storage.locks import only_writer
from mel_ray.training.labels import usable_labels
from mel_ray.training.name_model.refit import learn_known_names

_HELD_OUT = 0.2
# With fewer labelled documents or mentions, a fifth would be too few for the ranker and be missed by the encoder.
_MIN_TO_HOLD_OUT = {"documents": 50, "mentions": 500}
# About a minute of the fast model on one core.
_MAX_LOCAL_EXAMPLES = 600


def _train_with_labels(run: TrainRun, scratch: Path) -> Model:
    settings, counted = run.settings, run.tallies.train
    usable = counted.labels_among(run.labelled)
    share, model = min(1.0, settings.ranker_mentions / (usable + counted.labels[NIL])), run.base
    if not settings.ranker_only:
        enough = usable >= _MIN_TO_HOLD_OUT["mentions"] and counted.records >= _MIN_TO_HOLD_OUT["documents"]
        share = min(share, _HELD_OUT) if enough else share
        model = train_encoder(run, run.train, run.dev, share if enough else 0, scratch / "encoder")
        if not enough:
            run.report.append(
                "With too few labels to hold some out, the ranker saw the encoder's and may be overconfident."
            )
    if settings.name_model_steps:
        model = learn_known_names(run.scan, run.kb, model, frozenset(run.labelled), settings, scratch / "spelling")
    check, retrained = run.dev_check(), model != run.base
    model = train_ranker(run, check, model, share, scratch)
    # Before the spellings, which would take another index.
    if settings.learn_detector:
        model = train_detector(run, model, scratch / "detector")
    if run.target.files and settings.learn_spellings:
        model = train_spellings(run, check, model, scratch / "adapted")
    if retrained:
        check.compare(run.base, model)
    return model


def _train(run: TrainRun, scratch: Path) -> None:
    settings, tallies = run.settings, run.tallies
    if settings.documents:
        run.labelled = usable_labels(run.scan, run.kb, tallies.train, tallies.dev)
    run.owned.claim(run.folder)
    # A bad knowledge base should not wait to be found until the encoder has been trained.
    run.chunks = None if settings.ranker_only else prepare_chunks(run.executor, run.kb, run.folder)
    affordable_rejects(run.chunks or [], settings.max_rejected)
    if not settings.documents:
        model = train_without_labels(run, scratch / "encoder")
    elif has_only_corrections(run):
        model = with_corrections(run, scratch / "priors")
    else:
        model = _train_with_labels(run, scratch)
    model.save(run.out, training=run.identity, report=run.report)
    run.owned.sweep({run.owned.path_of(model.vectors_in(run.out))})


def _is_small(settings: TrainSettings, inputs: TrainInputs) -> bool:
    examples = settings.steps * settings.accumulate * settings.batch_size
    short = settings.ranker_only or (examples <= _MAX_LOCAL_EXAMPLES and settings.steps <= settings.checkpoint_every)
    return short and all(files.holds_less_than(small_job_bytes(settings.model != NO_ENCODER)) for files in inputs)


def run_train(settings: TrainSettings, choose: ChooseExecutor = locally) -> ModelManifest:
    out, inputs = Location.of(settings.out), TrainInputs.of(settings)
    for files in (inputs.kb, inputs.documents):
        files.check_first()
    with only_writer(out), choose(_is_small(settings, inputs)) as executor:
        run = TrainRun(settings, inputs, executor)
        if not run.finished_before():
            with tempfile.TemporaryDirectory() as scratch:
                _train(run, Path(scratch))
    return ModelManifest.read(out)
