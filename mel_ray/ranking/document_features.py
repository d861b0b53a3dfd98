"""What the rest of a document says about a candidate, given a first guess at every mention."""

from typing import TypeAlias

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy import sparse

from mel_ray.data.ragged import Floats, Ints, Ragged, offsets_of, ranges, row_maxima, row_sums
from mel_ray.index.catalog import Catalog
from mel_ray.names.terms import FoldedTexts
from mel_ray.ranking.candidates import Candidates
from mel_ray.ranking.local_features import Columns, Features, named
from mel_ray.ranking.priors import Priors

# Fixed reaches keep the work linear in a document's length.
_NEIGHBOURS = 40
_CONTEXT_WORDS = 40
_NEAR_CHARACTERS = 80
_BELIEVED = 0.05
_COMMON_WORD_SHARE = 0.05

Matrix: TypeAlias = sparse.csr_array


def _matrix(values: NDArray[np.generic] | float, rows: Ints, columns: Ints, shape: tuple[int, int]) -> Matrix:
    return Matrix((np.broadcast_to(values, rows.shape).astype(np.float32), (rows, columns)), shape=shape)


def _bags(bags: Ragged, vocabulary: Ints, weights: Floats | None = None) -> Matrix:
    """A row for each bag, with the terms of it that are in the sorted `vocabulary`."""
    places = np.searchsorted(vocabulary, bags.values)
    known = np.append(vocabulary, 0)[places] == bags.values
    values = 1.0 if weights is None else weights[places[known]]
    return _matrix(values, bags.owners()[known], places[known], (len(bags.offsets) - 1, len(vocabulary)))


def _unit_rows(matrix: Matrix) -> Matrix:
    return Matrix(sparse.diags_array(1 / np.maximum(np.sqrt(matrix.power(2).sum(axis=1)), 1)) @ matrix)


class _Pairs:
    """The open pairs, over only the entities that they hold."""

    def __init__(self, candidates: Candidates, chosen: Ints) -> None:
        distinct, self.rows = np.unique(candidates.rows[chosen], return_inverse=True)
        self.owners, self.table = candidates.owners[chosen], candidates.table.take(distinct)

    def pick(self, by_mention: Matrix, owners: Ints | None = None) -> Floats:
        return self.dot(by_mention, sparse.eye_array(len(self.table), format="csr"), owners)

    def products(self, by_mention: Matrix, by_entity: Matrix, owners: Ints | None = None) -> Ragged:
        """For each pair, its entity's entries, each times its mention's entry in that column."""
        own = by_entity[self.rows]
        entries = own.tocoo()
        by_mention.sort_indices()
        rows = (self.owners if owners is None else owners)[entries.row]
        return Ragged(by_mention[rows, entries.col] * entries.data if entries.nnz else entries.data, own.indptr)

    def dot(self, by_mention: Matrix, by_entity: Matrix, owners: Ints | None = None) -> Floats:
        products = self.products(by_mention, by_entity, owners)
        return row_sums(products.values, products.owners(), len(self.rows))


def _neighbours(candidates: Candidates) -> tuple[Matrix, Matrix]:
    """Weights of the mentions around each one that are written differently: by distance, and flat."""
    count, documents, terms = len(candidates.mentions), candidates.mention_documents, candidates.surface_terms
    own = np.arange(count)
    first = np.maximum(np.searchsorted(documents, documents), own - _NEIGHBOURS)
    lengths = np.minimum(np.searchsorted(documents, documents, side="right"), own + _NEIGHBOURS + 1) - first
    rows, columns = np.repeat(own, lengths), ranges(first, lengths)
    other = terms[rows] != terms[columns]
    rows, columns = rows[other], columns[other]
    starts = np.array([mention.start for mention in candidates.mentions])
    closeness = 1 / (1 + (np.abs(starts[rows] - starts[columns]) / _NEAR_CHARACTERS) ** 2)
    return _matrix(closeness, rows, columns, (count, count)), _matrix(1.0, rows, columns, (count, count))


def _context_words(candidates: Candidates, vocabulary: Ints) -> tuple[Matrix, Ints]:
    """Which words stand around each mention, and how many."""
    folded = FoldedTexts.of([document.text for document in candidates.documents])
    words, documents = folded.words(), candidates.mention_documents
    spans = np.array([mention[:2] for mention in candidates.mentions]) + folded.original.offsets[documents, None]
    left, right = np.searchsorted(folded.origins[folded.units.starts], spans).T
    first = np.maximum(left - _CONTEXT_WORDS, words.offsets[documents])
    after = np.minimum(right + _CONTEXT_WORDS, words.offsets[documents + 1]) - right
    starts, lengths = np.stack([first, right], 1).ravel(), np.stack([left - first, after], 1).ravel()
    counts = left - first + after
    return _bags(Ragged(words.values[ranges(starts, lengths)], offsets_of(counts)), vocabulary).sign(), counts


