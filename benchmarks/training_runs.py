"""Training on `bible` in this process, with the product's own passes and loop but without Ray's start-up."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from mel_ray.data.readers import find_files
from mel_ray.data.records import ReadOptions
from mel_ray.data.scans import Source, scan_here
from mel_ray.dense.hardware import best_device
from mel_ray.dense.hub import model_files
from mel_ray.model import Model
from mel_ray.settings import Recipe
from mel_ray.training.corpus import prepare
from mel_ray.training.examples import Example, examples_of
from mel_ray.training.labels import tally, usable_labels
from mel_ray.training.loop import Run, encoder_to_train

TARGETS = ("ar", "fr", "hi", "ru", "sw")


def _source(files: Sequence[Path], kind="documents") -> Source:
    return Source(find_files(map(str, files), kind), kind, ReadOptions())


def _batches(source: Source, sampler, rows: int) -> Iterator[list[Example]]:
    table = pa.concat_tables(scan_here(source, sampler)).sort_by("draw")
    return (examples_of(table.slice(start, rows)) for start in range(0, len(table), rows))


def train_on_bible(data: Path, model: str, recipe: Recipe, targets: Sequence[str], dev: Sequence[str] = ()) -> Run:
    bible = data / "bible"
    kb, train = _source([bible / "entities.jsonl.gz"], "entities"), _source([bible / "train"])
    held = _source([bible / "dev" / f"{lang}.jsonl.gz" for lang in dev])
    preparation = prepare(
        scan_here,
        kb=kb,
        train=train,
        target=_source([bible / "unlabelled" / f"{lang}.jsonl.gz" for lang in targets]),
        dev=held,
        labelled=usable_labels(scan_here, kb, tally(scan_here, train, 0), tally(scan_here, held, 0)),
        held_out_share=0,
        spelling=Model.named(model).spelling,
        recipe=recipe,
        examples=recipe.steps * recipe.batch_size,
    )
    run = Run(encoder_to_train(model_files(model), recipe, best_device()), preparation.corpus, recipe, "auto")
    sides = {side: _batches(*sampler, recipe.batch_size) for side, sampler in preparation.samplers.items()}
    for _ in run.steps(sides["source"], sides.get("target")):
        pass
    return run
