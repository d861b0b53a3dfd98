"""How often the labelled text linked this surface, and any surface, to the candidate."""

import numpy as np

from mel_ray.candidates.batch import Candidates
from mel_ray.candidates.priors import NIL_HASH
from mel_ray.ranking.features.columns import Features, named
from mel_ray.ranking.features.popularity import among_namesakes


def prior_features(candidates: Candidates) -> Features:
    terms, hashes, mention_index = candidates.surface_terms, candidates.column("id_hash"), candidates.mention_index
    seen, nil = np.zeros((2, len(terms)), np.int64)
    linked, overall = np.zeros((2, len(hashes)), np.int64)
    if (priors := candidates.priors) is not None:
        seen, nil = priors.of_surfaces(terms), priors.of_pairs(terms, NIL_HASH)
        linked, overall = priors.of_pairs(terms[mention_index], hashes), priors.of_entities(hashes)
    log_frequency = np.log1p(overall, dtype=np.float32)
    among = among_namesakes(candidates, log_frequency)
    pairs = {
        "linked": np.minimum(np.log1p(linked), 5) / 3,
        "share": linked / (seen[mention_index] + 0.5),
        "entity_seen": overall > 0,
        "entity": np.minimum(log_frequency, 6) / 3,
        "entity_gap": among["gap"],
        "entity_share": among["share"] * (overall > 0),
    }
    mentions = {
        "known": np.full(len(terms), priors is not None),
        "seen": np.minimum(np.log1p(seen), 5) / 3,
        "nil": nil / (seen + 0.5),
    }
    return Features(named("prior", pairs), named("prior", mentions))
