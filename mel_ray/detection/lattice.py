"""From each piece's tag probabilities to the probability of any span, by the forward-backward algorithm."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from mel_ray.compiled import compiled
from mel_ray.detection.pieces import Pieces
from mel_ray.detection.tagger import ALONE, BEGIN, END, INSIDE, TYPES
from mel_ray.ragged import Ints, ranges

Doubles = NDArray[np.float64]

_IMPOSSIBLE = -40.0
_LONGEST_NAME = 48


@compiled
def _weights_before(outside: Doubles, positions: Doubles, opening: int, closing: int) -> Doubles:
    """For each gap between pieces, the log weight of all valid taggings before it that leave no name open."""
    closed, opened = np.zeros(len(outside) + 1), _IMPOSSIBLE
    for piece in range(len(outside)):
        tags = positions[piece]
        closed[piece + 1] = np.logaddexp(
            closed[piece] + np.logaddexp(outside[piece], tags[ALONE]), opened + tags[closing]
        )
        opened = np.logaddexp(closed[piece] + tags[opening], opened + tags[INSIDE])
    return closed


def span_sums(values: NDArray[np.generic], firsts: Ints, lasts: Ints) -> Doubles:
    running = np.cumulative_sum(values, axis=0, dtype=np.float64, include_initial=True)
    return running[lasts + 1] - running[firsts]


class Lattice:
    def __init__(self, pieces: Pieces, log_probabilities: Tensor) -> None:
        self._pieces = pieces
        tags = log_probabilities[:, 1:].view(-1, 4, len(TYPES))
        outside, positions = log_probabilities[:, 0].double().numpy(), tags.logsumexp(2).double().numpy()
        self.in_name: Doubles = 1 - np.exp(outside)
        self.opens, self.closes = (np.exp(positions[:, [edge, ALONE]]).sum(1) for edge in (BEGIN, END))
        self._types = tags.logsumexp(1).log_softmax(1).numpy()
        last = np.roll(first := pieces.after_a_likely_stop(), -1)
        positions[first | last, INSIDE] = positions[first, END] = positions[last, BEGIN] = _IMPOSSIBLE
        self._positions = positions
        self._before = _weights_before(outside, positions, BEGIN, END)
        self._after = _weights_before(outside[::-1].copy(), positions[::-1].copy(), END, BEGIN)[::-1]

    def log_probability(self, firsts: Ints, lasts: Ints) -> Doubles:
        """That exactly this span is a name."""
        tags = self._positions
        longer = tags[firsts, BEGIN] + span_sums(tags[:, INSIDE], firsts + 1, lasts - 1) + tags[lasts, END]
        own = np.where(firsts == lasts, tags[firsts, ALONE], longer)
        return self._before[firsts] + own + self._after[lasts + 1] - self._before[-1]

    def likely_spans(self, at_least: float) -> tuple[Ints, Ints]:
        starts = np.flatnonzero(self.opens >= at_least / 4)
        room = self._pieces.sentence_offsets[self._pieces.sentence[starts] + 1] - starts
        lengths = np.minimum(room, _LONGEST_NAME)
        firsts, lasts = np.repeat(starts, lengths), ranges(starts, lengths)
        likely = self.log_probability(firsts, lasts) >= np.log(at_least)
        return firsts[likely], lasts[likely]

    def types(self, firsts: Ints, lasts: Ints) -> Doubles:
        """The probability of each of `TYPES`."""
        weights = np.exp(span_sums(self._types, firsts, lasts) / (lasts - firsts + 1)[:, None])
        return weights / weights.sum(1, keepdims=True)
