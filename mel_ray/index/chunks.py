"""From entity records to the columns that a shard is built from, a chunk at a time."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mel_ray.hashes import text_hashes
from mel_ray.io.raw import Record, Reject, parse_records
from mel_ray.names.forms import Form, forms_of
from mel_ray.names.terms import FoldedTexts
from mel_ray.names.values import value_terms
from mel_ray.process import without_gc
from mel_ray.ragged import Flags, Ints, Ragged, offsets_of
from mel_ray.records.columns import ReadOptions
from mel_ray.records.entities import Entity, has_unreadable_popularity, parse_entity
from mel_ray.records.fields import without_float_ending
from mel_ray.storage.location import Location
from mel_ray.storage.manifests import fingerprint

_TEXT_CHARACTERS = 1000
_MAX_RELATED = 256
FURTHER = pa.large_list(pa.struct({"column": pa.string(), "values": pa.list_(pa.string())}))
_FORM = pa.struct(zip(Form._fields, (pa.string(), pa.string(), pa.uint8(), pa.uint8(), pa.int32()), strict=True))


@dataclass(frozen=True, kw_only=True)
class EntityChunk:
    """A chunk of entities that is ready in `table`."""

    order: tuple[str, int]
    table: Location
    ids: Ints
    """Hashes."""
    records: Ints
    vectors: int
    rejects: list[Reject]
    columns: set[str]
    further: set[str]
    unreadable_popularities: int


def _log_popularity(entity: Entity) -> float:
    """Without a popularity, how much the knowledge base says about an entity stands in for it."""
    return math.log1p(len(entity.all_names()) + len(entity.related) if entity.popularity is None else entity.popularity)


def _related(entity: Entity) -> list[str]:
    """An id such as "90.0" counts both as it is and as "90"."""
    ids = list(dict.fromkeys(entity.related))[:_MAX_RELATED]
    return list(dict.fromkeys([*ids, *map(without_float_ending, ids)]))


def _distinct(rows: Ragged) -> Ragged:
    row_index = rows.row_index()
    order = np.lexsort((rows.values, row_index))
    values, fresh = rows.values[order], np.ones(len(order), bool)
    fresh[1:] = (values[1:] != values[:-1]) | (row_index[1:] != row_index[:-1])
    return Ragged(values[fresh], offsets_of(np.bincount(row_index[fresh], minlength=len(rows.offsets) - 1)))


def _hash_lists(lists: list[list[str]]) -> pa.Array:
    return Ragged(text_hashes(item for items in lists for item in items), offsets_of(list(map(len, lists)))).to_arrow()


def _value_terms(entity: Entity) -> list[int]:
    values = entity.further | {"id": [entity.id]}
    return [term for column, texts in values.items() for term in value_terms(column, texts)]


def with_all_columns(table: pa.Table) -> pa.Table:
    """A shard of format version 1 lacks the last three."""
    if "update" in table.column_names:
        return table
    empty = Ragged(np.empty(0, np.int64), np.zeros(len(table) + 1, np.int64)).to_arrow()
    table = table.append_column("further", pa.nulls(len(table), FURTHER)).append_column("same_as", empty)
    return table.append_column("update", pa.array(np.zeros(len(table), np.int32)))


def entity_table(entities: list[Entity], update: int) -> pa.Table:
    """`update` is the number of the index's update that adds them, or 0."""
    texts = [entity.text()[:_TEXT_CHARACTERS] for entity in entities]
    main_names = [entity.main_names() for entity in entities]
    about = [text.replace(names[0], " ") for text, names in zip(texts, main_names, strict=True)]
    return pa.table({
        "id": pa.array([entity.id for entity in entities], pa.large_string()),
        "id_hash": text_hashes(entity.id for entity in entities),
        "content_hash": text_hashes(fingerprint(entity.fields()) for entity in entities),
        "name": pa.array([entity.name for entity in entities], pa.large_string()),
        "text": pa.array(texts, pa.large_string()),
        "fame": np.array(list(map(_log_popularity, entities)), np.float32),
        "described": pa.array([bool(entity.description) for entity in entities], pa.bool_()),
        "types": pa.array([entity.types[:8] for entity in entities], pa.large_list(pa.large_string())),
        "related": _hash_lists([_related(entity) for entity in entities]),
        "name_words": _distinct(FoldedTexts.of([names[0] for names in main_names]).words()).to_arrow(),
        "text_words": _distinct(FoldedTexts.of(about).words()).to_arrow(),
        "further": pa.array([list(entity.further.items()) for entity in entities], FURTHER),
        "same_as": _hash_lists([entity.same_as for entity in entities]),
        "update": np.full(len(entities), update, np.int32),
        "value_terms": pa.array(list(map(_value_terms, entities)), pa.large_list(pa.int64())),
        "forms": pa.array(list(map(forms_of, entities)), pa.large_list(_FORM)),
        "main_names": pa.array(main_names, pa.large_list(pa.large_string())),
    })  # fmt: skip


def has_own_vector(table: pa.Table, by_context: bool) -> Flags:
    """The other entities take their name's. Only a trained encoder compares a context with an undescribed one."""
    return pc.not_equal(table["text"], table["name"]).to_numpy() & (table["described"].to_numpy() | by_context)


def vector_count(table: pa.Table) -> int:
    return len(table["main_names"].combine_chunks().flatten())


def write_table(table: pa.Table, file: Path) -> None:
    with file.open("wb") as sink, pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table.combine_chunks())


def read_table(file: Location) -> pa.Table:
    return pa.ipc.open_file(pa.py_buffer(file.read_bytes())).read_all()


@without_gc()
def prepare_chunk(records: list[Record], options: ReadOptions, work: Location, update: int) -> EntityChunk:
    columns: set[str] = set()
    parsed, rejects = parse_records(
        records, lambda fields: (parse_entity(fields), has_unreadable_popularity(fields)), options, columns
    )
    table = entity_table([entity for _, (entity, _) in parsed], update)
    order = (records[0].origin.file, records[0].number)
    file = work / "entities" / f"{fingerprint(order)}.arrow"
    with file.writing() as path:
        write_table(table, path)
    return EntityChunk(
        order=order,
        table=file,
        ids=table["id_hash"].to_numpy(),
        records=np.array([record.number for record, _ in parsed], np.int64),
        vectors=vector_count(table),
        rejects=rejects,
        columns=columns,
        further={column for _, (entity, _) in parsed for column in entity.further},
        unreadable_popularities=sum(unreadable for _, (_, unreadable) in parsed),
    )
