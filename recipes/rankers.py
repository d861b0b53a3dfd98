"""Rebuilds the shipped rankers: python -m recipes.rankers DATA"""

from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path

import torch
import typer

from mel_ray.model.folder import SHIPPED
from mel_ray.ranking.ranker import Ranker
from mel_ray.training.ranker.fit import Schedule, fit_ranker
from recipes.candidate_cache import CandidateCache
from recipes.labelled_sets import LabelledSet
from recipes.training_sets import training_sets
from recipes.workspace import DEFAULT_WORK, Workspace

SCHEDULE = Schedule(steps=8000, learning_rate=8e-3, decay=7e-5)
ENCODER_SCALE = ("cosine", "context_cosine")
ENCODER_AT_ALL = (*ENCODER_SCALE, "dense", "meaning", "context_dense", "context_fit")
# Some of each kind. With the others, encoding would take hours.
_FOR_LABSE = (
    "translated-*", "titles", "dbp15k-zh", "names-*", "table-*", "near-*", "bible-respelled", "bible-cells", "*-[a-d]",
    "autofj-[A-H]*", "taxonomy-1500", "products-[02]", "contrasts-*0", "in-passing", "sole-namesakes", "few-*",
    "surnames-*", "cognates", "numbers", "twins",
)  # fmt: skip


def labse_reads(labelled: LabelledSet) -> bool:
    return any(fnmatchcase(labelled.name, pattern) for pattern in _FOR_LABSE)


def fit(
    cache: CandidateCache,
    without: Collection[str] = ENCODER_SCALE,
    leave_out: str | None = None,
    labse: CandidateCache | None = None,
) -> Ranker:
    """With `labse`, that encoder reads some of the sets instead."""
    sets = [labelled for labelled in training_sets(cache.space) if labelled.kind != leave_out]
    if "context_fit" in without:
        # Only an encoder can see that a sole namesake does not fit. Without one, they teach doubt of every exact name.
        sets = [one for one in sets if one.name == "many-namesakes" or "namesakes" not in one.name]
    batches = [batch for one in sets for batch in (labse if labse and labse_reads(one) else cache).batches(one)]
    ranker = fit_ranker(batches, SCHEDULE, without=without)
    for each in filter(None, (cache, labse)):
        each.save()
    return ranker


def main(data: Path, work: Path = DEFAULT_WORK, only: list[str] | None = None) -> None:
    space = Workspace(data, work)
    torch.set_flush_denormal(True)  # Weights that decay to nothing would slow each step.
    recipes = {
        "minilm": lambda: fit(CandidateCache(space, "minilm")),
        "any": lambda: fit(CandidateCache(space, "minilm"), labse=CandidateCache(space, "labse")),
        "names": lambda: fit(CandidateCache(space, "names"), ENCODER_AT_ALL),
    }
    for name in only or recipes:
        recipes[name]().save(SHIPPED / f"ranker-{name}.safetensors")
        print(f"Wrote ranker-{name}.safetensors")


if __name__ == "__main__":
    typer.run(main)
