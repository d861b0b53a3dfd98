"""A mention's text in the forms that retrievers search for."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

from mel_ray.encoder.tokens import readable_name
from mel_ray.index.sharded import ShardedIndex
from mel_ray.names.keys import native_key, roman_key, script_of, without_prefixes
from mel_ray.names.terms import whole_terms

_MAX_CHARACTERS = 400


class Surface(NamedTuple):
    text: str
    """What the encoder is given."""
    native: str
    roman: str
    script: int

    @classmethod
    def of(cls, mention: str) -> "Surface":
        native = native_key(mention)
        return cls(readable_name(mention[:_MAX_CHARACTERS]), native, roman_key(native), script_of(native))


def without_attached_prefixes(index: ShardedIndex, surfaces: Sequence[Surface]) -> list[Surface]:
    """Drops an Arabic or Hebrew prefix, but only if the knowledge base has the name without it and not with it."""
    stems = {surface.native: without_prefixes(surface.native) for surface in surfaces}
    keys = [key for native, shorter in stems.items() if shorter for key in (native, *shorter)]
    known = set(compress(keys, index.count(whole_terms(keys)))) if keys else set()

    def matched(surface: Surface) -> Surface:
        key = next((key for key in (surface.native, *stems[surface.native]) if key in known), surface.native)
        return surface if key == surface.native else Surface.of(key)

    return list(map(matched, surfaces))
