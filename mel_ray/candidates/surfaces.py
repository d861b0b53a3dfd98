"""A mention's text in the forms that retrievers search for."""

import html
import re
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import NamedTuple

from roman import toRoman
from text_to_num import alpha2digit

from mel_ray.encoder.tokens import readable_name
from mel_ray.index.sharded import ShardedIndex
from mel_ray.names.keys import (
    KEY_CHARACTERS,
    SCRIPTS,
    han_converters,
    native_key,
    roman_key,
    script_of,
    without_prefixes,
)
from mel_ray.names.overlap import MAX_LETTERS
from mel_ray.names.terms import whole_terms
from mel_ray.names.tokens import legal_forms

_MAX_CHARACTERS = 400
_HTML_ENTITY = re.compile(r"&#?\w+;")
_TAG = re.compile(r"[#@]([^\W\d_]\w+)")
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z\d])|(?<=[A-Z])(?=[A-Z][a-z])|_")
_DOTTED = re.compile(r"(?:[^\W\d_]\. ?)+[^\W\d_]\.?")
_NUMBER_LANGUAGES, _WORDS_WITH_A_NUMBER = ("en", "de", "es", "fr", "it", "nl", "pt"), range(2, 7)
_NUMBERED = re.compile(r"(.+?)(?: [a-z]{2,3})? ([1-9]\d?)[^\d\s]{0,3}")
_AFTER_APOSTROPHE = re.compile(r"(?<=\w\w)['’][^\W\d]{1,4}$")


class Surface(NamedTuple):
    text: str
    """What the encoder is given."""
    native: str
    roman: str
    script: int
    whole_native: str
    whole_roman: str
    """The last two are not cut to the length of a key."""

    @classmethod
    def of(cls, mention: str) -> "Surface":
        native, text = native_key(mention), readable_name(mention[:_MAX_CHARACTERS])
        roman = roman_key(native)
        if max(len(native), len(roman)) < KEY_CHARACTERS:
            return cls(text, native, roman, script_of(native), native, roman)
        whole = native_key(mention, MAX_LETTERS)
        return cls(text, native, roman, script_of(native), whole, roman_key(whole, MAX_LETTERS))


def _as_written_out(text: str) -> str:
    """Undoes what belongs to the medium and not to the name: HTML entities, hashtags, and the dots of an acronym."""
    text = _HTML_ENTITY.sub(lambda entity: html.unescape(entity[0]), text[: 4 * MAX_LETTERS])
    if tag := _TAG.fullmatch(text):
        return _CAMEL_CASE.sub(" ", tag[1])
    return re.sub("[. ]", "", text) if _DOTTED.fullmatch(text) else text


def _with_numerals(text: str) -> Iterator[str]:
    """ "Channel Four" as "Channel 4", and "Henry the Eighth" as "Henry VIII"."""
    for digits in dict.fromkeys(alpha2digit(text, language, 0) for language in _NUMBER_LANGUAGES):
        if digits != text:
            yield digits
            if numbered := _NUMBERED.fullmatch(digits):
                yield from (f"{numbered[1]} {number}" for number in (numbered[2], toRoman(int(numbered[2]))))


def other_writings(text: str, surface: Surface) -> Iterator[str]:
    """How a knowledge base might write the very same name."""
    yield from without_prefixes(surface.native)
    if SCRIPTS[surface.script] == "CJK":
        yield from (convert(text) for convert in han_converters())
    if suffix := _AFTER_APOSTROPHE.search(text):
        yield text[: suffix.start()]
    if text.count(",") == 1:
        yield " ".join(reversed(text.split(",")))
    if "&" in text or " and " in surface.native:
        yield text.replace("&", " and ") if "&" in text else re.sub("(?i) and ", " & ", text)
    if len(words := text.split()) in _WORDS_WITH_A_NUMBER and SCRIPTS[surface.script] == "LATIN":
        yield from _with_numerals(text)
    while len(words) > 1 and (words[-1] == "&" or roman_key(native_key(words[-1])).replace(" ", "") in legal_forms()):
        words.pop()
        yield " ".join(words)


def surfaces_of(index: ShardedIndex, texts: Sequence[str]) -> list[Surface]:
    """Another writing is taken only if the knowledge base has exactly that one, and not the mention's own."""
    texts = list(map(_as_written_out, texts))
    surfaces = list(map(Surface.of, texts))
    unknown = index.count(whole_terms([surface.native for surface in surfaces])) == 0
    others = [(n, other) for n in unknown.nonzero()[0] for other in other_writings(texts[n], surfaces[n])]
    if others:
        known = index.count(whole_terms([native_key(other) for _, other in others])) > 0
        for number, other in reversed(list(compress(others, known))):
            surfaces[number] = Surface.of(other)
    return surfaces
