"""How much of a whole mention and a whole name is shared, weighted by rarity in the knowledge base."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mel_ray.compiled import compiled
from mel_ray.names.alignment import ALIGNMENT_FEATURES, align, new_side, prepare_mention
from mel_ray.names.tokens import GRAMS, MAX_TOKENS, Letters, Rarity, split_grams
from mel_ray.ragged import Ints

OVERLAP_FEATURES = ("gram_cosine", "mention_grams_found", "name_grams_found", *ALIGNMENT_FEATURES)
MAX_LETTERS = 500


class Texts(NamedTuple):
    letters: Letters
    offsets: Ints
    exact: Ints


@compiled
def compare_overlap(
    queries: Ints,
    entities: Ints,
    mentions: Texts,
    names: Texts,
    entity_names: Ints,
    rarity: Rarity,
    features: NDArray[np.void],
) -> Ints:
    """Fills the `OVERLAP_FEATURES` of each pair, for the entity's name that fits best. Returns those names."""
    ours, theirs, masks = new_side(), new_side(), np.zeros((MAX_TOKENS, 128), np.uint64)
    grams, best_names = np.empty(MAX_LETTERS + 1, np.int64), np.empty(len(queries), np.int64)
    # Which query, and which comparison, last saw each gram. A gram counts once in a text.
    in_query, in_name, comparison = np.full(GRAMS, -1, np.int32), np.full(GRAMS, -1, np.int32), 0
    count, our_mass = 0, 0.0
    for pair in range(len(queries)):
        query, out = queries[pair], features[pair]
        mention = mentions.letters[mentions.offsets[query] : mentions.offsets[query + 1]]
        if pair == 0 or query != queries[pair - 1]:
            count, our_mass, comparison = prepare_mention(mention, ours, masks), 1e-9, comparison + 1
            for gram in grams[: split_grams(mention, grams)]:
                our_mass += (in_name[gram] != comparison) * rarity.grams[gram] ** 2
                in_query[gram], in_name[gram] = query, comparison
        best_score = -1.0
        for name in range(entity_names[entities[pair]], entity_names[entities[pair] + 1]):
            shared, mass, comparison = 0.0, 1e-9, comparison + 1
            for gram in grams[: split_grams(names.letters[names.offsets[name] : names.offsets[name + 1]], grams)]:
                weight = (in_name[gram] != comparison) * rarity.grams[gram] ** 2
                shared, mass, in_name[gram] = shared + weight * (in_query[gram] == query), mass + weight, comparison
            cosine = shared / np.sqrt(mass * our_mass)
            score = cosine + 0.2 * shared / mass + (names.exact[name] == mentions.exact[query])
            if score > best_score:
                best_names[pair], best_score = name, score
                out.gram_cosine, out.mention_grams_found, out.name_grams_found = (
                    cosine,
                    shared / our_mass,
                    shared / mass,
                )
        name = best_names[pair]
        letters = names.letters[names.offsets[name] : names.offsets[name + 1]]
        # An exact match is aligned with itself, however the two are spaced.
        align(
            mention,
            ours,
            count,
            masks,
            mention if names.exact[name] == mentions.exact[query] else letters,
            theirs,
            rarity.tokens,
            out,
        )
    return best_names
