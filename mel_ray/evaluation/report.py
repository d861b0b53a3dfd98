"""One HTML page that needs no other file: scores, the precision-coverage curve, and errors in their text."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from importlib.resources import files
from typing import Any

import jinja2

from mel_ray.evaluation.outcomes import Outcome
from mel_ray.evaluation.scores import Scores, precision_curve
from mel_ray.evaluation.table import remarks, score_rows

_ERRORS_PER_LANGUAGE = 25
_CONTEXT_CHARACTERS = 110
_CANDIDATES = 4
_CURVE_POINTS = 200


def _kind(outcome: Outcome) -> str:
    if outcome.link is None:
        return "no row"
    if not outcome.in_kb:
        return "linked, but NIL"
    if all(candidate["entity_id"] != outcome.gold for candidate in outcome.candidates):
        return "not among the candidates"
    return "wrong entity" if outcome.is_linked else "NIL, but in the KB"


def _error(outcome: Outcome) -> dict[str, Any]:
    assert outcome.mention is not None
    text, (start, end) = outcome.document.text, outcome.mention.span
    shown = [
        candidate
        for n, candidate in enumerate(outcome.candidates)
        if n < _CANDIDATES or candidate["entity_id"] == outcome.gold
    ]
    return {
        "outcome": outcome,
        "kind": _kind(outcome),
        "before": text[max(0, start - _CONTEXT_CHARACTERS) : start],
        "mention": text[start:end],
        "after": text[end : end + _CONTEXT_CHARACTERS],
        "candidates": shown,
    }


def html_report(outcomes: Sequence[Outcome], scores: Scores, describe: Callable[[list[str]], Mapping[str, str]]) -> str:
    """`describe` gives the text of those ids that it knows."""
    wrong: defaultdict[str, dict[Any, Outcome]] = defaultdict(dict)
    for outcome in sorted(outcomes, key=lambda outcome: -outcome.confidence):
        if outcome.mention and outcome.gold and not outcome.is_right:
            examples = wrong[outcome.document.language]
            if len(examples) < _ERRORS_PER_LANGUAGE:
                examples.setdefault((outcome.document.surface(outcome.mention), outcome.gold, outcome.answer), outcome)
    errors = {lang: list(map(_error, examples.values())) for lang, examples in sorted(wrong.items())}
    listed = [error for examples in errors.values() for error in examples]
    ids = {error["outcome"].gold for error in listed} | {
        c["entity_id"] for error in listed for c in error["candidates"]
    }
    curve = precision_curve(outcomes)
    template = files("mel_ray.evaluation").joinpath("report.html").read_text("utf-8")
    return (
        jinja2.Environment(autoescape=True, trim_blocks=True)
        .from_string(template)
        .render(
            rows=score_rows(scores),
            remarks=remarks(scores),
            curve=curve[:: -max(1, len(curve) // _CURVE_POINTS)],
            errors=errors,
            texts=describe(sorted(ids)),
        )
    )
