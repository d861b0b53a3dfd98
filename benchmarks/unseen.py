"""Default settings against ten-line baselines, on other people's data: python -m benchmarks.unseen DATA"""

import gzip
import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
import pyarrow as pa
import typer

from benchmarks.baselines import Guesses, character_tf_idf, exact_name, nearest_name
from mel_ray import Linker
from mel_ray.index.sharded import ShardedIndex
from mel_ray.model.folder import Model
from mel_ray.records.documents import Document
from mel_ray.records.fields import NIL
from mel_ray.records.sample import Sample
from mel_ray.settings import LinkOptions
from recipes.workspace import DEFAULT_WORK, ENCODERS, Workspace, markdown

UNSEEN = ("abt-buy", "amazon-google", "nel", "toponyms", "hpo", "skills", "xct", "wikifair")
FITTED = ("ror", "bible", "wikipedia", "hipe")
KBS = {"wikifair": "wikidata", "wikipedia": "wikidata", "hipe": "wikidata"}
_LARGE = ("wikidata", "toponyms", "ror")
_SURE = 0.9


class Labels:
    """The labelled mentions among a set's, each with all the ids that are right for it."""

    def __init__(self, space: Workspace, name: str, split: str, documents: Sequence[Document]) -> None:
        also = {}
        for file in (space.data / name / split).iterdir():
            for record in map(json.loads, gzip.decompress(file.read_bytes()).splitlines()):
                also |= {(record["id"], own["start"], own["end"]): own.get("also", []) for own in record["mentions"]}
        located = [(document, mention) for document in documents for mention in document.mentions]
        self.rows = [row for row, (_, mention) in enumerate(located) if mention.entity]
        located = [located[row] for row in self.rows]
        self.texts = [document.surface(mention) for document, mention in located]
        self.langs = [document.language for document, _ in located]
        self._ids = [{mention.entity, *also.get((document.id, *mention.span), ())} for document, mention in located]
        self.nil = self.right([NIL] * len(located))

    def right(self, answers: Sequence[str | None]) -> np.ndarray:
        return np.array([answer in ids for answer, ids in zip(answers, self._ids, strict=True)])

    def of_guesses(self, guesses: Guesses) -> dict[str, float]:
        """The baseline gets the NIL threshold that is best on these very labels."""
        right, order = self.right(guesses.entities), np.argsort(guesses.scores, kind="stable")
        gains = np.append(0, (self.nil.astype(int) - right)[order].cumsum())
        between_scores = np.append(np.append(True, np.diff(guesses.scores[order]) > 0), True)
        return {"first": right[~self.nil].mean(), "accuracy": (right.sum() + gains[between_scores].max()) / len(right)}

    def of_links(self, links: pa.Table) -> dict[str, float]:
        rows = links.take(self.rows).to_pydict()
        right, linked = self.right(rows["entity_id"]), np.array(rows["entity_id"]) != NIL
        first = self.right([listed[0]["entity_id"] if listed else None for listed in rows["candidates"]])
        sure = linked & (np.array(rows["confidence"]) >= _SURE)
        return {
            "first": first[~self.nil].mean(),
            "accuracy": right.mean(),
            "by language": fmean(right[np.array(self.langs) == lang].mean() for lang in set(self.langs)),
            "sure": sure.mean(),
            "sure and right": right[sure].sum() / max(sure.sum(), 1),
            "NIL": self.nil.mean(),
            "NIL answered": 1 - linked.mean(),
        }


def _linker(space: Workspace, name: str, encoder: str, exact: bool = False) -> Linker:
    index = space.index(KBS.get(name, name), encoder)
    if exact and any(search.probes for entry in index.manifest.folders() for search in entry.search.values()):
        index = space.index(KBS.get(name, name), encoder, search="exact")
    options = LinkOptions(precision="float32", context="all") if exact else LinkOptions()
    return Linker(Model.named(ENCODERS[encoder]), ShardedIndex.mapped(index), options)


def baselines(space: Workspace, name: str, split: str, encoder: str) -> dict:
    labels = Labels(space, name, split, space.documents(name, split))
    given = list(space.entities(KBS.get(name, name))), labels.texts, set(labels.langs)
    guesses = {"exact": exact_name(*given), "TF-IDF": character_tf_idf(*given)}
    guesses["nearest name"] = nearest_name(_linker(space, name, encoder), labels.texts)
    return {baseline: labels.of_guesses(guessed) for baseline, guessed in guesses.items()}


def ours(space: Workspace, name: str, split: str, encoder: str, exact: bool = False) -> dict:
    linker, documents = _linker(space, name, encoder, exact), space.documents(name, split)
    linker.survey_sample(Sample(documents))
    return Labels(space, name, split, documents).of_links(linker.link_documents(documents))


def main(
    data: Path, work: Path = DEFAULT_WORK, only: list[str] | None = None, split: str = "test", encoder: str = "labse"
) -> None:
    """The large knowledge bases always get the fast model."""
    space, rows = Workspace(data, work), {}
    for name in only or (*UNSEEN, *FITTED):
        used = "minilm" if KBS.get(name, name) in _LARGE else encoder
        theirs, own = (
            space.result(f"unseen/{measure.__name__}-{name}-{split}-{used}", partial(measure, space, name, split, used))
            for measure in (baselines, ours)
        )
        first, accuracy = (max(scores[measure] for scores in theirs.values()) for measure in ("first", "accuracy"))
        rows[name] = [used, own["first"], first, own["accuracy"], accuracy, *list(own.values())[2:]]
    if unseen := [row[1:] for name, row in rows.items() if name in UNSEEN]:
        rows["mean of the unseen"] = ["", *np.mean(unseen, 0).tolist()]
    header = ["set", "model", "first", "best baseline", "accuracy", "best baseline", *list(own)[2:]]
    print(markdown(header, [[name, *row] for name, row in rows.items()]))


if __name__ == "__main__":
    typer.run(main)
