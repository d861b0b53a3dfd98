"""The rates of indexing and of training: python -m benchmarks.rates DATA"""

import time
from itertools import islice
from pathlib import Path

import typer

from benchmarks.speed import indexing
from benchmarks.training_runs import TARGETS, start_on_bible
from mel_ray.process import use_threads
from mel_ray.settings import FAST_MODEL, Recipe
from recipes.workspace import DEFAULT_WORK, ENCODERS, Workspace

_STEPS = 6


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


_RATES = {"index": _indexing, "training": _training}


def main(data: Path, work: Path = DEFAULT_WORK, only: list[str] | None = None) -> None:
    space = Workspace(data, work)
    for name in only or _RATES:
        print(f"{name}:", space.result(f"rates/{name}", lambda: _RATES[name](space)))


if __name__ == "__main__":
    typer.run(main)
