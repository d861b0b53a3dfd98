"""What to add to NIL's logit: to meet a stated share of NILs, or to follow the share that the corpus seems to have."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.special import expit, logit

from mel_ray.ragged import Floats

_TINY = 1e-30
_RATES = np.linspace(0.01, 0.95, 95)
_PRIOR_MENTIONS = 20
_SURE, _SURE_SHARES = 0.8, (0.15, 0.3)


class Margins(NamedTuple):
    """By how much each mention's best candidate beats NIL in the first pass, as logits."""

    real: Floats
    decoy: Floats
    """With that candidate taken away. These show what having no match looks like in this corpus."""


class SurveyedMentions(NamedTuple):
    nil: NDArray[np.float64]
    best: NDArray[np.float64]
    """The first candidate's probability."""
    copies: NDArray[np.float64]

    @classmethod
    def of(cls, links: pa.Table, copies: Sequence[int]) -> "SurveyedMentions":
        best = [listed[0]["score"] if listed else 0 for listed in links["candidates"].to_pylist()]
        return cls(*(np.maximum(np.array(values, np.float64), _TINY) for values in (links["nil_score"], best, copies)))


def shift_that_meets(mentions: SurveyedMentions, rate: float) -> float:
    """A mention turns NIL when the shift passes its margin. Equal margins turn together, so the nearest share wins."""
    margins, groups = np.unique(np.log(mentions.best / mentions.nil), return_inverse=True)
    shares = np.append(0, np.bincount(groups, mentions.copies).cumsum()) / mentions.copies.sum()
    edges = np.concatenate([[margins[0] - 1], margins, [margins[-1] + 1]])
    nearest = np.abs(shares - rate).argmin()
    return float(edges[nearest : nearest + 2].mean())


def _likeliest_shift(mentions: SurveyedMentions, fitted_rate: float) -> float:
    """To the likeliest rate: Saerens et al., "Adjusting the Outputs of a Classifier to New a Priori Probabilities"."""
    evidence = np.log(mentions.nil / np.maximum(1 - mentions.nil, mentions.best)) - logit(fitted_rate)
    nil = expit(evidence)[:, None]
    likelihood = np.log(nil * _RATES + (1 - nil) * (1 - _RATES)).sum(0)
    prior = _PRIOR_MENTIONS * (fitted_rate * np.log(_RATES) + (1 - fitted_rate) * np.log1p(-_RATES))
    return float(logit(_RATES[(likelihood + prior).argmax()]) - logit(fitted_rate))


def estimated_shift(mentions: SurveyedMentions, margins: Margins, fitted_rate: float, was_labelled: bool) -> float:
    """Moves towards the likeliest rate, as far as the scores can be trusted on this corpus."""
    # Half of the decoys lie below their median, so about twice the share of the mentions that do have no match:
    # Storey, "A Direct Approach to False Discovery Rates".
    unmatched = 2 * float(np.average(margins.real <= np.median(margins.decoy), weights=mentions.copies))
    shift = _likeliest_shift(mentions, fitted_rate) * max(1 - unmatched, 0)
    if shift > 0:
        # Hard matches look like NILs. Only many sure links show that the ranker knows this kind of match.
        shift *= float(np.interp((mentions.best >= _SURE).mean(), _SURE_SHARES, (0, 1)))
    # The best of many wrong candidates still beats the next, so even with no match at all `unmatched` stays far
    # below 1. Only a small value says much.
    at_most = unmatched / max(1 - unmatched, unmatched)
    lowest = 2 * float(logit(np.clip(at_most, _RATES[0], fitted_rate)) - logit(fitted_rate))
    # A NIL that has a namesake looks like a match to the decoys, and only labels can show how many there are.
    return min(shift, max(shift_that_meets(mentions, max(at_most, fitted_rate * was_labelled)), lowest))
