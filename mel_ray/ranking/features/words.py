"""Words that the candidate's description shares with the context, and with nearby mentions' likely entities."""

import numpy as np
from scipy import sparse

from mel_ray.candidates.batch import Candidates
from mel_ray.names.terms import FoldedTexts
from mel_ray.ragged import Ints, Ragged, offsets_of, ranges
from mel_ray.ranking.features.bags import Matrix, bag_matrix, unit_rows
from mel_ray.ranking.features.columns import Features, named
from mel_ray.ranking.features.open_pairs import OpenPairs

_CONTEXT_WORDS = 40
_COMMON_WORD_SHARE = 0.05


def _context_words(candidates: Candidates, vocabulary: Ints) -> tuple[Matrix, Ints]:
    """Which words stand around each mention, and how many."""
    folded = FoldedTexts.of([document.text for document in candidates.documents])
    words, documents = folded.words(), candidates.document_index
    spans = np.array([mention.span for mention in candidates.mentions]) + folded.original.offsets[documents, None]
    left, right = np.searchsorted(folded.origins[folded.units.starts], spans).T
    first = np.maximum(left - _CONTEXT_WORDS, words.offsets[documents])
    after = np.minimum(right + _CONTEXT_WORDS, words.offsets[documents + 1]) - right
    starts, lengths = np.stack([first, right], 1).ravel(), np.stack([left - first, after], 1).ravel()
    counts = left - first + after
    return bag_matrix(Ragged(words.values[ranges(starts, lengths)], offsets_of(counts)), vocabulary).sign(), counts


def word_features(pairs: OpenPairs) -> Features:
    (near, far), index, mention_index = pairs.neighbour_entities, pairs.index, pairs.mention_index
    text_words, name_words = (Ragged.of_arrow(pairs.table[column]) for column in ("text_words", "name_words"))
    vocabulary = np.unique(text_words.values)
    # Smoothed, or every word of a small knowledge base would look common.
    frequency = index.count(vocabulary) / (index.entities + 200)
    idf = np.clip(np.log(_COMMON_WORD_SHARE * 4 / (frequency + 1e-5)) / 5, 0, 1.5).astype(np.float32)
    texts = bag_matrix(text_words, vocabulary, idf)
    names = Matrix(sparse.diags_array(1 / np.maximum(name_words.lengths(), 1)) @ bag_matrix(name_words, vocabulary))
    topics = unit_rows(texts)
    other_names = {
        "near": np.log1p(pairs.dot(near @ names, texts)),
        "far": np.log1p(pairs.dot((far @ names).minimum(1), texts)),
        "named_by_others": np.log1p(pairs.dot(far @ texts, names)) / 2,
        "topic_near": np.log1p(pairs.dot(near @ topics, topics)),
        "topic_far": 4 * pairs.dot(far @ topics, topics) / (far.sum(axis=1)[mention_index] + 1),
        "same_entity": np.log1p(pairs.pick(far)),
    }
    around, counts = _context_words(pairs.candidates, vocabulary)
    context = {
        "tf_idf": 2 * pairs.dot(around, topics) / np.log(counts[mention_index] + 3),
        "rare_words": np.log1p(pairs.dot(around, texts)),
        "dice": 10 * pairs.dot(around, texts.sign()) / (counts[mention_index] + text_words.lengths()[pairs.rows] + 5),
        "words": counts[mention_index] / (2 * _CONTEXT_WORDS),
    }
    return Features(named("other_names", other_names) | named("context", context))
