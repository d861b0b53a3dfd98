"""Training on `bible` in this process, with the product's own passes and loop but without Ray's start-up."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from mel_ray.hardware import best_device
from mel_ray.io.scans import InputFiles, scan_here
from mel_ray.model.folder import Model
from mel_ray.model.hub import model_files
from mel_ray.records.columns import ReadOptions
from mel_ray.records.documents import Document
from mel_ray.settings import Recipe
from mel_ray.training.encoder.corpus import prepare
from mel_ray.training.encoder.loop import Run, encoder_to_train
from mel_ray.training.labels import Tally, tally, usable_labels

TARGETS = ("ar", "fr", "hi", "ru", "sw")


def as_record(document: Document, fields: tuple[str, ...] = ("start", "end")) -> dict:
    """With these `fields` of its mentions, or with none as raw text."""
    mentions = [{key: getattr(mention, key) for key in fields} for mention in document.mentions] if fields else None
    return {"id": document.id, "lang": document.lang, "text": document.text, "mentions": mentions}


def _source(files: Sequence[Path], kind="documents") -> InputFiles:
    return InputFiles.find(map(str, files), ReadOptions(kind=kind, labelled=True))


def start_on_bible(data: Path, model: str, recipe: Recipe, targets: Sequence[str]) -> tuple[Run, Iterator[dict]]:
    """A run, and its steps."""
    bible = data / "bible"
    kb, train = _source([bible / "entities.jsonl.gz"], "entities"), _source([bible / "train"])
    preparation = prepare(
        scan_here,
        kb=kb,
        train=train,
        target=_source([bible / "unlabelled" / f"{lang}.jsonl.gz" for lang in targets]),
        dev=_source([]),
        labelled=usable_labels(scan_here, kb, tally(scan_here, train, 0), Tally()),
        held_out_share=0,
        name_model=Model.named(model).name_model,
        recipe=recipe,
        examples=recipe.steps * recipe.batch_size,
    )
    run = Run(encoder_to_train(model_files(model), recipe, best_device()), preparation.corpus, recipe, "auto")
    return run, run.steps(*preparation.batches_here(recipe.batch_size))
