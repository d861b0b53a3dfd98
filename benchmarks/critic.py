"""The critic off and on, with three seeds, on `bible` and `hpo`: python -m benchmarks.critic DATA

The runs are short and the samples small, so that all twelve take under an hour of one core.
"""

import tempfile
from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
import torch
import typer

from benchmarks.baselines import nearest_name
from benchmarks.training_runs import as_record
from benchmarks.unseen import Labels
from mel_ray import Linker
from mel_ray.candidates.contexts import encode_contexts
from mel_ray.hashes import hash_fraction
from mel_ray.index.shard import VectorQuery
from mel_ray.jobs.index import run_index
from mel_ray.jobs.train import run_train
from mel_ray.records.documents import Document
from mel_ray.records.sample import Sample
from mel_ray.settings import FAST_MODEL, IndexSettings, TrainSettings
from recipes.workspace import DEFAULT_WORK, Workspace, markdown, write_lines

_SETS, _SEEDS, _SPLITS = ("bible", "hpo"), (0, 1, 2), ("dev", "test")
_MENTIONS = {"bible": 400, "hpo": 200}
_SHARED = {"model": FAST_MODEL, "steps": 80, "pool_size": 1000, "learn_spellings": False, "learn_detector": False}


def _sample(space: Workspace, name: str, split: str) -> list[Document]:
    """As many mentions of each language but English."""
    kept, counts = [], {"en": _MENTIONS[name]}
    for document in sorted(space.documents(name, split), key=lambda document: hash_fraction(document.id)):
        if counts.get(document.lang, 0) < _MENTIONS[name]:
            counts[document.lang] = counts.get(document.lang, 0) + len(document.mentions)
            kept.append(document)
    return kept


def _inputs(space: Workspace, name: str, folder: Path) -> dict:
    """`bible` has English labels. `hpo` has none, and the names of just the entities that its samples mention."""
    if name == "bible":
        data = space.data / name
        files = {"documents": data / "train", "target": data / "unlabelled", "kb": space.kb_file(name)}
        return {key: str(file) for key, file in files.items()} | {"ranker_mentions": 1000, "labels": "sample"}
    samples = {split: _sample(space, name, split) for split in ("train", *_SPLITS)}
    ids = {mention.entity for sample in samples.values() for one in sample for mention in one.mentions}
    entities = (replace(entity, description="").fields() for entity in space.entities(name) if entity.id in ids)
    return {
        "kb": str(write_lines(folder / "kb.jsonl", entities)),
        "target": str(write_lines(folder / "target.jsonl", map(as_record, samples["train"]))),
        "batch_size": 32,
        "dev_mentions": 200,
    }


@torch.inference_mode()
def _scores(linker: Linker, labels: Labels, documents: list[Document]) -> dict[str, float]:
    if linker.encoder.config.trained:
        wanted = np.array([bool(mention.entity) for one in documents for mention in one.mentions])
        (hits,) = linker.index.search(
            [VectorQuery("entities", encode_contexts(linker.encoder, documents, wanted).spans, 1)]
        )
        nearest = linker.index.rows_of(hits.entities[:, 0], ["id"])["id"].to_pylist()
    else:
        nearest = nearest_name(linker, labels.texts).entities
    linker.survey_sample(Sample(documents))
    linked = labels.of_links(linker.link_documents(documents))
    return {
        "dense recall@1": labels.right(nearest)[~labels.nil].mean(),
        "first": linked["first"],
        "accuracy": linked["accuracy"],
    }


def measure(space: Workspace, name: str, weight: float, seed: int) -> dict[str, dict[str, float]]:
    with tempfile.TemporaryDirectory() as folder:
        inputs, model, index = _inputs(space, name, Path(folder)), f"{folder}/model", f"{folder}/index"
        run_train(TrainSettings(**inputs, **_SHARED, adversary_weight=weight, seed=seed, out=model))
        run_index(IndexSettings(entities=inputs["kb"], model=model, out=index))
        linker, samples = Linker.load(index), {split: _sample(space, name, split) for split in _SPLITS}
        return {split: _scores(linker, Labels(space, name, split, own), own) for split, own in samples.items()}


def main(data: Path, work: Path = DEFAULT_WORK, only: list[str] | None = None) -> None:
    space, rows = Workspace(data, work), []
    for name, (critic, weight) in product(only or _SETS, (("off", 0), ("on", 1))):
        runs = [space.result(f"critic/{name}-{critic}-{n}", lambda: measure(space, name, weight, n)) for n in _SEEDS]
        for split in _SPLITS:
            columns = zip(*(run[split].values() for run in runs), strict=True)
            rows.append([name, split, critic, *(f"{fmean(own):.3f} ± {stdev(own):.3f}" for own in columns)])
    print(markdown(["set", "split", "critic", *runs[0]["dev"]], sorted(rows)))


if __name__ == "__main__":
    typer.run(main)
