"""Finding mentions in texts of any length, a bounded stretch at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from mel_ray.detection.pieces import Pieces
from mel_ray.records.documents import Mention, without_overlaps

_CHARACTERS_AT_ONCE = 30_000
_OVERLAP = 500

Found = Iterable[tuple[int, Mention]]
"""Each with the number of its text. They may overlap."""


def _stretches(texts: Sequence[str]) -> Iterator[list[tuple[int, int]]]:
    """Groups of (text, start)."""
    group, size = [], 0
    for number, text in enumerate(texts):
        for start in range(0, len(text), _CHARACTERS_AT_ONCE):
            group.append((number, start))
            size += min(len(text) - start, _CHARACTERS_AT_ONCE)
            if size >= _CHARACTERS_AT_ONCE:
                yield group
                group, size = [], 0
    if group:
        yield group


def likeliest_mentions(texts: Sequence[str], find: Callable[[Pieces], Found]) -> list[list[Mention]]:
    """Of two mentions that overlap, the likelier stays."""
    found: list[list[Mention]] = [[] for _ in texts]
    for group in _stretches(texts):
        shifts = [max(0, start - _OVERLAP) for _, start in group]
        ends = (start + _CHARACTERS_AT_ONCE + _OVERLAP for _, start in group)
        pieces = Pieces([texts[n][shift:end] for (n, _), shift, end in zip(group, shifts, ends, strict=True)])
        for position, mention in find(pieces) if pieces.count else ():
            (number, first), shift = group[position], shifts[position]
            if first <= mention.start + shift < first + _CHARACTERS_AT_ONCE:
                found[number].append(mention._replace(start=mention.start + shift, end=mention.end + shift))
    likeliest_first = (sorted(own, key=lambda mention: -mention.probability) for own in found)
    return list(map(without_overlaps, likeliest_first, texts))
