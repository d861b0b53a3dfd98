"""Roman keys as tokens and character 3-grams, and how rare each is in a knowledge base."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mel_ray.compiled import compiled, compiled_in_place
from mel_ray.names.keys import native_key, roman_key
from mel_ray.ragged import Floats, Ints

Letters = NDArray[np.uint8]

MAX_TOKENS = 64
START, END, NUMBER, BUCKET = range(4)
"""The columns of a table of tokens. `NUMBER` is -1 for a word, and `BUCKET` is its place in `Rarity.tokens`."""
_ALPHABET = 40
GRAMS, _BUCKETS = _ALPHABET**3, 1 << 19
_SPACE = 32
_LEGAL_FORM_RARITY = 0.1


@compiled_in_place
def _is_digit(letter: int) -> bool:
    return 48 <= letter <= 57


@compiled_in_place
def _roman_numeral(text: Letters, start: int, end: int) -> int:
    """From I to XXXIX, or -1. Larger ones are more often words or initials."""
    value, position = 0, start
    while position < end and text[position] == 120 and value < 30:  # x
        value, position = value + 10, position + 1
    if end - position == 2 and text[position] == 105 and text[position + 1] in (118, 120):  # iv, ix
        return value + (4 if text[position + 1] == 118 else 9)
    if position < end and text[position] == 118:  # v
        value, position = value + 5, position + 1
    while position < end and text[position] == 105 and value % 5 < 3:  # i
        value, position = value + 1, position + 1
    return value if position == end else -1


@compiled_in_place
def split_tokens(text: Letters, tokens: Ints) -> int:
    """At spaces, and between letters and digits, so that "DG-920" and "DG920" are alike. Returns their number."""
    count = start = 0
    for end in range(1, len(text) + 1):
        if text[start] == _SPACE:
            start = end
        elif end == len(text) or text[end] == _SPACE or _is_digit(text[end]) != _is_digit(text[start]):
            number = bucket = 0
            for letter in text[start:end]:
                number, bucket = (number * 10 + letter - 48) % 1_000_000_007, (bucket * 1_000_003 + letter) & 0xFFFFFFFF
            if not _is_digit(text[start]):
                # As the first word, "V" or "I" is an initial.
                number = _roman_numeral(text, start, end) if count and text[start - 1] == _SPACE else -1
            tokens[count, START], tokens[count, END], tokens[count, NUMBER] = start, end, number
            tokens[count, BUCKET] = (bucket * 0x9E3779B1 >> 13) % _BUCKETS
            count, start = count + 1, end
            if count == MAX_TOKENS:
                break
    return count


@compiled_in_place
def split_grams(text: Letters, grams: Ints) -> int:
    """Without the spaces, and padded at both ends. Returns their number."""
    count = gram = 0
    for letter in text:
        if letter != _SPACE:
            code = letter - 96 if letter >= 97 else letter - 21 if _is_digit(letter) else 37 + (letter == 35)
            gram = grams[count] = gram % _ALPHABET**2 * _ALPHABET + code
            count += 1
    grams[count] = gram % _ALPHABET**2 * _ALPHABET
    return count + 1


@compiled
def document_frequencies(letters: Letters, name_offsets: Ints, entity_names: Ints) -> NDArray[np.int32]:
    """How many entities have each 3-gram, followed by the same for each bucket of tokens."""
    counts, last = np.zeros(GRAMS + _BUCKETS, np.int32), np.full(GRAMS + _BUCKETS, -1, np.int32)
    keys, tokens = np.empty(1024, np.int64), np.empty((MAX_TOKENS, 4), np.int64)
    for entity in range(len(entity_names) - 1):
        for name in range(entity_names[entity], entity_names[entity + 1]):
            text = letters[name_offsets[name] : name_offsets[name + 1]]
            count = split_grams(text, keys)
            for token in range(split_tokens(text, tokens)):
                keys[count] = GRAMS + tokens[token, BUCKET]
                count += 1
            for key in keys[:count]:
                counts[key] += last[key] != entity
                last[key] = entity
    return counts


@cache
def legal_forms() -> frozenset[str]:
    """Such as "inc" and "gmbh", as roman keys without spaces."""
    from cleanco.termdata import terms_by_country, terms_by_type

    terms = (term for table in (terms_by_type, terms_by_country) for terms in table.values() for term in terms)
    return frozenset(key for term in terms if len(key := roman_key(native_key(term)).replace(" ", "")) > 1)


def _bucket(word: str) -> int:
    tokens = np.zeros((MAX_TOKENS, 4), np.int64)
    split_tokens(np.frombuffer(word.encode(), np.uint8).copy(), tokens)
    return int(tokens[0, BUCKET])


class Rarity(NamedTuple):
    """Inverse document frequencies, scaled so that what only one entity has, or none, gets 1."""

    grams: Floats
    tokens: Floats

    @classmethod
    @cache
    def even(cls) -> "Rarity":
        """Without a knowledge base: all is rare but legal forms."""
        return cls.of(np.zeros(GRAMS + _BUCKETS, np.int32), 0)

    @classmethod
    def of(cls, frequencies: NDArray[np.int32], entities: int) -> "Rarity":
        # As if there were more entities: in a tiny knowledge base, a word of two of them is not yet common.
        total = entities + 50
        rarity = (np.log(total / np.maximum(frequencies, 1)) / np.log(total)).astype(np.float32)
        grams, tokens = rarity[:GRAMS], rarity[GRAMS:]
        buckets = list(map(_bucket, legal_forms()))
        tokens[buckets] = np.minimum(tokens[buckets], _LEGAL_FORM_RARITY)
        return cls(grams, tokens)
