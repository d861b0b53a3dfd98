"""Rebuilds the shipped rankers: python -m recipes.rankers DATA"""

from collections.abc import Collection, Sequence
from pathlib import Path

import typer

from mel_ray.model.folder import SHIPPED
from mel_ray.ranking.ranker import Ranker
from mel_ray.training.ranker.fit import Schedule, fit_ranker
from recipes.candidate_cache import CandidateCache
from recipes.training_sets import training_sets
from recipes.workspace import DEFAULT_WORK, Workspace

SCHEDULE = Schedule(steps=4000, learning_rate=8e-3, decay=4e-5)
ENCODER_SCALE = ("cosine", "context_cosine")
ENCODER_AT_ALL = (*ENCODER_SCALE, "dense", "context_dense")


def fit(
    caches: Sequence[CandidateCache], without: Collection[str] = (), seed: int = 0, leave_out: str | None = None
) -> Ranker:
    sets = [labelled for labelled in training_sets(caches[0].space) if labelled.benchmark != leave_out]
    batches = [batch for cache in caches for labelled in sets for batch in cache.batches(labelled)]
    ranker = fit_ranker(batches, SCHEDULE, without=without, seed=seed)
    for cache in caches:
        cache.save()
    return ranker


def main(data: Path, work: Path = DEFAULT_WORK, only: list[str] | None = None) -> None:
    caches = {name: CandidateCache(Workspace(data, work), name) for name in ("labse", "minilm", "names")}
    # LaBSE's seed is the better of two on dev.
    recipes = {
        "labse": (["labse"], (), 1),
        "minilm": (["minilm"], (), 0),
        "any": (["labse", "minilm"], ENCODER_SCALE, 0),
        "names": (["names"], ENCODER_AT_ALL, 0),
    }
    for name in only or recipes:
        encoders, without, seed = recipes[name]
        fit([caches[encoder] for encoder in encoders], without, seed).save(SHIPPED / f"ranker-{name}.safetensors")
        print(f"Wrote ranker-{name}.safetensors")


if __name__ == "__main__":
    typer.run(main)
