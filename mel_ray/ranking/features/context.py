"""The cosines of the mention's context vectors with the candidate's vector."""

import numpy as np
import pyarrow.compute as pc

from mel_ray.ragged import Columns, Flags, Floats, offsets_of, row_maxima, row_sums
from mel_ray.ranking.features.columns import Features, named
from mel_ray.ranking.features.open_pairs import OpenPairs

_COSINES = ("mention", "passage", "beyond_name")
_PRIOR_COUNT, _PRIOR_SQUARES = 8, 0.06
_LONG_CONTEXT = 300


def _against_chance(pairs: OpenPairs, known: Flags, cosines: Floats) -> Columns:
    """Standard scores among the same vector's cosines with random entities. A sole candidate can fit badly too."""
    scores, rivals = np.zeros_like(cosines), np.zeros(len(cosines), np.float32)
    if (contexts := pairs.contexts) is not None and known.any():
        background, queries = (
            pairs.index.background.entities,
            (np.cumsum(contexts.encoded) - 1)[pairs.mention_index[known]],
        )
        for column, vectors in enumerate((contexts.spans, contexts.windows)):
            chance = vectors @ background.T
            mean = chance.sum(1) / (len(background) + 1)
            # A handful of entities says little about the spread.
            spread = np.sqrt(
                (np.square(chance - mean[:, None]).sum(1) + _PRIOR_SQUARES) / (len(background) + _PRIOR_COUNT)
            )
            scores[known, column] = (cosines[known, column] - mean[queries]) / spread[queries]
        scores[known, -1] = cosines[known, -1] / spread[queries]
        # A passage that fits some other entity well has a topic. One that fits none says little.
        rivals[known] = ((chance.max(1) - mean) / spread)[queries] / 3
    words = np.log1p(pc.list_value_length(pairs.table["text_words"]).to_numpy()[pairs.rows]) / 3
    fits = {name: np.clip(values, -2, 7) / 3 for name, values in zip(_COSINES, scores.T, strict=True)}
    candidates = pairs.candidates
    around = [
        len(candidates.documents[number].text) - (mention.end - mention.start)
        for number, mention in zip(candidates.document_index, candidates.mentions, strict=True)
    ]
    length = np.log1p(np.minimum(around, _LONG_CONTEXT) / 20)[pairs.mention_index] / 2
    return fits | {"known": known, "description_words": words * known, "topic": rivals, "length": length * known}


def context_features(pairs: OpenPairs) -> Features:
    """The `context_dense` features hold for any encoder; the `context_cosine` ones depend on its scale."""
    candidates, contexts, mention_index = pairs.candidates, pairs.contexts, pairs.mention_index
    known, cosines = np.zeros(len(mention_index), bool), np.zeros((len(mention_index), len(_COSINES)), np.float32)
    if contexts is not None:
        # Only a trained encoder can compare a context with a bare name.
        comparable = candidates.column("described")[pairs.chosen] | contexts.trained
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
    fit = _against_chance(pairs, known, cosines)
    return Features(named("context_cosine", absolute) | named("context_dense", relative) | named("context_fit", fit))
