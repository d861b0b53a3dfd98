"""The detector that the settings ask for."""

from collections.abc import Callable, Sequence
from pathlib import Path

from mel_ray.detection.detector import TERM, Detector
from mel_ray.detection.tagger import TYPES
from mel_ray.detection.token_classifier import TokenClassifier, classifier_types
from mel_ray.detection.weights import DetectorWeights
from mel_ray.encoder.encoder import Encoder
from mel_ray.errors import MelRayError
from mel_ray.index.sharded import ShardedIndex
from mel_ray.records.documents import Mention
from mel_ray.records.types import type_class
from mel_ray.settings import LinkOptions

FindMentions = Callable[[Sequence[str]], list[list[Mention]]]


def check_detector(options: LinkOptions) -> None:
    known = classifier_types(options.detector) if options.detector else [*TYPES, TERM]
    for wanted in options.types:
        if type_class(wanted) not in set(map(type_class, known)):
            raise MelRayError(f"The detector gives no mention the type {wanted!r}. Choose among {', '.join(known)}.")


def detector_for(options: LinkOptions, weights: Path, index: ShardedIndex, encoder: Encoder | None) -> FindMentions:
    check_detector(options)
    wanted, threshold = set(map(type_class, options.types)), options.mention_threshold
    find: FindMentions = (
        TokenClassifier(options.detector, threshold)
        if options.detector
        else Detector(DetectorWeights.load(weights), index, encoder, threshold)
    )
    return lambda texts: [
        [mention for mention in found if not wanted or type_class(mention.type) in wanted] for found in find(texts)
    ]
