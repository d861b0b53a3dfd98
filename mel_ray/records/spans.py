"""Finding mentions that are given by their text and not by offsets."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from ahocorasick_rs import AhoCorasick

Span = tuple[int, int]


def _lower(text: str) -> str:
    """Of the same length: "İ" alone would become two characters."""
    return text.replace("İ", "I").lower().replace("ς", "σ")


def _quality(text: str, stated: str, start: int, end: int) -> int:
    """Higher is better, and 0 is no match. Han and Arabic names stand inside words, but "OMAN" is not in "Romania"."""
    beside, exact = text[max(start - 1, 0) : start] + text[end : end + 1], text[start:end] == stated
    if not any(character.isalnum() or character == "_" for character in beside):
        return 4 if exact else 3
    if beside.lower() == beside.upper():
        return 2
    return 1 if exact else 0


def occurrences(text: str, names: Iterable[str]) -> dict[str, Iterator[Span]]:
    """Of each name, in order, from one pass over the text. Parts of words count only if there is no whole one."""
    distinct = list(dict.fromkeys(names))
    if distinct == [text]:
        return {text: iter([(0, len(text))])}
    found: list[defaultdict[int, list[Span]]] = [defaultdict(list) for _ in distinct]
    automaton = AhoCorasick(map(_lower, distinct))
    for number, start, end in automaton.find_matches_as_indexes(_lower(text), overlapping=True):
        found[number][_quality(text, distinct[number], start, end)].append((start, end))
    return {
        name: iter(spans[4] + spans[3] or spans[2] or spans[1]) for name, spans in zip(distinct, found, strict=True)
    }
