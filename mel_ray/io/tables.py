"""From a table's rows to records."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from mel_ray.errors import BadRecordError
from mel_ray.io.raw import Origin, Record
from mel_ray.records.columns import ReadOptions
from mel_ray.records.documents import OWN_CELLS, GivenMention, find_spans, row_mention
from mel_ray.storage.location import Location


class Row(NamedTuple):
    line: int
    cells: Sequence[str]
    fault: str = ""
    values: Sequence[Any] = ()
    """A workbook's cells, with their numbers and dates as such."""


class Table(NamedTuple):
    header: list[str]
    rows: Iterator[Row]


class _Parsed(NamedTuple):
    row: Row
    columns: dict[str, str]
    fields: dict[str, Any]


def _filled_rows(table: Table) -> Iterator[tuple[Row, dict[str, str]]]:
    """Without the empty ones, and without the header where files were joined."""
    empty = dict.fromkeys(table.header, "")
    for row in table.rows:
        if "".join(row.cells).strip() and [cell.strip(" \ufeff") for cell in row.cells] != table.header:
            yield row, empty | dict(zip(table.header, row.cells, strict=False))


def _record(origin: Origin, row: Row, columns: dict[str, str]) -> Record:
    record = Record.of(origin, row.line, columns)
    return record._replace(fault=row.fault) if row.fault else record


def _document_of(parsed: _Parsed) -> Any:
    fields = parsed.fields
    joinable = fields.get("id") and fields.get("text") and not parsed.row.fault and row_mention(fields)
    return (fields["id"], fields["text"]) if joinable else parsed.row.line


def _joined(origin: Origin, group: Iterator[_Parsed], options: ReadOptions) -> Iterator[Record]:
    """One document. A row whose span is already taken is a document of its own, so that it keeps its own cells."""
    first = next(group)

    def mention(fields: dict[str, Any]) -> dict[str, Any]:
        cells = {key: fields[key] for key in options.kept_keys if fields.get(key) != first.fields.get(key)}
        return (row_mention(fields) or {}) | {OWN_CELLS: cells}

    rows = [(parsed.row.line, mention(parsed.fields)) for parsed in group]
    if not rows:
        yield _record(origin, first.row, first.columns)
        return
    rows.insert(0, (first.row.line, mention(first.fields)))
    mentions, repeats, taken = [], [], set()
    try:
        spans = find_spans(first.fields["text"], [GivenMention.of(given) for _, given in rows])
    except BadRecordError as error:
        yield Record(origin, first.row.line, b"", str(error))
        return
    for (line, given), (start, end) in zip(rows, spans, strict=True):
        located = given | {"mention": None, "start": start, "end": end}
        if (start, end) in taken:
            repeats.append((line, [located]))
        else:
            mentions.append(located)
        taken.add((start, end))
    for line, listed in [(first.row.line, mentions), *repeats]:
        yield Record.of(origin, line, first.columns | {"mentions": listed})


def table_records(file: Location, table: Table, options: ReadOptions) -> Iterator[Record]:
    """Neighbouring rows with one id and text are one document."""
    origin = Origin.of(file, "table")
    if options.kind == "entities" or not {"id", "text"} <= set(options.select(dict.fromkeys(table.header))):
        return (_record(origin, row, columns) for row, columns in _filled_rows(table))
    parsed = (_Parsed(row, columns, options.select(columns)) for row, columns in _filled_rows(table))
    return (record for _, group in groupby(parsed, _document_of) for record in _joined(origin, group, options))
