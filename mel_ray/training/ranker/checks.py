"""Two checks that need no dev set: whether labels are a fair sample, and whether a refit helps on held-out folds."""

import copy
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mel_ray.linker import Linker
from mel_ray.ranking.ranker import Ranker
from mel_ray.ranking.survey import Survey
from mel_ray.records.documents import Document, Mention
from mel_ray.training.ranker.fit import TrainingBatch

_ENOUGH_HELD_OUT = 1000
_MAX_CORRECTIONS, _LABELS_IN_A_LABELLED_DOCUMENT = 1000, 10
_ACCURACY_PER_CONFIDENCE = 0.7


class Answers(NamedTuple):
    """Sums over labelled mentions."""

    labels: float = 0
    right: float = 0
    confidence: float = 0
    squared_error: float = 0

    @classmethod
    def of(cls, links: pa.Table, mentions: Sequence[Mention]) -> "Answers":
        rows = zip(mentions, links["entity_id"].to_pylist(), links["confidence"].to_pylist(), strict=True)
        labelled = [(mention.entity == answer, sure) for mention, answer, sure in rows if mention.entity]
        right, confidence = np.array(labelled).reshape(-1, 2).T
        return cls(len(right), right.sum(), confidence.sum(), ((right - confidence) ** 2).sum())

    def plus(self, other: "Answers") -> "Answers":
        return Answers._make(map(operator.add, self, other))

    @property
    def accuracy(self) -> float:
        return self.right / self.labels


def are_corrections(
    documents: Sequence[Document], with_linker: Callable[[Callable[[Linker], Answers]], Answers]
) -> bool:
    """Whether the labels were picked because the linker erred or doubted. A ranker would learn to doubt everything."""
    mentions = [mention for document in documents for mention in document.mentions or ()]
    labelled = sum(bool(mention.entity) for mention in mentions)
    if sum(document.is_excerpt for document in documents) * 5 > labelled:
        return True
    if labelled > _MAX_CORRECTIONS:
        return False
    answers = with_linker(lambda linker: Answers.of(linker.link_documents(documents), mentions))
    # On a new kind of data a linker is overconfident too, but there people label whole documents.
    whole = labelled >= _LABELS_IN_A_LABELLED_DOCUMENT * len(documents) and 2 * labelled > len(mentions)
    return answers.right < _ACCURACY_PER_CONFIDENCE * answers.confidence / (3 if whole else 1)


class HeldOut(NamedTuple):
    start: Answers
    refitted: Answers

    @property
    def is_better(self) -> bool:
        """More are right; or as many, with truer confidences."""
        return (self.refitted.right, -self.refitted.squared_error) > (self.start.right, -self.start.squared_error)


def on_held_out_folds(
    linker: Linker, folds: Sequence[Sequence[TrainingBatch]], fit_without: Callable[[int], Ranker]
) -> HeldOut | None:
    if sum(map(bool, folds)) < 2:
        return None
    start, refitted, other = Answers(), Answers(), copy.copy(linker)
    for number, fold in enumerate(folds):
        if fold and start.labels < _ENOUGH_HELD_OUT:
            other.ranker = fit_without(number)
            for new in (batch.candidates for batch in fold):
                old = replace(new, priors=linker.priors)
                start = start.plus(Answers.of(linker.rank(old, Survey.blank(linker.ranker), "labelled"), new.mentions))
                refitted = refitted.plus(
                    Answers.of(other.rank(new, Survey.blank(other.ranker), "labelled"), new.mentions)
                )
    return HeldOut(start, refitted)
