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


class _Words:
    """The words of the documents, and where each mention stands among them."""

    def __init__(self, candidates: Candidates) -> None:
        folded = FoldedTexts.of([document.text for document in candidates.documents])
        self._words, documents = folded.words(), candidates.document_index
        spans = np.array([mention.span for mention in candidates.mentions]) + folded.original.offsets[documents, None]
        self.left, self.right = np.searchsorted(folded.origins[folded.units.starts], spans).T
        self._first, self._after = self._words.offsets[documents], self._words.offsets[documents + 1]

    def between(self, vocabulary: Ints, *bounds: Ints) -> tuple[Matrix, Ints]:
        """Which words stand in each mention's ranges, given as starts and ends in turn, and how many."""
        edges = np.clip(np.stack(bounds, 1), self._first[:, None], self._after[:, None])
        starts, lengths = edges[:, ::2], edges[:, 1::2] - edges[:, ::2]
        words = Ragged(self._words.values[ranges(starts.ravel(), lengths.ravel())], offsets_of(lengths.sum(1)))
        return bag_matrix(words, vocabulary).sign(), lengths.sum(1)


def _qualifiers(pairs: OpenPairs, words: _Words, name_words: Ragged, text_words: Ragged) -> Features:
    """What picks one namesake: the rest of its name or its description, in the mention or right after it."""
    vocabulary, candidates = np.union1d(name_words.values, text_words.values), pairs.candidates
    names, described = bag_matrix(name_words, vocabulary), bag_matrix(text_words, vocabulary)
    inside, counts = words.between(vocabulary, words.left, words.right)
    following = words.between(vocabulary, words.right, words.right + 2)[0]
    nearby = words.between(vocabulary, words.left - _CONTEXT_WORDS, words.right + _CONTEXT_WORDS)[0]
    in_mention, lengths = pairs.dot(inside, names), name_words.lengths()[pairs.rows]
    explained = pairs.dot(inside, (names + described).sign())
    columns = {
        "rest_of_name_nearby": (pairs.dot(nearby, names) - in_mention) / np.maximum(lengths - in_mention, 1),
        "rest_of_name_missing": np.minimum(lengths - pairs.dot(nearby, names), 3) / 3,
        "follows": np.minimum(pairs.dot(following, (names + described).sign()), 1),
        "described_in_mention": np.log1p(explained - in_mention),
        "mention_explained": explained / np.maximum(counts[pairs.mention_index], 1),
    }
    located = zip(candidates.document_index, candidates.mentions, strict=True)
    after = [candidates.documents[number].text[mention.end : mention.end + 3] for number, mention in located]
    has_one = np.array([text.startswith(", ") and text[2:].isupper() for text in after])
    return Features(named("qualifier", columns), named("qualifier", {"stated": has_one}))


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
    words = _Words(pairs.candidates)
    around, counts = words.between(
        vocabulary, words.left - _CONTEXT_WORDS, words.left, words.right, words.right + _CONTEXT_WORDS
    )
    context = {
        "tf_idf": 2 * pairs.dot(around, topics) / np.log(counts[mention_index] + 3),
        "rare_words": np.log1p(pairs.dot(around, texts)),
        "dice": 10 * pairs.dot(around, texts.sign()) / (counts[mention_index] + text_words.lengths()[pairs.rows] + 5),
        "words": counts[mention_index] / (2 * _CONTEXT_WORDS),
    }
    return Features(named("other_names", other_names) | named("context", context)) | _qualifiers(
        pairs, words, name_words, text_words
    )
