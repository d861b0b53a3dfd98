"""One memory-mapped shard. It answers in its own row numbers, and knows nothing of the others."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mel_ray.compiled import compiled
from mel_ray.index.chunks import with_all_columns
from mel_ray.index.manifest import ENTITIES, ShardEntry
from mel_ray.index.postings import Postings, WeightedTerms, best_entities, offer, share_of_terms
from mel_ray.index.vectors.quantised import Codes, Vectors, dequantise
from mel_ray.index.vectors.search import VectorSearch, best_cosines
from mel_ray.names.keys import SCRIPTS
from mel_ray.names.overlap import OVERLAP_FEATURES, Texts, compare_overlap
from mel_ray.names.similarity import LETTER_FEATURES, compare_letters
from mel_ray.names.tokens import Rarity, document_frequencies
from mel_ray.ragged import Flags, Floats, Ints, Ragged

NAME_FEATURES = (*LETTER_FEATURES, *OVERLAP_FEATURES, "han_differs", "spelling_cosine", "name_cosine")
_NAME_RECORD = np.dtype([(name, np.float32) for name in NAME_FEATURES])
NO_SCORE = -1e9
# Popularity breaks ties among namesakes. The boost is too small to overturn a better match.
_BOOST_PER_LOG_POPULARITY, _MAX_BOOST = 0.0005, 0.019
_MAX_POSTINGS = 200_000
_TIES = 8


class Hits(NamedTuple):
    """The best entities of each query, best first, padded with -1."""

    entities: Ints
    scores: Floats

    @classmethod
    def empty(cls, queries: int, k: int) -> "Hits":
        return cls(np.full((queries, k), -1, np.int64), np.full((queries, k), NO_SCORE, np.float32))

    @classmethod
    def best_of(cls, entities: Ints, scores: Floats, k: int) -> "Hits":
        """From a row of candidates for each query, which may repeat an entity or have -1."""
        _offer_all(entities, scores, hits := cls.empty(len(entities), k))
        return hits


@dataclass(frozen=True, kw_only=True)
class SurfaceArrays:
    """Distinct mention texts, as shards compare them."""

    letters: Ragged
    exact: Ints
    scripts: NDArray[np.uint8]
    word_rarity: Ragged
    whole_letters: Ragged
    """Of all of a long mention, where `letters` has its start."""
    han: Ragged
    rarity: Rarity
    spellings: Vectors
    names: Vectors | None


class TermQuery(NamedTuple):
    terms: WeightedTerms
    sizes: Floats
    """Letters in each query, to favour names that are not much longer; 0 ignores length."""
    k: int

    @classmethod
    def of_single_terms(cls, terms: Ints, k: int) -> "TermQuery":
        ones = np.ones(len(terms), np.float32)
        return cls(WeightedTerms(Ragged(terms, np.arange(len(terms) + 1)), ones), 0 * ones, k)


class VectorQuery(NamedTuple):
    kind: str
    vectors: Vectors
    k: int

    def rows_wanted(self, removed: int) -> int:
        """More than k, since an entity has several vectors, namesakes tie, and some may have been removed."""
        return 2 * self.k + _TIES + min(removed, self.k)


@compiled
def _offer_all(entities: Ints, scores: Floats, hits: Hits) -> None:
    for query in range(len(entities)):
        best, highest = hits.entities[query], hits.scores[query]
        for position in range(entities.shape[1]):
            if entities[query, position] >= 0 and scores[query, position] >= highest[-1]:
                offer(best, highest, entities[query, position], scores[query, position])


def _mapped(file: Path) -> pa.Buffer:
    """Arrow's map outlives its file descriptor. NumPy's would hold one open for each array of each shard."""
    with pa.memory_map(str(file)) as mapped:
        return mapped.read_buffer()


def _mapped_array(file: Path) -> NDArray[Any]:
    about = np.load(file, mmap_mode="r")
    return np.ndarray(about.shape, about.dtype, _mapped(file), about.offset, about.strides)


class Shard:
    def __init__(self, folder: Path, entry: ShardEntry, removed: Ints) -> None:
        self.folder = folder
        self.arrays = {file.stem: _mapped_array(file) for file in folder.glob("*.npy")}
        self.table = with_all_columns(pa.ipc.open_file(_mapped(folder / ENTITIES)).read_all())
        self._postings = Postings(*(self.arrays[f"postings_{key}"] for key in Postings._fields))
        self._searches = {
            kind: VectorSearch(folder / f"{kind}.faiss", search.params, (folder / f"{kind}.npy",))
            for kind, search in entry.search.items()
        }
        self._boosts = np.minimum(
            self.table["fame"].to_numpy() * np.float32(_BOOST_PER_LOG_POPULARITY), np.float32(_MAX_BOOST)
        )
        self._boosts[removed] = -1
        self._removed = len(removed)

    @property
    def live(self) -> Flags:
        return self._boosts >= 0

    def hide(self, id_hashes: Ints) -> None:
        rows = self.find(id_hashes)
        self._boosts[rows[rows >= 0]] = -1
        self._removed += int((rows >= 0).sum())

    def removed(self) -> int:
        return self._removed

    def count(self, terms: Ints) -> Ints:
        return self._postings.locate(terms)[1]

    def _first_row_after(self, update: int) -> int:
        """Updates append, and merges keep the order."""
        return int(np.searchsorted(self.table["update"].to_numpy(), update, "right"))

    def has_terms_since(self, terms: Ints, update: int) -> Flags:
        """Whether an entity of a later update has each term."""
        if (first := self._first_row_after(update)) == len(self.table):
            return np.zeros(len(terms), bool)
        starts, counts = self._postings.locate(terms)
        return (counts > 0) & (self._postings.rows[starts + counts - 1] >= self.arrays["entity_names"][first])

    def name_codes_since(self, kind: str, update: int) -> Codes:
        return self.arrays[kind][self.arrays["entity_vectors"][self._first_row_after(update)] :].copy()

    def replacing(self) -> tuple[Ints, Ints]:
        """The hashes of the ids in `same_as`, and the row that lists each."""
        listed = Ragged.of_arrow(self.table["same_as"])
        live = self.live[rows := listed.row_index()]
        return listed.values[live], rows[live]

    def namesakes_with_values(self, names: Ints, values: Ragged, k: int) -> Hits:
        """For each exact term, the entities of that name with the most of its row of value terms."""
        hits, rows, arrays = Hits.empty(len(names), k), self._postings.rows, self.arrays
        starts, counts = self._postings.locate(values.values)
        for query, (start, count) in enumerate(zip(*self._postings.locate(names), strict=True)):
            entities = np.unique(arrays["name_entities"][rows[start : start + count]])
            entities = entities[self._boosts[entities] >= 0]
            filed, scores = arrays["entity_names"][entities].astype(rows.dtype), np.zeros(len(entities))
            for term in range(*values.offsets[query : query + 2]):
                listed = rows[starts[term] : starts[term] + counts[term]]
                scores += np.searchsorted(listed, filed, "right") - np.searchsorted(listed, filed)
            best = np.argsort(-(ranked := scores + self._boosts[entities]), kind="stable")[: min(k, (scores > 0).sum())]
            hits.entities[query, : len(best)], hits.scores[query, : len(best)] = entities[best], ranked[best]
        return hits

    def search(self, queries: Sequence[TermQuery | VectorQuery]) -> list[Hits]:
        return [self._by_terms(query) if isinstance(query, TermQuery) else self._by_vectors(query) for query in queries]

    def _by_terms(self, query: TermQuery) -> Hits:
        (terms, weights), arrays = query.terms, self.arrays
        starts, counts = self._postings.locate(terms.values)
        hits = Hits.empty(len(query.sizes), query.k)
        best_entities(
            terms.offsets, starts, np.minimum(counts, _MAX_POSTINGS), weights, self._postings.rows,
            arrays["name_entities"], arrays["name_sizes"], query.sizes, self._boosts, *hits,
        )  # fmt: skip
        return hits

    def _by_vectors(self, query: VectorQuery) -> Hits:
        if not self._searches:
            return Hits.empty(len(query.vectors), query.k)
        rows = self._searches[query.kind].search(query.vectors, query.rows_wanted(self._removed))
        entities, scores, found = np.full(rows.shape, -1), np.zeros(rows.shape, np.float32), rows >= 0
        entities[found], scores[found] = self.rescore(rows[found], found.nonzero()[0], query)
        return Hits.best_of(entities, scores, query.k)

    def rescore(self, rows: Ints, queries: Ints, query: VectorQuery) -> tuple[Ints, Floats]:
        """For pairs of a vector's row and a query: the entity, or -1 if it is no hit, and its exact score."""
        cosines = best_cosines(query.vectors, queries, self.arrays[query.kind], rows, rows + 1)
        entities = rows if query.kind == "entities" else self.arrays["vector_entities"][rows].astype(np.int64)
        boosts = self._boosts[entities]
        # A zero vector stands for text that the model cannot encode.
        return np.where((cosines != 0) & (boosts >= 0), entities, -1), cosines + boosts

    def compare(self, rows: Ints, queries: Ints, surfaces: SurfaceArrays) -> Floats:
        arrays = self.arrays
        features = np.zeros(len(rows), _NAME_RECORD)
        compare_letters(
            queries, rows, *surfaces.letters, surfaces.exact, surfaces.scripts, *surfaces.word_rarity,
            arrays["entity_names"], arrays["name_letters"], arrays["name_offsets"], arrays["name_exact"],
            arrays["name_scripts"], arrays["name_flags"], arrays["name_votes"], features,
        )  # fmt: skip
        mentions = Texts(*surfaces.whole_letters, surfaces.exact)
        names = Texts(arrays["name_letters"], arrays["name_offsets"], arrays["name_exact"])
        best = compare_overlap(queries, rows, mentions, names, arrays["entity_names"], surfaces.rarity, features)
        han = share_of_terms(
            queries, best, surfaces.han.offsets, *self._postings.locate(surfaces.han.values), self._postings.rows
        )
        features["han_differs"] = (1 - han) * (arrays["name_scripts"][best] == SCRIPTS.index("CJK"))
        bounds = arrays["entity_vectors"][rows], arrays["entity_vectors"][rows + 1]
        features["spelling_cosine"] = best_cosines(surfaces.spellings, queries, arrays["spellings"], *bounds)
        if surfaces.names is not None:
            features["name_cosine"] = best_cosines(surfaces.names, queries, arrays["names"], *bounds)
        return features.view(np.float32).reshape(-1, len(NAME_FEATURES))

    def context_cosines(self, rows: Ints, queries: Ints, spans: Vectors, windows: Vectors) -> Floats:
        """With the entity's vector: the span's cosine, the window's, and the window's partial correlation.

        The last controls for the entity's name, so that a window is not close merely because it holds that name.
        """
        entities, names, firsts = self.arrays["entities"], self.arrays["names"], self.arrays["entity_vectors"][rows]
        span, window = (best_cosines(vectors, queries, entities, rows, rows + 1) for vectors in (spans, windows))
        window_name = best_cosines(windows, queries, names, firsts, firsts + 1)
        entity_name = best_cosines(dequantise(entities[rows]), np.arange(len(rows)), names, firsts, firsts + 1)
        unexplained = np.maximum((1 - window_name**2) * (1 - entity_name**2), 0.02)
        return np.stack([span, window, (window - window_name * entity_name) / np.sqrt(unexplained)], 1)

    def name_vectors(self, rows: Ints) -> Vectors:
        """Of these entities' own names."""
        return dequantise(self.arrays["names"][self.arrays["entity_vectors"][rows]])

    def document_frequencies(self) -> NDArray[np.int32]:
        return document_frequencies(*(self.arrays[key] for key in ("name_letters", "name_offsets", "entity_names")))

    def sample(self, count: int) -> tuple[Ints, Vectors, Vectors]:
        """The entities with the lowest id hashes: those, their names' vectors, and their own."""
        arrays, rows = self.arrays, self.arrays["id_order"][: count + self._removed]
        rows = rows[self._boosts[rows] >= 0][:count]
        return self.table["id_hash"].to_numpy()[rows], self.name_vectors(rows), dequantise(arrays["entities"][rows])

    def describe(self, rows: Ints, columns: Sequence[str]) -> pa.Table:
        return self.table.select(columns).take(rows)

    def find(self, id_hashes: Ints) -> Ints:
        """The row of each id, or -1."""
        known = self.arrays["id_hashes"]
        positions = np.minimum(np.searchsorted(known, id_hashes), len(known) - 1)
        rows = self.arrays["id_order"][positions]
        return np.where((known[positions] == id_hashes) & (self._boosts[rows] >= 0), rows, -1)
