"""Building one shard: an immutable folder of flat arrays and FAISS indexes."""

import tempfile
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mel_ray.errors import MelRayError
from mel_ray.index.chunks import has_own_vector, read_table, write_table
from mel_ray.index.manifest import ENTITIES, CompressedSearch, ExactSearch, ShardEntry
from mel_ray.index.postings import Postings
from mel_ray.index.vectors.quantised import Codes, read_codes
from mel_ray.index.vectors.writer import write_index
from mel_ray.names import terms
from mel_ray.ragged import Ints, Ragged, offsets_of
from mel_ray.storage.location import Location

_NAMES_AT_ONCE = 200_000
_BYTES_PER_PROCESS, BYTES_PER_ENTITY = 1 << 29, 7 << 10


@dataclass(frozen=True)
class Slice:
    """Some of a chunk's entities."""

    table: Location
    vectors: dict[str, Location]
    start: int
    end: int
    is_whole: bool

    def codes(self, kind: str, by_context: bool) -> Codes:
        codes = read_codes(self.vectors[kind])
        if self.is_whole and kind != "entities":
            return codes
        table = read_table(self.table)
        firsts = offsets_of(pc.list_value_length(table["main_names"]).to_numpy())
        if kind != "entities":
            return codes[firsts[self.start] : firsts[self.end]]
        of_entities = read_codes(self.vectors["names"])[firsts[:-1]]
        of_entities[has_own_vector(table, by_context)] = codes
        return of_entities[self.start : self.end]


@dataclass(frozen=True, kw_only=True)
class ShardPlan:
    folder: Location
    slices: Sequence[Slice]
    compressed: bool
    searched: Sequence[str]
    """The kinds of vector that get a FAISS index."""
    shared: bool
    """Whether that is one index for all shards, and not its own."""

    def table(self) -> pa.Table:
        return pa.concat_tables(read_table(piece.table)[piece.start : piece.end] for piece in self.slices)

    def codes(self, kind: str) -> Codes:
        return np.concatenate([piece.codes(kind, "entities" in self.searched) for piece in self.slices])

    @property
    def entities(self) -> int:
        return sum(piece.end - piece.start for piece in self.slices)

    @property
    def memory(self) -> int:
        """About the most that building it takes, for entities with a few names each."""
        return _BYTES_PER_PROCESS + BYTES_PER_ENTITY * self.entities


def _name_arrays(table: pa.Table) -> dict[str, NDArray[Any]]:
    forms = table["forms"].combine_chunks()
    flat, entity_names = forms.flatten(), offsets_of(pc.list_value_length(forms).to_numpy())
    postings: list[tuple[Ints, Ints]] = []
    exact, letters = [], []
    for first in range(0, len(flat), _NAMES_AT_ONCE):
        natives, romans = (flat.field(key)[first : first + _NAMES_AT_ONCE].to_pylist() for key in ("native", "roman"))
        exact.append(terms.whole_terms(natives))
        letters.append(np.frombuffer("".join(romans).encode(), np.uint8))
        postings.append((exact[-1], first + np.arange(len(natives))))
        for found in (terms.variants(romans, of_entities=True), terms.grams(natives, romans), terms.name_words(romans)):
            postings.append((found.values, (first + found.row_index()).astype(np.int32)))
    # What belongs to a whole entity is filed under its first name.
    for found in (Ragged.of_arrow(table[column]) for column in ("text_words", "value_terms")):
        postings.append((found.values, entity_names[found.row_index()]))
    lengths = pc.binary_length(flat.field("roman")).to_numpy()
    return {f"postings_{key}": value for key, value in Postings.build(postings)._asdict().items()} | {
        "entity_names": entity_names,
        "name_letters": np.concatenate(letters),
        "name_offsets": offsets_of(lengths),
        "name_sizes": lengths.astype(np.uint8),
        "name_exact": np.concatenate(exact),
        "name_scripts": flat.field("script").to_numpy(),
        "name_flags": flat.field("flags").to_numpy(),
        "name_votes": np.minimum(flat.field("votes").to_numpy(), 255).astype(np.uint8),
    }


class ShardContent(NamedTuple):
    table: pa.Table
    arrays: dict[str, NDArray[Any]]
    """Those of the names, and `entity_vectors`."""
    codes: Iterable[tuple[str, Codes]]
    """By kind, made one at a time to spare memory."""


def _content(plan: ShardPlan) -> ShardContent:
    table, codes = plan.table(), ((kind, plan.codes(kind)) for kind in plan.slices[0].vectors)
    arrays = _name_arrays(table) | {"entity_vectors": offsets_of(pc.list_value_length(table["main_names"]).to_numpy())}
    return ShardContent(table.drop_columns(["forms", "main_names", "value_terms"]), arrays, codes)


def _write_files(
    content: ShardContent, folder: Path, compressed: bool, searched: Container[str]
) -> dict[str, ExactSearch | CompressedSearch]:
    table, arrays, search = content.table, content.arrays, {}
    hashes, entities = table["id_hash"].to_numpy(), np.arange(len(table), dtype=np.int32)
    derived: dict[str, NDArray[Any]] = {
        "name_entities": np.repeat(entities, np.diff(arrays["entity_names"])),
        "vector_entities": np.repeat(entities, np.diff(arrays["entity_vectors"])),
        "id_order": np.argsort(hashes),
        "id_hashes": np.sort(hashes),
    }
    for name, array in (arrays | derived).items():
        np.save(folder / f"{name}.npy", array)
    write_table(table, folder / ENTITIES)
    for kind, codes in content.codes:
        np.save(folder / f"{kind}.npy", codes)
        if kind in searched:
            search[kind] = write_index(codes, folder / f"{kind}.faiss", compressed)
    return search


def store_shard(content: ShardContent, folder: Location, compressed: bool, searched: Container[str]) -> ShardEntry:
    with tempfile.TemporaryDirectory() as scratch:
        try:
            search = _write_files(content, Path(scratch), compressed, searched)
        except (OSError, RuntimeError) as error:
            raise MelRayError(f"Cannot build a shard in {scratch}: {error}. TMPDIR names another place.") from None
        files, names = Location.of(scratch), len(content.arrays["name_exact"])
        files.copy_folder_to(folder)
        return ShardEntry(
            name=folder.name, entities=len(content.table), names=names, search=search, files=files.file_sizes()
        )


def write_shard(plan: ShardPlan) -> ShardEntry:
    return store_shard(_content(plan), plan.folder, plan.compressed, () if plan.shared else plan.searched)
