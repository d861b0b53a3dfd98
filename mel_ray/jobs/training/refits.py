"""The stages that refit a model's small parts. Each keeps its start unless the refit is better."""

from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

from mel_ray.candidates.priors import Priors
from mel_ray.detection.detector import Detector
from mel_ray.detection.weights import DetectorWeights
from mel_ray.jobs.training.run import TrainRun
from mel_ray.linker import Linker
from mel_ray.model.folder import Model
from mel_ray.records.fields import NIL
from mel_ray.training.detector.adapt import MAX_CHARACTERS, Adapted, adapt_detector
from mel_ray.training.dev import DevCheck
from mel_ray.training.labels import sample_documents
from mel_ray.training.name_model.refit import learn_target_spellings
from mel_ray.training.ranker.checks import are_corrections
from mel_ray.training.ranker.refit import read_labels, refit_ranker

_LABELS_TO_JUDGE = 2000
# Dev may lack the languages that gain from new spellings, and then shows nothing but noise.
_DEV_NOISE = 0.003


def train_ranker(run: TrainRun, check: DevCheck, model: Model, share: float, scratch: Path) -> Model:
    scan, known = run.scan, frozenset(run.labelled)
    counts, documents = read_labels(scan, run.train, known, share)
    documents = documents or read_labels(scan, run.train, known, 1)[1][:1]
    priors = Priors.of(counts)
    assert priors is not None
    priors.save(scratch / "priors")
    ranker, held_out = run.with_linker(
        model, partial(refit_ranker, documents=documents, counts=counts, settings=run.settings)
    )
    ranker.save(scratch / "ranker")
    refitted = replace(model, ranker=scratch / "ranker", priors=scratch / "priors")
    if held_out is None:
        return check.better("Ranker", model, refitted)
    run.report.append(
        f"Ranker: accuracy on {held_out.start.labels:,.0f} held-out labels is {held_out.refitted.accuracy:.3f}, "
        f"and was {held_out.start.accuracy:.3f} before."
        + ("" if held_out.is_better else " The model keeps the ranker that it had.")
    )
    return refitted if held_out.is_better else model


def has_only_corrections(run: TrainRun) -> bool:
    if run.settings.labels != "auto" or run.dev.files:
        return run.settings.labels == "corrections"
    labels = run.tallies.train.labels_among({*run.labelled, NIL})
    _, documents = read_labels(run.scan, run.train, frozenset(run.labelled), _LABELS_TO_JUDGE / labels)
    return bool(documents) and are_corrections(documents, partial(run.with_linker, run.base))


def with_corrections(run: TrainRun, file: Path) -> Model:
    run.report.append(
        "These labels look picked for being wrong or doubtful, and a ranker that is fitted to such labels learns "
        "to doubt right links. So the model only remembers what each of these texts meant. To make them hold, "
        "use `link --overrides`. If they are a fair sample, add --set labels=sample."
    )
    counts, _ = read_labels(run.scan, run.train, frozenset(run.labelled), 0)
    priors = Priors.of(counts + (Priors.load(run.base.priors).counts() if run.base.priors else Counter()))
    assert priors is not None
    priors.save(file)
    return replace(run.base, priors=file)


def train_detector(run: TrainRun, model: Model, file: Path) -> Model:
    characters = max(run.tallies.train.characters, 1)
    documents = sample_documents(run.scan, run.train, MAX_CHARACTERS / characters)
    target = run.target_sample(min(characters, MAX_CHARACTERS) / 2)

    def adapt(linker: Linker) -> Adapted | None:
        weights, threshold = DetectorWeights.load(linker.model.detector), linker.options.mention_threshold
        return adapt_detector(Detector(weights, linker.index, linker.encoder, threshold), documents, target)

    if (adapted := run.with_linker(model, adapt)) is None:
        return model
    run.report.append(
        f"Detector: F1 on held-out documents is {adapted.after:.3f}, and was {adapted.before:.3f} before."
        + ("" if adapted.weights else " The model keeps the detector that it had.")
    )
    if adapted.weights is None:
        return model
    adapted.weights.save(file)
    return replace(model, detector=file)


def train_spellings(run: TrainRun, check: DevCheck, model: Model, file: Path) -> Model:
    learn = partial(learn_target_spellings, documents=run.target_sample(), seed=run.settings.seed)
    if (name_model := run.with_linker(model, learn)) is None:
        run.report.append("Name model: --target has too few confident links to learn spellings from.")
        return model
    name_model.save(file)
    return check.better("Name model", model, replace(model, name_model=file), _DEV_NOISE)
