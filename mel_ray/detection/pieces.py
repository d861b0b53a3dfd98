"""Running text as the pieces that a span is made of, in sentences.

A piece is a word, a punctuation mark, or one character of a script in which a name can end inside a word.
"""

import html
import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mel_ray.names.keys import FOLDING, script_of
from mel_ray.names.terms import FoldedTexts, hash_spans, is_unspaced
from mel_ray.ragged import Flags, Ints, offsets_of

SPACE, WORD, SINGLE, PUNCTUATION, _ATTACHED = range(5)

# A soft hyphen attaches to its word, and neither match keys nor the encoder see it.
_FILLER = "\u00ad"
_BROKEN_WORD = re.compile(r"(?<=\w)(?:[\u00ac\u00ad]\s{0,2}|-\r?\n(?=[a-z\u00df-\u00ff]))")
_HTML_ENTITY = re.compile(r"&#?\w{2,8};")
_ADDRESS = re.compile(
    r"(?<![A-Za-z0-9])(?:[a-z]{2,8}://|www\.|[A-Za-z]:\\|[A-Za-z0-9._+-]{1,64}@(?=[A-Za-z0-9-]{1,64}\.\w))"
    r"[^\s<>\"\u0e00-\u0e7f\u3000-\ud7a3\uff00-\uffef]+"
)
_SIGNS_OF_A_NAME = re.compile(r"(?<=[A-Za-z])(?:\+\+?|#)(?!\w)")
_LINE_ENDS = "\n\r\t\v\f\x85\u2028\u2029"
_FULL_STOPS = "\u3002\uff01\uff1f\uff61\u0964\u0965\u061f\u06d4\u0589\u1362\u17d4\u104b"
_LONGEST_ABBREVIATION = {"capitalised": 4, "other": 2}
_HANGUL_INITIALS, _HANGUL_REST = range(0x1100, 0x1160), range(0x1160, 0x1200)


def _unescaped(entity: re.Match[str]) -> str:
    return html.unescape(entity[0]).ljust(len(entity[0]), _FILLER)


def _readable(text: str) -> str:
    """Of the same length, with broken words joined, HTML entities decoded, and each URL, email or path a line end."""
    text = _BROKEN_WORD.sub(lambda broken: _FILLER * len(broken[0]), text)
    return _ADDRESS.sub(lambda address: "\n" * len(address[0]), _HTML_ENTITY.sub(_unescaped, text))


@cache
def _kind(character: str) -> int:
    category, folded = unicodedata.category(character), FOLDING[ord(character)]
    if character.isspace() or category == "Cc" or character == "\u200b":
        return SPACE
    if category[0] == "M" or category == "Cf" or not folded or ord(character) in _HANGUL_REST:
        return _ATTACHED
    if category[0] not in "LN":
        return PUNCTUATION
    # Half-width kana have their voicing marks as letters.
    if unicodedata.combining(folded[0]):
        return _ATTACHED
    return SINGLE if is_unspaced(ord(folded[0])) or ord(folded[0]) in _HANGUL_INITIALS else WORD


