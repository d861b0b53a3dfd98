"""The encoder's vectors of mentions in their text."""

from collections.abc import Sequence
from typing import NamedTuple

from mel_ray.encoder.encoder import Encoder
from mel_ray.index.vectors.quantised import Vectors, as_vectors
from mel_ray.ragged import Flags
from mel_ray.records.documents import Document


class ContextVectors(NamedTuple):
    encoded: Flags
    """Which mentions have a row in the other two."""
    spans: Vectors
    windows: Vectors


def encode_contexts(encoder: Encoder, documents: Sequence[Document], wanted: Flags) -> ContextVectors:
    flags = iter(wanted.tolist())
    spans = [[mention.span for mention in document.mentions or () if next(flags)] for document in documents]
    return ContextVectors(wanted, *map(as_vectors, encoder.mentions([document.text for document in documents], spans)))
