"""Experiments on the ranker, after McNamee et al.: python -m benchmarks.ranker DATA [--only NAME]

They use the fast model, and run the linker's own ranking stages on test candidates that are gathered once.
"""

import random
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from statistics import fmean

import typer

from benchmarks.fit_rankers import SCHEDULE, accuracy, accuracy_by_language, exam, fit
from benchmarks.lessons import Classroom, LabelledSet, training_sets
from benchmarks.workspace import BENCHMARKS, DEFAULT_WORK, Workspace, markdown
from mel_ray.data.documents import Document
from mel_ray.model import SHIPPED
from mel_ray.ranking.fit import Lesson, fit_ranker
from mel_ray.ranking.lessons import rewritten
from mel_ray.ranking.priors import Priors, count_links
from mel_ray.ranking.ranker import Ranker
from mel_ray.refit.ranker import refit_schedule

FEATURE_CLASSES = {
    "the name model": ("name.spelling_cosine", "name.spelling_cosine_gap", "name.spelling_share"),
    "the encoder's name vectors": ("dense", "cosine"),
    "context": ("context", "context_cosine", "context_dense"),
    "relations": ("relations",),
    "co-occurring and full names": ("other_names", "full_name"),
    "entity type": ("type",),
    "NIL evidence": ("nil",),
    "popularity": ("popularity",),
}
_MAIN_SETS = ("bible", "bible-respelled", "wikipedia", "wikipedia-no-names", "hipe", "translated-25000", "titles")


def _shipped(name: str) -> Ranker:
    return Ranker.load(SHIPPED / f"ranker-{name}.safetensors")


def _scores(room: Classroom, ranker: Ranker, benchmarks=BENCHMARKS) -> dict[str, float]:
    scores = {benchmark: accuracy(exam(room, benchmark, "test"), ranker) for benchmark in benchmarks}
    room.save()
    return scores


def _table(title: str, rows: dict[str, dict]) -> None:
    columns = list(next(iter(rows.values())))
    print(
        markdown([title, *columns], [[name, *(row[one] for one in columns)] for name, row in rows.items()]), end="\n\n"
    )


def encoders(space: Workspace) -> None:
    rows = {}
    for ranker, encoder in (("minilm", "minilm"), ("any", "minilm"), ("names", "names")):
        room = Classroom(space, encoder)
        rows[f"{encoder}, ranker-{ranker}"] = space.result(f"ranker/{ranker}", lambda: _scores(room, _shipped(ranker)))  # noqa: B023
    _table("encoder", rows)


def _without(room: Classroom, benchmark: str) -> Ranker:
    file = room.space.work / "results" / f"ranker-without-{benchmark}.safetensors"
    if not file.exists():
        fit([room], leave_out=benchmark).save(file)
    return Ranker.load(file)


def unseen(space: Workspace) -> None:
    room, row = Classroom(space, "minilm"), {}
    for left_out in ("bible", "wikipedia", "hipe"):
        own = [name for name, (documents, _) in BENCHMARKS.items() if documents == left_out]
        row |= space.result(f"ranker/without-{left_out}", lambda: _scores(room, _without(room, left_out), own))  # noqa: B023
    _table("", {"fitted without it": row})


def features(space: Workspace) -> None:
    """Nine fits, so each is a short one on a few of the sets."""
    room = Classroom(space, "minilm")

    @cache
    def lessons() -> list[Lesson]:
        return [lesson for one in training_sets(space) if one.name in _MAIN_SETS for lesson in room.lessons(one)]

    def measure(without: tuple[str, ...]) -> dict[str, float]:
        return _scores(room, fit_ranker(lessons(), replace(SCHEDULE, steps=1200), without=without))

    rows = {
        name: space.result(f"ranker/without-{name}", partial(measure, without))
        for name, without in ({"nothing": ()} | FEATURE_CLASSES).items()
    }
    _table("without", rows)


def _refitted(room: Classroom, documents: list[Document], name: str) -> dict[str, float]:
    """As `mel-ray train --ranker-only` does, from a ranker that never saw `bible`."""
    plain = LabelledSet(name, "bible", "bible", documents, 1, with_priors=True)
    sets = plain, replace(plain, name=f"{name}-respelled", respelled=True)
    lessons = [replace(lesson, weight=1) for own in sets for lesson in room.lessons(own)]
    labels = sum(len(document.mentions) for document in documents)
    ranker = fit_ranker(lessons, refit_schedule(labels), start=_without(room, "bible"))
    test = LabelledSet(f"{name}-test", "bible", "bible", room.space.documents("bible", "test"), 1)
    scores = accuracy_by_language(room.lessons(test, Priors.of(count_links(documents))), ranker)
    room.save()
    return {"labels": labels, "en": scores.pop("en"), "the others": fmean(scores.values())}


def labels(space: Workspace) -> None:
    room, chapters = Classroom(space, "minilm"), space.documents("bible", "train")
    random.Random(0).shuffle(chapters)
    rows = {
        str(count): space.result(f"ranker/labels-{count}", lambda: _refitted(room, chapters[:count], f"labels-{count}"))  # noqa: B023
        for count in (4, 16, 40, 150)
    }
    _table("English chapters", rows)


def languages(space: Workspace) -> None:
    room = Classroom(space, "minilm")

    def fitted_on(lang: str) -> dict[str, float]:
        own = LabelledSet(
            f"only-{lang}", "wikipedia", "wikidata-no-names", space.documents("wikipedia", "train", lang), 1
        )
        ranker = fit_ranker(room.lessons(own), replace(SCHEDULE, steps=300, pull=5e-3))
        return accuracy_by_language(exam(room, "wikipedia-no-names", "test"), ranker)

    rows = {
        lang: space.result(f"ranker/only-{lang}", partial(fitted_on, lang)) for lang in ("el", "en", "ja", "mr", "vi")
    }
    _table("fitted on", rows)


def transliteration(space: Workspace) -> None:
    room, names = Classroom(space, "minilm"), {entity.id: entity.name for entity in space.entities("bible")}

    def perfect() -> dict[str, float]:
        documents = [
            rewritten(one, lambda text, mention: names.get(mention.entity, text))
            for one in space.documents("bible", "test")
        ]
        return accuracy_by_language(
            room.lessons(LabelledSet("perfect", "bible", "bible", documents, 1)), _shipped("minilm")
        )

    written = space.result(
        "ranker/written", lambda: accuracy_by_language(exam(room, "bible", "test"), _shipped("minilm"))
    )
    _table("bible", {"as written": written, "the gold's English name": space.result("ranker/perfect", perfect)})


def main(data: Path, work: Path = DEFAULT_WORK, only: list[str] | None = None) -> None:
    for experiment in (encoders, unseen, features, labels, languages, transliteration):
        if not only or experiment.__name__ in only:
            experiment(Workspace(data, work))


if __name__ == "__main__":
    typer.run(main)
