"""The encoder's vectors of mentions in their text."""

from collections.abc import Sequence
from typing import NamedTuple

from mel_ray.encoder.encoder import Encoder
from mel_ray.index.vectors.quantised import Vectors, as_vectors
from mel_ray.ragged import Flags
from mel_ray.records.documents import Document


class ContextVectors(NamedTuple):
    encoded: Flags
    """Which mentions have a row in `spans` and `windows`."""
    spans: Vectors
    windows: Vectors
    trained: bool
    """Whether their encoder was."""


def encode_contexts(encoder: Encoder, documents: Sequence[Document], wanted: Flags) -> ContextVectors:
    flags = iter(wanted.tolist())
    spans = [[mention.span for mention in document.mentions or () if next(flags)] for document in documents]
    of_spans, of_windows = encoder.mentions([document.text for document in documents], spans)
    return ContextVectors(wanted, as_vectors(of_spans), as_vectors(of_windows), encoder.config.trained)
