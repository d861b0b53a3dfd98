"""Where an encoder pass over a mention's context is likely to change the answer."""

from collections.abc import Sequence

import numpy as np

from mel_ray.candidates.batch import Candidates
from mel_ray.ragged import Floats
from mel_ray.ranking.answers import Probabilities

# In expected accuracy, by the ranker's own probabilities.
_AFFORDABLE_LOSS = 0.003
_NARROWEST = 0.15

Both = tuple[Candidates, Probabilities, Probabilities]
"""A batch, ranked without its contexts and with them."""


def leads(candidates: Candidates, probabilities: Probabilities) -> Floats:
    """By how much each mention's likeliest answer, which may be NIL, leads the next."""
    ranks = candidates.ranks(probabilities.pairs)
    top_two = (candidates.sums(probabilities.pairs * (ranks == rank)) for rank in (0, 1))
    _, second, first = np.sort([*top_two, probabilities.nil], axis=0)
    return first - second


def _losses(candidates: Candidates, without: Probabilities, informed: Probabilities) -> Floats:
    """How much less likely the answer without context is than the one with it."""
    first = candidates.sums(informed.pairs * (candidates.ranks(without.pairs) == 0))
    answered = np.where(candidates.maxima(without.pairs) > without.nil, first, informed.nil)
    return np.maximum(candidates.maxima(informed.pairs), informed.nil) - answered


def close_call_margin(batches: Sequence[Both]) -> float:
    """The lead above which, in this sample, all contexts together are worth next to nothing."""
    margins = np.concatenate([leads(candidates, without) for candidates, without, _ in batches])
    order = np.argsort(-margins)
    lost = np.concatenate([_losses(*batch) for batch in batches])[order].cumsum() / len(margins)
    return max(_NARROWEST, round(float(margins[order][lost > _AFFORDABLE_LOSS].max(initial=0)), 2))
