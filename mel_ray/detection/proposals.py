"""Spans that might be mentions: names of the knowledge base, and runs that look like names."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mel_ray.index.sharded import ShardedIndex
from mel_ray.names.keys import SCRIPTS, script_of
from mel_ray.names.terms import EXACT, FoldedTexts, hash_spans
from mel_ray.ragged import Ints, offsets_of

Flags = NDArray[np.bool_]

_MAX_WORDS, _MAX_CHARACTERS = 8, 24
_MAX_INFLECTED_WORDS = 3
_SHORTEST_STEM = 4
_SENTENCE_ENDS, _SEPARATORS = ".!?\n\u3002\u0964\u061f", ',;:()[]"\u201c\u201d\u00ab\u00bb\u3001\uff0c\u060c|/\t'
_BROKEN_WORD = "\u00ac\u00ad"
_PREFIXING = [SCRIPTS.index("ARABIC"), SCRIPTS.index("HEBREW")]


class Words:
    """The units of some texts, with what their original characters say about them."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.folded = folded = FoldedTexts.of(texts)
        units, codes = folded.units, folded.original.values
        self.text_index, self.unspaced, self.count = units.text_index, units.unspaced, len(units.text_index)
        self.starts = folded.origins[units.starts]
        # Marks that folding dropped belong to the letter before them.
        self.ends = np.append(folded.origins, len(codes))[units.ends]
        self.ends = np.clip(self.ends, folded.origins[units.ends - 1] + 1, folded.original.offsets[self.text_index + 1])
        self.lengths = units.ends - units.starts
        distinct, inverse = np.unique(codes, return_inverse=True)
        characters = list(map(chr, distinct.tolist()))

        def per_character(values: Sequence[int]) -> Ints:
            return np.array(values, np.int64)[inverse]

        def counted(flags: Sequence[bool], starts: Ints, ends: Ints) -> Ints:
            running = offsets_of(per_character(flags))
            return running[ends] - running[starts]

        upper, lower = [c.isupper() for c in characters], [c.islower() for c in characters]
        self.capital = per_character(upper)[self.starts] > 0
        self.lower = per_character(lower)[self.starts] > 0
        self.shouted = (counted(lower, self.starts, self.ends) == 0) & self.capital & (self.lengths > 1)
        self.has_letters = counted([c.isalpha() for c in characters], self.starts, self.ends) > 0
        self.scripts = per_character(list(map(script_of, characters)))[self.starts]
        self.first = np.append(True, self.text_index[1:] != self.text_index[:-1])[: self.count]
        gaps = np.minimum(np.append(0, self.ends[:-1])[: self.count], self.starts), self.starts
        self.after_stop = self.first | (counted([c in _SENTENCE_ENDS for c in characters], *gaps) > 0)
        self.after_separator = counted([c in _SEPARATORS for c in characters], *gaps) > 0
        self.continues = ~self.first & (counted([c in _BROKEN_WORD for c in characters], *gaps) > 0)
        self.after_space = counted([c.isspace() for c in characters], *gaps) > 0
        self.inside_a_letter = ~self.first & (self.starts < np.append(0, self.ends[:-1])[: self.count])


class Spans(NamedTuple):
    """From the first unit to the last, both included."""

    firsts: Ints
    lasts: Ints
    terms: Ints
    """The exact term under which the knowledge base has it, or 0."""
    trimmed: Ints
    """Letters that were cut off to match."""
    runs: Flags

    def take(self, chosen: Flags | Ints) -> "Spans":
        return Spans._make(column[chosen] for column in self)


def _matches(words: Words, index: ShardedIndex) -> list[Spans]:
    units, found = words.folded.units, []
    for length in range(1, min(_MAX_CHARACTERS, words.count) + 1):
        firsts = np.arange(words.count - length + 1)
        lasts = firsts + length - 1
        possible = (words.text_index[firsts] == words.text_index[lasts]) & (
            words.unspaced[lasts] | (length <= _MAX_WORDS)
        )
        trims = [(0, 0)] + ([(0, 1), (0, 2), (0, 3), (1, 0), (2, 0)] if length <= _MAX_INFLECTED_WORDS else [])
        for prefix, suffix in trims:
            usable = possible.copy()
            if suffix:
                usable &= (words.lengths[lasts] - suffix >= _SHORTEST_STEM) & ~words.lower[firsts]
            if prefix:
                usable &= (words.lengths[firsts] - prefix >= _SHORTEST_STEM - 1) & np.isin(
                    words.scripts[firsts], _PREFIXING
                )
            if not len(tried := np.flatnonzero(usable)):
                continue
            bounds = units.starts[firsts[tried]] + prefix, units.ends[lasts[tried]] - suffix
            terms = hash_spans(words.folded.texts.values, *bounds, EXACT, True)
            known = index.count(terms) > 0
            hits = tried[known]
            possible[hits] = False
            found.append(Spans(firsts[hits], lasts[hits], terms[known], np.full(len(hits), prefix + suffix), hits < 0))
    return found


def _runs(words: Words) -> list[Spans]:
    """Capitalised words or katakana in a row, and the same without a first word that starts a sentence."""
    named = words.capital | (words.scripts == SCRIPTS.index("KATAKANA"))
    named[1:] |= words.continues[1:] & named[:-1]
    after_initial = np.append(False, words.lengths[:-1] <= 2) & ~words.first
    joined = named & np.append(False, named[:-1]) & ~words.after_separator & (~words.after_stop | after_initial)
    firsts, lasts = np.flatnonzero(named & ~joined), np.flatnonzero(named & ~np.append(joined[1:], False))
    shorter = (lasts > firsts) & ~words.unspaced[firsts]
    firsts, lasts = np.append(firsts, firsts[shorter] + 1), np.append(lasts, lasts[shorter])
    kept = lasts - firsts < np.where(words.unspaced[lasts], _MAX_CHARACTERS, _MAX_WORDS)
    nothing = np.zeros(kept.sum(), np.int64)
    return [Spans(firsts[kept], lasts[kept], nothing, nothing, nothing == 0)]


def propose(words: Words, index: ShardedIndex) -> Spans:
    spans = Spans(*map(np.concatenate, zip(*_matches(words, index), *_runs(words), strict=True)))
    _, chosen, inverse = np.unique(spans.firsts * words.count + spans.lasts, return_index=True, return_inverse=True)
    runs = np.bincount(inverse, spans.runs, len(chosen)) > 0
    spans = spans.take(chosen)._replace(runs=runs)
    letters, inside = offsets_of(words.has_letters), np.append(words.inside_a_letter | words.continues, False)
    kept = (letters[spans.lasts + 1] > letters[spans.firsts]) & ~inside[spans.firsts] & ~inside[spans.lasts + 1]
    return spans.take(kept)
