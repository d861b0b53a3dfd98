"""What an unlabelled sample of the corpus says: its NILs, its frequent entities, what its evidence is worth."""

import math
from collections import Counter, defaultdict
from functools import cached_property

import numpy as np
import pyarrow as pa
from pydantic import ValidationError

from mel_ray.candidates.batch import Candidates
from mel_ray.errors import MelRayError
from mel_ray.hashes import text_hashes
from mel_ray.names.keys import native_key
from mel_ray.ragged import Floats, Ints
from mel_ray.ranking.column_weights import ColumnWeights
from mel_ray.ranking.ranker import Ranker
from mel_ray.storage.location import Location
from mel_ray.storage.manifests import Stored, read_json

MIN_MENTIONS = 50
"""A smaller corpus says too little, and is linked as if there were no survey."""
_MIN_CONFIDENCE = 0.5
_PRIOR_POWER = 0.7


class Survey(Stored):
    mentions: int
    nil_rate: float | None
    """As the user stated it."""
    nil_shift: float
    """Added to NIL's logit."""
    entities: dict[str, dict[str, float]]
    """By entity id and match key: in how many documents the one is expected to be written as the other."""
    weights: ColumnWeights = ColumnWeights()
    close_call: float | None = None
    """A mention whose answer leads by more than this gets no encoder pass over its context."""

    @property
    def stated_nil_factor(self) -> float:
        return 1.0 if self.nil_rate is None else math.exp(self.nil_shift)

    @classmethod
    def blank(cls, ranker: Ranker, nil_rate: float | None = None, weights: ColumnWeights | None = None) -> "Survey":
        """Knows nothing of the corpus's mentions."""
        return cls(
            mentions=0,
            nil_rate=nil_rate,
            nil_shift=ranker.nil_shift(nil_rate),
            entities={},
            weights=weights or ColumnWeights(),
        )

    @classmethod
    def read(cls, file: Location) -> "Survey":
        try:
            return cls.model_validate(read_json(file))
        except ValidationError:
            raise MelRayError(f"{file} is not a survey. Restore it, or link anew with --overwrite.") from None

    @cached_property
    def _hashes(self) -> Ints:
        return text_hashes(self.entities)

    def entity_prior(self, candidates: Candidates, pairs: Ints) -> Floats:
        """As logits. Only other spellings count, or an ambiguous name would confirm its own mistakes."""
        counts = np.zeros(len(pairs), np.float32)
        seen = np.flatnonzero(np.isin(candidates.column("id_hash")[pairs], self._hashes))
        ids = candidates.table["id"].take(candidates.rows[pairs[seen]]).to_pylist()
        for position, entity, mention in zip(seen, ids, candidates.mention_index[pairs[seen]], strict=True):
            own = candidates.surfaces[mention].native
            counts[position] = sum(count for key, count in self.entities[entity].items() if key != own)
        return np.multiply(_PRIOR_POWER, np.log1p(2 * counts), dtype=np.float32)


def entity_counts(links: pa.Table) -> dict[str, dict[str, float]]:
    in_documents = {
        (row["entity_id"], native_key(row["mention"]), row["doc_id"]): row["confidence"]
        for row in links.select(["entity_id", "entity_name", "mention", "doc_id", "confidence"]).to_pylist()
        if row["entity_name"] is not None and row["confidence"] >= _MIN_CONFIDENCE
    }
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for (entity, key, _), confidence in in_documents.items():
        counts[entity][key] += confidence
    return {entity: {key: round(count, 2) for key, count in keys.items()} for entity, keys in counts.items()}
