"""Grouping NIL mentions across documents and scripts into proposed entities."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import faiss
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from mel_ray.clustering.differences import are_told_apart
from mel_ray.errors import MelRayError
from mel_ray.hashes import text_hashes
from mel_ray.index.folder import IndexVersion
from mel_ray.index.sharded import ShardedIndex
from mel_ray.index.vectors.quantised import Vectors, as_vectors
from mel_ray.links.reading import read_links
from mel_ray.names.keys import native_key
from mel_ray.names.name_model import NameModel, Spelling
from mel_ray.names.terms import whole_terms
from mel_ray.records.entities import Entity
from mel_ray.records.fields import NIL
from mel_ray.storage.location import Location
from mel_ray.storage.manifests import fingerprint

SAME_NAME = 0.75
MAX_SURFACES = 5_000_000
_NEIGHBOURS = 16
_MAX_FOR_EXACT = 50_000
_MAX_NAMES = 50


@dataclass
class NilName:
    """All NIL mentions with one match key."""

    key: str
    written: Counter[tuple[str, str | None]] = field(default_factory=Counter)
    """By text and language."""
    had_namesake: bool = False
    """Whether the index had this very name when the links were made."""

    @property
    def count(self) -> int:
        return self.written.total()


def nil_names(links: Iterable[pa.RecordBatch]) -> list[NilName]:
    """The most frequent first."""
    surfaces: dict[str, NilName] = {}
    for batch in links:
        rows = batch.filter(pc.equal(batch["entity_id"], NIL))
        for text, lang, exact in zip(
            *(rows[name].to_pylist() for name in ("mention", "lang", "exact_id")), strict=True
        ):
            if any(map(str.isalpha, key := native_key(text))):
                surfaces.setdefault(key, NilName(key)).written[" ".join(text.split()), lang] += 1
                surfaces[key].had_namesake |= exact is not None
        if len(surfaces) > MAX_SURFACES:
            raise MelRayError(
                f"The links have over {MAX_SURFACES:,} distinct NIL names, the limit. Cluster a part of the corpus."
            )
    return sorted(surfaces.values(), key=lambda surface: (-surface.count, surface.key))


def _neighbours(vectors: Vectors) -> tuple[Vectors, np.ndarray]:
    kind = "Flat" if len(vectors) <= _MAX_FOR_EXACT else "HNSW32,SQ8"
    index = faiss.index_factory(vectors.shape[1], kind, faiss.METRIC_INNER_PRODUCT)
    index.train(vectors)
    index.add(vectors)
    found: tuple[Vectors, np.ndarray] = index.search(vectors, min(_NEIGHBOURS, len(vectors)))
    return found


def cluster(surfaces: Sequence[NilName], name_model: NameModel) -> list[list[NilName]]:
    """Leader clustering: a name must be close to a group's most frequent one, so look-alikes do not chain."""
    if not surfaces:
        return []
    with torch.no_grad():
        vectors = as_vectors(name_model.encode([Spelling.of(surface.key) for surface in surfaces]))
    leaders: list[int] = []
    groups = defaultdict(list)
    for number, (cosines, others) in enumerate(zip(*_neighbours(vectors), strict=True)):
        near = {leaders[other] for other in others[(others >= 0) & (others < number) & (cosines >= SAME_NAME)]}
        fits = [
            (float(vectors[number] @ vectors[leader]), leader)
            for leader in near
            if not are_told_apart(surfaces[leader].key, surfaces[number].key)
        ]
        cosine, leader = max(fits, default=(0, number))
        leaders.append(leader if cosine >= SAME_NAME - 0.1 else number)
        groups[leaders[-1]].append(surfaces[number])
    return sorted(groups.values(), key=lambda group: -sum(surface.count for surface in group))


def _proposed_id(key: str) -> str:
    return f"new-{fingerprint(key)}"


def proposed_entity(group: Sequence[NilName]) -> Entity:
    written = sum((surface.written for surface in group), Counter())
    ranked = sorted(written, key=lambda form: (-written[form], form[0], form[1] or ""))[:_MAX_NAMES]
    texts: Counter[str] = Counter()
    names = defaultdict(list)
    for text, lang in ranked:
        texts[text] += written[text, lang]
        if lang:
            names[lang].append(text)
    name, *aliases = (text for text, _ in texts.most_common())
    return Entity(
        id=_proposed_id(group[0].key), name=name, aliases=aliases, names=dict(names), popularity=written.total()
    )


def propose_entities(links: Location, index: IndexVersion) -> list[Entity]:
    name_model = index.model().load_name_model("float32")
    names, sharded = nil_names(read_links(links, "mention", "lang", "exact_id")), ShardedIndex.mapped(index)
    # What was added since the links were made: an earlier proposal, under its own id or the user's.
    keys = [name.key for name in names]
    by_id, by_name = sharded.find(text_hashes(map(_proposed_id, keys))) >= 0, sharded.count(whole_terms(keys)) > 0
    added = {
        name.key
        for name, known, named in zip(names, by_id, by_name, strict=True)
        if known or (named and not name.had_namesake)
    }
    return [
        proposed_entity(group) for group in cluster(names, name_model) if added.isdisjoint(name.key for name in group)
    ]
