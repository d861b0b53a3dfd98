"""Adapting the detector to a user's labelled documents."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from mel_ray.detection.detector import Detector
from mel_ray.detection.lattice import span_sums
from mel_ray.detection.weights import DetectorWeights
from mel_ray.records.documents import Document, with_mentions
from mel_ray.training.detector.examples import MarkedText, marked_texts
from mel_ray.training.detector.fit import PIECES_PER_STEP, ScoredSpans, fit_scorer, fit_tagger

MAX_CHARACTERS = 600_000
_MIN_MENTIONS = 200
# The tagger's, the scorer's, and the rest for the check.
_SPLITS = (0.6, 0.8)
_SURE, _POSSIBLE, _COMPLETE = 0.8, 0.1, 0.7
_EPOCHS, _STEPS = 6, (100, 800)
_MIN_GAIN = 0.01


class Adapted(NamedTuple):
    weights: DetectorWeights | None
    """None if it is no better."""
    before: float
    after: float


def _splits(documents: Sequence[Document]) -> list[list[Document]] | None:
    """Only running text shows what is not a mention."""
    running = [
        document
        for document in documents
        if not document.is_excerpt
        and any(document.surface(mention).strip() != document.text.strip() for mention in document.mentions or ())
    ]
    before = np.array(list(accumulate((len(document.mentions or ()) for document in running), initial=0)))
    first, second = np.searchsorted(before, np.multiply(_SPLITS, before[-1]))
    splits = [running[:first], running[first:second], running[second:]]
    return splits if before[-1] >= _MIN_MENTIONS and all(splits) else None


def _allow_for_unmarked_names(detector: Detector, texts: Sequence[MarkedText]) -> None:
    """Where people mark only some names, such as links, the others must not be learned as no mention."""
    touched, possible = [], []
    for text in texts:
        marked, found = text.covered(*text.marked[:2]), np.zeros(text.pieces.count, bool)
        if proposed := detector.proposed(text.pieces, text.inputs):
            probabilities = detector.probabilities(proposed)
            touched += (span_sums(marked, *proposed.spans.take(probabilities >= _SURE)[:2]) > 0).tolist()
            found = text.covered(*proposed.spans.take(probabilities >= _POSSIBLE)[:2])
        possible.append(found & ~marked)
    if sum(touched) < _COMPLETE * len(touched):
        for text, unknown in zip(texts, possible, strict=True):
            text.unknown = unknown


def _f1(detector: Detector, texts: Iterable[MarkedText]) -> float:
    right = found = marked = 0
    for text in texts:
        marked += len(text.marked.firsts)
        if proposed := detector.proposed(text.pieces, text.inputs):
            spans = proposed.spans.take(detector.probabilities(proposed) >= detector.threshold)
            is_marked = text.is_marked(spans)
            right += int(is_marked.sum())
            found += int((is_marked | (span_sums(text.unknown, *spans[:2]) == 0)).sum())
    return 2 * right / max(found + marked, 1)


def adapt_detector(start: Detector, documents: Sequence[Document], target: Sequence[Document]) -> Adapted | None:
    """None if there are too few labels. On `target`, it is taught to go on finding what it found."""
    if (splits := _splits(documents)) is None:
        return None

    def texts_of(some: Iterable[Document]) -> list[MarkedText]:
        return list(marked_texts(some, start.encoder, start.weights.tagger.config.layers))

    for_tagger, for_scorer, for_check = map(texts_of, splits)
    _allow_for_unmarked_names(start, [*for_tagger, *for_scorer, *for_check])
    for_tagger += texts_of(with_mentions([replace(document, mentions=None) for document in target], start))
    adapted = copy.copy(start)
    adapted.weights = weights = copy.deepcopy(start.weights)
    sizes = [text.pieces.count for text in for_tagger]
    steps = int(np.clip(_EPOCHS * sum(sizes) / PIECES_PER_STEP, *_STEPS))
    fit_tagger(weights.tagger, for_tagger, sizes, steps, learning_rate=1e-3, decay=0)
    if spans := ScoredSpans.of(adapted, for_scorer):
        fit_scorer(weights.scorer, [spans], _STEPS[0], learning_rate=1e-3, decay=0)
    before, after = _f1(start, for_check), _f1(adapted, for_check)
    return Adapted(weights if after >= before + _MIN_GAIN else None, before, after)
