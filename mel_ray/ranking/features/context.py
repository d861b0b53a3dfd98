"""The cosines of the mention's context vectors with the candidate's vector."""

import numpy as np

from mel_ray.ragged import offsets_of, row_maxima, row_sums
from mel_ray.ranking.features.columns import Columns, Features, named
from mel_ray.ranking.features.open_pairs import OpenPairs

_COSINES = ("mention", "passage", "beyond_name")


def context_features(pairs: OpenPairs) -> Features:
    """The `context_dense` features hold for any encoder; the `context_cosine` ones depend on its scale."""
    candidates, contexts, mention_index = pairs.candidates, pairs.contexts, pairs.mention_index
    known, cosines = np.zeros(len(mention_index), bool), np.zeros((len(mention_index), len(_COSINES)), np.float32)
    if contexts is not None:
        # Only a trained encoder can compare a context with a bare name.
        comparable = candidates.column("described")[pairs.chosen] | (candidates.contexts is not None)
        if (known := contexts.encoded[mention_index] & comparable).any():
            entities, queries = candidates.entities[pairs.chosen][known], np.cumsum(contexts.encoded) - 1
            cosines[known] = pairs.index.context_cosines(
                entities, queries[mention_index[known]], contexts.spans, contexts.windows
            )
    count, weights = len(candidates.mentions), pairs.probability * known
    offsets = offsets_of(np.bincount(mention_index, minlength=count))
    mass = row_sums(weights, mention_index, count) + 1e-9
    absolute: Columns = {}
    relative: Columns = {"read": known}
    for name, values in zip(_COSINES, cosines.T, strict=True):
        leads = (values - (row_sums(weights * values, mention_index, count) / mass)[mention_index]) * known
        absolute |= {name: 2 * values, f"{name}_lead": 6 * leads}
        relative[f"{name}_lead"] = leads / (row_maxima(np.abs(leads), offsets)[mention_index] + 0.002)
    return Features(named("context_cosine", absolute) | named("context_dense", relative))
