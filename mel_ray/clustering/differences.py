"""Names that are close in spelling and yet name different things, by the evidence that the ranker reads."""

import numpy as np

from mel_ray.names.keys import han_converters, roman_key, script_of
from mel_ray.names.overlap import OVERLAP_FEATURES, Texts, compare_overlap
from mel_ray.names.terms import han_characters, whole_terms
from mel_ray.names.tokens import Rarity
from mel_ray.ragged import Ragged

_RECORD = np.dtype([(name, np.float32) for name in OVERLAP_FEATURES])
_SUBSTITUTED_WORD, _TWO_EDITS = 0.7, 0.5


def _texts(key: str) -> Texts:
    letters = Ragged.of_code_points([roman_key(key)])
    return Texts(letters.values.astype(np.uint8), letters.offsets, whole_terms([key]))


def _han(key: str) -> set[int]:
    return set() if key.isascii() else set(han_characters([han_converters()[0](key)]).values.tolist())


def are_told_apart(first: str, other: str) -> bool:
    """Of two match keys. Across scripts only numbers count, since transliteration changes many letters."""
    features, only = np.zeros(1, _RECORD), np.zeros(1, np.int64)
    compare_overlap(only, only, _texts(first), _texts(other), np.arange(2), Rarity.even(), features)
    (found,) = features
    if found["mention_numbers_left"] or found["name_numbers_left"]:
        return True
    if script_of(first) != script_of(other):
        return False
    if (ours := _han(first)) and (theirs := _han(other)):
        return bool(ours - theirs and theirs - ours)
    if " " in first and " " in other and (found["short_substituted"] or found["substituted"] >= _SUBSTITUTED_WORD):
        return True
    return bool(found["edits"] >= _TWO_EDITS and found["consonant_edits"])
