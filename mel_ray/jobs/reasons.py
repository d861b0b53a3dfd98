"""What speaks for and against a candidate, in words. These are the ranker's main kinds of evidence, not its sums."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from mel_ray.candidates.values import values_of
from mel_ray.names.keys import native_key
from mel_ray.names.values import LEVELS, MISSING, agreement
from mel_ray.ranking.agreement import entity_values
from mel_ray.ranking.column_weights import ColumnWeights
from mel_ray.records.links import SOURCE_BITS
from mel_ray.records.types import CLASSES, type_class
from mel_ray.review.cases import Case

Entity = Mapping[str, Any]

_BY_SOURCE = {
    "exact": "the mention is one of its names",
    "prior": "labelled text linked this mention to it",
    "document": "its full name stands earlier in the document",
    "variant": "a name of it in another order, script or abbreviation",
    "spelling": "a like spelling",
    "grams": "shared letters in the names",
    "words": "a shared word in the names",
    "dense": "a like meaning",
    "context": "a like context",
}
_CONTENT_WORD = re.compile(r"\w{6,}")
_MUCH_BETTER_KNOWN, _TELLING_BITS = 1.0, 0.5


class Reason(NamedTuple):
    is_for: bool
    text: str


def _of_columns(case: Case, entity: Entity, weights: ColumnWeights) -> Iterator[Reason]:
    for column, weight in weights.columns.items():
        ours, theirs = values_of(case.cells.get(column)), entity_values(entity, weight.entity_column)
        if (level := agreement(ours, theirs)) != MISSING and abs(weight.bits[level]) >= _TELLING_BITS:
            yield Reason(
                weight.bits[level] > 0, f"{column} is {LEVELS[level]}: {', '.join(ours)} / {', '.join(theirs)}"
            )


def _of_name(sources: int, namesakes: Sequence[Entity], entity: Entity) -> Iterator[Reason]:
    yield from (
        Reason(True, text) for text in [text for name, text in _BY_SOURCE.items() if sources & SOURCE_BITS[name]][:1]
    )
    if not sources & SOURCE_BITS["exact"]:
        yield Reason(False, "the mention is none of its names")
    elif others := [other["fame"] for other in namesakes if other is not entity]:
        yield Reason(False, "other entities have that name too")
        if abs(lead := entity["fame"] - max(others)) >= _MUCH_BETTER_KNOWN:
            yield Reason(
                lead > 0, "it is far better known than they" if lead > 0 else "one of them is far better known"
            )


def _of_context(case: Case, entity: Entity) -> Iterator[Reason]:
    kind, kinds = type_class(case.link.get("mention_type") or ""), set(map(type_class, entity["types"]))
    if kind in CLASSES and kinds & CLASSES.keys():
        yield Reason(
            kind in kinds,
            f"the mention reads as the name of {'an' if kind[0] == 'o' else 'a'} {kind}"
            + ("" if kind in kinds else ", which it is not"),
        )
    if (around := f"{case.before} {case.after}").strip() and entity["described"]:
        described = {native_key(word) for word in _CONTENT_WORD.findall(entity["text"][len(entity["name"]) :])}
        shared = list(dict.fromkeys(word for word in _CONTENT_WORD.findall(around) if native_key(word) in described))
        if shared:
            yield Reason(True, f"its description shares {', '.join(shared[:3])} with the context")


def reasons(
    case: Case, candidate: Mapping[str, Any], entities: Mapping[str, Entity], weights: ColumnWeights
) -> list[Reason]:
    """`entities` has the index's rows of the case's candidates, as far as it still holds them."""
    if (entity := entities.get(candidate["entity_id"])) is None:
        return [Reason(False, "the index no longer has it")]
    exact = (other["entity_id"] for other in case.link["candidates"] if other["sources"] & SOURCE_BITS["exact"])
    namesakes = [entities[other] for other in exact if other in entities]
    return [
        *_of_columns(case, entity, weights),
        *_of_name(candidate["sources"], namesakes, entity),
        *_of_context(case, entity),
    ]
