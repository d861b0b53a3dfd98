"""Experiments on the ranker, after McNamee et al.: python -m benchmarks.ranker DATA [--only NAME]

They use the fast model, and run the linker's own ranking stages on test candidates that are gathered once.
"""

import random
from collections import defaultdict
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from statistics import fmean

import typer

from mel_ray.candidates.priors import Priors, count_links
from mel_ray.model.folder import SHIPPED
from mel_ray.ranking.ranker import Ranker
from mel_ray.records.documents import Document
from mel_ray.records.sample import Sample
from mel_ray.training.augmentation import rewritten
from mel_ray.training.ranker.fit import TrainingBatch, fit_ranker
from mel_ray.training.ranker.refit import refit_schedule
from recipes.candidate_cache import CandidateCache
from recipes.labelled_sets import LabelledSet
from recipes.rankers import ENCODER_AT_ALL, ENCODER_SCALE, SCHEDULE, fit
from recipes.training_sets import training_sets
from recipes.workspace import BENCHMARKS, DEFAULT_WORK, Workspace, markdown

FEATURE_CLASSES = {
    "the name model": ("name.spelling_cosine", "name.spelling_cosine_gap", "name.spelling_share"),
    "the encoder's name vectors": ("dense", "meaning"),
    "context": ("context", "context_dense", "context_fit", "qualifier"),
    "alignment and relative similarities": ("overlap",),
    "relations": ("relations",),
    "co-occurring and full names": ("other_names", "full_name"),
    "entity type": ("type",),
    "NIL evidence": ("nil",),
    "popularity": ("popularity",),
}
_MAIN_SETS = ("bible", "bible-respelled", "wikipedia", "wikipedia-no-names", "hipe", "translated-25000", "titles")


def evaluation_batches(cached: CandidateCache, benchmark: str, split: str) -> list[TrainingBatch]:
    name, kb = BENCHMARKS[benchmark]
    return cached.batches(LabelledSet(f"{benchmark}-{split}", benchmark, kb, cached.space.documents(name, split), 1))


def accuracy_by_language(batches: list[TrainingBatch], ranker: Ranker) -> dict[str, float]:
    right, linker = defaultdict(list), batches[0].linker
    linker.ranker = ranker
    survey = linker.survey_sample(Sample(document for batch in batches for document in batch.candidates.documents))
    for batch in batches:
        links = batch.linker.rank(batch.candidates, survey, "labelled").to_pydict()
        for mention, lang, answer in zip(batch.candidates.mentions, links["lang"], links["entity_id"], strict=True):
            if mention.entity:
                right[lang].append(mention.entity == answer)
    return {lang: fmean(found) for lang, found in sorted(right.items())}


def accuracy(batches: list[TrainingBatch], ranker: Ranker) -> float:
    return fmean(accuracy_by_language(batches, ranker).values())


def _shipped(name: str) -> Ranker:
    return Ranker.load(SHIPPED / f"ranker-{name}.safetensors")


def _scores(cached: CandidateCache, ranker: Ranker, benchmarks=BENCHMARKS) -> dict[str, float]:
    scores = {benchmark: accuracy(evaluation_batches(cached, benchmark, "test"), ranker) for benchmark in benchmarks}
    cached.save()
    return scores


def _table(title: str, rows: dict[str, dict]) -> None:
    columns = list(next(iter(rows.values())))
    print(
        markdown([title, *columns], [[name, *(row[one] for one in columns)] for name, row in rows.items()]), end="\n\n"
    )


def encoders(space: Workspace) -> None:
    rows = {}
    for ranker, encoder in (("minilm", "minilm"), ("any", "minilm"), ("names", "names")):
        cached = CandidateCache(space, encoder)
        rows[f"{encoder}, ranker-{ranker}"] = space.result(
            f"ranker/{ranker}", lambda: _scores(cached, _shipped(ranker))
        )
    _table("encoder", rows)


def _without(cached: CandidateCache, benchmark: str, encoder: str = "minilm") -> Ranker:
    file = cached.space.work / "results" / f"ranker-{encoder}-without-{benchmark}.safetensors"
    if not file.exists():
        file.parent.mkdir(exist_ok=True)
        fit(cached, ENCODER_AT_ALL if encoder == "names" else ENCODER_SCALE, leave_out=benchmark).save(file)
    return Ranker.load(file)


