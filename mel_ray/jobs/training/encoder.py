"""The stage that trains the encoder, on the user's labels or on labels of its own."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mel_ray.detection.weights import layers_read_by
from mel_ray.encoder.folders import save_encoder
from mel_ray.io.scans import InputFiles
from mel_ray.io.writers import write_records
from mel_ray.jobs.training.run import TARGET_CHARACTERS, TrainRun
from mel_ray.model.folder import Model
from mel_ray.records.columns import ReadOptions
from mel_ray.settings import NO_ENCODER
from mel_ray.storage.location import Location
from mel_ray.training.encoder.corpus import prepare
from mel_ray.training.encoder.loop import EncoderTask
from mel_ray.training.encoder.metrics import MetricsLogger, by_language
from mel_ray.training.labels import tally, usable_labels
from mel_ray.training.own_labels import Pair, confident_pairs, pairs_of_the_kb

_TENSORBOARD = "tensorboard"
_CHARACTERS_PER_EXAMPLE = 300


def _written(file: Location, records: Iterable[dict[str, Any]]) -> InputFiles:
    write_records(file, "documents", records)
    return InputFiles([file], ReadOptions(labelled=True)).read_once()


def _target_with_mentions(run: TrainRun, examples: int) -> InputFiles:
    """Of raw text, only as much as the critic will see."""
    if not (run.settings.adversary_weight and run.tallies.target.without_mentions):
        return run.target
    documents = run.target_sample(min(examples * _CHARACTERS_PER_EXAMPLE, TARGET_CHARACTERS))
    # Without an encoder, which would cost more than these few steps of training.
    found = run.with_linker(Model.named(NO_ENCODER), lambda linker: linker.detect(documents))
    records = (
        {
            "id": one.id,
            "text": one.text,
            "lang": one.lang,
            "mentions": [{"start": start, "end": end} for start, end, *_ in one.mentions or ()],
        }
        for one in found
    )
    return _written(run.folder / "target.jsonl", records)


def train_encoder(run: TrainRun, train: InputFiles, dev: InputFiles, held_out_share: float, folder: Path) -> Model:
    recipe = run.settings.recipe()
    examples = recipe.steps * recipe.accumulate * run.batch_rows
    preparation = prepare(
        run.scan,
        kb=run.kb,
        train=train,
        target=_target_with_mentions(run, examples),
        dev=dev,
        labelled=run.labelled,
        held_out_share=held_out_share,
        name_model=run.base.name_model,
        recipe=recipe,
        examples=examples,
    )
    run.base.save(run.folder / "base")
    with MetricsLogger(run.out / _TENSORBOARD / run.folder.name, recipe.steps) as metrics:
        task = EncoderTask(
            settings=run.settings,
            base=run.folder / "base",
            preparation=preparation,
            folder=run.folder,
            metrics=metrics,
        )
        progress, encoder = run.executor.train_encoder(task)
    if progress.dev:
        start, kept = (
            next(measured for measured in progress.dev if measured["step"] == step) for step in (0, progress.kept_step)
        )
        run.report.append(
            f"Encoder: dev recall@1 is {kept['mean']:.3f} at step {kept['step']} ({by_language(kept['recall'])}), "
            f"and was {start['mean']:.3f} at the start."
        )
    else:
        run.report.append("Encoder: with no labels in --dev, nothing checked that it is better than its start.")
    if progress.kept_step == 0:
        run.report.append(
            "Training did not improve the encoder on dev, so the model keeps the one that it started from."
        )
        return run.base
    files = run.base.encoder_files()
    assert files is not None
    save_encoder(encoder, files, folder)
    model = run.base.with_encoder(folder)
    if (recipe.frozen_layers or 0) < layers_read_by(model.detector):
        run.report.append("Detector: the layers that it read have changed, so it now goes by letters alone.")
        return replace(model, detector=Model.named(NO_ENCODER).detector)
    return model


def train_without_labels(run: TrainRun, folder: Path) -> Model:
    if (of_kb := pairs_of_the_kb(run.scan, run.kb)) is None:
        run.report.append(
            "The knowledge base has too few aliases, names and descriptions to learn from and to check by, so the "
            "model is the one that it started from. Add some, or give labelled documents."
        )
        return run.base
    (own, held_out), target = of_kb, run.target_sample()
    confident = run.with_linker(run.base, partial(confident_pairs, documents=target)) if target else []
    run.report.append(f"Learned from {len(own):,} of the entities' own texts and {len(confident):,} confident links.")
    train = _written(run.folder / "own-labels.jsonl", map(Pair.record, [*own, *confident]))
    dev = run.dev if run.dev.files else _written(run.folder / "held-out-names.jsonl", map(Pair.record, held_out))
    run.labelled = usable_labels(run.scan, run.kb, *(tally(run.scan, each, 1) for each in (train, dev)))
    if epochs := run.settings.max_epochs:
        enough = math.ceil(epochs * (len(own) + len(confident)) / run.batch_rows / run.settings.accumulate)
        run.settings = run.settings.model_copy(update={"steps": min(run.settings.steps, enough)})
    model = train_encoder(run, train, dev, 0, folder)
    return run.dev_check().better("Whole model", run.base, model) if run.dev.files and model != run.base else model
