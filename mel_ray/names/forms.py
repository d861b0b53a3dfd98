"""The distinct forms under which an entity is named."""

from collections import Counter
from typing import NamedTuple

from mel_ray.names.keys import native_key, roman_key, script_of
from mel_ray.records.entities import Entity, unqualified

PRIMARY, TRIMMED = 1, 2
"""Flags: the form is the entity's `name`; it arose only by dropping a qualifier."""


class Form(NamedTuple):
    native: str
    roman: str
    script: int
    flags: int
    votes: int
    """How many of the entity's names have this form."""


def forms_of(entity: Entity) -> list[Form]:
    """The first form is the entity's own name."""
    whole: Counter[str] = Counter()
    trimmed: Counter[str] = Counter()
    for name, count in Counter(entity.all_names()).items():
        whole[native_key(name)] += count
        if (short := _trim(name)) != name:
            trimmed[native_key(short)] += count
    primary = (next(iter(whole)), native_key(_trim(entity.name)))
    return [
        Form(key, roman_key(key), script_of(key), PRIMARY * (key in primary) + TRIMMED * (key not in whole), votes)
        for key, votes in (whole + trimmed).items()
        if key or key == primary[0]
    ]


def _trim(name: str) -> str:
    """Running text says "Paris" for "Paris, Texas" and for "Paris (film)"."""
    return unqualified(name).partition(", ")[0]
