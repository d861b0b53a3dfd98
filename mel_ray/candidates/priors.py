"""What labelled text says of each entity: which surfaces were linked to it, and which passages name it."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from mel_ray.hashes import text_hash
from mel_ray.names.keys import native_key
from mel_ray.names.terms import whole_terms
from mel_ray.ragged import Ints, Ragged, offsets_of, ranges
from mel_ray.records.documents import Document
from mel_ray.records.fields import NIL

NIL_HASH = text_hash(NIL)
_ENTITIES_PER_SURFACE = 8

_PASSAGES_PER_ENTITY = 128
_PASSAGE_CHARACTERS = 6000
_SURFACE, _PASSAGE = 0, 1

LinkCounts = Counter[tuple[int, int, int]]
"""By kind (surface or passage), its hash, and the hash of an entity's id."""


def count_links(documents: Iterable[Document]) -> LinkCounts:
    """Once for each document, so that one long text about an entity does not outweigh the rest."""
    counts: LinkCounts = Counter()
    for document in documents:
        labelled = [(mention, text_hash(mention.entity)) for mention in document.mentions or () if mention.entity]
        surfaces = whole_terms([native_key(document.surface(mention)) for mention, _ in labelled]).tolist()
        links = {(_SURFACE, surface, entity) for surface, (_, entity) in zip(surfaces, labelled, strict=True)}
        # The length keeps apart documents of different files that share an id.
        links.update(
            (_PASSAGE, text_hash(f"{document.id}\n{len(document.text)}", mention.start // _PASSAGE_CHARACTERS), entity)
            for mention, entity in labelled
            if entity != NIL_HASH
        )
        counts.update(links)
    return counts


def _sample_of_passages(passages: Ints, entities: Ints) -> Ints:
    """Rows of an entity and a passage. Keeping the lowest hashes (min-hash) makes the entities' samples overlap."""
    rows: Ints = np.unique(np.stack([entities, passages], 1), axis=0)
    return rows[np.arange(len(rows)) - np.searchsorted(rows[:, 0], rows[:, 0]) < _PASSAGES_PER_ENTITY]


def _look_up(keys: Ints, values: Ints, wanted: Ints) -> Ints:
    positions = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return np.where(keys[positions] == wanted, values[positions], 0)


class Priors:
    def __init__(self, surfaces: Ints, entities: Ints, counts: Ints, passages: Ints) -> None:
        self._passages = np.asfortranarray(passages)
        order = np.lexsort((entities, -counts, surfaces))
        self._surfaces, self._entities, self._counts = surfaces[order], entities[order], counts[order]
        self._running = offsets_of(self._counts)
        self._distinct, positions = np.unique(entities, return_inverse=True)
        self._totals = np.bincount(positions, counts).astype(np.int64)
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

    def counts(self) -> LinkCounts:
        links = zip(self._surfaces.tolist(), self._entities.tolist(), self._counts.tolist(), strict=True)
        counts: LinkCounts = Counter({(_SURFACE, surface, entity): count for surface, entity, count in links})
        counts.update((_PASSAGE, passage, entity) for entity, passage in self._passages.tolist())
        return counts

    def _bounds(self, surfaces: Ints) -> tuple[Ints, Ints]:
        return np.searchsorted(self._surfaces, surfaces), np.searchsorted(self._surfaces, surfaces, side="right")

    def usual_entities(self, surfaces: Ints) -> tuple[Ints, Ints]:
        """Pairs of a position in `surfaces` and the hash of an entity that it was linked to."""
        starts, ends = self._bounds(surfaces)
        lengths = np.minimum(ends - starts, _ENTITIES_PER_SURFACE)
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
