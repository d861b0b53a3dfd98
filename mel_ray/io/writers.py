"""Entities and documents as one JSON Lines or Parquet file, which appears whole or not at all."""

import json
from collections.abc import Iterable
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mel_ray.errors import MelRayError
from mel_ray.io.files import compression_of, format_of
from mel_ray.records.columns import Kind
from mel_ray.storage.location import Location

_TEXT, _TEXTS = pa.string(), pa.list_(pa.string())
_MENTION = pa.struct({"start": pa.int64(), "end": pa.int64(), "type": _TEXT, "entity": _TEXT})
_SCHEMAS = {
    "entities": pa.schema({
        "id": _TEXT, "name": _TEXT, "aliases": _TEXTS, "names": pa.map_(_TEXT, _TEXTS), "description": _TEXT,
        "types": _TEXTS, "related": _TEXTS, "popularity": pa.float64(), "sitelinks": pa.map_(_TEXT, _TEXT),
    }),
    "documents": pa.schema({"id": _TEXT, "text": _TEXT, "lang": _TEXT, "mentions": pa.list_(_MENTION)}),
}  # fmt: skip
_ROWS_PER_GROUP = 4096
_CODECS = {"": None, "gz": "gzip", "bz2": "bz2", "zst": "zstd"}
_DEFAULT_FILE_NAME = "records.jsonl.gz"


def check_free(file: Location, overwrite: bool, inputs: Iterable[Location]) -> None:
    """`inputs` are files and folders that the output must not touch, whatever `overwrite` says."""
    for place in inputs:
        if file.real() == place.real():
            raise MelRayError(f"{file} is an input, and would be lost. Write to another file.")
        if file.is_within(place):
            raise MelRayError(f"{file} lies inside {place}, which is read here. Write it elsewhere.")
    if file.is_folder():
        raise MelRayError(f"{file} is a folder. Name a file to write.")
    if file.exists() and not overwrite:
        raise MelRayError(f"{file} exists. Add --overwrite to replace it, or choose another name.")


def _file_for(out: Location) -> Location:
    """A name without an ending is a folder, which gets one file."""
    return out if "." in out.name else out / _DEFAULT_FILE_NAME


def check_output(out: Location, overwrite: bool, inputs: Iterable[Location]) -> None:
    file = _file_for(out)
    if format_of(file) not in ("json", "parquet") or compression_of(file) not in _CODECS:
        raise MelRayError(f"Cannot write {file}: its name must end in .jsonl, .jsonl.gz, .jsonl.zst or .parquet.")
    check_free(file, overwrite, inputs)


def write_records(
    out: Location, kind: Kind, records: Iterable[dict[str, Any]], further: Iterable[pa.Field] = ()
) -> int:
    schema = pa.schema([*_SCHEMAS[kind], *further])
    file = _file_for(out)
    count, remaining = 0, iter(records)
    with file.writing() as path:
        if format_of(file) == "parquet":
            with pq.ParquetWriter(path, schema, compression="zstd") as writer:
                while rows := list(islice(remaining, _ROWS_PER_GROUP)):
                    writer.write_table(pa.Table.from_pylist(rows, schema))
                    count += len(rows)
        else:
            with pa.output_stream(str(path), _CODECS[compression_of(file)], 1 << 20) as lines:
                for count, record in enumerate(remaining, 1):  # noqa: B007
                    lines.write(json.dumps(record, ensure_ascii=False).encode() + b"\n")
    return count
