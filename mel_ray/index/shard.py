"""One memory-mapped shard. It answers in its own row numbers, and knows nothing of the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mel_ray.compiled import compiled
from mel_ray.data.ragged import Floats, Ints, Ragged
from mel_ray.dense.quantised import Vectors, dequantise
from mel_ray.dense.search import Effort, VectorSearch, best_cosines
from mel_ray.index.shard_writer import ENTITIES
from mel_ray.names.postings import Postings, WeightedTerms, best_entities, offer
from mel_ray.names.similarity import LETTER_FEATURES, compare_letters

NAME_FEATURES = (*LETTER_FEATURES, "spelling_cosine", "name_cosine")
NO_SCORE = -1e9
# Among namesakes the better-known entity comes first; this is too little to overturn a better match.
_BOOST_A_FAME, _MOST_BOOST = 0.0005, 0.019
_MOST_POSTINGS = 200_000
_TIES = 8


class Hits(NamedTuple):
    """The best entities of each query, best first, padded with -1."""

    entities: Ints
    scores: Floats

    @classmethod
    def empty(cls, queries: int, k: int) -> "Hits":
        return cls(np.full((queries, k), -1, np.int64), np.full((queries, k), NO_SCORE, np.float32))


@dataclass(frozen=True, kw_only=True)
class Surfaces:
    """Distinct mention texts, as shards compare them."""

    letters: Ragged
    exact: Ints
    scripts: NDArray[np.uint8]
    word_rarity: Ragged
    spellings: Vectors
    names: Vectors | None


class TermQuery(NamedTuple):
    terms: WeightedTerms
    sizes: Floats
    """Letters in each query, to favour names that are not much longer; 0 ignores length."""
    k: int


class VectorQuery(NamedTuple):
    kind: str
    vectors: Vectors
    k: int


@compiled
def _best_owners(rows: Ints, cosines: Floats, owners: NDArray[np.int32], boosts: Floats, hits: Hits) -> None:
    for query in range(len(rows)):
        for place in range(rows.shape[1]):
            # A zero vector stands for text that the model cannot read.
            if rows[query, place] >= 0 and cosines[query, place] != 0:
                entity = owners[rows[query, place]]
                if boosts[entity] >= 0:
                    offer(hits.entities[query], hits.scores[query], entity, cosines[query, place] + boosts[entity])


class Shard:
    def __init__(self, folder: Path, entry: Mapping[str, Any], removed: Ints) -> None:
        self._arrays = {file.stem: np.asarray(np.load(file, mmap_mode="r")) for file in folder.glob("*.npy")}
        self._table = pa.ipc.open_file(pa.memory_map(str(folder / ENTITIES))).read_all()
        self._postings = Postings(*(self._arrays[f"postings_{key}"] for key in Postings._fields))
        self._searches = {
            kind: VectorSearch(folder / f"{kind}.faiss", self._arrays[kind], Effort.of(how))
            for kind, how in entry["search"].items()
        }
        self._boosts = np.minimum(self._table["fame"].to_numpy() * np.float32(_BOOST_A_FAME), np.float32(_MOST_BOOST))
        self._boosts[removed] = -1
        self._removed = len(removed)

    def hide(self, id_hashes: Ints) -> None:
        rows = self.find(id_hashes)
        self._boosts[rows[rows >= 0]] = -1
        self._removed += int((rows >= 0).sum())

    def count(self, terms: Ints) -> Ints:
        return self._postings.locate(terms)[1]

    def search(self, queries: Sequence[TermQuery | VectorQuery]) -> list[Hits]:
        return [self._by_terms(one) if isinstance(one, TermQuery) else self._by_vectors(one) for one in queries]

    def _by_terms(self, query: TermQuery) -> Hits:
        (terms, weights), arrays = query.terms, self._arrays
        starts, counts = self._postings.locate(terms.values)
        hits = Hits.empty(len(query.sizes), query.k)
        best_entities(
            terms.offsets, starts, np.minimum(counts, _MOST_POSTINGS), weights, self._postings.rows,
            arrays["name_entities"], arrays["name_sizes"], query.sizes, self._boosts, *hits,
        )  # fmt: skip
        return hits

    def _by_vectors(self, query: VectorQuery) -> Hits:
        # More than k, since an entity has several vectors, namesakes tie, and some may have been removed.
        wanted = 2 * query.k + _TIES + min(self._removed, query.k)
        rows, cosines = self._searches[query.kind].search(query.vectors, wanted)
        of_entities = query.kind == "entities"
        owners = np.arange(len(self._table), dtype=np.int32) if of_entities else self._arrays["vector_entities"]
        hits = Hits.empty(len(rows), query.k)
        _best_owners(rows, cosines, owners, self._boosts, hits)
        return hits

    def compare(self, rows: Ints, queries: Ints, surfaces: Surfaces) -> Floats:
        arrays = self._arrays
        features = np.zeros((len(rows), len(NAME_FEATURES)), np.float32)
        compare_letters(
            queries, rows, *surfaces.letters, surfaces.exact, surfaces.scripts, *surfaces.word_rarity,
            arrays["entity_names"], arrays["name_letters"], arrays["name_offsets"], arrays["name_exact"],
            arrays["name_scripts"], arrays["name_flags"], arrays["name_votes"], features,
        )  # fmt: skip
        bounds = arrays["entity_vectors"][rows], arrays["entity_vectors"][rows + 1]
        features[:, -2] = best_cosines(surfaces.spellings, queries, arrays["spellings"], *bounds)
        if surfaces.names is not None:
            features[:, -1] = best_cosines(surfaces.names, queries, arrays["names"], *bounds)
        return features

    def context_cosines(self, rows: Ints, queries: Ints, vectors: Sequence[Vectors]) -> Floats:
        """Of each kind of vector with the entity's; then of the last, leaving out what the name alone explains."""
        entities, names, firsts = self._arrays["entities"], self._arrays["names"], self._arrays["entity_vectors"][rows]
        cosines = [best_cosines(one, queries, entities, rows, rows + 1) for one in vectors]
        ours = best_cosines(vectors[-1], queries, names, firsts, firsts + 1)
        theirs = best_cosines(dequantise(entities[rows]), np.arange(len(rows)), names, firsts, firsts + 1)
        partial = (cosines[-1] - ours * theirs) / np.sqrt(np.maximum((1 - ours**2) * (1 - theirs**2), 0.02))
        return np.stack([*cosines, partial], 1)

    def describe(self, rows: Ints, columns: Sequence[str]) -> pa.Table:
        return self._table.select(columns).take(rows)

    def find(self, id_hashes: Ints) -> Ints:
        """The row of each id, or -1."""
        known = self._arrays["id_hashes"]
        places = np.minimum(np.searchsorted(known, id_hashes), len(known) - 1)
        rows = self._arrays["id_order"][places]
        return np.where((known[places] == id_hashes) & (self._boosts[rows] >= 0), rows, -1)
