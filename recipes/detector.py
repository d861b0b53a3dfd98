"""Rebuilds the shipped detector: python -m recipes.detector DATA"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
import typer

from mel_ray.detection.names import SpanScorer, character_spans
from mel_ray.detection.proposals import Words, propose
from mel_ray.detection.span_features import Columns, span_features
from mel_ray.index.sharded import ShardedIndex
from mel_ray.model.folder import SHIPPED
from mel_ray.records.documents import Document
from recipes.workspace import DEFAULT_WORK, Workspace

_STEPS, _SPANS_PER_STEP = 4000, 1024
_DOCUMENTS_AT_ONCE = 10


def _as_headline(text: str, rng: random.Random) -> str:
    changed = rng.choice([str.upper, str.lower])(text)
    return changed if len(changed) == len(text) else text


def _with_short_copies(documents: Sequence[Document], rng: random.Random) -> Iterator[Document]:
    """A line around a mention too, sometimes all in one case, since a single line has no document to go by."""
    for document in documents:
        yield document
        for mention in rng.sample(document.mentions or [], min(len(document.mentions or []), 12)):
            start = document.text.rfind(" ", 0, max(0, mention.start - rng.randrange(50))) + 1
            start = start if mention.start - start < 80 else max(0, mention.start - rng.randrange(20))
            end = mention.end + rng.randrange(50)
            text = document.text[start:end]
            inside = [mention for mention in document.mentions or [] if start <= mention.start and mention.end <= end]
            moved = [mention._replace(start=mention.start - start, end=mention.end - start) for mention in inside]
            yield replace(document, text=_as_headline(text, rng) if rng.random() < 0.4 else text, mentions=moved)


def _spans(documents: Sequence[Document], index: ShardedIndex, complete: bool) -> Iterator[Columns]:
    """Features, `label` and `weight`. Most names are not links, so among links an unmarked name counts less."""
    for first in range(0, len(documents), 13 * _DOCUMENTS_AT_ONCE):
        some = documents[first : first + 13 * _DOCUMENTS_AT_ONCE]
        words = Words([document.text for document in some])
        spans = propose(words, index)
        marked = [{mention.span for mention in document.mentions or []} for document in some]
        surfaces = [set(map(document.surface, document.mentions or [])) for document in some]
        rows = []
        for (number, start, end), run in zip(character_spans(words, spans), spans.runs, strict=True):
            label = (start, end) in marked[number]
            unknown = not label and not complete and some[number].text[start:end] in surfaces[number]
            rows.append((label, 0 if unknown else 1 if label or complete else 0.15 if run else 0.5))
        labels, weights = np.array(rows).T
        columns = span_features(words, spans, index) | {"label": labels, "weight": weights}
        yield {name: values.astype(np.float16) for name, values in columns.items()}


def _sets(space: Workspace, rng: random.Random) -> Iterator[tuple[list[Document], str, bool, float]]:
    articles = space.documents("wikipedia", "train")
    newspapers = [document for document in space.documents("hipe", "train") if not document.id.startswith("hipe2020")]
    yield newspapers, "wikidata", True, 1.5
    yield articles, "wikidata", False, 1
    yield space.documents("bible", "train")[::3], "bible", False, 0.2
    # A user's own table: small, and about the very things that the text mentions.
    wikidata = {entity.id: entity for entity in space.entities("wikidata")}
    for size in (10, 150):
        some = rng.sample(articles, size)
        ids = sorted({str(mention.entity) for document in some for mention in document.mentions or []} & set(wikidata))
        space.kb_file(f"mentioned-{size}", partial(map, wikidata.__getitem__, ids))
        yield some, f"mentioned-{size}", False, 0.05 + size / 750


def _joined(tables: Sequence[Columns]) -> Columns:
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def main(data: Path, work: Path = DEFAULT_WORK) -> None:
    space, rng, tables, chances = Workspace(data, work), random.Random(0), [], []
    for documents, kb, complete, share in _sets(space, rng):
        index = ShardedIndex.mapped(space.index(kb, "minilm"))
        tables.append(_joined(list(_spans(list(_with_short_copies(documents, rng)), index, complete))))
        weights = tables[-1].pop("weight").astype(float)
        chances.append(share * weights / weights.sum())
        print(f"{kb}: {len(weights):,} spans, {tables[-1]['label'].astype(float).mean():.3f} of them mentions")
    table, chance = _joined(tables), np.concatenate(chances)
    labels = torch.from_numpy(table.pop("label")).float()
    torch.manual_seed(0)
    network = SpanScorer(list(table))
    inputs = network.inputs(table)
    optimiser = torch.optim.AdamW(network.parameters(), 5e-3, weight_decay=0.1)
    for step, rows in enumerate(
        np.random.default_rng(0).choice(len(labels), (_STEPS, _SPANS_PER_STEP), p=chance / chance.sum())
    ):
        optimiser.param_groups[0]["lr"] = 5e-3 * (1 - step / _STEPS)
        optimiser.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(network(inputs[rows])[:, 0], labels[rows]).backward()
        optimiser.step()
    network.save(SHIPPED / "detector.safetensors")


if __name__ == "__main__":
    typer.run(main)
