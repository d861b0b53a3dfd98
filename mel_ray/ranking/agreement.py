"""How well the further columns of each mention agree with those of its candidates."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mel_ray.candidates.batch import Candidates
from mel_ray.names.values import MISSING, agreement
from mel_ray.ragged import Flags, Floats, Ints
from mel_ray.ranking.answers import Probabilities

VALUE_COLUMNS = ("id", "name", "text", "types", "further")
_MIN_PROBABILITY, _ALWAYS_COMPARED = 1e-5, 4


def entity_values(entity: Mapping[str, Any], column: str) -> tuple[str, ...]:
    """`entity` is a row of an index's table, with `VALUE_COLUMNS`."""
    if column == "description":
        return tuple(filter(None, [entity["text"][len(entity["name"]) :].partition(": ")[2]]))
    if column in ("id", "name", "types"):
        return tuple(entity[column]) if column == "types" else (entity[column],)
    return next((tuple(own["values"]) for own in entity["further"] or () if own["column"] == column), ())


class Compared(NamedTuple):
    """One column, by pair."""

    levels: Ints
    frequencies: Floats
    """The share of all entities that have the mention's value."""


class Agreement(NamedTuple):
    """Of the pairs that have any chance."""

    pairs: Ints
    """Their positions among all."""
    mention_index: Ints
    probability: Floats
    columns: dict[str, Compared]
    # By mention.
    nil: Floats
    has_namesakes: Flags

    @classmethod
    def of(cls, candidates: Candidates, probabilities: Probabilities, compared: Mapping[str, str]) -> "Agreement":
        likely = (probabilities.pairs >= _MIN_PROBABILITY) | (candidates.ranks(probabilities.pairs) < _ALWAYS_COMPARED)
        pairs = np.flatnonzero(likely | candidates.namesakes | candidates.proposed_by("field"))
        mention_index, columns = candidates.mention_index[pairs], {}
        distinct, rows = np.unique(candidates.rows[pairs], return_inverse=True)
        entities = candidates.table.select(VALUE_COLUMNS).take(distinct).to_pylist() if candidates.values else []
        for column in filter(compared.__contains__, candidates.values):
            ours, frequencies = candidates.values[column]
            theirs = [entity_values(entity, compared[column]) for entity in entities]
            located = zip(mention_index.tolist(), rows.tolist(), strict=True)
            levels = np.array([agreement(ours[mention], theirs[row]) for mention, row in located], np.int64)
            columns[column] = Compared(levels, frequencies[mention_index])
        has_namesakes = candidates.sums(candidates.gaps(candidates.similarity) == 0) > 1
        return cls(pairs, mention_index, probabilities.pairs[pairs], columns, probabilities.nil, has_namesakes)

    def _column(self, name: str) -> Compared:
        return self.columns.get(name) or Compared(np.full(len(self.pairs), MISSING), np.ones_like(self.probability))

    @classmethod
    def joined(cls, parts: "list[Agreement]") -> "Agreement":
        firsts = np.cumsum([0, *(len(part.nil) for part in parts)])
        columns = {
            name: Compared(*map(np.concatenate, zip(*(part._column(name) for part in parts), strict=True)))
            for name in sorted({name for part in parts for name in part.columns})
        }
        mention_index = np.concatenate([part.mention_index + first for part, first in zip(parts, firsts, strict=False)])
        probability, nil, has_namesakes = (
            np.concatenate([getattr(part, name) for part in parts]) for name in ("probability", "nil", "has_namesakes")
        )
        return cls(np.arange(len(probability)), mention_index, probability, columns, nil, has_namesakes)
