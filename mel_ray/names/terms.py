"""The hashed terms under which names are indexed and looked up."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mel_ray.compiled import compiled
from mel_ray.names.keys import FOLDING
from mel_ray.ragged import Ints, Ragged, offsets_of, ranges

CodePoints = NDArray[np.uint32]

EXACT, VARIANT, GRAM, NAME_WORD, TEXT_WORD = range(1, 6)
"""Seeds that keep the kinds of term apart in one index."""

_SPACE = 32
_GRAM_LETTERS = 4
_STEM_LETTERS = 6
_LONGEST_ACRONYM = 8
_LONGEST_INNER_NAME = 12
_HAN = re.compile("[\u3400-\u9fff\U00020000-\U000323af]")


@compiled
def is_unspaced(code: int) -> bool:
    """Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han."""
    return (
        0x0E00 <= code <= 0x109F
        or 0x1780 <= code <= 0x17FF
        or 0x3005 <= code <= 0x30FF
        or 0x3400 <= code <= 0x9FFF
        or 0x20000 <= code <= 0x323AF
    )


@compiled
def hash_spans(codes: CodePoints, starts: Ints, ends: Ints, seed: int, skip_spaces: bool) -> Ints:
    """FNV-1a. A space between digits always counts, or "1.2" would be "12"."""
    hashes = np.empty(len(starts), np.uint64)
    for span in range(len(starts)):
        value = np.uint64(0xCBF29CE484222325) + np.uint64(seed) * np.uint64(0x9E3779B97F4A7C15)
        previous, spaced = 0, False
        for code in codes[starts[span] : ends[span]]:
            if skip_spaces and code == _SPACE:
                spaced = True
                continue
            if spaced and 48 <= previous <= 57 and 48 <= code <= 57:
                value = (value ^ np.uint64(_SPACE)) * np.uint64(0x100000001B3)
            value = (value ^ np.uint64(code)) * np.uint64(0x100000001B3)
            previous, spaced = code, False
        hashes[span] = value
    return hashes.view(np.int64)


@compiled
def _unspaced(codes: CodePoints) -> NDArray[np.bool_]:
    return np.array([is_unspaced(code) for code in codes], np.bool_)


class Units(NamedTuple):
    """Words, and single characters where a script has no spaces."""

    starts: Ints
    ends: Ints
    unspaced: NDArray[np.bool_]
    text_index: Ints

    @classmethod
    def of(cls, texts: Ragged) -> "Units":
        letter, single = texts.values != _SPACE, _unspaced(texts.values)
        breaks = np.ones(len(letter) + 1, bool)
        breaks[1:-1] = ~letter[1:] | ~letter[:-1] | single[1:] | single[:-1]
        breaks[texts.offsets] = True
        starts, ends = np.flatnonzero(letter & breaks[:-1]), np.flatnonzero(letter & breaks[1:]) + 1
        return cls(starts, ends, single[starts], np.searchsorted(texts.offsets, starts, side="right") - 1)

    def paired_ends(self) -> Ints:
        """In a script without spaces, character bigrams stand in for words."""
        ends = self.ends.copy()
        joins = self.unspaced[:-1] & self.unspaced[1:] & (self.ends[:-1] == self.starts[1:])
        ends[:-1] += joins & (self.text_index[:-1] == self.text_index[1:])
        return ends


def _by_text(hashes: Ints, text_index: Ints, count: int) -> Ragged:
    return Ragged(hashes[np.argsort(text_index, kind="stable")], offsets_of(np.bincount(text_index, minlength=count)))


def whole_terms(keys: Sequence[str], seed: int = EXACT) -> Ints:
    texts = Ragged.of_code_points(keys)
    return hash_spans(texts.values, texts.offsets[:-1], texts.offsets[1:], seed, True)


def name_words(romans: Sequence[str]) -> Ragged:
    texts = Ragged.of_code_points(romans)
    units = Units.of(texts)
    return _by_text(hash_spans(texts.values, units.starts, units.ends, NAME_WORD, False), units.text_index, len(romans))


def grams(natives: Sequence[str], romans: Sequence[str]) -> Ragged:
    """Romanised 4-grams, and the native 1- and 2-grams of unspaced scripts."""
    roman = Ragged.of_code_points([f" {key} ".ljust(_GRAM_LETTERS) if key else "" for key in romans])
    counts = np.maximum(roman.lengths() - _GRAM_LETTERS + 1, 0)
    starts = ranges(roman.offsets[:-1], counts)
    hashes = [hash_spans(roman.values, starts, starts + _GRAM_LETTERS, GRAM, False)]
    text_index = [np.repeat(np.arange(len(romans)), counts)]
    native = Ragged.of_code_points(["" if key.isascii() else key for key in natives])
    units = Units.of(native)
    paired = units.paired_ends()
    for ends, chosen in ((units.ends, units.unspaced), (paired, paired > units.ends)):
        hashes.append(hash_spans(native.values, units.starts[chosen], ends[chosen], GRAM, False))
        text_index.append(units.text_index[chosen])
    return _by_text(np.concatenate(hashes), np.concatenate(text_index), len(romans))


def variants(romans: Sequence[str], of_entities: bool) -> Ragged:
    """Keys that survive script, word order, initials and acronyms."""
    rows = []
    for roman in romans:
        words = roman.split()
        keys = {" ".join(sorted(words))} if words else set()
        if len(words) > 1 and (of_entities or len(words[0]) == 1):
            keys.add(f"{words[0][0]}.{words[-1]}")
        if of_entities:
            acronyms = ("".join(word[0] for word in words if len(word) > shortest) for shortest in (0, 3))
            keys.update(f".{acronym}" for acronym in acronyms if 1 < len(acronym) <= _LONGEST_ACRONYM)
        elif 1 < len(joined := "".join(words)) <= _LONGEST_ACRONYM:
            keys.add(f".{joined}")
        rows.append(sorted(keys))
    return Ragged(whole_terms([key for row in rows for key in row], VARIANT), offsets_of([len(row) for row in rows]))


class FoldedTexts(NamedTuple):
    """Running text as match keys see it, and the way back to the original offsets."""

    texts: Ragged
    origins: Ints
    """For each folded character, its position in the concatenated original texts."""
    original: Ragged
    units: Units

    @classmethod
    def of(cls, texts: Sequence[str]) -> "FoldedTexts":
        original = Ragged.of_code_points(texts)
        distinct, inverse = np.unique(original.values, return_inverse=True)
        table = Ragged.of_code_points([FOLDING[code] for code in distinct.tolist()])
        lengths = table.lengths()[inverse]
        folded = Ragged(table.values[ranges(table.offsets[inverse], lengths)], offsets_of(lengths)[original.offsets])
        return cls(folded, np.repeat(np.arange(len(lengths)), lengths), original, Units.of(folded))

    def words(self) -> Ragged:
        """One term for each unit. Cutting words short is a stemmer that suits most languages."""
        ends = np.minimum(self.units.paired_ends(), self.units.starts + _STEM_LETTERS)
        hashes = hash_spans(self.texts.values, self.units.starts, ends, TEXT_WORD, False)
        return _by_text(hashes, self.units.text_index, len(self.texts.offsets) - 1)


def han_characters(natives: Sequence[str]) -> Ragged:
    """The terms under which `grams` files each Han character."""
    han = Ragged.of_code_points(["" if key.isascii() else "".join(_HAN.findall(key)) for key in natives])
    starts = np.arange(len(han.values))
    return Ragged(hash_spans(han.values, starts, starts + 1, GRAM, False), han.offsets)


def inner_names(natives: Sequence[str]) -> tuple[Ragged, Ints]:
    """The exact term of every run of words in each key, and its length."""
    texts = Ragged.of_code_points(natives)
    units = Units.of(texts)
    numbers = np.arange(len(units.starts))
    counts = np.minimum(
        np.searchsorted(units.text_index, units.text_index, side="right") - numbers, _LONGEST_INNER_NAME
    )
    firsts = np.repeat(numbers, counts)
    starts, ends = units.starts[firsts], units.ends[ranges(numbers, counts)]
    return _by_text(
        hash_spans(texts.values, starts, ends, EXACT, True), units.text_index[firsts], len(natives)
    ), ends - starts
