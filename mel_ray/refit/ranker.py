"""Refitting the ranker and the priors to a user's labels."""

import logging
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from mel_ray.data.batches import mention_batches
from mel_ray.data.documents import Document
from mel_ray.data.hashes import lottery, text_hashes
from mel_ray.data.records import NIL, Record
from mel_ray.data.scans import Scan, Source
from mel_ray.index.catalog import Catalog
from mel_ray.index.folder import IndexVersion
from mel_ray.linker import Linker
from mel_ray.model import Model
from mel_ray.progress import Meter
from mel_ray.ranking.candidates import gather_candidates, read_contexts
from mel_ray.ranking.fit import Lesson, Schedule, fit_ranker
from mel_ray.ranking.lessons import folds_with_priors, respelled
from mel_ray.ranking.priors import LinkCounts, Priors, count_links
from mel_ray.ranking.ranker import Ranker
from mel_ray.settings import LinkOptions, TrainSettings
from mel_ray.training.examples import is_for_ranker
from mel_ray.training.labels import documents_of

log = logging.getLogger(__name__)

_FEWEST_NILS = 0.02
_HIDDEN_SHARE = 0.15
_MOSTLY_EXACT = 0.7
_PULL_OF_ONE_LABEL = 30.0


def relabelled(document: Document, known: Container[str], hidden: Container[str] = ()) -> Document:
    """An id that the knowledge base lacks is no label; a hidden entity is NIL."""
    mentions = [
        one._replace(
            entity=NIL if one.entity in hidden or one.entity == NIL else one.entity if one.entity in known else None
        )
        for one in document.mentions or ()
    ]
    return replace(document, mentions=mentions)


def _labels(documents: Iterable[Document]) -> list[str]:
    return [mention.entity for document in documents for mention in document.mentions or () if mention.entity]


def read_labels(scan: Scan, source: Source, known: frozenset[str], share: float) -> tuple[LinkCounts, list[Document]]:
    """The link counts of all documents, and the labelled ones among a `share` of them."""

    def read(chunk: list[Record]) -> tuple[LinkCounts, list[Document]]:
        documents = [relabelled(document, known) for document in documents_of(chunk, source.options)]
        return count_links(documents), [one for one in documents if is_for_ranker(one, share) and _labels([one])]

    counts: LinkCounts = Counter()
    held = []
    for counted, documents in scan(source, read):
        counts.update(counted)
        held += documents
    return counts, sorted(held, key=lambda document: (document.id, document.text))


def _lessons(linker: Linker, folds: Iterable[tuple[list[Document], Priors | None]], meter: Meter) -> Iterator[Lesson]:
    for fold, priors in folds:
        for batch in mention_batches(fold):
            with torch.no_grad():
                candidates = gather_candidates(batch, linker.shortlister, priors)
            read = partial(read_contexts, linker.encoder, batch) if linker.encoder else None
            meter.add(len(candidates.mentions))
            yield Lesson(candidates=candidates, catalog=linker.catalog, read=read)


def _exact_share(lessons: Sequence[Lesson]) -> float:
    """Of the mentions that have an entity, those that are written as one of its names."""
    exact = linked = 0
    for candidates in (lesson.candidates for lesson in lessons):
        labels = [mention.entity or NIL for mention in candidates.mentions]
        gold = candidates.column("id_hash") == text_hashes(labels)[candidates.owners]
        exact += int((candidates.name_feature("exact")[gold] > 0).sum())
        linked += len(labels) - labels.count(NIL)
    return exact / max(linked, 1)


def refit_schedule(labels: int) -> Schedule:
    """The fewer the labels, the closer the ranker stays to the one that it starts from."""
    return Schedule(steps=int(np.clip(labels // 8, 100, 1500)), learning_rate=3e-3, pull=_PULL_OF_ONE_LABEL / labels)


def refit_ranker(
    model: Model, index: IndexVersion, documents: Sequence[Document], counts: LinkCounts, settings: TrainSettings
) -> Ranker:
    labels, hidden = _labels(documents), set()
    if labels.count(NIL) < _FEWEST_NILS * len(labels):
        # Without NILs to learn from, the ranker would learn that there are none.
        hidden = {entity for entity in labels if entity != NIL and lottery(entity, settings.seed) < _HIDDEN_SHARE}
        known = set(labels)
        visible = [relabelled(document, known, hidden) for document in documents]
        counts, documents = counts - count_links(documents) + count_links(visible), visible
    catalog = Catalog.mapped(index, text_hashes(hidden))
    linker = Linker(model, catalog, LinkOptions(precision=settings.precision))
    folds, meter = list(folds_with_priors(documents, counts)), Meter("mentions read for the ranker")
    lessons = list(_lessons(linker, folds, meter))
    if _exact_share(lessons) > _MOSTLY_EXACT:
        # The priors stay those of the true spellings: they will not know another language's either.
        lessons += _lessons(linker, ((respelled(fold, settings.seed), priors) for fold, priors in folds), meter)
    log.info("Fitting the ranker to %d labels.", len(labels))
    return fit_ranker(lessons, refit_schedule(len(labels)), start=linker.ranker, seed=settings.seed)
