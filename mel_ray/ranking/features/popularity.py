"""How well known the candidate is, by itself and among its namesakes."""

import numpy as np
import pyarrow.compute as pc

from mel_ray.candidates.batch import Candidates
from mel_ray.ragged import Columns, Floats
from mel_ray.ranking.features.columns import Features, named

_MAX_LOG_POPULARITY = 5.0


def among_namesakes(candidates: Candidates, log_counts: Floats) -> Columns:
    namesakes, mention_index = candidates.namesakes, candidates.mention_index
    gaps = log_counts - candidates.maxima(log_counts * namesakes)[mention_index]
    total = candidates.sums(np.exp(gaps) * namesakes)[mention_index]
    return {"gap": np.clip(gaps, -3, 3) / 2, "share": np.exp(np.minimum(gaps, 0)) / np.maximum(total, 1)}


def popularity_features(candidates: Candidates) -> Features:
    log_popularity = candidates.column("fame")
    related, words = (
        pc.list_value_length(candidates.table[key]).to_numpy()[candidates.rows] for key in ("related", "text_words")
    )
    columns = among_namesakes(candidates, log_popularity) | {
        "fame": np.minimum(log_popularity, _MAX_LOG_POPULARITY) / _MAX_LOG_POPULARITY,
        "described": candidates.column("described"),
        "related": np.log1p(related) / 4,
        "text_gap": among_namesakes(candidates, np.log1p(words, dtype=np.float32))["gap"],
    }
    return Features(named("popularity", columns))