def _relations(pairs: _Pairs, near: Matrix, far: Matrix) -> Columns:
    related = Ragged.of_arrow(pairs.table["related"])
    ids = pairs.table["id_hash"].to_numpy()
    vocabulary = np.union1d(ids, related.values)
    lists = _bags(related, vocabulary)
    points = lists @ _bags(Ragged(ids, np.arange(len(ids) + 1)), vocabulary).T
    linked = Matrix(points + points.T).sign()
    return {
        "near": np.log1p(pairs.dot(near, linked)),
        "far": np.log1p(pairs.dot(far, linked)) / 2,
        "far_share": np.log1p(pairs.dot(far.minimum(1), linked)) / np.log(related.lengths()[pairs.rows] + 2),
        "in_common": np.log1p(pairs.dot(far @ _unit_rows(lists), _unit_rows(lists))),
    }


def _company(pairs: _Pairs, priors: Priors | None, near: Matrix, far: Matrix) -> Columns:
    """How much the labelled passages that name a candidate resemble the mention's surroundings."""
    if priors is None:
        unknown = np.zeros(len(pairs.rows), np.float32)
        return {f"{name}_{measure}": unknown for name in ("near", "far") for measure in ("best", "mean", "share")}
    found = priors.passages_of(pairs.table["id_hash"].to_numpy())
    passages, counts = _bags(found, np.unique(found.values)), np.maximum(found.lengths(), 1)
    telling = sparse.diags_array(counts**-0.5) @ passages
    columns = {}
    for name, neighbours in (("near", near), ("far", far)):
        likeness = Matrix(neighbours.minimum(1) @ telling)
        own = pairs.products(likeness, passages)
        best = row_maxima(own.values, own.offsets)
        columns[f"{name}_best"] = np.log1p(best)
        columns[f"{name}_mean"] = np.log1p(row_sums(own.values, own.owners(), len(best)) / counts[pairs.rows])
        columns[f"{name}_share"] = best / (row_maxima(likeness.data, likeness.indptr)[pairs.owners] + 0.2)
    return columns


def _words(candidates: Candidates, catalog: Catalog, pairs: _Pairs, near: Matrix, far: Matrix) -> Columns:
    text_words = Ragged.of_arrow(pairs.table["text_words"])
    vocabulary = np.unique(text_words.values)
    # The added mass keeps a small knowledge base from making its every word look common.
    frequency = catalog.count(vocabulary) / (catalog.entities + 200)
    rarity = np.clip(np.log(_COMMON_WORD_SHARE * 4 / (frequency + 1e-5)) / 5, 0, 1.5).astype(np.float32)
    texts, names = _bags(text_words, vocabulary, rarity), _bags(Ragged.of_arrow(pairs.table["name_words"]), vocabulary)
    name_lengths = np.maximum(pc.list_value_length(pairs.table["name_words"]).to_numpy(), 1)
    names, topics = Matrix(sparse.diags_array(1 / name_lengths) @ names), _unit_rows(texts)
    around, counts = _context_words(candidates, vocabulary)
    shared = pairs.dot(around, texts.sign())
    names_in_text = {
        "near": np.log1p(pairs.dot(near @ names, texts)),
        "far": np.log1p(pairs.dot((far @ names).minimum(1), texts)),
        "named_by_others": np.log1p(pairs.dot(far @ texts, names)) / 2,
        "topic_near": np.log1p(pairs.dot(near @ topics, topics)),
        "topic_far": 4 * pairs.dot(far @ topics, topics) / (far.sum(axis=1)[pairs.owners] + 1),
    }
    context = {
        "tf_idf": 2 * pairs.dot(around, topics) / np.log(counts[pairs.owners] + 3),
        "rare_words": np.log1p(pairs.dot(around, texts)),
        "dice": 10 * shared / (counts[pairs.owners] + text_words.lengths()[pairs.rows] + 5),
        "words": counts[pairs.owners] / (2 * _CONTEXT_WORDS),
    }
    return named("other_names", names_in_text) | named("context", context)


def document_features(candidates: Candidates, catalog: Catalog, chosen: Ints, belief: Floats) -> Features:
    """For the `chosen` pairs, which the first pass gave the probabilities in `belief`."""
    pairs, count = _Pairs(candidates, chosen), len(candidates.mentions)
    believed = belief >= _BELIEVED
    resolved = _matrix(belief[believed], pairs.owners[believed], pairs.rows[believed], (count, len(pairs.table)))
    by_distance, flat = _neighbours(candidates)
    near, far = by_distance @ resolved, flat @ resolved
    linked, full_names = row_sums(belief, pairs.owners, count), candidates.full_names
    shortened = full_names >= 0
    columns = (
        named("relations", _relations(pairs, near, far))
        | named("company", _company(pairs, candidates.priors, near, far))
        | _words(candidates, catalog, pairs, near, far)
        | named("other_names", {"same_entity": np.log1p(pairs.pick(far))})
        | named("full_name", {"resolves": pairs.pick(resolved, full_names[pairs.owners]) * shortened[pairs.owners]})
    )
    others = flat.sum(axis=1)
    mentions = named("full_name", {"exists": shortened, "is_nil": (1 - linked[full_names]) * shortened}) | named(
        "nil", {"neighbours": np.log1p(others) / 4, "neighbours_unlinked": flat @ (1 - linked) / (others + 3)}
    )
    return Features(columns, mentions)
