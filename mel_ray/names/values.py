"""The values of further columns as what they are, text, numbers or dates, and how well two of them agree."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from dateutil import parser
from rapidfuzz.distance import OSA, LCSseq

from mel_ray.hashes import text_hash
from mel_ray.names.keys import native_key, roman_key
from mel_ray.records.cells import cell_number

LEVELS = ("equal", "nearly equal", "close", "alike", "somewhat alike", "different")
EQUAL, DIFFERENT, MISSING = 0, len(LEVELS) - 1, len(LEVELS)

# The most by which two may differ at each level.
_RELATIVE_DIFFERENCES, _DAYS = (0, 0.001, 0.02, 0.1, 0.3), (0, 3, 31, 366, 1830)
_AMOUNT = re.compile(r"[$€£¥₹]?\s?(-?\d[\d.,' ]*(?:[eE][+-]\d\d?)?)\s?[$€£¥₹%]?")
_DECIMAL_COMMA = re.compile(r"-?\d{1,3}([. ']\d{3})+,\d+")
_DATE = re.compile(
    r"(?P<iso>\d{4}([-/.])\d\d?\2\d\d?)([T ]\d.*)?|\d\d?([-/.])\d\d?\4\d{4}|(\d\d? [A-Za-z]+|[A-Za-z]+ \d\d?),? \d{4}"
)
_LONGEST_ABBREVIATION, _SHORTEST_WITH_A_TYPO, _EXACT_DIGITS = 4, 4, 15


class Value(NamedTuple):
    key: str
    """Equal values have equal keys."""
    words: tuple[str, ...] = ()
    number: float | None = None
    date: datetime | None = None


def _dates(text: str) -> Iterable[datetime]:
    """03/04/2020 has two readings."""
    if written := _DATE.fullmatch(text):
        for day_first in (False,) if written["iso"] else (False, True):
            with suppress(ValueError, OverflowError):
                yield parser.parse(written["iso"] or text, dayfirst=day_first)


@lru_cache(maxsize=1 << 16)
def readings(text: str) -> tuple[Value, ...]:
    text = unicodedata.normalize("NFKC", text)
    if dates := dict.fromkeys(_dates(text)):
        return tuple(Value(date.date().isoformat(), date=date) for date in dates)
    if (amount := _AMOUNT.fullmatch(text)) and sum(map(str.isdigit, text)) <= _EXACT_DIGITS:
        digits = amount[1].strip()
        if (
            number := cell_number(re.sub("[. ']", "", digits) if _DECIMAL_COMMA.fullmatch(digits) else digits)
        ) is not None:
            return (Value(f"{number:.15g}", number=number),)
    words = tuple((roman_key(native := native_key(text)) or native).split())
    return (Value("".join(words), words),) if words else ()


def value_terms(column: str, texts: Iterable[str]) -> list[int]:
    """Under which the index files an entity with these values."""
    return [text_hash(value.key, text_hash(column)) for text in texts for value in readings(text)]


def _abbreviates(short: str, long: str) -> bool:
    return len(short) <= _LONGEST_ABBREVIATION and short[0] == long[0] and LCSseq.similarity(short, long) == len(short)


def _level_of_texts(first: Value, second: Value) -> int:
    short, long = sorted((first.key, second.key), key=len)
    words, others = set(first.words or [first.key]), set(second.words or [second.key])
    shared = len(words & others) / min(len(words), len(others))
    # One digit makes another code, where one letter is a typing error.
    if re.sub(r"\D", "", short) == re.sub(r"\D", "", long):
        if len(short) >= _SHORTEST_WITH_A_TYPO and OSA.distance(short, long) <= 1 + len(short) // 12:
            return 1
        if len(short) > 1 and _abbreviates(short, long):
            return 2
    return 2 if shared == 1 else 3 if shared > 0.5 else 4 if shared > 0.2 else DIFFERENT


def _level(first: Value, second: Value) -> int:
    if first.key == second.key:
        return EQUAL
    if first.date and second.date:
        return bisect_left(_DAYS, abs((first.date - second.date).days))
    if first.number is not None and second.number is not None:
        difference = abs(first.number - second.number) / max(abs(first.number), abs(second.number))
        return bisect_left(_RELATIVE_DIFFERENCES, difference)
    if date := first.date or second.date:
        return 1 if date.year in (first.number, second.number) else DIFFERENT
    return _level_of_texts(first, second)


@lru_cache(maxsize=1 << 17)
def agreement(ours: Sequence[str], theirs: Sequence[str]) -> int:
    """The best level of any two, or `MISSING`."""
    pairs = ((a, b) for text in ours for a in readings(text) for other in theirs for b in readings(other))
    return min((_level(*pair) for pair in pairs), default=MISSING)
