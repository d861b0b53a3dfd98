"""From a file of any format to raw records."""

import codecs
import io
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import IO, Any

import pyarrow as pa

from mel_ray.errors import BadRecordError, MelRayError, TransportError
from mel_ray.io.delimited import delimited_table
from mel_ray.io.excel import excel_table
from mel_ray.io.files import DECOMPRESSION_ERRORS, find_files, format_of, open_bytes
from mel_ray.io.headers import is_header
from mel_ray.io.json_files import json_records
from mel_ray.io.parquet import parquet_records
from mel_ray.io.raw import ENCODING_ADVICE, MAX_RECORD_BYTES, Origin, Parsed, Record, Reject, decode, parse_record
from mel_ray.io.tables import Table, table_records
from mel_ray.records.columns import ReadOptions
from mel_ray.records.documents import Document, parse_document
from mel_ray.records.entities import Entity, parse_entity
from mel_ray.records.excerpts import is_review
from mel_ray.records.links import are_links
from mel_ray.storage.location import Location


def _codec(options: ReadOptions) -> str:
    return "utf-8-sig" if codecs.lookup(options.encoding).name == "utf-8" else options.encoding


def _not_text(file: Location, options: ReadOptions, error: UnicodeError) -> MelRayError:
    return MelRayError(f"{file} is not {options.encoding} text ({error}). {ENCODING_ADVICE}.")


def read_lines(file: Location, options: ReadOptions) -> Iterator[str]:
    if not file.exists():
        raise MelRayError(f"{file} does not exist. Check the path.")
    try:
        with open_bytes(file) as stream:
            yield from io.TextIOWrapper(stream, _codec(options))
    except UnicodeError as error:
        raise _not_text(file, options, error) from None


def _text_codec_and_is_table(stream: IO[bytes], options: ReadOptions) -> tuple[str, bool]:
    """Excel's "Unicode text" is a table in UTF-16, with a byte order mark and tabs."""
    start = stream.peek(1 << 12)[: 1 << 12]  # type: ignore[attr-defined]
    from_excel = start.startswith(codecs.BOM_UTF16_LE)
    codec = "utf-16" if from_excel else _codec(options)
    first = start.decode(codec, "replace").partition("\n")[0]
    return codec, options.kind == "entities" or (
        (from_excel or "\t" in first) and is_header(first.split("\t"), options)
    )


@contextmanager
def opened(file: Location, options: ReadOptions) -> Iterator[Table | Iterator[Record]]:
    """A table as its header and rows, and any other file as its records."""
    form, nothing = format_of(file), iter(())
    if form == "parquet":
        yield parquet_records(file, options)
    elif form == "excel":
        with excel_table(file, options) as table:
            yield table or nothing
    else:
        with open_bytes(file) as stream:
            if form == "json":
                # Undecodable bytes pass through, so that they cost their own line alone.
                yield json_records(file, io.TextIOWrapper(stream, _codec(options), "surrogateescape"))
                return
            codec, is_table = _text_codec_and_is_table(stream, options) if form == "text" else (_codec(options), True)
            text = io.TextIOWrapper(stream, codec, newline="")
            yield delimited_table(file, text, options) or nothing if is_table else _document(file, text, options)


def _document(file: Location, text: IO[str], options: ReadOptions) -> Iterator[Record]:
    try:
        yield Record.of(Origin.of(file, "text"), 1, {"text": text.read(MAX_RECORD_BYTES + 1)})
    except UnicodeError:
        yield Record(Origin.of(file, "text"), 1, b"", f"it is not {options.encoding} text. {ENCODING_ADVICE}")


def _is_ours(columns: Collection[str], options: ReadOptions) -> bool:
    return are_links(columns) or (is_review(columns) and not options.labelled)


def _is_export(file: Location, options: ReadOptions) -> bool:
    """Whether mel-ray wrote the file, to judge by its columns."""
    if format_of(file) != "text":
        with suppress(MelRayError):
            plain = ReadOptions(encoding=options.encoding)
            return any(_is_ours(decode(record), options) for record in islice(_checked_records(file, plain), 1))
    return False


def _checked_records(file: Location, options: ReadOptions) -> Iterator[Record]:
    try:
        with opened(file, options) as content:
            yield from table_records(file, content, options) if isinstance(content, Table) else content
    except UnicodeError as error:
        raise _not_text(file, options, error) from None
    except (*DECOMPRESSION_ERRORS, pa.ArrowException) as error:
        raise MelRayError(f"Cannot read {file}: {error}. Check that it is whole and what its name says.") from None


def read_records(file: Location, options: ReadOptions) -> Iterator[Record]:
    """An export that was found in a folder of inputs has none."""
    records = _checked_records(file, options := options.of_file(file.path))
    try:
        first = list(islice(records, 1))
    except TransportError:
        raise
    except MelRayError:
        # It may lack the columns that the real inputs have.
        if file.was_named or not _is_export(file, options):
            raise
        return
    with suppress(BadRecordError):
        if first and not file.was_named and _is_ours(decode(first[0]), options):
            return
    yield from first
    yield from records


def read_strictly(
    files: Iterable[Location], parse: Callable[[dict[str, Any]], Parsed], options: ReadOptions
) -> Iterator[Parsed]:
    for record in (record for file in files for record in read_records(file, options)):
        if isinstance(parsed := parse_record(record, parse, options), Reject):
            raise MelRayError(f"{parsed}.")
        yield parsed


def documents_in(files: Iterable[Location], options: ReadOptions) -> Iterator[Document]:
    """Labelled documents, stopping at the first bad record."""
    return read_strictly(files, partial(parse_document, labelled=True), replace(options, labelled=True))


def read_documents(inputs: Iterable[str], options: ReadOptions | None = None) -> Iterator[Document]:
    return documents_in(find_files(inputs, "documents"), options or ReadOptions())


def read_entities(inputs: Iterable[str], options: ReadOptions | None = None) -> Iterator[Entity]:
    """Entities, stopping at the first bad record."""
    return read_strictly(
        find_files(inputs, "entities"), parse_entity, replace(options or ReadOptions(), kind="entities")
    )
