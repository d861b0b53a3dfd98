"""The values in the mentions' further columns, and the candidates that they retrieve."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from mel_ray.candidates.pairs import Pairs
from mel_ray.candidates.retrievers import TOP_K
from mel_ray.errors import BadRecordError
from mel_ray.index.postings import WeightedTerms
from mel_ray.index.shard import TermQuery
from mel_ray.index.sharded import ShardedIndex
from mel_ray.names.keys import native_key
from mel_ray.names.terms import whole_terms
from mel_ray.names.values import value_terms
from mel_ray.ragged import Floats, Ints, Ragged, offsets_of, ranks_in_rows, row_maxima
from mel_ray.records.cells import cell_values
from mel_ray.records.documents import Document
from mel_ray.records.entities import unqualified


class ColumnValues(NamedTuple):
    """By mention."""

    texts: list[tuple[str, ...]]
    frequencies: Floats
    """The share of all entities that have its commonest value, and at least one."""


Values = dict[str, ColumnValues]
"""By the documents' column."""

RARE = 8
"""A value of at most this many entities retrieves them all."""


def values_of(cell: str | None) -> tuple[str, ...]:
    with suppress(BadRecordError):
        return tuple(cell_values(cell))
    return ()


def _term_rows(rows: Sequence[Sequence[int]]) -> Ragged:
    return Ragged(np.array([term for row in rows for term in row], np.int64), offsets_of(list(map(len, rows))))


def mention_values(index: ShardedIndex, documents: Sequence[Document], compared: Mapping[str, str]) -> Values:
    """Without the columns in which none has a value."""
    cells = [document.kept_for(mention) for document in documents for mention in document.mentions or ()]
    present, values = {column for own in cells for column in own}, {}
    for column in filter(present.__contains__, compared):
        if any(texts := [values_of(own.get(column)) for own in cells]):
            terms = _term_rows([value_terms(compared[column], own) for own in texts])
            counts = row_maxima(index.count(terms.values), terms.offsets)
            values[column] = ColumnValues(texts, np.divide(counts.clip(1), index.entities + 1, dtype=np.float32))
    return values


def _terms(values: Values, compared: Mapping[str, str], mentions: Sequence[int]) -> Ragged:
    return _term_rows(
        [[term for name, own in values.items() for term in value_terms(compared[name], own.texts[n])] for n in mentions]
    )


def _crowded_names(index: ShardedIndex, by_name: Pairs, similarity: Floats, surface_terms: Ints) -> tuple[Ints, Ints]:
    """The mentions whose name, or nearest name, has more entities than a shortlist takes, and its term."""
    offsets = offsets_of(np.bincount(by_name.mention_index, minlength=len(surface_terms)))
    best = ranks_in_rows(similarity, by_name.mention_index, offsets) == 0
    best &= (index.count(surface_terms) == 0)[by_name.mention_index]
    nearest = index.rows_of(by_name.entities[best], ["name"])["name"].to_pylist()
    terms = surface_terms.copy()
    terms[by_name.mention_index[best]] = whole_terms([native_key(unqualified(name)) for name in nearest])
    # A name that is only near gets fewer of its namesakes.
    crowded = np.flatnonzero(index.count(terms) > np.where(terms == surface_terms, TOP_K["exact"], TOP_K["words"]))
    return crowded, terms[crowded]


def pairs_by_values(
    index: ShardedIndex, values: Values, compared: Mapping[str, str], by_name: Pairs, similarity: Floats, names: Ints
) -> list[Pairs]:
    """The entities with a rare value of the mention's, and among very many namesakes, those that agree most."""
    terms = _terms(values, compared, range(len(names)))
    counts = index.count(terms.values)
    rare = WeightedTerms.rarest(terms, counts * (counts <= RARE), index.names, 10 * RARE)
    (hits,) = index.search([TermQuery(rare, np.zeros(len(names), np.float32), RARE)])
    crowded, crowded_names = _crowded_names(index, by_name, similarity, names)
    agreeing = index.namesakes_with_values(crowded_names, _terms(values, compared, crowded.tolist()), RARE)
    return [
        Pairs.of_hits("field", hits, np.ones(len(names), bool)),
        Pairs.of("field", np.repeat(crowded, RARE), agreeing.entities.ravel()),
    ]
