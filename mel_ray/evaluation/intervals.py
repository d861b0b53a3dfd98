"""95% intervals by the bootstrap. Whole documents are drawn, since the mentions of one are not independent."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mel_ray.evaluation.outcomes import Outcome

_DRAWS, _MIN_DOCUMENTS = 400, 10


def _weights(labelled: Sequence[Outcome]) -> Iterator[NDArray[Any]]:
    """How often each draw holds each outcome. A few long documents are too few to draw from."""
    ids, groups = np.unique([outcome.document.id for outcome in labelled], return_inverse=True)
    groups, rng = groups if len(ids) >= _MIN_DOCUMENTS else np.arange(len(labelled)), np.random.default_rng(0)
    count = groups.max() + 1
    return (np.bincount(rng.integers(count, size=count), minlength=count)[groups] for _ in range(_DRAWS))


def _interval(values: Sequence[float]) -> list[float]:
    return np.quantile(values, (0.025, 0.975), method="inverted_cdf").tolist()


def intervals(outcomes: Sequence[Outcome], wanted_precision: float) -> dict[str, list[float | None]]:
    """The threshold's upper end is None if many draws do not reach the precision at all."""
    labelled = sorted((outcome for outcome in outcomes if outcome.gold), key=lambda outcome: -outcome.confidence)
    right, linked, in_kb, confidence = np.array([(o.is_right, o.is_linked, o.in_kb, o.confidence) for o in labelled]).T
    last_of_its_confidence, drawn = np.append(np.diff(confidence) < 0, True), []
    for weights in _weights(labelled):
        found, links, entities = np.cumsum(weights * right * linked), np.cumsum(weights * linked), weights @ in_kb
        reached = confidence[last_of_its_confidence & (links > 0) & (found >= wanted_precision * links)]
        shares = (found[-1] / max(total, 1) for total in (links[-1], entities, (links[-1] + entities) / 2))
        drawn.append([weights @ right / weights.sum(), *shares, reached.min(initial=np.inf)])
    names = ("accuracy", "precision", "recall", "f1", "threshold")
    return {
        name: [end if np.isfinite(end) else None for end in _interval(values)]
        for name, values in zip(names, zip(*drawn, strict=True), strict=True)
    }


def comparison(outcomes: Sequence[Outcome], others: Sequence[Outcome]) -> dict[str, Any]:
    """Of two runs on the same gold, mention by mention."""
    labelled, before = ([outcome for outcome in each if outcome.gold] for each in (outcomes, others))
    gains = np.array([new.is_right - old.is_right for new, old in zip(labelled, before, strict=True)])
    return {
        "accuracy": sum(outcome.is_right for outcome in before) / len(before),
        "gain": float(gains.mean()),
        "interval": _interval([weights @ gains / weights.sum() for weights in _weights(labelled)]),
        "mended": int((gains > 0).sum()),
        "broken": int((gains < 0).sum()),
    }