def unseen_names(space: Workspace) -> None:
    """With names alone, which takes minutes where `unseen` takes hours."""
    cached = CandidateCache(space, "names")
    rankers = {"shipped": _shipped("names"), "without wikipedia": _without(cached, "wikipedia", "names")}
    _table("names alone", {name: _scores(cached, ranker, ["wikipedia"]) for name, ranker in rankers.items()})


def unseen(space: Workspace) -> None:
    cached, row = CandidateCache(space, "minilm"), {}
    for left_out in ("bible", "wikipedia", "hipe"):
        own = [name for name, (documents, _) in BENCHMARKS.items() if documents == left_out]
        row |= space.result(f"ranker/without-{left_out}", lambda: _scores(cached, _without(cached, left_out), own))
    _table("", {"fitted without it": row})


def features(space: Workspace) -> None:
    """Ten fits, so each is a short one on a few of the sets."""
    cached = CandidateCache(space, "minilm")

    @cache
    def batches() -> list[TrainingBatch]:
        return [batch for one in training_sets(space) if one.name in _MAIN_SETS for batch in cached.batches(one)]

    def measure(without: tuple[str, ...]) -> dict[str, float]:
        return _scores(cached, fit_ranker(batches(), replace(SCHEDULE, steps=1200), without=(*ENCODER_SCALE, *without)))

    rows = {
        name: space.result(f"ranker/without-{name}", partial(measure, without))
        for name, without in ({"nothing": ()} | FEATURE_CLASSES).items()
    }
    _table("without", rows)


def _refitted(cached: CandidateCache, documents: list[Document], name: str) -> dict[str, float]:
    """As `mel-ray train --ranker-only` does, from a ranker that never saw `bible`."""
    plain = LabelledSet(name, "bible", "bible", documents, 1, with_priors=True)
    sets = plain, replace(plain, name=f"{name}-respelled", respelled=True)
    batches = [replace(batch, weight=1) for own in sets for batch in cached.batches(own)]
    labels = sum(len(document.mentions) for document in documents)
    ranker = fit_ranker(batches, refit_schedule(labels), start=_without(cached, "bible"))
    test = LabelledSet(f"{name}-test", "bible", "bible", cached.space.documents("bible", "test"), 1)
    scores = accuracy_by_language(cached.batches(test, Priors.of(count_links(documents))), ranker)
    cached.save()
    return {"labels": labels, "en": scores.pop("en"), "the others": fmean(scores.values())}


def labels(space: Workspace) -> None:
    cached, chapters = CandidateCache(space, "minilm"), space.documents("bible", "train")
    random.Random(0).shuffle(chapters)
    rows = {
        str(count): space.result(
            f"ranker/labels-{count}", lambda: _refitted(cached, chapters[:count], f"labels-{count}")
        )
        for count in (4, 16, 40, 150)
    }
    _table("English chapters", rows)


def languages(space: Workspace) -> None:
    cached = CandidateCache(space, "minilm")

    def fitted_on(lang: str) -> dict[str, float]:
        own = LabelledSet(
            f"only-{lang}", "wikipedia", "wikidata-no-names", space.documents("wikipedia", "train", lang), 1
        )
        ranker = fit_ranker(cached.batches(own), replace(SCHEDULE, steps=300, decay=5e-3))
        return accuracy_by_language(evaluation_batches(cached, "wikipedia-no-names", "test"), ranker)

    rows = {
        lang: space.result(f"ranker/only-{lang}", partial(fitted_on, lang)) for lang in ("el", "en", "ja", "mr", "vi")
    }
    _table("fitted on", rows)


def transliteration(space: Workspace) -> None:
    cached, names = CandidateCache(space, "minilm"), {entity.id: entity.name for entity in space.entities("bible")}

    def perfect() -> dict[str, float]:
        documents = [
            rewritten(one, lambda text, mention: names.get(mention.entity, text))
            for one in space.documents("bible", "test")
        ]
        return accuracy_by_language(
            cached.batches(LabelledSet("perfect", "bible", "bible", documents, 1)), _shipped("minilm")
        )

    written = space.result(
        "ranker/written", lambda: accuracy_by_language(evaluation_batches(cached, "bible", "test"), _shipped("minilm"))
    )
    _table("bible", {"as written": written, "the gold's English name": space.result("ranker/perfect", perfect)})


def main(data: Path, work: Path = DEFAULT_WORK, only: list[str] | None = None) -> None:
    for experiment in (encoders, unseen, unseen_names, features, labels, languages, transliteration):
        if not only or experiment.__name__ in only:
            experiment(Workspace(data, work))


if __name__ == "__main__":
    typer.run(main)
