"""The rates of indexing, updating, the default model, raw text and training: python -m benchmarks.rates DATA"""

import shutil
import time
from itertools import islice
from pathlib import Path

import typer

from benchmarks.commands import mel_ray
from benchmarks.speed import indexing, linking, wikidata_index
from benchmarks.training_runs import TARGETS, start_on_bible
from mel_ray import Linker
from mel_ray.process import use_threads
from mel_ray.settings import FAST_MODEL, Recipe
from recipes.workspace import DEFAULT_WORK, ENCODERS, Workspace, write_lines

_STEPS = 6


def _updating(space: Workspace) -> dict:
    """Adds a hundred of `bible`'s people to a copy of the index, and links their names."""
    copy = space.work / "rates" / "updated"
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(wikidata_index(space), copy)
    people = {f"{one.name} of {one.id}": one for one in list(space.entities("bible"))[:100]}
    added = write_lines(copy.with_suffix(".jsonl"), (one.fields() | {"name": name} for name, one in people.items()))
    cost, linker = mel_ray("update", copy, "--add", added), Linker.load(copy)
    found = [
        linker.link_text(name, spans=[(0, len(name))])["entity_id"][0].as_py() == one.id for name, one in people.items()
    ]
    return cost._asdict() | {"linked": sum(found)}


def _raw_text(space: Workspace) -> dict:
    documents = [one for split in ("dev", "test") for one in space.documents("wikipedia", split)]
    raw = write_lines(space.work / "rates" / "raw.jsonl", ({"id": one.id, "text": one.text} for one in documents))
    cost = mel_ray("link", raw, "--index", wikidata_index(space), "--out", raw.with_suffix(""), "--overwrite")
    characters = sum(len(one.text) for one in documents)
    return cost._asdict() | {"documents": len(documents), "characters": characters}


def _training(space: Workspace) -> dict:
    """Pairs a second on one core, on `bible` with the critic."""
    use_threads(1)
    rates = {}
    for name, frozen in (("all layers", 0), ("by default", 8)):
        recipe = Recipe(frozen_layers=frozen, pool_size=1000)
        next(steps := start_on_bible(space.data, FAST_MODEL, recipe, TARGETS)[1])
        started = time.perf_counter()
        rates[name] = len(list(islice(steps, _STEPS))) * recipe.batch_size / (time.perf_counter() - started)
    return rates


def _indexing(space: Workspace) -> dict:
    entities = sum(1 for _ in space.entities("wikidata"))
    costs = {encoder: indexing(space, encoder) for encoder in ENCODERS}
    return {encoder: cost | {"entities a second": entities / cost["seconds"]} for encoder, cost in costs.items()}


_RATES = {
    "update": _updating,
    "raw text": _raw_text,
    "index": _indexing,
    "link with LaBSE": lambda space: linking(space, "labse"),
    "training": _training,
}


def main(data: Path, work: Path = DEFAULT_WORK, only: list[str] | None = None) -> None:
    space = Workspace(data, work)
    for name in only or _RATES:
        print(f"{name}:", space.result(f"rates/{name}", lambda: _RATES[name](space)))


if __name__ == "__main__":
    typer.run(main)
