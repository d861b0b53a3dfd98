"""What labelled text says of each entity: which surfaces were linked to it, and which passages name it."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from mel_ray.data.documents import Document
from mel_ray.data.hashes import text_hash
from mel_ray.data.ragged import Ints, Ragged, offsets_of, ranges
from mel_ray.data.records import NIL
from mel_ray.names.keys import native_key
from mel_ray.names.terms import whole_terms

NIL_HASH = text_hash(NIL)
_ENTITIES_A_SURFACE = 8

_PASSAGES_AN_ENTITY = 128
_PASSAGE_CHARACTERS = 6000
_SURFACE, _PASSAGE = 0, 1

LinkCounts = Counter[tuple[int, int, int]]
"""By kind (surface or passage), its hash, and the hash of an entity's id."""


def count_links(documents: Iterable[Document]) -> LinkCounts:
    """Once for each document, so that one long text about an entity does not outweigh the rest."""
    counts: LinkCounts = Counter()
    for document in documents:
        labelled = [(one, text_hash(one.entity)) for one in document.mentions or () if one.entity]
        surfaces = whole_terms([native_key(document.surface(one)) for one, _ in labelled]).tolist()
        links = {(_SURFACE, surface, entity) for surface, (_, entity) in zip(surfaces, labelled, strict=True)}
        # The length keeps apart documents of different files that share an id.
        links.update(
            (_PASSAGE, text_hash(f"{document.id}\n{len(document.text)}", one.start // _PASSAGE_CHARACTERS), entity)
            for one, entity in labelled
            if entity != NIL_HASH
        )
        counts.update(links)
    return counts


def _sample_of_passages(passages: Ints, entities: Ints) -> Ints:
    """Rows of an entity and a passage. Every entity prefers the same passages, so the samples overlap."""
    rows: Ints = np.unique(np.stack([entities, passages], 1), axis=0)
    return rows[np.arange(len(rows)) - np.searchsorted(rows[:, 0], rows[:, 0]) < _PASSAGES_AN_ENTITY]


def _look_up(keys: Ints, values: Ints, wanted: Ints) -> Ints:
    places = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return np.where(keys[places] == wanted, values[places], 0)


class Priors:
    def __init__(self, surfaces: Ints, entities: Ints, counts: Ints, passages: Ints | None = None) -> None:
        """A stored file may have no `passages`."""
        self._passages = np.asfortranarray(np.empty((0, 2), np.int64) if passages is None else passages)
        order = np.lexsort((entities, -counts, surfaces))
        self._surfaces, self._entities, self._counts = surfaces[order], entities[order], counts[order]
        self._running = offsets_of(self._counts)
        self._distinct, places = np.unique(entities, return_inverse=True)
        self._totals = np.bincount(places, counts).astype(np.int64)
        by_pair = np.argsort(surfaces ^ entities)
        self._pairs, self._pair_counts = (surfaces ^ entities)[by_pair], counts[by_pair]

    @classmethod
    def of(cls, counts: LinkCounts) -> "Priors | None":
        if not counts:
            return None
        rows = np.array([(*link, count) for link, count in counts.items()], np.int64)
        of_surfaces = rows[:, 0] == _SURFACE
        surfaces, entities, times = rows[of_surfaces, 1:].T
        return cls(surfaces, entities, times, _sample_of_passages(*rows[~of_surfaces, 1:3].T))

    @classmethod
    def load(cls, file: Path) -> "Priors":
        return cls(**load_file(file))

    def save(self, file: Path) -> None:
        links = {"surfaces": self._surfaces, "entities": self._entities, "counts": self._counts}
        save_file(links | {"passages": np.ascontiguousarray(self._passages)}, file)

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

    def passages_of(self, entities: Ints) -> Ragged:
        known, passages = self._passages.T
        starts = np.searchsorted(known, entities)
        lengths = np.searchsorted(known, entities, side="right") - starts
        return Ragged(passages[ranges(starts, lengths)], offsets_of(lengths))
