"""The entities that training holds in memory: the labelled ones, and a bounded pool of negatives."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from mel_ray.hashes import hash_fraction
from mel_ray.io.raw import Record, parse_records
from mel_ray.io.scans import InputFiles, Scan
from mel_ray.names.keys import native_key
from mel_ray.records.columns import ReadOptions
from mel_ray.records.entities import Entity, parse_entity, unqualified


class PoolEntity(NamedTuple):
    id: str
    text: str
    name: str
    key: str
    foreign_names: tuple[str, ...]

    @classmethod
    def of(cls, entity: Entity) -> "PoolEntity":
        name = unqualified(entity.name)
        foreign = {unqualified(names[0]) for names in entity.names.values()} - {name}
        return cls(entity.id, entity.text(), name, native_key(name), tuple(sorted(foreign)))


@dataclass(frozen=True)
class Pool:
    labelled: dict[str, PoolEntity]
    members: list[PoolEntity]
    """Searched for hard negatives, and for the answers on dev."""

    @cached_property
    def namesakes(self) -> dict[str, list[PoolEntity]]:
        groups = defaultdict(list)
        for member in self.members:
            groups[member.key].append(member)
        return dict(groups)

    @cached_property
    def translated(self) -> list[PoolEntity]:
        return [member for member in self.members if member.foreign_names]


def entities_of(chunk: list[Record], options: ReadOptions) -> list[Entity]:
    return [entity for _, entity in parse_records(chunk, parse_entity, options)[0]]


def _with_ids(chunk: list[Record], options: ReadOptions, ids: Container[str]) -> list[PoolEntity]:
    return [PoolEntity.of(entity) for entity in entities_of(chunk, options) if entity.id in ids]


def find_labelled(scan: Scan, kb: InputFiles, ids: Iterable[str]) -> dict[str, PoolEntity]:
    found = scan(kb, partial(_with_ids, options=kb.options, ids=frozenset(ids)))
    return {member.id: member for members in found for member in members}


def _ranked(chunk: list[Record], options: ReadOptions, keys: Container[str]) -> list[tuple[float, PoolEntity]]:
    """Namesakes of labelled entities come before most of the rest, which are drawn at random."""
    members = map(PoolEntity.of, entities_of(chunk, options))
    return [(hash_fraction(entity.id) / (1000 if entity.key in keys else 1), entity) for entity in members]


def gather_pool(
    scan: Scan, kb: InputFiles, labelled: dict[str, PoolEntity], counts: Counter[str], needed: Sequence[str], size: int
) -> Pool:
    """`needed` are the answers on dev. Up to half of the pool is the entities that are labelled most."""
    frequent = heapq.nsmallest(size // 2, labelled, key=lambda entity: (-counts[entity], entity))
    chosen = {entity: labelled[entity] for entity in [*needed, *frequent]}
    keys = frozenset(member.key for member in chosen.values())
    others = scan(kb, partial(_ranked, options=kb.options, keys=keys))
    ranked = (pair for pairs in others for pair in pairs if pair[1].id not in chosen)
    chosen |= {member.id: member for _, member in heapq.nsmallest(max(size - len(chosen), 1), ranked)}
    return Pool(labelled, sorted(chosen.values()))
