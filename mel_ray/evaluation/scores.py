"""The measures. One that has nothing to count is None."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from mel_ray.data.links import SOURCE_BITS
from mel_ray.data.records import NIL
from mel_ray.evaluation.outcomes import Outcome

Scores = dict[str, Any]
_RECALL_AT = (1, 5, 10, 25, 100)
_CALIBRATION_BINS = 10


def _share(flags: Iterable[bool]) -> float | None:
    counted = list(flags)
    return sum(counted) / len(counted) if counted else None


def _f1(precision: float | None, recall: float | None) -> Scores:
    f1 = 2 * precision * recall / (precision + recall) if precision and recall else None if recall is None else 0.0
    return {"precision": precision, "recall": recall, "f1": f1}


def calibration_error(labelled: Sequence[Outcome]) -> float | None:
    """Expected calibration error over ten bins of equal width."""
    answered = [one for one in labelled if one.link]
    if not answered:
        return None
    confidence, right = np.array([(one.confidence, one.is_right) for one in answered]).T
    bins = np.minimum(confidence * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(answered))


def precision_curve(outcomes: Sequence[Outcome]) -> list[Scores]:
    """At each threshold: the precision of the links kept, and their share of all links and of the gold."""
    linked = sorted((one for one in outcomes if one.gold and one.is_linked), key=lambda one: -one.confidence)
    in_kb, right, points = sum(one.in_kb for one in outcomes), 0, {}
    for kept, one in enumerate(linked, 1):
        right += one.is_right
        point = {"precision": right / kept, "coverage": kept / len(linked), "recall": right / max(in_kb, 1)}
        points[one.confidence] = {"threshold": one.confidence} | point
    return list(points.values())


def _candidates(in_kb: Sequence[Outcome], shown: int) -> Scores:
    found: list[tuple[float, Scores]] = [
        next(((place, c) for place, c in enumerate(one.candidates, 1) if c["entity_id"] == one.gold), (np.inf, {}))
        for one in in_kb
    ]
    depths = sorted({*(k for k in _RECALL_AT if k < shown), max(shown, 1)})
    return {
        "candidate_recall": {str(k): _share(place <= k for place, _ in found) for k in depths},
        "recall_by_source": {
            source: _share(bool(candidate.get("sources", 0) & bit) for _, candidate in found)
            for source, bit in SOURCE_BITS.items()
        },
    }


def _measure(outcomes: Sequence[Outcome], shown: int, seen: Collection[str] | None) -> Scores:
    labelled = [one for one in outcomes if one.gold]
    in_kb = [one for one in labelled if one.in_kb]
    recall = _share(one.is_right for one in in_kb)
    has_exact = any(one.link and "exact_id" in one.link for one in labelled)
    scores = {
        "mentions": len(labelled),
        "missing": sum(one.link is None for one in labelled),
        "accuracy": _share(one.is_right for one in labelled),
        "in_kb_accuracy": recall,
        **_f1(_share(one.is_right for one in labelled if one.is_linked), recall),
        "nil_precision": _share(one.is_right for one in labelled if one.answer == NIL),
        "nil_recall": _share(one.is_right for one in labelled if one.gold == NIL),
        "calibration_error": calibration_error(labelled),
        "baselines": {
            "all_nil": _share(one.gold == NIL for one in labelled),
            "exact_name": _share(
                bool(one.link and one.gold == (one.link["exact_id"] or NIL)) for one in labelled if has_exact
            ),
        },
        **_candidates(in_kb, shown),
        "detection": _f1(
            _share(bool(one.mention) for one in outcomes if one.link),
            _share(bool(one.link) for one in outcomes if one.mention),
        ),
        # A link on a gold mention that has no label is neither right nor wrong.
        "end_to_end": _f1(
            _share(one.is_right for one in outcomes if one.is_linked and (one.gold or not one.mention)), recall
        ),
    }
    if seen is not None:
        scores["seen_accuracy"] = _share(one.is_right for one in in_kb if one.gold in seen)
        scores["unseen_accuracy"] = _share(one.is_right for one in in_kb if one.gold not in seen)
    return scores


def _mean(scores: Sequence[Any]) -> Any:
    if isinstance(scores[0], dict):
        return {key: _mean([one[key] for one in scores]) for key in scores[0]}
    known = [one for one in scores if one is not None]
    return fmean(known) if known else None


def score(outcomes: Sequence[Outcome], wanted_precision: float = 0.95, seen: Collection[str] | None = None) -> Scores:
    """`seen` holds the entities that training had labels for."""
    groups = defaultdict(list)
    for outcome in outcomes:
        groups[outcome.document.language].append(outcome)
    shown = max(len(one.candidates) for one in outcomes)
    languages = {
        lang: _measure(own, shown, seen) for lang, own in sorted(groups.items()) if any(one.gold for one in own)
    }
    reached = [point for point in precision_curve(outcomes) if point["precision"] >= wanted_precision]
    return {
        "overall": _measure(outcomes, shown, seen),
        "mean_of_languages": {
            k: v for k, v in _mean(list(languages.values())).items() if k not in ("mentions", "missing")
        },
        "languages": languages,
        "wanted_precision": wanted_precision,
        "threshold": reached[-1] if reached else None,
    }
