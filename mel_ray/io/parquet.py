"""Parquet as Spark, pandas and polars write it, in batches of bounded memory."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mel_ray.errors import MelRayError
from mel_ray.io.raw import MAX_RECORD_BYTES, TOO_LARGE, Origin, Record
from mel_ray.records.columns import ReadOptions
from mel_ray.records.fields import header_key
from mel_ray.storage.location import Location

_BATCH_ROWS, _BATCH_BYTES = 256, 32 << 20
_UNNAMED_INDEX = "__index_level_0__"


def plain(value: Any) -> Any:
    """Ids turn into floats in a data frame, and into decimals in a database."""
    if isinstance(value, list):
        return list(map(plain, value))
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else str(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _values(column: pa.Array) -> list[Any]:
    try:
        return list(map(plain, column.to_pylist()))
    except (OverflowError, ValueError):
        # Python has no year 0, and no date that is infinity.
        return column.cast(pa.string()).to_pylist()


def _longest_in_dictionary(stream: IO[bytes], metadata: pq.FileMetaData, group: int, path: str) -> int:
    """A dictionary stores a value once, however many rows hold it. The first row brings all of it."""
    reader = pq.ParquetFile(stream, metadata=metadata, read_dictionary=[path], buffer_size=1 << 20, pre_buffer=False)
    column = next(reader.iter_batches(1, [group], [path])).column(0)
    while not pa.types.is_dictionary(column.type) and column.type.num_fields:
        column = column.field(0) if pa.types.is_struct(column.type) else column.values
    return pc.max(pc.binary_length(column.dictionary)).as_py() or 0 if pa.types.is_dictionary(column.type) else 0


def _row_bytes(stream: IO[bytes], metadata: pq.FileMetaData, group: int, columns: Sequence[str]) -> int:
    """How large a row may be once it is decoded, judged before it is."""
    rows, total = metadata.row_group(group), 0
    for chunk in map(rows.column, range(rows.num_columns)):
        path, size = chunk.path_in_schema, chunk.total_uncompressed_size
        if not any(path == name or path.startswith(f"{name}.") for name in columns):
            continue
        may_be_long = chunk.physical_type == "BYTE_ARRAY" and size * _BATCH_ROWS > _BATCH_BYTES
        if may_be_long and "DELTA_BYTE_ARRAY" in chunk.encodings:
            total += min(size, MAX_RECORD_BYTES)  # Each value may repeat the one before at no cost.
        elif may_be_long and chunk.has_dictionary_page and size // rows.num_rows <= MAX_RECORD_BYTES:
            total += max(size // rows.num_rows, _longest_in_dictionary(stream, metadata, group, path))
        else:
            total += size // rows.num_rows
    return total


def _range_indexes(schema: pa.Schema) -> dict[str, range]:
    """pandas stores an index of evenly spaced numbers in the metadata alone."""
    indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    return {
        index["name"]: range(index["start"], index["stop"], index["step"])
        for index in indexes
        if isinstance(index, dict) and isinstance(index["name"], str)
    }


def _holds_values(kind: pa.DataType) -> bool:
    """Text, numbers and dates can be compared with a document's; vectors, images and structs cannot."""
    if kind.num_fields:
        return not pa.types.is_struct(kind) and kind.field(0).type in (pa.string(), pa.large_string())
    return "binary" not in str(kind)


def parquet_records(file: Location, options: ReadOptions) -> Iterator[Record]:
    """A column that the job does not read is never decoded, and is null."""
    origin, number = Origin.of(file, "records"), 0
    with file.open_seekable() as stream:
        reader = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        metadata, stored = reader.metadata, reader.schema_arrow.names
        has_id = "id" in map(header_key, stored) or "id" in options.columns
        names = {name: "id" if name == _UNNAMED_INDEX and not has_id else name for name in stored}
        used = options.use_of(names.values()).used
        further = [
            field.name for field in reader.schema_arrow if options.kind == "entities" and _holds_values(field.type)
        ]
        columns = [name for name in stored if names[name] in used or name in further]
        indexes = {
            name: ids for name, ids in _range_indexes(reader.schema_arrow).items() if len(ids) == metadata.num_rows
        }
        empty = dict.fromkeys(names.values())
        for group in (n for n in range(metadata.num_row_groups) if metadata.row_group(n).num_rows):
            if (row_bytes := _row_bytes(stream, metadata, group, columns)) > 4 * MAX_RECORD_BYTES:
                raise MelRayError(f"{file} has a record after row {number} that cannot be read: {TOO_LARGE}.")
            for batch in reader.iter_batches(
                max(1, min(_BATCH_ROWS, _BATCH_BYTES // (row_bytes + 1))), [group], columns
            ):
                values = {names[name]: _values(batch[name]) for name in columns}
                for row in range(len(batch)):
                    fields = empty | {name: ids[number] for name, ids in indexes.items()}
                    number += 1
                    yield Record.of(origin, number, fields | {name: cells[row] for name, cells in values.items()})
