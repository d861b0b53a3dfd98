"""Entities that `same_as` joins are ranked apart, and then count as one."""

import numpy as np

from mel_ray.candidates.batch import Candidates
from mel_ray.index.sharded import ShardedIndex
from mel_ray.ragged import row_sums
from mel_ray.ranking.answers import Probabilities


def merged(
    candidates: Candidates, probabilities: Probabilities, index: ShardedIndex
) -> tuple[Candidates, Probabilities]:
    answering = index.replacements.of_entities(candidates.entities)
    if (kept := answering == candidates.entities).all():
        return candidates, probabilities
    shift = candidates.mention_index * index.entities
    into = np.searchsorted(shift + candidates.entities, shift + answering)
    return candidates.only(kept), probabilities._replace(pairs=row_sums(probabilities.pairs, into, len(kept))[kept])
