"""The user's own table, every row in order, with its link's columns added."""

import tempfile
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mel_ray.errors import BadRecordError, MelRayError
from mel_ray.hashes import text_hash, text_hashes
from mel_ray.io.files import format_of
from mel_ray.io.raw import Origin, Record, decode, parse_record
from mel_ray.io.readers import opened, read_records
from mel_ray.io.sheets import form_of, write_sheet
from mel_ray.io.tables import Table
from mel_ray.links.export import Row, at_least
from mel_ray.links.ledger import Ledger
from mel_ray.links.listing import ListedFile, ListingStore, list_file, stamp_of
from mel_ray.links.reading import inputs_of, read_links
from mel_ray.records.columns import ReadOptions
from mel_ray.records.documents import Document, parse_document
from mel_ray.records.fields import header_key
from mel_ray.storage.location import Location

_ADDED = pa.schema({
    "entity_id": pa.string(), "entity_name": pa.string(), "confidence": pa.float64(), "nil_score": pa.float64(),
    "overridden": pa.bool_(),
})  # fmt: skip
_SEPARATOR = " | "

Column = tuple[str, int]
"""Its name, and how many before it have that name."""


class _InputRow(NamedTuple):
    cells: dict[Column, Any]
    document: Document | None
    """What the row would be by itself."""


def _numbered(names: Sequence[str]) -> list[Column]:
    return [(name, names[:position].count(name)) for position, name in enumerate(names)]


def _document(record: Record, options: ReadOptions) -> Document | None:
    return parsed if isinstance(parsed := parse_record(record, parse_document, options), Document) else None


def _input_rows(file: Location, options: ReadOptions, typed: bool) -> Iterator[_InputRow]:
    """If `typed`, a workbook's numbers and dates stay such."""
    with opened(file, options) as content:
        if isinstance(content, Table):
            origin, columns = Origin.of(file, "table"), _numbered(content.header)
            for row in content.rows:
                record = Record.of(
                    origin,
                    row.line,
                    dict.fromkeys(content.header, "") | dict(zip(content.header, row.cells, strict=False)),
                )
                cells = dict.fromkeys(columns) | dict(zip(columns, (typed and row.values) or row.cells, strict=False))
                yield _InputRow(cells, None if row.fault else _document(record, options))
        elif format_of(file) == "parquet":
            with file.open_seekable() as stream:
                stored = (row for batch in pq.ParquetFile(stream).iter_batches(1024) for row in batch.to_pylist())
                for record, fields in zip(content, stored, strict=True):
                    yield _InputRow(
                        {(key, 0): cell for key, cell in (decode(record) | fields).items()}, _document(record, options)
                    )
        else:
            for record in content:
                fields = {"id": file.label} if record.origin.layout == "text" else {}
                with suppress(BadRecordError):
                    fields |= decode(record, exact_numbers=False)
                yield _InputRow({(key, 0): cell for key, cell in fields.items()}, _document(record, options))


def _columns(files: Sequence[Location], options: ReadOptions) -> dict[Column, pa.DataType]:
    """Of all the files. Only Parquet declares types, and they stay where the files agree."""
    kinds: dict[Column, set[pa.DataType]] = {}
    for file in files:
        declared = {}
        if format_of(file) == "parquet":
            with file.open_seekable() as stream:
                declared = {field.name: field.type for field in pq.read_schema(stream)}
        for row in _input_rows(file, options, False):
            for column in row.cells:
                kinds.setdefault(column, set()).add(declared.get(column[0], pa.string()))
            if format_of(file) != "json":
                break
    return {column: own.pop() if len(own) == 1 else pa.string() for column, own in kinds.items()}


