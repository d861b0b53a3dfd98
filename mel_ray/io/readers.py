"""From the files that users name to raw records."""

import bz2
import codecs
import gzip
import io
import logging
import lzma
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import IO, Any, Literal

import pyarrow as pa
import pyarrow.parquet as pq

from mel_ray.errors import MelRayError
from mel_ray.io import tables
from mel_ray.io.raw import ENCODING_ADVICE, MAX_RECORD_BYTES, Parsed, ReadOptions, Record, chunked, parse_records
from mel_ray.records.documents import Document, parse_document
from mel_ray.records.entities import Entity, parse_entity
from mel_ray.storage.location import Location, fixed_folder, is_hidden, match_glob

log = logging.getLogger(__name__)

Kind = Literal["documents", "entities"]

_FORMATS = {
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "json": "jsonl",
    "parquet": "parquet",
    "csv": "table",
    "tsv": "table",
    "txt": "text",
}
_COMPRESSIONS = ("gz", "bz2", "xz", "zst")
DECOMPRESSION_ERRORS = (EOFError, OSError, zlib.error, lzma.LZMAError)


def _suffixes(file: Location) -> tuple[str, str]:
    stem, _, last = file.name.lower().rpartition(".")
    return (stem.rpartition(".")[2], last) if last in _COMPRESSIONS else (last, "")


def format_of(file: Location) -> str | None:
    return _FORMATS.get(_suffixes(file)[0])


def compression_of(file: Location) -> str:
    return _suffixes(file)[1]


def find_files(inputs: Iterable[str], kind: Kind) -> list[Location]:
    """Expands files, folders and globs. A file that is named twice is read once."""
    found = (file for place in map(Location.of, inputs) for file in _files_of(place, kind))
    return told_apart(list(dict.fromkeys(found)))


def told_apart(files: list[Location], earlier: Sequence[Location] = ()) -> list[Location]:
    """A file's `found_as` goes into its documents' ids, so no two may have the same."""
    if len({file.found_as for file in files} - {file.found_as for file in earlier}) == len(files):
        return files
    return _named_below(os.path.commonpath([file.path.lstrip("/") for file in (*files, *earlier)]), files)


def _named_below(folder: str, files: list[Location]) -> list[Location]:
    return [
        replace(file, found_as=file.path.lstrip("/").removeprefix(folder.lstrip("/")).lstrip("/")) for file in files
    ]


def _files_of(place: Location, kind: Kind) -> list[Location]:
    if not (matches := [place] if place.exists() else match_glob(place)):
        raise MelRayError(f"No file matches {place}. Check the path.")
    files: list[Location] = []
    others: list[Location] = []
    for match in matches:
        if match.is_folder():
            unread = (None, "text") if kind == "entities" else (None,)
            for file in (match / name for name in match.file_sizes() if not is_hidden(name)):
                (others if format_of(file) in unread else files).append(file)
        elif match != place or format_of(match):
            (files if format_of(match) else others).append(match)
        else:
            raise MelRayError(
                f"Cannot tell the format of {match}. Save it as JSON Lines, Parquet, CSV, TSV or text, with a "
                f"name that ends in .{', .'.join(_FORMATS)}, and .{', .'.join(_COMPRESSIONS)} if compressed."
            )
    if not files:
        raise MelRayError(f"{place} holds no file whose name ends in .{', .'.join(_FORMATS)}.")
    if others:
        log.warning("Passed over %d file(s) whose ending is not one for %s, such as %s.", len(others), kind, others[0])
    return _named_below((place if matches == [place] and place.is_folder() else fixed_folder(place)).path, files)


@contextmanager
def open_bytes(file: Location) -> Iterator[IO[bytes]]:
    """The file's content, decompressed according to its name."""
    compression = compression_of(file)
    with file.open_stream() as stored:
        if compression == "zst":
            yield io.BufferedReader(pa.CompressedInputStream(stored, "zstd"))
        elif compression:
            with {"gz": gzip, "bz2": bz2, "xz": lzma}[compression].open(stored) as stream:
                yield stream
        else:
            yield io.BufferedReader(stored, 1 << 20)


