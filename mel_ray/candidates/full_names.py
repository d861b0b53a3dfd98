"""Mentions that shorten an earlier one, as "Curie" does "Marie Curie", and the candidates that they inherit."""

from collections.abc import Sequence

import numpy as np

from mel_ray.candidates.pairs import Pairs
from mel_ray.candidates.surfaces import Surface
from mel_ray.ragged import Floats, Ints, offsets_of, ranks_in_rows

_INHERITED_CANDIDATES = 2


def find_full_names(surfaces: Sequence[Surface], documents: Sequence[int]) -> Ints:
    """The latest longer name that holds a mention's last word, or has it as its acronym."""
    full_names = np.full(len(surfaces), -1)
    latest: dict[tuple[int, str], int] = {}
    for number, (surface, document) in enumerate(zip(surfaces, documents, strict=True)):
        words = surface.native.split()
        earlier = latest.get((document, words[-1]), -1) if words else -1
        if earlier >= 0 and len(words) <= 2 and len(surfaces[earlier].native) > len(surface.native):
            full_names[number] = earlier
        elif len(words) > 1:
            acronyms = ["".join(word[0] for word in words if len(word) > shortest) for shortest in (0, 3)]
            latest.update({(document, word): number for word in words + acronyms if len(word) > 1})
    return full_names


def inherited_pairs(pairs: Pairs, similarity: Floats, full_names: Ints) -> Pairs:
    """Gives each shortened mention the candidates that are most like its full name."""
    count = len(full_names)
    offsets = offsets_of(np.bincount(pairs.mention_index, minlength=count))
    rank = ranks_in_rows(similarity, pairs.mention_index, offsets)
    top = rank < _INHERITED_CANDIDATES
    # The extra last row is for the mentions whose full name is -1.
    best = np.full((count + 1, _INHERITED_CANDIDATES), -1)
    best[pairs.mention_index[top], rank[top]] = pairs.entities[top]
    return Pairs.of("document", np.repeat(np.arange(count), _INHERITED_CANDIDATES), best[full_names].ravel())