class _Links:
    """Gives each row of the input its links. Rows that look alike take theirs in turn."""

    def __init__(self, links: Location, min_confidence: float) -> None:
        wanted = ("doc_id", "start", "mention", *_ADDED.names)
        batches = [batch.select([name for name in wanted if name in batch.column_names]) for batch in read_links(links)]
        self._table = pa.Table.from_batches(batches).combine_chunks() if batches else pa.table({"doc_id": []})
        hashes = np.concatenate([text_hashes([]), *(text_hashes(batch["doc_id"].to_pylist()) for batch in batches)])
        self._order, self._min_confidence = np.argsort(hashes, kind="stable"), min_confidence
        self._hashes = hashes[self._order]
        self._waiting: dict[str, defaultdict[str, deque[Row]]] = {}

    def _all_of(self, doc_id: str) -> list[Row]:
        first, after = (self._hashes.searchsorted(text_hash(doc_id), side) for side in ("left", "right"))
        rows = (self._table.slice(row, 1).to_pylist()[0] for row in self._order[first:after].tolist())
        return [at_least(row, self._min_confidence) for row in rows if row["doc_id"] == doc_id]

    def of(self, document: Document | None) -> list[Row]:
        if document is None:
            return []
        if document.mentions is None:
            rows = self._all_of(document.id)
            return [row for row in rows if document.text.startswith(row["mention"], row["start"])]
        if (by_text := self._waiting.get(document.id)) is None:
            by_text, rows = defaultdict(deque), self._all_of(document.id)
            for row in rows:
                by_text[row["mention"].casefold()].append(row)
            if len(rows) > 1:
                self._waiting[document.id] = by_text
        taken = []
        for mention in document.mentions:
            if waiting := by_text[document.surface(mention).casefold()]:
                # A mention that is given by its text alone has the offset of the first occurrence, every time.
                row = next((row for row in waiting if row["start"] == mention.start), waiting[0])
                taken.append(row)
                if len(waiting) > 1:
                    waiting.remove(row)
        return taken


def _added_cells(links: Sequence[Row]) -> list[Any]:
    """Several links share their row's cells, with the lowest confidence."""
    if not links:
        return [None] * len(_ADDED)
    weakest = min(links, key=lambda row: row["confidence"])
    ids, names = (_SEPARATOR.join(row[key] or "" for row in links) for key in ("entity_id", "entity_name"))
    overridden = any(row.get("overridden") for row in links)
    return [ids, names or None, round(weakest["confidence"], 4), round(weakest["nil_score"], 4), overridden]


def _check_unchanged(links: Location, file: Location, options: ReadOptions) -> None:
    if not file.exists():
        raise MelRayError(f"{file} is gone, and --join needs it. If it has moved, run `link` on it at its new place.")
    known = next((one for one in Ledger.read(links).inputs if one.uri == str(file) and not one.replaced), None)
    if known and known.stamp != stamp_of(file):
        with tempfile.TemporaryDirectory() as scratch:
            listed = list_file(file, options, ListingStore(Location.of(scratch)))
        if not isinstance(listed, ListedFile) or listed.digest != known.digest:
            raise MelRayError(f"{file} has changed since it was linked. Run the `link` command again first.")


def export_joined(links: Location, out: Location, min_confidence: float) -> int:
    typed, inputs = form_of(out) == "xlsx", inputs_of(links)
    for file in inputs.files:
        _check_unchanged(links, file, inputs.options)
    files = [file for file in inputs.files if any(True for _ in read_records(file, inputs.options))]
    columns, found = _columns(files, inputs.options), _Links(links, min_confidence)
    prefix = ""
    while any(header_key(name) == prefix + added for name, _ in columns for added in _ADDED.names):
        prefix = f"link_{prefix}"
    own = [
        (name if not count or form_of(out) != "parquet" else f"{name}.{count}", kind)
        for (name, count), kind in columns.items()
    ]
    schema = pa.schema([*own, *(field.with_name(prefix + field.name) for field in _ADDED)])
    rows = (row for file in files for row in _input_rows(file, inputs.options, typed))
    return write_sheet(
        out, schema, ([*map(row.cells.get, columns), *_added_cells(found.of(row.document))] for row in rows)
    )
