"""Similarities set against the mention's other candidates, which carry over between knowledge bases."""

import numpy as np

from mel_ray.candidates.batch import Candidates
from mel_ray.compiled import compiled
from mel_ray.names.overlap import OVERLAP_FEATURES
from mel_ray.ragged import Columns, Floats, Ints
from mel_ray.ranking.features.columns import Features, named

_RIVALS = 6
_TIE = 0.004


@compiled
def _best_distinct(values: Floats, offsets: Ints) -> Floats:
    """Each mention's highest values, padded with 0. Namesakes tie, and count once."""
    best = np.zeros((len(offsets) - 1, _RIVALS), np.float32)
    for mention in range(len(best)):
        ceiling = np.inf
        for rank in range(_RIVALS):
            for value in values[offsets[mention] : offsets[mention + 1]]:
                if best[mention, rank] < value < ceiling:
                    best[mention, rank] = value
            ceiling = best[mention, rank] - _TIE
    return best


def against_rivals(candidates: Candidates, name: str, values: Floats) -> Columns:
    """`lead` is over the best other value. `above` is over the next few, which show how dense the names are here."""
    best = _best_distinct(values, candidates.offsets)
    first, second, crowd = (
        column[candidates.mention_index] for column in (best[:, 0], best[:, 1], best[:, 1:].mean(1))
    )
    lead = values - np.where(values >= first - _TIE, second, first)
    return {
        f"{name}_lead": np.tanh(4 * lead),
        f"{name}_above": np.clip((values - crowd) / (1.05 - crowd), -1, 1),
        f"{name}_standard": np.tanh(lead / (first - crowd + 0.03)),
    }


def overlap_features(candidates: Candidates) -> Features:
    pairs: Columns = {name: candidates.name_feature(name) for name in (*OVERLAP_FEATURES, "han_differs")}
    similarities = {
        "grams": pairs["gram_cosine"],
        "aligned": np.sqrt(pairs["mention_aligned"] * pairs["name_aligned"]),
        "contained": np.tanh(pairs["shared_rarity"]) * pairs["name_aligned"] ** 2,
        "letters": candidates.name_feature("ratio"),
        "spelling": candidates.name_feature("spelling_cosine"),
    }
    for name, values in similarities.items():
        pairs |= against_rivals(candidates, name, values)
    words = np.array([surface.whole_roman.count(" ") + 1 for surface in candidates.surfaces])
    mentions = {
        "length": np.log(words) / 2,
        "no_letters": np.array([surface.native.isdecimal() for surface in candidates.surfaces]),
    }
    return Features(named("overlap", pairs), named("overlap", mentions))


def meaning_features(candidates: Candidates) -> Features:
    """The encoder's cosine of the names, on a scale where a random entity's has 0."""
    cosines, chance = candidates.name_feature("name_cosine"), candidates.chance_cosines[candidates.mention_index]
    scaled = np.maximum((cosines - chance) / np.maximum(1 - chance, 1e-3), 0) * (cosines != 0)
    return Features(named("meaning", {"name": scaled} | against_rivals(candidates, "name", scaled)))
