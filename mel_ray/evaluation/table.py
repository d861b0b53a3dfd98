"""Scores laid out for people."""

import math
from typing import Any

from mel_ray.evaluation.scores import Scores


def _cell(value: Any) -> str:
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.3f}"


def _row(scores: Scores) -> dict[str, Any]:
    depth, recall = list(scores["candidate_recall"].items())[-1]
    return {
        "mentions": scores.get("mentions"),
        "accuracy": scores["accuracy"],
        "in-KB": scores["in_kb_accuracy"],
        "precision": scores["precision"],
        "recall": scores["recall"],
        "F1": scores["f1"],
        "NIL prec.": scores["nil_precision"],
        "NIL rec.": scores["nil_recall"],
        f"cand.@{depth}": recall,
        "all-NIL": scores["baselines"]["all_nil"],
        "exact name": scores["baselines"]["exact_name"],
    }


def score_rows(scores: Scores) -> list[list[str]]:
    """A header, the languages, their mean, and all mentions together."""
    groups = [*scores["languages"].items(), ("mean", scores["mean_of_languages"]), ("overall", scores["overall"])]
    return [["lang", *_row(scores["overall"])], *([name, *map(_cell, _row(group).values())] for name, group in groups)]


def _listed(values: Scores) -> str:
    return ", ".join(f"{name} {_cell(value)}" for name, value in values.items())


def remarks(scores: Scores) -> list[str]:
    overall, point = scores["overall"], scores["threshold"]
    depths = {f"@{k}": found for k, found in overall["candidate_recall"].items()}
    sources = {name: found for name, found in overall["recall_by_source"].items() if found}
    lines = [
        f"Candidate recall: {_listed(depths)}",
        f"Candidate recall by source: {_listed(sources)}",
        f"Expected calibration error: {_cell(overall['calibration_error'])}",
        f"Precision {scores['wanted_precision']:g} "
        + (
            f"needs confidence >= {math.floor(point['threshold'] * 1e6) / 1e6:.6f}, at recall {point['recall']:.3f}"
            if point
            else "is not reached at any threshold"
        ),
    ]
    spreads = {name: " to ".join(map(_cell, ends)) for name, ends in scores["intervals"].items()}
    lines.append(f"95% intervals: {', '.join(f'{name} {spread}' for name, spread in spreads.items())}")
    if other := scores["against"]:
        low, high = other["interval"]
        lines.append(
            f"Against the other run, whose accuracy is {other['accuracy']:.3f}: {other['gain']:+.3f} "
            f"({low:+.3f} to {high:+.3f}{', so it may be chance' if low <= 0 <= high else ''}); "
            f"{other['mended']:,} mended, {other['broken']:,} broken"
        )
    if (unknown := scores["gold_not_in_kb"]) and unknown["mentions"]:
        lines.append(
            f"{unknown['mentions']:,} labels count as wrong: "
            f"the knowledge base lacks their ids, such as {unknown['example']!r}"
        )
    if "seen_accuracy" in overall:
        seen, unseen = _cell(overall["seen_accuracy"]), _cell(overall["unseen_accuracy"])
        lines.append(f"In-KB accuracy: seen in training {seen}, unseen {unseen}")
    if overall["detection"]["f1"] != 1:
        lines.append(f"{overall['missing']:,} labelled mentions have no row, and count as wrong")
        lines.append(f"Detection: {_listed(overall['detection'])}")
        lines.append(f"End to end, over (span, entity): {_listed(overall['end_to_end'])}")
    return lines


def as_text(scores: Scores) -> str:
    rows = score_rows(scores)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
    return "\n".join([*lines, "", *remarks(scores)])
