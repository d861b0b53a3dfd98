"""Augmentation: names and labelled documents as other writers and languages might spell them."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from mel_ray.hashes import text_hash
from mel_ray.names.keys import SCRIPTS
from mel_ray.names.name_model import Spelling
from mel_ray.records.documents import Document, Mention

_VOWELS, _CONSONANTS = "aeiouy", "bcdfghklmnprstvz"
_ALIKE = ("bvwpf", "ckqgh", "szcxj", "tdz", "jiy", "lr", "mn")
# Conjunctions, prepositions and articles that are written as part of the next word, romanised.
_ATTACHED = {
    SCRIPTS.index("ARABIC"): ("w", "w", "b", "l", "l", "f", "k", "wl", "bl", "ll", "wb"),
    SCRIPTS.index("HEBREW"): ("v", "h", "b", "l", "m", "s", "k", "vh", "vb"),
}
# The share of letters changed, as by a near or a distant language. A few names are changed beyond recognition.
_CHANGED_SHARES = (0.15, 0.3, 0.45)
_UNRECOGNISABLE = 0.03


def _ending(rng: random.Random) -> str:
    vowel, consonant = rng.choice(_VOWELS), rng.choice("mnnsstlrvk")
    return rng.choice([vowel, vowel, consonant, vowel + consonant, vowel + consonant, consonant + vowel,
                       vowel + consonant + rng.choice(_VOWELS), " s"])  # fmt: skip


def respell(spelling: Spelling, rng: random.Random) -> Spelling:
    """The name as running text might have it: inflected, with a prefix, reordered or misread."""
    text, draw = spelling.roman, rng.random()
    if draw < 0.4 and spelling.script in _ATTACHED:
        text = rng.choice(_ATTACHED[spelling.script]) + text
    elif draw < 0.5:
        text = (text[:-1] if text[-1] in _VOWELS and rng.random() < 0.5 else text) + _ending(rng)
    elif draw < 0.55:
        text = rng.choice(_CONSONANTS) + rng.choice(["", *_VOWELS]) + text
    elif draw < 0.65 and " " in text:
        first, _, last = text.rpartition(" ")
        text = rng.choice([f"{last} {first}", f"{first[0]} {last}", first + last])
    elif len(text) > 3:
        position = rng.randrange(len(text))
        letter = rng.choice(_VOWELS if text[position] in _VOWELS else _CONSONANTS)
        text = text[:position] + rng.choice([letter, letter, "", text[position] + letter]) + text[position + 1 :]
    return Spelling(text, spelling.script)


def _sound_changed(letter: str, rng: random.Random) -> str:
    vowel = rng.choice(_VOWELS)
    if letter in _VOWELS:
        return rng.choice(["", vowel, vowel, letter + rng.choice(_VOWELS + "h")])
    alike = rng.choice(rng.choice([group for group in _ALIKE if letter in group] or [letter]))
    return rng.choice([alike, alike, alike, letter + "h", "" if letter == "h" else letter + vowel])


def with_sound_changes(roman: str, share: float, rng: random.Random) -> str:
    """With about this `share` of its letters changed to ones that sound alike, and at times respelled too."""
    letters = (_sound_changed(letter, rng) if letter.isalpha() and rng.random() < share else letter for letter in roman)
    roman = " ".join("".join(letters).split())
    return respell(Spelling(roman, 0), rng).roman.strip() if roman and rng.random() < 0.5 else roman


def rewritten(document: Document, rewrite: Callable[[str, Mention], str]) -> Document:
    """With other text in each mention's position. A mention that overlaps an earlier one is dropped."""
    pieces: list[str] = []
    mentions: list[Mention] = []
    read = written = 0
    for mention in document.mentions or ():
        if mention.start >= read:
            pieces += [document.text[read : mention.start], rewrite(document.surface(mention), mention)]
            start = written + len(pieces[-2])
            read, written = mention.end, start + len(pieces[-1])
            mentions.append(mention._replace(start=start, end=written))
    return replace(document, text="".join(pieces) + document.text[read:], mentions=mentions)


def _respelled(document: Document, seed: int) -> Document:
    rng = random.Random(text_hash(document.id, seed))
    distance = rng.choice(_CHANGED_SHARES)

    @cache
    def other_spelling(surface: str) -> str:
        changed = 1 if rng.random() < _UNRECOGNISABLE else distance
        return with_sound_changes(Spelling.of(surface).roman, changed, rng).title() or surface

    return rewritten(document, lambda surface, _: other_spelling(surface))


def respelled(documents: Sequence[Document], seed: int) -> list[Document]:
    """The documents with their names spelled otherwise, as another language would.

    Labels in the knowledge base's own language would else teach that an inexact match is a wrong one.
    """
    return [_respelled(document, seed) for document in documents]
