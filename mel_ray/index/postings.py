"""An inverted index from terms to names, in flat arrays that can be memory-mapped."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mel_ray.compiled import compiled
from mel_ray.ragged import Floats, Ints, Ragged, offsets_of

Rows = NDArray[np.int32]


class WeightedTerms(NamedTuple):
    terms: Ragged
    weights: Floats

    @classmethod
    def rarest(cls, terms: Ragged, counts: Ints, names: int, budget: int) -> "WeightedTerms":
        """Each query's rarest terms, up to `budget` postings, so that its cost does not grow with the index.

        The counts are over all shards, which makes scores comparable between them.
        """
        query_index = terms.row_index()
        order = np.lexsort((terms.values, counts, query_index))
        values, counts, query_index = terms.values[order], counts[order], query_index[order]
        counts[1:][(values[1:] == values[:-1]) & (query_index[1:] == query_index[:-1])] = 0
        spent = offsets_of(counts)
        before = spent[:-1] - spent[terms.offsets[:-1]][query_index]
        kept = (counts > 0) & (before + counts <= np.where(before == 0, 10 * budget, budget))
        lengths = np.bincount(query_index[kept], minlength=len(terms.offsets) - 1)
        return cls(Ragged(values[kept], offsets_of(lengths)), np.log1p(names / counts[kept]).astype(np.float32))


class Postings(NamedTuple):
    terms: Ints
    starts: Ints
    rows: Rows

    @classmethod
    def build(cls, parts: Sequence[tuple[Ints, Ints]]) -> "Postings":
        """From pairs of (terms, the row of each), where rows ascend within a pair."""
        terms = np.concatenate([terms for terms, _ in parts])
        order = np.argsort(terms, kind="stable")
        terms, rows = terms[order], np.concatenate([rows.astype(np.int32) for _, rows in parts])[order]
        first = np.ones(len(terms), bool)
        first[1:] = terms[1:] != terms[:-1]
        fresh = first.copy()
        fresh[1:] |= rows[1:] != rows[:-1]
        return cls(terms[first], np.append(np.flatnonzero(first[fresh]), fresh.sum()), rows[fresh])

    def locate(self, terms: Ints) -> tuple[Ints, Ints]:
        """Where each term's postings start, and how many there are."""
        return _locate(self.terms, self.starts, terms)


@compiled
def _locate(known: Ints, starts: Ints, terms: Ints) -> tuple[Ints, Ints]:
    """Hashes are spread evenly, so a term's value says about where it is. That is quicker than halving."""
    last, per_value = len(known) - 1, len(known) / 2.0**64
    positions, counts = np.full(len(terms), last // 2), np.zeros(len(terms), np.int64)
    # Each round is a loop of its own, so that the CPU overlaps the cache misses.
    for _ in range(4):
        for n in range(len(terms)):
            jump = (np.float64(terms[n]) - np.float64(known[positions[n]])) * per_value
            positions[n] = min(max(positions[n] + np.int64(jump), 0), last)
    for n in range(len(terms)):
        low, high, step = positions[n], positions[n], 2
        while low > 0 and known[low] > terms[n]:
            low, high, step = max(low - step, 0), low, 4 * step
        while high < last and known[high] < terms[n]:
            low, high, step = high, min(high + step, last), 4 * step
        while low < high:
            middle = (low + high) >> 1
            low, high = (middle + 1, high) if known[middle] < terms[n] else (low, middle)
        positions[n] = low
    for n in range(len(terms)):
        at = positions[n]
        positions[n], counts[n] = starts[at], (starts[at + 1] - starts[at]) * (known[at] == terms[n])
    return positions, counts


@compiled
def offer(entities: Ints, scores: Floats, entity: int, score: np.float32) -> None:
    """Inserts into a sorted top-k list that holds each entity once. A tie goes to the earlier entity."""
    rank = len(scores) - 1
    if score < scores[rank] or (score == scores[rank] and entity >= entities[rank]):
        return
    for held in range(len(scores)):
        if entities[held] == entity:
            if score <= scores[held]:
                return
            rank = held
    while rank and (score > scores[rank - 1] or (score == scores[rank - 1] and entity < entities[rank - 1])):
        entities[rank], scores[rank] = entities[rank - 1], scores[rank - 1]
        rank -= 1
    entities[rank], scores[rank] = entity, score


@compiled
def _add_up(starts: Ints, counts: Ints, weights: Floats, rows: Rows) -> tuple[Rows, Floats]:
    """The names that have any of the terms, and the sum of each one's weights.

    A hash table the size of the postings stays in the cache, where an array over a large shard's names would not.
    """
    postings = counts.sum()
    bits = int(np.log2(postings + 1)) + 2
    slots = np.full(1 << bits, -1, np.int32)
    names, sums, found = np.empty(postings, np.int32), np.zeros(postings, np.float32), 0
    for term in range(len(starts)):
        for name in rows[starts[term] : starts[term] + counts[term]]:
            slot = (name * 0x9E3779B1 & 0xFFFFFFFF) >> (32 - bits)
            while slots[slot] >= 0 and names[slots[slot]] != name:
                slot = (slot + 1) & (len(slots) - 1)
            if slots[slot] < 0:
                slots[slot], names[found] = found, name
                found += 1
            sums[slots[slot]] += weights[term]
    return names[:found], sums[:found]


@compiled
def best_entities(
    queries: Ints,
    starts: Ints,
    counts: Ints,
    weights: Floats,
    rows: Rows,
    name_entities: Rows,
    name_sizes: NDArray[np.uint8],
    query_sizes: Floats,
    boosts: Floats,
    entities: Ints,
    scores: Floats,
) -> None:
    """Fills `entities` and `scores`. A negative boost hides an entity, and none is as high as 0.02."""
    for query in range(len(queries) - 1):
        terms_of_query, size = slice(queries[query], queries[query + 1]), query_sizes[query]
        if not counts[terms_of_query].any():
            continue
        names, sums = _add_up(starts[terms_of_query], counts[terms_of_query], weights[terms_of_query], rows)
        # A separate loop lets the CPU overlap these cache misses.
        for rank in range(len(names) if size else 0):
            sums[rank] *= size / (size + name_sizes[names[rank]])
        for rank in range(len(names)):
            if sums[rank] * np.float32(1.02) >= scores[query, -1]:
                entity = name_entities[names[rank]]
                if boosts[entity] >= 0:
                    offer(entities[query], scores[query], entity, np.float32(sums[rank] * (1 + boosts[entity])))


@compiled
def share_of_terms(queries: Ints, names: Ints, offsets: Ints, starts: Ints, counts: Ints, rows: Rows) -> Floats:
    """For each pair, the share of its query's terms that its name has; 1 if the query has none."""
    shares = np.ones(len(queries), np.float32)
    for pair in range(len(queries)):
        first, after = offsets[queries[pair]], offsets[queries[pair] + 1]
        for term in range(first, after):
            listed = rows[starts[term] : starts[term] + counts[term]]
            position = np.searchsorted(listed, names[pair])
            shares[pair] -= (position == len(listed) or listed[position] != names[pair]) / (after - first)
    return shares
