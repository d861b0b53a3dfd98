"""Rebuilds the shipped rankers: python -m benchmarks.fit_rankers DATA"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
import typer

from benchmarks.lessons import Classroom, LabelledSet, training_sets
from benchmarks.workspace import BENCHMARKS, DEFAULT_WORK, Workspace
from mel_ray.model import SHIPPED
from mel_ray.ranking.answers import link_rows
from mel_ray.ranking.fit import Lesson, Schedule, fit_ranker
from mel_ray.ranking.local_features import local_features
from mel_ray.ranking.passes import decide, second_look
from mel_ray.ranking.ranker import Ranker

SCHEDULE = Schedule(steps=4000, learning_rate=8e-3, pull=4e-5)
ENCODER_SCALE = ("cosine", "context_cosine")
ENCODER_AT_ALL = (*ENCODER_SCALE, "dense", "context_dense")


def fit(
    rooms: Sequence[Classroom], without: Collection[str] = (), seed: int = 0, leave_out: str | None = None
) -> Ranker:
    sets = [one for one in training_sets(rooms[0].space) if one.benchmark != leave_out]
    lessons = [lesson for room in rooms for one in sets for lesson in room.lessons(one)]
    ranker = fit_ranker(lessons, SCHEDULE, without=without, seed=seed)
    for room in rooms:
        room.save()
    return ranker


def exam(room: Classroom, benchmark: str, split: str) -> list[Lesson]:
    name, kb = BENCHMARKS[benchmark]
    return room.lessons(LabelledSet(f"{benchmark}-{split}", benchmark, kb, room.space.documents(name, split), 1))


@torch.no_grad()
def accuracy_by_language(lessons: Sequence[Lesson], ranker: Ranker) -> dict[str, float]:
    """The linker's own ranking stages, on candidates that were gathered once."""
    right = defaultdict(list)
    for lesson in lessons:
        candidates = lesson.candidates
        features = local_features(candidates)
        looks = second_look(candidates, lesson.catalog, features, ranker.local, lesson.read, "labelled")
        links = link_rows(candidates, decide(candidates, ranker, *looks, None), 1, ()).to_pydict()
        for mention, lang, answer in zip(candidates.mentions, links["lang"], links["entity_id"], strict=True):
            if mention.entity:
                right[lang].append(mention.entity == answer)
    return {lang: float(np.mean(found)) for lang, found in sorted(right.items())}


def accuracy(lessons: Sequence[Lesson], ranker: Ranker) -> float:
    return fmean(accuracy_by_language(lessons, ranker).values())


def main(data: Path, work: Path = DEFAULT_WORK, only: list[str] | None = None) -> None:
    rooms = {name: Classroom(Workspace(data, work), name) for name in ("labse", "minilm", "names")}
    # LaBSE's seed is the better of two on dev.
    recipes = {
        "labse": (["labse"], (), 1),
        "minilm": (["minilm"], (), 0),
        "any": (["labse", "minilm"], ENCODER_SCALE, 0),
        "names": (["names"], ENCODER_AT_ALL, 0),
    }
    for name in only or recipes:
        encoders, without, seed = recipes[name]
        fit([rooms[encoder] for encoder in encoders], without, seed).save(SHIPPED / f"ranker-{name}.safetensors")
        print(f"Wrote ranker-{name}.safetensors")


if __name__ == "__main__":
    typer.run(main)
