"""Grouping NIL mentions across documents and scripts into proposed entities."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import compress

import faiss
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from mel_ray.data.entities import Entity
from mel_ray.data.hashes import text_hashes
from mel_ray.data.manifests import fingerprint
from mel_ray.data.records import NIL
from mel_ray.data.storage import Location
from mel_ray.dense.quantised import Vectors, as_vectors
from mel_ray.errors import MelRayError
from mel_ray.index.catalog import Catalog
from mel_ray.index.folder import IndexVersion
from mel_ray.names.keys import native_key, script_of
from mel_ray.names.spelling import Spelling, SpellingModel
from mel_ray.output.reading import read_links

SAME_NAME = 0.75
MOST_SURFACES = 5_000_000
_NEIGHBOURS = 16
_MOST_FOR_EXACT = 50_000
_MOST_NAMES = 50
_NUMBER = re.compile(r"\d|(?<= )[ivx]+$")
_SAME_WORD = 0.7


@dataclass
class Surface:
    """All NIL mentions with one match key."""

    key: str
    written: Counter[tuple[str, str | None]] = field(default_factory=Counter)
    """By text and language."""

    @property
    def count(self) -> int:
        return self.written.total()


def nil_surfaces(links: Iterable[pa.RecordBatch]) -> list[Surface]:
    """The most frequent first."""
    surfaces: dict[str, Surface] = {}
    for batch in links:
        rows = batch.filter(pc.equal(batch["entity_id"], NIL))
        for text, lang in zip(rows["mention"].to_pylist(), rows["lang"].to_pylist(), strict=True):
            if any(map(str.isalpha, key := native_key(text))):
                surfaces.setdefault(key, Surface(key)).written[" ".join(text.split()), lang] += 1
        if len(surfaces) > MOST_SURFACES:
            raise MelRayError(
                f"The links have over {MOST_SURFACES:,} distinct NIL names, the limit. Cluster a part of the corpus."
            )
    return sorted(surfaces.values(), key=lambda surface: (-surface.count, surface.key))


def _neighbours(vectors: Vectors) -> tuple[Vectors, np.ndarray]:
    kind = "Flat" if len(vectors) <= _MOST_FOR_EXACT else "HNSW32,SQ8"
    index = faiss.index_factory(vectors.shape[1], kind, faiss.METRIC_INNER_PRODUCT)
    index.train(vectors)
    index.add(vectors)
    found: tuple[Vectors, np.ndarray] = index.search(vectors, min(_NEIGHBOURS, len(vectors)))
    return found


def _are_told_apart(one: str, other: str) -> bool:
    """By a number, or by one word among shared ones, to which the name model gives little weight."""
    if _NUMBER.findall(one) != _NUMBER.findall(other):
        return True
    shared = set(one.split()) & set(other.split())
    own, others = (" ".join(word for word in key.split() if word not in shared) for key in (one, other))
    comparable = shared and own and others and script_of(own) == script_of(others)
    return bool(comparable) and SequenceMatcher(None, own, others).ratio() < _SAME_WORD


def cluster(surfaces: Sequence[Surface], spelling: SpellingModel) -> list[list[Surface]]:
    """A surface joins the group whose most frequent spelling is close to it, so that look-alikes do not chain."""
    if not surfaces:
        return []
    with torch.no_grad():
        vectors = as_vectors(spelling.encode([Spelling.of(surface.key) for surface in surfaces]))
    leaders: list[int] = []
    groups = defaultdict(list)
    for number, (cosines, others) in enumerate(zip(*_neighbours(vectors), strict=True)):
        near = {leaders[other] for other in others[(others >= 0) & (others < number) & (cosines >= SAME_NAME)]}
        fits = [
            (float(vectors[number] @ vectors[leader]), leader)
            for leader in near
            if not _are_told_apart(surfaces[leader].key, surfaces[number].key)
        ]
        cosine, leader = max(fits, default=(0, number))
        leaders.append(leader if cosine >= SAME_NAME - 0.1 else number)
        groups[leaders[-1]].append(surfaces[number])
    return sorted(groups.values(), key=lambda group: -sum(surface.count for surface in group))


def proposed_entity(group: Sequence[Surface]) -> Entity:
    written = sum((surface.written for surface in group), Counter())
    ranked = sorted(written, key=lambda one: (-written[one], one[0], one[1] or ""))[:_MOST_NAMES]
    texts: Counter[str] = Counter()
    names = defaultdict(list)
    for text, lang in ranked:
        texts[text] += written[text, lang]
        if lang:
            names[lang].append(text)
    name, *aliases = (text for text, _ in texts.most_common())
    return Entity(
        id=f"new-{fingerprint(group[0].key)}", name=name, aliases=aliases, names=dict(names), popularity=written.total()
    )


def propose_entities(links: Location, index: IndexVersion) -> list[Entity]:
    spelling = SpellingModel.load(index.model().spelling).for_inference(exact=True)
    entities = list(map(proposed_entity, cluster(nil_surfaces(read_links(links, "mention", "lang")), spelling)))
    catalog, taken = Catalog.mapped(index), entities
    # An earlier proposal may be in the index by now, and `update` would replace it.
    while taken := list(compress(taken, catalog.find(text_hashes(entity.id for entity in taken)) >= 0)):
        for entity in taken:
            entity.id = f"new-{fingerprint(entity.id)}"
    return entities
