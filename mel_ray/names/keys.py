"""Match keys: names without their case, accents, vowel marks and punctuation, in two scripts."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache

from anyascii import anyascii

KEY_CHARACTERS = 128
SCRIPTS = (
    "LATIN", "CYRILLIC", "GREEK", "ARABIC", "HEBREW", "DEVANAGARI", "BENGALI", "THAI", "HANGUL", "KATAKANA",
    "HIRAGANA", "CJK", "ARMENIAN", "GEORGIAN", "TAMIL", "OTHER",
)  # fmt: skip

# Accents, Hebrew and Arabic vowel marks, the tatweel and nuktas. Indic and Thai vowel signs are letters, and stay.
_OPTIONAL = re.compile(
    "[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7\u0610-\u061a\u0640\u064b-\u065f\u0670"
    "\u093c\u09bc\ufe00-\ufe0f]"
)
_SAME_LETTER = str.maketrans("\u0131\u0649\u06cc\u06a9\u0671", "i\u064a\u064a\u0643\u0627")
_LINE_BREAK = re.compile(r"[\u00ac\u00ad]\s*|(?<=\w)-\r?\n")
_ATTACHED = re.compile(
    "\u05d5?\u05e9?[\u05d1\u05dc\u05de\u05db\u05d4]|[\u05d5\u05e9]|[\u0648\u0641]?[\u0628\u0644\u0643]|[\u0648\u0641]"
)
_SHORTEST_STEM = 3
_NOT_ROMAN = re.compile("[^a-z0-9+# ]")


class _Folding(dict[int, str]):
    """One character at a time, so that folding a text keeps track of its offsets."""

    def __missing__(self, code: int) -> str:
        decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", chr(code)).casefold())
        folded = ""
        for character in _OPTIONAL.sub("", decomposed).translate(_SAME_LETTER):
            category = unicodedata.category(character)
            if category[0] in "LMN" or character in "+#":
                folded += character
            elif category != "Cf":
                folded += " "
        self[code] = folded
        return folded


FOLDING = _Folding()


def native_key(name: str, limit: int = KEY_CHARACTERS) -> str:
    """In the name's own script, decomposed. A name of symbols alone, such as "!!!", keeps them."""
    name = name[: 4 * limit]
    key = " ".join(_LINE_BREAK.sub("", name).translate(FOLDING).split())
    return (key or "".join(c for c in name if unicodedata.category(c)[0] in "PS"))[:limit]


def roman_key(native: str, limit: int = KEY_CHARACTERS) -> str:
    if not native[:1].translate(FOLDING).strip():
        return ""
    letters = native if native.isascii() else _NOT_ROMAN.sub("", anyascii(unicodedata.normalize("NFC", native)).lower())
    return " ".join(letters.split())[:limit]


@cache
def _script_of(character: str) -> int:
    if not character.isalpha():
        return 0
    word = re.split("[ -]", unicodedata.name(character, "OTHER"))[0]
    return SCRIPTS.index(word if word in SCRIPTS else "LATIN" if word == "MODIFIER" else "OTHER")


def script_of(native: str) -> int:
    """The position in `SCRIPTS` of the first letter that is not Latin."""
    return 0 if native.isascii() else next(filter(None, map(_script_of, native)), 0)


def without_prefixes(native: str) -> list[str]:
    """What an Arabic or Hebrew key would be without a conjunction or preposition in front, the longest first."""
    attached = _ATTACHED.match(native)
    stems = [native[cut:] for cut in range(1, attached.end() + 1)] if attached else []
    # After the preposition li, the article loses its alif.
    stems += [f"\u0627{stem}" for stem in stems if stem.startswith("\u0644")]
    return [stem for stem in stems if len(stem) >= _SHORTEST_STEM]


@cache
def han_converters() -> list[Callable[[str], str]]:
    """To simplified Chinese, and to two traditional standards."""
    import opencc

    return [opencc.OpenCC(direction).convert for direction in ("t2s", "s2t", "s2tw")]
