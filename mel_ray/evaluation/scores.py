"""The measures. One that has nothing to count is None."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from mel_ray.evaluation.outcomes import Outcome
from mel_ray.records.fields import NIL
from mel_ray.records.links import SOURCE_BITS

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
    answered = [outcome for outcome in labelled if outcome.link]
    if not answered:
        return None
    confidence, right = np.array([(outcome.confidence, outcome.is_right) for outcome in answered]).T
    bins = np.minimum(confidence * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(answered))


def precision_curve(outcomes: Sequence[Outcome]) -> list[Scores]:
    """At each threshold: the precision of the links kept, and their share of all links and of the gold."""
    linked = sorted(
        (outcome for outcome in outcomes if outcome.gold and outcome.is_linked), key=lambda outcome: -outcome.confidence
    )
    in_kb, right, points = sum(outcome.in_kb for outcome in outcomes), 0, {}
    for kept, outcome in enumerate(linked, 1):
        right += outcome.is_right
        point = {"precision": right / kept, "coverage": kept / len(linked), "recall": right / max(in_kb, 1)}
        points[outcome.confidence] = {"threshold": outcome.confidence} | point
    return list(points.values())


def _candidates(in_kb: Sequence[Outcome], shown: int) -> Scores:
    found: list[tuple[float, Scores]] = [
        next(
            (
                (rank, candidate)
                for rank, candidate in enumerate(outcome.candidates, 1)
                if candidate["entity_id"] == outcome.gold
            ),
            (np.inf, {}),
        )
        for outcome in in_kb
    ]
    depths = sorted({*(k for k in _RECALL_AT if k < shown), max(shown, 1)})
    return {
        "candidate_recall": {str(k): _share(rank <= k for rank, _ in found) for k in depths},
        "recall_by_source": {
            source: _share(bool(candidate.get("sources", 0) & bit) for _, candidate in found)
            for source, bit in SOURCE_BITS.items()
        },
    }


def _measure(outcomes: Sequence[Outcome], shown: int, seen: Collection[str] | None) -> Scores:
    labelled = [outcome for outcome in outcomes if outcome.gold]
    in_kb = [outcome for outcome in labelled if outcome.in_kb]
    recall = _share(outcome.is_right for outcome in in_kb)
    has_exact = any(outcome.link and "exact_id" in outcome.link for outcome in labelled)
    scores = {
        "mentions": len(labelled),
        "missing": sum(outcome.link is None for outcome in labelled),
        "accuracy": _share(outcome.is_right for outcome in labelled),
        "in_kb_accuracy": recall,
        **_f1(_share(outcome.is_right for outcome in labelled if outcome.is_linked), recall),
        "nil_precision": _share(outcome.is_right for outcome in labelled if outcome.answer == NIL),
        "nil_recall": _share(outcome.is_right for outcome in labelled if outcome.gold == NIL),
        "calibration_error": calibration_error(labelled),
        "baselines": {
            "all_nil": _share(outcome.gold == NIL for outcome in labelled),
            "exact_name": _share(
                bool(outcome.link and outcome.gold == (outcome.link["exact_id"] or NIL))
                for outcome in labelled
                if has_exact
            ),
        },
        **_candidates(in_kb, shown),
        "detection": _f1(
            _share(bool(outcome.mention) for outcome in outcomes if outcome.link),
            _share(bool(outcome.link) for outcome in outcomes if outcome.mention),
        ),
        # A link on a gold mention that has no label is neither right nor wrong.
        "end_to_end": _f1(
            _share(
                outcome.is_right for outcome in outcomes if outcome.is_linked and (outcome.gold or not outcome.mention)
            ),
            recall,
        ),
    }
    if seen is not None:
        scores["seen_accuracy"] = _share(outcome.is_right for outcome in in_kb if outcome.gold in seen)
        scores["unseen_accuracy"] = _share(outcome.is_right for outcome in in_kb if outcome.gold not in seen)
    return scores


def _mean(scores: Sequence[Any]) -> Any:
    if isinstance(scores[0], dict):
        return {key: _mean([score[key] for score in scores]) for key in scores[0]}
    known = [score for score in scores if score is not None]
    return fmean(known) if known else None


def score(outcomes: Sequence[Outcome], wanted_precision: float = 0.95, seen: Collection[str] | None = None) -> Scores:
    """`seen` holds the entities that training had labels for."""
    groups = defaultdict(list)
    for outcome in outcomes:
        groups[outcome.document.language].append(outcome)
    shown = max(len(outcome.candidates) for outcome in outcomes)
    languages = {
        lang: _measure(group, shown, seen)
        for lang, group in sorted(groups.items())
        if any(outcome.gold for outcome in group)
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
