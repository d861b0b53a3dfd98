"""Adapting the detector to a user's labelled documents."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mel_ray.detection.detector import Detector
from mel_ray.detection.weights import DetectorWeights
from mel_ray.records.documents import Document, with_mentions
from mel_ray.training.detector.examples import marked_texts
from mel_ray.training.detector.fit import PIECES_PER_STEP, ScoredSpans, fit_scorer, fit_tagger

MAX_CHARACTERS = 600_000
_MIN_MENTIONS = 200
# The tagger's, the scorer's, and the rest for the check.
_SPLITS = (0.6, 0.8)
_SURE, _MAX_UNMARKED = 0.8, 0.3
_EPOCHS, _STEPS = 6, (100, 800)
_MIN_GAIN = 0.01


class Adapted(NamedTuple):
    weights: DetectorWeights | None
    """None if it is no better."""
    before: float
    after: float


def _running_text(documents: Sequence[Document]) -> list[Document]:
    """Only that shows what is not a mention."""
    return [
        document
        for document in documents
        if not document.is_excerpt
        and any(document.surface(mention).strip() != document.text.strip() for mention in document.mentions or ())
    ]


def _completed(detector: Detector, documents: Sequence[Document]) -> list[Document]:
    """Where people mark only some names, such as links, the detector's other finds count as marked too."""
    completed, sure, unmarked = [], 0, 0
    for document, found in zip(documents, detector([document.text for document in documents]), strict=True):
        marked = bytearray(len(document.text))
        for start, end, *_ in document.mentions or ():
            marked[start:end] = b"\1" * (end - start)
        others = [mention for mention in found if not any(marked[mention.start : mention.end])]
        sure += sum(mention.probability >= _SURE for mention in found)
        unmarked += sum(mention.probability >= _SURE for mention in others)
        completed.append(replace(document, mentions=sorted([*(document.mentions or ()), *others])))
    return completed if unmarked > _MAX_UNMARKED * sure else list(documents)


def _f1(detector: Detector, documents: Sequence[Document]) -> float:
    marked, found = (
        {(number, mention.span) for number, mentions in enumerate(each) for mention in mentions or ()}
        for each in ([one.mentions for one in documents], detector([one.text for one in documents]))
    )
    return 2 * len(marked & found) / (len(marked) + len(found))


def adapt_detector(start: Detector, documents: Sequence[Document], target: Sequence[Document]) -> Adapted | None:
    """None if there are too few labels. On `target`, it is taught to go on finding what it found."""
    running = _running_text(documents)
    before_each = np.cumsum([0, *(len(document.mentions or ()) for document in running)])
    first, second = np.searchsorted(before_each, np.multiply(_SPLITS, before_each[-1]))
    if before_each[-1] < _MIN_MENTIONS or not 0 < first < second < len(running):
        return None
    running, layers = _completed(start, running), start.weights.tagger.config.layers
    reminders = with_mentions([replace(document, mentions=None) for document in target], start)
    for_tagger = list(marked_texts([*running[:first], *reminders], start.encoder, layers))
    for_scorer, for_check = marked_texts(running[first:second], start.encoder, layers), running[second:]
    adapted = copy.copy(start)
    adapted.weights = weights = copy.deepcopy(start.weights)
    sizes = [text.pieces.count for text in for_tagger]
    steps = int(np.clip(_EPOCHS * sum(sizes) / PIECES_PER_STEP, *_STEPS))
    fit_tagger(weights.tagger, for_tagger, sizes, steps, learning_rate=1e-3, decay=0)
    if spans := ScoredSpans.of(adapted, for_scorer):
        fit_scorer(weights.scorer, [spans], _STEPS[0], learning_rate=1e-3, decay=0)
    before, after = _f1(start, for_check), _f1(adapted, for_check)
    return Adapted(weights if after >= before + _MIN_GAIN else None, before, after)
