"""The candidates of every mention in a batch of documents."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mel_ray.candidates.contexts import ContextVectors
from mel_ray.candidates.priors import Priors
from mel_ray.candidates.surfaces import Surface
from mel_ray.candidates.values import Values
from mel_ray.index.shard import NAME_FEATURES
from mel_ray.ragged import Flags, Floats, Halves, Ints, offsets_of, ranks_in_rows, row_maxima, row_sums
from mel_ray.records.documents import Document, Mention
from mel_ray.records.links import SOURCE_BITS

_NAMESAKE_MARGIN = 0.03


def name_feature(name_features: Halves, name: str) -> Floats:
    return name_features[:, NAME_FEATURES.index(name)].astype(np.float32)


def name_similarity(name_features: Halves) -> Floats:
    """A rough score from 0 to 1, for choices that come before the ranker."""
    exact, trimmed, ratio, spelling = (
        name_feature(name_features, name) for name in ("exact", "exact_trimmed", "ratio", "spelling_cosine")
    )
    similarity: Floats = np.maximum(np.maximum(exact, trimmed), (ratio + 2 * spelling) / 3)
    return similarity


@dataclass(frozen=True, kw_only=True)
class Candidates:
    """A *pair* is a mention and one of its candidates. Pairs are sorted by mention."""

    documents: Sequence[Document]
    priors: Priors | None

    # By mention.
    mentions: list[Mention]
    document_index: Ints
    surfaces: list[Surface]
    surface_terms: Ints
    full_names: Ints
    """An earlier mention that this one seems to shorten, or -1."""
    contexts: ContextVectors | None
    """Present if a trained encoder retrieved with them, or if a refit keeps them."""
    chance_cosines: Floats
    values: Values

    # By pair.
    mention_index: Ints
    entities: Ints
    sources: Ints
    name_features: Halves
    rows: Ints
    """The entity's row in `table`."""

    table: pa.Table
    """The distinct entities."""

    @cached_property
    def offsets(self) -> Ints:
        return offsets_of(np.bincount(self.mention_index, minlength=len(self.mentions)))

    @cached_property
    def similarity(self) -> Floats:
        return name_similarity(self.name_features)

    @cached_property
    def namesakes(self) -> Flags:
        """The pairs whose name matches about as well as their mention's best."""
        return self.similarity >= self.maxima(self.similarity)[self.mention_index] - _NAMESAKE_MARGIN

    def only(self, kept: Flags) -> "Candidates":
        """With just these pairs."""
        by_pair = ("mention_index", "entities", "sources", "name_features", "rows")
        return replace(self, **{name: getattr(self, name)[kept] for name in by_pair})

    def name_feature(self, name: str) -> Floats:
        return name_feature(self.name_features, name)

    def proposed_by(self, source: str) -> Flags:
        return self.sources & SOURCE_BITS[source] > 0

    def column(self, name: str) -> NDArray[Any]:
        values: NDArray[Any] = self.table[name].to_numpy()[self.rows]
        return values

    def maxima(self, values: NDArray[Any]) -> Floats:
        return row_maxima(values, self.offsets)

    def sums(self, values: NDArray[Any]) -> Floats:
        return row_sums(values, self.mention_index, len(self.mentions))

    def ranks(self, values: NDArray[Any]) -> Ints:
        return ranks_in_rows(values, self.mention_index, self.offsets)

    def gaps(self, values: Floats) -> Floats:
        """Each pair's value minus its mention's highest."""
        return values - self.maxima(values)[self.mention_index]

    def softmax(self, logits: Floats) -> Floats:
        weights = np.exp(self.gaps(logits))
        return np.divide(weights, self.sums(weights)[self.mention_index], dtype=np.float32)
