"""Labels that nobody has to make: the knowledge base's own names, and the linker's confident links.

After Liu et al., "Self-Alignment Pretraining for Biomedical Entity Representations".
"""

import heapq
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from mel_ray.hashes import hash_fraction
from mel_ray.io.raw import Record
from mel_ray.io.scans import InputFiles, Scan
from mel_ray.linker import Linker
from mel_ray.names.keys import native_key
from mel_ray.progress import Meter
from mel_ray.records.documents import Document
from mel_ray.records.entities import Entity, unqualified
from mel_ray.records.fields import NIL
from mel_ray.records.sample import Sample
from mel_ray.training.encoder.pool import entities_of

_MAX_PAIRS, _PAIRS_PER_ENTITY = 500_000, 12
_HELD_OUT, _MAX_HELD_OUT, _MIN_HELD_OUT = 0.1, 2000, 20
_DESCRIPTION_CHARACTERS = 120
_DOCUMENTS_AT_ONCE, _ENOUGH_MENTIONS = 500, 50_000
_CONFIDENT = 0.5


class Pair(NamedTuple):
    draw: float
    text: str
    entity: str
    origin: str

    def record(self) -> dict[str, Any]:
        """As a labelled cell. Its origin stands in for a language, so that each origin is sampled equally."""
        return {"id": f"{self.draw}", "mention": self.text, "entity": self.entity, "lang": self.origin}


def _pairs(entity: Entity) -> Iterator[Pair]:
    """Its other names, or without any, its description."""
    own = native_key(unqualified(entity.name))
    others = {native_key(name): name for name in map(unqualified, entity.all_names())}
    texts = [name for key, name in others.items() if key != own][:_PAIRS_PER_ENTITY]
    for text in texts or filter(str.strip, [entity.description[:_DESCRIPTION_CHARACTERS]]):
        yield Pair(hash_fraction(f"{entity.id}\n{text}"), text, entity.id, "kb")


def pairs_of_the_kb(scan: Scan, kb: InputFiles) -> tuple[list[Pair], list[Pair]] | None:
    """Those to train on, and those that are held out. None if too few could be held out to check anything."""

    def of_chunk(chunk: list[Record]) -> list[Pair]:
        return [pair for entity in entities_of(chunk, kb.options) for pair in _pairs(entity)]

    pairs = heapq.nsmallest(_MAX_PAIRS, (pair for pairs in scan(kb, of_chunk) for pair in pairs))
    held_out = min(int(_HELD_OUT * len(pairs)), _MAX_HELD_OUT)
    return (pairs[held_out:], pairs[:held_out]) if held_out >= _MIN_HELD_OUT else None


def confident_pairs(linker: Linker, documents: Sequence[Document]) -> list[Pair]:
    """Without the mentions that are written as the entity's name, which teach nothing."""
    linker.survey_sample(Sample(documents))
    pairs, seen, meter = set(), 0, Meter("target mentions linked")
    for start in range(0, len(documents), _DOCUMENTS_AT_ONCE):
        links = linker.link_documents(documents[start : start + _DOCUMENTS_AT_ONCE])
        for row in links.select(["mention", "entity_id", "entity_name", "confidence"]).to_pylist():
            text, entity = row["mention"], row["entity_id"]
            if entity != NIL and row["confidence"] >= _CONFIDENT and native_key(text) != native_key(row["entity_name"]):
                pairs.add(Pair(hash_fraction(f"{entity}\n{text}", 1), text, entity, "target"))
        meter.add(len(links))
        if (seen := seen + len(links)) >= _ENOUGH_MENTIONS:
            break
    return sorted(pairs)
