"""Building one shard: an immutable folder of flat arrays and FAISS indexes."""

import tempfile
from collections.abc import Container, Iterable, Iterator, Sequence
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

    def read(self, by_context: bool) -> tuple[pa.Table, dict[str, Codes]]:
        table = read_table(self.table)
        codes = {kind: read_codes(file) for kind, file in self.vectors.items()}
        firsts = offsets_of(pc.list_value_length(table["main_names"]).to_numpy())
        if "entities" in codes:
            texts, codes["entities"] = codes["entities"], codes["names"][firsts[:-1]]
            codes["entities"][has_own_vector(table, by_context)] = texts
        bounds = {"entities": slice(self.start, self.end)}
        names = slice(firsts[self.start], firsts[self.end])
        return table[bounds["entities"]], {kind: rows[bounds.get(kind, names)] for kind, rows in codes.items()}


@dataclass(frozen=True, kw_only=True)
class ShardPlan:
    folder: Location
    slices: Sequence[Slice]
    compressed: bool
    searched: Sequence[str]
    """The kinds of vector that get a FAISS index."""
    shared: bool
    """Whether that is one index for all shards, and not its own."""

    def read(self) -> tuple[pa.Table, Iterator[tuple[str, Codes]]]:
        """The codes are joined one kind at a time, to spare memory."""
        tables, codes = zip(*(piece.read("entities" in self.searched) for piece in self.slices), strict=True)
        joined = ((kind, np.concatenate([of_slice.pop(kind) for of_slice in codes])) for kind in list(codes[0]))
        return pa.concat_tables(tables), joined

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
    table, codes = plan.read()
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
