"""Abbreviations that a text defines, after Schwartz and Hearst, "A Simple Algorithm for Identifying Abbreviation
Definitions in Biomedical Text"."""

import re
from collections.abc import Container

_IN_BRACKETS = re.compile(r"\s?[(（]([^()（）\n]{2,100})[)）]")
_CLAUSE_END = re.compile(r"[;:()\n]|(?<=\w{3})[.!?]\s")
_REACH = 150


def is_abbreviation(text: str) -> bool:
    return 2 <= len(text) <= 10 and " " not in text and sum(map(str.isupper, text)) >= 2


def _long_form(short: str, before: str) -> str | None:
    """The shortest end of `before` that has the letters of `short` in order, the first at the start of a word."""
    letters = [letter.lower() for letter in short if letter.isalnum()]
    words = before.split()[-min(len(letters) + 5, 2 * len(letters)) :]
    # Initials are the surest reading, where the greedy one would stop at a later word.
    for initial_only in (True, False):
        for count in range(2, len(words) + 1):
            text = " ".join(words[-count:]).lstrip("\"“'‘«")
            remaining = iter((word[0] for word in re.findall(r"\w+", text.lower())) if initial_only else text.lower())
            if text.lower().startswith(letters[0]) and all(letter in remaining for letter in letters):
                return text if short not in words[-count:] else None
    return None


def definitions(text: str, abbreviations: Container[str]) -> dict[str, str]:
    """From "long form (ABBR)" and "ABBR (long form)". The first definition of each holds."""
    found: dict[str, str] = {}
    for match in _IN_BRACKETS.finditer(text):
        inside, before = (
            match[1].strip(' "“”'),
            _CLAUSE_END.split(text[max(0, match.start() - _REACH) : match.start()])[-1],
        )
        if inside in abbreviations:
            short, long = inside, _long_form(inside, before)
        elif (short := before.rpartition(" ")[2]) in abbreviations:
            long = _long_form(short, inside)
        else:
            continue
        if long:
            found.setdefault(short, long)
    return found
