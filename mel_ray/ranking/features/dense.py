"""The cosine of the encoder's vectors of the mention's text and the candidate's names."""

import numpy as np

from mel_ray.candidates.batch import Candidates
from mel_ray.ranking.features.columns import Features, named


def dense_features(candidates: Candidates) -> Features:
    """The `dense` features hold for any encoder; the `cosine` ones depend on its scale."""
    cosines, mention_index = candidates.name_feature("name_cosine"), candidates.mention_index
    gaps, retrieved, known = candidates.gaps(cosines), candidates.proposed_by("dense"), cosines != 0
    spread = candidates.sums(-gaps * retrieved) / np.maximum(candidates.sums(retrieved), 1)
    scaled = np.maximum(gaps / np.maximum(spread, 1e-3)[mention_index], -4)
    relative = {"gap": scaled / 2 * known, "share": candidates.softmax(3 * scaled) * known, "read": known}
    absolute = {
        "name": cosines,
        "gap": 4 * gaps,
        "share": candidates.softmax(30 * cosines) * known,
        "spread": 4 * spread[mention_index],
    }
    return Features(named("dense", relative) | named("cosine", absolute))
