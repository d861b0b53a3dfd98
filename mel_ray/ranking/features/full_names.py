"""Whether the candidate is that of a full name earlier in the document."""

from mel_ray.candidates.batch import Candidates
from mel_ray.ranking.features.columns import Features, named
from mel_ray.ranking.features.open_pairs import OpenPairs


def inherited_features(candidates: Candidates) -> Features:
    return Features(named("full_name", {"proposed": candidates.proposed_by("document")}))


def full_name_features(pairs: OpenPairs) -> Features:
    full_names = pairs.candidates.full_names
    shortened = full_names >= 0
    resolves = pairs.pick(pairs.resolved, full_names[pairs.mention_index]) * shortened[pairs.mention_index]
    mentions = {"exists": shortened, "is_nil": (1 - pairs.linked[full_names]) * shortened}
    return Features(named("full_name", {"resolves": resolves}), named("full_name", mentions))