class Pieces:
    """Offsets count in `text`, which is all the texts, a line each."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.text = "\n".join(map(_readable, texts)) + "\n"
        self.text_starts = offsets_of([len(text) + 1 for text in texts])
        folded = FoldedTexts.of([self.text])
        distinct, self._character_index = np.unique(folded.original.values, return_inverse=True)
        self._characters = list(map(chr, distinct.tolist()))
        kinds = self._by_character(_kind)
        for signs in _SIGNS_OF_A_NAME.finditer(self.text):
            kinds[signs.start() : signs.end()] = _ATTACHED
        bases = kinds[np.maximum.accumulate(np.where(kinds == _ATTACHED, -1, np.arange(len(kinds))))]
        opens = (kinds != _ATTACHED) & ((kinds != WORD) | (np.append(SPACE, bases[:-1]) != WORD))
        bounds = np.flatnonzero(opens)
        shown = kinds[bounds[:-1]] != SPACE
        self.starts, self.ends = bounds[:-1][shown], bounds[1:][shown]
        self.kinds, self.count = kinds[self.starts], len(self.starts)
        self.folded: NDArray[np.uint32] = folded.texts.values
        self.folded_starts, self.folded_ends = np.searchsorted(folded.origins, (self.starts, self.ends))
        self.lengths = self.folded_ends - self.folded_starts
        self.space_before: Flags = self.starts > np.append(-1, self.ends)[:-1]
        self.space_after: Flags = np.append(self.space_before, True)[1:]
        self.capital, self.lower = self.begins_with(str.isupper), self.begins_with(str.islower)
        self.first: Flags = self._sentence_starts()
        self.sentence: Ints = np.cumsum(self.first) - 1
        self.sentence_offsets: Ints = np.append(np.flatnonzero(self.first), self.count)

    def _by_character(self, value: Callable[[str], int]) -> Ints:
        return np.array(list(map(value, self._characters)), np.int64)[self._character_index]

    def begins_with(self, test: Callable[[str], bool]) -> Flags:
        return self._by_character(test)[self.starts] > 0

    def counted(self, test: Callable[[str], bool]) -> Ints:
        running = offsets_of(self._by_character(test))
        return running[self.ends] - running[self.starts]

    @cached_property
    def scripts(self) -> Ints:
        return self._by_character(lambda character: script_of(FOLDING[ord(character)]))[self.starts]

    @cached_property
    def shouted(self) -> Flags:
        return self.capital & (self.counted(str.islower) == 0) & (self.lengths > 1)

    @cached_property
    def capitals_in_sentence(self) -> NDArray[Any]:
        return self.sentence_share(self.capital, self.capital | self.lower)

    @cached_property
    def words(self) -> Ints:
        """A hash of each piece, without case or accents."""
        hashes = hash_spans(self.folded, self.folded_starts, self.folded_ends, 0, False)
        return np.where(self.kinds == PUNCTUATION, self._by_character(ord)[self.starts], hashes)

    def _sentence_starts(self) -> Flags:
        lines = np.cumsum(self._by_character(lambda character: character in _LINE_ENDS))[self.starts]
        longest = np.where(self.capital, _LONGEST_ABBREVIATION["capitalised"], _LONGEST_ABBREVIATION["other"])
        after_abbreviation = np.roll((self.kinds == WORD) & (self.lengths <= longest), 1)
        stops = self.begins_with(lambda character: character == ".") & ~after_abbreviation
        stops |= self.begins_with(lambda character: character in "!?") & ~np.roll(self.lower, -1)
        stops = (stops & self.space_after) | self.begins_with(lambda character: character in _FULL_STOPS)
        return np.roll(stops, 1) | (np.diff(lines, prepend=-1) > 0)

    def after_a_likely_stop(self) -> Flags:
        """Also after "Rome." or "Bros.", which only a name of the knowledge base may reach across."""
        vowels = self.counted(lambda character: FOLDING[ord(character)] in tuple("aeiouy"))
        stops = self.begins_with(lambda character: character == ".") & self.space_after
        return self.first | (np.roll(stops & np.roll((self.lengths > 2) & (vowels > 0), 1), 1) & self.capital)

    def sentence_share(self, chosen: Flags, among: Flags) -> NDArray[Any]:
        """For each piece, the share of its sentence's pieces `among` that are `chosen`."""
        part, whole = (np.bincount(self.sentence, flags) for flags in (chosen & among, among))
        return (part / np.maximum(whole, 1))[self.sentence]

    def covering(self, text_index: Ints, starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
        """The first and the last piece that each span of characters touches."""
        shift = self.text_starts[text_index]
        return np.searchsorted(self.ends, starts + shift, "right"), np.searchsorted(self.starts, ends + shift) - 1

    def characters(self, firsts: Ints, lasts: Ints) -> tuple[Ints, Ints, Ints]:
        """The text, start and end of each span of pieces."""
        text_index = np.searchsorted(self.text_starts, self.starts[firsts], "right") - 1
        shift = self.text_starts[text_index]
        return text_index, self.starts[firsts] - shift, self.ends[lasts] - shift
