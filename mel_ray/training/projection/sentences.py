"""Which sentences of a document and of its translation say the same."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch

from mel_ray.compiled import compiled
from mel_ray.detection.pieces import Pieces
from mel_ray.encoder.encoder import Encoder
from mel_ray.index.vectors.quantised import Vectors, as_vectors
from mel_ray.ragged import Floats, Ints

MAX_SENTENCES = 10_000
# A sentence's start is enough to recognise it among its neighbours.
_TOKENS = 20
_DRIFT_COST = 2.0


class Sentences(NamedTuple):
    starts: Ints
    middles: Floats
    """As shares of the text."""
    vectors: Vectors

    @classmethod
    @torch.inference_mode()
    def of(cls, pieces: Pieces, encoder: Encoder | None) -> "Sentences":
        """`pieces` are those of one text."""
        bounds = np.concatenate([[0], pieces.starts[pieces.first][1:], [len(pieces.text)]])
        texts = [pieces.text[start:end] for start, end in pairwise(bounds)]
        vectors = (
            as_vectors(encoder(encoder.tokens.of_texts(texts, _TOKENS), 0)[0])
            if encoder
            else np.zeros((len(texts), 0), np.float32)
        )
        return cls(bounds[:-1], ((bounds[:-1] + bounds[1:]) / 2 / bounds[-1]).astype(np.float32), vectors)

    def holding(self, offsets: Ints) -> Ints:
        return np.searchsorted(self.starts, offsets, "right") - 1


@compiled
def _warped(costs: Floats) -> Ints:
    """Dynamic time warping: for each row, the first and last column on the cheapest path between the corners."""
    rows, columns = costs.shape
    totals = np.full((rows + 1, columns + 1), 1e9, np.float32)
    totals[0, 0] = 0
    for row in range(rows):
        for column in range(columns):
            before = min(totals[row, column], totals[row, column + 1], totals[row + 1, column])
            totals[row + 1, column + 1] = costs[row, column] + before
    ranges, row, column = np.full((rows, 2), -1), rows, columns
    while row and column:
        ranges[row - 1, 0], ranges[row - 1, 1] = column - 1, max(column - 1, ranges[row - 1, 1])
        best = min(totals[row - 1, column - 1], totals[row - 1, column], totals[row, column - 1])
        if best == totals[row - 1, column - 1]:
            row, column = row - 1, column - 1
        elif best == totals[row - 1, column]:
            row -= 1
        else:
            column -= 1
    return ranges


def aligned(target: Sentences, source: Sentences) -> Ints:
    """For each target sentence, the first and last source sentence. Where meaning says nothing, position decides."""
    similarity = target.vectors @ source.vectors.T
    drift = np.abs(target.middles[:, None] - source.middles)
    return _warped((similarity.max() - similarity + _DRIFT_COST * drift).astype(np.float32))
