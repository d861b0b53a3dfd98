"""Two kinds of evidence that the shipped rankers' features do not hold, as logits that reranking starts from."""

import numpy as np

from mel_ray.candidates.batch import Candidates
from mel_ray.ragged import Floats
from mel_ray.records.abbreviations import is_abbreviation

# The size of the knowledge base in which the rankers met most of their acronyms.
_FITTED_ENTITIES = 288_000
_MAX_ACRONYM_LOGIT = 2.5
_FRAGMENT_LOGIT = -1.5


def adjustments(candidates: Candidates, entities: int) -> Floats:
    mention_index, exact = candidates.mention_index, candidates.name_feature("exact") > 0
    # In Wikidata nearly any two or three capitals are some entity's alias. In a smaller table that is no accident.
    capitals = np.array([is_abbreviation(surface.text) and surface.text.isupper() for surface in candidates.surfaces])
    acronym = exact & capitals[mention_index]
    # The detector saw "Mexico" in "New Mexico", and still took the whole for the name.
    found_whole = np.array([mention.probability < 1 and mention.type == "LOC" for mention in candidates.mentions])
    fragment = found_whole[mention_index] & ~exact & (candidates.name_feature("name_inside") > 0)
    rarer = np.clip(np.log(_FITTED_ENTITIES / entities), 0, _MAX_ACRONYM_LOGIT)
    return (acronym * rarer + fragment * _FRAGMENT_LOGIT).astype(np.float32)