def _codec(options: ReadOptions) -> str:
    return "utf-8-sig" if codecs.lookup(options.encoding).name == "utf-8" else options.encoding


def read_lines(file: Location, options: ReadOptions) -> Iterator[str]:
    if not file.exists():
        raise MelRayError(f"{file} does not exist. Check the path.")
    try:
        with open_bytes(file) as stream:
            yield from io.TextIOWrapper(stream, _codec(options))
    except UnicodeError as error:
        raise MelRayError(f"{file} is not {options.encoding} text ({error}). {ENCODING_ADVICE}.") from None


def _json_lines(file: Location, text: IO[str]) -> Iterator[Record]:
    for number, line in enumerate(iter(partial(text.readline, MAX_RECORD_BYTES), ""), 1):
        if number == 1 and line.strip() == "[":
            raise MelRayError(
                f"{file} is one JSON array. Save it as JSON Lines, with one object a line: `jq -c '.[]'` does."
            )
        if len(line) == MAX_RECORD_BYTES and not line.endswith("\n"):
            while line and not line.endswith("\n"):
                line = text.readline(MAX_RECORD_BYTES)
            yield Record.too_large(file, number)
        elif line := line.lstrip("\ufeff").strip():
            yield Record(str(file), number, line.encode(errors="surrogateescape"))


def _parquet_rows(file: Location) -> Iterator[Record]:
    with file.open_seekable() as stream:
        batches = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False).iter_batches(batch_size=256)
        for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
            whole = {key: int(value) for key, value in row.items() if isinstance(value, float) and value.is_integer()}
            yield Record.of(file, number, row | whole)


def _text_file(file: Location, text: IO[str]) -> Record:
    return Record.of(file, 1, {"id": file.found_as or file.name, "text": text.read(MAX_RECORD_BYTES + 1)})


def read_records(file: Location, kind: Kind, options: ReadOptions) -> Iterator[Record]:
    form = format_of(file)
    try:
        if form == "parquet":
            yield from _parquet_rows(file)
            return
        encoding = _codec(options)
        with open_bytes(file) as stream:
            if form == "jsonl":
                # Undecodable bytes pass through, so that they cost their own line alone.
                yield from _json_lines(file, io.TextIOWrapper(stream, encoding, "surrogateescape"))
            elif form == "text" and kind == "documents":
                yield _text_file(file, io.TextIOWrapper(stream, encoding, newline=""))
            else:
                read = tables.document_rows if kind == "documents" else tables.entity_rows
                yield from read(file, io.TextIOWrapper(stream, encoding, newline=""), options)
    except UnicodeError as error:
        if form == "text" and kind == "documents":
            yield Record(str(file), 1, b"", f"it is not {options.encoding} text. {ENCODING_ADVICE}")
        else:
            raise MelRayError(f"{file} is not {options.encoding} text ({error}). {ENCODING_ADVICE}.") from None
    except (*DECOMPRESSION_ERRORS, pa.ArrowException) as error:
        raise MelRayError(f"Cannot read {file}: {error}. Check that it is whole and what its name says.") from None


def _strictly(
    files: Iterable[Location], kind: Kind, parse: Callable[[dict[str, Any]], Parsed], options: ReadOptions
) -> Iterator[Parsed]:
    for file in files:
        for chunk in chunked(read_records(file, kind, options), 1000, 1 << 20):
            parsed, rejects = parse_records(chunk, parse, options)
            if rejects:
                raise MelRayError(f"{rejects[0]}.")
            yield from (item for _, item in parsed)


def documents_in(files: Iterable[Location], options: ReadOptions) -> Iterator[Document]:
    """Labelled documents, stopping at the first bad record."""
    return _strictly(files, "documents", partial(parse_document, labelled=True), options)


def read_documents(inputs: Iterable[str], options: ReadOptions | None = None) -> Iterator[Document]:
    return documents_in(find_files(inputs, "documents"), options or ReadOptions())


def read_entities(inputs: Iterable[str], options: ReadOptions | None = None) -> Iterator[Entity]:
    """Entities, stopping at the first bad record."""
    return _strictly(find_files(inputs, "entities"), "entities", parse_entity, options or ReadOptions())
