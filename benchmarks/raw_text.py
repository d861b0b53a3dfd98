"""Detection and linking with no spans given: python -m benchmarks.raw_text DATA"""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

import typer

from mel_ray import Linker
from mel_ray.evaluation.outcomes import join
from mel_ray.evaluation.scores import score
from mel_ray.index.sharded import ShardedIndex
from mel_ray.model.folder import Model
from mel_ray.records.documents import Document
from mel_ray.records.sample import Sample
from mel_ray.settings import LinkOptions
from recipes.workspace import DEFAULT_WORK, ENCODERS, Workspace, markdown

_LINKED = {"hipe": ("wikidata", "*"), "wikifair": ("wikidata", "*"), "hpo": ("hpo", "en")}


def _linker(space: Workspace, kb: str, index_of: str, model: Model) -> Linker:
    return Linker(model, ShardedIndex.mapped(space.index(kb, index_of)), LinkOptions())


def _raw(documents: Sequence[Document]) -> list[Document]:
    return [replace(document, mentions=None) for document in documents]


def span_scores(linker: Linker, documents: Sequence[Document]) -> list[float]:
    gold, found = (
        {(number, mention.span) for number, document in enumerate(each) for mention in document.mentions}
        for each in (documents, linker.detect(_raw(documents)))
    )
    right = len(gold & found)
    return [right / max(len(found), 1), right / len(gold), 2 * right / (len(found) + len(gold))]


def spans(space: Workspace, model: Model, split: str, languages: str) -> dict:
    """The detector reads only the knowledge base's names, so an index without an encoder will do."""
    linker, rows = _linker(space, "wikidata", "names", model), {}
    for file in sorted(space.data.glob(f"ner/*/{split}/{languages}.jsonl.gz")):
        corpus, language = file.parents[1].name, file.name.partition(".")[0]
        rows[f"{corpus} {language}"] = span_scores(linker, space.documents(f"ner/{corpus}", split, language))
    return rows


def linked(space: Workspace, name: str, encoder: str, split: str) -> list[float]:
    """Also the time, against that of linking the spans that were found when they are given."""
    kb, languages = _LINKED[name]
    documents, model = space.documents(name, split, languages), Model.named(ENCODERS[encoder])
    surveyor = _linker(space, kb, encoder, model)
    survey, seconds = surveyor.survey_sample(Sample(_raw(documents))), []
    given = _raw(documents)
    for _ in range(2):
        linker, started = _linker(space, kb, encoder, model), time.perf_counter()
        linker.surveyed, given = survey, linker.detect(given)
        links = linker.link_documents(given)
        seconds.append(time.perf_counter() - started)
    overall = score(join(documents, links.to_batches()))["overall"]
    return [overall["detection"]["f1"], *overall["end_to_end"].values(), seconds[0] / seconds[1]]


def main(
    data: Path,
    work: Path = DEFAULT_WORK,
    encoder: str = "minilm",
    split: str = "test",
    only: list[str] | None = None,
    weights: Path | None = None,
    languages: str = "*",
) -> None:
    """`only` takes ner, hipe, wikifair and hpo. `weights` are a detector's, for ner in some `languages`."""
    space, model = Workspace(data, work), Model.named(ENCODERS[encoder])
    if weights or not only or "ner" in only:
        measure = partial(spans, space, replace(model, detector=weights or model.detector), split, languages)
        rows = measure() if weights else space.result(f"raw/ner-{split}-{encoder}", measure)
        by_corpus = defaultdict(list)
        for name, scores in rows.items():
            by_corpus[name.split()[0]].append(scores[2])
        print(markdown(["", "span precision", "recall", "F1"], [[name, *scores] for name, scores in rows.items()]))
        print(f"Mean F1 of the corpora: {fmean(map(fmean, by_corpus.values())):.3f}")
    if names := [name for name in _LINKED if not weights and name in (only or _LINKED)]:
        header = ["", "span F1", "(span, entity) precision", "recall", "F1", "time against given spans"]
        measures = {name: partial(linked, space, name, encoder, split) for name in names}
        print(markdown(header, [[n, *space.result(f"raw/{n}-{split}-{encoder}", m)] for n, m in measures.items()]))


if __name__ == "__main__":
    typer.run(main)
