"""Spans that might be mentions: those that the tagger finds likely, and names of the knowledge base."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mel_ray.detection.lattice import Lattice, span_sums
from mel_ray.detection.pieces import PUNCTUATION, WORD, Pieces
from mel_ray.index.sharded import ShardedIndex
from mel_ray.names.keys import SCRIPTS
from mel_ray.names.terms import EXACT, hash_spans
from mel_ray.ragged import Flags, Ints, offsets_of, ranges

_MIN_PROBABILITY = 0.02
_LONGEST_MATCH = {"words": 12, "pieces": 32}
_MAX_INFLECTED_WORDS, _SHORTEST_STEM = 4, 4
_ENDINGS, _PREFIXES = (1, 2, 3), (1, 2)
_PREFIXING = [SCRIPTS.index("ARABIC"), SCRIPTS.index("HEBREW")]


class Spans(NamedTuple):
    """From the first piece to the last, both included."""

    firsts: Ints
    lasts: Ints
    terms: Ints
    """The exact term under which the knowledge base has it, or 0."""
    trimmed: Ints
    """Letters that were cut off to match."""

    def take(self, chosen: Flags | Ints) -> "Spans":
        return Spans._make(column[chosen] for column in self)

    def groups(self, pieces: Pieces) -> Ints:
        """A number for each. Spans that differ only in punctuation, as "U.N" and "U.N." do, share theirs."""
        before = offsets_of(pieces.kinds != PUNCTUATION)
        return np.unique(before[self.firsts] * (pieces.count + 1) + before[self.lasts + 1], return_inverse=True)[1]


def _runs(pieces: Pieces) -> tuple[Ints, Ints]:
    """Every run of pieces that is short enough to be a name, and has no punctuation at either end."""
    starts, words = np.flatnonzero(pieces.kinds != PUNCTUATION), np.cumsum(pieces.kinds == WORD)
    ends = np.minimum.reduce([
        pieces.sentence_offsets[pieces.sentence[starts] + 1],
        np.searchsorted(words, words[starts] + _LONGEST_MATCH["words"]),
        starts + _LONGEST_MATCH["pieces"],
    ])  # fmt: skip
    firsts, lasts = np.repeat(starts, ends - starts), ranges(starts, ends - starts)
    whole = pieces.kinds[lasts] != PUNCTUATION
    return firsts[whole], lasts[whole]


def _looked_up(pieces: Pieces, is_name: Callable[[Ints], Flags], firsts: Ints, lasts: Ints) -> Spans:
    """As it is written, or else without a short ending or an attached prefix."""
    spans = Spans(firsts, lasts, np.zeros_like(firsts), np.zeros_like(firsts))
    short = lasts - firsts < _MAX_INFLECTED_WORDS
    stems = np.where(short & (pieces.kinds[lasts] == WORD), pieces.lengths[lasts] - _SHORTEST_STEM, 0)
    attached = np.where(short & np.isin(pieces.scripts[firsts], _PREFIXING), pieces.lengths[firsts] - 3, 0)
    for prefix, ending in [(0, 0), *((0, cut) for cut in _ENDINGS), *((cut, 0) for cut in _PREFIXES)]:
        possible = (spans.terms == 0) & ((stems >= ending) | (not ending)) & ((attached >= prefix) | (not prefix))
        tried = np.flatnonzero(possible)
        bounds = pieces.folded_starts[firsts[tried]] + prefix, pieces.folded_ends[lasts[tried]] - ending
        terms = hash_spans(pieces.folded, *bounds, EXACT, True)
        known = is_name(terms)
        spans.terms[tried[known]], spans.trimmed[tried[known]] = terms[known], prefix + ending
    return spans


def names_in(pieces: Pieces, is_name: Callable[[Ints], Flags]) -> Spans:
    """`is_name` is asked about exact terms."""
    runs = _looked_up(pieces, is_name, *_runs(pieces))
    return runs.take(runs.terms != 0)


def propose(pieces: Pieces, lattice: Lattice, index: ShardedIndex) -> Spans:
    def is_name(terms: Ints) -> Flags:
        return index.count(terms) > 0

    tagged = _looked_up(pieces, is_name, *lattice.likely_spans(_MIN_PROBABILITY))
    spans = Spans(*map(np.concatenate, zip(tagged, names_in(pieces, is_name), strict=True)))
    spans = spans.take(np.unique(spans.firsts * pieces.count + spans.lasts, return_index=True)[1])
    return spans.take(span_sums(pieces.counted(str.isalpha), spans.firsts, spans.lasts) > 0)
