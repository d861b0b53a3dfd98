"""The default detector: a tagger's names and the knowledge base's are proposed, and a small network scores each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from mel_ray.detection.known_names import KnownNames
from mel_ray.detection.lattice import Lattice
from mel_ray.detection.pieces import Pieces
from mel_ray.detection.proposals import Spans, propose
from mel_ray.detection.span_features import span_features
from mel_ray.detection.stretches import Found, likeliest_mentions
from mel_ray.detection.tagger import TYPES
from mel_ray.detection.tagger_inputs import TaggerInputs, tagger_inputs
from mel_ray.detection.weights import DetectorWeights
from mel_ray.encoder.encoder import Encoder
from mel_ray.index.sharded import ShardedIndex
from mel_ray.ragged import Columns, Floats, Ints
from mel_ray.records.documents import Mention

TERM = "TERM"
"""The type of a knowledge base's name that the tagger does not take for a proper name, such as a disease."""
_MIN_IN_NAME = 0.5
# Only a given mention is certain.
_SUREST = 0.9999
# Some corpora mark these as a name's end.
_DANGLING = ",;:-'’"


class Proposed(NamedTuple):
    spans: Spans
    features: Columns


def _pooled(probabilities: Floats, groups: Ints) -> Floats:
    """The likeliest of each group stands for all."""
    order = np.lexsort((-probabilities, groups))
    pooled = np.zeros_like(probabilities)
    pooled[order[np.diff(groups[order], prepend=-1) > 0]] = np.minimum(np.bincount(groups, probabilities), _SUREST)
    return pooled


class Detector:
    def __init__(
        self, weights: DetectorWeights, index: ShardedIndex, encoder: Encoder | None, threshold: float
    ) -> None:
        self.weights, self.encoder, self.threshold = weights, encoder, threshold
        self._names = KnownNames(index)

    def __call__(self, texts: Sequence[str]) -> list[list[Mention]]:
        return likeliest_mentions(texts, lambda pieces: self.find(pieces, self.inputs(pieces)))

    @torch.no_grad()
    def inputs(self, pieces: Pieces) -> TaggerInputs:
        return tagger_inputs(pieces, self.encoder, self.weights.tagger.config.layers)

    @torch.no_grad()
    def proposed(self, pieces: Pieces, inputs: TaggerInputs) -> Proposed | None:
        lattice = Lattice(pieces, self.weights.tagger(inputs))
        if not len((spans := propose(pieces, lattice, self._names.index)).firsts):
            return None
        return Proposed(spans, span_features(pieces, lattice, spans, self._names, self.weights.commonness.numpy()))

    @torch.no_grad()
    def probabilities(self, proposed: Proposed) -> Floats:
        scorer = self.weights.scorer
        return scorer(scorer.inputs(proposed.features)).sigmoid().numpy()

    def find(self, pieces: Pieces, inputs: TaggerInputs) -> Found:
        if (proposed := self.proposed(pieces, inputs)) is None:
            return
        spans, features = proposed
        probabilities = _pooled(self.probabilities(proposed), spans.groups(pieces))
        likeliest = np.array(TYPES)[np.argmax([features[f"type_{name}"] for name in TYPES], 0)]
        types = np.where(features["in_name"] >= _MIN_IN_NAME, likeliest, TERM)
        dangling = pieces.begins_with(_DANGLING.__contains__)[spans.lasts]
        columns = (*pieces.characters(spans.firsts, spans.lasts - dangling), types, probabilities)
        likely = (column[probabilities >= self.threshold].tolist() for column in columns)
        for number, start, end, kind, probability in zip(*likely, strict=True):
            yield number, Mention(start, end, kind, probability=probability)
