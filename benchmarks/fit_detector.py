"""Rebuilds the shipped detector: python -m benchmarks.fit_detector DATA"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import typer
from safetensors.torch import save_file

from benchmarks.workspace import DEFAULT_WORK, Workspace
from mel_ray.data.documents import Document
from mel_ray.detection.names import WEIGHTS, character_spans, scorer
from mel_ray.detection.proposals import Words, propose
from mel_ray.detection.span_features import span_features
from mel_ray.index.catalog import Catalog

_STEPS, _SPANS_A_STEP = 4000, 1024
_DOCUMENTS_AT_ONCE = 10


def _as_headline(text: str, rng: random.Random) -> str:
    changed = rng.choice([str.upper, str.lower])(text)
    return changed if len(changed) == len(text) else text


def _with_short_copies(documents: Sequence[Document], rng: random.Random) -> Iterator[Document]:
    """A line around a mention too, sometimes all in one case, since a single line has no document to go by."""
    for document in documents:
        yield document
        for mention in rng.sample(document.mentions, min(len(document.mentions), 12)):
            start = document.text.rfind(" ", 0, max(0, mention.start - rng.randrange(50))) + 1
            start = start if mention.start - start < 80 else max(0, mention.start - rng.randrange(20))
            end = mention.end + rng.randrange(50)
            text = document.text[start:end]
            inside = [one for one in document.mentions if start <= one.start and one.end <= end]
            moved = [one._replace(start=one.start - start, end=one.end - start) for one in inside]
            yield replace(document, text=_as_headline(text, rng) if rng.random() < 0.4 else text, mentions=moved)


def _spans(documents: Sequence[Document], catalog: Catalog, complete: bool) -> Iterator[np.ndarray]:
    """Rows of features, label and weight. Most names are not links, so among links an unmarked name counts less."""
    for first in range(0, len(documents), 13 * _DOCUMENTS_AT_ONCE):
        some = documents[first : first + 13 * _DOCUMENTS_AT_ONCE]
        words = Words([document.text for document in some])
        spans = propose(words, catalog)
        marked = [{mention[:2] for mention in document.mentions} for document in some]
        surfaces = [set(map(document.surface, document.mentions)) for document in some]
        rows = []
        for (number, start, end), run in zip(character_spans(words, spans), spans.runs, strict=True):
            label = (start, end) in marked[number]
            unknown = not label and not complete and some[number].text[start:end] in surfaces[number]
            rows.append((label, 0 if unknown else 1 if label or complete else 0.15 if run else 0.5))
        yield np.hstack([span_features(words, spans, catalog), np.array(rows, np.float32)]).astype(np.float16)


def _sets(space: Workspace, rng: random.Random) -> Iterator[tuple[list[Document], str, bool, float]]:
    articles = space.documents("wikipedia", "train")
    newspapers = [one for one in space.documents("hipe", "train") if not one.id.startswith("hipe2020")]
    yield newspapers, "wikidata", True, 1.5
    yield articles, "wikidata", False, 1
    yield space.documents("bible", "train")[::3], "bible", False, 0.2
    # A user's own table: small, and about the very things that the text mentions.
    wikidata = {entity.id: entity for entity in space.entities("wikidata")}
    for size in (10, 150):
        some = rng.sample(articles, size)
        ids = sorted({mention.entity for one in some for mention in one.mentions} & set(wikidata))
        space.kb_file(f"mentioned-{size}", lambda ids=ids: map(wikidata.get, ids))
        yield some, f"mentioned-{size}", False, 0.05 + size / 750


def main(data: Path, work: Path = DEFAULT_WORK) -> None:
    space, rng, tables, chances = Workspace(data, work), random.Random(0), [], []
    for documents, kb, complete, share in _sets(space, rng):
        catalog = Catalog.mapped(space.index(kb, "minilm"))
        tables.append(np.vstack(list(_spans(list(_with_short_copies(documents, rng)), catalog, complete))))
        weights = tables[-1][:, -1].astype(float)
        chances.append(share * weights / weights.sum())
        print(f"{kb}: {len(weights):,} spans, {tables[-1][:, -2].astype(float).mean():.3f} of them mentions")
    table, chance = torch.from_numpy(np.vstack(tables)), np.concatenate(chances)
    torch.manual_seed(0)
    network = scorer(table.shape[1] - 2)
    optimiser = torch.optim.AdamW(network.parameters(), 5e-3, weight_decay=0.1)
    for step, rows in enumerate(
        np.random.default_rng(0).choice(len(table), (_STEPS, _SPANS_A_STEP), p=chance / chance.sum())
    ):
        batch = table[rows].float()
        optimiser.param_groups[0]["lr"] = 5e-3 * (1 - step / _STEPS)
        optimiser.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(network(batch[:, :-2])[:, 0], batch[:, -2]).backward()
        optimiser.step()
    save_file(network.state_dict(), WEIGHTS)


if __name__ == "__main__":
    typer.run(main)
