"""Refitting the ranker and the priors to a user's labels."""

import logging
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from mel_ray.candidates.priors import LinkCounts, Priors, count_links
from mel_ray.hashes import hash_fraction, text_hashes
from mel_ray.index.sharded import ShardedIndex
from mel_ray.io.raw import Record
from mel_ray.io.scans import InputFiles, Scan
from mel_ray.linker import Linker
from mel_ray.progress import Meter
from mel_ray.ranking.ranker import Ranker
from mel_ray.records.batches import mention_batches
from mel_ray.records.documents import Document
from mel_ray.records.fields import NIL
from mel_ray.settings import TrainSettings
from mel_ray.training.augmentation import respelled
from mel_ray.training.encoder.examples import is_for_ranker
from mel_ray.training.labels import documents_of
from mel_ray.training.ranker.checks import HeldOut, on_held_out_folds
from mel_ray.training.ranker.fit import Schedule, TrainingBatch, fit_ranker
from mel_ray.training.ranker.folds import folds_with_priors

log = logging.getLogger(__name__)

_MIN_NILS = 0.02
_HIDDEN_SHARE = 0.15
_MOSTLY_EXACT = 0.7
_DECAY_WITH_ONE_LABEL = 30.0


def relabelled(document: Document, known: Container[str], hidden: Container[str] = ()) -> Document:
    """An id that the knowledge base lacks is no label; a hidden entity is NIL."""

    def label(entity: str | None) -> str | None:
        if entity == NIL or entity in hidden:
            return NIL
        return entity if entity in known else None

    mentions = [mention._replace(entity=label(mention.entity)) for mention in document.mentions or ()]
    return replace(document, mentions=mentions)


def _labels(documents: Iterable[Document]) -> list[str]:
    return [mention.entity for document in documents for mention in document.mentions or () if mention.entity]


def read_labels(
    scan: Scan, inputs: InputFiles, known: frozenset[str], share: float
) -> tuple[LinkCounts, list[Document]]:
    """The link counts of all documents, and the labelled ones among a `share` of them."""

    def read(chunk: list[Record]) -> tuple[LinkCounts, list[Document]]:
        documents = [relabelled(document, known) for document in documents_of(chunk, inputs.options)]
        return count_links(documents), [
            document for document in documents if is_for_ranker(document, share) and _labels([document])
        ]

    counts: LinkCounts = Counter()
    held = []
    for counted, documents in scan(inputs, read):
        counts.update(counted)
        held += documents
    return counts, sorted(held, key=lambda document: (document.id, document.text))


def training_batches(
    linker: Linker, documents: list[Document], priors: Priors | None, meter: Meter
) -> list[TrainingBatch]:
    """With their contexts, which each fit would else encode again."""
    batches = []
    for batch in mention_batches(documents):
        candidates = linker.candidates(batch, priors)
        contexts = linker.rerank_inputs(candidates, linker.ranker.local, linker.ranker.groups, "labelled").contexts
        meter.add(len(candidates.mentions))
        batches.append(TrainingBatch(linker=linker, candidates=replace(candidates, contexts=contexts)))
    return batches


def _mostly_exact_languages(batches: Iterable[TrainingBatch]) -> set[str]:
    """Those in which most mentions that have an entity are written as one of its names."""
    exact: Counter[str] = Counter()
    linked: Counter[str] = Counter()
    for candidates in (batch.candidates for batch in batches):
        labels = [mention.entity or NIL for mention in candidates.mentions]
        langs = np.array([document.language for document in candidates.documents])[candidates.document_index]
        gold = candidates.column("id_hash") == text_hashes(labels)[candidates.mention_index]
        exact.update(langs[candidates.mention_index[gold & (candidates.name_feature("exact") > 0)]].tolist())
        linked.update(langs[np.array(labels) != NIL].tolist())
    return {lang for lang in linked if exact[lang] > _MOSTLY_EXACT * linked[lang]}


def refit_schedule(labels: int) -> Schedule:
    """The fewer the labels, the closer the ranker stays to the one that it starts from."""
    return Schedule(
        steps=int(np.clip(labels // 8, 100, 1500)), learning_rate=3e-3, decay=_DECAY_WITH_ONE_LABEL / labels
    )


def refit_ranker(
    start: Linker, documents: Sequence[Document], counts: LinkCounts, settings: TrainSettings
) -> tuple[Ranker, HeldOut | None]:
    """Without `dev`, also how such a ranker does on folds that it was not fitted to, where there are several."""
    labels, hidden = _labels(documents), set()
    if not (has_nils := labels.count(NIL) >= _MIN_NILS * len(labels)):
        # Without NILs to learn from, the ranker would learn that there are none.
        hidden = {entity for entity in labels if entity != NIL and hash_fraction(entity, settings.seed) < _HIDDEN_SHARE}
        known = set(labels)
        visible = [relabelled(document, known, hidden) for document in documents]
        counts, documents = counts - count_links(documents) + count_links(visible), visible
    linker = Linker(start.model, ShardedIndex.mapped(start.index.version, text_hashes(hidden)), start.options)
    folds, meter = list(folds_with_priors(documents, counts)), Meter("mentions read for the ranker")
    true = [training_batches(linker, fold, priors, meter) for fold, priors in folds]
    exact = _mostly_exact_languages(chain(*true))
    # The priors stay those of the true spellings: they will not know another language's either.
    copies = [
        training_batches(
            linker, respelled([one for one in fold if one.language in exact], settings.seed), priors, meter
        )
        for fold, priors in folds
    ]

    def fit(without_fold: int | None = None) -> Ranker:
        batches = [
            batch for each in (true, copies) for n, fold in enumerate(each) if n != without_fold for batch in fold
        ]
        return fit_ranker(batches, refit_schedule(len(labels)), start=linker.ranker, seed=settings.seed)

    log.info("Fitting the ranker to %d labels.", len(labels))
    (ranker := fit()).nils_were_labelled = has_nils
    return ranker, None if settings.dev else on_held_out_folds(linker, true, fit)
