"""How often labelled text linked each surface to each entity."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from mel_ray.data.documents import Document
from mel_ray.data.hashes import text_hash
from mel_ray.data.ragged import Ints, offsets_of, ranges
from mel_ray.data.records import NIL
from mel_ray.names.keys import native_key
from mel_ray.names.terms import whole_terms

NIL_HASH = text_hash(NIL)
_ENTITIES_A_SURFACE = 8

LinkCounts = Counter[tuple[int, int]]
"""By the hashes of a surface and of an entity's id."""


def count_links(documents: Iterable[Document]) -> LinkCounts:
    """Once for each document, so that one long text about an entity does not outweigh the rest."""
    counts: LinkCounts = Counter()
    for document in documents:
        links = {(native_key(document.surface(one)), one.entity) for one in document.mentions or () if one.entity}
        surfaces = whole_terms([key for key, _ in links]).tolist()
        counts.update(zip(surfaces, (text_hash(entity) for _, entity in links), strict=True))
    return counts


def _look_up(keys: Ints, values: Ints, wanted: Ints) -> Ints:
    places = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return np.where(keys[places] == wanted, values[places], 0)


class Priors:
    def __init__(self, surfaces: Ints, entities: Ints, counts: Ints) -> None:
        order = np.lexsort((entities, -counts, surfaces))
        self._surfaces, self._entities, self._counts = surfaces[order], entities[order], counts[order]
        self._running = offsets_of(self._counts)
        self._distinct, places = np.unique(entities, return_inverse=True)
        self._totals = np.bincount(places, counts).astype(np.int64)
        by_pair = np.argsort(surfaces ^ entities)
        self._pairs, self._pair_counts = (surfaces ^ entities)[by_pair], counts[by_pair]

    @classmethod
    def of(cls, counts: LinkCounts) -> "Priors | None":
        return cls(*np.array([(*pair, count) for pair, count in counts.items()], np.int64).T) if counts else None

    @classmethod
    def load(cls, file: Path) -> "Priors":
        return cls(**load_file(file))

    def save(self, file: Path) -> None:
        save_file({"surfaces": self._surfaces, "entities": self._entities, "counts": self._counts}, file)

    def _bounds(self, surfaces: Ints) -> tuple[Ints, Ints]:
        return np.searchsorted(self._surfaces, surfaces), np.searchsorted(self._surfaces, surfaces, side="right")

    def usual_entities(self, surfaces: Ints) -> tuple[Ints, Ints]:
        """Pairs of a place in `surfaces` and the hash of an entity that it was linked to."""
        starts, ends = self._bounds(surfaces)
        lengths = np.minimum(ends - starts, _ENTITIES_A_SURFACE)
        return np.repeat(np.arange(len(surfaces)), lengths), self._entities[ranges(starts, lengths)]

    def of_surfaces(self, surfaces: Ints) -> Ints:
        starts, ends = self._bounds(surfaces)
        return self._running[ends] - self._running[starts]

    def of_entities(self, entities: Ints) -> Ints:
        return _look_up(self._distinct, self._totals, entities)

    def of_pairs(self, surfaces: Ints, entities: Ints | int) -> Ints:
        return _look_up(self._pairs, self._pair_counts, surfaces ^ entities)
